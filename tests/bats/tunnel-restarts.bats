#!/usr/bin/env bats
# A --via tunnel across lost connections and restarts of either end. VPIPE_SSH_KILLS sets how many
# ssh processes the first test kills.

load tunnel

# start_tunnel PROGRAM REMOTE_COMMAND ARGUMENT...: starts the process `near`. The pid of each --via
# command is appended to the file `dialed`.
start_tunnel() {
	start_background near "$1" --resume=forever --via "echo \$\$ >>dialed; exec $2" "${@:3}"
}

kill_via_command() { kill -s KILL "$(tail -n 1 dialed)"; }

@test "a forward and a reverse port survive killed ssh processes and a restart of each end" {
	local kill_count=${VPIPE_SSH_KILLS:-3} far_pid signal i
	start_sshd
	start_servers
	local tunnel=(vpipe-mux "ssh far vpipe-demux ${FAR_OPERANDS[*]}" "${NEAR_OPERANDS[@]}")
	start_tunnel "${tunnel[@]}"
	wait_for_both_ports
	open_both_connections
	for ((i = 1; i <= kill_count; i++)); do
		kill_via_command
		assert_echo forward "$i"
		assert_echo reverse "$i"
	done
	has_lines dialed $((kill_count + 1))
	assert_equal "$(<forward.out)" "$(echo far && seq "$kill_count")"
	assert_equal "$(<reverse.out)" "$(echo near && seq "$kill_count")"

	for signal in KILL TERM; do
		kill -s "$signal" "$(get_listener_pid "$REVERSE_PORT")"
		assert_reset forward reverse
		wait_for_both_ports
		open_both_connections
	done

	far_pid=$(get_listener_pid "$REVERSE_PORT")
	kill_process near
	start_tunnel "${tunnel[@]}"
	assert_reset forward reverse
	wait_for_both_ports
	wait_until not is_pid_alive "$far_pid"

	open_both_connections
	terminate_process near
	assert_reset forward reverse
	assert_no_process_left sshd
}

@test "a remote vpipe-mux with listen: is run again after SIGTERM" {
	start_servers
	local tunnel=(vpipe-demux "vpipe-mux --stdio pg=listen:$REVERSE_PORT"
		"pg=connect:$NEAR_SERVER_PORT")
	start_tunnel "${tunnel[@]}"
	wait_for_port "$REVERSE_PORT"
	open_connection reverse "$REVERSE_PORT"
	kill -s TERM "$(get_listener_pid "$REVERSE_PORT")"
	assert_reset reverse
	wait_until is_forwarded_to "$REVERSE_PORT" near
	terminate_process near
	assert_no_process_left
}

# A --via command that shares no process with the remote program, as with ssh.
start_remote_shell() {
	PORT=$(reserve_port)
	printf '#!/bin/sh\nexec %s\n' "$*" >remote
	chmod +x remote
	start_background remote-shell socat "TCP-LISTEN:$PORT,bind=127.0.0.1,fork,reuseaddr" \
		EXEC:./remote,nofork
	wait_for_port "$PORT"
	VIA="socat - TCP:127.0.0.1:$PORT"
}

@test "a remote vpipe-mux hands over before it binds, and yields to a restarted client" {
	start_servers
	start_remote_shell vpipe-mux --stdio "pg=listen:$REVERSE_PORT"
	start_tunnel vpipe-demux "$VIA" "pg=connect:$NEAR_SERVER_PORT"
	wait_for_port "$REVERSE_PORT"
	open_connection reverse "$REVERSE_PORT"
	kill_via_command
	assert_echo reverse resumed
	kill_process near
	start_tunnel vpipe-demux "$VIA" "pg=connect:$NEAR_SERVER_PORT"
	assert_reset reverse
	wait_until is_forwarded_to "$REVERSE_PORT" near
	terminate_process near
	assert_no_process_left remote-shell
}

