#!/usr/bin/env bats
# connect: operands of vpipe-mux, and listen: operands of vpipe-demux.

load tunnel

start_tcp_relay() {
	PORT=${PORT:-$(reserve_port)}
	start_background relay chan-relay -l "$PORT"
	wait_for_port "$PORT"
}

@test "one keyed link carries a forward port, a reverse port and a file" {
	start_servers
	create_key key
	start_demux --key key "${FAR_OPERANDS[@]}" data=copy
	start_mux --key key --report report "${NEAR_OPERANDS[@]}" data
	wait_for_both_ports
	socat -t 60 - "TCP:127.0.0.1:$REVERSE_PORT" <data >echoed
	cat - data <<<near | cmp - echoed
	wait_for_text report '"name": ?"data"'
	cmp data copy
	open_both_connections
	terminate_process mux
	wait_for_exit demux
	assert_reset forward reverse
}

@test "a name that both ends forward and serve reaches the other end" {
	start_servers
	start_demux "x=listen:$REVERSE_PORT" "*=connect:$FAR_SERVER_PORT"
	wait_for_port "$REVERSE_PORT"
	# Before there is a link, only the program's own pattern matches.
	start_background early bash -c "echo ping | socat -d -d -t 60 - TCP:127.0.0.1:$REVERSE_PORT"
	wait_for_text early.err 'successfully connected'
	start_mux "x=listen:$FORWARD_PORT" "*=connect:$NEAR_SERVER_PORT"
	wait_for_exit early
	assert_equal "$(<early.out)" $'near\nping'
	wait_for_both_ports
}

@test "a sender with only connect: reads no stdin, and an unused tunnel ends with status 0" {
	start_servers
	start_background mux vpipe-mux --trace trace "pg=connect:$NEAR_SERVER_PORT" --via \
		"vpipe-demux -d out ${FAR_OPERANDS[*]}; echo \$? >status" <data
	wait_for_port "$REVERSE_PORT"
	# The port opens before the handshake, and an interrupted handshake is a failure.
	has_both_hellos() { (($(vpipe-dump -qr trace 2>/dev/null | grep -c ' HELLO ') == 2)); }
	wait_until has_both_hellos
	terminate_process mux
	wait_for_text status '^0$'
	assert_equal "$(<mux.err)" ''
	assert_absent out/stdin
}

@test "a receiver with only connect: needs no connection if its sender forwards ports" {
	has_link() { grep -q 'linked to' mux.err && grep -q 'linked to' demux.err; }
	for name in mux demux; do
		start_demux -v x=connect:./server
		start_mux -v x=listen:./port
		wait_until has_link
		terminate_process "$name"
		if [[ $name == mux ]]; then wait_for_exit demux; else wait_for_exit mux 1; fi
	done
	start_demux --only x=connect:./server
	start_mux y=data
	wait_for_exit demux 1
	assert_text demux.err 'x: no pipe with this name was received'
}

@test "a slow lookup of a remote listen: address does not stall the link" {
	start_servers
	start_background mux run_with_fault dns vpipe-mux "${NEAR_OPERANDS[@]}" --via \
		"vpipe-demux redis=connect:$FAR_SERVER_PORT pg=listen:far.test:$REVERSE_PORT"
	wait_until is_forwarded_to "$FORWARD_PORT" far
	echo 127.0.0.1 >new && mv new dns
	wait_for_both_ports
}

@test "a connection that matches no connect: of the sender is reset, and reaches nothing" {
	start_servers
	start_demux "stdout=listen:$REVERSE_PORT"
	start_mux --replies - "pg=connect:$NEAR_SERVER_PORT"
	wait_for_port "$REVERSE_PORT"
	run -1 timeout "$WAIT_TIMEOUT_SECONDS" bash -c "cat </dev/tcp/127.0.0.1/$REVERSE_PORT"
	assert_output --partial reset
	wait_for_text demux.err 'stdout: .* has no connect: operand for this name'
	terminate_process mux
	wait_for_exit demux
}

@test "a connection named stderr is served by the sender's pattern *" {
	start_servers
	start_demux "stderr=listen:$REVERSE_PORT"
	start_mux "*=connect:$NEAR_SERVER_PORT"
	wait_until is_forwarded_to "$REVERSE_PORT" near
}

