#!/usr/bin/env bats
# mcast-send and mcast-recv when one of them fails, dies or is stopped, at each stage of a pipe.

load helpers
load group

# Prints a sink that stores the complete pipe in HOST.received, and exits once the file `go` exists.
print_gated_sink() {
	echo "image=exec:cat >$1.tmp; mv $1.tmp $1.received; wait-for-file go"
}

# Starts three transfers on separate ports, paused in the join phase, in the data, and before the
# result. Their receivers are r1 to r3, and their senders s1 to s3.
start_transfers_at_each_stage() { # RECEIVER_TIMEOUT SENDER_TIMEOUT
	create_lan 3
	create_random_file image 100K
	# The two ends of a transfer start together, since a short timeout also limits their join.
	start_background s1 run_mcast_send -v --timeout 1m --expect 2 239.1.1.1:7001 image
	start_mcast_recv r1 --timeout "$1" 239.1.1.1:7001 image=r1.received
	start_background s2 run_mcast_send --timeout "$2" 239.1.1.1:7002 \
		image=exec:'cat image; wait-for-file go'
	start_mcast_recv r2 --timeout "$1" 239.1.1.1:7002 image=r2.received
	start_background s3 run_mcast_send --timeout "$2" 239.1.1.1:7003 image
	start_mcast_recv r3 --timeout "$1" 239.1.1.1:7003 "$(print_gated_sink r3)"
	wait_for_text s1.err 'r1 has joined'
	wait_until has_size r2.received.partial 1
	wait_until test -e r3.received
}

signal_processes() { for name in "${@:2}"; do send_signal "$1" "$name"; done; }

@test "a killed sender is named, and only a fully received pipe is complete" {
	start_transfers_at_each_stage 2 2
	signal_processes KILL s1 s2 s3
	wait_for_exit r1 1
	assert_text r1.err 'image: not received: sender server .* timed out after'
	assert_text r1.err 'no matching pipe started within'
	wait_for_exit r2 1
	assert_text r2.err 'image: .*timed out after'
	assert [ ! -e r1.received ]
	assert [ ! -e r2.received ]
	wait_for_text r3.err 'complete, but the sender may report a failure'
	touch go
	wait_for_exit r3
	cmp image r3.received
}

@test "a receiver that is killed fails the sender" {
	start_transfers_at_each_stage 1m 2
	signal_processes KILL r2 r3
	send_signal TERM r1
	wait_for_exit r1 1
	for name in s2 s3; do
		wait_for_exit $name 1
		assert_text $name.err 'image: .*timed out after'
	done
	terminate_process s1 1
	assert [ ! -e r1.received ]
}

@test "a sender that was stopped for longer than its --timeout does not time out its receivers" {
	start_transfers_at_each_stage 1m 2
	signal_processes STOP s1 s2 s3
	touch go
	sleep 2.5
	signal_processes CONT s1 s2 s3
	start_background late run_on_host t-r2 mcast-recv 239.1.1.1:7001 image=late.received
	for name in s1 s2 s3 late; do wait_for_exit $name; done
	assert_all_received 3 image
}

@test "a receiver that was stopped for longer than its --timeout does not time out its sender" {
	start_transfers_at_each_stage 2 1m
	signal_processes STOP r1 r2 r3
	sleep 2.5
	signal_processes CONT r1 r2 r3
	touch go
	start_background late run_on_host t-r2 mcast-recv 239.1.1.1:7001 image=late.received
	for name in s1 s2 s3 late; do wait_for_exit $name; done
	assert_all_received 3 image
}

@test "a receiver that was evicted while stopped fails, or warns that its result was too late" {
	start_transfers_at_each_stage 1m 2
	signal_processes STOP r2 r3
	wait_for_exit s2 1
	wait_for_exit s3 1
	signal_processes CONT r2 r3
	wait_for_exit r2 1
	assert_text r2.err 'image: .*evicted by the sender: receiver timed out after'
	wait_for_text r3.err 'the sender may report a failure: .* evicted this receiver'
	touch go
	wait_for_exit r3
	cmp image r3.received
}

@test "a source that fails at once fails the receivers that are waiting" {
	create_lan 2
	for kind in '' --lines; do
		start_file_receivers 2 image
		run -1 run_mcast_send --expect 2 ${kind:+"$kind"} "$GROUP" image=exec:'exit 3'
		for name in r1 r2; do
			wait_for_exit $name 1
			assert_text $name.err 'image: .*at the source, .*3'
		done
	done
}

@test "one unreadable file among readable ones fails the waiting receiver" {
	create_lan 1
	start_mcast_recv r1 "$GROUP" -d out
	echo here >present
	run -1 run_mcast_send "$GROUP" present absent
	wait_for_exit r1 1
	assert_text r1.err 'absent: .*cannot read absent'
}

@test "a source failure ends the join phase, and the joined receivers wait for the next attempt" {
	create_lan 1
	start_file_receivers 1 image
	run -1 run_mcast_send --expect 2 --timeout 10m "$GROUP" image=exec:'exit 3'
	assert_output --regexp 'image: .*at the source, .*3'
	wait_for_text r1.err 'image: not received: at the source'
	run_mcast_send "$GROUP" image=exec:'echo whole'
	wait_for_exit r1
	assert_equal "$(<r1.received)" whole
}

@test "a receiver logs why it waits when it joins too late, or its feedback is lost" {
	create_lan 2
	create_random_file image 100K
	start_file_receivers 1 image
	start_fifo_sender "$GROUP" image=-
	cat image >&"$SENDER_INPUT_FD"
	wait_until has_size r1.received.partial 1
	sleep 1.1 # during discovery, a late receiver is admitted at the first block
	start_mcast_recv r2 "$GROUP" image=r2.received
	wait_for_text r2.err 'image: not received: the pipe started before'

	set_packet_filter s 'udp sport > 0 drop'
	start_background news run_mcast_send --lines 239.1.1.1:7002 news=exec:'sleep 60'
	start_mcast_recv r2 --timeout 3 239.1.1.1:7002
	wait_for_text r2.err 'news: sender server .* does not respond'
	wait_for_exit r2 1
}
