#!/usr/bin/env bats
# A group's interface that is absent, goes down, loses its address, or is replaced.

load helpers
load group
load relays

# create_interface HOST LAST_OCTET: creates eth0 as testnet does.
create_interface() {
	run_in_sandbox sh -ec "
		ip -n t-br link add to-$1 type veth peer name eth0 netns t-$1
		ip -n t-br link set to-$1 master br0 up
		ip -n t-$1 addr add 10.77.0.$2/24 broadcast + dev eth0
		ip -n t-$1 link set eth0 up
		ip -n t-$1 route add 224.0.0.0/4 dev eth0"
}

delete_interface() { run_on_host "t-$1" ip link del eth0; } # HOST

# has_interface_state NAME REGEX: matches the process's latest message about its interface.
has_interface_state() { grep -E 'interface|route' "$1.err" | tail -n 1 | grep -Eq "$2"; }
wait_for_interface_state() { wait_until has_interface_state "$@"; }

# assert_delivery NAME [GROUP]: sends a pipe NAME, which a receiver must store in out/.
assert_delivery() {
	echo "$1" | run_mcast_send -q "${2:-$GROUP}" "$1=-"
	assert_equal "$(<"out/$1")" "$1"
}

@test "a receiver reports a deleted interface, and joins again when it is created" {
	create_lan 1
	for group in "$GROUP" 10.77.0.255:7001; do
		start_mcast_recv r1 -k -f -d out "$group"
		delete_interface r1
		wait_for_interface_state r1 'waiting for the network: interface eth0 does not exist'
		create_interface r1 2
		wait_for_interface_state r1 'eth0 is ready'
		assert_delivery note "$group"
		terminate_process r1
	done
}

@test "a relay joins again on an interface that has returned with the same index" {
	create_lan 1
	start_relay_on t-r1 a --group "$GROUP"
	start_subscriber demux a -k -d out
	wait_for_routes a '*' 2 # the group's and the subscriber's
	send_signal STOP a
	run_in_sandbox sh -ec 'ip -n t-r1 link set eth0 netns t-br
		ip -n t-br link set eth0 netns t-r1'
	send_signal CONT a
	wait_for_interface_state a 'eth0 is down'
	run_on_host t-r1 sh -ec 'ip addr add 10.77.0.2/24 dev eth0; ip link set eth0 up'
	wait_for_interface_state a 'eth0 is ready'
	assert_delivery note
}

@test "the status of a relay shows a group as suspended while its interface is gone" {
	create_lan 1
	start_relay_on t-r1 a --group "$GROUP"
	has_group_state() {
		chan-relay --status ./a.sock --json |
			jq -e --arg state "$1" 'any(.links[]; .kind == "group" and .state == $state)'
	}
	wait_until has_group_state up
	delete_interface r1
	wait_until has_group_state suspended
	create_interface r1 2
	wait_until has_group_state up
}

@test "a receiver joins an IPv6 group again, also a link-local one" {
	create_lan 1
	enable_ipv6() { # HOST LAST_GROUP
		run_on_host "t-$1" sh -ec "
			sysctl -qw net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.eth0.disable_ipv6=0
			ip addr add fd77::$2/64 dev eth0 nodad"
	}
	enable_ipv6 s 1
	enable_ipv6 r1 2
	for group in '[ff15::77]:7001' '[ff02::77]:7001%eth0'; do
		start_mcast_recv r1 -k -f -d out "$group"
		delete_interface r1
		wait_for_interface_state r1 'interface eth0 does not exist'
		create_interface r1 2
		enable_ipv6 r1 2
		wait_for_interface_state r1 'eth0 is ready'
		assert_delivery note "$group"
		terminate_process r1
	done
}

@test "a receiver names each outage of its interface" {
	create_lan 1
	start_mcast_recv r1 -k -d out "$GROUP"
	run_on_host t-r1 ip link set eth0 down
	wait_for_interface_state r1 'eth0 is down'
	run_on_host t-br ip link set to-r1 down
	run_on_host t-r1 ip link set eth0 up
	wait_for_interface_state r1 'eth0 has no carrier'
	run_on_host t-r1 ip addr flush dev eth0
	run_on_host t-br ip link set to-r1 up
	wait_for_interface_state r1 'eth0 has no IPv4 address'
	run_on_host t-r1 ip addr add 10.77.0.9/24 dev eth0
	wait_for_interface_state r1 'eth0 is ready'
	assert_delivery note
}

@test "a pipe completes across the replacement of the sender's and the receiver's interface" {
	create_lan 1
	create_random_file data 200K
	start_file_receivers 1 x
	start_fifo_sender "$GROUP" x=-
	head -c 100K data >&"$SENDER_INPUT_FD"
	wait_until has_size r1.received.partial 1
	delete_interface s
	delete_interface r1
	wait_for_interface_state sender 'eth0 does not exist'
	tail -c 100K data >&"$SENDER_INPUT_FD"
	close_sender_input
	create_interface s 1
	create_interface r1 2
	wait_for_exit sender
	assert_all_received 1 data
}

@test "a service waits for an interface or a route that is absent at start" {
	create_lan 1
	delete_interface r1
	run -1 run_on_host t-r1 mcast-recv -i eth0 "$GROUP"
	start_background named run_on_host t-r1 mcast-recv -k -i eth0 -d out 10.77.0.255:7002
	start_background routed run_on_host t-r1 mcast-recv -k -d out 239.1.1.3:7003
	start_relay_on t-r1 a --group "$GROUP%eth0"
	start_subscriber demux a -k -d out
	wait_for_routes a '*' 2 # the group's and the subscriber's
	wait_for_interface_state named 'eth0 does not exist'
	wait_for_interface_state routed 'no route to this group'
	create_interface r1 2
	for name in named routed a; do
		wait_for_interface_state "$name" 'eth0 is ready'
	done
	assert_delivery first 10.77.0.255:7002
	assert_delivery second 239.1.1.3:7003
	assert_delivery third
}
