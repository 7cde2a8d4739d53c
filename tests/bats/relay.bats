#!/usr/bin/env bats
# chan-relay over links: routing to subscribers, and the results that reach the sender.

load helpers
load relays

ID=6f1c2a34-0000-4000-8000-000000000001

@test "a pipe crosses three keyed relays to every subscriber to its name, and to no other receiver" {
	create_key key
	export VPIPE_KEY_FILE=key
	create_random_file in 3M
	start_relay a
	start_relay b -c ./a.sock
	start_relay c --via 'socat - UNIX-CONNECT:b.sock'
	start_subscriber by-name a image=one
	start_subscriber by-pattern c 'im*=two'
	start_subscriber other c -k notes=three
	vpipe-mux -z -c ./a.sock --expect 2 --report report image=in
	wait_for_exit by-name
	wait_for_exit by-pattern
	cmp in one
	cmp in two
	assert [ ! -e three ]
	assert_equal "$(jq -r '"\(.node) \(.result)"' report | sort | xargs)" \
		'by-name complete by-pattern complete'
	terminate_process b
	terminate_process c
	terminate_process a
	assert [ ! -e a.sock ]
}

@test "a sender waits with its input queued until its subscriber exists" {
	start_relay a
	start_background sender vpipe-mux -c ./a.sock note=exec:'echo hello'
	wait_until relay_status_matches a '.pipes[0].state == "waiting"'
	start_subscriber subscriber a note=-
	wait_for_exit sender
	wait_for_exit subscriber
	assert_equal "$(<subscriber.out)" hello
}

@test "a pipe without a subscriber fails, unless --expect is 0" {
	start_relay a
	start_subscriber other a -k other=-
	echo x >in
	run -1 vpipe-mux -c ./a.sock --timeout 2s note=in
	assert_output --partial 'note: nothing was sent: in 2s, 0 of 1 receivers joined'
	vpipe-mux -c ./a.sock --expect 0 note=in
	wait_until relay_status_matches a '.pipes == []'
}

@test "a subscriber fails at --timeout if the relay delivers no pipe" {
	start_relay a
	run -1 vpipe-demux -c ./a.sock --timeout 2s -d out
	assert_output --partial 'no pipe received from the relay within 2s'
}

@test "a subscriber whose pipe never started receives the next one" {
	start_relay a
	start_subscriber subscriber a note=out
	echo x >in
	wait_for_routes a note
	run -1 vpipe-mux -c ./a.sock --timeout 2s --expect 2 note=in
	assert_output --partial '1 of 2 receivers joined: subscriber'
	vpipe-mux -c ./a.sock note=in
	wait_for_exit subscriber
	cmp in out
}

@test "a pipe addressed to an id reaches only that subscriber" {
	start_relay a
	start_relay b -c ./a.sock
	start_subscriber addressee b --id "$ID" job=exec:sh
	start_subscriber catch-all a -k -d all
	wait_for_routes a '*'
	echo 'echo ran' | vpipe-mux -c ./a.sock "$ID=-"
	wait_for_exit addressee
	assert_equal "$(<addressee.out)" ran
	assert [ ! -e "all/$ID" ]
}

@test "replies and results return through two relays, and the failed receiver is named" {
	start_relay a --report relay.json
	start_relay b -c ./a.sock
	start_subscriber good b job=exec:sh
	start_subscriber bad b job=exec:'cat >/dev/null; echo no >&2; exit 3'
	echo 'echo yes' >script
	run -1 vpipe-mux -c ./a.sock --expect 2 --replies answers job=script
	assert_output --regexp 'job: 1 of 2 receivers confirmed; bad: .*3'
	assert_equal "$(<answers/good/job.stdout)" yes
	assert_equal "$(<answers/bad/job.stderr)" no
	terminate_process a
	assert_equal "$(jq 'select(.name == "job" and .node == "bad").status' relay.json)" 3
}

@test "receivers with the same node name get separate reply directories" {
	start_relay a
	for i in 1 2 3; do
		start_background "h$i" vpipe-demux -c ./a.sock --node clone \
			job=exec:"echo $i; echo $i >&2"
	done
	vpipe-mux -c ./a.sock --expect 3 --replies answers job=/dev/null
	assert_equal "$(sort answers/*/job.stdout | xargs)" '1 2 3'
	for node in clone clone.2 clone.3; do
		cmp "answers/$node/job.stdout" "answers/$node/job.stderr"
	done
}

@test "lines from many senders reach one subscriber intact" {
	start_relay a
	start_subscriber subscriber a -k log=out
	for i in 1 2 3 4 5 6; do
		start_background "s$i" \
			vpipe-mux -c ./a.sock --lines log=exec:"seq -f 's$i %g' 20000"
	done
	for i in 1 2 3 4 5 6; do
		wait_for_exit "s$i"
		grep "^s$i " out | cmp - <(seq -f "s$i %g" 20000)
	done
	assert_equal "$(wc -l <out)" 120000
}

