#!/usr/bin/env bats
# Child commands, and the cleanup process that kills them when the program exits.

load link
load terminal

get_cleanup_pid() { pgrep -P "$(get_pid "$1")" -x pipe-keeper; } # NAME
has_other_cleanup_pid() { get_cleanup_pid "$1" | grep -qvx "$2"; }   # NAME PID

start_transfer() {
	start_demux "$@" x=exec:'cat >received; touch committed'
	start_mux "x=$GATED_SOURCE"
	wait_until has_size received 1
	wait_until get_cleanup_pid demux
}

@test "a killed cleanup process is replaced, and the new one tracks the same commands" {
	start_transfer
	cleanup_pid=$(get_cleanup_pid demux)
	kill -s KILL "$cleanup_pid"
	wait_until has_other_cleanup_pid demux "$cleanup_pid"
	# The reply to SIGUSR1 shows that the program has finished registering its commands again.
	send_signal USR1 demux
	wait_for_text demux.err 'x: '
	kill_process demux
	wait_for_exit mux 1
	wait_until have_all_processes_exited
	assert_absent committed
}

@test "a receiver still runs commands after its cleanup process is killed or stopped" {
	for signal_name in KILL STOP; do
		rm -f go received
		start_transfer -k
		kill -s "$signal_name" "$(get_cleanup_pid demux)"
		touch go
		wait_for_exit mux
		vpipe-mux -c "$PORT" x=data
		cmp data received
		terminate_process demux
		wait_until have_all_processes_exited
	done
}

@test "pgrep for the program's name or command line does not match the cleanup process" {
	start_transfer
	assert_equal "$(pgrep -P "$(get_pid demux)" -f vpipe)" ''
	assert_equal "$(pgrep -P "$(get_pid demux)" vpipe)" ''
}

@test "a stopped sink command is logged, and the transfer waits for it" {
	# shellcheck disable=SC2016
	start_demux x=exec:'echo $$ >pid; kill -s STOP $$; cat >received'
	start_mux x=data
	wait_for_text demux.err 'process [0-9]+ is stopped'
	kill -s CONT "$(<pid)"
	wait_for_both_exits
	cmp data received
}

@test "a stopped source or --via command is killed at exit" {
	# shellcheck disable=SC2016
	run -1 vpipe-mux --timeout 0.3 --via 'kill -s STOP $$' x=exec:'kill -s STOP $$'
	wait_until have_all_processes_exited
}

@test "a sink command that reads from the terminal fails instead of blocking" {
	open_terminal 200 "vpipe-mux x=/dev/null |
		env --default-signal vpipe-demux x=exec:'read answer </dev/tty'; echo status \$?"
	wait_for_screen 'status 1'
	assert_regex "$(print_screen)" 'x: the command prompted on the terminal'
}

@test "a command inherits the program's original descriptor limit and ignored SIGHUP" {
	vpipe-mux x=/dev/null >saved
	# shellcheck disable=SC2016
	run -0 prlimit --nofile=100: nohup \
		vpipe-demux -d out x=exec:'kill -s HUP $$; ulimit -n' <saved
	assert_output 100
}
