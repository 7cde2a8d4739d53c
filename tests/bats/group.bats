#!/usr/bin/env bats
# The main functions of mcast-send and mcast-recv, on real sockets.

load helpers
load group

@test "-i lo needs no key and no privilege, and reaches several receivers on one machine" {
	start_sandbox
	without_capabilities=(setpriv --bounding-set=-all --inh-caps=-all)
	create_random_file image 3M
	for name in a b; do
		start_background "$name" run_in_sandbox "${without_capabilities[@]}" \
			mcast-recv -v -i lo -d "$name" "$GROUP"
		wait_for_text "$name.err" listening
	done
	: >empty
	run_in_sandbox "${without_capabilities[@]}" mcast-send -i lo --expect 2 "$GROUP" image \
		empty note=exec:'echo hello'
	for name in a b; do
		wait_for_exit "$name"
		cmp image "$name/image"
		cmp empty "$name/empty"
		assert_equal "$(<"$name/note")" hello
	done
}

@test "every receiver confirms at 5% loss in both directions, and the report names each" {
	create_lan 4
	run_in_sandbox testnet loss t 5 s r1 r2 r3 r4
	create_random_file image 10M
	start_file_receivers 4 image
	run_mcast_send -v --expect 4 --report report "$GROUP" image 2>sender.err
	assert_all_received 4 image
	assert_equal "$(jq -r '"\(.node) \(.result) \(.bytes)"' report | sort | xargs)" \
		"$(printf 'r%d complete 10485760\n' 1 2 3 4 | xargs)"
	assert_text r1.err 'recovered [1-9][0-9]* lost datagrams from parity'
}

@test "IPv6 multicast and IPv4 broadcast carry a file, in datagrams that fit the MTU" {
	create_lan 2
	create_random_file image 1M
	for host in 1:s 2:r1 3:r2; do
		run_on_host "t-${host#*:}" sh -ec "sysctl -qw net.ipv6.conf.eth0.disable_ipv6=0
			ip addr add fd77::${host%:*}/64 dev eth0 nodad; ip link set eth0 mtu 1400"
	done
	for address in '[ff15::77]:7001' '[ff02::77]:7001%eth0' 10.77.0.255:7001 \
		255.255.255.255:7001%eth0; do
		start_mcast_recv r1 "$address" image=r1.received
		start_mcast_recv r2 "$address" image=r2.received
		run_mcast_send --expect 2 "$address" image
		assert_all_received 2 image
	done
	run -0 run_on_host t-s nstat -asz IpFragCreates Ip6FragCreates
	assert_line --regexp '^IpFragCreates +0 '
	assert_line --regexp '^Ip6FragCreates +0 '
}

@test "two senders offer images on one group, and each receiver gets only its own" {
	create_lan 2
	create_random_file debian 4M
	create_random_file ubuntu 4M
	start_background first run_mcast_send "$GROUP" debian
	start_background second run_on_host t-r1 mcast-send "$GROUP" ubuntu
	start_mcast_recv r1 "$GROUP" debian=r1.received
	start_mcast_recv r2 "$GROUP" ubuntu=r2.received
	for name in first second r1 r2; do wait_for_exit "$name"; done
	cmp debian r1.received
	cmp ubuntu r2.received
	assert_equal "$(cat r1.out r2.out)" ''
}

