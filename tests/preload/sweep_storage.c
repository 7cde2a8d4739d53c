/*
 * Pauses or fails the file and device I/O of a process in the failure sweep.
 *
 *   SWEEP_SOURCE=PATH  reads of PATH pause at SWEEP_OFFSET; with SWEEP_ACTION=error they then fail
 *   SWEEP_OPEN=PATH    open() of PATH pauses
 *   SWEEP_SINK=PREFIX  once SWEEP_OFFSET bytes are written to paths with PREFIX, writes and flushes
 *                      fail with SWEEP_ACTION=error, and flushes pause with SWEEP_ACTION=pause
 *
 * A flush of the sink that succeeds after N bytes creates the marker "flushed.N".
 */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "../support/sweep_marker.h"

#define REAL(name) ((typeof(&(name)))dlsym(RTLD_NEXT, #name))

static const char *source_path, *open_path, *sink_prefix, *action = "";
static size_t trigger_offset;
static atomic_size_t written_size;

[[gnu::constructor]] static void read_environment()
{
	const char *offset = getenv("SWEEP_OFFSET"), *action_name = getenv("SWEEP_ACTION");

	source_path = getenv("SWEEP_SOURCE");
	open_path = getenv("SWEEP_OPEN");
	sink_prefix = getenv("SWEEP_SINK");
	action = action_name ? action_name : "";
	trigger_offset = offset ? strtoul(offset, nullptr, 10) : 0;
}

static bool has_path_prefix(int fd, const char *prefix)
{
	char link[sizeof("/proc/self/fd/-2147483648")], path[PATH_MAX] = "";

	if (!prefix)
		return false;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) > 0 &&
	       strncmp(path, prefix, strlen(prefix)) == 0;
}

static bool is_action(const char *name)
{
	return strcmp(action, name) == 0;
}

static int inject_error()
{
	create_marker("injected");
	errno = EIO;
	return -1;
}

int open64(const char *path, int flags, ...)
{
	va_list arguments;

	va_start(arguments);
	mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE
			      ? va_arg(arguments, mode_t)
			      : 0;

	va_end(arguments);
	if (open_path && strcmp(path, open_path) == 0)
		pause_until_resumed();
	return REAL(open64)(path, flags, mode);
}

/* Reports a page cache miss, so that the read that pauses is made off the event loop. */
ssize_t preadv64v2(int fd, const struct iovec *vectors, int count, off64_t offset, int flags)
{
	if (!has_path_prefix(fd, source_path))
		return REAL(preadv64v2)(fd, vectors, count, offset, flags);
	errno = EAGAIN;
	return -1;
}

/* Limits `*size` so that a read at `offset` ends at the trigger. Returns -1 if it is to fail. */
static int prepare_source_read(off64_t offset, size_t *size)
{
	if ((size_t)offset < trigger_offset) {
		*size = MIN(*size, trigger_offset - (size_t)offset);
		return 0;
	}
	pause_until_resumed();
	return is_action("error") ? inject_error() : 0;
}

ssize_t read(int fd, void *buffer, size_t size)
{
	if (has_path_prefix(fd, source_path) &&
	    prepare_source_read(lseek(fd, 0, SEEK_CUR), &size) < 0)
		return -1;
	return REAL(read)(fd, buffer, size);
}

ssize_t pread64(int fd, void *buffer, size_t size, off64_t offset)
{
	if (has_path_prefix(fd, source_path) && prepare_source_read(offset, &size) < 0)
		return -1;
	return REAL(pread64)(fd, buffer, size, offset);
}

/* An `offset` of -1 is the file position. */
static ssize_t write_sink(int fd, const struct iovec *vectors, int count, off64_t offset)
{
	struct iovec first = vectors[0];

	if (is_action("error")) {
		size_t size = written_size;

		if (size >= trigger_offset)
			return inject_error();
		first.iov_len = MIN(first.iov_len, trigger_offset - size);
		vectors = &first;
		count = 1;
	}
	ssize_t result = pwritev64v2(fd, vectors, count, offset, 0);

	written_size += (size_t)MAX(result, 0);
	return result;
}

ssize_t write(int fd, const void *data, size_t size)
{
	return has_path_prefix(fd, sink_prefix)
		       ? write_sink(fd, &(struct iovec){ (void *)data, size }, 1, -1)
		       : REAL(write)(fd, data, size);
}

ssize_t writev(int fd, const struct iovec *vectors, int count)
{
	return has_path_prefix(fd, sink_prefix) ? write_sink(fd, vectors, count, -1)
						: REAL(writev)(fd, vectors, count);
}

ssize_t pwritev64(int fd, const struct iovec *vectors, int count, off64_t offset)
{
	return has_path_prefix(fd, sink_prefix) ? write_sink(fd, vectors, count, offset)
						: REAL(pwritev64)(fd, vectors, count, offset);
}

/* The sweep checks only that the call is made, so a sink's flush does not wait for the disk. */
static int flush_sink()
{
	size_t size = written_size;
	char marker[sizeof("flushed.18446744073709551615")];

	if (size >= trigger_offset && is_action("error"))
		return inject_error();
	if (size >= trigger_offset && is_action("pause"))
		pause_until_resumed();
	snprintf(marker, sizeof(marker), "flushed.%zu", size);
	create_marker(marker);
	return 0;
}

int fsync(int fd)
{
	return has_path_prefix(fd, sink_prefix) ? flush_sink() : REAL(fsync)(fd);
}

int syncfs(int fd)
{
	return has_path_prefix(fd, sink_prefix) ? flush_sink() : REAL(syncfs)(fd);
}
