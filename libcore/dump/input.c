#include "dump/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"

/* Small, so that stdio bypasses it for large packets. */
constexpr size_t FILE_BUFFER_SIZE = 16 << 10;
constexpr int WINDOW_BITS_GZIP = 16 + MAX_WBITS;

/* gzread() is not used: it waits until its buffer is full, which would delay a live capture. */
struct gzip_decoder {
	z_stream stream;
	uint8_t compressed[INPUT_READ_SIZE];
};

bool input_wait_readable(struct input *input, int timeout_ms)
{
	struct pollfd fds[] = { { input->fd, POLLIN, 0 },
				{ input->signals.stop_fd, POLLIN, 0 },
				{ input->signals.status_fd, POLLIN, 0 } };
	const struct pollfd *data = &fds[0], *stop = &fds[1], *status = &fds[2];
	eventfd_t signal_count;

	poll(fds, COUNT_OF(fds), 0);
	do {
		if (status->revents && eventfd_read(status->fd, &signal_count) == 0)
			input->log_status(input);
		if (data->revents || stop->revents || fflush(input->output) != 0 ||
		    ferror(input->output))
			break;
	} while (TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), timeout_ms)) > 0);
	input->is_stopped = stop->revents || ferror(input->output);
	return !input->is_stopped;
}

/* Bytes that tcpdump wrote to a pipe before the same SIGINT stopped it are still to be read. */
static size_t count_unread_bytes(int fd)
{
	struct stat status;
	int size;

	if (fstat(fd, &status) != 0 || !S_ISFIFO(status.st_mode) || ioctl(fd, FIONREAD, &size) != 0)
		return 0;
	return (size_t)size;
}

static size_t read_descriptor(struct input *input, uint8_t *buffer, size_t size)
{
	while (!input->is_at_eof) {
		if (!input->is_stopped && !input_wait_readable(input, INPUT_NO_TIMEOUT))
			input->drain_bytes = count_unread_bytes(input->fd);

		size_t read_size = input->is_stopped ? MIN(size, input->drain_bytes) : size;
		ssize_t byte_count = read_size > 0 ? read(input->fd, buffer, read_size) : 0;

		if (byte_count > 0) {
			input->drain_bytes -= MIN(input->drain_bytes, (size_t)byte_count);
			return (size_t)byte_count;
		}
		if (byte_count < 0 && !input->is_stopped && (errno == EINTR || errno == EAGAIN))
			continue;
		if (byte_count < 0)
			input->error = error_create(ERROR_SYSTEM, "%s", strerror(errno));
		input->is_at_eof = true;
	}
	return 0;
}

static bool is_inside_member(const z_stream *stream)
{
	return stream->total_in > 0;
}

/* Decompresses the buffered input, across gzip members, and returns the size of the output. */
static size_t inflate_members(struct input *input, uint8_t *buffer, size_t size)
{
	z_stream *stream = &input->gzip->stream;
	int status;

	stream->next_out = buffer;
	stream->avail_out = (uInt)MIN(size, UINT_MAX);
	do {
		/* Like gzip(1), skip the zeroes that tapes and dd(1) add after a member. */
		for (; !is_inside_member(stream) && stream->avail_in > 0 && *stream->next_in == 0;
		     stream->avail_in--)
			stream->next_in++;
		status = inflate(stream, Z_NO_FLUSH);
	} while (status == Z_STREAM_END && inflateReset(stream) == Z_OK);
	if (status == Z_MEM_ERROR)
		memory_exit_exhausted();
	/* zlib repeats the error in the next call, after the preceding output has been consumed. */
	if (status == Z_DATA_ERROR && stream->next_out == buffer)
		input->error = error_create(ERROR_INVALID, "invalid gzip data: %s", stream->msg);
	return (size_t)(stream->next_out - buffer);
}

