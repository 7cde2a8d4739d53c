#include "os/file_system.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"

bool file_system_is_unsupported_error(int error)
{
	return error == EPERM || error == EACCES || error == EOPNOTSUPP || error == ENOSYS;
}

bool file_system_is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool file_system_is_path_of(int directory_fd, const char *path, int flags, int fd)
{
	struct stat fd_status, path_status;

	return fstat(fd, &fd_status) == 0 &&
	       fstatat(directory_fd, path, &path_status, flags) == 0 &&
	       file_system_is_same_file(&fd_status, &path_status);
}

bool file_system_is_mount_point(int directory_fd, const char *name)
{
	struct statx status;

	return statx(directory_fd, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, 0, &status) == 0 &&
	       (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

struct error *file_system_create_exists_error(const char *path)
{
	return error_create(ERROR_SYSTEM, "%s already exists (--force replaces it)", path);
}

char *file_system_resolve_path(const char *path)
{
	char *prefix = text_copy(path), *real_path;
	size_t end = strlen(prefix);

	/* Removes trailing components until the prefix exists. */
	while (!(real_path = realpath(end > 0 ? prefix : ".", nullptr)) && end > 0) {
		do
			end--;
		while (end > 0 && prefix[end - 1] != '/');
		prefix[end] = '\0';
	}
	char *joined = text_copy(real_path && strcmp(real_path, "/") != 0 ? real_path : "");

	/* The result must be the same once the missing directories have been created. */
	for (const char *name = path + end; *name; name += strspn(name, "/")) {
		size_t length = strcspn(name, "/");

		if (length > 1 || (length == 1 && name[0] != '.'))
			text_append(&joined, "/%.*s", (int)length, name);
		name += length;
	}
	free(real_path);
	free(prefix);
	return joined;
}

static int rename_replacing(int directory_fd, const char *old_name, const char *new_name)
{
	return renameat(directory_fd, old_name, directory_fd, new_name) == 0 ? 0 : errno;
}

int file_system_rename(int directory_fd, const char *old_name, const char *new_name,
		       enum rename_mode mode)
{
	struct stat status;

	if (mode == RENAME_MODE_REPLACE)
		return rename_replacing(directory_fd, old_name, new_name);
	if (renameat2(directory_fd, old_name, directory_fd, new_name, RENAME_NOREPLACE) == 0)
		return 0;
	if (errno != EINVAL && !file_system_is_unsupported_error(errno))
		return errno;
	/* NFS has no RENAME_NOREPLACE, but link() also fails atomically if the name exists. */
	if (linkat(directory_fd, old_name, directory_fd, new_name, 0) == 0) {
		unlinkat(directory_fd, old_name, 0);
		return 0;
	}
	if (!file_system_is_unsupported_error(errno))
		return errno;
	/*
	 * exFAT on FUSE has neither. Reserving the name with O_EXCL would close the race between
	 * the next two calls, but a crash would then leave an empty file under the final name.
	 */
	if (fstatat(directory_fd, new_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
		return EEXIST;
	return errno == ENOENT ? rename_replacing(directory_fd, old_name, new_name) : errno;
}

int file_system_check_rename(int directory_fd, const char *name)
{
	struct statx directory, file;
	bool exists = statx(directory_fd, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &file) == 0;

	if (statx(directory_fd, "", AT_EMPTY_PATH, 0, &directory) == 0 &&
	    (directory.stx_attributes & STATX_ATTR_APPEND))
		return EPERM;
	if (exists && (file.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return EBUSY;
	/*
	 * rmdir() cannot remove a file, but before it fails with ENOTDIR it makes the same checks
	 * as rename(): a sticky directory, and an immutable, append-only or swap file.
	 */
	if (exists && !S_ISDIR(file.stx_mode) && unlinkat(directory_fd, name, AT_REMOVEDIR) < 0 &&
	    errno == EPERM)
		return EPERM;
	return 0;
}

bool file_system_is_fuse(int fd)
{
	struct statfs fs_status;

	return fstatfs(fd, &fs_status) == 0 && fs_status.f_type == FUSE_SUPER_MAGIC;
}

/* Other file systems may compress, deduplicate, or report nominal figures. */
static bool has_exact_free_space(const struct statfs *fs_status)
{
	switch (fs_status->f_type) {
	case EXT4_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	case MSDOS_SUPER_MAGIC:
	case EXFAT_SUPER_MAGIC:
	case TMPFS_MAGIC:
		return fs_status->f_blocks > 0; /* a tmpfs without a limit reports 0 */
	default:
		return false;
	}
}

/* lseek() rejects an offset beyond the file system's maximum file size, such as 4G on FAT. */
static bool probe_size_limit_exceeded(int fd, uint64_t size)
{
	struct rlimit limit;

	if (size > INT64_MAX || (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur))
		return true;
	bool is_rejected = lseek(fd, (off_t)size, SEEK_SET) < 0 && errno == EINVAL;

	lseek(fd, 0, SEEK_SET);
	return is_rejected;
}

struct error *file_system_check_capacity(int fd, const char *path, uint64_t size,
					 uint64_t hole_bytes)
{
	struct statfs fs_status;

	if (probe_size_limit_exceeded(fd, size))
		return error_create(ERROR_LIMIT, "cannot write %s: %s (%s)", path, strerror(EFBIG),
				    units_format_size(size).text);
	if (fstatfs(fd, &fs_status) < 0 || !has_exact_free_space(&fs_status))
		return nullptr;
	uint64_t free_size = fs_status.f_bfree * (uint64_t)fs_status.f_frsize;
	uint64_t data_size = size - MIN(size, hole_bytes);

	if (data_size <= free_size)
		return nullptr;
	return error_create(ERROR_LIMIT, "cannot write %s: %s (%s is free, and the file is %s%s)",
			    path, strerror(ENOSPC), units_format_size(free_size).text,
			    units_format_size(data_size).text,
			    hole_bytes > 0 ? " without its holes" : "");
}

/* A directory without read permission is opened with O_PATH: usable, but not for fsync(). */
static int open_directory(int parent_fd, const char *path, int flags)
{
	int fd = openat(parent_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags);

	return fd < 0 && errno == EACCES
		       ? openat(parent_fd, path, O_PATH | O_DIRECTORY | O_CLOEXEC | flags)
		       : fd;
}

/* Opens `name` in `parent_fd` with `flags` added, and creates it if needed. Closes `parent_fd`. */
static int open_subdirectory(int parent_fd, const char *name, int flags)
{
	int fd = open_directory(parent_fd, name, flags);

	if (fd < 0 && errno == ENOENT &&
	    (mkdirat(parent_fd, name, ACCESSPERMS) == 0 || errno == EEXIST)) {
		errno = descriptor_flush(parent_fd);
		fd = errno ? -1 : open_directory(parent_fd, name, flags);
	}
	descriptor_close_on_error(parent_fd);
	return fd;
}

int file_system_open_directory(const char *path)
{
	return open_directory(AT_FDCWD, path, 0);
}

int file_system_create_directory(const char *path)
{
	int fd = file_system_open_directory(path);

	if (fd >= 0 || errno != ENOENT)
		return fd;
	char *copy = text_copy(path), *remaining_path = copy;

	fd = file_system_open_directory(path[0] == '/' ? "/" : ".");
	for (const char *component; fd >= 0 && (component = strsep(&remaining_path, "/"));)
		if (component[0])
			fd = open_subdirectory(fd, component, 0);
	free(copy);
	return fd;
}

int file_system_open_parent_beneath(int root_fd, const char *path)
{
	char *copy = text_copy(path), *remaining_path = copy;
	int fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);

	for (char *name; fd >= 0 && (name = strsep(&remaining_path, "/")) && remaining_path;) {
		errno = EXDEV;
		int next_fd =
			strcmp(name, "..") == 0
				? -1
				: openat(fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

		descriptor_close_on_error(fd);
		fd = next_fd;
	}
	free(copy);
	return fd;
}

DIR *file_system_open_listing(int directory_fd)
{
	int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *stream = fd < 0 ? nullptr : fdopendir(fd);

	if (fd >= 0 && !stream)
		descriptor_close_on_error(fd);
	return stream;
}

const struct dirent *file_system_read_listing(DIR *stream)
{
	const struct dirent *entry;

	do {
		errno = 0;
		entry = readdir(stream);
	} while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
	return entry;
}

/* A directory that is being emptied. `name` points into its parent's stream, which is idle. */
struct removal_level {
	DIR *stream;
	int fd; /* of `stream` */
	int parent_fd;
	const char *name;
};

/* Removes a file or an empty directory, or else sets `level->stream`. Returns an errno. */
static int remove_or_open(struct removal_level *level)
{
	int parent_fd = level->parent_fd;

	if (unlinkat(parent_fd, level->name, 0) == 0 || errno == ENOENT)
		return 0;
	/* For a mount point, rmdir() fails with EBUSY before it looks for entries. */
	if (errno == EISDIR && unlinkat(parent_fd, level->name, AT_REMOVEDIR) == 0)
		return 0;
	if (errno != ENOTEMPTY && errno != EEXIST)
		return errno;
	if (faccessat(parent_fd, level->name, R_OK | W_OK | X_OK, AT_EACCESS) < 0)
		fchmodat(parent_fd, level->name, S_IRWXU, AT_SYMLINK_NOFOLLOW);
	int fd = openat(parent_fd, level->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return errno;
	level->stream = file_system_open_listing(fd);
	descriptor_close_on_error(fd);
	if (!level->stream)
		return errno;
	level->fd = dirfd(level->stream);
	assert(level->fd >= 0);
	return 0;
}

int file_system_remove_tree(int parent_fd, const char *name)
{
	struct removal_level next = { .parent_fd = parent_fd, .name = name }, *levels = nullptr;
	size_t depth = 0;
	int first_error = remove_or_open(&next);

	if (next.stream)
		ARRAY_APPEND(levels, depth, next);
	while (depth > 0) {
		const struct removal_level *level = &levels[depth - 1];
		const struct dirent *entry = file_system_read_listing(level->stream);
		int error;

		if (entry) {
			next = (struct removal_level){ .parent_fd = level->fd,
						       .name = entry->d_name };
			error = remove_or_open(&next);
			if (next.stream)
				ARRAY_APPEND(levels, depth, next);
		} else {
			closedir(level->stream);
			error = unlinkat(level->parent_fd, level->name, AT_REMOVEDIR) < 0 ? errno
											  : 0;
			depth--;
		}
		first_error = first_error ? first_error : error;
	}
	free(levels);
	return first_error;
}

struct merge_level {
	DIR *from;
	int from_fd, to_fd;
};

/* Returns a level with `from` set if `name` is a directory on both sides. */
static struct merge_level merge_entry(int from_fd, int to_fd, const char *name)
{
	constexpr int FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
	struct stat from, to;

	if (fstatat(from_fd, name, &from, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISDIR(from.st_mode) && (file_system_is_mount_point(from_fd, name) ||
				       file_system_is_mount_point(to_fd, name))))
		return (struct merge_level){};
	/* A rename writes to the entry .. of a directory, and so needs write permission too. */
	if (S_ISDIR(from.st_mode))
		fchmodat(from_fd, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);
	if (fstatat(to_fd, name, &to, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISREG(from.st_mode) && from.st_size > to.st_size)) {
		renameat(from_fd, name, to_fd, name);
		return (struct merge_level){};
	}
	if (!S_ISDIR(from.st_mode) || !S_ISDIR(to.st_mode))
		return (struct merge_level){};
	struct merge_level level = { .to_fd = openat(to_fd, name, FLAGS) };
	int fd = level.to_fd >= 0 ? openat(from_fd, name, FLAGS) : -1;

	if (fd >= 0)
		level.from = file_system_open_listing(fd);
	descriptor_close_fd(fd);
	if (!level.from) {
		descriptor_close_fd(level.to_fd);
		return (struct merge_level){};
	}
	level.from_fd = dirfd(level.from);
	assert(level.from_fd >= 0);
	return level;
}

void file_system_merge_trees(int from_fd, int to_fd)
{
	struct merge_level next = merge_entry(from_fd, to_fd, "."), *levels = nullptr;
	size_t depth = 0;

	while (next.from || depth > 0) {
		if (next.from) {
			fchmod(next.to_fd, S_IRWXU);
			ARRAY_APPEND(levels, depth, next);
		}
		struct merge_level level = levels[depth - 1];
		const struct dirent *entry = file_system_read_listing(level.from);

		next = entry ? merge_entry(level.from_fd, level.to_fd, entry->d_name)
			     : (struct merge_level){};
		if (!entry) {
			closedir(level.from);
			descriptor_close_fd(level.to_fd);
			depth--;
		}
	}
	free(levels);
}

bool file_system_has_durable_syncfs(int fd)
{
	struct statfs fs_status;

	return fstatfs(fd, &fs_status) == 0 &&
	       (fs_status.f_type == EXT4_SUPER_MAGIC || fs_status.f_type == XFS_SUPER_MAGIC ||
		fs_status.f_type == BTRFS_SUPER_MAGIC);
}

const char *file_system_get_temporary_directory()
{
	const char *tmpdir = getenv("TMPDIR");

	return tmpdir && tmpdir[0] ? tmpdir : "/var/tmp"; /* /tmp is often a tmpfs */
}

int file_system_open_anonymous_file()
{
	char *path = text_format("%s/vpipe-spool-XXXXXX", file_system_get_temporary_directory());
	int fd = mkostemp(path, O_CLOEXEC);

	if (fd >= 0)
		unlink(path);
	free(path);
	return fd;
}

struct error *file_system_check_tilde(const char *path)
{
	if (path[0] != '~')
		return nullptr;
	char *user_name = text_copy_prefix(path + 1, strcspn(path + 1, "/"));
	/* As in the shell, ~lock.tmp is an ordinary file name unless there is such a user. */
	bool is_home_directory = user_name[0] == '\0' || getpwnam(user_name);

	free(user_name);
	if (!is_home_directory)
		return nullptr;
	return error_create(ERROR_INVALID, "the shell did not expand ~ here: write $HOME or an "
					   "absolute path (or ./~ for a literal ~)");
}

int file_system_open_sink_directory(const char *directory, const char *subdirectory,
				    enum path_trust trust)
{
	int fd = trust == PATH_FROM_PEER ? file_system_create_directory(directory)
					 : file_system_open_directory(directory);

	if (fd >= 0 && subdirectory)
		fd = open_subdirectory(fd, subdirectory, O_NOFOLLOW);
	return fd;
}

bool file_system_is_sink_directory(const char *directory, const char *subdirectory, int fd)
{
	char *path = text_format("%s/%s", directory, subdirectory ? subdirectory : "");
	bool is_same = file_system_is_path_of(AT_FDCWD, path, 0, fd);

	free(path);
	return is_same;
}
