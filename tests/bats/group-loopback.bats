#!/usr/bin/env bats
# Groups on loopback: how the interface is selected, and isolation from other local users.

load helpers
load group

setup() {
	common_setup
	start_sandbox
	echo 'secret payload' >note
}

# Makes the programs and the working directory usable by run_as_other_user.
prepare_other_user() {
	require_root "to switch users"
	cp "$VPIPE_BUILD"/bin/mcast-{send,recv} .
	chmod a+rwx . mcast-send mcast-recv note
}

# run_as_other_user PROGRAM ARGUMENT...: that user cannot write $STATE, but can write the
# sandbox's /run.
run_as_other_user() {
	run_program "${SANDBOX[@]}" env --chdir="$PWD" XDG_STATE_HOME=/run/other-state \
		ASAN_OPTIONS="$ASAN_OPTIONS:log_path=stderr" \
		UBSAN_OPTIONS="$UBSAN_OPTIONS:log_path=stderr" \
		setpriv --reuid=65534 --regid=65534 --clear-groups "./$1" "${@:2}"
}

# start_receiver NAME COMMAND...: returns once the receiver has joined the group.
start_receiver() {
	start_background "$@" -v
	wait_for_text "$1.err" 'listening to'
}

@test "a group that is routed to lo uses lo, although eth0 has the source address" {
	run_in_sandbox sh -ec 'ip link add eth0 type veth peer name stub; ip link set stub up
		ip addr add 10.78.0.1/24 dev eth0; ip link set eth0 up
		ip route add 224.0.0.0/4 dev lo'
	start_receiver receiver run_in_sandbox mcast-recv --no-key -i lo "$GROUP" note=out
	run -0 run_in_sandbox mcast-send -v --no-key --timeout 5 "$GROUP" note
	assert_output --partial "sending to $GROUP on lo"
	wait_for_exit receiver
	cmp note out
}

@test "a route's src attribute and a policy rule do not misdirect a group" {
	run_in_sandbox sh -ec \
		'ip link add eth0 type veth peer name eth1; ip link set eth0 up; ip link set eth1 up
		ip addr add 10.78.0.1/24 dev eth0; ip addr add 10.79.0.1/24 dev eth1
		ip route add 224.0.0.0/4 dev eth1 src 10.78.0.1
		ip route add 224.0.0.0/4 dev lo table 7; ip rule add ipproto udp dport 7002 table 7
		ip addr add fd00::1/64 dev eth0 nodad
		ip -6 route add multicast ff15::/16 dev eth1 src fd00::1 table local'
	for group_and_interface in '239.1.1.1:7001 on eth1' '239.1.1.1:7002 on lo' \
		'[ff15::1]:7001 on eth1' '10.78.0.255:7001 on eth0'; do
		run -1 run_in_sandbox mcast-recv -v --no-key --timeout 1ms \
			"${group_and_interface%% *}"
		assert_output --partial "listening to $group_and_interface"
	done
}

@test "a receiver on lo rejects a pipe from another user, and accepts one from the same user" {
	prepare_other_user
	start_receiver receiver run_in_sandbox mcast-recv -i lo "$GROUP" note=out
	run -1 run_as_other_user mcast-send -i lo --timeout 0.3 "$GROUP" note
	run -1 run_as_other_user mcast-send -i lo --timeout 0.3 --no-key "$GROUP" note
	wait_for_text receiver.err 'ignoring datagrams from 127.0.0.1'
	assert [ ! -e out ]
	run_in_sandbox mcast-send -i lo "$GROUP" note
	wait_for_exit receiver
	cmp note out
}

