#!/usr/bin/env bats
# Only a live pipe (--expect 0, --best-effort) may be interrupted or joined late without failing.

load helpers
load relays

GROUP=239.1.1.1:7001
TRANSPORTS=(link relay group relay-group)
# Half of a script, and the rest once the file `go` exists.
SCRIPT='exec:echo "echo first"; wait-for-file go; echo "echo second"'

setup() {
	common_setup
	export TMPDIR=$STATE
	start_sandbox
	run_in_sandbox ip netns add h
	run_in_sandbox ip -n h link set lo up
}

# prepare_transport TRANSPORT: starts a new relay if it needs one, so that no old pipe is offered.
prepare_transport() {
	rm -f go
	[[ ! -S a.sock ]] || terminate_process a
	case $1 in
	relay) start_relay a ;;
	relay-group) start_relay_on h a -i lo --group "$GROUP" ;;
	esac
}

# start_receiver TRANSPORT NAME ARGUMENT...: returns once it can receive the pipe `job`.
start_receiver() {
	local name=$2
	case $1 in
	link)
		start_background "$name" vpipe-demux --node "$name" -l ./link.sock "${@:3}"
		wait_until test -S link.sock
		;;
	relay)
		start_subscriber "$name" a "${@:3}"
		wait_until relay_status_matches a \
			"[.routes[].link] - [.links[] | select(.node != \"$name\").link] != []"
		;;
	*)
		start_background "$name" run_on_host h mcast-recv -v --node "$name" \
			-i lo "$GROUP" "${@:3}"
		wait_for_text "$name.err" 'listening to'
		;;
	esac
}

# run_sender TRANSPORT ARGUMENT...
run_sender() {
	case $1 in
	link) run_program vpipe-mux -c ./link.sock "${@:2}" ;;
	group) run_on_host h mcast-send -i lo "$GROUP" "${@:2}" ;;
	*) run_program vpipe-mux -c ./a.sock "${@:2}" ;;
	esac
}

# Waits until the receiver NAME, which may write nothing, has the first line of $SCRIPT.
wait_for_first_line() { wait_until status_line_matches "$1" 'job: 11B'; }

@test "--whole runs nothing of a script whose sender is interrupted" {
	for transport in "${TRANSPORTS[@]}"; do
		prepare_transport "$transport"
		start_receiver "$transport" receiver --whole job=exec:sh
		start_background sender run_sender "$transport" -L --expect 1 "job=$SCRIPT"
		wait_for_first_line receiver
		terminate_process sender 1
		wait_for_exit receiver 1
		assert_text sender.err 'job: the sender was interrupted$'
		assert_text receiver.err 'job: the sender was interrupted'
		assert_equal "$(<receiver.out)" ''
	done
}

@test "--whole also rejects a live pipe that is interrupted, though its sender succeeds" {
	for transport in "${TRANSPORTS[@]}"; do
		prepare_transport "$transport"
		start_receiver "$transport" receiver --whole job=exec:sh
		start_background sender run_sender "$transport" -L --expect 0 "job=$SCRIPT"
		wait_for_first_line receiver
		send_signal TERM sender
		wait_for_exit receiver 1
		wait_until not is_running sender
		assert_text receiver.err 'job: messages are missing.*--whole'
		assert_equal "$(<receiver.out)" ''
	done
}

@test "--whole delivers a live pipe that is complete, and rejects one that it joined late" {
	for transport in relay group relay-group; do
		prepare_transport "$transport"
		start_receiver "$transport" early --whole job=exec:sh
		start_background sender run_sender "$transport" -L --expect 0 "job=$SCRIPT"
		wait_for_first_line early
		[[ $transport == relay ]] || sleep 1.1 # until then, a group repeats the start
		start_receiver "$transport" late --whole job=exec:sh
		wait_until status_line_matches late 'job: .*waiting'
		touch go
		wait_for_exit sender
		wait_for_exit early
		wait_for_exit late 1
		assert_equal "$(xargs <early.out)" 'first second'
		assert_equal "$(<late.out)" ''
		assert_text late.err 'job: messages are missing.*--whole'
	done
}

@test "--whole rejects a best-effort pipe that has a gap" {
	mkfifo input
	start_background receiver vpipe-demux --whole -l ./link.sock job=output
	wait_until test -S link.sock
	start_background sender run_sender link -L --best-effort job \
		job='exec:echo "echo first"; cat input'
	wait_for_first_line receiver
	send_signal STOP receiver
	seq 3000000 >input
	send_signal CONT receiver
	wait_for_exit receiver 1
	assert_text receiver.err 'job: messages are missing.*--whole'
	assert [ ! -s output ]
}

