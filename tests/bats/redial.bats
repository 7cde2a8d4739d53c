#!/usr/bin/env bats
# Unattended links: failed dials, refused logins, dead or stopped peers, and what is reported.
# shellcheck disable=SC2016 # commands expand their own variables

load link
load relays

@test "with --resume a first dial that fails is retried, also beyond --timeout" {
	vpipe-mux --resume --via 'echo >>attempts; [ $(wc -l <attempts) -gt 3 ] || exit 255
		exec vpipe-demux -d out' data
	cmp data out/data
	run -1 vpipe-mux --resume=0.6 --timeout 0.2 -c ./missing data
	assert_output --partial '(--resume)'
}

@test "a --via command that is missing or has a usage error is not retried" {
	run -1 timeout 20 vpipe-mux --resume=forever --via 'no-such-command' data
	assert_output --partial 'status 127'
	run -1 timeout 20 vpipe-mux --resume=forever --via 'vpipe-demux --no-such-option' data
	assert_output --partial 'status 2'
}

@test "a refused login delays the next attempt, and the notice names the host" {
	start_sshd
	start_background mux vpipe-mux --resume=forever data \
		--via 'echo >>attempts; ssh -o BatchMode=yes -o PubkeyAuthentication=no bak true'
	wait_for_text mux.err 'bak over --via: the login was refused; next attempt in 15s'
	terminate_process mux 1
	assert_equal "$(wc -l <attempts)" 2
	assert_equal "$(grep -c 'Permission denied' mux.err)" 2
}

@test "a live sender takes over the sink of a suspended pipe with the same name" {
	start_demux -k -d out
	start_mux --resume=forever "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill_process mux
	wait_for_text demux.err 'waiting to resume'
	echo new | vpipe-mux -c "$PORT" x=-
	assert_equal "$(<out/x)" new
	assert_text demux.err 'x: .*the name was sent again'
}

@test "a live sender also takes over from one that is suspended at a relay" {
	start_relay a
	start_subscriber sink a -k -d out
	start_background mux vpipe-mux -c ./a.sock --resume=forever "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill_process mux
	wait_for_text a.err 'waiting to resume'
	echo new | vpipe-mux -c ./a.sock x=-
	assert_equal "$(<out/x)" new
	assert_text sink.err 'x: .*the name was sent again'
}

@test "a sender that is terminated together with its ssh leaves no remote process" {
	start_sshd
	# The sender redials for only 5 seconds, so it uses a login that is already complete.
	start_background master ssh -M -N -S control bak
	wait_until ssh -q -S control -O check bak
	start_background mux vpipe-mux --resume=forever "x=$GATED_SOURCE" --via 'echo $$ >>connected
		exec ssh -S control bak "echo \$\$ >>remote; exec vpipe-demux -d out 2>>demux.err"'
	wait_until has_size out/x.partial 1
	# As for a process group, both get the signal before either can react.
	send_signal STOP mux
	kill -s TERM "$(<connected)" "$(get_pid mux)"
	wait_for_text demux.err 'waiting to resume'
	send_signal CONT mux
	wait_for_exit mux 1
	local pid
	while read -r pid; do
		wait_until not is_pid_alive "$pid"
	done <remote
}

@test "SIGHUP to a resumable sender also ends its remote process, except under nohup" {
	start_sshd
	local via='ssh bak "echo \$\$ >remote; exec vpipe-demux -d out"'
	start_background mux vpipe-mux --resume=forever "x=$GATED_SOURCE" --via "$via"
	wait_until has_size out/x.partial 1
	send_signal HUP mux
	wait_for_exit mux 1
	wait_until not is_pid_alive "$(<remote)"

	start_background mux nohup vpipe-mux --resume=forever "x=$GATED_SOURCE" --via "$via"
	wait_until has_size out/x.partial 1
	send_signal HUP mux
	touch go
	wait_for_exit mux
	cmp data out/x
}

@test "an interrupted sender does not wait for a dead subscriber behind a relay" {
	start_relay a
	start_subscriber sink a --resume=forever -d out
	start_background mux vpipe-mux -c ./a.sock "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill_process sink
	terminate_process mux 1
}

@test "a sender that is stopped together with its ssh continues after --timeout" {
	start_sshd
	# The timeout also limits the ssh login.
	start_background mux vpipe-mux --timeout 4 "x=$GATED_SOURCE" \
		--via 'echo $$ >connected; exec ssh bak vpipe-demux -d out'
	wait_until has_size out/x.partial 1
	send_signal STOP mux
	kill -s STOP "$(<connected)"
	sleep 4.2 # the timeout has to expire
	send_signal CONT mux
	touch go
	kill -s CONT "$(<connected)"
	wait_for_exit mux
	cmp data out/x
}

@test "a resumable sender that was stopped beyond the remote --timeout reconnects at once" {
	start_sshd
	start_background mux vpipe-mux --resume --timeout 10m "x=$GATED_SOURCE" \
		--via 'ssh bak vpipe-demux --timeout 2 -d out'
	wait_until has_size out/x.partial 1
	send_signal STOP mux
	wait_for_text mux.err 'timed out after 2s .*waiting to resume'
	touch go
	send_signal CONT mux
	wait_for_exit mux
	cmp data out/x
}

@test "the status of an idle tunnel names the host that cannot be reached" {
	start_background mux vpipe-mux --resume=forever x=listen:./port -c ./missing
	wait_for_text mux.err 'trying again'
	wait_until status_line_matches mux 'waiting for a response from ./missing$'
}

@test "the status of a pipe to a dead host has no rate, and names the host" {
	start_demux -d out
	start_mux --resume=forever "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill_process demux
	wait_until status_line_matches mux "x: [^/]*waiting for a response from .*:$PORT$"
}
