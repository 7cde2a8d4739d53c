#!/usr/bin/env bats
# Further passes in a group: receivers that are late, suspended, or killed and restarted.

load helpers
load group
load storage

# start_gated_receiver HOST: its sink stops reading after 100K, until the file `go` exists. It
# blocks the sender for as long as no other receiver needs a pass.
start_gated_receiver() {
	start_mcast_recv "$1" --window 64K "$GROUP" \
		"image=exec:head -c 100K >$1.received; touch started; wait-for-file go
			cat >>$1.received"
}

# start_sender ARGUMENT...
start_sender() { start_background sender run_mcast_send -v "$@"; }

@test "an ext4 image reaches used disks, with one receiver late and one killed and restarted" {
	local i devices=()
	mkdir tree
	create_random_file tree/data 4M
	mkfs.ext4 -q -d tree image 16M
	for i in 1 2 3; do
		create_random_disk "r$i.disk" 16M
		devices[i]=$DEVICE
	done
	create_lan 4
	start_mcast_recv r1 "$GROUP" "image=${devices[1]}"
	start_mcast_recv r2 -k "$GROUP" "image=${devices[2]}"
	start_gated_receiver r4
	start_sender --expect 3 --trace trace "$GROUP" image
	wait_until test -e started
	kill_process r2
	# Before the first pass is over, repairs alone could serve a late receiver.
	wait_for_exit r1
	start_mcast_recv r2 "$GROUP" "image=${devices[2]}"
	start_mcast_recv r3 "$GROUP" "image=${devices[3]}"
	wait_for_exit r2
	wait_for_exit r3
	for i in 1 2 3; do
		cmp image "${devices[i]}"
		e2fsck -fn "${devices[i]}"
	done
	touch go
	wait_for_exit sender
	wait_for_exit r4
	cmp image r4.received
	assert_text sender.err 'pass [23] starts at offset 0'
	run -0 vpipe-dump --summary -r trace
	assert_output --regexp 'image .* complete'
}

@test "a stalled command blocks no other receiver, and continues where it stopped" {
	create_lan 2
	create_random_file image 8M
	start_file_receivers 1 image
	start_gated_receiver r2
	start_sender -z --expect 2 --trace trace "$GROUP" image
	assert_all_received 1 image
	wait_for_text r2.err 'waiting for a further pass from server: this receiver stalled'
	touch go
	wait_for_exit sender
	assert_all_received 2 image
	assert_text sender.err 'receiver r2 stalled at offset'
	assert_text sender.err 'pass 2 starts at offset [1-9]'

	run -0 vpipe-dump -r trace
	assert_output --regexp 'DEFER image'
	run -0 vpipe-dump --summary --json -r trace
	assert_output --partial '"complete"'
	vpipe-dump --extract extracted -r trace
	assert_equal "$(ls extracted)" image
	cmp image extracted/image
}

@test "a late receiver gets every file and directory, and says why it waits" {
	create_lan 2
	create_random_file image 8M
	mkdir tree
	create_random_file tree/data 1M
	echo note >note
	touch empty
	start_gated_receiver r1
	start_sender --expect 1 --cache 256K "$GROUP" image
	wait_until test -e started
	start_mcast_recv r2 -d inbox "$GROUP"
	wait_for_text r2.err 'image: waiting for a further pass from server: the pipe started before'
	wait_for_exit r2
	cmp image inbox/image
	touch go
	wait_for_exit sender
	assert_all_received 1 image

	start_mcast_recv r1 -d first "$GROUP"
	start_sender --expect 2 --timeout 5 "$GROUP" note tree empty image
	wait_for_exit r1
	start_mcast_recv r2 "$GROUP" -d second
	wait_for_exit sender
	wait_for_exit r2
	diff -r tree second/tree
	diff -r first second
}

@test "a source that changes between passes fails the receivers that lack it" {
	create_random_disk image 8M
	create_lan 2
	start_file_receivers 1 image
	start_gated_receiver r2
	start_sender --expect 2 "$GROUP" "image=$DEVICE"
	assert_all_received 1 image
	dd if=/dev/urandom of="$DEVICE" bs=4K seek=2000 count=1 conv=fsync status=none
	touch go
	wait_for_exit sender 1
	wait_for_exit r2 1
	assert_text sender.err 'the source changed between two passes'
	assert_text r2.err 'the source changed between two passes'
}

@test "a machine that confirms twice is one receiver" {
	create_lan 1
	echo data >image
	start_file_receivers 1 image
	start_sender --expect 2 --timeout 5 "$GROUP" image
	wait_for_exit r1
	start_mcast_recv r1 "$GROUP" image=again
	wait_for_exit r1
	cmp image again
	wait_for_exit sender 1
	assert_text sender.err '1 of 2 expected receivers confirmed'
}

@test "a relay that is late passes the pipe on to its subscribers" {
	create_lan 2
	create_random_file image 8M
	start_gated_receiver r1
	start_sender --expect 1 --cache 256K "$GROUP" image
	wait_until test -e started
	start_background relay run_on_host t-r2 chan-relay -l ./relay.sock --group "$GROUP"
	start_background linked vpipe-demux -c ./relay.sock image=linked.received
	wait_for_exit linked
	cmp image linked.received
	touch go
	wait_for_exit sender
	assert_all_received 1 image
	terminate_process relay
}

@test "a sender with too many sources for further passes says so, and sends each once" {
	create_lan 1
	mkdir in
	touch in/{1..1025}
	start_mcast_recv r1 -d out "$GROUP"
	run -0 run_mcast_send --expect 1 "$GROUP" in/*
	assert_output --regexp '1025 sources exceed the limit of [0-9]+ for further passes'
	wait_for_exit r1
	diff -r in out
}
