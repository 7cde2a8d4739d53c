#!/usr/bin/env bats
# The permission bits and the modification time of a file, and other attributes of a pipe.

load link
load relays

MTIME=1000000000.123456789

# create_sources: the directory `in`, with a file for each of several modes.
create_sources() {
	local mode
	umask 022
	mkdir in
	for mode in 600 444 777 6755; do install -m "$mode" data "in/$mode"; done
	install -m 640 /dev/null in/640
	touch -d "@$MTIME" in/*
}

# assert_metadata FILE MODE
assert_metadata() { assert_equal "$1 $(stat -c '%a %.9Y' "$1")" "$1 $2 $MTIME"; }

# assert_sources_arrived DIRECTORY
assert_sources_arrived() {
	local case
	diff -r in "$1"
	for case in 600:600 444:444 640:640 777:755 6755:755; do
		assert_metadata "$1/${case%:*}" "${case#*:}"
	done
}

@test "mode and modification time cross a link and a saved stream, and are extracted" {
	create_sources
	vpipe-mux --via 'vpipe-demux -d linked' in/*
	assert_sources_arrived linked
	vpipe-mux in/* >saved
	vpipe-demux -d restored <saved
	assert_sources_arrived restored
	vpipe-dump -r saved --extract extracted
	assert_sources_arrived extracted
	run -0 vpipe-dump -r saved
	assert_line --regexp 'OPEN 600 .* mode=0600 mtime=2001-09-09T01:46:40.123456789Z'
}

@test "mode and modification time cross two relays" {
	create_sources
	start_relay a
	start_relay b -c ./a.sock
	start_subscriber subscriber b -k -d out
	vpipe-mux -c ./a.sock in/*
	assert_sources_arrived out
}

@test "mode and modification time cross a group, in the smallest datagrams" {
	load group
	create_sources
	create_lan 1
	start_mcast_recv r1 -d out "$GROUP"
	run_mcast_send --datagram 256 "$GROUP" in/*
	wait_for_exit r1
	assert_sources_arrived out
}

@test "a private file is private while it is partial, also when it is to replace or be appended" {
	umask 022
	chmod 600 data
	vpipe-mux data >saved
	mkdir existing
	echo old >existing/data
	for arguments in '-d new' '-f -d existing' '-a -d existing' '-a -d appended'; do
		rm -f go
		start_background demux sh -c \
			"{ head -c 2M; wait-for-file go; cat; } <saved | vpipe-demux $arguments"
		wait_until has_size "${arguments##* }/data.partial" 1
		assert_equal "$(stat -c %a "${arguments##* }/data.partial")" 600
		touch go
		wait_for_exit demux
	done
	assert_equal "$(stat -c %a {new,existing,appended}/data | xargs)" '600 644 600'
}

@test "a file of messages, a file on stdin and a file that -a creates keep their metadata" {
	create_sources
	vpipe-mux -L lines=in/600 | vpipe-demux -d out
	vpipe-mux stdin=- <in/600 | vpipe-demux -d out
	vpipe-mux appended=in/600 | vpipe-demux -a -d out
	for name in lines stdin appended; do assert_metadata "out/$name" 600; done
	vpipe-mux appended=in/600 | vpipe-demux -a -d out
	assert [ out/appended -nt in/600 ]
}

@test "a read-only file of messages arrives without privileges, writable by its owner" {
	create_sources
	vpipe-mux -L in/444 | run_unprivileged vpipe-demux -d out
	cmp data out/444
	assert_metadata out/444 644
}

@test "the receiver's umask and default ACL apply, and a stream gets the default mode" {
	create_sources
	vpipe-mux in/777 stream=exec:'cat in/600' >saved
	(umask 027 && vpipe-demux -d out <saved)
	assert_equal "$(stat -c %a out/777 out/stream | xargs)" '750 640'
	mkdir shared
	setfacl -d -m u:12345:rw shared || skip "needs a file system with ACLs"
	vpipe-mux in/600 | vpipe-demux -d shared
	assert_metadata shared/600 600
}

@test "a replaced file keeps its latest permission bits, and loses set-uid and set-gid" {
	create_sources
	install -m 6750 /dev/null program
	vpipe-mux x=in/444 | vpipe-demux x=program
	assert_metadata program 750
	start_background mux vpipe-mux --via 'vpipe-demux x=program' "x=$GATED_SOURCE"
	wait_until has_size program.partial 1
	chmod 700 program
	touch go
	wait_for_exit mux
	assert_equal "$(stat -c %a program)" 700
}

@test "a new file that several pipes share is as private as each of them, and writable" {
	create_sources
	vpipe-mux in/444 in/600 | run_unprivileged vpipe-demux '*=bytes'
	cat data data | cmp - bytes
	echo line >in/777
	echo secret >in/600
	vpipe-mux -L in/777 in/600 | vpipe-demux '*=lines'
	assert_equal "$(stat -c %a bytes lines | xargs)" '600 711'
}

@test "a private file stays private if a relay has discarded its attributes" {
	umask 022
	chmod 600 data
	vpipe-mux private=data >saved
	chmod 644 data
	vpipe-mux public=data >>saved
	rewrite-attributes <saved | vpipe-demux -d out
	assert_equal "$(stat -c %a out/private out/public | xargs)" '600 644'
}

@test "an unknown attribute is ignored, unless it is critical" {
	vpipe-mux data >saved
	rewrite-attributes 100 <saved | vpipe-demux -d out
	cmp data out/data
	rewrite-attributes 100 200 <saved >critical
	run -1 vpipe-demux -d refused <critical
	assert_output --partial 'data: unsupported critical attribute 200 (upgrade vpipe on'
	run -1 vpipe-dump -r critical --extract refused
	assert_output --partial 'data: unsupported critical attribute 200'
	assert_absent refused/data
	run -0 vpipe-dump -r critical
	assert_line --partial 'unknown_attributes=100,200'
}
