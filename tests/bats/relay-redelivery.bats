#!/usr/bin/env bats
# Under --resume, messages through relays survive a restart of a relay or of a subscriber.

load link
load relays

# start_collector NAME RELAY [OPTION]...: stores the pipe `log` of the node web as NAME/web/log.
start_collector() { start_subscriber "$1" "$2" -k --resume=forever -d "$1" --by-node "${@:3}"; }

# start_sender RELAY [OPTION]...: sends what send_lines writes, until end_source.
start_sender() {
	mkfifo source
	start_background sender vpipe-mux --node web -c "./$1.sock" --resume="${RESUME:-forever}" \
		"${@:2}" -L "log=$FIFO_SOURCE; touch ended"
}

# A relay that is stopped waits only 3 seconds for confirmations, which need the collector's fsync().
# That has nothing left to write after this function.
stop_relay_after_writeback() { sync store/web/log store/web store . && terminate_process "$1"; }

@test "a collector that is restarted gets each line once, also those sent while it was down" {
	start_relay a
	start_collector store a
	start_sender a
	send_lines 1 1000
	wait_until has_lines store/web/log 1000
	terminate_process store 1
	send_lines 1001 2000
	end_source
	wait_until test -e ended
	start_collector store a
	wait_for_exit sender
	seq 2000 | cmp - store/web/log
	assert not grep duplicates sender.err
}

@test "senders and collectors survive a relay that is stopped or killed, and repeat no line" {
	start_relay a
	start_collector store a
	start_sender a --trace sender.pcap
	send_lines 1 1000
	wait_until has_lines store/web/log 1000
	stop_relay_after_writeback a
	send_lines 1001 2000
	start_relay a
	wait_until has_lines store/web/log 2000
	kill_process a
	send_lines 2001 3000
	end_source
	start_relay a
	wait_for_exit sender
	seq 3000 | cmp - store/web/log
	vpipe-dump -r sender.pcap >dump
	assert_text dump 'OPEN.* attempt=[0-9]+ .*continuation'
	assert_text dump 'START.* first_message=1000 subscribers=1'
	assert_text dump 'answer=confirm node=store .*state=complete durable=3000'
}

@test "the middle relay of three is killed" {
	start_relay a
	start_relay b -c ./a.sock
	start_relay c -c ./b.sock
	start_collector store c
	start_sender a
	send_lines 1 1000
	wait_until has_lines store/web/log 1000
	kill_process b
	send_lines 1001 2000
	end_source
	start_relay b -c ./a.sock
	wait_for_exit sender
	seq 2000 | cmp - store/web/log
}

@test "a collector that is stopped while its relay is down gets no line twice" {
	start_relay a
	start_collector store a
	start_sender a
	send_lines 1 1000
	wait_until has_lines store/web/log 1000
	stop_relay_after_writeback a
	terminate_process store 1
	send_lines 1001 2000
	end_source
	start_relay a
	start_collector store a
	wait_for_exit sender
	seq 2000 | cmp - store/web/log
}

@test "after a crash, unflushed lines are repeated and counted, but not for another subscriber" {
	start_relay a
	start_background store run_with_fault blocked-flush \
		vpipe-demux --node store -c ./a.sock -k --resume=forever log=log
	start_collector archive a
	start_sender a --expect 2
	send_lines 1 1000
	wait_until has_lines log 1000
	kill_process store
	wait_for_text sender.err 'lost the route to store'
	send_lines 1001 2000
	wait_until has_lines archive/web/log 2000
	end_source
	start_subscriber store a -k --resume=forever log=log
	wait_for_exit sender
	{ seq 1000 && seq 2000; } | cmp - log
	seq 2000 | cmp - archive/web/log
	assert_text sender.err 'log: redelivering 1000 unconfirmed messages to store'
	wait_until relay_status_matches a 'all(.links[]; .state == "up")'
}

@test "what an absent subscriber lacks is kept in the spool, and a full spool blocks the source" {
	seq -f %0999g 100000 >lines
	start_relay a
	start_collector store a
	start_collector archive a
	start_background sender vpipe-mux --node web -c ./a.sock --resume --expect 2 --memory 32M \
		--spool 30M -L log=exec:'head -n 1 lines; wait-for-file go; tail -n +2 lines'
	wait_until has_lines store/web/log 1
	terminate_process store 1
	touch go
	wait_until has_size archive/web/log $((40 << 20))
	assert not has_size archive/web/log $((60 << 20))
	start_collector store a
	wait_for_exit sender
	cmp lines store/web/log
	cmp lines archive/web/log
}

@test "a message that is larger than --memory is sent, and one larger than the spool is refused" {
	head -c 40M /dev/zero | tr '\0' x >line
	start_relay a
	start_collector store a
	vpipe-mux --node web -c ./a.sock --resume --memory 32M -L log=line
	cmp line store/web/log
	start_background sender vpipe-mux -c ./a.sock --resume --memory 32M --spool 1M -L log=line
	wait_for_exit sender 1
	assert_text sender.err 'log: a message does not fit the spool of 1.*--spool'
}

@test "a sender waits beyond --timeout for a collector that starts later" {
	start_relay a
	start_sender a --timeout 0.5
	send_lines 1 10
	end_source
	start_background byte_sender vpipe-mux -c ./a.sock --resume --timeout 1 data=exec:true
	wait_for_exit byte_sender 1
	start_collector store a
	wait_for_exit sender
	seq 10 | cmp - store/web/log
}

