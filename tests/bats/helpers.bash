# shellcheck shell=bash
# Helpers that every bats file loads. Each test runs in its own empty directory, with the programs
# and the test tools on PATH. A file that defines setup or teardown must call common_setup or
# common_teardown. Bats loads this file again for each test, and a new process costs more than
# the rest of a typical helper, so the frequent ones use builtins.

bats_require_minimum_version 1.5.0
# The loaders of these libraries would start a dirname process for each of their 15 files.
for library_file in "$BATS_LIB_PATH"/bats-{support,assert}/src/*.bash; do
	load "$library_file"
done

ROOT=${BATS_TEST_DIRNAME%/tests/bats}
VPIPE_BUILD=${VPIPE_BUILD:-$ROOT/build}
PATH=$VPIPE_BUILD/bin:$VPIPE_BUILD/tools:$ROOT/tests/tools:$PATH:/usr/sbin:/sbin
# The timeout of wait_until. Only a failing test waits this long.
WAIT_TIMEOUT_SECONDS=${WAIT_TIMEOUT_SECONDS:-30}
: "${BATS_TEST_TIMEOUT:=120}"
# Nothing writes to it, so that `read -t` sleeps.
TIMER_FIFO=$BATS_FILE_TMPDIR/timer
[[ -p $TIMER_FIFO ]] || mkfifo "$TIMER_FIFO"

setup() { common_setup; }
teardown() { common_teardown; }

common_setup() {
	STATE=$BATS_TEST_TMPDIR/state
	mkdir "$STATE" "$BATS_TEST_TMPDIR/work"
	cd "$BATS_TEST_TMPDIR/work" || return
	unset VPIPE_KEY_FILE
	export XDG_STATE_HOME=$STATE/xdg # for the per-user key of groups on loopback
	# Sanitizer reports go to files, so that they are detected even if a test expects a failure.
	# LeakSanitizer sometimes crashes when it guesses the address of the thread-local storage of
	# a dlopen() library; intercept_tls_get_addr=0 disables the guess, which it does not need.
	export ASAN_OPTIONS=log_path=$STATE/sanitizer:exitcode=99:intercept_tls_get_addr=0
	export UBSAN_OPTIONS=$ASAN_OPTIONS:print_stacktrace=1 LC_ALL=C.UTF-8
}

common_teardown() {
	local file port_locks=()
	trap - DEBUG # the test has ended, so bats need not trace it any further
	kill_test_processes
	if [[ -z ${BATS_TEST_COMPLETED-} ]]; then
		for file in *.err; do
			[[ ! -s $file ]] || tail -v -n 20 "$file" | cut -c -300
		done
	fi
	[[ ! -e $STATE/ports ]] || mapfile -t port_locks <"$STATE/ports"
	cd / && remove_recursively "$BATS_TEST_TMPDIR/work" "${port_locks[@]}"
	# "Unable to get registers" is not a finding: the process was killed during its leak check.
	for file in "$STATE"/sanitizer.*; do
		[[ -e $file ]] || continue
		! grep -qsv 'Unable to get registers from thread' "$file" ||
			fail "$(head -n 60 "$file")" || return
	done
}

# remove_recursively DIRECTORY [FILE...]: also if DIRECTORY has read-only subdirectories.
remove_recursively() { rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$1"; rm -rf "$@"; }; }

is_sanitized() { [[ $VPIPE_BUILD == */sanitized ]]; }

# For tests that a sanitizer invalidates, such as those of memory use or `ulimit -v`.
require_plain_build() { ! is_sanitized || skip "a sanitizer would distort it"; }

require_root() { ((EUID == 0)) || skip "needs root${1:+, $1}"; } # [PURPOSE]

# LeakSanitizer cannot attach to a process that strace traces.
require_strace() {
	require_plain_build
	strace -o /dev/null true || skip "needs ptrace"
}

require_dht() { grep -q libopendht-c.so "$VPIPE_BUILD/bin/chan-relay" || skip "built with DHT=no"; }

## Waiting

get_time_ms() { echo $((${EPOCHREALTIME/[.,]/} / 1000)); }

# wait_until COMMAND...: polls, and fails after $WAIT_TIMEOUT_SECONDS seconds.
wait_until() {
	run_untraced poll_condition "$@" || fail "timed out after ${WAIT_TIMEOUT_SECONDS}s: $*"
}

# Polls with backoff, so that waiting tests leave the CPU to running ones.
poll_condition() {
	local deadline=$((SECONDS + WAIT_TIMEOUT_SECONDS)) delay_centiseconds=1 delay
	until "$@"; do
		((SECONDS < deadline)) || return
		printf -v delay 0.%02d $delay_centiseconds
		read -rt "$delay" _ <>"$TIMER_FIFO" || true
		((delay_centiseconds == 15)) || delay_centiseconds=$((delay_centiseconds + 1))
	done
}

