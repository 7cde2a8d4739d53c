#!/usr/bin/env bats
# A failed command ends with all of its descendants, and none of them sees end of file.
# shellcheck disable=SC2016 # commands expand their own variables

load link

# Starts a descendant with another parent, session and environment, and no inherited descriptor.
START_DAEMON='(env -i setsid sh -c "echo \$\$ >daemon.pid; exec sleep 600" <&- >&- 2>&- &)
	until test -s daemon.pid; do sleep 0.02; done'

# fail_transfer source|receiver: once `received` has data, fails the source or kills the receiver.
fail_transfer() {
	start_mux x=exec:'cat data; wait-for-file go; false'
	wait_until has_size received 3145728
	if [[ $1 == source ]]; then
		touch go
		wait_for_exit demux 1
	else
		kill_process demux
	fi
	wait_for_exit mux 1
}

@test "a sink command in another process group or session never sees end of file" {
	echo 'cat >received; touch committed' >load
	for failure in source receiver; do
		for command in 'timeout 1h sh load' 'setsid -w sh load' \
			'cat | nohup timeout 1h sh load'; do
			rm -f go received
			start_demux x=exec:"$command"
			fail_transfer "$failure"
			wait_until have_all_processes_exited
			assert_absent committed
		done
	done
}

@test "a sink process that cannot be signalled is named, and never sees end of file" {
	require_root "to run the sink as another user"
	chmod 777 .
	PORT=$(reserve_port)
	# As under sudo, the command has another uid, and the receiver lacks CAP_KILL.
	local load='setpriv --reuid=65534 sh -c "echo \$\$ >load.pid; cat >received; touch committed"'
	for scenario in "source $load" "receiver $load" "source cat | $load" \
		"receiver cat | $load"; do
		rm -f go received
		start_background demux setpriv --bounding-set=-kill \
			vpipe-demux -l "$PORT" x=exec:"${scenario#* }"
		start_mux x=exec:'cat data; wait-for-file go; false'
		wait_until has_size received 3145728
		local cleanup_pid shell_pid load_pid
		cleanup_pid=$(pgrep -P "$(get_pid demux)" -x pipe-keeper)
		shell_pid=$(pgrep -P "$(get_pid demux)" -x 'sh|bash')
		load_pid=$(<load.pid)
		if [[ $scenario == source* ]]; then
			touch go
			wait_for_exit demux 1
			assert_text demux.err "cannot kill process $load_pid .*input stays open"
		else
			kill_process demux
		fi
		wait_for_exit mux 1
		wait_until not is_pid_alive "$cleanup_pid"
		assert not is_pid_alive "$shell_pid"
		assert_absent committed
		kill -s KILL "$load_pid" "$(pgrep -P "$load_pid" -x cat)"
		wait_until have_all_processes_exited
	done
}

@test "a daemon of a failed source, sink or --via command is terminated" {
	local scenarios=(
		'vpipe-mux x=exec:"$0; false" >saved'
		'vpipe-mux data | vpipe-demux data=exec:"$0; false"'
		'vpipe-mux data | vpipe-demux data=exec:"cat >/dev/null; $0; false"'
		'vpipe-mux --via "$0; false" data'
	)
	for scenario in "${scenarios[@]}"; do
		rm -f daemon.pid
		run -1 sh -c "$scenario" "$START_DAEMON"
		assert [ -s daemon.pid ]
		wait_until have_all_processes_exited
	done
}

@test "a daemon of a successful source, sink or --via command is left running" {
	local scenarios=(
		'vpipe-mux x=exec:"$0" >saved'
		'vpipe-mux data | vpipe-demux data=exec:"cat >/dev/null; $0"'
		'vpipe-mux --via "$0; vpipe-demux -d out" data'
	)
	for scenario in "${scenarios[@]}"; do
		rm -f daemon.pid
		sh -c "$scenario" "$START_DAEMON"
		assert is_pid_alive "$(<daemon.pid)"
	done
}

@test "the source and --via commands of a killed sender are terminated" {
	start_background mux vpipe-mux --via 'touch connected; timeout 1h sleep 600; :' \
		x=exec:"$START_DAEMON; timeout 1h sleep 600; :"
	wait_until test -e connected -a -s daemon.pid
	kill_process mux
	wait_until have_all_processes_exited
}

@test "a source gets SIGTERM to clean up, and SIGKILL if it keeps running" {
	echo 'trap ": >cleaned" TERM; touch started; while :; do sleep 0.1; done' >source
	start_background mux vpipe-mux x=exec:'timeout 1h sh source'
	wait_until test -e started
	terminate_process mux 1
	wait_until test -e cleaned
	wait_until have_all_processes_exited
}

@test "terminating one sink command leaves the others running" {
	start_demux '*=exec:timeout 1h cat >"$VPIPE_NAME"'
	start_mux "good=$GATED_SOURCE" \
		bad=exec:'echo x; wait-for-file good; wait-for-file bad; false'
	wait_for_text demux.err 'bad: '
	touch go
	wait_for_both_exits 1
	cmp data good
}

@test "the sink command of a nested receiver never sees end of file" {
	start_demux x=exec:'vpipe-mux | vpipe-demux stdin=exec:"cat >received; touch committed"'
	fail_transfer source
	wait_until have_all_processes_exited
	assert_absent committed
}

@test "a sink process that cannot be signalled does not delay the exit under --replies" {
	require_root "to run the sink as another user"
	chmod 777 .
	PORT=$(reserve_port)
	start_background demux setpriv --bounding-set=-kill vpipe-demux -l "$PORT" \
		x=exec:'setpriv --reuid=65534 sh -c "cat >received; touch committed"'
	start_mux --replies answers x=exec:'cat data; wait-for-file go; false'
	wait_until has_size received 3145728
	touch go
	wait_for_both_exits 1
	assert_absent committed
}

@test "a failed sink command whose daemon has its output open still sends its replies" {
	start_demux --node far x=exec:'echo output; setsid -f sleep 600; false'
	start_mux --replies answers x=data
	assert_both_fail 'x: .*status 1'
	assert_equal "$(<answers/far/x.stdout)" output
	wait_until have_all_processes_exited
}

@test "a burst of failed sink commands leaves no process" {
	mkdir in
	(cd in && seq 100 | split -l 1 -a 2)
	vpipe-mux in/* >saved
	run -1 vpipe-demux '*=exec:setsid -f sleep 600 >&- 2>&-; false' <saved
	assert_equal "$(grep -c 'status 1' <<<"$output")" 100
	wait_until have_all_processes_exited
}