@test "a remote chan-relay hands over before it binds, and yields to a restarted client" {
	local relay_port
	relay_port=$(reserve_port)
	start_servers
	start_remote_shell chan-relay --stdio -l "$relay_port"
	start_tunnel vpipe-mux "$VIA" "${NEAR_OPERANDS[@]}"
	start_background client vpipe-demux -c "$relay_port" --resume=forever "${FAR_OPERANDS[@]}"
	wait_for_both_ports
	open_both_connections
	for i in 1 2; do
		kill_via_command
		assert_echo forward "$i"
		assert_echo reverse "$i"
	done
	kill_process near
	start_tunnel vpipe-mux "$VIA" "${NEAR_OPERANDS[@]}"
	assert_reset forward reverse
	wait_for_both_ports
	terminate_process client
	terminate_process near
	assert_no_process_left remote-shell
}

@test "a restarted client waits until a half-open link has timed out" {
	start_servers
	start_remote_shell vpipe-demux --timeout 2 pg=listen:./socket
	start_tunnel vpipe-mux "$VIA" "${NEAR_OPERANDS[@]}"
	is_socket_forwarded_to() {
		[[ $(timeout 10 socat -t 10 - UNIX:socket </dev/null 2>&1) == "$1" ]]
	}
	wait_until is_socket_forwarded_to near
	send_signal STOP near
	start_background second vpipe-mux --resume --via "$VIA" "pg=connect:$FAR_SERVER_PORT"
	wait_for_text remote-shell.err 'took over .*socket'
	wait_until is_socket_forwarded_to far
}

@test "a live tunnel keeps its port" {
	start_servers
	start_tunnel vpipe-mux "vpipe-demux ${FAR_OPERANDS[*]}" "${NEAR_OPERANDS[@]}"
	wait_for_both_ports
	open_connection reverse "$REVERSE_PORT"
	run -1 vpipe-mux --resume=forever pg=connect:1 \
		--via "vpipe-demux --timeout 2 pg=listen:$REVERSE_PORT"
	assert_line --regexp "cannot listen on .*$REVERSE_PORT: it is in use by process [0-9]+"
	assert_echo reverse alive
	assert_equal "$(wc -l <dialed)" 1
}

@test "a port of an unrelated process is an immediate error" {
	start_servers
	for remote in "vpipe-demux pg=listen:$FAR_SERVER_PORT" "chan-relay --stdio -l $FAR_SERVER_PORT"; do
		run -1 timeout "$WAIT_TIMEOUT_SECONDS" vpipe-mux --resume=forever pg=connect:1 \
			--via "$remote"
		assert_output --partial 'Address already in use'
	done
	is_forwarded_to "$FAR_SERVER_PORT" far
}

@test "another user cannot take over the port of a suspended tunnel" {
	require_root
	require_plain_build
	start_servers
	start_remote_shell vpipe-demux "${FAR_OPERANDS[@]}"
	start_tunnel vpipe-mux "$VIA" "${NEAR_OPERANDS[@]}"
	wait_for_both_ports
	kill_process near
	wait_for_text remote-shell.err 'waiting to resume'
	# The build directory may be closed to other users, so the program is run by its descriptor.
	run -1 vpipe-mux pg=connect:1 --via "setpriv --reuid=65534 --regid=65534 --clear-groups \
		/proc/self/fd/9 pg=listen:$REVERSE_PORT 9<$VPIPE_BUILD/bin/vpipe-demux"
	assert_output --partial 'Address already in use'
	is_listening "$REVERSE_PORT"
}

@test "a restarted client ends a suspended remote program that has no listening port" {
	start_servers
	start_remote_shell vpipe-demux "redis=connect:$FAR_SERVER_PORT"
	start_tunnel vpipe-mux "$VIA" "redis=listen:$FORWARD_PORT"
	wait_until is_forwarded_to "$FORWARD_PORT" far
	kill_process near
	start_tunnel vpipe-mux "$VIA" "redis=listen:$FORWARD_PORT"
	wait_until is_forwarded_to "$FORWARD_PORT" far
	wait_for_text remote-shell.err 'took over the forwarded ports'
	terminate_process near
	assert_no_process_left remote-shell
}

@test "a remote vpipe-mux that hands over runs no source command" {
	start_remote_shell "vpipe-mux --stdio x=exec:'echo >>started; echo one; wait-for-file go'"
	start_tunnel vpipe-demux "$VIA" x=-
	wait_for_text near.out one
	kill_via_command
	wait_for_text near.err reconnected
	touch go
	wait_for_exit near
	assert_equal "$(wc -l <started)" 1
}
