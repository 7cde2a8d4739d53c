#!/usr/bin/env bats
# The limits of chan-relay(1): input at a limit is accepted, and input beyond it is rejected, in
# bounded memory and time, without affecting other peers.

load helpers
load relays

# start_relay_with_rlimits MEGABYTES [OPTION]...
start_relay_with_rlimits() {
	start_background a run_with_rlimits "$1" chan-relay --node a -l ./a.sock "${@:2}"
	wait_until relay_status_matches a .relay
	start_subscriber bystander a -k note=-
	wait_for_routes a note
}

# subscribe_to_names NAME COUNT: starts a subscriber to COUNT names.
subscribe_to_names() {
	start_background "$1" sh -c "exec vpipe-demux -k -c ./a.sock \$(seq -f $1.%g=exec:true $2)"
}

@test "a subscriber may have 4,096 names, and is disconnected at 4,097" {
	start_relay_with_rlimits 48
	subscribe_to_names most 4096
	subscribe_to_names more 4097
	wait_for_exit more 1
	assert_text more.err 'subscribes to more than 4096 names and patterns'
	assert_text a.err 'subscribes to more than 4096'
	vpipe-mux -c ./a.sock most.4096=/dev/null
	assert_bystander_receives
	relay_status_matches a '.routes | length == 4097'
}

@test "all subscribers together may have 131,072 names, and the one that exceeds that is disconnected" {
	require_plain_build
	start_relay_with_rlimits 128
	for i in {1..31}; do subscribe_to_names "h$i" 4096; done
	subscribe_to_names h32 4095
	vpipe-mux -c ./a.sock h{1..32}.4095=/dev/null h{1..31}.4096=/dev/null
	subscribe_to_names last 1
	wait_for_exit last 1
	assert_text last.err 'would exceed 131072 names and patterns'
	assert_bystander_receives
}

@test "a sender that opens more than 65,536 pipes is disconnected" {
	start_relay_with_rlimits 160
	flood-opens 70000 | socat -t 30 - UNIX-CONNECT:a.sock >/dev/null 2>&1 || true
	wait_for_text a.err 'more than 65536 pipes open'
	assert_bystander_receives
	wait_until relay_status_matches a '.pipes == []'
}

@test "a relay accepts 4,096 links, and rejects the next with the reason" {
	(($(ulimit -Hn) > 4200)) || skip "needs more descriptors"
	# When all links close at once, each needs 64K of address space for a read buffer.
	start_relay_with_rlimits 384
	start_background clients open-connections ./a.sock 4150 < <(flood-opens 0)
	wait_until has_lines a.err $((4150 + 1 - 4096))
	run -1 vpipe-mux -c ./a.sock note=/dev/null
	assert_output --partial 'reached its limit of 4096 links'
	terminate_process clients 143
	wait_for_links a sender 0
	assert_bystander_receives
}

@test "beyond 256 connections without a handshake, the oldest is evicted" {
	start_relay_with_rlimits 48
	start_background clients open-connections ./a.sock 1000 </dev/null
	wait_for_text clients.out 'done'
	assert_bystander_receives
	assert [ "$(find "/proc/$(get_pid a)/fd" -lname 'socket:*' | wc -l)" -lt 270 ]
}

@test "beyond 8,192 DHT records one warning is logged, and every name is still routed over links" {
	require_plain_build
	grep -q libopendht-c.so "$(command -v chan-relay)" || skip "built with DHT=no"
	start_sandbox
	start_background a run_in_sandbox prlimit --as=$((512 << 20)) --cpu=20 \
		chan-relay --no-key -l ./a.sock --dht 7100
	wait_until relay_status_matches a .relay
	subscribe_to_names first 4096
	subscribe_to_names second 4096
	wait_for_text a.err 'is not published in the DHT: the limit is 8192 records'
	vpipe-mux -c ./a.sock {first,second}.4096=/dev/null
	assert_equal "$(grep -c 'not published in the DHT' a.err)" 1
}
