#!/usr/bin/env bats
# What a sender reports about its receivers: each failure once, and how many confirmed.

load helpers
load relays

GROUP=239.1.1.1:7001

# start_receivers TRANSPORT SINK...: r1, r2... each write every pipe to their SINK.
start_receivers() {
	local transport=$1 sink index=0
	shift
	if [[ $transport == group ]]; then
		start_sandbox
		SENDER=(run_in_sandbox mcast-send -i lo "$GROUP")
	else
		start_relay a
		SENDER=(vpipe-mux -c ./a.sock)
	fi
	for sink; do
		index=$((index + 1))
		if [[ $transport == group ]]; then
			start_background "r$index" run_in_sandbox \
				mcast-recv -kv --node "r$index" -i lo "$GROUP" "*=$sink"
			wait_for_text "r$index.err" 'listening to'
		else
			start_subscriber "r$index" a -k "*=$sink"
		fi
	done
	[[ $transport == group ]] || wait_for_routes a '*' $#
}

@test "each failed receiver is named once, with its cause" {
	for transport in group relay; do
		start_receivers $transport exec:'cat; exit 3' exec:cat exec:'cat; exit 4' \
			exec:'cat; exit 3'
		run -1 "${SENDER[@]}" --expect 4 job=exec:'echo hello'
		assert_equal "${output#*: }" "job: 1 of 4 receivers confirmed; \
r1, r4: the command exited with status 3; r3: the command exited with status 4"
	done
}

@test "a receiver that failed before the source did is named, and the others are not" {
	start_receivers relay exec:'exit 3' -
	start_background sender "${SENDER[@]}" --expect 2 --report report.json \
		job=exec:'echo hello; wait-for-file go; exit 5'
	wait_for_text report.json '"node":"r1"'
	touch go
	wait_for_exit sender 1
	assert_equal "$(<sender.err)" \
		"vpipe-mux: job: at the source, the command exited with status 5; \
r1: the command exited with status 3"
}

@test "receivers that are lost with their relay are named" {
	start_receivers relay - -
	start_background sender "${SENDER[@]}" --expect 2 job=exec:'echo hello; wait-for-file go'
	wait_for_text r1.out hello
	kill_process a
	wait_for_exit sender 1
	assert_text sender.err 'job: 0 of 2 receivers confirmed; r1, r2: .*link'
}

@test "without --expect, one line says how many receivers confirmed" {
	start_receivers relay - - -
	start_subscriber selective a -k one=-
	wait_for_routes a one
	touch one two three
	run -0 "${SENDER[@]}" two
	assert_output 'vpipe-mux: 3 receivers confirmed 1 pipe'
	run -0 "${SENDER[@]}" one two three
	assert_output 'vpipe-mux: 3 to 4 receivers confirmed each of 3 pipes'
	for option in --quiet --expect=3 --expect=0; do
		run -0 "${SENDER[@]}" $option two
		assert_output ''
	done
}

@test "a direct link prints nothing on success" {
	touch one two
	run -0 vpipe-mux --via 'vpipe-demux -d out' one two
	assert_output ''
}
