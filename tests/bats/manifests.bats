#!/usr/bin/env bats
# A receiver in a group or behind relays knows which pipes its sender meant to send.

load helpers
load relays

GROUP=239.1.1.1:7001
SOURCES=()

# create_topology KIND: sets SEND and RECEIVE to the commands for its two ends.
create_topology() {
	SEND=(vpipe-mux -c "$PWD/near.sock")
	RECEIVE=(vpipe-demux -c "$PWD/far.sock")
	if [[ $1 == relays ]]; then
		start_relay near
		start_relay far -c ./near.sock
		return
	fi
	start_sandbox
	run_in_sandbox ip netns add host
	run_in_sandbox ip -n host link set lo up
	case $1 in
	relay-to-group) start_relay_on host near --group "$GROUP%lo" ;;
	group-to-relay) start_relay_on host far --group "$GROUP%lo" ;;
	esac
	[[ $1 == relay-to-group ]] || SEND=(run_on_host host mcast-send -i lo "$GROUP")
	[[ $1 == group-to-relay ]] || RECEIVE=(run_on_host host mcast-recv -i lo "$GROUP")
}

start_sender() { start_background sender "${SEND[@]}" -v --node server "$@"; }
start_receiver() { start_background "$1" "${RECEIVE[@]}" --node "$1" "${@:2}"; }

# create_files PREFIX COUNT: files of 100 bytes, in/PREFIX00000 and so on.
create_files() {
	mkdir -p in
	head -c $((100 * $2)) /dev/urandom | split -b 100 -a 5 -d - "in/$1"
}

