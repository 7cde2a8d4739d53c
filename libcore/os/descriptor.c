#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

constexpr size_t MAX_IOVECS = 64;
constexpr uint32_t PIPE_RESIZE_THRESHOLD_BYTES = 256 * KIB;
constexpr int LARGE_PIPE_SIZE = MIB;
/* /dev/tty and /dev/ptmx, for which a second open() may give a different terminal. */
constexpr unsigned TTY_ALIAS_MAJOR = 5;

struct descriptor descriptor_wrap_private(int fd, enum descriptor_kind kind)
{
	return (struct descriptor){ .fd = fd, .io_fd = fd, .kind = kind };
}

enum descriptor_kind descriptor_classify_mode(mode_t mode)
{
	if (S_ISSOCK(mode))
		return DESCRIPTOR_SOCKET;
	if (S_ISFIFO(mode))
		return DESCRIPTOR_PIPE;
	return S_ISCHR(mode) ? DESCRIPTOR_DEVICE : DESCRIPTOR_STORAGE;
}

int descriptor_reopen(int fd, int flags)
{
	char path[sizeof("/proc/self/fd/2147483647")];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, flags | O_CLOEXEC);
}

struct descriptor descriptor_wrap_shared(int fd, int access)
{
	struct stat status = {};
	int flags = fcntl(fd, F_GETFL);

	fstat(fd, &status);
	struct descriptor descriptor =
		descriptor_wrap_private(fd, descriptor_classify_mode(status.st_mode));
	bool is_terminal = descriptor.kind == DESCRIPTOR_DEVICE && isatty(fd);

	/* With the wrong access mode it would never be reported ready, but its I/O must fail. */
	if ((flags & O_ACCMODE) != O_RDWR && (flags & O_ACCMODE) != access)
		return descriptor_wrap_private(fd, DESCRIPTOR_STORAGE);
	descriptor.is_shared_socket = descriptor.kind == DESCRIPTOR_SOCKET;
	if (descriptor.kind != DESCRIPTOR_PIPE && !is_terminal)
		return descriptor;
	int private_fd = is_terminal && major(status.st_rdev) == TTY_ALIAS_MAJOR
				 ? -1
				 : descriptor_reopen(fd, access | O_NONBLOCK | O_NOCTTY);

	descriptor.can_block = private_fd < 0;
	descriptor.io_fd = private_fd < 0 ? fd : private_fd;
	return descriptor;
}

static int open_placeholder(int fd)
{
	return open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

void descriptor_close_fd(int fd)
{
	if (fd >= 0)
		close(fd);
}

int descriptor_close_on_error(int fd)
{
	int error = errno;

	descriptor_close_fd(fd);
	errno = error;
	return -1;
}

void descriptor_detach(struct descriptor *descriptor)
{
	if (descriptor->fd >= 0 && descriptor->io_fd != descriptor->fd)
		close(descriptor->io_fd);
	descriptor->fd = descriptor->io_fd = -1;
}

void descriptor_close(struct descriptor *descriptor)
{
	int fd = descriptor->fd;

	descriptor_detach(descriptor);
	if (fd >= 0 && fd <= STDERR_FILENO) {
		int placeholder_fd = open_placeholder(fd);

		if (placeholder_fd >= 0)
			dup2(placeholder_fd, fd);
		fd = placeholder_fd;
	}
	descriptor_close_fd(fd);
}

/* Large pipes are faster, but their total size per user is limited, so only busy ones grow. */
ssize_t descriptor_record_io(struct descriptor *descriptor, ssize_t size)
{
	if (size < 0 && errno == EINTR)
		errno = EAGAIN;
	if (size <= 0 || descriptor->kind != DESCRIPTOR_PIPE ||
	    descriptor->pipe_traffic_bytes >= PIPE_RESIZE_THRESHOLD_BYTES)
		return size;
	descriptor->pipe_traffic_bytes += (uint32_t)size;
	if (descriptor->pipe_traffic_bytes >= PIPE_RESIZE_THRESHOLD_BYTES &&
	    fcntl(descriptor->fd, F_GETPIPE_SZ) < LARGE_PIPE_SIZE)
		fcntl(descriptor->fd, F_SETPIPE_SZ, LARGE_PIPE_SIZE);
	return size;
}

bool descriptor_is_ready(int fd, short events)
{
	return poll(&(struct pollfd){ fd, events, 0 }, 1, 0) > 0;
}

/* Returns false, with errno set to EAGAIN, if the I/O for `event` would block. */
static bool check_ready(const struct descriptor *descriptor, short event)
{
	if (!descriptor->can_block || descriptor_is_ready(descriptor->fd, event))
		return true;
	errno = EAGAIN;
	return false;
}

ssize_t descriptor_read(struct descriptor *descriptor, struct iovec buffer)
{
	if (!check_ready(descriptor, POLLIN))
		return -1;
	/* A file is never polled, so an interrupted read of one must be retried here. */
	return descriptor_record_io(
		descriptor,
		descriptor->kind == DESCRIPTOR_SOCKET
			? recv(descriptor->fd, buffer.iov_base, buffer.iov_len, MSG_DONTWAIT)
			: TEMP_FAILURE_RETRY(
				  read(descriptor->io_fd, buffer.iov_base, buffer.iov_len)));
}

ssize_t descriptor_write(struct descriptor *descriptor, const struct iovec *vectors, size_t count,
			 enum write_hint hint)
{
	struct msghdr message = { .msg_iov = (struct iovec *)vectors, .msg_iovlen = count };
	ssize_t size;

	if (!check_ready(descriptor, POLLOUT))
		return -1;
	if (descriptor->kind == DESCRIPTOR_SOCKET)
		size = sendmsg(descriptor->fd, &message,
			       MSG_DONTWAIT | MSG_NOSIGNAL | (hint == MORE_FOLLOWS ? MSG_MORE : 0));
	else if (descriptor->can_block) /* POLLOUT guarantees only PIPE_BUF bytes of space */
		size = write(descriptor->fd, vectors->iov_base, MIN(vectors->iov_len, PIPE_BUF));
	else
		size = TEMP_FAILURE_RETRY(writev(descriptor->io_fd, vectors, (int)count));
	return descriptor_record_io(descriptor, size);
}

bool descriptor_can_splice(const struct descriptor *descriptor)
{
	return descriptor->kind == DESCRIPTOR_PIPE
		       ? !descriptor->can_block
		       : descriptor->kind == DESCRIPTOR_SOCKET && !descriptor->is_shared_socket;
}

/* Writes at `offset`, or at the file offset if that is -1. */
static int write_queue(int fd, const struct byte_queue *queue, off_t offset, size_t io_size)
{
	struct iovec vectors[MAX_IOVECS];

	for (size_t written_bytes = 0; written_bytes < queue->size;) {
		int count = (int)byte_queue_get_iovecs(queue, written_bytes, io_size, vectors,
						       COUNT_OF(vectors));
		ssize_t size = offset < 0
				       ? writev(fd, vectors, count)
				       : pwritev(fd, vectors, count, offset + (off_t)written_bytes);

		if (size == 0)
			return ENOSPC;
		if (size < 0 && errno != EINTR)
			return errno;
		written_bytes += size < 0 ? 0 : (size_t)size;
	}
	return 0;
}

int descriptor_write_all(int fd, const struct byte_queue *queue, size_t io_size)
{
	return write_queue(fd, queue, -1, io_size);
}

int descriptor_write_at(int fd, const struct byte_queue *queue, off_t offset)
{
	return write_queue(fd, queue, offset, SIZE_MAX);
}

int descriptor_read_at(int fd, void *data, size_t size, uint64_t offset)
{
	for (size_t read_size = 0; read_size < size;) {
		ssize_t result =
			TEMP_FAILURE_RETRY(pread(fd, (uint8_t *)data + read_size, size - read_size,
						 (off_t)(offset + read_size)));

		if (result <= 0)
			return result < 0 ? errno : EIO;
		read_size += (size_t)result;
	}
	return 0;
}

int descriptor_write_bytes(int fd, const char *data, size_t size)
{
	for (size_t offset = 0; offset < size;) {
		ssize_t written = write(fd, data + offset, size - offset);

		if (written < 0 && errno == EAGAIN)
			poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, -1);
		else if (written < 0 && errno != EINTR)
			return errno;
		offset += (size_t)MAX(written, 0);
	}
	return 0;
}

