#!/usr/bin/env bats
# Injects one fault at each successive stage of a transfer, in each party, from start to exit.
# VPIPE_STRIDE=1 tests every stage.

load link

# get_fault PARTY
get_fault() { [[ $1 != "$target" ]] || echo "$fault"; }

run_party() { # NAME ARGUMENT...
	run_with_fault "$(get_fault "$1")" "vpipe-$1" --timeout "$timeout" "${@:2}"
}
run_sender() { run_party mux "$@" x=small y=exec:'cat small'; }
run_receiver() { run_party demux "$@" -d out y=exec:"$SINK"; }

SINK='cat >received; mv received out/y'

# Each start_*_transfer function sends `small` to the file out/x, and through a command to out/y.

start_socket_transfer() {
	start_background demux run_receiver -l ./socket "$@"
	start_background mux run_sender -c ./socket "$@"
}

start_keyed_transfer() { start_socket_transfer --key key; }

receive_from_fifo() { run_receiver "$@" <connection; }
send_to_fifo() { run_sender "$@" >connection; }

start_pipe_transfer() {
	rm -f connection && mkfifo connection
	start_background demux receive_from_fifo --whole
	start_background mux send_to_fifo -z --block-timeout "$timeout" --report report
}

# start_via_transfer [PREFIX]
start_via_transfer() {
	start_background mux run_sender --resume="$timeout" \
		--via "${1-} VPIPE_FAULT='$(get_fault demux)' \
		exec vpipe-demux --timeout $timeout -d out y=exec:'$SINK'"
}

# vpipe-carrier simulates ssh. Faults are injected only into programs with a vpipe- name.
start_proxied_via_transfer() {
	ln -sf "$(command -v cat)" vpipe-carrier
	start_via_transfer "VPIPE_FAULT='$(get_fault carrier)' ./vpipe-carrier |"
}

# Whether no program but the one with the fault is running.
is_only_target_running() {
	local pids pid name
	list_processes
	for pid in "${pids[@]}"; do
		read -r name 2>/dev/null <"/proc/$pid/comm" || continue
		[[ $name != vpipe-* || ( -s fault && $pid == "$(<fault)" ) ]] || return
	done
}

# A party that has not yet called exec has another name, and may still reach its fault.
has_running_party() { is_running mux || { [[ -e $STATE/demux.pid ]] && is_running demux; }; }

have_other_parties_exited() {
	{ [[ -s fault ]] || ! has_running_party; } && is_only_target_running
}

# continue_and_check_exit PID: it signals only a stopped process, because SIGCONT would discard the
# SIGSTOP with which LeakSanitizer attaches to an exiting one, and that would wait forever.
continue_and_check_exit() {
	if grep -qs '^State:.T' "/proc/$1/status"; then
		kill -s CONT "$1" 2>/dev/null || true
	fi
	! is_pid_alive "$1"
}

# check_exit NAME: a failure must have a message. A success implies complete output, except for a
# one-way sender, which gets no result.
check_exit() {
	local status=0
	[[ -e $STATE/$1.pid ]] || return 0
	wait_until not is_running "$1"
	wait "$(get_pid "$1")" 2>/dev/null || status=$?
	rm "$STATE/$1.pid"
	case $status in
	0) [[ $start_function$1 == start_pipe_transfermux ]] ||
		{ cmp small out/x && cmp small out/y; } ;;
	1 | 2) [[ -s $1.err ]] ;;
	137) [[ $1 == "$target" && $fault == KILL* ]] ;;
	143) [[ $1 == "$target" && $fault == TERM* ]] ;;
	*) false ;;
	esac || fail "$1 exited with $status"
	failures=$((failures + status))
}

assert_cleaned_up() {
	local file
	wait_until have_all_processes_exited
	# Stage 2 is between creating the socket and registering it with the cleanup process.
	[[ $target$fault == 'demuxKILL 2' ]] || assert_absent socket
	for file in out/* out/.[!.]*; do
		[[ -e $file ]] || continue
		if [[ $file == *.partial ]]; then
			[[ $target$fault == demuxKILL* ]] || grep -qs 'out of memory' ./*.err ||
				fail "$file was not removed"
		else
			cmp small "$file"
		fi
	done
}

run_stage() {
	rm -rf fault socket received out ./*.err && mkdir out
	failures=0
	"$start_function"
	if [[ $fault == STOP* ]]; then
		wait_until have_other_parties_exited
		[[ ! -s fault ]] || wait_until continue_and_check_exit "$(<fault)"
	fi
	check_exit mux
	check_exit demux
	assert_cleaned_up
}

# Without this check, a transport that always fails would pass.
assert_success_without_fault() {
	local target=nobody fault=none timeout=$WAIT_TIMEOUT_SECONDS
	run_stage
	assert_equal "$failures" 0
}

# sweep_fault FAULT STRIDE START_FUNCTION...: for each of $TARGETS, advances the stage by STRIDE
# until the transfer completes before the fault is injected.
sweep_fault() {
	local kind=$1 stride=${VPIPE_STRIDE:-$2} timeout=0.25 stage injected_count=0
	! is_sanitized || stride=$((3 * stride)) timeout=1
	seq 30000 >small
	create_key key
	for start_function in "${@:3}"; do
		assert_success_without_fault
		for target in ${TARGETS-mux demux}; do
			for ((stage = 1 + stride / 3; ; stage += stride)); do
				fault="$kind $stage"
				echo "$start_function: $fault in $target"
				run_stage
				[[ -e fault ]] || break
				injected_count=$((injected_count + 1))
			done
		done
	done
	assert [ "$injected_count" -gt 0 ]
}

@test "SIGKILL to either party at any stage causes no false success" {
	run_untraced sweep_fault KILL 8 start_pipe_transfer start_keyed_transfer start_via_transfer
}

@test "SIGSTOP to either party at any stage causes a timeout, and no false success" {
	run_untraced sweep_fault STOP 25 start_pipe_transfer start_socket_transfer \
		start_via_transfer
}

@test "SIGTERM to either party at any stage causes no false success" {
	run_untraced sweep_fault TERM 14 start_pipe_transfer start_socket_transfer \
		start_via_transfer
}

@test "SIGKILL or SIGSTOP to the --via command at any stage causes no false success" {
	TARGETS=carrier run_untraced sweep_fault KILL 4 start_proxied_via_transfer
	TARGETS=carrier run_untraced sweep_fault STOP 9 start_proxied_via_transfer
}

@test "a failure of any system call causes no crash or false success" {
	run_untraced sweep_fault EIO 11 start_pipe_transfer start_keyed_transfer start_via_transfer
}

@test "descriptor exhaustion at any stage causes no crash or false success" {
	require_plain_build
	run_untraced sweep_fault descriptors 5 start_pipe_transfer start_keyed_transfer \
		start_via_transfer
}

@test "a failure of any allocation causes no crash or false success" {
	require_plain_build
	run_untraced sweep_fault allocation 40 start_pipe_transfer start_socket_transfer
}

@test "a failure of any OpenSSL allocation causes no crash or false success" {
	require_plain_build
	run_untraced sweep_fault allocation 4000 start_keyed_transfer
}
