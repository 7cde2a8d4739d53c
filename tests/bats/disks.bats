#!/usr/bin/env bats
# Block devices as sources and sinks.

load link
load storage

assert_disk_is_zeroed() { cmp -n "$(stat -c %s disk.img)" "$DEVICE" /dev/zero; }

# create_mounted_partition: a $DEVICE whose second half is mounted on `mnt` in the sandbox.
create_mounted_partition() {
	create_disk 16M --partscan
	addpart "$DEVICE" 1 16384 16384
	[[ -b ${DEVICE}p1 ]] || skip "needs a /dev that shows new partitions"
	mkfs.ext4 -q "${DEVICE}p1"
	mkdir mnt
	run_in_sandbox mount "${DEVICE}p1" mnt
}

replace_medium() {
	local loop_change_fd=0x4C06
	perl -e "ioctl(STDIN, $loop_change_fd, 7) or die \$!" <"$DEVICE" 7<other.img
	mv other.img disk.img
	EXPECTED_MESSAGE="the medium of $DEVICE changed"
}

shrink_device() {
	resize_disk 2M
	EXPECTED_MESSAGE="$DEVICE changed size from 32M to 2.0M"
}

@test "a block device is read and written completely, by path and by descriptor" {
	create_disk 3M
	vpipe-mux data | vpipe-demux "data=$DEVICE"
	cmp data disk.img
	create_random_file other 3M
	vpipe-mux other | vpipe-demux >"$DEVICE"
	vpipe-mux "copy=$DEVICE" | vpipe-demux copy=copy
	cmp other copy
}

@test "the image of a disk is private to its owner" {
	create_disk 1M
	umask 022
	vpipe-mux "image=$DEVICE" | vpipe-demux -d out
	assert_equal "$(stat -c %a out/image)" 600
}

@test "a source device that shrinks or changes its medium while it is read fails its pipe" {
	create_random_file other.img 32M
	create_random_file disk.img 32M
	create_disk 32M --read-only
	for change in replace_medium shrink_device; do
		rm -f go
		echo old >backup
		start_background mux sh -c "vpipe-mux --queue 64K backup=$DEVICE |
			{ dd bs=1K count=256 iflag=fullblock status=none; wait-for-file go; cat; } |
			vpipe-demux backup=backup"
		wait_until has_size backup.partial 1
		"$change"
		touch go
		wait_for_exit mux 1
		assert_text mux.err "^vpipe-demux: backup: .*$EXPECTED_MESSAGE while it was read"
		assert_equal "$(<backup)" old
	done
}

@test "a device without a medium is rejected as a source and as a sink" {
	create_disk 1M
	resize_disk 0
	echo old >backup
	run -1 vpipe-mux --via 'vpipe-demux backup=backup' "backup=$DEVICE"
	assert_line --partial "$DEVICE has no medium"
	assert_equal "$(<backup)" old
	run -1 vpipe-mux --via "vpipe-demux data=$DEVICE" data
	assert_line --partial "$DEVICE has no medium"
}

@test "a disk with a mounted partition is refused, by path, stdout and /dev/fd" {
	start_sandbox
	create_mounted_partition
	vpipe-mux data >saved
	for sink in "data=$DEVICE" ">$DEVICE" "data=/dev/fd/5 5>$DEVICE" "data=${DEVICE}p1"; do
		run -1 run_in_sandbox sh -c "vpipe-demux <saved $sink"
		assert_output --partial "is in use: ${DEVICE}p1 is mounted on $PWD/mnt"
	done
	# The mount is in another namespace.
	run -1 vpipe-demux "data=$DEVICE" <saved
	assert_output --partial "$DEVICE is in use"
	# This user can write the inherited descriptor, and cannot open the device or the
	# sanitizer's log.
	run -1 run_in_sandbox env -u ASAN_OPTIONS -u UBSAN_OPTIONS sh -c \
		"setpriv --reuid=12345 /dev/fd/5 5<$VPIPE_BUILD/bin/vpipe-demux <saved >$DEVICE"
	assert_output --partial "stdout is in use: ${DEVICE}p1 is mounted"
	refute_output --partial Sanitizer
	cmp -n 8M "$DEVICE" /dev/zero
}

@test "a group's sender names the receiver whose disk is mounted, and the others get the image" {
	load group
	require_root
	create_lan 2
	create_mounted_partition
	start_mcast_recv r1 "$GROUP" image=r1.received
	start_mcast_recv r2 "$GROUP" "image=$DEVICE"
	run -1 run_mcast_send --expect 2 --timeout 2 "$GROUP" image=data
	assert_output --partial "r2: $DEVICE is in use"
	wait_for_exit r2 1
	assert_all_received 1 data
	cmp -n 8M "$DEVICE" /dev/zero
}

@test "a disk that one receiver is writing is refused to another" {
	create_disk 3M
	start_background mux vpipe-mux --via "vpipe-demux x=$DEVICE" "x=$GATED_SOURCE"
	wait_until cmp -s -n 1M data "$DEVICE"
	run -1 vpipe-mux --via "vpipe-demux x=$DEVICE" x=exec:'echo other'
	assert_line --partial "$DEVICE is in use"
	touch go
	wait_for_exit mux
	cmp data disk.img
}

@test "a disk that is too small is refused before the first byte" {
	create_disk 3M
	echo >>data
	vpipe-mux data >saved
	vpipe-mux data=exec:'cat data' >unsized
	for arguments in "<saved data=$DEVICE" "<saved >$DEVICE" "<unsized --whole data=$DEVICE"; do
		run -1 sh -c "vpipe-demux $arguments"
		assert_output --partial 'is too small by 1 bytes: 3.0M, and the image is 3.0M'
	done
	assert_disk_is_zeroed
}

@test "a pipe that does not fit after the previous one on a shared disk is rejected" {
	create_disk 4M
	run -1 vpipe-mux --via "vpipe-demux '*=$DEVICE'" first=data second=data
	assert_line --regexp "second: [^:]+: $DEVICE is too small"
	cmp -n 3M data "$DEVICE"
	cmp -i 3M -n 1M "$DEVICE" /dev/zero
}

@test "a read-only disk is rejected with a specific error" {
	create_disk 3M --read-only
	run -1 vpipe-mux --via "vpipe-demux data=$DEVICE" data
	assert_line --partial "$DEVICE is a read-only device"
}

@test "a disk that shrinks below the written size fails the pipe" {
	create_disk 4M
	start_background mux vpipe-mux --via "vpipe-demux x=$DEVICE" \
		x=exec:'cat data; wait-for-file go'
	wait_until cmp -s -n 3M data "$DEVICE"
	sync "$DEVICE"
	resize_disk 1M
	touch go
	wait_for_exit mux 1
	assert_text mux.err "$DEVICE shrank from 4.0M to 1.0M"
}

@test "after a failed pipe, the next one starts at the beginning of the disk" {
	create_disk 8M
	start_demux -k "x=$DEVICE"
	start_mux x=exec:'head -c 1M data; wait-for-file go; false'
	wait_until cmp -s -n 1M data "$DEVICE"
	touch go
	wait_for_exit mux 1
	create_random_file image 2M
	vpipe-mux -c "$PORT" x=image
	cmp -n 2M image "$DEVICE"
}
