# shellcheck shell=bash
# The functions that every benchmark topic uses. vpipe-performance(7) gives the method.
#
# A topic is a script in topics/ that sources this file. It then runs in network, mount and process
# namespaces of its own, so that its ports and `ip netns` names are private and nothing outlives it.
# Its working directory is an empty tmpfs, and $DISK is an empty directory on a real disk.
#
#	run_copy_trial() {                  # a trial: gets the name of one contender
#		measure_command 1000000 "$1 <in >out"
#		cmp in out                  # any command that fails, fails the trial
#	}
#	run_benchmark small 'one megabyte' run_copy_trial ours theirs
#	check_target MB/s ours at-least 2 theirs
#
# ROUNDS (3) is how often each trial runs, and DEADLINE (30) how many seconds it may take.
# CASE and WHO are patterns that select the cases and the contenders.
# SCALE (1) multiplies the size of the jobs, to show whether time and memory grow superlinearly.

set -euo pipefail
shopt -s inherit_errexit extglob nullglob
export LC_ALL=C

: "${ROUNDS:=3}" "${DEADLINE:=30}" "${CASE:=*}" "${WHO:=*}" "${SCALE:=1}"
BENCH=$(realpath "$(dirname "${BASH_SOURCE[0]}")")

die() {
	echo "$*" >&2
	exit 1
}

# Runs the topic again, inside its namespaces.
reexec_in_namespaces() {
	local build
	((EUID == 0)) || die 'the benchmarks need root, to make network namespaces'
	build=$(realpath "${BUILD:-$BENCH/../../build}")
	export PATH=$build/bin:$build/bench:$PATH:/usr/sbin:/sbin
	BENCH_HOME=$(mktemp -d "${TMPDIR:-/var/tmp}/vpipe-bench.XXXXXX")
	export BENCH_HOME
	trap 'rm -rf "$BENCH_HOME"' EXIT
	unshare --net --pid --mount-proc --kill-child "$BASH" "$(realpath "$0")"
	exit
}

set_up_environment() {
	DISK=$BENCH_HOME/disk
	samples=$BENCH_HOME/samples
	failure_count=0
	trap 'exit $((failure_count > 0 ? 1 : $?))' EXIT
	trap 'exit 1' INT TERM
	mkdir -p "$DISK" "$BENCH_HOME/memory" /run/netns
	mount -t tmpfs tmpfs /run/netns
	mount -t tmpfs tmpfs "$BENCH_HOME/memory"
	cd "$BENCH_HOME/memory"
	ulimit -n "$(ulimit -Hn)"
	ip link set lo up
	# Where bbr is the default, its pacing halves every figure on loopback.
	ip route replace local 127.0.0.1 dev lo table local congctl cubic
}

# require_programs PROGRAM...
require_programs() {
	local program
	for program; do
		command -v "$program" >/dev/null ||
			die "$program is missing: run make deps-bench bench"
	done
}

# For trials.

# record_metric METRIC VALUE
record_metric() {
	printf '%s\t%s\t%s\n' "$contender" "$1" "$2" >>"$samples.trial"
}

# calculate EXPRESSION
calculate() {
	awk "BEGIN { printf \"%.9g\", $1 }"
}

# measure_command BYTES COMMAND: runs a shell command that moves BYTES (0 if not applicable), and
# records its time, the CPU of all its processes and the peak memory of the largest. Sets $seconds.
measure_command() {
	local bytes=$1 start=$EPOCHREALTIME user system peak_kib
	command time -f '%U %S %M' -o "$samples.time" "$BASH" -e -o pipefail -c "$2"
	seconds=$(calculate "$EPOCHREALTIME - $start")
	read -r user system peak_kib <"$samples.time"
	record_metric seconds "$seconds"
	if ((bytes > 0)); then
		record_metric MB/s "$(calculate "$bytes / 1e6 / $seconds")"
		record_metric CPU-s/GB "$(calculate "($user + $system) * 1e9 / $bytes")"
	fi
	record_metric peak-MiB "$(calculate "$peak_kib / 1024")"
}

# list_process_tree PID...: prints these processes and all their descendants.
list_process_tree() {
	local pid
	for pid; do
		echo "$pid"
		# shellcheck disable=SC2046
		list_process_tree $(ps -o pid= --ppid "$pid")
	done
}

