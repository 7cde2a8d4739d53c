#!/usr/bin/env bats
# A receiver in a group that is restarted after it has stored some of the sender's pipes.

load helpers
load group
load storage

# Kills r1 after it has stored `file` and `tree` in `out`, while its sink for `image` is blocked.
kill_receiver_after_two_pipes() {
	create_lan 1
	mkdir tree
	create_random_file tree/data 300K
	create_random_file file 300K
	truncate -s 2M file
	create_random_file image 1M
	start_mcast_recv r1 -d out "$GROUP" 'image=exec:wait-for-file go'
	start_background sender run_mcast_send --expect 1 "$GROUP" file tree image
	wait_until test -e out/file
	wait_until test -e out/tree
	kill_process r1
}

@test "a restarted receiver confirms the files and trees that it has already stored" {
	kill_receiver_after_two_pipes
	inodes=$(stat -c %i out/file out/tree)
	start_mcast_recv r1 -d out "$GROUP"
	wait_for_exit r1
	wait_for_exit sender
	cmp image out/image
	assert_equal "$(stat -c %i out/file out/tree)" "$inodes"
	assert_equal "$(ls -A out)" $'file\nimage\ntree'
}

@test "a restarted receiver refuses a stored file or tree that differs from the source" {
	kill_receiver_after_two_pipes
	printf 'different' | dd of=out/file bs=1M seek=1 conv=notrunc status=none
	printf 'different' | dd of=out/tree/data conv=notrunc status=none
	touch -r tree/data out/tree/data
	start_mcast_recv r1 -d out "$GROUP"
	wait_for_exit r1 1
	assert_text r1.err 'out/file already exists'
	assert_text r1.err 'out/tree already exists'
}

# stop_receiver_after_prefix SIGNAL SOURCE CONDITION...: r1 gets only about 2M of SOURCE.
stop_receiver_after_prefix() {
	create_lan 1
	set_packet_filter r1 'udp dport 7001 quota over 2 mbytes drop'
	start_mcast_recv r1 -d out "$GROUP"
	# With the first block still in the cache, the restarted receiver would not be late.
	start_background sender run_mcast_send -v --expect 1 --cache 256K --report report \
		"$GROUP" "$2"
	wait_until "${@:3}"
	send_signal "$1" r1
	wait_for_exit r1 "$([[ $1 == KILL ]] && echo 137 || echo 1)"
	set_packet_filter r1
}

# restart_receiver: it must complete the transfer.
restart_receiver() {
	start_mcast_recv r1 -d out "$GROUP"
	wait_for_exit r1
	wait_for_exit sender
}

@test "a receiver that is terminated keeps its partial file, and gets only the rest" {
	create_random_file image 4M
	stop_receiver_after_prefix TERM image has_size out/image.partial 1048576
	restart_receiver
	cmp image out/image
	assert_equal "$(ls -A out)" image
	assert_text sender.err 'receiver r1 has kept 1\.[0-9]*M, which matches the source'
	assert_text sender.err 'pass 2 starts at offset 1\.[0-9]*M'
	assert_equal "$(jq -s 'last.bytes' report)" 4194304
}

@test "a receiver that is killed twice keeps its partial tree, and gets only the rest" {
	mkdir tree
	create_random_file tree/data 6M
	stop_receiver_after_prefix KILL tree has_hidden_partial out 1048576 /data
	set_packet_filter r1 'udp dport 7001 quota over 3 mbytes drop'
	start_mcast_recv r1 -d out "$GROUP"
	wait_until has_hidden_partial out $((7 << 19)) /data
	kill_process r1
	set_packet_filter r1
	restart_receiver
	diff -r tree out/tree
	assert_equal "$(ls -A out)" tree
	assert_text sender.err 'pass 2 starts at offset [1-9]'
	assert_text sender.err 'receiver r1 has kept [3-5]\.[0-9]M'
}

@test "a restarted receiver keeps its disk only up to the first difference" {
	create_random_file image 4M
	cp image disk
	printf 'different' | dd of=disk bs=1K seek=3100 conv=notrunc status=none
	attach_loop_device disk
	stop_receiver_after_prefix KILL image has_size out/image.partial 1048576
	start_mcast_recv r1 "$GROUP" "image=$DEVICE"
	wait_for_exit r1
	wait_for_exit sender
	cmp image "$DEVICE"
	assert_text sender.err 'receiver r1 has kept 3.0M'
}

@test "a receiver removes its partial file if the sender fails" {
	create_random_file image 4M
	create_lan 1
	set_packet_filter r1 'udp length > 1000 quota over 2 mbytes drop'
	start_mcast_recv r1 -d out "$GROUP"
	start_background sender run_mcast_send --expect 1 --cache 256K "$GROUP" image
	wait_until has_size out/image.partial 1048576
	terminate_process sender 1
	wait_for_exit r1 1
	assert_equal "$(ls -A out)" ''
}