@test "a half-closed connection does not delay the exit of the end that serves it" {
	start_service silent SYSTEM:'cat >request; touch complete; wait-for-file never'
	REVERSE_PORT=$(reserve_port)
	start_demux "pg=listen:$REVERSE_PORT"
	start_mux "pg=connect:$SERVICE_PORT"
	wait_for_port "$REVERSE_PORT"
	start_background client socat -t 60 - "TCP:127.0.0.1:$REVERSE_PORT" <<<question
	wait_until test -e complete
	terminate_process mux
	wait_for_exit demux
}

@test "a receiver with --keep routes each connection to the sender that serves its name" {
	start_servers
	start_demux -k "a=listen:$FORWARD_PORT" "b1=listen:$REVERSE_PORT"
	start_background first vpipe-mux -c "$PORT" "a=connect:$FAR_SERVER_PORT"
	start_background second vpipe-mux -c "$PORT" "c=connect:1" "b?=connect:$NEAR_SERVER_PORT"
	wait_for_both_ports
	terminate_process first
	is_forwarded_to "$REVERSE_PORT" near
	terminate_process demux
}

@test "a restarted client replaces its suspended link at a listening receiver" {
	start_servers
	start_demux "${FAR_OPERANDS[@]}"
	start_mux --resume=forever "${NEAR_OPERANDS[@]}"
	wait_for_both_ports
	open_both_connections
	kill_process mux
	wait_for_text demux.err 'waiting to resume'
	start_mux --resume=forever "${NEAR_OPERANDS[@]}"
	assert_reset forward reverse
	wait_for_both_ports
	terminate_process mux
	wait_for_exit demux
}

@test "both directions pass through a relay, and return after a restart of each program" {
	start_servers
	start_tcp_relay
	start_mux --resume=forever "${NEAR_OPERANDS[@]}"
	start_background demux vpipe-demux -c "$PORT" --resume=forever "${FAR_OPERANDS[@]}"
	wait_for_both_ports
	open_both_connections
	kill_process mux
	wait_for_text relay.err 'waiting to resume'
	start_mux --resume=forever "${NEAR_OPERANDS[@]}"
	assert_reset forward reverse
	wait_for_both_ports

	open_both_connections
	terminate_process relay
	start_tcp_relay
	assert_reset forward reverse
	wait_for_both_ports
	terminate_process demux
	terminate_process mux
}

@test "behind a relay, the sender's connect: declines files, and listen: subscribes to nothing" {
	start_servers
	start_tcp_relay
	start_mux "*=connect:$NEAR_SERVER_PORT"
	start_background demux vpipe-demux -c "$PORT" "pg=listen:$REVERSE_PORT"
	wait_until is_forwarded_to "$REVERSE_PORT" near
	start_background collector vpipe-demux -c "$PORT" -d out
	vpipe-mux -c "$PORT" one=data two=data
	wait_for_exit collector
	cmp data out/two
	terminate_process mux
	terminate_process demux
	assert_equal "$(cat mux.out demux.out)" ''
}

@test "a one-way link is refused" {
	run -2 vpipe-mux pg=connect:1
	assert_output --partial 'connect: requires a two-way link'
	vpipe-mux data >saved
	run -1 vpipe-demux "pg=listen:$(reserve_port)" -d out <saved
	assert_output --partial 'listen: requires a two-way link'
	assert_absent out/data
}

@test "invalid reverse operands are usage errors" {
	run -2 vpipe-mux --via false pg=connect:1 pg=connect:2
	assert_output --partial 'two connect: operands are named pg'
	run -2 vpipe-demux --via false pg=listen:1 pg=listen:2
	assert_output --partial 'two listen: operands are named pg'
	run -2 vpipe-demux --via false listen:1
	assert_output --partial 'needs a name'
	run -2 vpipe-mux --via false {1..300}x=connect:1
	assert_output --partial 'exceed 1023 bytes'
	touch x=connect:22
	run -2 vpipe-mux --via false x=connect:22
	assert_output --partial 'an existing file'
}