/* Reads `fd` only when zlib has no output left, so that a live capture is not delayed. */
static size_t read_gzip(struct input *input, uint8_t *buffer, size_t size)
{
	z_stream *stream = &input->gzip->stream;

	while (!input->error) {
		size_t byte_count = inflate_members(input, buffer, size);

		if (byte_count > 0 || input->error)
			return byte_count;
		stream->next_in = input->gzip->compressed;
		stream->avail_in = (uInt)read_descriptor(input, stream->next_in, INPUT_READ_SIZE);
		if (stream->avail_in == 0)
			break;
	}
	if (!input->error && !input->is_stopped && is_inside_member(stream))
		input->error = error_create(ERROR_INVALID, "the gzip data is truncated");
	return 0;
}

static size_t read_decoded(struct input *input, uint8_t *buffer, size_t size)
{
	return input->gzip ? read_gzip(input, buffer, size) : read_descriptor(input, buffer, size);
}

static void fill_peek_buffer(struct input *input)
{
	for (size_t byte_count = 1; byte_count > 0 && input->peek_size < INPUT_PEEK_SIZE;
	     input->peek_size += byte_count)
		byte_count = read_decoded(input, input->peek_buffer + input->peek_size,
					  INPUT_PEEK_SIZE - input->peek_size);
}

/* Moves the peeked bytes into a new decoder. */
static void start_gzip(struct input *input)
{
	struct gzip_decoder *gzip = input->gzip = NEW(struct gzip_decoder);

	if (inflateInit2(&gzip->stream, WINDOW_BITS_GZIP) != Z_OK)
		memory_exit_exhausted();
	gzip->stream.next_in = memcpy(gzip->compressed, input->peek_buffer, input->peek_size);
	gzip->stream.avail_in = (uInt)input->peek_size;
	input->peek_size = 0;
}

size_t input_peek_bytes(struct input *input, const uint8_t **bytes)
{
	static const uint8_t gzip_magic[] = { 0x1f, 0x8b, Z_DEFLATED };
	struct stat status;

	input->is_file = fstat(input->fd, &status) == 0 && S_ISREG(status.st_mode);
	fill_peek_buffer(input);
	if (memcmp(input->peek_buffer, gzip_magic, sizeof(gzip_magic)) == 0) {
		start_gzip(input);
		fill_peek_buffer(input);
	}
	*bytes = input->peek_buffer;
	return input->peek_size;
}

size_t input_read_bytes(struct input *input, uint8_t *buffer, size_t size)
{
	if (input->peek_size == 0)
		return read_decoded(input, buffer, size);
	size = MIN(size, input->peek_size);
	memcpy(buffer, input->peek_buffer, size);
	input->peek_size -= size;
	memmove(input->peek_buffer, input->peek_buffer + size, input->peek_size);
	return size;
}

static ssize_t read_stream(void *cookie, char *buffer, size_t size)
{
	struct input *input = cookie;
	size_t byte_count = input_read_bytes(input, (uint8_t *)buffer, size);

	errno = EIO;
	return byte_count == 0 && input->error ? -1 : (ssize_t)byte_count;
}

/* A cookie stream adds a copy. An uncompressed file never blocks, so it needs no such stream. */
FILE *input_open_stream(struct input *input)
{
	int fd = input->is_file && !input->gzip ? fcntl(input->fd, F_DUPFD_CLOEXEC, 0) : -1;

	if (fd >= 0)
		lseek(fd, -(off_t)input->peek_size, SEEK_CUR);

	FILE *stream = memory_check_allocation(
		fd >= 0 ? fdopen(fd, "r")
			: fopencookie(input, "r", (cookie_io_functions_t){ .read = read_stream }));

	setvbuf(stream, input->stream_buffer, _IOFBF, fd >= 0 ? FILE_BUFFER_SIZE : INPUT_READ_SIZE);
	__fsetlocking(stream, FSETLOCKING_BYCALLER);
	return stream;
}

void input_clear(struct input *input)
{
	if (input->gzip)
		inflateEnd(&input->gzip->stream);
	free(input->gzip);
	free(input->error);
}
