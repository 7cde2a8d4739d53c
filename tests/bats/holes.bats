#!/usr/bin/env bats
# Holes and long runs of zeroes: they are not sent, and every kind of sink gets the same bytes.

load link
load group
load relays
load storage

# Creates `image`, of 64M and 5 bytes: 1M of data in unaligned extents, and a hole at each end.
create_image() {
	local offset
	truncate -s $((64 * 2 ** 20 + 5)) image
	for offset in 100001 1000000 9000003 40000000; do
		dd if=/dev/urandom of=image bs=256K count=1 seek="$offset" oflag=seek_bytes \
			conv=notrunc status=none
	done
}

get_allocated_kb() { du -k "$1" | cut -f1; }
assert_is_small() { assert [ "$(stat -c %s "$1")" -lt 2000000 ]; }

assert_is_sparse_image() {
	cmp image "$1"
	assert [ "$(get_allocated_kb "$1")" -lt 8000 ]
}

@test "the holes of a file, a dense copy, a command and stdin are not sent, and become holes" {
	create_image
	cp --sparse=never image dense
	for source in image dense 'exec:cat image' -; do
		vpipe-mux "x=$source" <image >saved
		assert_is_small saved
		vpipe-demux x=out <saved
		assert_is_sparse_image out
	done
}

@test "holes cross two-way, compressed, keyed and parallel links, and a small window" {
	create_image
	create_key key
	for options in '' '--key key' '--window 20K'; do
		# shellcheck disable=SC2086
		vpipe-mux -z --resume $options --via "vpipe-demux $options image=out" image
		assert_is_sparse_image out
		rm out # or the next transfer would skip all of it
	done
	start_demux image=parallel
	start_mux -P 4 image
	wait_for_both_exits
	assert_is_sparse_image parallel
	vpipe-mux -z --key key image | vpipe-demux --key key image=keyed
	assert_is_sparse_image keyed
}

@test "holes cross a relay to a file and to a command" {
	create_image
	start_relay a
	start_subscriber file a image=out
	start_subscriber command a 'image=exec:cmp - image'
	vpipe-mux -c ./a.sock --expect 2 image
	assert_is_sparse_image out
}

@test "a file of 1T that is nearly all holes is not read, and needs no free space for them" {
	truncate -s 1T big || skip "the file system cannot hold a file of 1T"
	echo middle | dd of=big bs=1 seek=500G conv=notrunc status=none
	vpipe-mux --report report --via 'vpipe-demux big=out' big
	assert_equal "$(stat -c %s out) $(jq .bytes report)" "$((2 ** 40)) $((2 ** 40))"
	assert_equal "$(dd if=out bs=1 skip=500G count=6 status=none)" middle
	assert [ "$(get_allocated_kb out)" -lt 100 ]
}

@test "a stream sink gets the zeroes of a hole in bounded memory" {
	truncate -s 1G big
	vpipe-mux big >saved
	env time -f %M -o peak vpipe-demux <saved | cmp - big
	is_sanitized || assert [ "$(<peak)" -lt 20000 ]
}

@test "holes are kept by --append, by a shared file and by a file on stdout" {
	create_image
	vpipe-mux image >saved
	echo old | tee appended >redirected
	vpipe-demux --append image=appended <saved
	vpipe-demux <saved >>redirected
	cat <(echo old) image >expected
	cmp expected appended
	cmp expected redirected
	assert [ "$(get_allocated_kb appended)" -lt 8000 ]
	vpipe-demux <saved >out
	assert_is_sparse_image out
	vpipe-mux a=image b=image | vpipe-demux '*=shared'
	cat image image | cmp - shared
	assert [ "$(get_allocated_kb shared)" -lt 16000 ]
}

@test "a hole overwrites the old content of a file that stdout is opened on" {
	create_image
	head -c 2M <(yes) >out
	vpipe-mux image | vpipe-demux 1<>out
	cmp image out
}

@test "holes take no spool space" {
	create_image
	vpipe-mux image >saved
	vpipe-demux --whole --spool 2M <saved | cmp - image
	vpipe-demux --whole --spool 2M <saved >out
	assert_is_sparse_image out
}

@test "zeroes in messages, and under --no-compress on a one-way link, are sent as data" {
	head -c 1M /dev/zero >zeroes
	for option in --lines --no-compress; do
		vpipe-mux "$option" zeroes >saved
		has_size saved 1048576
		vpipe-demux <saved | cmp - zeroes
	done
}