@test "a receiver without a literal name receives all the files of its first sender" {
	create_lan 1
	mkdir files
	create_random_file all 1500K
	split -b 1K -a 4 all files/
	start_mcast_recv r1 -d received "$GROUP"
	run_mcast_send "$GROUP" files/*
	wait_for_exit r1
	diff -r files received
}

@test "a subscriber to a sender's last file does not wait for the other files" {
	create_lan 2
	for name in a b c d e f; do create_random_file "$name" 5M; done
	start_background sender run_mcast_send "$GROUP" a b c d e f
	start_mcast_recv r1 "$GROUP" f=r1.received
	wait_for_exit r1
	cmp f r1.received
	terminate_process sender 1
}

@test "with too few receivers nothing is sent and they are listed, unless --expect has a lower minimum" {
	create_lan 2
	echo hello >note
	start_file_receivers 2 note
	run -1 run_mcast_send --expect 3,3 --timeout 2 "$GROUP" note
	assert_output --regexp '2 of 3 receivers joined: r[12], r[12]'
	assert [ ! -e r1.received ]
	run_mcast_send --expect 3,2 --timeout 2 "$GROUP" note
	assert_all_received 2 note
}

@test "--replies collects each receiver's output, and a failing command fails only its own receiver" {
	create_lan 2
	start_mcast_recv r1 --whole "$GROUP" job=exec:sh
	start_mcast_recv r2 "$GROUP" job=exec:'cat; echo no >&2; exit 3'
	echo 'seq 100000' >job
	run -1 run_mcast_send --expect 2 --timeout 2 --replies answers --report report \
		"$GROUP" job
	assert_output --partial '1 of 2 receivers confirmed; r2:'
	wait_for_exit r1
	wait_for_exit r2 1
	seq 100000 | cmp - answers/r1/job.stdout
	assert_equal "$(<answers/r2/job.stderr)" no
	assert_equal "$(jq 'select(.name == "job" and .node == "r2").status' report)" 3
}

@test "a command's status arrives with its outputs" {
	create_lan 1
	start_mcast_recv r1 "$GROUP"
	run -3 run_mcast_send "$GROUP" -- sh -c 'echo out; echo err >&2; exit 3'
	wait_for_exit r1 3
	assert_equal "$(<r1.out)" out
	assert_text r1.err '^err$'
}

@test "-z compresses the data, unless a receiver has --no-compress" {
	create_lan 1
	yes 'the same line' | head -c 4M >text
	start_file_receivers 1 text
	run_mcast_send -vz "$GROUP" text 2>sender.err
	assert_all_received 1 text
	assert_text sender.err 'sent [0-9.]+K,'
	start_mcast_recv r1 --no-compress "$GROUP" text=r1.received
	run_mcast_send -vz "$GROUP" text 2>sender.err
	assert_all_received 1 text
	assert_text sender.err 'sent 4.0M,'
}

@test "a late receiver joins an unacknowledged pipe at a message boundary" {
	create_lan 2
	start_mcast_recv r1 "$GROUP"
	start_fifo_sender --lines "$GROUP"
	echo early >&"$SENDER_INPUT_FD"
	wait_for_text r1.out early
	# This message is long enough to be sent before its end is read. The pause outlasts
	# discovery.
	head -c 500000 /dev/zero | tr '\0' x >&"$SENDER_INPUT_FD"
	sleep 1.1
	start_mcast_recv r2 "$GROUP" {SENDER_INPUT_FD}>&-
	send_probe_line() { echo tick >&"$SENDER_INPUT_FD" && [[ -s r2.out ]]; }
	wait_until send_probe_line
	close_sender_input
	for name in sender r1 r2; do wait_for_exit "$name"; done
	assert_equal "$(sort -u r2.out)" tick
	assert_equal "$(sed -n 2p r1.out | wc -c)" 500005
}

@test "messages of 100 MB arrive complete and in order at 5% loss, in bounded memory" {
	require_plain_build
	create_lan 1
	run_in_sandbox testnet loss t 5
	print_messages() {
		for first in 1 500000000; do
			printf '\5\365\341\0'
			seq "$first" inf | head -c 100000000
		done
	}
	print_messages >sent
	start_mcast_recv r1 -k "$GROUP" stdin=r1.received
	start_fifo_sender --framed --expect 1 --cache 8M "$GROUP"
	cat sent >&"$SENDER_INPUT_FD"
	wait_until has_size r1.received 200000008
	(($(get_peak_memory_kb sender) < 40000 && $(get_peak_memory_kb r1) < 60000))
	close_sender_input
	wait_for_exit sender
	cmp sent r1.received
}

@test "-i selects the interface, and the error for a missing route lists the interfaces" {
	create_lan 1
	echo hello >note
	run_on_host t-s sh -ec 'ip link add eth1 type veth peer name stub; ip link set stub up
		ip addr add 10.78.0.1/24 dev eth1; ip link set eth1 up; ip route del 224.0.0.0/4'
	run -1 run_mcast_send "$GROUP" note
	assert_output --regexp \
		'no route to this group; -i NAME chooses an interface: lo, eth0, .*eth1'
	run -1 run_mcast_send -i wlan9 "$GROUP" note
	assert_output --partial 'there is no interface wlan9'

	run_on_host t-s ip route add 224.0.0.0/4 dev eth1
	start_file_receivers 1 note
	run -1 run_mcast_send --timeout 0.3 "$GROUP" note
	run_mcast_send -i eth0 "$GROUP" note
	assert_all_received 1 note
}

@test "a receiver on lo, which needs no key, ignores datagrams from other interfaces" {
	create_lan 1
	unset VPIPE_KEY_FILE
	echo hello >note
	start_background local run_on_host t-r1 mcast-recv -v -i lo -d local "$GROUP"
	wait_for_text local.err listening
	start_mcast_recv r1 --no-key "$GROUP" note=r1.received
	run_mcast_send --no-key "$GROUP" note
	assert_all_received 1 note
	assert [ ! -e local/note ]
}

@test "each invalid command line gets a specific usage error" {
	create_lan 1
	assert_send_usage_error() {
		run -2 run_mcast_send "${@:2}" </dev/null
		assert_output --partial -- "$1"
	}
	assert_send_usage_error 'missing GROUP operand'
	assert_send_usage_error 'a group is ADDRESS:PORT' 7001
	assert_send_usage_error 'a group is ADDRESS:PORT' 10.77.0.2:7001
	assert_send_usage_error 'a group is ADDRESS:PORT' '[fd77::1]:7001'
	assert_send_usage_error 'a port is a number' 239.1.1.1:0
	assert_send_usage_error 'the MTU of eth0 allows at most 1472' --datagram 2000 "$GROUP"
	assert_send_usage_error 'from 256 to 9000' --datagram 100 "$GROUP"
	assert_send_usage_error 'at least 64K' --cache 1K "$GROUP"
	assert_send_usage_error 'from 0 to 255' --ttl 256 "$GROUP"
	assert_send_usage_error 'above --rate' --rate 1M --min-rate 2M "$GROUP"
	assert_send_usage_error 'requires a two-way link' "$GROUP" web=listen:8080
	VPIPE_KEY_FILE='' assert_send_usage_error 'give --key FILE, or --no-key' "$GROUP"
}
