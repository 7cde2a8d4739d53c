#!/usr/bin/env bats
# Relays that find each other through the DHT, on a LAN of private network namespaces.

load helpers
load relays

setup() {
	common_setup
	require_dht
	create_key key
	export VPIPE_KEY_FILE=key
	start_sandbox
}

# start_lan COUNT: the bootstrap node, "s", and relays r1 to rCOUNT, which know only that node.
start_lan() {
	local i
	run_in_sandbox testnet up t "$1"
	start_relay_on t-s s --dht 7100 -l 0.0.0.0:7000
	for ((i = 1; i <= $1; i++)); do
		start_background "r$i" run_on_host "t-r$i" chan-relay -v --node "r$i" \
			-l "./r$i.sock" -l 0.0.0.0:7000 --dht 7100 --bootstrap 10.77.0.1:7100
	done
}

is_linked() { relay_status_matches "$1" "any(.links[]; .node == \"$2\")"; } # RELAY NODE

@test "twenty relays find each other by name, also after their bootstrap node has died" {
	local i
	start_lan 20
	for i in {1..20}; do
		start_subscriber "h$i" "r$i" -k "name$i=-"
	done
	for i in {1..10}; do
		echo "to $((i + 10))" | vpipe-mux -c "./r$i.sock" "name$((i + 10))=-"
		assert_equal "$(<"h$((i + 10)).out")" "to $((i + 10))"
	done
	is_linked r1 r11
	not is_linked r1 r12

	kill_process s
	for i in 3 4 5; do
		start_subscriber "late$i" "r$i" late=-
	done
	echo hello | vpipe-mux -c ./r20.sock --expect 3 late=-
	assert_equal "$(cat late?.out | xargs)" 'hello hello hello'
	echo again | vpipe-mux -c ./r19.sock name2=-
	assert_equal "$(<h2.out)" again
	terminate_process r20
}

GROUP=239.1.1.1:7001

# start_site_relay: r1, which alone is in the group.
start_site_relay() {
	start_relay_on t-r1 r1 -v -l 0.0.0.0:7000 --dht 7100 --bootstrap 10.77.0.1:7100 \
		--group "$GROUP%eth0"
}

# start_group_receiver NAME [OPTION]...
start_group_receiver() {
	start_background "$1" run_on_host t-r2 mcast-recv --node "$1" -k -i eth0 "$GROUP" "${@:2}"
}

# send_through_new_relay RELAY NAME: RELAY has no link, so it can find the subscriber only by DHT.
send_through_new_relay() {
	start_relay_on t-r3 "$1" --dht 7100 --bootstrap 10.77.0.1:7100
	echo "from $1" | vpipe-mux -c "./$1.sock" --timeout 20s "$2=-"
	terminate_process "$1"
}

@test "receivers in a group are discovered by name and id, whether they or their relay start first" {
	local id=0b5e7a52-6c1d-4f3e-9a47-2d8c1e6f7b90
	run_in_sandbox testnet up t 3
	start_relay_on t-s s --dht 7100
	start_group_receiver early -v first=-
	wait_for_text early.err 'listening to'
	start_site_relay
	send_through_new_relay a first
	start_group_receiver late --id $id second=-
	send_through_new_relay b second
	send_through_new_relay c $id

	kill_process r1
	start_site_relay
	send_through_new_relay d first
	assert_equal "$(xargs <early.out)" 'from a from d'
	assert_equal "$(xargs <late.out)" 'from b from c'
	terminate_process early
	terminate_process r1
}

@test "a killed receiver's subscriptions expire, and those of other receivers remain" {
	run_in_sandbox testnet up t 3
	start_relay_on t-s s --dht 7100
	start_site_relay
	start_group_receiver surviving kept=-
	wait_for_text r1.err 'subscribed to kept'
	start_group_receiver killed lost=-
	wait_for_text r1.err 'subscribed to lost'
	kill_process killed
	wait_for_text r1.err 'unsubscribed from lost'
	not grep -q 'unsubscribed from kept' r1.err
	send_through_new_relay a kept
	assert_equal "$(<surviving.out)" 'from a'
	terminate_process r1
}

