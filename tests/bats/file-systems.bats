#!/usr/bin/env bats
# Sinks on file systems that lack operations or defer errors, and in directories that change.

load link
load storage

# assert_refused_early REGEX DEMUX_ARGUMENTS [WRAPPER...]: the pipe `x` fails although its source
# never ends, so the failure precedes the commit.
assert_refused_early() {
	run -1 "${@:3}" timeout "$WAIT_TIMEOUT_SECONDS" \
		vpipe-mux --via "vpipe-demux $2" x=exec:'wait-for-file never'
	assert_line --regexp "^vpipe-mux: x: .*$1"
}

# start_transfer DEMUX_ARGUMENTS: returns when out/x.partial has the first megabyte of `data`.
start_transfer() {
	rm -rf go out out.old
	mkdir out
	start_background mux vpipe-mux --via "vpipe-demux $1" "x=$GATED_SOURCE"
	wait_until has_size out/x.partial $((1 << 20))
}

# assert_transfer_fails REGEX
assert_transfer_fails() {
	touch go
	wait_for_exit mux 1
	assert_text mux.err "^vpipe-mux: x: .*$1"
	assert_absent out/x
}

@test "an error at close fails the pipe, and the old file stays" {
	mount_limited_fs quota
	echo old >backing/x
	for arguments in x=mnt/x '-f -d mnt' '-d mnt/new' '>mnt/stdout'; do
		run -1 run_in_sandbox sh -c "vpipe-mux x=data | vpipe-demux $arguments"
		assert_output --partial 'Disk quota exceeded'
	done
	assert_equal "$(<backing/x)" old
	assert_files backing new stdout x
}

@test "files arrive without RENAME_NOREPLACE, links, chmod, fallocate or directory fsync" {
	mount_limited_fs
	echo small >small
	run_in_sandbox sh -c 'vpipe-mux data small | vpipe-demux -d mnt/out'
	cmp data backing/out/data
	run -1 run_in_sandbox sh -c 'vpipe-mux small=data | vpipe-demux -d mnt/out'
	assert_output --partial 'already exists'
	cmp small backing/out/small
	create_random_file large 12M
	run_in_sandbox sh -c \
		'vpipe-mux small=large | TMPDIR=mnt vpipe-demux --memory 1M --whole -f -d mnt/out'
	cmp large backing/out/small
	assert_files backing out out/data out/small
}

@test "without RENAME_NOREPLACE or links, a file that appears during the transfer stays" {
	mount_limited_fs
	start_background mux run_in_sandbox vpipe-mux --via 'vpipe-demux -d mnt' "x=$GATED_SOURCE"
	wait_until has_hidden_partial backing 1
	echo other >backing/x
	touch go
	wait_for_exit mux 1
	assert_text mux.err 'mnt/x already exists'
	assert_equal "$(<backing/x)" other
}

@test "files arrive on exFAT, and a name that it forbids is refused before the transfer" {
	start_sandbox
	create_disk 16M
	mkfs.exfat "$DEVICE" >/dev/null
	mount_fuse mount.exfat-fuse -d "$DEVICE" mnt
	touch -d @1000000000 data
	run_in_sandbox sh -c \
		'vpipe-mux data | vpipe-demux -d mnt && vpipe-mux data | vpipe-demux -f -d mnt'
	run_in_sandbox cmp data mnt/data
	assert_equal "$(run_in_sandbox stat -c %Y mnt/data)" 1000000000
	assert_refused_early 'cannot create mnt/a:b' x=mnt/a:b run_in_sandbox
	assert_equal "$(run_in_sandbox ls -A mnt)" data
}

@test "without extended attributes, a file continues, and a user's NAME.partial stays" {
	mount_limited_fs
	echo mine >backing/data.partial
	chmod +t backing/data.partial
	start_background mux run_in_sandbox vpipe-mux --via \
		"sh -c 'echo \$\$ >receiver.pid; exec vpipe-demux -d mnt'" "data=$GATED_SOURCE"
	wait_until has_hidden_partial backing $((1 << 20))
	kill -s KILL "$(<receiver.pid)"
	wait_for_exit mux 1
	run -0 run_in_sandbox vpipe-mux --resume --via 'vpipe-demux -d mnt' data
	assert_output --partial 'continuing after'
	cmp data backing/data
	assert_equal "$(<backing/data.partial)" mine
	assert_files backing data data.partial
}

@test "a file system that cannot rename is refused before the transfer" {
	mount_limited_fs no-rename
	assert_refused_early 'cannot create mnt/x: Function not implemented' '-d mnt' run_in_sandbox
	assert_files backing
}

