#include "endpoint/sink_registry.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/major.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/memory.h"
#include "endpoint/sink_fd.h"
#include "os/descriptor.h"

constexpr int MAX_SYMLINK_DEPTH = 40;

struct fd_sink_entry {
	SLIST_ENTRY(fd_sink_entry) next;
	struct sink *sink;
	int fd; /* inherited; or -1 for a path, which `device` and `inode` identify */
	dev_t device;
	ino_t inode;
};

static struct sink *find_fd_sink(struct sink_registry *registry, const struct fd_sink_entry *key)
{
	struct fd_sink_entry *entry;

	SLIST_FOREACH (entry, &registry->fd_sinks, next) {
		if (entry->fd == key->fd && entry->device == key->device &&
		    entry->inode == key->inode) {
			entry->sink->sharing = SINK_SHARED;
			return sink_retain(entry->sink);
		}
	}
	return nullptr;
}

static struct sink *register_fd_sink(struct sink_registry *registry, struct fd_sink_entry key,
				     struct sink *sink)
{
	struct fd_sink_entry *entry = NEW(struct fd_sink_entry);

	*entry = key;
	entry->sink = sink;
	SLIST_INSERT_HEAD(&registry->fd_sinks, entry, next);
	return sink_retain(sink);
}

struct sink *sink_registry_open_fd(struct sink_registry *registry, int fd, struct error **error)
{
	static const char *const stdio_names[] = { "stdin", "stdout", "stderr" };
	struct fd_sink_entry key = { .fd = fd };
	struct sink *sink = find_fd_sink(registry, &key);
	struct stat status;

	if (sink)
		return sink;
	if (!descriptor_claim_inherited(fd) || fstat(fd, &status) < 0) {
		*error = error_create(ERROR_SYSTEM, "cannot write descriptor %d: not open", fd);
		return nullptr;
	}
	char *label =
		fd <= STDERR_FILENO ? text_copy(stdio_names[fd]) : text_format("descriptor %d", fd);

	sink = descriptor_classify_mode(status.st_mode) == DESCRIPTOR_STORAGE
		       ? sink_file_create_inherited(&registry->files, fd, label)
		       : sink_fd_create(registry->files.logs.context, fd, label);
	if (fd <= STDERR_FILENO)
		sink->sharing = SINK_SHARED;
	free(label);
	return register_fd_sink(registry, key, sink);
}

/* A symbolic link that the user names is followed, as by the shell, even if it is dangling. */
static char *follow_symlinks(const char *path)
{
	char *current = text_copy(path);
	char link_target[PATH_MAX];
	ssize_t size;

	for (int i = 0; i < MAX_SYMLINK_DEPTH &&
			(size = readlink(current, link_target, sizeof(link_target))) > 0;
	     i++) {
		int directory_length =
			link_target[0] == '/' ? 0 : (int)(basename(current) - current);
		char *next =
			text_format("%.*s%.*s", directory_length, current, (int)size, link_target);

		free(current);
		current = next;
	}
	return current;
}

static struct sink *open_file_sink(struct sink_registry *registry, const char *path,
				   enum write_mode write_mode)
{
	char *file_path = follow_symlinks(path);
	char *directory = text_copy_prefix(file_path, (size_t)(basename(file_path) - file_path));
	char *real_directory = file_system_resolve_path(directory);
	struct sink *sink = sink_file_open(
		&registry->files, &(struct sink_file_config){ .directory = directory,
							      .real_directory = real_directory,
							      .name = basename(file_path),
							      .trust = PATH_FROM_USER,
							      .write_mode = write_mode });

	free(real_directory);
	free(directory);
	free(file_path);
	return sink;
}

/* Character devices can be polled, except for tapes, on which write() blocks regardless. */
static bool is_pollable(const struct stat *status)
{
	return S_ISFIFO(status->st_mode) ||
	       (S_ISCHR(status->st_mode) && major(status->st_rdev) != SCSI_TAPE_MAJOR);
}

/* A file created under /dev would be in memory, while the user expects a write to a disk. */
static bool is_missing_device(const char *path)
{
	char *real_path = file_system_resolve_path(path);
	bool is_under_dev =
		text_skip_prefix(real_path, "/dev/") && !text_skip_prefix(real_path, "/dev/shm/");

	free(real_path);
	return is_under_dev && access(path, F_OK) < 0;
}

struct sink *sink_registry_open_path(struct sink_registry *registry, const char *path,
				     struct error **error)
{
	struct stat status = { .st_mode = S_IFREG };
	const char *cause = nullptr;
	int fd = descriptor_parse_path(path);

	if (fd >= 0)
		return sink_registry_open_fd(registry, fd, error);
	if (stat(path, &status) < 0 && errno != ENOENT)
		cause = strerror(errno);
	else if (!name_is_valid(basename(path)))
		cause = "is a directory (-d DIR writes each pipe to a file in DIR)";
	else if (S_ISDIR(status.st_mode) && registry->files.logs.write_mode != WRITE_REPLACE)
		cause = "is a directory (-d DIR writes each pipe to a file in DIR, and --force "
			"lets a directory replace it)";
	else if (S_ISSOCK(status.st_mode))
		cause = "is a socket (use connect:PATH)";
	else if (is_missing_device(path))
		cause = "there is no such device (lsblk lists the disks)";
	if (cause) {
		*error = error_create(ERROR_SYSTEM, "cannot write %s: %s", path, cause);
		return nullptr;
	}
	if (!is_pollable(&status)) {
		bool is_device = !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
		struct sink *sink = open_file_sink(
			registry, path, is_device ? WRITE_DEVICE : registry->byte_write_mode);

		/* A tape may continue at its position, after the data of a failed pipe. */
		sink->can_keep_data = !S_ISCHR(status.st_mode);
		return sink;
	}

	struct fd_sink_entry key = { .fd = -1, .device = status.st_dev, .inode = status.st_ino };
	struct sink *sink = find_fd_sink(registry, &key);

	return sink ? sink
		    : register_fd_sink(registry, key,
				       sink_fd_create(registry->files.logs.context, -1, path));
}

void sink_registry_clear(struct sink_registry *registry)
{
	for (struct fd_sink_entry *entry; (entry = SLIST_FIRST(&registry->fd_sinks));) {
		SLIST_REMOVE_HEAD(&registry->fd_sinks, next);
		sink_release(entry->sink);
		free(entry);
	}
}
