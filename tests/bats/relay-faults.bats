#!/usr/bin/env bats
# chan-relay when its peers are killed, stall, restart or violate the protocol.

load helpers
load relays

ID=6f1c2a34-0000-4000-8000-000000000001

@test "a subscriber that reconnects with its --id immediately replaces its unresponsive link" {
	start_relay a
	start_subscriber before a --id "$ID" note=-
	wait_for_routes a note
	send_signal STOP before
	start_subscriber after a --id "$ID" note=-
	wait_for_text a.err 'replaced by a newer link with the same --id'
	echo x | vpipe-mux -c ./a.sock --report report note=-
	assert_equal "$(jq -r .node report)" after
}

@test "when an intermediate relay restarts, its pipes fail and the subscriptions are restored" {
	start_relay c
	start_relay b -c ./c.sock
	start_relay top -c ./b.sock
	start_subscriber deep c -k note=exec:cat
	start_subscriber middle b -k --resume note=exec:cat
	start_background sender vpipe-mux -c ./top.sock --expect 2 \
		note=exec:"echo first; wait-for-file go"
	wait_until relay_status_matches c '.pipes[0].bytes == 6'
	kill_process b
	start_relay b -c ./c.sock
	wait_for_exit sender 1
	assert_text sender.err '0 of 2 receivers confirmed'
	echo second | vpipe-mux -c ./top.sock --expect 2 note=-
	assert_equal "$(grep -c second deep.out middle.out | xargs)" 'deep.out:1 middle.out:1'
}

@test "without --resume, a message pipe that was in transit in a restarted relay fails" {
	start_relay a
	start_subscriber subscriber a -k --resume log=-
	start_background sender vpipe-mux -c ./a.sock \
		-L log=exec:"echo one; wait-for-file go; echo two"
	wait_for_text subscriber.out one
	kill_process a
	start_relay a
	wait_for_exit sender 1
	echo three | vpipe-mux -c ./a.sock -L log=-
	assert_equal "$(xargs <subscriber.out)" 'one three'
}

@test "a broken link between relays resumes at the exact byte offset" {
	start_relay b
	start_relay a --via 'echo $$ >via.pid; exec socat - UNIX-CONNECT:b.sock'
	start_subscriber subscriber b data=out
	create_random_file in 4M
	start_background sender \
		vpipe-mux -c ./a.sock data=exec:"head -c 2M in; wait-for-file go; tail -c 2M in"
	wait_until relay_status_matches b '.pipes[0].bytes > 0'
	kill -KILL "$(<via.pid)"
	touch go
	wait_for_exit sender
	cmp in out
	assert_text a.err 'reconnected'
}

@test "a subscriber that stops reading is evicted in bounded memory, and the others continue" {
	start_relay a --block-timeout 2s
	start_subscriber stuck a live=/dev/null
	start_subscriber healthy a live=exec:'wc -c'
	start_background sender vpipe-mux -c ./a.sock --expect 2 -L \
		live=exec:"echo; wait-for-file go; head -c 200000000 <(yes $(printf %0999d 0))"
	wait_until relay_status_matches a '.pipes[0].bytes == 1'
	send_signal STOP stuck
	touch go
	wait_for_exit sender 1
	assert_text sender.err '1 of 2 receivers confirmed; stuck: .*no data accepted for 2s'
	assert_text a.err 'live: evicted stuck: no data accepted for 2s'
	wait_for_exit healthy
	assert_equal "$(<healthy.out)" 200000001
	is_sanitized || (($(get_peak_memory_kb a) < 64000))
}

@test "a subscriber that is killed is named, and the others finish" {
	start_relay a
	start_relay b -c ./a.sock
	start_subscriber victim b data=lost
	start_subscriber survivor b data=out
	start_background sender vpipe-mux -c ./a.sock --expect 2 \
		data=exec:"echo one; wait-for-file go; echo two"
	wait_until relay_status_matches b '.pipes[0].bytes == 4'
	kill_process victim
	touch go
	wait_for_exit sender 1
	assert_text sender.err '1 of 2 receivers confirmed; victim: '
	assert_equal "$(xargs <out)" 'one two'
}

@test "a subscriber fails if one file of the sender's set was unreadable" {
	start_relay a
	start_subscriber subscriber a -d out
	wait_for_routes a '*'
	echo here >present
	run -1 vpipe-mux -c ./a.sock present absent
	wait_for_exit subscriber 1
	assert_text subscriber.err 'absent: .*cannot read absent'
}

@test "a source that fails at once is a failure for the subscribers behind relays too" {
	start_relay a
	start_relay b -c ./a.sock
	for expect in 2 0; do
		start_subscriber near a data=near
		start_subscriber far b data=far
		wait_for_routes a data 2
		run -1 vpipe-mux -c ./a.sock --expect $expect data=exec:'exit 3'
		for name in near far; do
			wait_for_exit $name 1
			assert_text $name.err 'data: .*status 3'
			assert [ ! -e $name ]
		done
		wait_for_routes a data 0
	done
}

@test "SIGTERM to a relay fails incomplete pipes at both ends, and the relay exits 0" {
	start_relay a
	start_subscriber subscriber a data=out
	start_background sender vpipe-mux -c ./a.sock data=exec:'echo one; sleep 100'
	wait_until relay_status_matches a '.pipes[0].bytes == 4'
	terminate_process a
	wait_for_exit sender 1
	wait_for_exit subscriber 1
	assert_text sender.err 'stopped'
	assert_text subscriber.err 'data: a relay on the path was stopped'
	assert [ ! -e out ]
}

@test "a peer that sends invalid data is disconnected, and other links are unaffected" {
	start_relay a
	start_subscriber bystander a -k note=-
	head -c 2M /dev/urandom | socat -u - UNIX-CONNECT:a.sock 2>/dev/null || true
	wait_for_text a.err .
	assert_bystander_receives
}

@test "a peer that never reads is disconnected, and other links are unaffected" {
	start_relay a --timeout 2s
	start_subscriber bystander a -k note=-
	start_subscriber non-reader a -k other=-
	wait_for_routes a other
	send_signal STOP non-reader
	assert_bystander_receives
	wait_for_text a.err 'read from peer timed out after 2s'
	wait_for_routes a other 0
}

@test "a relay with another key is rejected, and other links are unaffected" {
	create_key ours
	create_key theirs
	export VPIPE_KEY_FILE=ours
	start_relay a
	start_subscriber bystander a -k note=-
	VPIPE_KEY_FILE=theirs start_relay wrong-key -c ./a.sock
	wait_for_text wrong-key.err 'key'
	assert_bystander_receives
	relay_status_matches a '[.links[] | select(.kind == "relay")] == []'
}