int descriptor_write_text(int fd, const char *text)
{
	return descriptor_write_bytes(fd, text, strlen(text));
}

void descriptor_write_stderr(const char *text)
{
	(void)descriptor_write_text(STDERR_FILENO, text);
}

static ssize_t write_stream(void *cookie, const char *data, size_t size)
{
	const int *fd = cookie;
	int error = descriptor_write_bytes(*fd, data, size);

	if (!error)
		return (ssize_t)size;
	errno = error;
	return 0;
}

static int close_stream(void *cookie)
{
	int fd = *(const int *)cookie;

	free(cookie);
	return close(fd);
}

FILE *descriptor_open_stream(int fd)
{
	int *cookie = NEW(int);

	*cookie = fd;
	return memory_check_allocation(fopencookie(
		cookie, "w",
		(cookie_io_functions_t){ .write = write_stream, .close = close_stream }));
}

int descriptor_flush(int fd)
{
	if (TEMP_FAILURE_RETRY(fsync(fd)) == 0)
		return 0;
	return errno == EINVAL || errno == EBADF || errno == EOPNOTSUPP ? 0 : errno;
}

int descriptor_flush_and_verify(int fd)
{
	int error = descriptor_flush(fd);

	if (error)
		return error;
	int duplicate_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	return duplicate_fd < 0 || (close(duplicate_fd) < 0 && errno != EINTR) ? errno : 0;
}

int descriptor_parse_path(const char *path)
{
	static const char *const stdio_paths[] = { "/dev/stdin", "/dev/stdout", "/dev/stderr" };
	const char *number = text_skip_prefix(path, "/dev/fd/");
	uint64_t fd;

	for (size_t i = 0; i < COUNT_OF(stdio_paths); i++)
		if (strcmp(path, stdio_paths[i]) == 0)
			return (int)i;
	if (!number)
		number = text_skip_prefix(path, "/proc/self/fd/");
	return number && units_parse_count(number, &fd) && fd <= INT_MAX ? (int)fd : -1;
}

bool descriptor_try_lock(int fd)
{
	return fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) == 0 ||
	       (errno != EAGAIN && errno != EACCES);
}

int descriptor_duplicate_output(int fd)
{
	if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
		return fcntl(fd, F_DUPFD_CLOEXEC, 0);
	errno = EBADF;
	return -1;
}

FILE *descriptor_open_output(const char *path)
{
	int fd = descriptor_parse_path(path);

	if (fd < 0)
		return fopen(path, "we");
	int duplicate_fd = descriptor_duplicate_output(fd);

	return duplicate_fd < 0 ? nullptr : descriptor_open_stream(duplicate_fd);
}

bool descriptor_claim_inherited(int fd)
{
	/* Every descriptor that this program opens is close-on-exec. */
	if (fcntl(fd, F_GETFD) != 0)
		return false;
	return fd <= STDERR_FILENO || fcntl(fd, F_SETFD, FD_CLOEXEC) == 0;
}

void descriptor_reserve_stdio()
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open_placeholder(fd);
}