@test "a late subscriber joins a live pipe at a message boundary" {
	start_relay a
	start_relay b -c ./a.sock
	start_subscriber early a live=-
	start_background sender vpipe-mux -c ./a.sock --lines --best-effort live \
		live=exec:'seq 5; printf 1; wait-for-file go; seq 0 1; seq 2'
	wait_until has_lines early.out 5
	start_subscriber late b live=-
	wait_until relay_status_matches a '.pipes[0].holders == 2'
	touch go
	wait_for_exit sender
	wait_for_exit late
	assert_equal "$(xargs <late.out)" '10 1 1 2'
}

@test "a port is forwarded across three relays to the nearest subscriber, with half-close" {
	start_relay a
	start_relay b -c ./a.sock
	start_relay c -c ./b.sock
	start_background far socat -t 30 UNIX-LISTEN:far.sock,fork SYSTEM:'echo far; sha256sum'
	start_background near socat -t 30 UNIX-LISTEN:near.sock,fork SYSTEM:'echo near'
	start_subscriber far-end c -k db=connect:./far.sock
	start_background forwarder vpipe-mux -c ./a.sock db=listen:./forwarder.sock
	for name in forwarder far near; do wait_for_socket "$name"; done
	create_random_file in 2M
	assert_equal "$(socat -t 30 - UNIX-CONNECT:forwarder.sock <in | xargs)" \
		"far $(sha256sum <in | xargs)"
	start_subscriber near-end b -k db=connect:./near.sock
	wait_for_routes b db 2
	assert_equal "$(socat -t 30 - UNIX-CONNECT:forwarder.sock </dev/null)" near
	wait_until relay_status_matches b '.pipes == []'
}

@test "a subscriber without a literal name receives all the files of its first sender" {
	start_relay a
	start_subscriber subscriber a -d out
	mkdir in
	for i in {1..12}; do create_random_file "in/$i" 5M; done
	vpipe-mux -c ./a.sock in/*
	wait_for_exit subscriber
	diff -r in out
}

@test "in a ring, each subscriber runs a script once" {
	start_relay a
	start_relay b -c ./a.sock
	start_relay c -c ./b.sock -c ./a.sock
	for relay in a b c; do
		start_subscriber "at-$relay" "$relay" -k job=exec:sh
		wait_for_links "$relay" relay 2
	done
	for i in 1 2 3; do
		echo "echo $i" | vpipe-mux -c ./b.sock --expect 3 job=-
	done
	assert_equal "$(cat at-?.out | xargs)" '1 2 3 1 2 3 1 2 3'
}

@test "two relays that connect to each other keep one connection" {
	start_relay a -c ./b.sock
	start_relay b -c ./a.sock
	start_subscriber subscriber b note=-
	echo x | vpipe-mux -c ./a.sock note=-
	wait_until relay_status_matches a '[.links[] | select(.kind == "relay")] | length == 1'
	wait_for_links b relay 1
}

@test "a relay started by --via exits when its link closes" {
	start_relay a --via 'chan-relay --stdio --node far -l ./far.sock'
	wait_for_links a relay 1
	start_subscriber subscriber far note=-
	echo x | vpipe-mux -c ./a.sock note=-
	wait_for_exit subscriber
	terminate_process a
	wait_until have_all_processes_exited
}

@test "--status shows links, routes and pipes, and escapes a peer's names" {
	start_relay a
	start_background subscriber vpipe-demux -c ./a.sock -k --node $'e\e[2J"&lt;\\' \
		'log*=/dev/null'
	start_background sender vpipe-mux --node web -c ./a.sock \
		-L log1=exec:'echo hello; sleep 100'
	wait_until relay_status_matches a \
		'.pipes[0] | .state == "flowing" and .bytes == 6 and .holders == 1'
	run -0 chan-relay --status ./a.sock
	assert_line --regexp '^[0-9]+ +sender +up +web +6'
	assert_line --regexp '^log\* +pattern +[0-9]+ +- +-$'
	assert_line --regexp '^log1 +web +flowing '
	refute_output --partial $'\e'
	chan-relay --status ./a.sock --dot | dot -Tsvg >picture.svg
	assert_text picture.svg '&quot;&amp;lt;\\\\</text>'
	assert_text picture.svg 'log1 \(flowing\)'
}

@test "--status fails immediately if the peer is not a relay, and does not affect a receiver" {
	run -1 chan-relay --status ./nothing.sock
	assert_output --partial 'cannot connect'
	start_background receiver vpipe-demux -k -l ./receiver.sock
	wait_for_socket receiver
	run -1 chan-relay --status ./receiver.sock
	assert_output --partial 'not a chan-relay'
	is_running receiver
}

@test "usage errors name the missing option" {
	run -2 chan-relay
	assert_output --partial 'give -l, -c'
	run -2 chan-relay -l 0.0.0.0:7000
	assert_output --partial 'give --key FILE, or --no-key'
	run -2 chan-relay --dht 7000
	assert_output --partial 'give --key FILE, or --no-key'
	run -2 chan-relay -l ./a.sock --bootstrap 7000
	assert_output --partial 'requires --dht'
	run -2 chan-relay -l ./a.sock job=x
	run -2 chan-relay -l ./a.sock --json
}
