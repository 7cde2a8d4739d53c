#include "endpoint/source_snapshot.h"

#include <errno.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"
#include "os/file_system.h"

constexpr size_t MAX_PREFIX_SIZE = 4096;

struct source_snapshot *source_snapshot_create(int fd, const char *path)
{
	struct stat status;

	if (fstat(fd, &status) < 0 || !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)))
		return nullptr;
	struct source_snapshot *snapshot = NEW(struct source_snapshot);

	*snapshot = (struct source_snapshot){ .status = status, .fd = fd, .path = path };
	if (S_ISBLK(status.st_mode))
		snapshot->device = block_device_get_state(fd);
	return snapshot;
}

void source_snapshot_record_read(struct source_snapshot *snapshot, const uint8_t *data, size_t size)
{
	if (snapshot->read_size == 0) {
		snapshot->prefix_size = MIN(size, MAX_PREFIX_SIZE);
		snapshot->prefix_checksum = checksum_update(0, data, snapshot->prefix_size);
	}
	snapshot->read_size += size;
}

/* A device that shrinks or loses its medium reports end of file, and no error. */
static struct error *verify_device(const struct block_device_state *initial, int fd,
				   const char *path)
{
	struct block_device_state current = block_device_get_state(fd);
	off_t offset = lseek(fd, 0, SEEK_CUR);
	uint64_t end =
		current.size != initial->size || offset < 0 ? current.size : (uint64_t)offset;

	if (initial->size == 0)
		return error_create(ERROR_SYSTEM, "%s has no medium (its size is 0)", path);
	if (current.disk_sequence != initial->disk_sequence)
		return error_create(ERROR_SYSTEM, "the medium of %s changed while it was read",
				    path);
	if (end != initial->size)
		return error_create(ERROR_SYSTEM, "%s changed size from %s to %s while it was read",
				    path, units_format_size(initial->size).text,
				    units_format_size(end).text);
	return nullptr;
}

static bool is_appended_to(const struct source_snapshot *snapshot, const struct stat *current)
{
	off_t offset = lseek(snapshot->fd, 0, SEEK_CUR);
	uint8_t prefix[MAX_PREFIX_SIZE];

	return current->st_size >= offset &&
	       pread(snapshot->fd, prefix, snapshot->prefix_size,
		     offset - (off_t)snapshot->read_size) == (ssize_t)snapshot->prefix_size &&
	       checksum_update(0, prefix, snapshot->prefix_size) == snapshot->prefix_checksum;
}

/* link(), unlink() and rename() update the ctime, and leave the content as it is. */
static bool has_different_links(const struct source_snapshot *snapshot, const struct stat *current)
{
	struct stat path_status;

	if (current->st_nlink != snapshot->status.st_nlink)
		return true;
	if (snapshot->fd == STDIN_FILENO)
		return false;
	return stat(snapshot->path, &path_status) == 0
		       ? !file_system_is_same_file(&path_status, current)
		       : errno == ENOENT;
}

static bool is_modified(const struct source_snapshot *snapshot, const struct stat *current)
{
	const struct stat *initial = &snapshot->status;

	if (current->st_size != initial->st_size)
		return true;
	/* A file that is generated as it is read, as in /proc, has size 0 and arbitrary times. */
	if (current->st_size == 0)
		return false;
	/* A writer such as cp -p can restore the mtime, but not the ctime. */
	return timespeccmp(&current->st_mtim, &initial->st_mtim, !=) ||
	       (timespeccmp(&current->st_ctim, &initial->st_ctim, !=) &&
		!has_different_links(snapshot, current));
}

struct error *source_snapshot_verify(const struct source_snapshot *snapshot)
{
	const struct stat *initial = &snapshot->status;
	const char *path = snapshot->path;
	struct stat current;

	if (S_ISBLK(initial->st_mode))
		return verify_device(&snapshot->device, snapshot->fd, path);
	if (fstat(snapshot->fd, &current) < 0)
		return error_create_from_errno(errno, "cannot stat %s after reading it", path);
	if (snapshot->allows_growth && current.st_size > initial->st_size
		    ? is_appended_to(snapshot, &current)
		    : !is_modified(snapshot, &current))
		return nullptr;
	return error_create(ERROR_SYSTEM, "%s changed while it was read (%s)", path,
			    snapshot->allows_growth ? "only appending is allowed"
						    : "--lines allows a log to grow");
}