@test "two relays that a firewall separates communicate through a third" {
	start_lan 2
	run_on_host t-r2 nft -f - <<<'table ip wall { chain in { type filter hook input priority 0;
		ip saddr 10.77.0.2 drop; }; }'
	start_subscriber subscriber r2 job=exec:sh
	echo 'echo through' | vpipe-mux -c ./r1.sock --replies answers job=-
	assert_equal "$(<answers/subscriber/job.stdout)" through
	is_linked r1 s
	not is_linked r1 r2
}

@test "each address of a relay is tried, and a stale DHT record does not prevent delivery" {
	run_in_sandbox testnet up t 2
	run_in_sandbox ip -n t-r2 addr add 10.77.0.103/24 dev eth0
	run_on_host t-r2 nft -f - <<<'table ip wall { chain in { type filter hook input priority 0;
		ip daddr 10.77.0.3 tcp dport 7000 drop; }; }'
	start_relay_on t-s s --dht 7100
	start_relay_on t-r1 r1 -v --dht 7100 --bootstrap 10.77.0.1:7100
	for round in 1 2; do
		start_relay_on t-r2 r2 --dht 7100 --bootstrap 10.77.0.1:7100 -l 0.0.0.0:7000
		start_subscriber subscriber r2 note=-
		echo "$round" | vpipe-mux -c ./r1.sock note=-
		wait_for_exit subscriber
		assert_equal "$(<subscriber.out)" "$round"
		relay_status_matches r1 \
			'any(.links[]; .state == "up" and .address == "10.77.0.103:7000")'
		kill_process r2
	done
}

@test "the DHT contacts only the configured hosts, and reveals no pipe name" {
	run_in_sandbox testnet up t 2
	# With a default route, any packet to an external address leaves by eth0 and is captured.
	run_in_sandbox ip -n t-r1 route add default dev eth0
	start_background capture run_on_host t-r1 tcpdump -Z root --immediate-mode \
		-Uni eth0 -w seen.pcap
	wait_for_text capture.err listening
	start_relay_on t-r1 r1 --dht 7100 --bootstrap 10.77.0.1:7100 -l 0.0.0.0:7000
	start_relay_on t-s s --dht 7100
	start_subscriber subscriber r1 very-secret-name=-
	echo x | vpipe-mux -c ./s.sock very-secret-name=-
	terminate_process r1
	terminate_process capture
	run -0 --separate-stderr tcpdump -nr seen.pcap 'udp port 7100'
	assert_output --partial 10.77.0.1.7100
	run -0 --separate-stderr tcpdump -nr seen.pcap 'not host 10.77.0.1'
	assert_output ''
	not grep -q very-secret seen.pcap
}

@test "a relay with another key discovers no subscriber" {
	start_lan 1
	create_key other
	start_subscriber subscriber s note=-
	VPIPE_KEY_FILE=other start_relay_on t-r1 wrong-key --dht 7200 --bootstrap 10.77.0.1:7100
	VPIPE_KEY_FILE=other run -1 vpipe-mux -c ./wrong-key.sock --timeout 1s note=/dev/null
	VPIPE_KEY_FILE=other relay_status_matches wrong-key 'all(.links[]; .kind == "sender")'
	vpipe-mux -c ./r1.sock note=/dev/null
}

@test "the error for a DHT port that is in use names the port" {
	run_in_sandbox testnet up t 1
	start_relay_on t-s s --dht 7100
	run -1 run_on_host t-s chan-relay --dht 7100
	assert_output --partial 'cannot use UDP port 7100'
}

@test "only --dht loads OpenDHT, and commands inherit none of its sockets" {
	start_relay plain
	not grep -q opendht "/proc/$(get_pid plain)/maps"
	start_background relay run_in_sandbox \
		chan-relay --dht 7100 --via 'ls -l /proc/$$/fd >fds.new; mv fds.new fds; sleep 100'
	wait_until test -e fds
	grep -q opendht "/proc/$(get_pid relay)/maps"
	run -1 grep -E ' ([3-9]|[1-9][0-9]) -> socket' fds
}
