#!/usr/bin/env bats
# Under --resume, a sender retains each message until it is durable at the receiver.

load link

# Prints a source of the lines 1 to COUNT, and of one more line once the file `go` exists.
print_gated_source() { echo "exec:seq $1; wait-for-file go; echo $(($1 + 1))"; } # COUNT

# Repeats are allowed after a crash; gaps and reordering are not.
assert_no_line_is_missing() { awk '!seen[$0]++' "$1" | cmp - <(seq "$2"); } # FILE COUNT

@test "no line is lost when the receiver's machine loses power" {
	((EUID == 0)) && [[ -e /dev/loop-control ]] || skip "needs root, for a loop device"
	start_sandbox
	truncate -s 16M disk.img
	mkfs.ext4 -q disk.img
	mkdir before after
	run_in_sandbox mount -o loop disk.img before
	start_background demux run_in_sandbox vpipe-demux -l ./socket -d before/logs
	start_background mux vpipe-mux -c ./socket --resume -L "log=$(print_gated_source 20000)"
	wait_until run_in_sandbox grep -qsx 20000 before/logs/log
	send_signal STOP demux
	# The image lacks whatever is only in the page cache of the mounted file system.
	cp disk.img snapshot.img
	kill_process demux
	run_in_sandbox mount -o loop snapshot.img after
	rm -f socket
	start_background demux run_in_sandbox vpipe-demux -l ./socket -d after/logs
	touch go
	wait_for_both_exits
	run_in_sandbox cp after/logs/log log
	assert_no_line_is_missing log 20001
}

@test "lines that were written but not flushed are redelivered, after the partial line is ended" {
	start_demux_with_fault blocked-flush log=log
	start_mux --resume -L "log=$(print_gated_source 20000)"
	wait_until has_lines log 20000
	kill_process demux
	truncate -s 19 log
	start_demux log=log
	touch go
	wait_for_both_exits
	{ seq 9 && echo 1 && seq 20001; } | cmp - log
	assert_text mux.err 'log: redelivering 20000 unconfirmed messages'
	assert_text demux.err 'log ended in a partial message'
}

@test "a file that ends in a partial framed message is not continued" {
	printf '\0\0\0\3one\0\0\0\3two' >framed
	start_demux_with_fault blocked-flush log=log
	start_mux --resume --framed log=exec:'cat framed; wait-for-file go'
	wait_until cmp -s framed log
	kill_process demux
	truncate -s 12 log
	start_demux log=log
	assert_both_fail 'log: .*ends in the middle of a --framed message'
	assert_equal "$(stat -c %s log)" 12
}

@test "lock-step messages do not wait for a flush, but the result does" {
	start_demux_with_fault blocked-flush --window 64K,1 log=log
	start_mux --resume -L "log=$(print_gated_source 200)"
	wait_until has_lines log 200
	wait_until test -e flushing
	touch go
	wait_until has_lines log 201
	assert is_running mux
	touch may-flush
	wait_for_both_exits
	seq 201 | cmp - log
}

@test "a sender whose redelivery queue is full waits for a flush, and so survives a crash" {
	seq -f %0999g 50000 >lines
	start_demux_with_fault blocked-flush log=log
	start_mux --resume --memory 32M -L log=lines
	wait_until has_size log $((20 << 20))
	kill_process demux
	assert [ "$(stat -c %s log)" -le $((32 << 20)) ]
	: >log
	start_demux log=log
	wait_for_both_exits
	cmp lines log
}

@test "a receiver that is stopped and started again gets each line once" {
	start_demux -f -d out
	start_mux --resume -L "log=$(print_gated_source 20000)"
	wait_until has_lines out/log 20000
	terminate_process demux 1
	start_demux -f -d out
	touch go
	wait_for_both_exits
	seq 20001 | cmp - out/log
}

# Stops a receiver that has confirmed the first of two lines, and removes its file.
remove_file_between_receivers() {
	start_demux -d out
	start_mux --resume -L "log=$(print_gated_source 1)"
	wait_until has_lines out/log 1
	terminate_process demux 1
	rm out/log
	touch go
}

@test "a restarted receiver fails a pipe whose confirmed messages are no longer in its file" {
	remove_file_between_receivers
	start_demux -d out
	assert_both_fail 'log: .*cannot continue out/log: it is missing or empty'
	assert [ ! -e out/log ]
}