@test "the next transfer removes the probes of a receiver that was killed on FUSE" {
	require_plain_build
	strace -o /dev/null true || skip "needs ptrace"
	mount_limited_fs
	vpipe-mux x=data >saved
	run -137 run_in_sandbox sh -c \
		'strace -f -o /dev/null -e inject=renameat2:signal=KILL vpipe-demux -d mnt <saved'
	[[ -n $(ls -A backing) ]]
	run_in_sandbox sh -c 'vpipe-demux -d mnt <saved'
	assert_files backing x
}

@test "a file system that cannot replace a file is refused only where one exists" {
	mount_limited_fs no-replace
	run_in_sandbox sh -c 'vpipe-mux x=data | vpipe-demux x=mnt/x'
	assert_refused_early 'cannot replace mnt/x: Operation not permitted' x=mnt/x run_in_sandbox
	cmp data backing/x
	assert_files backing x
}

@test "a file that is a mount point is refused before the transfer" {
	start_sandbox
	touch x
	run_in_sandbox mount --bind data x
	assert_refused_early 'cannot replace x: Device or resource busy' x=x run_in_sandbox
}

@test "a file that cannot be replaced or appended to is refused before the transfer" {
	require_root
	start_sandbox
	mkdir mnt
	run_in_sandbox sh -ec \
		'mount -t tmpfs none mnt; cd mnt; mkdir append-only; mkdir -m 1777 sticky
		touch immutable sticky/x; chown 12345 sticky sticky/x'
	assert_refused_early 'cannot replace mnt/sticky/x: Operation not permitted' \
		'-f -d mnt/sticky' run_in_sandbox setpriv --bounding-set=-all
	assert_refused_early 'cannot open mnt/sticky/x: Permission denied' '-a -d mnt/sticky' \
		run_in_sandbox setpriv --bounding-set=-all
	run_in_sandbox sh -c 'chattr +i mnt/immutable && chattr +a mnt/append-only' ||
		skip "needs chattr on tmpfs"
	assert_refused_early 'cannot replace mnt/immutable: Operation not permitted' \
		x=mnt/immutable run_in_sandbox
	assert_refused_early 'cannot create mnt/append-only/x: Operation not' '-d mnt/append-only' \
		run_in_sandbox
}

@test "a file that exceeds the free space or RLIMIT_FSIZE is refused before the transfer" {
	start_sandbox
	mkdir mnt
	run_in_sandbox mount -t tmpfs -o size=2M none mnt
	run -1 run_in_sandbox vpipe-mux --via 'vpipe-demux -d mnt' data
	assert_line --partial 'No space left on device (2.0M is free, and the file is 3.0M)'
	run -1 vpipe-mux --via 'prlimit --fsize=2000000 vpipe-demux -d out' data
	assert_line --partial 'File too large (3.0M)'
	assert_files out
}

@test "a file that exceeds the file system's maximum file size is refused before the transfer" {
	start_sandbox
	create_disk 8M
	mkfs.ext2 -q -b 1024 "$DEVICE"
	mkdir mnt
	run_in_sandbox mount "$DEVICE" mnt
	truncate -s 20G large
	run -1 run_in_sandbox vpipe-mux --via 'vpipe-demux -d mnt' large
	assert_line --partial 'cannot write mnt/large: File too large (20G)'
}

@test "a pipe fails if its directory is renamed or replaced during the transfer" {
	for arguments in '-d out' x=out/x '-a -d out'; do
		start_transfer "$arguments"
		mv out out.old
		[[ $arguments == x=* ]] || mkdir out
		assert_transfer_fails 'the directory of out/x was removed or replaced'
		assert_files out.old
	done
}

@test "a pipe fails at the next write if its temporary file is removed" {
	for path in out/x.partial out; do
		rm -f go
		start_background mux vpipe-mux --via 'vpipe-demux -d out' \
			"x=$GATED_SOURCE; wait-for-file never"
		wait_until has_size out/x.partial $((1 << 20))
		rm -r "$path"
		assert_transfer_fails 'the temporary file for out/x was removed or replaced'
	done
}

@test "a pipe fails if its temporary file is replaced or truncated" {
	start_transfer '-d out'
	mv out/x.partial moved
	echo other >out/x.partial
	assert_transfer_fails 'the temporary file for out/x was removed or replaced'
	assert_equal "$(<out/x.partial)" other
	start_transfer '-d out'
	truncate -s 0 out/x.partial
	assert_transfer_fails 'another process changed the size of the temporary file'
}

@test "a pipe fails if the file of stdout is removed, unless it never had a name" {
	start_background mux sh -c "vpipe-mux 'x=$GATED_SOURCE' | vpipe-demux >output"
	wait_until has_size output 1
	rm output
	touch go
	wait_for_exit mux 1
	assert_text mux.err 'the file of stdout was removed'
	exec {fd}>output
	rm output
	vpipe-mux data | vpipe-demux >&"$fd"
	cmp data "/dev/fd/$fd"
}
