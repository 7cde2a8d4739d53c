#!/usr/bin/env bats
# Files that another process modifies, shares or has set an ACL on.

load link

# start_reading OPTION...: starts a vpipe-mux that sends the start of `file`, and blocks until the
# file `go` exists.
start_reading() {
	rm -f go received
	seq 1000000 1500000 >file
	touch -d yesterday file
	start_background mux vpipe-mux --queue 64K "$@" file \
		--via "vpipe-demux -v --window 64K file=exec:'dd bs=1 count=8 status=none >received; wait-for-file go; cat >>received'"
	wait_until has_size received 8
}

truncate_file() { truncate -s 2M file; }
overwrite_byte() { flip_byte file 3000000; }
rewrite_longer_file() { seq 2000000 2600000 >file; }
copy_over_with_same_time() {
	seq 2000000 2500000 >other
	touch -r file other
	cp -p other file
}
append_line() { echo more >>file; }

@test "a source file that changes while it is read fails its pipe" {
	for change in truncate_file overwrite_byte rewrite_longer_file copy_over_with_same_time \
		append_line; do
		start_reading
		"$change"
		touch go
		wait_for_exit mux 1
		assert_text mux.err '^vpipe-demux: file: file changed while it was read'
	done
}

@test "a file of messages may grow while it is read, but not change otherwise" {
	start_reading --lines
	append_line
	touch go
	wait_for_exit mux
	cmp file received
	for change in truncate_file overwrite_byte rewrite_longer_file copy_over_with_same_time; do
		start_reading --lines
		"$change"
		touch go
		wait_for_exit mux 1
		assert_text mux.err 'file changed while it was read'
	done
}

@test "a source file that is renamed or removed while it is read arrives complete" {
	for change in 'mv file moved' 'rm file' 'ln -f file moved' 'mv other file'; do
		rm -f moved
		echo other >other
		start_reading
		cp file copy
		$change
		touch go
		wait_for_exit mux
		cmp copy received
	done
}

@test "concurrent appends to one file neither lose nor interleave data" {
	for letter in a b c d; do
		head -c 8M /dev/zero | tr '\0' "$letter" | vpipe-mux x=- >"$letter.vp"
	done
	for letter in a b c d; do
		start_background "$letter" run_with_fault short-io \
			vpipe-demux -a -d out <"$letter.vp"
	done
	for letter in a b c d; do wait_for_exit "$letter"; done
	assert_equal "$(stat -c %s out/x)" $((32 << 20))
	assert_equal "$(tr -s a-d <out/x | fold -w 1 | sort | xargs)" 'a b c d'
}

@test "a replaced file keeps its ACL, and does not inherit the directory's default ACL" {
	mkdir out
	install -m 600 /dev/null out/listed
	install -m 640 /dev/null out/plain
	setfacl -m u:12345:rw out/listed || skip "needs a file system with ACLs"
	setfacl -d -m u:23456:rw out
	getfacl out/* >before
	vpipe-mux listed=data plain=data | vpipe-demux -f -d out
	getfacl out/* | diff before -
	cmp data out/listed
}

@test "an unavailable device fails immediately" {
	run -1 setsid -w timeout "$WAIT_TIMEOUT_SECONDS" sh -c \
		'vpipe-mux data | vpipe-demux data=/dev/tty'
	assert_output --partial 'cannot write /dev/tty: No such device'
}