# get_cpu_seconds PID...: prints the CPU time of the current threads of these process trees.
get_cpu_seconds() {
	local pid
	for pid in $(list_process_tree "$@"); do
		cat /proc/"$pid"/task/*/schedstat
	done | awk '{ sum += $1 } END { printf "%.9f", sum / 1e9 }'
}

# get_memory_mib VmHWM|VmRSS PID...: prints the total peak or current memory of these process trees.
get_memory_mib() {
	local pid
	for pid in $(list_process_tree "${@:2}"); do
		cat /proc/"$pid"/status
	done | awk -v field="$1:" '$1 == field { sum += $2 } END { print sum / 1024 }'
}

# record_usage BYTES PID...: the CPU and peak memory of servers that have moved BYTES.
record_usage() {
	record_metric CPU-s/GB "$(calculate "$(get_cpu_seconds "${@:2}") * 1e9 / $1")"
	record_metric peak-MiB "$(get_memory_mib VmHWM "${@:2}")"
}

# wait_until COMMAND...: polls until COMMAND succeeds, or the latest background process fails.
wait_until() {
	until "$@"; do
		[[ -z ${!:-} ]] || kill -0 $! 2>/dev/null || wait $!
		sleep 0.01
	done
}

# is_listening PORT [NAMESPACE]
is_listening() {
	[[ $(ss ${2:+-N "$2"} -Hltn "sport = $1") ]]
}

# get_field KEY LINE: prints the value of KEY in a LINE of KEY=VALUE pairs.
get_field() {
	[[ " $2" =~ \ $1=([^ ]+) ]] && echo "${BASH_REMATCH[1]}"
}

# For topics.

# Runs one trial as a process group, and kills its remaining background processes.
run_trial() {
	local trial watchdog status=0
	: >"$samples.trial"
	set -m
	(set +m && "$1" "$contender") </dev/null >"$samples.log" 2>&1 &
	trial=$!
	(sleep "$DEADLINE" && echo 'timed out' >>"$samples.log" && kill -KILL -- "-$trial") &
	watchdog=$!
	set +m
	{
		wait "$trial" || status=$?
		kill -KILL -- "-$trial" "-$watchdog" || true
		wait "$watchdog" || true
		while kill -0 -- "-$trial"; do sleep 0.01; done
	} 2>/dev/null
	if ((status == 0)); then
		cat "$samples.trial" >>"$samples"
	else
		printf '%s\tfailed\t1\n' "$contender" >>"$samples"
		echo "$contender failed with status $status" >&2
		tail -n 5 "$samples.log" | sed 's/^/  /' >&2
		# shellcheck disable=SC2053
		[[ $contender == $ours ]] && ((++failure_count))
	fi
	return 0
}

# run_benchmark NAME TITLE TRIAL OURS OTHER...: runs `TRIAL CONTENDER` for each contender, ROUNDS
# times, and prints the medians. Failed trials are counted separately; one of OURS also fails the
# topic. If several contenders are ours, the variable OURS is a pattern that matches them.
run_benchmark() {
	local ours=${OURS:-$4} round contender
	: >"$samples"
	# shellcheck disable=SC2053
	[[ $1 == $CASE ]] || return 0
	printf '\n%s/%s: %s\n' "$(basename "$0")" "$1" "$2"
	for ((round = 0; round < ROUNDS; round++)); do
		for contender in "${@:4}"; do
			# shellcheck disable=SC2053
			[[ $contender == $WHO ]] || continue
			run_trial "$3"
		done
	done
	awk -f "$BENCH/report.awk" "$samples"
}

# check_target METRIC OURS at-least|at-most FACTOR [OTHER...]: compares the last case's median with
# FACTOR times that of the best OTHER or, without one, with FACTOR itself. A FACTOR of - sets no
# target. A miss is printed and is not a failure, since a busy machine can cause it.
check_target() {
	awk -f "$BENCH/report.awk" -v metric="$1" -v ours="$2" -v sense="$3" -v factor="$4" \
		-v others="${*:5}" "$samples"
}

[[ ${BENCH_HOME:-} ]] || reexec_in_namespaces
set_up_environment
