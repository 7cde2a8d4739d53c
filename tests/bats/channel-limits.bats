#!/usr/bin/env bats
# The channel limits.

load link

# assert_elapsed_between MIN_MS MAX_MS: measured from $start. MAX_MS allows for a loaded machine.
assert_elapsed_between() {
	local elapsed=$(($(get_time_ms) - start))
	((elapsed >= $1 && elapsed <= $2)) || fail "elapsed time is $elapsed ms, expected $1 to $2"
}

@test "--portion bounds each read and each write" {
	vpipe-mux --portion 4K data >saved
	# Each frame has a header of 36 bytes.
	assert has_size saved $((3145728 + 36 * 768))

	run_with_fault large-io vpipe-demux --portion 1M,4K data=file <saved
	run_with_fault large-io vpipe-demux --portion 1M,4K <saved >standard
	cmp data file
	cmp data standard

	start_service echo EXEC:cat
	PORT=$(reserve_port)
	start_background demux run_with_fault large-io vpipe-demux --portion 4K \
		-l "$PORT" "db=connect:$SERVICE_PORT"
	start_forwarder
	run_client <data >echoed
	cmp data echoed
}

@test "--window bounds the data sent to a blocked sink, and the other pipes continue" {
	mkfifo blocked
	start_background mux \
		vpipe-mux --via 'tee connection | vpipe-demux --window 100K x=blocked y=out' \
		x=data y=exec:'sleep 0.5; echo through'
	wait_until test -e out
	refute has_size connection $((110 * 1024))
	cmp data blocked
	wait_for_exit mux
}

@test "a window of one message is lock-step" {
	mkfifo blocked
	seq -f 'message-%g' 200 >lines
	start_background mux \
		vpipe-mux --via 'tee connection | vpipe-demux --window 1M,1 x=blocked y=out' \
		--lines=x x=lines y=exec:'sleep 0.5'
	wait_until test -e out
	wait_for_text connection message-1
	assert_equal "$(grep -ao 'message-[0-9]*' connection)" message-1
	cmp lines blocked
	wait_for_exit mux
}

@test "data is delivered with every limit at its minimum" {
	local limits='--portion 1 --window 1,1 --queue 1 --memory 64K'
	seq 100 >lines
	# shellcheck disable=SC2086
	vpipe-mux $limits --via "vpipe-demux $limits -d out" --lines=a a=lines b=lines
	cmp lines out/a
	cmp lines out/b
}

@test "a full queue waits by default, and fails the pipe with --overflow close" {
	start_demux x=exec:'sleep 0.5; cat >out'
	start_mux --queue 64K x=exec:'cat data'
	wait_for_both_exits
	cmp data out
	start_demux x=exec:'sleep 600' y=/dev/null
	start_mux --queue 512K --overflow close x=exec:yes y=exec:'echo spared'
	assert_both_fail 'x: .*--queue'
	refute grep -q 'y: ' mux.err
}

@test "--overflow close drops a client that does not read" {
	start_service flood EXEC:yes
	start_demux "db=connect:$SERVICE_PORT"
	start_forwarder --queue 512K --overflow close
	start_background non-reader bash -c "exec sleep 600 </dev/tcp/127.0.0.1/$FORWARDED_PORT"
	wait_for_text mux.err 'db: .*--queue'
}

@test "--memory bounds all pipes together, and blocked pipes do not starve the others" {
	local sources=()
	for i in {1..100}; do sources+=("blocked$i=/dev/urandom"); done
	mkfifo blocked
	start_demux --memory 8M 'blocked*=blocked' x=out
	start_mux --memory 8M "${sources[@]}" x=exec:'sleep 0.5; cat data'
	wait_until cmp -s data out
	is_sanitized || assert [ "$(get_peak_memory_kb mux)" -lt 24000 ]
	is_sanitized || assert [ "$(get_peak_memory_kb demux)" -lt 24000 ]
}

@test "peak memory does not grow with the length of a stream" {
	require_plain_build
	for size in 100M 1G; do
		head -c "$size" <(yes) | env time -f %M -o "mux$size" vpipe-mux |
			env time -f %M -o "demux$size" vpipe-demux >/dev/null
	done
	assert [ "$(<mux1G)" -lt $(($(<mux100M) + 4096)) ]
	assert [ "$(<demux1G)" -lt $(($(<demux100M) + 4096)) ]
}

@test "--block-timeout at the receiver fails a pipe whose sink blocks" {
	start_demux --block-timeout 1 x=exec:'sleep 600' y=out
	start=$(get_time_ms)
	start_mux x=data y=data
	assert_both_fail 'x: .*--block-timeout'
	assert_elapsed_between 1000 10000
	cmp data out
}

@test "--block-timeout at the sender fails a pipe that gets no credit" {
	start_demux x=exec:'sleep 600'
	start=$(get_time_ms)
	start_mux --block-timeout 1h,1 x=/dev/urandom
	assert_both_fail 'x: .*--block-timeout'
	assert_elapsed_between 1000 10000
}

@test "--block-timeout fails a one-way link whose reader blocks" {
	mkfifo connection
	run -1 sh -c 'vpipe-mux --block-timeout 0.5 data 1<>connection'
	assert_output --partial --block-timeout
}

@test "--block-timeout drops a client that does not read" {
	start_service flood EXEC:yes
	start_demux "db=connect:$SERVICE_PORT"
	start_forwarder --block-timeout 0.5
	start_background non-reader bash -c "exec sleep 600 </dev/tcp/127.0.0.1/$FORWARDED_PORT"
	wait_for_text mux.err 'db: .*--block-timeout'
}

@test "--block-timeout does not apply to an idle pipe" {
	start_demux --block-timeout 1 x=out
	start_mux --block-timeout 1 x=exec:'echo one; sleep 2; echo two'
	wait_for_both_exits
}

@test "a full spool applies backpressure, and logs the reason" {
	mkfifo late
	vpipe-mux a=exec:'head -c 100M <(yes)' b=exec:'wait-for-file go' >saved &
	wait_until has_size saved 104857600
	touch go
	wait $!
	start_background demux vpipe-demux --spool 1M a=late b=/dev/null <saved
	wait_for_text demux.err 'a: .*--spool'
	assert_equal "$(wc -c <late)" 104857600
	wait_for_exit demux
}

@test "creating the spool file and discarding spooled data do not block other pipes" {
	start_demux_with_fault blocked-spool --whole spooled=/dev/null first=first second=second
	start_mux spooled=exec:'cat data; wait-for-file mkostemp; false' \
		first=exec:'wait-for-file mkostemp; echo 1' \
		second=exec:'wait-for-file fallocate; echo 2'
	wait_until test -s first
	touch may-mkostemp
	wait_until test -s second
	touch may-fallocate
	wait_for_both_exits 1
}

@test "a pipe fails if waiting for spool space would deadlock" {
	run -1 sh -c 'yes | head -c 100M | vpipe-mux | vpipe-demux --whole --spool 1M'
	assert_output --regexp 'stdin: .*--spool'
}
