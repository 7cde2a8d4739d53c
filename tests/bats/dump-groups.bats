#!/usr/bin/env bats
# vpipe-dump on groups.

load helpers
load dump

GROUP=239.1.1.1:7001

@test "a capture of a lossy multicast at a receiver is extracted completely, and its losses are counted" {
	start_sandbox
	create_key k
	create_random_file image 1500000
	run_in_sandbox testnet up t 2
	# Drop in the bridge, since tcpdump would still capture what the receiver's firewall drops.
	run_on_host t-br nft \
		'add table bridge t; add chain bridge t f { type filter hook forward priority 0; };
		add rule bridge t f oifname to-r1 udp dport 7001 numgen inc mod 17 == 9 drop'
	start_capture sender eth0 run_on_host t-s
	start_capture receiver eth0 run_on_host t-r1
	start_background r1 run_on_host t-r1 mcast-recv --key k --node r1 --trace trace.pcap \
		$GROUP image=/dev/null
	start_background r2 run_on_host t-r2 mcast-recv --key k --node r2 $GROUP image=/dev/null
	run_on_host t-s mcast-send --key k --expect 2 $GROUP image
	wait_for_exit r1
	stop_capture sender 10.77.0.2 run_on_host t-s
	stop_capture receiver 10.77.0.1 run_on_host t-r1

	vpipe-dump --key k -r receiver.pcap --extract out --svg plot.svg
	cmp image out/image
	assert_text plot.svg "class='repair'"
	assert_summary receiver.pcap '.groups[0] | .missing > 50 and .parity > 0' --key k
	assert_summary sender.pcap '.pipes[0].confirmed == 2 and .pipes[0].result == "complete" and
		(.groups[0].receivers | map({(.node): .}) | add |
		.r1.lost > 50 and .r1.requests > 0 and .r1.repairs >= .r1.requests and
		.r2.lost < .r1.lost)' --key k

	# A trace needs no key.
	vpipe-dump -r trace.pcap --extract traced
	cmp image traced/image

	run -1 vpipe-dump -r receiver.pcap --extract sealed
	assert_line --partial 'not extracted: the pipes of a keyed group'
	run -0 vpipe-dump -r receiver.pcap
	assert_line --regexp ' PIECE keyed length=[0-9]+ needs_key$'
	assert_line --partial "encrypted datagrams that need their group's --key"
	refute_output --partial image
	create_key other
	run -0 vpipe-dump --key other -r receiver.pcap -c 1
	assert_line --regexp ' NOTICE keyed length=[0-9]+ wrong_key$'
}

@test "offload, fragmentation and duplicate packets decode to the same datagrams" {
	start_ethernet_sandbox
	create_random_file image 400000
	seq 30000 >log
	start_capture group lo
	start_background r run_in_sandbox mcast-recv --no-key -i lo $GROUP \
		image=/dev/null log=/dev/null
	run_in_sandbox mcast-send --no-key -i lo --expect 1 -z --lines=log $GROUP image log
	stop_capture group
	assert_same_frames group.pcap qinq sll2 ipv6 fragments ipv6-fragments twice coalesce
	assert_summary rewritten.pcap '.frames > 2 * .udp_datagrams'

	for transform in coalesce reorder; do
		rewrite-capture $transform <group.pcap >$transform.pcap
		vpipe-dump -r $transform.pcap --extract $transform
		cmp image $transform/image
		cmp log $transform/log
	done

	rewrite-capture snap 96 <group.pcap >snapped.pcap
	run -0 vpipe-dump -r snapped.pcap
	assert_line --regexp \
		' PIECE #[0-9]+ block=0 index=1 of=[0-9]+ seq=[0-9]+ length=[0-9]+ cut$'
	refute_output --regexp 'damaged|invalid'
}

@test "the summary names the limiting receiver of a group" {
	start_sandbox
	mkfifo blocked
	exec 8<>blocked
	start_background quick run_in_sandbox mcast-recv -i lo --node quick $GROUP image=/dev/null
	start_background slow run_in_sandbox mcast-recv -i lo --node slow --memory 2M \
		$GROUP image=blocked
	start_background sender run_in_sandbox mcast-send -i lo --expect 2 --trace trace.pcap \
		$GROUP image=/dev/urandom
	wait_until summary_matches trace.pcap \
		'.pipes[0] | .waiting_for == "sink" and .waits.sink > 0.3'
	run -0 vpipe-dump -r trace.pcap --summary
	assert_line --regexp \
		'^image: .*for the receiver slow \(127.0.0.1:[0-9]+\), whose sink was too slow'
}