not() { ! "$@"; }
has_size() { [[ -e $1 ]] && (($(stat -Lc %s "$1") >= $2)); } # FILE MIN_BYTES
has_lines() { [[ -e $1 ]] && (($(wc -l <"$1") >= $2)); }     # FILE MIN_LINES
wait_for_text() { wait_until grep -Eqs -- "$2" "$1"; }       # FILE REGEX

assert_text() { # FILE REGEX
	grep -Eq -- "$2" "$1" || fail "$1 does not match '$2': $(head -c 2000 "$1")"
}

## Processes

# start_background NAME COMMAND...: starts COMMAND with the caller's stdin, and with its output in
# NAME.out and NAME.err.
start_background() {
	local name=$1 is_background=1
	shift
	: >"$name.out" 2>"$name.err"
	(
		trap - DEBUG ERR
		if declare -F "$1" >/dev/null; then "$@"; else run_program "$@"; fi
	) <&0 >"$name.out" 2>"$name.err" 3>&- 4>&- &
	echo $! >"$STATE/$name.pid"
}

# run_program PROGRAM...: the last command of every wrapper function. Under start_background it
# calls exec, so that PROGRAM has the recorded pid and does not ignore SIGINT.
run_program() {
	[[ -z ${is_background-} ]] || exec env --default-signal "$@"
	"$@"
}

get_pid() { cat "$STATE/$1.pid"; }
send_signal() { kill -s "$1" "$(<"$STATE/$2.pid")"; } # SIGNAL NAME
is_running() { is_pid_alive "$(<"$STATE/$1.pid")"; }

# status_line_matches NAME REGEX: sends SIGUSR1, and searches the process's stderr for REGEX.
status_line_matches() { send_signal USR1 "$1" && grep -Eq "$2" "$1.err"; }

