#!/usr/bin/env bats
# --rate on links. tests/sim/link_rate_limit.c checks its accuracy and its bursts.

load link
load relays

# assert_takes_at_least MILLISECONDS COMMAND...: a loaded machine can only make COMMAND slower.
assert_takes_at_least() {
	local start_ms elapsed_ms
	start_ms=$(get_time_ms)
	"${@:2}"
	elapsed_ms=$(($(get_time_ms) - start_ms))
	((elapsed_ms >= $1)) || fail "took $elapsed_ms ms, expected at least $1"
}

@test "--rate paces a one-way link, and a two-way link with a key" {
	assert_takes_at_least 400 run_program vpipe-mux --rate 6M data >stream
	vpipe-demux data=- <stream | cmp - data
	create_key key
	start_demux --key key -d out
	assert_takes_at_least 400 run_program vpipe-mux --key key --rate 6M -c "$PORT" data
	cmp data out/data
}

@test "--rate of vpipe-demux paces what a forwarded server sends" {
	start_service server 'SYSTEM:cat data'
	start_demux --rate 6M "db=connect:127.0.0.1:$SERVICE_PORT"
	start_forwarder
	assert_takes_at_least 400 run_client </dev/null >received
	cmp data received
}

@test "--rate of a relay covers all its links together" {
	start_relay a --rate 18M
	for name in one two three; do start_subscriber "$name" a -d "$name"; done
	wait_for_links a holder 3
	assert_takes_at_least 400 run_program vpipe-mux -c ./a.sock --expect 3 data
	for name in one two three; do cmp data "$name/data"; done
}

@test "SIGUSR1 names --rate, and SIGTERM does not wait for queued data" {
	start_relay a --rate 200
	start_subscriber subscriber a -d out
	start_background mux vpipe-mux -c ./a.sock data
	wait_until has_size out/data.partial 1
	wait_until status_line_matches a '^chan-relay: .*waiting for the rate limit \(--rate\)$'
	start_background direct vpipe-mux --rate 200 data --via 'vpipe-demux -d copy'
	wait_until has_size copy/data.partial 1
	wait_until status_line_matches direct 'waiting for the rate limit \(--rate\)$'
	terminate_process direct 1
}

@test "SIGTERM does not wait for queued messages, and the receiver keeps only complete ones" {
	seq 100000 >lines
	start_background mux vpipe-mux -L --rate 200 lines --via 'vpipe-demux lines=received'
	wait_until has_lines received 1
	terminate_process mux 1
	assert_equal "$(<received)" "$(head -n "$(wc -l <received)" lines)"
}