@test "a sender that is routed to lo gives no data to another user, even one who reads the datagrams" {
	prepare_other_user
	run_in_sandbox ip route add 224.0.0.0/4 dev lo
	cp "$(command -v socat)" .
	start_background reader run_as_other_user socat -u \
		"UDP4-RECV:${GROUP#*:},reuseaddr,ip-add-membership=${GROUP%:*}:127.0.0.1" -
	wait_for_port "${GROUP#*:}" run_in_sandbox
	start_receiver other run_as_other_user mcast-recv -i lo "$GROUP" note=other.received
	start_receiver receiver run_in_sandbox mcast-recv -i lo "$GROUP" note=out
	run_in_sandbox mcast-send "$GROUP" note
	wait_for_exit receiver
	cmp note out
	echo 'last datagram' | run_in_sandbox socat -u - "UDP4-SENDTO:$GROUP"
	wait_until grep -qa 'last datagram' reader.out
	has_size reader.out 100
	run -1 grep -a 'secret payload' reader.out
	assert [ ! -e other.received ]
}

@test "a relay's group on lo excludes other users, and its links need no key" {
	prepare_other_user
	start_background relay run_in_sandbox chan-relay -v -l ./relay.sock --group "$GROUP%lo"
	wait_for_text relay.err "listening to $GROUP"
	start_background subscriber vpipe-demux -c ./relay.sock note=out
	run -1 run_as_other_user mcast-send -i lo --timeout 0.5 "$GROUP" note
	wait_for_text relay.err 'ignoring datagrams'
	run_in_sandbox mcast-send -i lo "$GROUP" note
	wait_for_exit subscriber
	cmp note out
}

@test "--no-key on both ends admits another user, and stores no key" {
	prepare_other_user
	start_receiver receiver run_in_sandbox mcast-recv --no-key -i lo "$GROUP" note=out
	run_as_other_user mcast-send --no-key -i lo "$GROUP" note
	wait_for_exit receiver
	cmp note out
	assert [ ! -e "$XDG_STATE_HOME/vpipe" ]
}

@test "programs that start together create one private key, which --key accepts" {
	umask 0
	for name in r{1..4}; do
		start_background "$name" run_in_sandbox env -u XDG_STATE_HOME HOME="$PWD" \
			mcast-recv -v -i lo "$GROUP" "note=$name.received"
	done
	wait_for_text r1.err 'listening to'
	run_in_sandbox mcast-send --key .local/state/vpipe/loopback.key -i lo \
		--expect 4 "$GROUP" note
	assert_all_received 4 note
	assert_equal "$(cd .local/state/vpipe && stat -c '%n %a' -- *)" 'loopback.key 600'
}

@test "a per-user key that cannot be created, or that another user owns, is an error" {
	mkdir "$XDG_STATE_HOME"
	touch "$XDG_STATE_HOME/vpipe"
	run -1 run_in_sandbox mcast-recv --timeout 1 -i lo "$GROUP"
	assert_output --regexp \
		'cannot create .*/loopback.key: Not a directory; give --key FILE, or --no-key'
	require_root "to change a file's owner"
	rm "$XDG_STATE_HOME/vpipe"
	mkdir "$XDG_STATE_HOME/vpipe"
	create_key "$XDG_STATE_HOME/vpipe/loopback.key"
	chown 65534 "$XDG_STATE_HOME/vpipe/loopback.key"
	run -1 run_in_sandbox mcast-recv --timeout 1 -i lo "$GROUP"
	assert_output --partial 'belongs to another user (uid 65534)'
}

@test "an XDG_STATE_HOME that another user owns, as under sudo -E, is not used" {
	require_root "to change a directory's owner"
	install -d -o 65534 "$XDG_STATE_HOME"
	run -1 run_in_sandbox env HOME="$PWD" mcast-recv --timeout 1ms -i lo "$GROUP"
	assert [ -f .local/state/vpipe/loopback.key ]
	assert [ ! -e "$XDG_STATE_HOME/vpipe" ]
}

@test "a DHT node is never local only, so it needs --key or --no-key" {
	run -2 run_in_sandbox chan-relay --dht 7100 --bootstrap 7101
	assert_output --partial 'give --key FILE, or --no-key'
}
