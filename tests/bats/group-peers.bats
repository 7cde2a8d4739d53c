#!/usr/bin/env bats
# mcast-send and mcast-recv when the peer is killed, is interrupted, or is not authenticated.

load helpers
load group

@test "a killed receiver is named, and the other receiver succeeds" {
	create_lan 2
	create_random_file image 2M
	start_file_receivers 2 image
	start_background sender run_mcast_send --expect 2 --timeout 2 "$GROUP" "$GATED_IMAGE"
	wait_until has_size r2.received.partial 1
	kill_process r2
	touch go
	wait_for_exit sender 1
	assert_text sender.err 'image: 1 of 2 receivers confirmed; r2: receiver timed out after 2s'
	assert_all_received 1 image
}

@test "a killed or interrupted sender is reported, and no file gets its final name" {
	create_lan 1
	create_random_file image 2M
	for scenario in 'KILL 137 sender server \(at 10.77.0.1:[0-9]+\) timed out after 2s' \
		'TERM 1 interrupted'; do
		read -r name status reason <<<"$scenario"
		rm -f r1.received.partial
		start_background sender run_mcast_send "$GROUP" "$GATED_IMAGE"
		start_mcast_recv r1 --timeout 2 "$GROUP" image=r1.received
		wait_until has_size r1.received.partial 1
		send_signal "$name" sender
		wait_for_exit sender "$status"
		wait_for_exit r1 1
		assert_text r1.err "image: .*$reason"
		assert [ ! -e r1.received ]
	done
}

@test "an interrupted receiver notifies the sender immediately" {
	create_lan 1
	create_random_file image 2M
	start_file_receivers 1 image
	start_background sender run_mcast_send --timeout 10m "$GROUP" "$GATED_IMAGE"
	wait_until has_size r1.received.partial 1
	terminate_process r1 1
	wait_for_exit sender 1
	assert_text sender.err 'r1: .*interrupted'
}

@test "a receiver with a wrong or missing key gets no data, and logs the reason" {
	create_lan 2
	echo secret >note
	create_key other
	start_background sender run_mcast_send -v "$GROUP" note
	wait_for_text sender.err 'sending to'
	start_mcast_recv r1 --key other --timeout 2 "$GROUP" note=r1.received
	start_mcast_recv r2 --no-key --timeout 2 "$GROUP" note=r2.received
	wait_for_exit r1 1
	wait_for_exit r2 1
	assert_text r1.err 'from 10.77.0.1:[0-9]+: wrong --key'
	assert_text r2.err 'the peer requires a --key'
	assert_text r2.err 'no matching pipe started within 2s'
	terminate_process sender 1
}

@test "captured datagrams reveal no plaintext and cannot be replayed; truncated and foreign ones are counted" {
	create_lan 2
	echo 'rm -rf precious' >job
	start_background capture run_on_host t-r2 tcpdump -Z root -U --immediate-mode \
		-i eth0 -w capture udp port 7001
	wait_for_text capture.err listening
	start_file_receivers 1 job
	run_mcast_send --lines "$GROUP" job
	assert_all_received 1 job
	has_captured_datagrams() { (($(tcpdump -nr capture 2>/dev/null | wc -l) >= 5)); }
	wait_until has_captured_datagrams
	terminate_process capture
	refute grep -qa 'precious\|server' capture

	# One line of hex for each datagram, without its 28 bytes of IP and UDP headers.
	tcpdump -xr capture 2>/dev/null | awk '/^[0-9]/ { if (hex) print hex; hex = ""; next }
		{ for (i = 2; i <= NF; i++) hex = hex toupper($i) } END { print hex }' |
		cut -c 57- >datagrams
	has_lines datagrams 5
	{ cat datagrams && head -n 3 datagrams && head -n 1 datagrams | sed 's/..$//' &&
		echo 0123456789; } >replayed-datagrams
	start_mcast_recv r2 -k "$GROUP" job=r2.received
	# shellcheck disable=SC2016
	run_on_host t-s bash -ec 'exec >/dev/udp/239.1.1.1/7001
		while read -r hex; do
			basenc -d --base16 <<<"$hex" | dd bs=9000 status=none
		done <replayed-datagrams'
	echo live >job
	run_mcast_send "$GROUP" job
	terminate_process r2
	cmp job r2.received
	assert_text r2.err 'ignored 1 invalid, 1 unauthenticated and [3-9] replayed'
	assert_equal "$(grep -c 'job: ended' r2.err)" 1
}

@test "NACK suppression limits repair requests when every receiver loses the same datagrams" {
	local i losses requests
	create_lan 12
	create_random_file image 3M
	for i in {1..12}; do
		set_packet_filter "r$i" \
			'udp dport 7001 @th,80,8 0x81 numgen inc mod 200 == 50 counter drop'
	done
	start_file_receivers 12 image
	run_mcast_send --expect 12 --rate 5M --trace sent.pcap "$GROUP" image
	assert_all_received 12 image
	losses=$(run_on_host t-r1 nft list ruleset | sed -n 's/.*packets \([0-9]*\).*/\1/p')
	requests=$(vpipe-dump -r sent.pcap --summary --json |
		jq '[.groups[0].receivers[].requests] | add')
	assert [ "$losses" -ge 10 ]
	assert [ "$requests" -ge 1 ]
	assert [ "$requests" -le $((losses * 8)) ]
}
