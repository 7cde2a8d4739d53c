#!/usr/bin/env bats
# Without --key or --no-key, a link on loopback is for the same user and root only.

load link

OTHER_UID=54321
THIRD_UID=54322

# run_as_user UID PROGRAM...: PROGRAM keeps access to the programs and test files, which root owns.
run_as_user() {
	run_program setpriv --reuid="$1" --regid="$1" --clear-groups --inh-caps=+dac_override \
		--ambient-caps=+dac_override "${@:2}"
}

require_other_users() {
	run_as_user "$OTHER_UID" true 2>/dev/null ||
		skip "needs root, to run programs as other users"
	PORT=$(reserve_port)
}

# start_demux_as_user UID ARGUMENT...: like start_demux.
start_demux_as_user() {
	start_background demux run_as_user "$1" vpipe-demux -l "$PORT" "${@:2}"
	wait_for_port "$PORT"
}

# Prints the forms of loopback that this machine has.
list_loopback_hosts() {
	echo 127.0.0.1
	[[ -z $(ip -6 address show dev lo) ]] || printf '%s\n' '[::1]' '[::ffff:127.0.0.1]'
}

@test "root's listener refuses another user, names the uid, and still serves root" {
	require_other_users
	start_demux job=exec:sh
	local host
	while read -r host; do
		run -1 run_as_user "$OTHER_UID" \
			vpipe-mux -c "$host:$PORT" job=exec:'echo touch intruded'
		assert_output --regexp \
			"refused: the client has uid $OTHER_UID.*--key FILE.*--no-key"
	done < <(list_loopback_hosts)
	assert_text demux.err "the client has uid $OTHER_UID"
	vpipe-mux -c "$PORT" job=exec:'echo touch served'
	wait_for_exit demux
	assert [ -e served ]
	assert_absent intruded
}

@test "a user's listener admits that user and root, and no third user" {
	require_other_users
	start_demux_as_user "$OTHER_UID" -k -a -d out
	local host
	while read -r host; do
		run_as_user "$OTHER_UID" vpipe-mux -c "$host:$PORT" data=exec:'echo owner'
	done < <(list_loopback_hosts)
	vpipe-mux --no-key -c "$PORT" data=exec:'echo root'
	run -1 run_as_user "$THIRD_UID" vpipe-mux --no-key -c "$PORT" data=exec:'echo third'
	assert_output --partial "the client has uid $THIRD_UID"
	assert_equal "$(uniq out/data)" $'owner\nroot'
}

@test "--key or --no-key admits another user" {
	require_other_users
	create_key key
	for option in --no-key --key=key; do
		start_demux "$option" -f data=received
		run_as_user "$OTHER_UID" vpipe-mux "$option" -c "$PORT" data
		wait_for_exit demux
		cmp data received
	done
}

@test "a client that closes its socket before it is accepted is not treated as root" {
	require_other_users
	vpipe-mux job=exec:'echo touch intruded' >stream
	start_demux job=exec:sh
	send_signal STOP demux
	run_as_user "$OTHER_UID" socat -u OPEN:stream "TCP:127.0.0.1:$PORT"
	wait_until has_closed_client
	send_signal CONT demux
	wait_for_text demux.err 'the uid of the client is unknown'
	assert_absent intruded
}

# Whether a client of $PORT has reached the state in which the kernel no longer records its uid.
has_closed_client() { [[ -n $(ss -Htn state fin-wait-2 "dport = :$PORT") ]]; }

@test "a one-way stream from the same user is admitted while its socket is half closed" {
	vpipe-mux small=exec:'echo content' >stream
	start_demux -d out
	send_signal STOP demux
	start_background client socat -t 60 - "TCP:127.0.0.1:$PORT" <stream
	wait_until has_closed_client
	send_signal CONT demux
	wait_for_exit demux
	assert_equal "$(<out/small)" content
}

@test "a listening sender sends no data to another user" {
	require_other_users
	start_background mux vpipe-mux -l "$PORT" data
	wait_for_port "$PORT"
	run -1 run_as_user "$OTHER_UID" vpipe-demux -c "$PORT" data=stolen
	assert_output --partial "the client has uid $OTHER_UID"
	assert_absent stolen
	vpipe-demux -c "$PORT" | cmp - data
	wait_for_exit mux
}

@test "a relay refuses the links and status queries of another user" {
	require_other_users
	start_background relay chan-relay -l "$PORT"
	wait_for_port "$PORT"
	run -1 run_as_user "$OTHER_UID" vpipe-mux -c "$PORT" data
	assert_output --partial "the client has uid $OTHER_UID"
	run -1 run_as_user "$OTHER_UID" chan-relay --status "$PORT"
	assert_output --partial "the client has uid $OTHER_UID"
	chan-relay --status "$PORT"
}

@test "a client sends nothing to another user's listener, accepted or not" {
	require_other_users
	start_background impostor run_as_user "$OTHER_UID" socat -u \
		"TCP-LISTEN:$PORT,bind=127.0.0.1,fork" OPEN:captured,creat,append
	wait_for_port "$PORT"
	for listener_signal in STOP CONT; do
		send_signal "$listener_signal" impostor
		for host in 127.0.0.1 0.0.0.0; do
			run -1 timeout 10 vpipe-mux -c "$host:$PORT" --resume data
			assert_output --regexp \
				"the listener has uid $OTHER_UID.*--key FILE.*--no-key"
		done
	done
	wait_until [ -e captured ]
	assert [ ! -s captured ]
}

@test "a client refuses another user's listener by every form of address, unless --no-key" {
	require_other_users
	start_demux_as_user "$OTHER_UID" -k -f -d out
	start_background unix run_as_user "$OTHER_UID" vpipe-demux -l ./socket -d out
	wait_until [ -S socket ]
	for address in ./socket $(list_loopback_hosts | sed "s/\$/:$PORT/"); do
		run -1 timeout 10 vpipe-mux -c "$address" data
		assert_output --partial "the listener has uid $OTHER_UID"
		assert_absent out/data
		vpipe-mux --no-key -c "$address" data
		rm out/data
	done
}

@test "a client trusts root's listener, even before that accepts the connection" {
	require_other_users
	start_demux --no-key -d out
	send_signal STOP demux
	start_background mux run_as_user "$OTHER_UID" vpipe-mux -c "$PORT" data
	wait_until has_unread_handshake
	send_signal CONT demux
	wait_for_both_exits
	cmp data out/data
	assert [ ! -s mux.err ]
}

has_unread_handshake() { ss -Htn state established "sport = :$PORT" | grep -q '^[1-9]'; }

@test "a resumable link waits while another user has its port" {
	require_other_users
	start_demux -d out
	start_mux --resume -L log=exec:'echo first; wait-for-file go; echo second'
	wait_for_text out/log first
	kill_process demux
	start_background impostor run_as_user "$OTHER_UID" vpipe-demux --no-key -l "$PORT" -d stolen
	wait_for_text mux.err "the listener has uid $OTHER_UID.*trying again"
	kill_process impostor
	start_demux -d again
	touch go
	wait_for_both_exits
	assert_text again/log second
	assert_absent stolen/log
}

@test "a link through ssh -L counts as the user who logged in" {
	start_sshd
	start_demux -d out
	local forwarded_port
	forwarded_port=$(reserve_port)
	start_background tunnel ssh -N -L "127.0.0.1:$forwarded_port:127.0.0.1:$PORT" far
	wait_for_port "$forwarded_port"
	vpipe-mux -c "$forwarded_port" data
	wait_for_exit demux
	cmp data out/data
}
