#!/usr/bin/env bats
# Message pipes: lines, NUL-terminated messages and length-prefixed messages.

load link

@test "--lines and --null preserve every byte, whatever the encoding or line ending" {
	printf 'crlf\r\n\r\n\n\nCAPITALS\ncaf\xe9\nno last newline' >text
	printf 'one\r\ntwo\r\n' | iconv -t UTF-16 >wide
	for option in --lines --null; do
		vpipe-mux "$option" text wide data | vpipe-demux -d "./$option"
		for file in text wide data; do cmp "$file" "./$option/$file"; done
	done
}

@test "framed messages keep their lengths, empty ones too" {
	{ printf '\0\0\0\2hi\0\0\0\0\0\x30\0\0' && cat data; } >framed
	vpipe-mux -z --framed framed | vpipe-demux | cmp - framed
}

@test "a truncated framed message fails the pipe, and is not partially delivered" {
	printf '\0\0\0\2hi' >whole
	{ cat whole && printf '\0\x40\0\0' && cat data; } >framed
	start_demux framed=out
	start_mux --framed framed
	assert_both_fail 'framed: .*inside a message'
	cmp whole out
}

@test "pipes that share a sink are interleaved at message boundaries only" {
	for letter in a b c; do
		for size in 1 70000 5 900000 300 2000000; do
			head -c "$size" /dev/zero | tr '\0' x && echo
		done | tr x "$letter" >"$letter.txt"
	done
	vpipe-mux -L --via "vpipe-demux --window 20K '*=out'" a=exec:'cat a.txt' \
		b=exec:'cat b.txt' c=exec:'cat c.txt'
	for letter in a b c; do grep "$letter" out | cmp - "$letter.txt"; done
}

@test "an unterminated last line is not joined to another pipe's line" {
	run -0 sh -c "vpipe-mux -L a=exec:'printf a' b=exec:'printf b' | vpipe-demux --tag"
	assert_line $'a\ta'
	assert_line $'b\tb'
}

@test "messages are appended to the final file as they arrive" {
	echo old >log
	start_demux -a x=log
	start_mux --lines=x x=exec:'echo one; printf tw; wait-for-file go; echo o'
	wait_for_text log one
	assert_equal "$(<log)" $'old\none'
	touch go
	wait_for_both_exits
	assert_equal "$(<log)" $'old\none\ntwo'
}

@test "the pattern of --lines selects which pipes carry messages" {
	echo old | tee a >b
	vpipe-mux --lines='a*' a=exec:'echo new' b=exec:'echo new' | vpipe-demux -a -d rest a=a b=b
	assert_equal "$(cat a b | xargs)" 'old new new'
}

@test "--tag prefixes each line with the pipe name, and preserves its bytes" {
	printf 'crlf\r\n\ncaf\xe9\n' >text
	seq 100000 >numbers
	vpipe-mux $'new\nline=text' a=exec:'cat numbers' b=exec:'cat numbers' |
		vpipe-demux --tag >out
	grep -a '^new' out | cmp - <(printf 'new\\nline\t%b\n' 'crlf\r' '' 'caf\xe9')
	for name in a b; do grep -a "^$name" out | cut -f 2 | cmp - numbers; done
}

@test "--tag splits at LF only, whatever the encoding or line ending" {
	assert_tagged_output() { # INPUT EXPECTED_OUTPUT
		printf '%b' "$1" >text
		vpipe-mux x=text | vpipe-demux --tag | cmp - <(printf '%b' "$2")
		vpipe-mux --lines x=text | vpipe-demux --tag | cmp - <(printf '%b' "$2")
	}
	assert_tagged_output 'one\r\nTWO\r\n' 'x\tone\r\nx\tTWO\r\n'
	assert_tagged_output 'one\rtwo\r' 'x\tone\rtwo\r\n'
	assert_tagged_output '\xef\xbb\xbfone\n' 'x\t\xef\xbb\xbfone\n'
	assert_tagged_output '\none\n  \n\n' 'x\t\nx\tone\nx\t  \nx\t\n'
	assert_tagged_output 'one\ntwo' 'x\tone\nx\ttwo\n'
	assert_tagged_output '' ''
}

@test "a message larger than --memory is delivered complete" {
	start_demux --memory 4M x=exec:'wc -lc >count; wait-for-file go'
	start_mux -L --memory 4M x=exec:'head -c 100M /dev/zero; echo'
	wait_until has_lines count 1
	is_sanitized || assert [ "$(get_peak_memory_kb demux)" -lt 40000 ]
	touch go
	wait_for_both_exits
	assert_equal "$(xargs <count)" '1 104857601'
}

@test "a message larger than the spool is refused, and none of it is written" {
	start_demux --spool 1M x=out
	start_mux -L x=exec:'echo small; head -c 20M /dev/zero; echo'
	assert_both_fail 'x: .*--spool'
	assert_equal "$(head -c 100 out)" small
}

@test "--best-effort drops complete messages instead of blocking, and counts them" {
	start_demux x=exec:'wait-for-file go; cat >out'
	start_mux -L --best-effort x x=exec:'seq 3000000; touch go'
	wait_for_both_exits
	sort -cnu out
	local lost=$((3000000 - $(wc -l <out)))
	assert [ "$lost" -gt 0 ]
	assert_text demux.err "x: .*\\<$lost\\>"
}

@test "SIGTERM delivers the buffered complete messages, and fails byte pipes" {
	start_demux -d out
	start_mux --lines=log log=exec:'seq 3; printf half; exec sleep 600' "bytes=$GATED_SOURCE"
	wait_until has_lines out/log 3
	wait_until has_size out/bytes.partial 1
	send_signal TERM mux
	assert_both_fail 'bytes: .*interrupted'
	seq 3 | cmp - out/log
	assert_absent out/bytes
	wait_until have_all_processes_exited
}
