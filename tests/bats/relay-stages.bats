#!/usr/bin/env bats
# A sender, a relay and a subscriber, each killed or stopped at each stage of a pipe.

load helpers
load relays

STAGES=(waiting flowing confirming)

# start_transfer_at_stage STAGE OPTION...: starts STAGE-relay, STAGE-subscriber and STAGE-sender,
# paused at STAGE until the file `go` exists. The sink creates STAGE.all at end of file.
start_transfer_at_stage() {
	local stage=$1 source='echo one; wait-for-file go; echo two' expect=1
	shift
	[[ $stage != confirming ]] || source='echo one; echo two'
	[[ $stage != waiting ]] || expect=2
	start_relay "$stage-relay" "$@"
	start_subscriber "$stage-subscriber" "$stage-relay" "$@" \
		data=exec:"cat >$stage.received; touch $stage.all; wait-for-file go"
	start_background "$stage-sender" vpipe-mux -v -c "./$stage-relay.sock" "$@" \
		--expect $expect \
		data=exec:"$source"
	case $stage in
	waiting) wait_for_text "$stage-sender.err" 'has joined' ;;
	flowing) wait_until test -s "$stage.received" ;;
	confirming) wait_until test -e "$stage.all" ;;
	esac
}

# signal_at_each_stage SIGNAL PARTY: the other parties time out after two seconds.
signal_at_each_stage() {
	local stage
	for stage in "${STAGES[@]}"; do
		start_transfer_at_stage "$stage" --timeout 2s
		send_signal "$1" "$stage-$2"
	done
}

# Asserts that the relay has released the pipe, and forwards the next one.
assert_relay_still_forwards() { # STAGE
	wait_until relay_status_matches "$1-relay" '.pipes == []'
	start_subscriber next "$1-relay" other=-
	echo more | vpipe-mux -c "./$1-relay.sock" other=-
	wait_for_exit next
}

assert_no_partial_commit() {
	assert [ ! -e waiting.all ]
	assert [ ! -e flowing.all ]
	assert_equal "$(xargs <confirming.received)" 'one two'
}

check_sender_failure() { # SIGNAL
	signal_at_each_stage "$1" sender
	wait_for_exit flowing-subscriber 1
	for stage in "${STAGES[@]}"; do
		wait_for_links "$stage-relay" sender 0
	done
	touch go
	wait_for_exit confirming-subscriber
	for stage in "${STAGES[@]}"; do
		assert_relay_still_forwards "$stage"
		[[ $1 == STOP ]] || continue
		send_signal CONT "$stage-sender"
		wait_for_exit "$stage-sender" 1
	done
	assert_no_partial_commit
}

check_relay_failure() { # SIGNAL
	signal_at_each_stage "$1" relay
	for stage in "${STAGES[@]}"; do
		wait_for_exit "$stage-sender" 1
	done
	wait_for_exit waiting-subscriber 1
	wait_for_exit flowing-subscriber 1
	touch go
	wait_until not is_running confirming-subscriber
	for stage in "${STAGES[@]}"; do
		[[ $1 == STOP ]] || continue
		send_signal CONT "$stage-relay"
		assert_relay_still_forwards "$stage"
	done
	assert_no_partial_commit
}

check_subscriber_failure() { # SIGNAL
	signal_at_each_stage "$1" subscriber
	for stage in "${STAGES[@]}"; do
		wait_for_exit "$stage-sender" 1
		assert_text "$stage-sender.err" "data: .*$stage-subscriber"
		assert_relay_still_forwards "$stage"
		[[ $1 == STOP ]] || continue
		send_signal CONT "$stage-subscriber"
	done
	[[ $1 != STOP ]] || wait_for_exit flowing-subscriber 1
	assert_no_partial_commit
}

@test "a sender that is killed at any stage commits no partial pipe, and the relay continues" { check_sender_failure KILL; }
@test "a sender that is stopped at any stage times out, and the relay continues" { check_sender_failure STOP; }
@test "a relay that is killed at any stage fails the sender, and commits no partial pipe" { check_relay_failure KILL; }
@test "a relay that is stopped at any stage times out, and forwards again after SIGCONT" { check_relay_failure STOP; }
@test "a subscriber that is killed at any stage is named by the sender, and the relay continues" { check_subscriber_failure KILL; }
@test "a subscriber that is stopped at any stage times out, and the relay continues" { check_subscriber_failure STOP; }

@test "a stop that is shorter than the timeout does not affect the transfer" {
	for stage in "${STAGES[@]}"; do
		start_transfer_at_stage "$stage"
		for party in sender relay subscriber; do send_signal STOP "$stage-$party"; done
	done
	start_subscriber second waiting-relay data=second.received
	touch go
	for stage in "${STAGES[@]}"; do
		for party in sender relay subscriber; do send_signal CONT "$stage-$party"; done
		wait_for_exit "$stage-sender"
		wait_for_exit "$stage-subscriber"
		assert_equal "$(xargs <"$stage.received")" 'one two'
	done
}
