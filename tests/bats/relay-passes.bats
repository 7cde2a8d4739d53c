#!/usr/bin/env bats
# Further passes in a group that a relay sends to.

load helpers
load group
load storage

# start_group_relay [OPTION]...: it sends to the LAN, and listens on ./relay.sock.
start_group_relay() {
	# With the first block still in the cache, a restarted receiver would not be late.
	start_background relay run_on_host t-s chan-relay -v -l ./relay.sock --group "$GROUP" \
		--cache 256K "$@"
	wait_for_text relay.err 'listening to'
}

@test "behind two relays, late, stalled and restarted receivers catch up" {
	create_random_file image 4M
	create_lan 3
	start_group_relay
	start_background hub chan-relay -v -l ./hub.sock -c ./relay.sock
	wait_for_text hub.err 'listening on'
	start_background linked vpipe-demux -k -c ./hub.sock 'image=exec:cat >>linked.received'
	set_packet_filter r1 'udp dport 7001 quota over 2 mbytes drop'
	start_mcast_recv r1 -d inbox "$GROUP"
	start_mcast_recv r2 --window 64K "$GROUP" \
		'image=exec:head -c 100K >r2.received; wait-for-file go; cat >>r2.received'
	start_background sender vpipe-mux -v --expect 3 --trace trace -c ./hub.sock image
	wait_until has_size inbox/image.partial 1048576
	kill_process r1
	set_packet_filter r1
	start_mcast_recv r1 -d inbox "$GROUP"
	wait_for_exit r1
	cmp image inbox/image
	assert_text relay.err 'receiver r1 has kept 1\.[0-9]*M, which matches the source'
	start_mcast_recv r3 "$GROUP" image=r3.received
	wait_for_exit r3
	cmp image r3.received
	touch go
	wait_for_exit sender
	wait_for_exit r2
	cmp image r2.received
	terminate_process linked
	cmp image linked.received

	run -0 vpipe-dump -r trace
	assert_output --regexp 'DEMAND image.* rewind.[0-9]'
	assert_output --regexp 'REWOUND image'
	run -0 vpipe-dump --summary -r trace
	assert_output --regexp 'image .* complete'
	vpipe-dump --extract extracted -r trace
	cmp image extracted/image
	terminate_process hub
	terminate_process relay
}

@test "behind a relay, a late receiver gets every file and directory" {
	mkdir tree
	create_random_file tree/data 1M
	truncate -s 8M sparse
	echo note >>sparse
	touch empty
	create_lan 3
	start_group_relay
	start_mcast_recv r1 -d first "$GROUP"
	# Its pending results keep all pipes open.
	start_mcast_recv r3 "$GROUP" '*=exec:cat >/dev/null; wait-for-file go'
	start_background sender vpipe-mux --expect 2 -c ./relay.sock tree sparse empty
	wait_for_exit r1
	start_mcast_recv r2 -d second "$GROUP"
	wait_for_exit r2
	touch go
	wait_for_exit sender
	wait_for_exit r3
	diff -r tree second/tree
	cmp sparse second/sparse
	diff -r first second
	terminate_process relay
}

# check_changed_source SOURCE: it reads the file `image`, of 4M. A late receiver already has the
# version that SOURCE changes to after the first pass, so it would need no data.
check_changed_source() {
	create_lan 3
	start_group_relay
	start_mcast_recv r1 "$GROUP" image=r1.received
	# Its pending result keeps the pipe open.
	start_mcast_recv r3 "$GROUP" 'image=exec:cat >/dev/null; touch ended; wait-for-file go'
	start_background sender vpipe-mux --expect 2 -c ./relay.sock "image=$1"
	wait_for_exit r1
	wait_until test -e ended
	dd if=/dev/urandom of="$1" bs=4K count=1 conv=notrunc,fsync status=none
	mkdir inbox
	cat "$1" >inbox/image
	start_mcast_recv r2 -d inbox "$GROUP"
	wait_for_exit r2 1
	touch go
	wait_for_exit sender 1
	terminate_process relay
}

@test "a late receiver does not confirm a later version of a file" {
	create_random_file image 4M
	check_changed_source image
}

