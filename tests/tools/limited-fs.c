/*
 * limited-fs BACKING_DIRECTORY MOUNT_POINT [LIMITATION]...
 *
 * A FUSE file system that mirrors a directory, and runs until it is unmounted. It has no
 * RENAME_NOREPLACE, hard links, chmod, chown, utimens or fallocate, and rejects fsync of a
 * directory. The limitations are:
 *
 *   quota       close() of a file that is larger than 1K fails with EDQUOT
 *   no-rename   no file can be renamed
 *   no-replace  rename() fails if the destination exists, as over SFTP
 */
#define FUSE_USE_VERSION 31

#include <err.h>
#include <errno.h>
#include <fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

constexpr off_t QUOTA_SIZE = 1024;

static struct {
	bool has_quota;
	bool has_no_rename;
	bool has_no_replace;
} limitations;

/* The working directory is the backing directory. */
static const char *get_backing_path(const char *path)
{
	return path[1] ? path + 1 : ".";
}

static int convert_result(ssize_t result)
{
	return result < 0 ? -errno : (int)result;
}

static int get_attributes(const char *path, struct stat *status, struct fuse_file_info *file)
{
	return convert_result(file ? fstat((int)file->fh, status)
				   : lstat(get_backing_path(path), status));
}

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file)
{
	int fd = open(get_backing_path(path), file->flags, mode);

	if (fd < 0)
		return -errno;
	file->fh = (uint64_t)fd;
	return 0;
}

static int open_file(const char *path, struct fuse_file_info *file)
{
	return create_file(path, 0, file);
}

static int read_file(const char *, char *data, size_t size, off_t offset,
		     struct fuse_file_info *file)
{
	return convert_result(pread((int)file->fh, data, size, offset));
}

static int write_file(const char *, const char *data, size_t size, off_t offset,
		      struct fuse_file_info *file)
{
	return convert_result(pwrite((int)file->fh, data, size, offset));
}

static int flush_file(const char *, struct fuse_file_info *file)
{
	return limitations.has_quota && lseek((int)file->fh, 0, SEEK_END) > QUOTA_SIZE ? -EDQUOT
										       : 0;
}

static int release_file(const char *, struct fuse_file_info *file)
{
	return convert_result(close((int)file->fh));
}

static int create_directory(const char *path, mode_t mode)
{
	return convert_result(mkdir(get_backing_path(path), mode));
}

static int sync_directory(const char *, int, struct fuse_file_info *)
{
	return -EOPNOTSUPP;
}

static int unlink_file(const char *path)
{
	return convert_result(unlink(get_backing_path(path)));
}

static int rename_file(const char *old_path, const char *new_path, unsigned flags)
{
	if (flags != 0)
		return -EINVAL;
	if (limitations.has_no_rename)
		return -ENOSYS;
	if (limitations.has_no_replace && access(get_backing_path(new_path), F_OK) == 0)
		return -EPERM;
	return convert_result(rename(get_backing_path(old_path), get_backing_path(new_path)));
}

/* By default libfuse renames an open file instead of removing it. */
static void *configure_mount(struct fuse_conn_info *, struct fuse_config *config)
{
	config->hard_remove = true;
	return nullptr;
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = {
		.init = configure_mount,
		.getattr = get_attributes,
		.create = create_file,
		.open = open_file,
		.read = read_file,
		.write = write_file,
		.flush = flush_file,
		.release = release_file,
		.mkdir = create_directory,
		.fsyncdir = sync_directory,
		.unlink = unlink_file,
		.rename = rename_file,
	};

	if (argc < 3)
		errx(2, "usage: limited-fs BACKING_DIRECTORY MOUNT_POINT [LIMITATION]...");
	for (int i = 3; i < argc; i++) {
		if (strcmp(argv[i], "quota") == 0)
			limitations.has_quota = true;
		else if (strcmp(argv[i], "no-rename") == 0)
			limitations.has_no_rename = true;
		else if (strcmp(argv[i], "no-replace") == 0)
			limitations.has_no_replace = true;
		else
			errx(2, "unknown limitation: %s", argv[i]);
	}
	struct fuse_args arguments = FUSE_ARGS_INIT(1, argv);
	struct fuse *fuse = fuse_new(&arguments, &operations, sizeof(operations), nullptr);

	if (!fuse || fuse_mount(fuse, argv[2]) != 0)
		errx(EXIT_FAILURE, "cannot mount %s", argv[2]);
	if (chdir(argv[1]) < 0)
		err(EXIT_FAILURE, "%s", argv[1]);
	return fuse_loop(fuse) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
