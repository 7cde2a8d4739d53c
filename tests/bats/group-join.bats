#!/usr/bin/env bats
# The join phase of a group waits for a receiver that has a long round trip.

load helpers
load group
load relays

# add_distant_host NAME DELAY: a host on the LAN, whose frames are delayed in each direction.
add_distant_host() {
	local host=t-$1
	run_in_sandbox sh -c ': <>/dev/net/tun' 2>/dev/null || skip "needs /dev/net/tun"
	start_background delayline run_on_host t-br "$VPIPE_BUILD/bench/delayline" \
		"to-$1" eth0 "$2" tap
	wait_until run_on_host t-br test -e /proc/sys/net/ipv4/conf/eth0
	run_in_sandbox ip netns add "$host"
	run_in_sandbox ip -n t-br link set eth0 netns "$host" address 02:00:00:00:00:02
	run_in_sandbox ip -n t-br link set "to-$1" master br0 txqueuelen 30000 up
	run_in_sandbox ip -n "$host" address add 10.77.0.200/24 dev eth0
	run_in_sandbox ip -n "$host" link set eth0 txqueuelen 30000 up
	run_in_sandbox ip -n "$host" route add 224.0.0.0/4 dev eth0
	# ARP would double the first round trip.
	run_in_sandbox ip -n "$host" neighbour add 10.77.0.1 dev eth0 \
		lladdr "$(run_in_sandbox ip -n t-s -json link show eth0 | jq -r '.[0].address')"
}

@test "a receiver with a round trip of 150 ms gets all of thousands of small files" {
	create_lan 1
	add_distant_host far 75ms
	mkdir files
	seq 2000 | split -l 1 -a 4 -d - files/
	start_mcast_recv r1 "$GROUP"
	start_mcast_recv far "$GROUP"
	# The last pipe keeps the sender running, however slowly this machine starts the transfer.
	start_background sender run_mcast_send "$GROUP" files/* last=exec:'wait-for-file go'
	wait_until has_lines far.out 1
	touch go
	for name in sender r1 far; do wait_for_exit $name; done
	sort -n far.out | cmp - <(seq 2000)
	assert_equal "$(<sender.err)" 'mcast-send: 2 receivers confirmed each of 2001 pipes'
}

@test "an idle relay waits for a distant receiver in its group, for even one small file" {
	create_lan 1
	add_distant_host far 200ms
	start_relay_on t-s a --group "$GROUP"
	start_mcast_recv r1 "$GROUP" job=- near=- -k
	start_mcast_recv far "$GROUP" job=- far=- -k
	wait_for_routes a near
	wait_for_routes a far
	run -0 vpipe-mux -c ./a.sock job=exec:'echo hello'
	assert_equal "$(cat r1.out far.out | xargs)" 'hello hello'
	assert_output 'vpipe-mux: 2 receivers confirmed 1 pipe'
}
