#!/usr/bin/env bats
# Links that survive the loss of a connection (--resume).

load link

# Puts a one-connection proxy named `proxy` between $PORT and the vpipe-demux, as `ssh -L` would be.
start_proxy() {
	[[ -n ${DEMUX_PORT-} ]] || DEMUX_PORT=$PORT PORT=$(reserve_port)
	start_background proxy socat "TCP-LISTEN:$PORT,bind=127.0.0.1,reuseaddr" \
		"TCP:127.0.0.1:$DEMUX_PORT"
	wait_for_listener proxy "$PORT"
}

@test "without --resume a lost connection fails both ends" {
	start_demux -d out
	start_proxy
	start_mux "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill_process proxy
	assert_both_fail 'x: the link was lost: '
	assert_text mux.err --resume
}

@test "repeated connection loss delivers each byte exactly once, with or without a key" {
	create_key key
	start_demux -k -d out
	vpipe-mux --resume --via "stdbuf -o0 head -c 700K | socat -t 0 - TCP:127.0.0.1:$PORT" \
		plain=data
	cmp data out/plain
	terminate_process demux
	start_demux --key key -d out
	vpipe-mux --resume --key key \
		--via "stdbuf -o0 head -c 700K | socat -t 0 - TCP:127.0.0.1:$PORT" keyed=data
	cmp data out/keyed
	wait_for_exit demux
}

@test "a result that is produced while the link is down is delivered after the resume" {
	start_demux x=exec:'cat >received; wait-for-file go; touch done; exit 5'
	start_proxy
	start_mux --resume=forever x=data
	wait_until cmp -s data received
	kill_process proxy
	touch go
	wait_until test -e 'done'
	start_proxy
	assert_both_fail 'x: .*status 5'
}

@test "both ends fail when the --resume timeout expires" {
	start_demux -d out
	start_proxy
	start_mux --resume=1 "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill_process proxy
	assert_both_fail 'x: .*--resume'
	wait_until have_all_processes_exited
}

@test "a receiver that opens the connection also resumes" {
	PORT=$(reserve_port)
	start_background mux vpipe-mux -l "$PORT" "x=$GATED_SOURCE"
	wait_for_port "$PORT"
	start_proxy
	start_background demux vpipe-demux -c "$PORT" --resume -d out
	wait_until has_size out/x.partial 1
	kill_process proxy
	touch go
	start_proxy
	wait_for_both_exits
	cmp data out/x
}

@test "a connection that times out without closing is replaced" {
	start_demux -d out
	start_proxy
	start_mux --resume --timeout 2 "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	send_signal STOP proxy
	touch go
	start_background second socat "TCP-LISTEN:$PORT,bind=127.0.0.1,reuseaddr,fork" \
		"TCP:127.0.0.1:$DEMUX_PORT"
	wait_for_both_exits
	cmp data out/x
}

@test "after a restart of the peer, byte pipes fail while message pipes and forwarded ports continue" {
	start_service echo EXEC:cat
	start_demux -k -d out "db=connect:$SERVICE_PORT"
	start_forwarder --resume --lines=log log=exec:'seq 3; wait-for-file go; seq 4 6' \
		"bytes=$GATED_SOURCE"
	wait_until has_lines out/log 3
	wait_until has_size out/bytes.partial 1
	kill_process demux
	touch go
	start_demux -k -d out "db=connect:$SERVICE_PORT"
	wait_for_text out/log 6
	assert_equal "$(sort -u out/log | xargs)" '1 2 3 4 5 6'
	assert_equal "$(echo hello | run_client)" hello
	terminate_process mux 1
	assert_text mux.err 'bytes: .*restarted'
	assert_absent out/bytes
}

@test "each reconnection repeats the DNS lookup" {
	start_demux -d out
	DEMUX_PORT=$PORT PORT=$(reserve_port)
	start_proxy
	echo 127.0.0.1 >dns
	start_background mux run_with_fault dns vpipe-mux --resume -c "far.test:$PORT" \
		"x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	echo 127.0.0.2 >dns
	start_background moved socat "TCP-LISTEN:$PORT,bind=127.0.0.2" "TCP:127.0.0.1:$DEMUX_PORT"
	kill_process proxy
	touch go
	wait_for_both_exits
	cmp data out/x
}

@test "a replayed resume handshake cannot hijack the link" {
	start_demux -d out
	start_proxy
	start_mux -v --resume "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill_process proxy
	start_background recorder socat -r recording "TCP-LISTEN:$PORT,bind=127.0.0.1,reuseaddr" \
		"TCP:127.0.0.1:$DEMUX_PORT"
	wait_until has_size recording 200
	wait_for_text mux.err 'reconnected'
	socat -t 1 - "TCP:127.0.0.1:$DEMUX_PORT" <recording >/dev/null || true
	touch go
	wait_for_both_exits
	cmp data out/x
}

@test "a receiver whose resume timeout expired does not accept the same messages again" {
	mkfifo late
	start_background demux vpipe-demux -k -l ./socket --timeout 2s log=late mark=mark
	start_background mux vpipe-mux -c ./socket --resume=1s -L \
		log=exec:'echo one; touch written; wait-for-file go' \
		mark=exec:'wait-for-file written; echo'
	wait_until test -s mark
	send_signal STOP mux
	wait_for_text demux.err 'timed out after .* \(--resume\)'
	start_background reader cat <>late
	wait_for_text demux.err '^vpipe-demux: log: '
	send_signal CONT mux
	touch go
	wait_for_exit mux 1
	wait_for_text reader.out one
	assert_equal "$(<reader.out)" one
}
