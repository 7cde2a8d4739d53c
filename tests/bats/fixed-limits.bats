#!/usr/bin/env bats
# The fixed limits of vpipe(7): input at a limit is accepted, and input beyond it is rejected, in
# bounded memory and time.

load link

start_demux_with_rlimits() { # MEGABYTES
	start_background demux run_with_rlimits "$1" vpipe-demux -k -l ./socket -d out
	wait_for_socket demux
}

# open_connections COUNT: opens COUNT connections, and writes a copy of stdin to each.
open_connections() {
	start_background clients open-connections ./socket "$1"
	wait_for_text clients.out 'done'
}

@test "a name of 255 bytes is accepted, and one of 256 bytes is rejected" {
	name=$(printf 'n%.0s' {1..255})
	vpipe-mux --node "$name" "$name=data" | run_with_rlimits 64 vpipe-demux --by-node -d out
	cmp data "out/$name/$name"
	for excess in "x$name=data" "--node=x$name"; do
		run -2 vpipe-mux --via 'touch connected' "$excess"
		assert_output --partial '255 bytes'
	done
	assert_absent connected
}

@test "a frame that is too large, or would inflate too far, is refused" {
	for excess in frame inflated bomb; do
		run -1 run_with_rlimits 48 vpipe-demux -d out < <(forge-stream node x "$excess")
		assert_line --regexp 'x: .*(damaged|invalid DATA frame)'
		assert_absent out/x
	done
}

@test "an unterminated message, or one with a length of 4G, is rejected at the spool limit" {
	run -1 run_with_rlimits 128 vpipe-mux -L --via 'vpipe-demux --spool 8M x=out' x=/dev/zero
	assert_line --regexp '^vpipe-mux: x: .*--spool'
	run -1 run_with_rlimits 128 vpipe-mux --framed --via 'vpipe-demux --spool 8M x=out' \
		x=exec:'printf "\377\377\377\377"; cat /dev/zero'
	assert_line --regexp '^vpipe-mux: x: .*--spool'
	refute test -s out
}

@test "a link supports 131,072 open pipes, and fails at twice that number" {
	require_plain_build
	flood-opens 131072 >flood
	run -1 run_with_rlimits 192 sh -c 'vpipe-demux -d out <flood >/dev/null'
	assert_output --regexp '^vpipe-demux: stdin: [a-z :]*the input ended$'
	flood-opens 262145 >flood
	run -1 run_with_rlimits 384 sh -c 'vpipe-demux -d out <flood >/dev/null'
	assert_line --partial 'more than 131072 pipes open'
}

@test "a listener accepts 4,096 senders, and rejects the next with the reason" {
	(($(ulimit -Hn) > 4200)) || skip "needs more descriptors"
	start_demux_with_rlimits 64
	open_connections 4100 < <(flood-opens 0)
	wait_for_text demux.err 'limit of 4096 links'
	run -1 vpipe-mux -c ./socket data
	assert_output --partial 'reached its limit of 4096 links'
	terminate_process clients 143
	wait_until vpipe-mux -c ./socket data
	cmp data out/data
}

@test "connections with an incomplete handshake use bounded memory, and are evicted" {
	start_demux_with_rlimits 64
	for handshake_command in true 'forge-stream node x hello'; do
		open_connections 400 < <($handshake_command)
		vpipe-mux -c ./socket -L x=/dev/null
		assert [ "$(find "/proc/$(get_pid demux)/fd" -lname 'socket:*' | wc -l)" -lt 270 ]
		terminate_process clients 143
	done
	terminate_process demux
}

@test "maximum size options do not preallocate memory" {
	local sizes='--memory 1000T --window 1000T,4000000000 --queue 1000T --portion 1000T --spool 1000T'
	# shellcheck disable=SC2086
	run_with_rlimits 128 vpipe-mux $sizes --via "vpipe-demux $sizes --whole -d out" data
	cmp data out/data
}
