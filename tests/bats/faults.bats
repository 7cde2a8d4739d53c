#!/usr/bin/env bats
# Processes that are killed or stopped, and system calls that fail.

load link

start_transfer() { # OPTION...
	start_demux "$@" -d out command=exec:'cat >received; touch committed'
	start_mux "$@" "file=$GATED_SOURCE" "command=$GATED_SOURCE"
	wait_until has_size out/file.partial 1
	wait_until has_size received 1
}

assert_nothing_committed() {
	touch go
	wait_until have_all_processes_exited
	assert_absent committed
	assert_absent out/file
}

@test "when the sender is killed, the receiver names each incomplete pipe" {
	start_transfer
	kill_process mux
	wait_for_exit demux 1
	assert_text demux.err 'file: '
	assert_text demux.err 'command: '
	assert_nothing_committed
}

@test "when the sender of a one-way link is killed, its commands do not keep the link open" {
	mkfifo connection
	start_background mux sh -c 'exec vpipe-mux "$@" >connection' - "file=$GATED_SOURCE"
	start_background demux vpipe-demux -d out <connection
	wait_until has_size out/file.partial 1
	kill_process mux
	wait_for_exit demux 1
	assert_text demux.err 'file: .*truncated'
	assert_nothing_committed
}

@test "when the receiver is killed, its command still sees no end of file" {
	start_transfer
	kill_process demux
	wait_for_exit mux 1
	assert_text mux.err 'file: '
	assert_nothing_committed
}

@test "the sender fails if the receiver is killed before it sends the result" {
	start_demux x=exec:'cat >received; touch read; wait-for-file go'
	start_mux x=data
	wait_until test -e read
	kill_process demux
	wait_for_exit mux 1
}

@test "a stopped process times out at its peer, and fails when it is continued" {
	for stopped in mux demux; do
		start_transfer --timeout 1.5
		send_signal STOP "$stopped"
		wait_for_exit "$([[ $stopped == mux ]] && echo demux || echo mux)" 1
		send_signal CONT "$stopped"
		wait_for_exit "$stopped" 1
		assert_nothing_committed
		rm -r go received out
	done
}

@test "a stop that is shorter than the timeout does not affect the transfer" {
	start_transfer
	send_signal STOP mux
	send_signal STOP demux
	touch go
	send_signal CONT mux
	send_signal CONT demux
	wait_for_both_exits
	cmp data received
	cmp data out/file
}

@test "SIGINT or SIGTERM at either end is reported to the peer" {
	for case in 'INT mux' 'TERM demux'; do
		start_transfer
		send_signal "${case% *}" "${case#* }"
		assert_both_fail 'file: .*interrupted'
		assert_nothing_committed
		rm -r go received out
	done
}

# count_failed_pipes FILE: sums the named and the counted pipes.
count_failed_pipes() {
	awk '/ and [0-9]+ more pipe/ { sum += $3; next } /: x[0-9]+: / { sum++ } END { print sum }' "$1"
}

@test "an interrupted sender of many files names a few, and counts the others" {
	seq 300 | split -l 1 -a 3 -d
	start_background mux vpipe-mux -l ./mux.sock --report report x???
	wait_until test -S mux.sock
	terminate_process mux 1
	assert_text mux.err 'and [0-9]+ more pipes: the sender was interrupted'
	refute has_lines mux.err 100
	assert_equal "$(count_failed_pipes mux.err) $(grep -c failed report)" '300 300'
}

@test "a second signal ends the program at once" {
	start_transfer
	send_signal STOP demux
	send_signal INT mux
	wait_until grep -q '^ShdPnd:.0*$' "/proc/$(get_pid mux)/status"
	kill -s TERM "$(get_pid mux)" || true
	WAIT_TIMEOUT_SECONDS=5 wait_until not is_running mux
	send_signal CONT demux
	wait_for_exit demux 1
	assert_nothing_committed
}

@test "a full disk fails both ends with the cause, and the old file stays" {
	start_sandbox
	mkdir disk
	run_in_sandbox sh -c \
		'mount -t tmpfs -o size=1M none disk && echo old >disk/x && echo old >disk/log'
	seq 1000000 1500000 >lines
	run -1 run_in_sandbox vpipe-mux --via 'vpipe-demux -v x=disk/x' x=data
	assert_line --regexp '^vpipe-mux: x: .*No space left'
	assert_line --regexp '^vpipe-demux: x: .*No space left'
	assert_equal "$(run_in_sandbox cat disk/x)" old
	run_in_sandbox rm -f disk/x.partial
	run -1 run_in_sandbox vpipe-mux -L --via 'vpipe-demux x=disk/log' x=lines
	refute run_in_sandbox grep -qvxE 'old|[0-9]{7}' disk/log
	assert_equal "$(run_in_sandbox tail -c 1 disk/log)" ''
}

@test "a full or missing spool directory gets an error that names the spool" {
	start_sandbox
	mkdir disk
	run_in_sandbox mount -t tmpfs -o size=1M none disk
	for spool_directory in disk missing; do
		run -1 run_in_sandbox sh -c "yes | head -c 100M | vpipe-mux |
			TMPDIR=$spool_directory vpipe-demux --whole"
		assert_output --regexp "stdin: .*spool"
	done
}

@test "any output that cannot be written is a failure" {
	vpipe-mux data >saved
	run -1 sh -c 'vpipe-mux data >/dev/full'
	assert_output --partial 'No space left'
	for arguments in '>/dev/full' '--tag >/dev/full' '--list >/dev/full' data=/dev/full \
		'--report /dev/full data=out' '--help >/dev/full'; do
		run -1 sh -c "vpipe-demux <saved $arguments"
		assert_output --partial 'No space left'
	done
	run -1 prlimit --fsize=100000 vpipe-demux data=big <saved
	assert_output --partial 'too large'
}