@test "with --append, a restarted receiver continues a pipe whose file was rotated" {
	remove_file_between_receivers
	start_demux -a -d out
	wait_for_both_exits
	assert_equal "$(<out/log)" 2
}

@test "a sender that is stopped while its receiver is down counts the loss" {
	start_demux log=log
	start_mux --resume -L log=exec:'seq 3; wait-for-file go; seq 4 10; touch written'
	wait_until has_lines log 3
	terminate_process demux 1
	touch go
	wait_until test -e written
	wait_until status_line_matches mux 'waiting for a response'
	terminate_process mux 1
	assert_text mux.err 'log: 7 unconfirmed messages are lost'
}

@test "pipes that share a file are all flushed when the receiver is stopped" {
	start_demux '*=log'
	start_mux --resume -L a=exec:'echo a1; wait-for-file go; echo a2' \
		b=exec:'echo b1; wait-for-file go; echo b2'
	wait_until has_lines log 2
	terminate_process demux 1
	start_demux '*=log'
	touch go
	wait_for_both_exits
	assert_equal "$(sort log | xargs)" 'a1 a2 b1 b2'
}

@test "with --force, a restarted receiver replaces the file if no message was confirmed" {
	start_demux_with_fault blocked-flush -f log=log
	start_mux --resume -L "log=$(print_gated_source 3)"
	wait_until has_lines log 3
	kill_process demux
	start_demux -f log=log
	touch go
	wait_for_both_exits
	seq 4 | cmp - log
}

@test "a flush that fails once fails every pipe that has written to the file" {
	touch log
	start_demux_with_fault one-flush '*=log'
	start_mux -L a=exec:'echo a; wait-for-file go' b=exec:'echo b; wait-for-file go'
	wait_until has_lines log 2
	touch go
	assert_both_fail 'a: .*cannot flush log'
	assert_text mux.err 'b: .*cannot flush log'
}

@test "a background flush that fails fails the pipe at once" {
	start_demux_with_fault one-flush log=log
	start_mux --resume -L "log=$(print_gated_source 3)"
	assert_both_fail 'log: .*cannot flush log'
}

@test "a command sink that is killed with unconfirmed messages fails the pipe" {
	start_demux log=exec:'tee input | sort -n >sorted'
	start_mux --resume -L "log=$(print_gated_source 20000)"
	wait_until has_lines input 20000
	kill_process demux
	start_demux log=exec:'sort -n >sorted'
	touch go
	wait_for_exit mux 1
	assert_text mux.err 'log: .*restarted; 20000 unconfirmed messages cannot be redelivered'
}

@test "a command sink confirms its messages when its receiver is stopped, if it exits 0" {
	for exit_status in 0 1; do
		rm -f go log
		start_demux log=exec:"cat >>log; exit $exit_status"
		start_mux --resume -L "log=$(print_gated_source 3)"
		wait_until has_lines log 3
		terminate_process demux 1
		start_demux log=exec:'cat >>log'
		touch go
		wait_for_exit mux "$exit_status"
		((exit_status != 0)) || wait_for_exit demux
		seq $((4 - exit_status)) | cmp - log
	done
}

@test "messages that the reader of a FIFO has not read are redelivered" {
	mkfifo fifo
	start_background reader bash -c 'read -r -N 2; touch has-read; exec sleep 600' <>fifo
	start_demux log=fifo
	start_mux --resume -L "log=$(print_gated_source 3)"
	wait_until test -e has-read
	kill_process demux
	kill_process reader
	start_demux log=log
	touch go
	wait_for_both_exits
	seq 4 | cmp - log
}

@test "a FIFO or socket sink accepts more messages than the redelivery queue can store" {
	start_service counter SYSTEM:'wc -l >socket-count'
	mkfifo fifo
	start_background reader wc -l fifo
	start_demux a=fifo "b=connect:$SERVICE_PORT"
	local source='exec:head -n 2500000 <(yes 123456789012345)'
	start_mux --resume --memory 32M -L "a=$source" "b=$source"
	wait_for_both_exits
	wait_for_exit reader
	wait_for_text socket-count '^2500000$'
	assert_text reader.out '^2500000 '
}
