#include "os/block_device.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <mntent.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"

struct block_device_state block_device_get_state(int fd)
{
	struct block_device_state state = {};
	int is_read_only = 0;

	ioctl(fd, BLKGETSIZE64, &state.size);
	ioctl(fd, BLKGETDISKSEQ, &state.disk_sequence);
	ioctl(fd, BLKROGET, &is_read_only);
	state.is_read_only = is_read_only;
	return state;
}

/* Returns the inode of `suffix` under the sysfs directory of `device`, or 0. */
static ino_t get_sysfs_inode(dev_t device, const char *suffix)
{
	char *path = text_format("/sys/dev/block/%u:%u/%s", major(device), minor(device), suffix);
	struct stat status;
	ino_t inode = stat(path, &status) == 0 ? status.st_ino : 0;

	free(path);
	return inode;
}

/* In sysfs, the directory of a partition is inside that of its disk. */
static bool is_partition_of(dev_t partition, dev_t disk)
{
	ino_t disk_inode = get_sysfs_inode(disk, ".");

	return disk_inode != 0 && get_sysfs_inode(partition, "..") == disk_inode;
}

/* Fails if this mount namespace has a mount of the device `fd`, or of one of its partitions. */
static struct error *check_mounts(int fd, const char *label)
{
	struct stat device, status;
	FILE *mounts = fstat(fd, &device) == 0 ? setmntent("/proc/self/mounts", "re") : nullptr;
	char strings[2 * PATH_MAX];
	struct error *error = nullptr;
	struct mntent mount;

	if (!mounts)
		return nullptr;
	while (!error && getmntent_r(mounts, &mount, strings, sizeof(strings)))
		if (text_skip_prefix(mount.mnt_fsname, "/dev/") &&
		    stat(mount.mnt_fsname, &status) == 0 && S_ISBLK(status.st_mode) &&
		    (status.st_rdev == device.st_rdev ||
		     is_partition_of(status.st_rdev, device.st_rdev)))
			error = error_create(ERROR_REFUSED, "%s is in use: %s is mounted on %s",
					     label, mount.mnt_fsname, mount.mnt_dir);
	endmntent(mounts);
	return error;
}

/*
 * O_EXCL fails with EBUSY if the device or one of its partitions is mounted, or is claimed by swap,
 * LVM, RAID or another process. None of those can claim it while `claim_fd` is open.
 */
static struct error *claim_device(struct disk_guard *guard, int fd, const char *label)
{
	guard->claim_fd = guard->is_inherited ? descriptor_reopen(fd, O_WRONLY | O_EXCL)
					      : open(label, O_WRONLY | O_EXCL | O_CLOEXEC);
	if (guard->claim_fd >= 0)
		return nullptr;
	bool is_busy = errno == EBUSY;
	/* Without permission to open an inherited device again, only its mounts can be checked. */
	struct error *error = check_mounts(fd, label);

	if (error || !is_busy)
		return error;
	return error_create(
		ERROR_REFUSED,
		"%s is in use: it is claimed by a mount, swap, LVM, RAID or another process",
		label);
}

static uint64_t get_offset(int fd)
{
	off_t offset = lseek(fd, 0, SEEK_CUR);

	return offset < 0 ? 0 : (uint64_t)offset;
}

struct error *disk_guard_check_before_write(struct disk_guard *guard, int fd, const char *label,
					    uint64_t size)
{
	struct block_device_state state = guard->initial_state = block_device_get_state(fd);
	uint64_t available_size = state.size - MIN(get_offset(fd), state.size);

	if (state.size == 0)
		return error_create(ERROR_SYSTEM, "%s has no medium (its size is 0)", label);
	if (state.is_read_only)
		return error_create(ERROR_SYSTEM, "%s is a read-only device", label);
	/* Rounded sizes can be equal, so the difference is exact. */
	if (size > available_size)
		return error_create(ERROR_SYSTEM,
				    "%s is too small by %" PRIu64 " bytes: %s, and the image is %s",
				    label, size - available_size,
				    units_format_size(available_size).text,
				    units_format_size(size).text);
	return guard->claim_fd < 0 ? claim_device(guard, fd, label) : nullptr;
}

struct error *disk_guard_check_after_write(const struct disk_guard *guard, int fd,
					   const char *label)
{
	struct block_device_state state = block_device_get_state(fd);

	if (state.disk_sequence != guard->initial_state.disk_sequence)
		return error_create(ERROR_SYSTEM, "the medium of %s changed while it was written",
				    label);
	if (state.size < get_offset(fd))
		return error_create(ERROR_SYSTEM, "%s shrank from %s to %s while it was written",
				    label, units_format_size(guard->initial_state.size).text,
				    units_format_size(state.size).text);
	return nullptr;
}

void disk_guard_release(struct disk_guard *guard)
{
	descriptor_close_fd(guard->claim_fd);
	guard->claim_fd = -1;
}