@test "the error for a read-only directory names the directory" {
	mkdir -m 555 locked
	for sink in '-d locked' '-d locked/new' data=locked/file; do
		run -1 run_unprivileged vpipe-mux --via "vpipe-demux $sink" data
		assert_line --regexp '^vpipe-mux: .*locked.*Permission denied'
	done
}

@test "a failed flush or rename fails the pipe, and keeps the old file" {
	mkdir out
	for fault in flush rename; do
		echo old >out/a
		run -1 run_with_fault "$fault" vpipe-mux --via 'vpipe-demux -f -d out' \
			{a..z}=/dev/null
		assert_equal "$(grep -c '^vpipe-mux: [a-z]: .*Input/output error' <<<"$output")" 26
		assert_equal "$(<out/a)" old
		assert_absent out/b
	done
	run -1 run_with_fault flush vpipe-mux -L --via 'vpipe-demux log=log' log=data
}

@test "a write error that is deferred to flush or close fails the pipe, on stdout too" {
	vpipe-mux a=data b=data >saved
	for fault in flush close; do
		run -1 run_with_fault "$fault" sh -c 'vpipe-mux data >again'
		assert_output --regexp 'stdout: .*Input/output error'
		run -1 run_with_fault "$fault" sh -c 'vpipe-demux <saved >copy'
		assert_output --partial 'b: cannot flush stdout: Input/output error'
		run -1 run_with_fault "$fault" sh -c \
			"vpipe-mux --via 'vpipe-demux a=/dev/fd/5' a=data 5>copy"
		assert_line --regexp '^vpipe-mux: a: .*Input/output error'
		for placement in --force --append; do
			run -1 run_with_fault "$fault" vpipe-demux "$placement" -d out <saved
			assert_output --partial 'Input/output error'
		done
	done
}

@test "small pipes to one file on stdout share a flush, and all fail with it" {
	mkdir many
	(cd many && seq 300 | split -l 1 -a 3)
	vpipe-demux --via 'vpipe-mux --stdio many/*' >all
	seq 300 | cmp - all
	run -1 run_with_fault one-flush sh -c "vpipe-demux --via 'vpipe-mux -v --stdio many/*' >all"
	assert_equal "$(grep -c '^vpipe-mux: x...: .*cannot flush stdout' <<<"$output")" 300
}

@test "short and interrupted reads and writes do not alter the data" {
	create_key key
	run_with_fault short-io sh -ec 'cat data | vpipe-mux | vpipe-demux | cat >piped
		vpipe-mux -z a=data b=exec:"cat data" >saved; vpipe-demux --whole -d . <saved'
	run_with_fault short-io \
		vpipe-mux --key key --via 'vpipe-demux --key key c=c d=exec:"cat >d" e=e' \
		c=data d=data --lines=e e=data
	PORT=$(reserve_port)
	start_background demux run_with_fault short-io vpipe-demux -l "$PORT" data=f
	run_with_fault short-io vpipe-mux -q -c "$PORT" data
	for file in piped a b c d e f; do cmp data "$file"; done
}

@test "a usage error or an out-of-memory error is printed, whichever allocation fails" {
	require_plain_build
	for ((count = 1; ; count++)); do
		rm -f fault
		run_with_fault "allocation $count" vpipe-mux --node=a/b 2>>errors || (($? <= 2))
		[[ -e fault ]] || break
	done
	refute grep -vE '^vpipe-mux: (out of memory|--node)' errors
}

@test "a transfer succeeds when no thread can be created" {
	run_with_fault threads vpipe-mux --via 'vpipe-demux --whole -d out' data
	cmp data out/data
}

@test "a closed stdin or stdout is an error, and a closed stderr corrupts no file" {
	vpipe-mux data >saved
	run -1 sh -c 'vpipe-mux <&- >other'
	run -1 sh -c 'vpipe-mux data >&-'
	run -1 sh -c 'vpipe-demux <&-'
	run -1 sh -c 'vpipe-demux <saved >&-'
	sh -c 'vpipe-demux -v data=one <saved >&- 2>&-'
	sh -c "vpipe-mux -v --via 'vpipe-demux -v data=two' data <&- >&- 2>&-"
	cmp data one
	cmp data two
}

@test "inherited descriptors keep their flags, and may be non-blocking" {
	local flags='grep flags /proc/self/fdinfo/0'
	vpipe-mux data | { $flags >before && vpipe-demux >/dev/null && $flags >after; }
	cmp before after
	local nonblocking='dd count=0 status=none iflag=nonblock oflag=nonblock'
	{ sleep 0.2 && cat data; } | { $nonblocking && vpipe-mux; } |
		{ $nonblocking && vpipe-demux; } | { sleep 0.4 && cmp - data; }
}

@test "--list and error messages wait for a slow reader, even on a non-blocking descriptor" {
	local long sources
	long=$(printf 'n%.0s' {1..240})
	mapfile -t sources < <(seq -f "%g$long=/dev/null" 400)
	vpipe-mux "${sources[@]}" >saved
	for arguments in --list other=out; do
		{ dd count=0 status=none oflag=nonblock &&
			vpipe-demux "$arguments" <saved || true; } 2>&1 |
			{ sleep 0.3 && grep -c "$long"; } >count
		assert_equal "$(<count)" 400
	done
}

@test "a one-way sender waits for a slow reader, even for the last few bytes" {
	head -c 70000 data >small
	vpipe-mux small | { sleep 2.5 && vpipe-demux; } | cmp - small
}
