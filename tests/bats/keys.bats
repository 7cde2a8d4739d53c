#!/usr/bin/env bats
# --key, and key files.

load link

@test "a keyed link hides names and data" {
	create_key key
	yes confidential | head -c 1M >secret-name || true
	VPIPE_KEY_FILE=key vpipe-mux --via 'tee connection | vpipe-demux -d out' secret-name
	cmp secret-name out/secret-name
	assert has_size connection 1048576
	refute grep -aqE 'confidential|secret-name' connection
}

@test "a wrong or missing key is reported immediately, and no sink is opened" {
	create_key key
	create_key other
	start_demux -k --key key x=exec:'touch touched' -d out
	run -1 timeout 10 vpipe-mux -c "$PORT" --resume --key other x=data y=data
	assert_output --partial 'different keys'
	run -1 timeout 10 vpipe-mux -c "$PORT" --resume x=data y=data
	assert_output --regexp 'none is set locally.*--key'
	run -1 vpipe-mux --key key --via 'vpipe-demux -d out' y=data
	assert_output --partial 'the peer has none'
	run -1 sh -c 'vpipe-mux y=data | vpipe-demux --stdio --key key -d out >/dev/null'
	assert_absent touched
	assert_absent out/y
	vpipe-mux -c "$PORT" --key key y=data
}

@test "a replay of a keyed link delivers nothing" {
	create_key key
	vpipe-mux --key key --via 'tee connection | vpipe-demux --key key -d out' data
	run -1 vpipe-demux --stdio --key key -d again <connection
	assert_absent again/data
}

@test "a key file may have either case, any line ending, surrounding whitespace or a BOM" {
	create_key key
	local digits
	digits=$(<key)
	start_demux -k --key key -a -d out
	umask 077
	for form in "$digits" "${digits^^}\n" "$digits\r\n" "$digits\r" "\n\n  $digits\t\n\n" \
		"\xef\xbb\xbf$digits\r\n"; do
		printf '%b' "$form" >saved
		vpipe-mux -c "$PORT" --key saved x=/dev/null
	done
	vpipe-mux -c "$PORT" --key <(cat key) x=/dev/null
}

assert_key_rejected() { # REGEX
	run -2 vpipe-mux --key bad --via 'touch connected' data
	assert_output --regexp "$1"
	refute_output --partial "$(head -c 20 key)"
	assert_absent connected
}

@test "an invalid key file, or one that other users can read, is rejected with the cause" {
	create_key key
	assert_key_rejected 'bad: No such file'
	umask 077
	: >bad
	assert_key_rejected 'too few.*openssl rand'
	head -c 63 key >bad
	assert_key_rejected 'too few'
	tr -d '\n' <key | sed s/$/0/ >bad
	assert_key_rejected 'too many'
	sed 's/^./g/' key >bad
	assert_key_rejected 'hex digits'
	iconv -t UTF-16 key >bad
	assert_key_rejected UTF-16
	cp data bad
	assert_key_rejected 'not a key'
	for mode in 604 602 660; do
		install -m "$mode" key bad
		assert_key_rejected "mode 0$mode .*chmod 600"
	done
}

@test "a group or an ACL entry may read a key, but only one that root owns" {
	require_root "to change a file's owner"
	create_key key
	install -g 65534 -m 440 key by-group
	install -m 400 key by-acl
	setfacl -m u:65534:r by-acl
	vpipe-mux --key by-group data | vpipe-demux --key by-acl | cmp data -
	install -o 65534 -m 440 key bad
	assert_key_rejected 'that root owns'
	install -m 400 key bad
	setfacl -m u:65534:rw bad
	assert_key_rejected 'mode 0460'
}

@test "a listener on a non-loopback address requires --key or --no-key" {
	start_sandbox
	create_key key
	for address in 0.0.0.0:7000 '[::]:7000'; do
		run -2 run_in_sandbox vpipe-demux -l "$address"
		assert_output --regexp '--key FILE, or --no-key'
	done
	for choice in --no-key --key=key; do
		start_background demux run_in_sandbox vpipe-demux -l 0.0.0.0:7000 "$choice" data=out
		run_in_sandbox vpipe-mux -q -c 7000 "$choice" data
		wait_for_exit demux
	done
}
