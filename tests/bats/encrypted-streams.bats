#!/usr/bin/env bats
# One-way links and saved streams with a key.

load link

# Prints the byte offset of each frame of FILE, and then the file's size.
list_frame_offsets() {
	local offset=0 size length
	size=$(stat -c %s "$1")
	while ((offset < size)); do
		echo "$offset"
		length=$(od -An -tx1 -j $((offset + 9)) -N3 "$1" | tr -d ' ')
		offset=$((offset + 36 + 16#$length))
	done
	echo "$size"
}

# extract_frames FILE FIRST [END]: prints the frames with an index from FIRST to END - 1,
# or the last.
extract_frames() {
	local offsets
	mapfile -t offsets < <(list_frame_offsets "$1")
	dd if="$1" iflag=skip_bytes,count_bytes bs=1M status=none skip="${offsets[$2]}" \
		count=$((offsets[${3:--1}] - offsets[$2]))
}

# Saves `data` as the encrypted stream `saved`, and sets the key for the rest of the test.
save_encrypted_stream() {
	create_key key
	export VPIPE_KEY_FILE=key
	vpipe-mux data >saved
}

# assert_stream_refused FILE REGEX: exit status 1, and the sink gets at most a prefix of `data`.
assert_stream_refused() {
	local exit_status=0
	vpipe-demux <"$1" >received 2>demux.err || exit_status=$?
	assert_equal "$exit_status" 1
	assert_text demux.err "$2"
	cmp -n "$(stat -c %s received)" received data
}

@test "a key from the environment or from --key encrypts a one-way link" {
	create_key key
	yes confidential | head -c 1M >secret-name || true
	VPIPE_KEY_FILE=key vpipe-mux secret-name | tee first | vpipe-demux --key key -d out
	vpipe-mux --key key -z secret-name | tee second | VPIPE_KEY_FILE=key vpipe-demux -d deflated
	cmp secret-name out/secret-name
	cmp secret-name deflated/secret-name
	assert has_size first 1048576
	refute grep -aqE 'confidential|secret-name' first second
}

@test "two streams of the same data under one key share no ciphertext" {
	save_encrypted_stream
	vpipe-mux data >again
	assert_not_equal "$(extract_frames saved 4 5 | tail -c +100 | head -c 32 | od -An -tx1)" \
		"$(extract_frames again 4 5 | tail -c +100 | head -c 32 | od -An -tx1)"
}

@test "a keyed receiver refuses a plaintext stream, which --no-key reads" {
	create_key key
	VPIPE_KEY_FILE=key run -1 vpipe-demux -d out <"$ROOT/tests/golden/1/plain.vpipe"
	assert_output --regexp 'not encrypted.*VPIPE_KEY_FILE.*--no-key'
	assert_absent out/bytes
	VPIPE_KEY_FILE=key vpipe-demux --no-key -d out <"$ROOT/tests/golden/1/plain.vpipe"
	seq 3000 | cmp - out/bytes
	VPIPE_KEY_FILE=key vpipe-mux --no-key data | vpipe-demux | cmp - data
}

@test "a missing key and a wrong key get different errors, and start no sink" {
	save_encrypted_stream
	create_key other
	run -1 vpipe-demux --no-key data=exec:'touch started' <saved
	assert_output --regexp 'is encrypted and needs its key.*--key'
	run -1 vpipe-demux --key other data=exec:'touch started' <saved
	assert_output --partial 'wrong key'
	assert_absent started
}

@test "an encrypted stream that is truncated at or near any frame boundary is refused" {
	save_encrypted_stream
	local boundary size
	# The boundaries among the middle DATA frames are all alike.
	for boundary in $(list_frame_offsets saved | sed '1d; 7,12d'); do
		for size in $((boundary - 40)) $((boundary - 1)) "$boundary" $((boundary + 10)); do
			((size < $(stat -c %s saved))) || continue
			head -c "$size" saved >truncated
			assert_stream_refused truncated 'the input ended'
		done
	done
	head -c 2M saved >truncated
	run -1 vpipe-demux -d out <truncated
	assert_absent out/data
}

@test "an encrypted stream with a changed or inserted byte is refused" {
	save_encrypted_stream
	local boundary offset
	for boundary in $(list_frame_offsets saved | sed -n '2,5p; $p'); do
		for offset in $((boundary - 50)) $((boundary - 20)) $((boundary - 1)); do
			cp saved altered
			flip_byte altered "$offset"
			assert_stream_refused altered 'damaged'
		done
	done
	{ extract_frames saved 0 5 && echo inserted && extract_frames saved 5; } >altered
	assert_stream_refused altered 'damaged or was altered at record 4'
}

@test "an encrypted stream with reordered, repeated or missing records is refused" {
	save_encrypted_stream
	extract_frames saved 0 4 >prefix
	{ cat prefix && extract_frames saved 5 6 && extract_frames saved 4 5 &&
		extract_frames saved 6; } >swapped
	assert_stream_refused swapped 'expected record 3, received record 4'
	{ cat prefix && extract_frames saved 3; } >repeated
	assert_stream_refused repeated 'expected record 3, received record 2'
	{ cat prefix && extract_frames saved 5; } >shortened
	assert_stream_refused shortened 'expected record 3, received record 4'
}

@test "frames from another stream are refused, encrypted or not" {
	save_encrypted_stream
	create_random_file other 3M
	vpipe-mux data=other >encrypted
	vpipe-mux --no-key data=other >plaintext
	for source in encrypted plaintext; do
		{ extract_frames saved 0 4 && extract_frames $source 4; } >spliced
		assert_stream_refused spliced 'altered at record 3'
	done
}

@test "encrypted streams may be concatenated, with a login banner before each" {
	create_key key
	export VPIPE_KEY_FILE=key
	{ echo 'Welcome to a' && vpipe-mux a=data && echo 'Welcome to b' &&
		vpipe-mux b=data; } >both
	vpipe-demux -d out <both
	cmp data out/a
	cmp data out/b
	run -0 vpipe-demux --list <both
	assert_output $'a\t3145728\tcomplete\nb\t3145728\tcomplete'
	vpipe-mux --no-key c=data >>both
	run -1 vpipe-demux -d again <both
	assert_output --partial 'not encrypted'
	assert_files again a b
}

@test "one line on an idle encrypted link arrives at once" {
	create_key key
	start_background link sh -c \
		'vpipe-mux --key key -L log=exec:"echo first; wait-for-file go; echo second" |
		vpipe-demux --key key'
	wait_for_text link.out first
	touch go
	wait_for_exit link
	assert_equal "$(<link.out)" $'first\nsecond'
}

@test "a keyed listener refuses a one-way stream, which could be a replay" {
	save_encrypted_stream
	vpipe-mux job=exec:'echo touch replayed' >recording
	start_demux job=exec:sh
	socat -t 30 - "TCP:127.0.0.1:$PORT" <recording >/dev/null || true
	wait_for_text demux.err 'could be a replay'
	run -1 vpipe-demux --stdio job=exec:sh <recording
	run -1 vpipe-demux --via 'cat recording' job=exec:sh
	assert_output --partial 'could be a replay'
	assert_absent replayed
}

@test "a keyed receiver on stdin still requires TLS on a two-way link" {
	create_key key
	run -1 vpipe-mux --via 'VPIPE_KEY_FILE=key vpipe-demux -d out' data
	assert_output --partial 'none is set locally'
	assert_absent out/data
	vpipe-mux --key key --via 'VPIPE_KEY_FILE=key vpipe-demux -d out' data
	cmp data out/data
}

@test "without a key, vpipe-dump lists the records and checks that none is missing" {
	save_encrypted_stream
	unset VPIPE_KEY_FILE
	cat saved saved >twice
	run -0 vpipe-dump -r twice
	assert_line --index 0 'PREFACE version=2 one_way keyed'
	assert_line --index 1 --regexp '^ENCRYPTED record=0 length=[0-9]+ needs_key$'
	assert_equal "$(grep -c 'last needs_key$' <<<"$output")" 2
	run -0 vpipe-dump -r saved --summary
	assert_line 'keyed one-way link (--key is required to show the pipes)'
	run -1 vpipe-dump -r saved --extract out
	assert_output --partial 'the pipes of an encrypted stream (use --key)'
	extract_frames saved 0 5 >truncated
	run -1 vpipe-dump -r truncated
	assert_output --partial 'the stream is truncated'
	{ cat truncated && extract_frames saved 6; } >shortened
	run -1 vpipe-dump -r shortened
	assert_output --partial 'missing or out of order'
}

@test "with the key, vpipe-dump shows and extracts the pipes of an encrypted stream" {
	save_encrypted_stream
	vpipe-mux second=data >>saved
	run -0 vpipe-dump -r saved
	assert_line --regexp '^OPEN second '
	refute_output --partial ENCRYPTED
	vpipe-dump -r saved --extract out
	cmp data out/data
	cmp data out/second
	create_key other
	run -1 vpipe-dump -r saved --key other
	assert_line --regexp '^ENCRYPTED record=0 .* wrong_key$'
	assert_line --partial 'failed authentication'
}

@test "with a key, vpipe-dump extracts nothing from a plaintext saved stream" {
	create_key key
	vpipe-mux data >plaintext
	VPIPE_KEY_FILE=key run -1 vpipe-dump -r plaintext --extract out
	assert_output --regexp 'not encrypted.*--no-key'
	assert_absent out/data
	VPIPE_KEY_FILE=key vpipe-dump --no-key -r plaintext --extract out
	cmp data out/data
}

@test "the trace of either end of an encrypted link shows its pipes" {
	create_key key
	vpipe-mux --key key --trace sent.pcap data |
		vpipe-demux --key key --trace received.pcap >/dev/null
	vpipe-dump -r sent.pcap --extract sent
	vpipe-dump -r received.pcap --key key --extract received
	cmp data sent/data
	cmp data received/data
}