# add_sources PREFIX COUNT: adds to SOURCES the names PREFIX00000 and so on, all for one file.
add_sources() {
	create_random_file payload 100
	mapfile -t -O ${#SOURCES[@]} SOURCES < <(seq -f "$1%05g=payload" 0 $(($2 - 1)))
}

has_ended_pipes() { (($(grep -c ': ended, ' sender.err) >= $1)); } # COUNT
count_files() { find "$1" -type f | wc -l; }

# The sender has delivered a* to the receivers `all` and `some`. It still waits for a second
# receiver of b*, so no pipe is in progress.
start_stalled_sender() { # A_COUNT B_COUNT [OPTION_OF_ALL]...
	add_sources a "$1"
	add_sources b "$2"
	start_receiver all -d out "${@:3}"
	start_receiver some 'a*=/dev/null'
	# A pipe of bytes could start without its second receiver, and serve that in a further pass.
	start_sender --expect 2 --lines='b*' "${SOURCES[@]}"
	wait_until has_ended_pipes "$1"
}

# The sender has delivered a* to an earlier receiver, and waits for a receiver of b*.
start_sender_before_receiver() { # A_COUNT B_COUNT [OPTION]...
	add_sources a "$1"
	add_sources b "$2"
	start_receiver early 'a*=/dev/null'
	start_sender "${@:3}" "${SOURCES[@]}"
	wait_until has_ended_pipes "$1"
}

assert_late_receiver_fails() {
	start_sender_before_receiver 8 4
	start_receiver late -d out
	wait_for_exit late 1
	assert_text late.err ': missing 8 of 12 pipes from server: a00000, a00001, a00002, \.\.\.$'
	assert_equal "$(count_files out)" 4
	wait_for_exit sender
}

@test "behind relays, a receiver counts the files that a killed sender did not send" {
	create_topology relays
	start_stalled_sender 100 19900
	wait_for_exit some
	kill_process sender
	wait_for_exit all 1
	assert_text all.err \
		': missing 19900 of 20000 pipes from server: b00000, b00001, b00002, \.\.\. \(the link was lost'
	assert_equal "$(count_files out)" 100
}

@test "behind relays, a receiver counts the files that a terminated sender did not send" {
	create_topology relays
	start_stalled_sender 100 900
	terminate_process sender 1
	wait_for_exit all 1
	assert_text all.err ': missing 900 of 1000 pipes from server: b00000, .*interrupted\)$'
}

@test "a receiver counts the missing files when a relay on the way is terminated" {
	create_topology relays
	start_stalled_sender 3 2
	terminate_process near
	wait_for_exit all 1
	assert_text all.err ': missing 2 of 5 pipes from server: b00000, b00001 \(.*stopped\)$'
}

@test "in a group behind a relay, a receiver counts the files that a killed sender did not send" {
	create_topology relay-to-group
	start_stalled_sender 3 400
	kill_process sender
	wait_for_exit all 1
	assert_text all.err ': missing 400 of 403 pipes from server: b00000, '
}

@test "in a group, a receiver counts the files that a killed sender did not send" {
	create_topology group
	start_stalled_sender 3 400 --timeout 2s
	kill_process sender
	wait_for_exit all 1
	assert_text all.err \
		': missing 400 of 403 pipes from server: b00000, .* timed out after 2s\)$'
}

@test "a late receiver in a group fails, and names the files that it missed" {
	create_topology group
	assert_late_receiver_fails
}

@test "a late receiver behind relays fails, and names the files that it missed" {
	create_topology relays
	assert_late_receiver_fails
}

@test "a late receiver in a group behind a relay fails, and names the files that it missed" {
	create_topology relay-to-group
	assert_late_receiver_fails
}

@test "a late receiver behind a relay in a group fails, and names the files that it missed" {
	create_topology group-to-relay
	assert_late_receiver_fails
}

@test "a receiver that starts after one of two sources has failed exits 1" {
	create_topology group
	start_sender bad=exec:false good=exec:'echo good'
	wait_for_text sender.err '^mcast-send: bad: .*exited'
	start_receiver late -d out
	wait_for_exit late 1
	assert_text late.err ': missing 1 of 2 pipes from server: bad$'
	assert_equal "$(<out/good)" good
}

@test "a late receiver gets a manifest that is larger than the sender's cache" {
	create_topology group
	add_sources "$(printf a%0200d 0)" 600
	start_sender_before_receiver 1 1 --cache 64K
	wait_until has_ended_pipes 601
	start_receiver late 'b*=late.received'
	wait_for_exit late
	cmp payload late.received
}

@test "a late receiver counts only the pipes that it subscribes to" {
	create_topology relays
	start_sender_before_receiver 8 3
	start_receiver unaffected --only 'b*0=unaffected.received'
	wait_for_exit unaffected
	cmp payload unaffected.received
	# The sender still waits for a receiver of b00002, but can no longer send a00001.
	start_receiver affected '*1=affected.received'
	wait_for_exit affected 1
	assert_text affected.err ': missing 1 of 2 pipes from server: a00001$'
	is_running sender
}

@test "a receiver does not wait for a literal name that its sender can no longer send" {
	create_topology group
	start_sender_before_receiver 1 1
	start_receiver late a00000=a.received b00000=b.received
	wait_for_exit late 1
	assert_text late.err ': missing 1 of 2 pipes from server: a00000$'
}

@test "a receiver waits for a literal name that its first sender does not have" {
	create_topology relays
	create_files a 3
	start_receiver both a00000=first.received a00001=second.received other=third.received
	"${SEND[@]}" in/a0000[01]
	"${SEND[@]}" other=in/a00002
	wait_for_exit both
	cat first.received second.received third.received | cmp - <(cat in/*)
}

@test "a receiver with --timeout waits for a live sender that is busy with other pipes" {
	create_topology group
	create_files a 1
	create_files m 100
	create_files z 1
	# With 128 descriptors it opens 64 files at a time, so z00000 waits behind in/m*.
	SEND=(run_on_host host prlimit --nofile=128 mcast-send -i lo "$GROUP")
	start_sender in/*
	wait_for_text sender.err 'sending to'
	start_receiver ends --timeout 2s '[az]*=ends.received'
	wait_until has_ended_pipes 1
	# No sender has this name, so this receiver's failure shows that twice the timeout
	# has passed.
	start_receiver clock --timeout 4s unused=clock.received
	wait_for_exit clock 1
	is_running ends
	start_receiver middle 'm*=/dev/null'
	wait_for_exit ends
	cat in/[az]* | cmp - ends.received
}

@test "with --keep, missing pipes are logged and reported, and the receiver continues" {
	create_topology relays
	start_stalled_sender 2 2 -k --report received.json
	kill_process sender
	wait_for_text all.err ': missing 2 of 4 pipes from server: b00000, b00001 '
	"${SEND[@]}" b00001=payload
	terminate_process all
	run -0 jq -r 'select(.result == "failed") | "\(.name) \(.node) \(.uuid)"' received.json
	assert_output $'b00000 server null\nb00001 server null'
}

@test "a pipe that is named by another receiver's id is not missing" {
	local id=6ba7b810-9dad-11d1-80b4-00c04fd430c8
	create_topology relays
	create_files a 2
	start_receiver all -d out
	start_receiver addressee --id "$id" 'none*=addressee.received'
	"${SEND[@]}" in/a00000 "$id=in/a00001"
	wait_for_exit all
	wait_for_exit addressee
	assert_equal "$(ls out)" a00000
}

@test "a listen: source does not keep a receiver of the sender's files waiting" {
	create_topology relays
	create_files a 2
	start_receiver all -d out
	start_sender port=listen:./port.sock in/*
	wait_for_exit all
	diff -r in out
}

@test "a relay lists the pipes of a one-way stream, and notices that it is truncated" {
	create_files a 2
	create_files b 2
	vpipe-mux --node server in/* >complete.vpipe
	create_topology relays
	start_receiver some 'a*=some.received'
	wait_for_routes near 'a*'
	socat -u FILE:complete.vpipe UNIX-CONNECT:near.sock
	wait_for_exit some
	cat in/a* | cmp - some.received
	vpipe-mux --node server in/* >second.vpipe
	start_receiver all -d out
	wait_for_routes near '*'
	head -c $(($(grep -abo b00001 second.vpipe | cut -d: -f1) - 40)) second.vpipe |
		socat -u - UNIX-CONNECT:near.sock
	wait_for_exit all 1
	assert_text all.err ': missing up to 1 of 4 pipes from server '
}

@test "a receiver reports an old peer if a multi-pipe transfer has no manifest" {
	create_topology relays
	start_receiver all -d out
	start_receiver literal first=first.received
	wait_for_routes near '*'
	wait_for_routes near first
	forge-stream server first unlisted | socat -u - UNIX-CONNECT:near.sock
	wait_for_exit literal
	wait_for_exit all 1
	assert_text all.err 'pipes from server may be missing: .* runs vpipe 0\.1\.0'
}

@test "vpipe-dump shows each pipe's position in its manifest, and does not extract the manifest" {
	create_topology relays
	create_files a 2
	start_receiver all -d out --trace trace.pcap
	"${SEND[@]}" in/*
	wait_for_exit all
	vpipe-dump -r trace.pcap --extract extracted -v >lines
	assert_text lines 'OPEN /manifest.* manifest=[0-9a-f]{16} pipe_count=2 '
	assert_text lines 'OPEN a00001.* manifest=[0-9a-f]{16} index=1 pipe_count=2 '
	diff -r in extracted
	vpipe-dump -r trace.pcap --summary --json | jq -e 'all(.pipes[]; .result != "failed")'
}
