#include "os/file_metadata.h"

#include <errno.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "os/file_system.h"
#include "os/sparse_file.h"

/*
 * A relay of version 0.1.0 discards the attribute list, but forwards the UUID. So the UUID of a
 * file that others cannot read has version 8, which RFC 9562 leaves to applications.
 */
constexpr size_t UUID_VERSION_INDEX = 6;
constexpr uint8_t UUID_VERSION_MASK = 0xf0;
constexpr uint8_t UUID_VERSION_PRIVATE_FILE = 0x80;

void file_metadata_attach(struct pipe_info *info, const struct stat *status)
{
	uint8_t *version = &info->uuid.bytes[UUID_VERSION_INDEX];
	struct file_metadata metadata = { status->st_mode, status->st_mtim,
					  sparse_file_estimate_holes(status) };

	/* The group and time of a device node say nothing about an image of that device. */
	if (S_ISBLK(status->st_mode)) {
		metadata.permissions = S_IRUSR | S_IWUSR;
		clock_gettime(CLOCK_REALTIME, &metadata.modification_time);
	}
	attribute_list_add_file_metadata(&info->attributes, &metadata);
	if (!(metadata.permissions & S_IROTH))
		*version = (uint8_t)((*version & ~UUID_VERSION_MASK) | UUID_VERSION_PRIVATE_FILE);
}

struct file_metadata file_metadata_get(const struct pipe_info *info)
{
	uint8_t version = info->uuid.bytes[UUID_VERSION_INDEX] & UUID_VERSION_MASK;
	struct file_metadata metadata;

	if (attribute_list_get_file_metadata(&info->attributes, &metadata))
		return metadata;
	return (struct file_metadata){
		.permissions =
			version == UUID_VERSION_PRIVATE_FILE ? S_IRUSR | S_IWUSR : DEFFILEMODE,
		.modification_time.tv_nsec = UTIME_OMIT,
	};
}

int file_metadata_apply_time(const struct file_metadata *metadata, int fd)
{
	/* With UTIME_OMIT for the access time, libfuse 2 ignores the whole call. */
	const struct timespec times[] = { { .tv_nsec = UTIME_NOW }, metadata->modification_time };

	if (metadata->modification_time.tv_nsec == UTIME_OMIT || futimens(fd, times) == 0)
		return 0;
	return file_system_is_unsupported_error(errno) ? 0 : errno;
}

static const char acl_attribute_name[] = "system.posix_acl_access";

/*
 * With an ACL, the group bits of the mode are its mask. They must neither apply without the old
 * file's ACL, nor widen one that the new file inherited. Returns false with errno set.
 */
static bool copy_acl(const char *old_path, int new_fd)
{
	char *acl = memory_reallocate(nullptr, 1, XATTR_SIZE_MAX);
	ssize_t size = lgetxattr(old_path, acl_attribute_name, acl, XATTR_SIZE_MAX);
	bool is_copied = size > 0 ? fsetxattr(new_fd, acl_attribute_name, acl, (size_t)size, 0) == 0
				  : fremovexattr(new_fd, acl_attribute_name) == 0 ||
					    errno == ENODATA || errno == EOPNOTSUPP;

	free(acl);
	return is_copied;
}

int file_metadata_copy_permissions(const char *old_path, const struct stat *old_status, int new_fd)
{
	/* Set-uid and set-gid were granted to the old content, and not to a sender's. */
	mode_t mode = old_status->st_mode & ACCESSPERMS;
	mode_t group_only_bits = S_IRWXG & ~((mode & S_IRWXO) << 3);

	/* If the group cannot be kept, its permissions must not pass to the new group. */
	if (fchown(new_fd, old_status->st_uid, old_status->st_gid) < 0 &&
	    fchown(new_fd, (uid_t)-1, old_status->st_gid) < 0)
		mode &= ~group_only_bits;
	if (copy_acl(old_path, new_fd) && fchmod(new_fd, mode) == 0)
		return 0;
	return file_system_is_unsupported_error(errno) ? 0 : errno;
}
