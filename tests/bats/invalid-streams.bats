#!/usr/bin/env bats
# Input streams that are truncated, corrupt, empty or in another format.

load link

@test "empty input, text and random data are each rejected" {
	run -1 vpipe-demux -d out </dev/null
	assert_output --partial empty
	run -1 vpipe-demux -d out < <(printf 'sh: vpipe-mux: not found\033[2J\n')
	assert_output --regexp 'not a vpipe stream.*not found\\033'
	run -1 vpipe-demux -d out </dev/zero
	assert_output --partial 'not a vpipe stream'
	run -1 vpipe-demux -d out <data
	assert_absent out/stdin
}

# assert_each_edit_fails EDIT STEP: applies EDIT at every STEPth byte of a saved stream. vpipe-demux
# must exit 1 with a message, and every file that has its final name must be complete.
assert_each_edit_fails() {
	seq 30 >a
	seq 20 >b
	vpipe-mux --node n a b >saved
	# shellcheck disable=SC2016
	bash -ec "$(declare -f flip_byte truncate_at)"'
		for ((offset = 0, size = $(stat -c %s saved); offset < size; offset += $2)); do
			cp saved edited
			$1 edited $offset
			vpipe-demux -d out$offset <edited 2>errors && exit 1 ||
				[[ $? == 1 && -s errors ]] ||
				{ echo "at $offset: $(<errors)"; exit 1; }
			for name in a b; do
				[[ ! -e out$offset/$name ]] || cmp $name out$offset/$name
			done
		done' - "$@"
}

truncate_at() { truncate -s "$2" "$1"; }

@test "a stream that is truncated at any offset fails" {
	assert_each_edit_fails truncate_at "$(is_sanitized && echo 31 || echo 7)"
}

@test "a stream with a flipped bit at any offset fails" {
	assert_each_edit_fails flip_byte "$(is_sanitized && echo 37 || echo 11)"
}

@test "the error for a truncated stream names the incomplete pipe" {
	vpipe-mux first=data second=data >saved
	truncate -s 5M saved
	run -1 vpipe-demux -d out <saved
	assert_output --regexp 'second: .*truncated'
	cmp data out/first
	assert_absent out/second
}

@test "corruption fails one byte pipe, writes nothing after the gap, and does not affect the next pipe" {
	vpipe-mux first=data second=data >saved
	flip_byte saved 2000000
	run -1 sh -c 'vpipe-demux first=- second=out <saved >received'
	assert_output --regexp 'first: .*damaged'
	cmp received <(head -c "$(stat -c %s received)" data)
	refute has_size received 2000000
	cmp data out
}

@test "corruption in a message pipe is reported, and no partial message is written" {
	seq 1000000 1500000 >numbers
	vpipe-mux -L numbers >saved
	flip_byte saved 2000000
	run -1 vpipe-demux numbers=out <saved
	assert_output --regexp 'numbers: .*gap'
	sort -cu out
	refute grep -qvx '1[0-9]\{6\}' out
}

@test "bytes that are lost inside the last frame do not stall a two-way link" {
	create_key key
	head -c 12000 data >small
	local lossy='{ dd bs=1 count=2000; dd bs=1 count=8000 of=/dev/null; cat; } 2>/dev/null'
	for key in --no-key --key=key; do
		run -1 timeout 20 \
			vpipe-mux "$key" --via "$lossy | vpipe-demux $key --timeout 1 -d out" small
		assert_line --regexp '^vpipe-demux: small: '
		assert_absent out/small
	done
}

@test "frames nested in the payload of a corrupt stream are not parsed as frames of the stream" {
	vpipe-mux --portion 4K inner=data >nested
	vpipe-mux nested after=data >saved
	flip_byte saved 1000
	run -1 vpipe-demux -d out <saved
	assert_absent out/inner
	assert_absent out/nested
	cmp data out/after
}

@test "concatenated saved streams are all delivered" {
	vpipe-mux a=data >saved
	vpipe-mux b=data >>saved
	vpipe-demux -d out <saved
	cmp data out/a
	cmp data out/b
}

@test "names from a malicious sender cannot escape -d or inject terminal control sequences" {
	mkdir -p deep/out
	for name in ../escape "$PWD/escape" .. . '' a/b; do
		forge-stream node "$name" >saved
		run -1 vpipe-demux -f -d deep/out <saved
		assert_output --partial 'a name '
		forge-stream "$name" name >saved
		run -1 vpipe-demux -f --by-node -d deep/out <saved
	done
	assert_files . data deep deep/out saved
	forge-stream $'\033[2J' $'\033]0;title\a' >saved
	run -1 vpipe-demux -v other=out <saved
	assert_output --partial '\033]0;title\a'
	refute_output --partial $'\033'
	forge-stream node good | vpipe-demux -d deep/out
	assert_files deep/out good
}

@test "invalid and idle connections to a listener do not block a valid sender" {
	start_demux -k -d out
	start_background silent socat -u "TCP:127.0.0.1:$PORT" -
	start_background slow socat -u SYSTEM:'printf GE; exec sleep 600' "TCP:127.0.0.1:$PORT"
	socat -u OPEN:data "TCP:127.0.0.1:$PORT" 2>/dev/null || true
	vpipe-mux -c "$PORT" --timeout 10 data
	cmp data out/data
	assert is_running silent
}

@test "a port scan does not consume a listener's single link" {
	start_demux -d out
	socat -u /dev/null "TCP:127.0.0.1:$PORT"
	start_mux data
	wait_for_both_exits
}

@test "a peer with another protocol or the wrong role gets a specific error" {
	run -1 vpipe-mux --via no-such-program data
	assert_output --partial 'not found'
	run -1 vpipe-mux --via cat data
	assert_output --partial echoes
	run -1 vpipe-mux --via 'vpipe-mux --stdio data' data
	assert_output --partial 'both peers are senders'
	run -1 vpipe-demux --via 'vpipe-demux --stdio -d out'
	assert_output --partial 'both peers are receivers'
}
