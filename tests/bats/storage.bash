# shellcheck shell=bash
# Loop devices and file systems for tests. All of them disappear when the test's processes exit.

# attach_loop_device FILE [LOSETUP_OPTION]...: sets $DEVICE.
attach_loop_device() {
	local fd
	require_root
	DEVICE=$(losetup --find --show "${@:2}" "$1") || skip "needs loop devices"
	# A device that is open is only marked, and is detached at its last close.
	# shellcheck disable=SC2034
	exec {fd}<"$DEVICE"
	losetup --detach "$DEVICE"
}

# create_disk SIZE [LOSETUP_OPTION]...: a zeroed $DEVICE on the file disk.img.
create_disk() {
	truncate -s "$1" disk.img
	attach_loop_device disk.img "${@:2}"
}

# create_random_disk FILE SIZE: a $DEVICE that holds random bytes.
create_random_disk() {
	create_random_file "$1" "$2"
	attach_loop_device "$1"
}

# resize_disk SIZE
resize_disk() {
	truncate -s "$1" disk.img
	losetup --set-capacity "$DEVICE"
}

# mount_fuse PROGRAM...: runs a FUSE server in the sandbox, and waits until it has mounted `mnt`.
mount_fuse() {
	[[ -w /dev/fuse ]] || skip "needs access to /dev/fuse"
	mkdir -p mnt
	start_background fuse run_in_sandbox "$@"
	wait_until run_in_sandbox grep -qF " $PWD/mnt fuse" /proc/self/mounts
}

# mount_limited_fs [LIMITATION]...: mirrors `backing` on `mnt`; see tests/tools/limited-fs.c.
mount_limited_fs() {
	start_sandbox
	mkdir -p backing
	mount_fuse limited-fs backing mnt "$@"
}

# A FUSE server that outlives the sandbox unmounts its own file system as it exits, and then waits
# for its own reply, in uninterruptible sleep. So the server is killed first.
teardown() {
	[[ ! -e $STATE/fuse.pid ]] || ! is_running fuse || kill_process fuse
	common_teardown
}

# has_hidden_partial DIRECTORY MIN_BYTES [/ENTRY]: of a file, or of an entry of a tree.
has_hidden_partial() {
	local path
	for path in "$1"/.vpipe-*.partial; do
		! has_size "$path${3-}" "$2" || return 0
	done
	return 1
}

# Gives PATH.partial the mark that a receiver does.
mark_partial() { # PATH
	setfattr -n user.vpipe.partial -v "$(stat -c '%i %.9W' "$1.partial") ${1##*/}.partial" \
		"$1.partial"
}