@test "an interrupted sender fails a message pipe, and its messages are delivered" {
	for transport in "${TRANSPORTS[@]}"; do
		prepare_transport "$transport"
		start_receiver "$transport" receiver job=-
		start_background sender run_sender "$transport" -L --expect 1 "job=$SCRIPT"
		wait_for_text receiver.out first
		terminate_process sender 1
		wait_for_exit receiver 1
		assert_equal "$(<receiver.out)" 'echo first'
	done
}

@test "an interrupted sender fails a message pipe in a saved stream, and its messages are readable" {
	start_background sender vpipe-mux -L "job=$SCRIPT"
	wait_for_text sender.out 'echo first'
	terminate_process sender 1
	run -1 --separate-stderr vpipe-demux <sender.out
	assert_output 'echo first'
}

@test "an interrupted sender ends a live pipe, and both ends succeed" {
	for transport in "${TRANSPORTS[@]}"; do
		for option in --expect=0 --best-effort=job; do
			prepare_transport "$transport"
			start_receiver "$transport" receiver job=-
			start_background sender run_sender "$transport" -L "$option" "job=$SCRIPT"
			wait_for_text receiver.out first
			terminate_process sender
			wait_for_exit receiver
		done
	done
}

@test "the command of a failed message pipe reads its messages, and never sees end of file" {
	for interrupted in sender receiver; do
		start_receiver link receiver job=exec:"while read -r line; do
			echo \$line; sleep 0.05; done; touch committed"
		start_background sender run_sender link -L job=exec:'seq 10; wait-for-file go'
		wait_until has_lines receiver.out 1
		send_signal TERM "$interrupted"
		wait_for_exit sender 1
		wait_for_exit receiver 1
		# The command has read the last line, but may be killed before it prints that.
		head -n 9 receiver.out | cmp - <(seq 9)
		assert [ ! -e committed ]
	done
}

@test "a receiver that leaves a best-effort pipe succeeds, and does not confirm it" {
	start_receiver link receiver job=exec:'cat; touch committed'
	start_background sender run_sender link -L --best-effort job "job=$SCRIPT"
	wait_for_text receiver.out first
	terminate_process receiver
	wait_for_exit sender 1
	assert [ -e committed ]
}

@test "a terminated relay fails a message pipe at both ends" {
	start_relay a
	start_receiver relay receiver job=exec:'cat; touch committed'
	start_background sender run_sender relay -L "job=$SCRIPT"
	wait_for_text receiver.out first
	terminate_process a
	wait_for_exit sender 1
	wait_for_exit receiver 1
	assert [ ! -e committed ]
}

@test "a late receiver gets no part of a message pipe that is not live, and gets the next" {
	for transport in relay group relay-group; do
		prepare_transport "$transport"
		start_receiver "$transport" early job=-
		start_background sender run_sender "$transport" -L --expect 1 "job=$SCRIPT"
		wait_for_text early.out first
		[[ $transport == relay ]] || sleep 1.1 # until then, a group repeats the start
		start_receiver "$transport" late job=-
		if [[ $transport == relay ]]; then
			wait_for_routes a job 2
		else
			wait_for_text late.err 'job: not received: '
		fi
		touch go
		wait_for_exit sender
		wait_for_exit early
		echo next | run_sender "$transport" -L --expect 1 job=-
		wait_for_exit late
		assert_equal "$(<late.out)" next
	done
}

@test "a regular file of messages expects a receiver in a group, on standard input too" {
	seq 100 >table.csv
	run -1 run_sender group -L --timeout 200ms table.csv
	assert_output --partial 'table.csv: nothing was sent'
	run -1 run_sender group -L --timeout 200ms <table.csv
	assert_output --partial 'stdin: nothing was sent'
	run -1 run_sender group -L --timeout 200ms table=/dev/fd/5 5<table.csv
	assert_output --partial 'table: nothing was sent'
	run_sender group -L --expect 0 table.csv
	seq 100 | run_sender group -L
}

@test "a receiver that starts after the sender gets all of a regular file of messages" {
	seq 100000 >table.csv
	start_background sender run_sender group -v -L --rate 1M job=table.csv
	wait_for_text sender.err 'sending to'
	sleep 0.2 # an unacknowledged pipe would have started by now
	start_receiver group receiver job=copy.csv
	wait_for_exit sender
	wait_for_exit receiver
	cmp table.csv copy.csv
}