@test "a subscriber that does not return fails the sender, which counts the loss" {
	start_relay a
	start_collector store a
	wait_for_routes a '*' # --resume also limits the wait for the first subscriber
	RESUME=2 start_sender a
	send_lines 1 10
	wait_until has_lines store/web/log 10
	terminate_process store 1
	wait_for_exit sender 1
	assert_text sender.err 'did not return within 2.*s \(--resume\); 0 unconfirmed messages are lost'
}

@test "a sender that is stopped while its collector is down exits, and counts the loss" {
	start_relay a
	start_collector store a
	start_background sender vpipe-mux -c ./a.sock --resume=forever --node web -L \
		log=exec:'echo 1; wait-for-file go; seq 2 8; touch written; seq 9 1000000'
	wait_until has_lines store/web/log 1
	terminate_process store 1
	wait_for_text sender.err 'lost the route to store'
	touch go
	wait_until test -e written
	wait_until status_line_matches sender 'waiting for a response from store'
	terminate_process sender 1
	assert_text sender.err 'store: the sender was interrupted; [1-9][0-9]* unconfirmed messages are'
}

@test "a sender that is stopped before any collector has joined counts the loss" {
	start_background sender vpipe-mux -c ./a.sock --resume=forever -L \
		--queue 4K log=exec:'seq -f %07g 4000; touch written; wait-for-file go'
	wait_until test -e written
	wait_until status_line_matches sender 'waiting for'
	terminate_process sender 1
	assert_text sender.err 'log: [1-9][0-9]* unconfirmed messages are lost'
	assert_text sender.err 'log: [0-9.]+K of further input was not read'
}

@test "a restarted sender gets its log at once, and the collector names it in an error" {
	start_relay a
	start_collector store a
	start_background sender vpipe-mux --node web -c ./a.sock --resume=forever -L \
		log=exec:'echo 1; wait-for-file go'
	wait_until has_lines store/web/log 1
	kill_process sender
	start_sender a
	send_lines 2 3
	wait_until has_lines store/web/log 3
	wait_until status_line_matches store 'log from web: .*waiting for the sender'
	terminate_process sender 1
	wait_for_text store.err 'log: the sender was interrupted \(from web\)'
	seq 3 | cmp - store/web/log
}

@test "a collector with a new name is told why it does not replace an absent one" {
	start_relay a
	start_collector store a
	start_sender a
	send_lines 1 10
	wait_until has_lines store/web/log 10
	terminate_process store 1
	wait_for_text sender.err 'lost the route to store'
	start_collector spare a
	wait_for_text sender.err 'log: spare cannot join: .*--node name'
	wait_for_text spare.err 'log: no data from web: .*--node name of an absent receiver'
	assert [ ! -e spare/web/log ]
}

@test "a command sink runs once across a restart of the relay, and its death fails the pipe" {
	start_relay a
	start_subscriber store a -k --resume log=exec:'echo start >>starts; cat >>out'
	start_sender a
	send_lines 1 10
	wait_until has_lines out 10
	kill_process a
	start_relay a
	send_lines 11 20
	wait_until has_lines out 20
	assert_equal "$(<starts)" start
	kill_process store
	start_subscriber store a -k --resume log=exec:'cat >>out'
	wait_for_exit sender 1
	assert_text sender.err 'log: .*restarted; [0-9]+ unconfirmed messages cannot be redelivered'
	seq 20 | cmp - out
}

@test "a log that is rotated while the collector is down continues in a new file" {
	start_relay a
	start_collector store a
	start_sender a
	send_lines 1 10
	wait_until has_lines store/web/log 10
	mv store/web/log log.2
	send_lines 11 20
	wait_until has_lines store/web/log 10
	terminate_process store 1
	mv store/web/log log.1
	send_lines 21 30
	end_source
	start_collector store a
	wait_for_exit sender
	cat log.2 log.1 store/web/log | cmp - <(seq 30)
}

@test "a source that fails, fails the subscriber at once" {
	start_relay a
	start_subscriber store a --resume log=log
	start_background sender vpipe-mux -c ./a.sock --resume -L \
		log=exec:'echo 1; wait-for-file go; exit 3'
	wait_until has_lines log 1
	touch go
	wait_for_exit store 1
	wait_for_exit sender 1
	assert_text store.err 'log: at the source'
}

@test "a subscriber without --keep gets every pipe of a sender across a restart of the relay" {
	start_relay a
	start_subscriber store a --resume -d out
	start_background sender vpipe-mux -c ./a.sock --resume -L \
		one=exec:'echo 1; wait-for-file go; echo 2' two=exec:'echo 3; wait-for-file go; echo 4'
	wait_until has_lines out/one 1
	wait_until has_lines out/two 1
	kill_process a
	start_relay a
	touch go
	wait_for_exit sender
	wait_for_exit store
	cat out/one out/two | cmp - <(seq 4)
}

@test "a live pipe continues at the next message after a restart of the relay" {
	start_relay a
	start_subscriber store a -k --resume log=log
	start_background sender vpipe-mux -c ./a.sock --resume --expect 0 -L log=exec:'
		until [ -s log ]; do echo before; sleep 0.02; done
		printf %010000d 0; wait-for-file go
		until grep -q "^after" log; do echo after; sleep 0.02; done'
	wait_until relay_status_matches a '.pipes[0].bytes > 10000'
	kill_process a
	start_relay a
	wait_for_text sender.err 'log: continuing the live pipe'
	touch go
	wait_for_exit sender
	assert_equal "$(uniq log | xargs)" 'before after'
}