# interrupt_resumable_sender SIGNAL SOURCE CONDITION...: r1 gets only about 2M of SOURCE.
interrupt_resumable_sender() {
	create_lan 2
	set_packet_filter r1 'udp length > 1000 quota over 2 mbytes drop'
	start_mcast_recv r1 --timeout 2s -d out "$GROUP"
	start_background sender run_mcast_send --resume "$GROUP" "$2"
	wait_until "${@:3}"
	send_signal "$1" sender
	wait_for_exit sender "$([[ $1 == KILL ]] && echo 137 || echo 1)"
	wait_for_exit r1 1
	set_packet_filter r1
}

@test "with --resume, a sender that was killed continues a file" {
	create_random_file image 4M
	interrupt_resumable_sender KILL image has_size out/image.partial 1048576
	start_mcast_recv r1 -d out "$GROUP"
	run -0 run_mcast_send --resume --trace trace "$GROUP" image
	assert_output --regexp 'continuing after 1\.[0-9]*M that was kept'
	wait_for_exit r1
	cmp image out/image
	assert_equal "$(ls -A out)" image
	(($(stat -c %s trace) < 7 << 19))
	run -0 vpipe-dump -r trace
	assert_output --regexp 'OFFER image.* resumable'
}

@test "with --resume, a sender that was terminated continues a tree, also for a new receiver" {
	mkdir tree
	create_random_file tree/data 4M
	interrupt_resumable_sender TERM tree has_hidden_partial out 1048576 /data
	start_mcast_recv r1 -d out "$GROUP"
	start_mcast_recv r2 -d new "$GROUP"
	run -0 run_mcast_send -v --resume --expect 2 "$GROUP" tree
	assert_output --regexp 'receiver r1 has kept 1\.[0-9]*M'
	assert_output --partial 'pass 1 starts at offset 0B, for 2 receivers'
	wait_for_exit r1
	wait_for_exit r2
	diff -r tree out/tree
	diff -r tree new/tree
	assert_equal "$(ls -A out)" tree
}

# replace_killed_sender SINK FILE: r1 writes part of `image` to FILE, and gets all of it from a
# restarted sender.
replace_killed_sender() {
	create_random_file image 2M
	create_lan 1
	start_background relay run_on_host t-s chan-relay -v -l ./relay.sock --group "$GROUP"
	wait_for_text relay.err 'listening to'
	# The second name keeps the receiver running, however late the next sender is.
	start_mcast_recv r1 "$GROUP" "image=$1" last=last
	start_background sender vpipe-mux --resume --expect 1 --rate 50K -c ./relay.sock image
	wait_until has_size "$2" 1
	kill_process sender
	wait_for_text relay.err 'waiting to resume'
	vpipe-mux --resume --expect 1 -c ./relay.sock image
	echo text | vpipe-mux -c ./relay.sock last=-
	terminate_process relay
	assert_text r1.err 'image: its sender was disconnected'
}

@test "a receiver exits 0 if a restarted sender completes the file that had failed" {
	replace_killed_sender received received.partial
	wait_for_exit r1
	cmp image received
	assert_text r1.err 'image: sent again, and now complete'
	assert_text relay.err 'the relay was stopped'
}

@test "a receiver exits 1 if a command got part of a pipe before the sender restarted" {
	replace_killed_sender 'exec:cat >>received' received
	wait_for_exit r1 1
}

# send_twice COMMAND...: runs COMMAND between two runs of a sender, while r1 waits for `last`.
send_twice() {
	mkdir tree
	create_random_file tree/data 100K
	create_random_file small 10K
	create_random_file large 1M
	create_lan 1
	start_mcast_recv r1 "$GROUP" tree=tree.received small=small.received large=large.received \
		last=last
	run_mcast_send --resume "$GROUP" tree small large
	"$@"
	start_background sender run_mcast_send --resume "$GROUP" tree small large
}

@test "a restarted sender does not append to the files that a running receiver has stored" {
	send_twice true
	wait_for_exit sender
	echo text | run_mcast_send "$GROUP" last=-
	wait_for_exit r1
	cmp small small.received
	cmp large large.received
	diff -r tree tree.received
}

@test "a running receiver refuses another version of a file that it has stored" {
	send_twice eval 'mv small small.old; create_random_file small 10K'
	wait_for_text r1.err 'small.received already exists'
	terminate_process sender 1
	terminate_process r1 1
	cmp small.old small.received
}