is_pid_alive() {
	local stat
	{ read -r stat <"/proc/$1/stat"; } 2>/dev/null && [[ ${stat##*) } != Z* ]]
}

# wait_for_exit NAME [STATUS]: fails unless the process exits with STATUS (default 0).
wait_for_exit() {
	local pid exit_status=0
	pid=$(<"$STATE/$1.pid")
	wait_until not is_pid_alive "$pid" || fail "$1 did not exit" || return
	wait "$pid" 2>/dev/null || exit_status=$?
	((exit_status == ${2:-0})) || fail "$1 exited with $exit_status, expected ${2:-0}"
}

# terminate_process NAME [STATUS]: sends SIGTERM, and then calls wait_for_exit.
terminate_process() { send_signal TERM "$1" && wait_for_exit "$@"; }

# kill_process NAME
kill_process() { send_signal KILL "$1" && wait_for_exit "$1" 137; }

# Sets `pids` to the running processes that this test started. They are identified by their working
# directory, which also covers orphans and the remote commands of ssh.
list_processes() {
	local process
	pids=()
	for process in /proc/[0-9]*; do
		if [[ $process/cwd -ef $BATS_TEST_TMPDIR/work && $process != "/proc/$$" ]]; then
			pids+=("${process#/proc/}")
		fi
	done
}

have_all_processes_exited() {
	local pids
	run_untraced list_processes
	((${#pids[@]} == 0))
}

# Bats traces every command, which makes a long loop slow.
run_untraced() {
	local -
	set +T
	"$@"
}

kill_test_processes() {
	local pids file pid stat
	run_untraced list_processes
	for file in "$STATE"/*.pid; do
		read -r pid 2>/dev/null <"$file" || continue
		read -r stat 2>/dev/null <"/proc/$pid/stat" || continue
		[[ ${stat##*) } != ?" $$ "* ]] || pids+=("$pid") # still a child of this shell
	done
	((${#pids[@]})) || return 0
	{
		kill -s KILL "${pids[@]}"
		wait "${pids[@]}"
	} 2>/dev/null || true
}

get_peak_memory_kb() { awk '/^VmHWM/ { print $2 }' "/proc/$(get_pid "$1")/status"; }

# run_with_rlimits MEGABYTES PROGRAM...: limits the address space to MEGABYTES, and CPU time to 20s.
run_with_rlimits() {
	local address_space_bytes=$(($1 << 20))
	! is_sanitized || address_space_bytes=unlimited
	run_program prlimit --as="$address_space_bytes" --cpu=20 "${@:2}"
}

# Runs a program without capabilities, so that permissions and limits apply to root too.
run_unprivileged() {
	if ((EUID == 0)); then
		run_program setpriv --bounding-set=-all --inh-caps=-all "$@"
	else
		run_program "$@"
	fi
}

## Files and ports

# create_random_file FILE SIZE: large writes cost the file system a quarter of what small ones do.
create_random_file() {
	dd if=/dev/urandom bs=1M count="$2" iflag=count_bytes,fullblock status=none >"$1"
}

create_key() { (umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$1" && echo >>"$1"); }

# Prints an unused port below the ephemeral range, and reserves it against other tests.
reserve_port() {
	local port lock_file
	while :; do
		port=$((10000 + SRANDOM % 22000))
		lock_file=/tmp/vpipe-test-port.$port
		ln -sT "$STATE" "$lock_file" 2>/dev/null || continue
		echo "$lock_file" >>"$STATE/ports"
		[[ -n $(ss -Hatun "sport = :$port") ]] || break
	done
	echo "$port"
}

# is_listening PORT [WRAPPER...]: checks TCP and UDP. WRAPPER is, for example, run_in_sandbox.
is_listening() { [[ -n $("${@:2}" ss -Hltun "sport = :$1") ]]; }

# wait_for_port PORT [WRAPPER...]: only for a listener that stays open until this function returns.
wait_for_port() { wait_until is_listening "$@"; }

# wait_for_listener NAME PORT [WRAPPER...]: for a listener that a client may already be dialling.
# The process NAME can accept, close its listener and even exit between two polls.
wait_for_listener() { wait_until has_listened "$@"; }

has_listened() {
	[[ -n $("${@:3}" ss -Htn state listening state established state close-wait \
		"sport = :$2") ]] || ! is_running "$1"
}

# wait_for_socket NAME: waits until the process NAME listens on a Unix socket. The socket's file
# appears earlier, while a connection would still be refused.
wait_for_socket() { wait_until has_unix_listener "$(get_pid "$1")"; }
has_unix_listener() { [[ $(ss -Hlxp) == *"pid=$1,"* ]]; } # PID

## Namespaces

# Creates a private network and mount namespace with `lo` up, as root or else in a user namespace,
# or skips the test. Everything created in it, `ip netns add` included, is removed with the test.
start_sandbox() {
	local user=()
	((EUID == 0)) || user=(--user --map-root-user)
	unshare "${user[@]}" --net --mount true 2>/dev/null || skip "needs root or user namespaces"
	start_background sandbox unshare "${user[@]}" --net --mount sh -ec '
		mount -t tmpfs none /run; mkdir /run/sshd
		ip link set lo up; echo up; exec sleep 600'
	wait_for_text sandbox.out up
	SANDBOX=(nsenter --target "$(get_pid sandbox)" --net --mount)
	((EUID != 0)) || return 0
	SANDBOX+=(--user --preserve-credentials)
	mkdir -p "$STATE/sandbox"
	printf '#!/bin/sh\nLD_PRELOAD=%q exec %q "$@"\n' "$VPIPE_BUILD/tools/fake_nonroot_uid.so" \
		"$(command -v tcpdump)" >"$STATE/sandbox/tcpdump"
	chmod +x "$STATE/sandbox/tcpdump"
	PATH=$STATE/sandbox:$PATH
}

# run_in_sandbox PROGRAM...: runs PROGRAM as the sandbox's root.
# run_on_host HOST PROGRAM...: runs PROGRAM in the sandbox's network namespace HOST.
run_in_sandbox() { run_program "${SANDBOX[@]}" env --chdir="$PWD" "$@"; }
run_on_host() { run_in_sandbox ip netns exec "$@"; }

## ssh

# start_sshd [WRAPPER...]: afterwards, `ssh ANYHOST COMMAND` runs COMMAND in this test's directory,
# through a real sshd on loopback port $SSH_PORT with temporary keys.
start_sshd() {
	local home=$STATE/ssh as_user=()
	SSH_PORT=$(reserve_port)
	mkdir -p "$home/bin"
	((EUID != 0)) || mkdir -p /run/sshd
	# sshd would fail to drop privileges as the root of a user namespace.
	((EUID == 0 || $# == 0)) || as_user=(unshare --map-user="$EUID" --map-group="$(id -g)")
	ssh-keygen -q -t ed25519 -N '' -f "$home/key"
	echo "far $(<"$home/key.pub")" >"$home/known_hosts"
	cat >"$home/sshd_config" <<-EOF
		ListenAddress 127.0.0.1:$SSH_PORT
		HostKey $home/key
		AuthorizedKeysFile $home/key.pub
		AuthenticationMethods publickey
		PidFile none
		StrictModes no
		PermitUserRC no
		SetEnv HOME=$home "PATH=$PATH" ASAN_OPTIONS=$ASAN_OPTIONS UBSAN_OPTIONS=$UBSAN_OPTIONS
		ForceCommand cd '$PWD' && exec sh -c "\$SSH_ORIGINAL_COMMAND"
	EOF
	cat >"$home/config" <<-EOF
		HostName 127.0.0.1
		Port $SSH_PORT
		User $(id -un)
		HostKeyAlias far
		UserKnownHostsFile $home/known_hosts
		IdentityFile $home/key
		IdentityAgent none
		KexAlgorithms curve25519-sha256
		BatchMode yes
	EOF
	printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$home/config" >"$home/bin/ssh"
	chmod +x "$home/bin/ssh"
	PATH=$home/bin:$PATH
	start_background sshd "$@" "${as_user[@]}" "$(command -v sshd)" -D -e -f "$home/sshd_config"
	wait_for_text sshd.err 'Server listening'
}

## The Makefile

# run_make ARGUMENT...: builds nothing, since other tests are running the programs.
run_make() { MAKEFLAGS='' make -s -C "$ROOT" -o all BUILD="$VPIPE_BUILD" "$@"; }