# Sets SLOW_SINK, which takes 4 s for the start of the hole in `big`, while data waits behind it.
create_slow_hole() {
	truncate -s 100M big
	head -c 30M <(yes) >>big
	# shellcheck disable=SC2016
	SLOW_SINK='big=exec:for i in $(seq 40); do head -c 2M; sleep 0.1; done >/dev/null; wc -c'
}

@test "a sink that is slow to write a long hole does not count as blocked" {
	create_slow_hole
	vpipe-mux --block-timeout 1h,3 big --via "vpipe-demux '$SLOW_SINK'"
}

@test "a sender, relays and groups all see a sink's progress within a long hole" {
	create_slow_hole
	create_lan 2
	# The route is a link, a relay, a group, a relay and a link.
	start_relay_on t-r1 a --block-timeout 3 --group "$GROUP"
	start_relay_on t-r2 b --block-timeout 3 --group "$GROUP"
	start_subscriber slow b "$SLOW_SINK"
	wait_for_routes b big
	vpipe-mux --block-timeout 1h,3 -c ./a.sock big
	wait_for_exit slow
}

@test "--block-timeout fails a pipe of zeroes long before they fill a window" {
	local sink='x=exec:wait-for-file never'
	# The source then pauses, so no queue ever fills.
	local source='x=exec:head -c 100M /dev/zero; wait-for-file never'
	start_relay a
	start_subscriber blocked a "$sink"
	run -1 vpipe-mux --block-timeout 1h,0.5 -c ./a.sock "$source"
	assert_output --partial 'x: sending to the receiver blocked for'
	create_lan 1
	start_mcast_recv r1 "$GROUP" "$sink"
	run -1 run_mcast_send --block-timeout 0.5 "$GROUP" "$source"
	assert_output --partial 'r1: sink blocked for'
}

@test "--block-timeout in a group fails only the receiver that is blocked" {
	create_lan 2
	create_random_file image 8M
	start_file_receivers 1 image
	start_mcast_recv r2 --window 64K "$GROUP" 'image=exec:wait-for-file never'
	run -1 run_mcast_send --expect 2 --block-timeout 2 "$GROUP" 'image=exec:cat image'
	assert_output --partial 'r2: sink blocked for'
	assert_all_received 1 image
}

@test "a hole of an exabyte is refused at once by every kind of sink" {
	forge-stream node x hole >saved
	for sink in out - /dev/null 'exec:wc -c'; do
		run -1 vpipe-demux "x=$sink" <saved
		assert_output --partial 'x: a hole of 1.0E exceeds the limit of 1.0P'
	done
	assert_absent out
}

@test "--list, and the frames, summary and extraction of vpipe-dump, count holes" {
	create_image
	vpipe-mux image >saved
	run -0 vpipe-demux --list <saved
	assert_output --regexp '67108869|64M'
	run -0 vpipe-dump -r saved
	assert_line --regexp 'HOLE .*offset=0 bytes=98304'
	run -0 vpipe-dump -r saved --summary
	assert_line --regexp '^image .* 67108869 .*complete, 63M in holes$'
	vpipe-dump -r saved --extract extracted
	assert_is_sparse_image extracted/image
}

@test "a hole at any alignment is zeroed on a device, and the bytes after the image are kept" {
	create_image
	create_random_disk disk.img 65M
	tail -c +67108870 disk.img >rest
	vpipe-mux image | vpipe-demux "image=$DEVICE"
	cat image rest | cmp - disk.img
	vpipe-mux "x=$DEVICE" >saved
	assert [ "$(stat -c %s saved)" -lt 3000000 ]
}

@test "a hole past the end of a device fails the pipe" {
	create_random_disk disk.img 1M
	run -1 sh -c "head -c 8M /dev/zero | vpipe-mux | vpipe-demux stdin=$DEVICE"
	assert_output --regexp 'No space left|too small'
}

@test "an ext4 image reaches disks that hold random bytes through a lossy group" {
	local devices=() i
	mkdir tree
	create_random_file tree/large 3M
	cp -r "$ROOT/man" tree
	mkfs.ext4 -q -d tree image 48M
	create_lan 3
	run_in_sandbox testnet loss t 2
	for i in 1 2 3; do
		create_random_disk "disk$i.img" 48M
		devices+=("$DEVICE")
		start_mcast_recv "r$i" "$GROUP" "image=$DEVICE"
	done
	run_mcast_send --expect 3 --trace trace.pcap "$GROUP" image
	for i in 1 2 3; do
		wait_for_exit "r$i"
		cmp image "disk$i.img"
		e2fsck -fn "${devices[i - 1]}"
	done
	assert [ "$(stat -c %s trace.pcap)" -lt 12000000 ]
	vpipe-dump -r trace.pcap --extract extracted
	cmp image extracted/image
}
