#!/usr/bin/env bats
# The inputs and outputs of vpipe-dump: third-party captures, saved streams, invalid input, and
# files.

load helpers
load dump

CAPTURES=${VPIPE_CAPTURES:-$ROOT/../shared/captures}
SAMPLE_CAPTURE=$ROOT/tests/golden/1/specimens.pcap

has_open_file() { [[ -n $(find "/proc/$(get_pid "$1")/fd" -lname "*/$2") ]]; } # NAME FILE
has_frames() { # STREAM MIN_COUNT TYPE
	(($(vpipe-dump -r "$1" 2>/dev/null | grep -c "^$3 ") >= $2))
}

@test "public captures yield tshark's packet counts, and no vpipe frame" {
	[[ -e $CAPTURES/SOURCES.md ]] || skip "no public captures in $CAPTURES"
	local file packets tcp udp connections tcp_anomalies count=0
	while IFS='|' read -r _ file _ _ _ _ packets tcp udp connections tcp_anomalies _; do
		file=$CAPTURES/${file// /}
		assert_summary "$file" '.frames == 0 and .pipes == []'
		run -0 vpipe-dump -q -r "$file"
		assert_output ''
		assert_summary "$file" \
			"[.packets, .tcp_segments, .udp_datagrams, .tcp_connections] ==
			[$packets, $tcp, $udp, $connections] and
			[.tcp_repeats, 0, .tcp_holes] == [${tcp_anomalies//\//,}]"
		count=$((count + 1))
	done < <(grep -E '^\| [^ ]+\.pcap(ng)? \|' "$CAPTURES/SOURCES.md")
	((count >= 13))
}

@test "truncated input and invalid input get different errors" {
	for size in 10 30 50; do
		run -1 vpipe-dump < <(head -c $size "$SAMPLE_CAPTURE")
		assert_output --partial 'stdin: the file is truncated'
	done
	{ head -c 24 "$SAMPLE_CAPTURE" &&
		print_hex_bytes 00000000 00000000 7f7f7f7f 7f7f7f7f 00; } >invalid.pcap
	run -1 vpipe-dump -r invalid.pcap
	assert_output --partial 'invalid.pcap: the file is invalid after 0 packets'

	seq 5000 | vpipe-mux >stream
	run -1 vpipe-dump < <(head -c 9000 stream)
	assert_line --regexp '^DATA stdin offset=[0-9]+ length=[0-9]+ cut'
	assert_line --partial 'the stream is truncated inside a frame'
	run -1 vpipe-dump < <(head -c -38 stream)
	assert_line --partial 'the stream is truncated: no BYE frame'
	sed 's/^2500$/2501/' stream >damaged
	run -1 vpipe-dump -r damaged --summary
	assert_line --regexp '^stdin .* failed.*: the stream is damaged'
}

@test "invalid input files, invalid options and write errors each get an error message" {
	run -1 vpipe-dump </dev/null
	assert_output 'vpipe-dump: stdin: the input is empty'
	run -1 vpipe-dump -r /dev/zero
	assert_output --partial 'the input is not pcap, pcapng or a saved stream'
	run -1 vpipe-dump -r missing
	assert_output --partial 'missing: No such file'
	run -1 vpipe-dump -r .
	assert_output --partial 'Is a directory'
	run -2 vpipe-dump -r "$SAMPLE_CAPTURE" port banana
	assert_output --partial 'filter "port banana"'
	run -2 vpipe-dump -r "$SAMPLE_CAPTURE" -i lo
	run -2 vpipe-dump -r "$SAMPLE_CAPTURE" -c 0
	run -1 sh -c "vpipe-dump -r '$SAMPLE_CAPTURE' >/dev/full"
	assert_output --partial 'cannot write stdout: No space left'
}

@test "frames are printed while the input pipe stays open" {
	mkfifo stream capture
	exec 8<>stream 9<>capture
	start_background raw vpipe-dump -r stream
	start_background packets vpipe-dump -r capture
	echo hello | vpipe-mux >&8
	cat "$SAMPLE_CAPTURE" >&9
	wait_for_text raw.out '^BYE'
	wait_for_text packets.out ' BYE '
	terminate_process raw
	terminate_process packets
}

@test "SIGUSR1 prints progress, and SIGTERM ends the wait for a FIFO's writer" {
	mkfifo capture
	start_background idle vpipe-dump -r capture
	wait_until has_open_file idle capture
	send_signal USR1 idle
	wait_for_text idle.err 'capture so far: packets 0,'
	terminate_process idle
}

@test "SIGTERM before the end of an input file causes exit status 1" {
	flood-capture 1000 >flood.pcap
	mkfifo lines
	exec 8<>lines
	start_background dump sh -c 'exec vpipe-dump -r flood.pcap >lines'
	read -r <&8
	send_signal TERM dump
	start_background reader cat lines
	wait_for_exit dump 1
	assert_text dump.err 'flood.pcap: interrupted before end of file'
	exec 8>&-
}

@test "memory stays below the documented bound when every limit is exceeded" {
	require_plain_build
	run -0 bash -c \
		'ulimit -v 200000; flood-capture 17000 | vpipe-dump -q --summary | sed -n 1,2p'
	assert_line --partial 'pipes are omitted: the summary is limited to 32768'
}

@test "a banner is printed as JUNK, -x dumps hex, and -c and a filter limit the output" {
	{ echo 'Welcome!' && echo hello | vpipe-mux && echo again | vpipe-mux; } >stream
	run -0 vpipe-dump -x -r stream
	assert_line --index 0 'JUNK bytes=9'
	assert_line --regexp $'^\t000000  68 65 6c 6c 6f 0a +hello\\.$'
	assert_summary stream \
		'(.links | length) == 2 and [.pipes[].result] == ["complete", "complete"]'
	run -0 vpipe-dump -r "$SAMPLE_CAPTURE" -c 3 udp
	assert_equal "${#lines[@]}" 3
	refute_output --partial PREFACE
}

@test "special characters in a name are escaped in lines, JSON, the summary and the plot" {
	local name=$'<b>&"\e[2J\x7f\x9b\xc2\x9b\n'
	echo hello | vpipe-mux --node "$name" --trace trace.pcap "$name=-" >/dev/null
	for options in -x --json --summary '--summary --json' '--svg plot.svg'; do
		# shellcheck disable=SC2086
		vpipe-dump -r trace.pcap $options
	done >all
	run -1 env LC_ALL=C grep -P '[^\t -~]' all plot.svg
	assert_text all 'DATA "<b>&\\"\\033\[2J'
	assert_text plot.svg '&#60;b&#62;&#38;&#34;'
	vpipe-dump -r trace.pcap --json | jq -se 'any(.type == "DATA" and .bytes == 6)'
}

@test "--extract overwrites no file, follows no symbolic link, and numbers duplicate names" {
	{ echo one | vpipe-mux a=- && echo two | vpipe-mux a=- &&
		echo three | vpipe-mux b=-; } >stream
	mkdir out
	echo precious >outside
	ln -s ../outside out/b
	run -1 vpipe-dump -r stream --extract out
	assert_output --partial 'out/b'
	assert_equal "$(cat out/a out/a.2 outside)" $'one\ntwo\nprecious'

	echo old >out/a
	run -1 vpipe-dump -r stream --extract out
	assert_line --partial 'out/a already exists (--force replaces it)'
	assert_equal "$(<out/a)" old
	run -0 vpipe-dump -r stream --extract out --force
	assert_equal "$(cat out/a outside)" $'one\nprecious'

	run -1 vpipe-dump -r "$SAMPLE_CAPTURE" --extract deep
	assert_line --partial '../escape: a name cannot contain a /'
	assert [ ! -e escape ]
}

@test "--extract creates no file for a failed pipe, and keeps the complete messages of a truncated one" {
	vpipe-mux bad=exec:'echo half; exit 1' >stream || true
	run -1 vpipe-dump -r stream --extract out
	assert_output --partial 'bad: not extracted: the pipe failed'
	assert_equal "$(ls -A out)" ''

	seq 200000 >log
	vpipe-mux --lines log >stream
	run -1 vpipe-dump --extract out < <(head -c 700000 stream)
	assert_line --partial 'log: extracted in part'
	has_lines out/log 1000
	head -n "$(wc -l <out/log)" log | cmp - out/log
}

@test "--extract fails for a pipe of which the capture has no frame" {
	echo hello | vpipe-mux --trace whole.pcap >/dev/null
	vpipe-dump -r whole.pcap --extract whole
	# The fourth byte of a frame is its type, and those from 32 on are about pipes.
	run -1 vpipe-dump -r whole.pcap --extract none 'ip[43] < 32'
	assert_line --partial 'not extracted: pipes whose frames are all missing from the capture'
}

@test "--extract writes more pipes at once than the soft limit on descriptors allows" {
	vpipe-mux {1..40}=exec:'echo early; until [ -e go ]; do sleep 0.1; done' >stream &
	wait_until has_frames stream 40 DATA
	touch go
	wait $!
	(ulimit -Sn 32 && vpipe-dump -r stream --extract out)
	assert_equal "$(cat out/* | wc -l)" 40
}