@test "a late receiver does not confirm a later version of a disk" {
	create_random_file image 4M
	attach_loop_device image
	check_changed_source "$DEVICE"
}

@test "SIGUSR1 says whether the sender waits for a result or for a restart" {
	create_random_file image 4M
	create_lan 2
	start_group_relay
	start_mcast_recv r1 "$GROUP" image=r1.received
	start_mcast_recv r2 "$GROUP" 'image=exec:cat >/dev/null; wait-for-file go; false'
	start_background sender vpipe-mux --expect 2 -c ./relay.sock image
	wait_for_exit r1
	wait_until status_line_matches sender 'slowest r2, waiting for confirmation'
	touch go
	wait_for_exit r2 1
	wait_until status_line_matches sender 'waiting for receivers to join'
	start_mcast_recv r2 "$GROUP" image=r2.received
	wait_for_exit r2
	wait_for_exit sender
	cmp image r2.received
	terminate_process relay
}

@test "the sender says that it waits for a dead receiver, whose restart counts once" {
	create_random_file image 1M
	create_lan 2
	start_group_relay
	start_mcast_recv r1 "$GROUP" image=r1.received
	start_mcast_recv r2 "$GROUP" 'image=exec:cat >/dev/null; touch ended; wait-for-file go'
	start_background sender vpipe-mux --expect 2 --trace trace -c ./relay.sock image
	wait_for_exit r1
	wait_until test -e ended
	kill_process r2
	wait_for_text sender.err ' of 2 receivers confirmed; waiting up to .* to start or restart'
	wait_until status_line_matches sender ' 1 of 2 receivers'
	start_mcast_recv r2 "$GROUP" 'image=exec:cat >r2.received; wait-for-file go'
	wait_until status_line_matches sender ', 2 receivers'
	touch go
	wait_for_exit r2
	wait_for_exit sender
	cmp image r2.received
	run -0 vpipe-dump -r trace
	assert_output --regexp 'answer.presence node.r2 state.silent'
	terminate_process relay
}

@test "SIGUSR1 says that a late receiver waits for a further pass" {
	create_random_file image 32M
	create_lan 2
	start_group_relay
	start_mcast_recv r1 -d first "$GROUP"
	start_background sender vpipe-mux --rate 1M --expect 1 -c ./relay.sock image
	wait_until has_size first/image.partial 1048576
	start_mcast_recv r2 -d second "$GROUP"
	wait_until status_line_matches r2 'of 32M, .*waiting for a further pass$'
	kill_process sender
	wait_for_exit r1 1
	wait_for_exit r2 1
	terminate_process relay
}

@test "the error of a sender counts a machine once if it confirmed in two groups" {
	local second_group=239.1.1.9:7009
	create_random_file image 100K
	create_lan 2
	start_background relay run_on_host t-s chan-relay -v -l ./relay.sock --group "$GROUP" \
		--group "$second_group"
	wait_for_text relay.err "listening to.*$second_group"
	start_mcast_recv r1 "$GROUP" image=first
	start_mcast_recv r2 "$GROUP" 'image=exec:cat >/dev/null; wait-for-file go; false'
	start_background sender vpipe-mux --expect 2 --timeout 4s -c ./relay.sock image
	wait_for_exit r1
	start_mcast_recv r1 "$second_group" image=second
	wait_for_exit r1
	touch go
	wait_for_exit r2 1
	wait_for_exit sender 1
	assert_text sender.err 'image: 1 of 2 receivers confirmed; r2: '
	terminate_process relay
}

@test "the sender's --block-timeout does not run while a group verifies kept data" {
	require_strace
	create_random_file image 8M
	mkdir inbox
	head -c 256K image >inbox/image.partial
	mark_partial inbox/image
	create_lan 1
	start_group_relay --window 256K
	start_background r1 run_on_host t-r1 strace -f -o /dev/null -P "$PWD/inbox/image.partial" \
		-e inject=pread64:delay_enter=3s:when=1 mcast-recv -v -d inbox "$GROUP"
	wait_for_text r1.err 'listening to'
	run -0 vpipe-mux --resume --block-timeout 2s --expect 1 -c ./relay.sock image
	wait_for_exit r1
	cmp image inbox/image
	assert_text relay.err 'continuing after 256K'
	terminate_process relay
}
