#!/usr/bin/env bats
# The manual's examples for groups, relays and captures, on a small LAN of namespaces.

load helpers
load examples

setup() {
	common_setup
	start_sandbox
	run_in_sandbox testnet up lan 3
	create_key k
}

# start_example HOST ARGUMENT...: calls run_example in the background on HOST.
start_example() { HOST=lan-$1 start_background "$1" run_example "${@:2}"; }

@test "image: a disk image reaches every machine" {
	create_random_file disk.img 3M
	for page in README.md man/vpipe.7; do
		for pc in r1 r2 r3; do
			start_example "$pc" "$page" image:pc /dev/sdX "$pc.img"
		done
		HOST=lan-s run_example "$page" image:server 'expect 40' 'expect 3'
		for pc in r1 r2 r3; do
			wait_for_exit "$pc"
			cmp disk.img "$pc.img"
			rm "$pc.img"
		done
	done
	assert_equal "$(jq -r .result out.json | xargs)" 'complete complete complete'
}

@test "feed: a receiver joins a live pipe" {
	has_received_event() { echo event >>events && grep -qx event r1.out; }
	touch events
	start_example s man/vpipe.7 feed:server
	start_example r1 man/vpipe.7 feed:pc
	wait_until has_received_event
}

# The other site is a relay with one subscriber. The virtual machines share the LAN, on
# another port.
@test "fleet: a script runs at two sites, and the replies are collected" {
	local to_lan=(192.168.122.255 10.77.0.255)
	echo "echo \$VPIPE_NAME ran" >probe.sh
	start_background site-b run_on_host lan-r3 chan-relay --key k -l 0.0.0.0:7000
	start_background subscriber run_on_host lan-r3 vpipe-demux --key k --node b \
		-c 7000 job=exec:sh
	start_example s man/vpipe.7 fleet:control site-b 10.77.0.4
	start_example r1 man/vpipe.7 fleet:node "${to_lan[@]}"
	start_example r2 man/vpipe.7 fleet:vm "${to_lan[@]}"
	HOST=lan-r3 run_example man/vpipe.7 fleet:operator control 10.77.0.1 'expect 200' 'expect 2'
	assert_text answers/b/job.stdout '^job ran$'
	assert_text "answers/$HOSTNAME/job.stdout" '^job ran$'
}

@test "why: a live capture is summarized" {
	assert_equal "$(print_example man/vpipe-dump.1 why)" "$(print_example man/vpipe.7 why)"
	start_example s man/vpipe.7 why 'tcpdump' "tcpdump -Z root -c 20"
	wait_for_text s.err 'listening on'
	start_background demux run_on_host lan-s vpipe-demux -l 7000 zeroes=/dev/null
	wait_for_port 7000 run_on_host lan-s
	start_background mux run_on_host lan-s \
		vpipe-mux -c 7000 zeroes=exec:'while echo; do sleep 0.01; done'
	wait_for_exit s
	assert_text s.out zeroes
}

@test "losers: a live group's receivers are listed" {
	require_root "to become nobody"
	start_example s man/vpipe-dump.1 losers --json '--json -c 100'
	wait_for_text s.err 'listening on'
	start_background recv run_on_host lan-r1 mcast-recv --key k --node pc 239.1.1.1:7001 \
		noise=/dev/null
	start_background send run_on_host lan-s mcast-send --key k --rate 100K 239.1.1.1:7001 \
		noise=/dev/urandom
	wait_for_exit s
	assert_equal "$(jq -r '.[].node' s.out)" pc
}

@test "hub, picture: a log crosses a relay, and --dot draws its pipe" {
	echo GET >access.log
	run_example man/vpipe-security.7 authorize
	start_example r1 man/chan-relay.1 hub:web1 hub: 10.77.0.1:
	start_example r2 man/chan-relay.1 hub:store hub: 10.77.0.1:
	start_example s man/chan-relay.1 hub:hub
	wait_for_text logs/web1/access GET
	HOST=lan-s run_example man/chan-relay.1 picture
	assert_text relay.svg access
	HOST=lan-s run_example man/vpipe-security.7 revoke \
		'systemctl reload chan-relay' "kill -s HUP $(get_pid s)"
	wait_for_text r1.err 'the key of node web1 was removed'
}

@test "database: a forwarded port is discovered through the DHT" {
	require_dht
	for host in s r1 r2; do
		start_example "$host" man/chan-relay.1 database:all seed 10.77.0.1
	done
	start_background service run_on_host lan-r1 socat tcp-listen:5432,bind=127.0.0.1 exec:cat
	HOST=lan-r1 start_background db run_example man/chan-relay.1 database:db
	HOST=lan-r2 start_background app run_example man/chan-relay.1 database:app
	wait_for_port 5432 run_on_host lan-r1
	wait_for_port 5432 run_on_host lan-r2
	assert_equal "$(echo query |
		run_on_host lan-r2 socat -t "$WAIT_TIMEOUT_SECONDS" - tcp:127.0.0.1:5432)" query
}

@test "first-try: a file is transferred between two terminals of one machine" {
	echo hello >notes.txt
	start_example s man/mcast-send.1 first-try:one
	HOST=lan-s run_example man/mcast-send.1 first-try:two
	wait_for_exit s
	cmp notes.txt inbox/notes.txt
}

@test "directory: an archive is unpacked as it arrives" {
	mkdir data srv
	create_random_file data/file 300K
	start_example r1 man/mcast-send.1 directory:pc
	HOST=lan-s run_example man/mcast-send.1 directory:server 20,18 1
	wait_for_exit r1
	diff -r data srv/data
}

@test "logs: each sender's log is written to its own file" {
	create_stub dmesg 'while echo booted; do sleep 0.05; done'
	start_example r1 man/mcast-recv.1 logs:store
	start_example s man/mcast-recv.1 logs:host
	wait_for_text "logs/$HOSTNAME/log" booted
}

@test "jobs: a broadcast script runs, and its reply is printed" {
	echo 'echo fine' >probe.sh
	start_example r1 man/mcast-recv.1 jobs:vm 192.168.122 10.77.0
	HOST=lan-s run -0 --separate-stderr run_example man/mcast-recv.1 jobs:host \
		192.168.122 10.77.0
	assert_output "$HOSTNAME	fine"
}
