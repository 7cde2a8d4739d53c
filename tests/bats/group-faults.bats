#!/usr/bin/env bats
# mcast-send and mcast-recv with network faults and slow sinks.

load helpers
load group

# An nftables match: the type byte, after the UDP header and the magic, is that of an encrypted
# PIECE.
PIECE='udp dport 7001 @th,80,8 0x81'
# Matches the symbols of the second block of an unencrypted pipe.
BLOCK_1='udp dport 7001 @th,80,8 1 @th,192,32 1'

@test "flow control waits for a slow sink, whose receiver does not time out" {
	create_lan 2
	create_random_file image 6M
	start_mcast_recv r1 "$GROUP" image=r1.received
	start_mcast_recv r2 --window 256K "$GROUP" \
		image=exec:'wait-for-file go; cat >r2.received'
	start_background sender run_mcast_send --expect 2 --timeout 2 "$GROUP" image=exec:'cat image'
	wait_until has_size r1.received.partial 1
	sleep 2.5
	assert [ ! -e r1.received ]
	touch go
	wait_for_exit sender
	assert_all_received 2 image
}

@test "--min-rate evicts and names a slow receiver, which exits 1" {
	create_lan 2
	create_random_file image 40M
	start_mcast_recv r1 "$GROUP" image=r1.received
	start_mcast_recv r2 "$GROUP" image=exec:'while head -c 10000 >/dev/null; do sleep 0.1; done'
	run -1 run_mcast_send --expect 2 --timeout 2 --min-rate 1M "$GROUP" image
	assert_output --partial \
		'image: 1 of 2 receivers confirmed; r2: receiver was slower than 1.0M/s'
	assert_all_received 1 image
	wait_for_exit r2 1
	assert_text r2.err 'image: .*evicted by the sender'
}

@test "tail loss is repaired" {
	create_lan 1
	create_random_file image 20K
	set_packet_filter r1 "$PIECE counter drop"
	start_file_receivers 1 image
	start_background sender run_mcast_send "$GROUP" image
	wait_until has_dropped_packets r1
	set_packet_filter r1
	wait_for_exit sender
	assert_all_received 1 image
}

@test "a receiver that is stopped until its blocks leave the repair cache reports the gap" {
	create_lan 2
	start_mcast_recv r1 "$GROUP"
	start_mcast_recv r2 "$GROUP"
	start_fifo_sender --lines --cache 256K "$GROUP"
	echo 0 >&"$SENDER_INPUT_FD"
	wait_for_text r1.out 0
	wait_for_text r2.out 0
	send_signal STOP r2
	seq 3000000 >&"$SENDER_INPUT_FD"
	wait_for_text r1.out '^3000000$'
	send_signal CONT r2
	wait_for_exit r2 1
	assert_text r2.err 'stdin: .*gap'
	seq 0 "$(tail -n 1 r2.out)" | cmp - r2.out
	close_sender_input
	wait_for_exit sender
	wait_for_exit r1
}

@test "with -k, a receiver rejoins an unacknowledged pipe that failed at a gap" {
	create_lan 1
	start_mcast_recv r1 -k --no-key "$GROUP"
	start_fifo_sender --no-key --lines --cache 64K "$GROUP"
	echo 0 >&"$SENDER_INPUT_FD"
	wait_for_text r1.out 0
	set_packet_filter r1 "$BLOCK_1 drop"
	seq 40000 >&"$SENDER_INPUT_FD"
	wait_for_text r1.err gap
	send_probe_line() { echo tick >&"$SENDER_INPUT_FD" && grep -q tick r1.out; }
	wait_until send_probe_line
	grep -v tick r1.out | sort -nuc
}

@test "a best-effort pipe counts the messages lost in a gap, and continues" {
	create_lan 1
	start_mcast_recv r1 --no-key "$GROUP"
	start_fifo_sender --no-key --lines --best-effort '*' --cache 64K "$GROUP"
	echo 0 >&"$SENDER_INPUT_FD"
	wait_for_text r1.out 0
	set_packet_filter r1 "$BLOCK_1 drop"
	seq 40000 >&"$SENDER_INPUT_FD"
	close_sender_input
	wait_for_exit sender
	wait_for_exit r1
	sort -nuc r1.out
	assert_equal "$(tail -n 1 r1.out)" 40000
	assert_text r1.err "stdin: .*\\<$((40001 - $(wc -l <r1.out))) message"
}

@test "a transfer survives three seconds with its interface down, without busy-waiting" {
	create_lan 1
	create_random_file image 4M
	start_file_receivers 1 image
	start_background sender run_mcast_send "$GROUP" "$GATED_IMAGE"
	wait_until has_size r1.received.partial 1
	run_on_host t-s ip link set eth0 down
	touch go
	get_cpu_ticks() { awk '{ print $14 + $15 }' "/proc/$(get_pid "$1")/stat"; }
	before=$(($(get_cpu_ticks sender) + $(get_cpu_ticks r1)))
	sleep 3
	(($(get_cpu_ticks sender) + $(get_cpu_ticks r1) - before < 30))
	run_on_host t-s ip link set eth0 up
	wait_for_exit sender
	assert_all_received 1 image
	assert_text sender.err 'cannot send to 239.1.1.1:7001, retrying'
}

@test "congestion control does not flood a low-bandwidth path" {
	create_lan 2
	run_in_sandbox testnet rate t 50mbit r2
	create_random_file image 5M
	start_file_receivers 2 image
	run_mcast_send --expect 2 "$GROUP" image
	assert_all_received 2 image
	(($(run_on_host t-s cat /sys/class/net/eth0/statistics/tx_bytes) < 7000000))
}

@test "a transfer succeeds with default socket buffer limits and no segmentation offload" {
	create_lan 2
	create_random_file image 8M
	export LD_PRELOAD=$VPIPE_BUILD/tools/udp_no_offload.so
	start_file_receivers 2 image
	run_mcast_send --expect 2 "$GROUP" image
	assert_all_received 2 image
}
