#include "os/file_content.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/sparse_file.h"

constexpr size_t COMPARE_BUFFER_SIZE = 32 * KIB;
constexpr size_t COPY_BUFFER_SIZE = 256 * KIB;

int file_content_copy_prefix(int input_fd, int output_fd, uint64_t size)
{
	for (uint64_t offset = 0; (offset = sparse_file_find_data(input_fd, offset)) < size;) {
		off_t input_offset = (off_t)offset, output_offset = input_offset;
		uint64_t end = MIN((uint64_t)lseek(input_fd, input_offset, SEEK_HOLE), size);
		ssize_t copied_size = TEMP_FAILURE_RETRY(
			copy_file_range(input_fd, &input_offset, output_fd, &output_offset,
					(size_t)MIN(end - offset, INT32_MAX), 0));

		if (copied_size <= 0)
			return copied_size < 0 ? errno : EIO;
		offset += (uint64_t)copied_size;
	}
	return lseek(output_fd, 0, SEEK_END) == (off_t)size ||
			       ftruncate(output_fd, (off_t)size) == 0
		       ? 0
		       : errno;
}

/* copy_file_range(), sendfile() and splice() all reject an O_APPEND file. */
int file_content_append(int input_fd, int output_fd, uint64_t input_size, size_t max_io_size)
{
	size_t io_size = MIN(max_io_size, COPY_BUFFER_SIZE);
	uint8_t *buffer = memory_reallocate(nullptr, 1, io_size);
	int error = 0;

	for (off_t copied_bytes = 0; !error && (uint64_t)copied_bytes < input_size;) {
		uint64_t hole_size = lseek(input_fd, copied_bytes, SEEK_SET) < 0
					     ? 0
					     : sparse_file_skip_hole(input_fd, input_size);

		if (hole_size > 0) {
			error = sparse_file_extend(output_fd, hole_size);
			copied_bytes += (off_t)hole_size;
			continue;
		}
		ssize_t size = pread(input_fd, buffer, io_size, copied_bytes);

		if (size > 0)
			size = write(output_fd, buffer, (size_t)size);
		if (size > 0)
			copied_bytes += size;
		else if (size == 0 || errno != EINTR)
			error = size == 0 ? EIO : errno;
	}
	free(buffer);
	return error;
}

/* Compares at most one buffer, with zeroes if `expected` is nullptr, and advances `offset`. */
static int compare_block(int fd, uint64_t *offset, const uint8_t *expected, uint64_t max_size)
{
	uint8_t buffer[COMPARE_BUFFER_SIZE];
	ssize_t size = TEMP_FAILURE_RETRY(
		pread(fd, buffer, MIN(max_size, COMPARE_BUFFER_SIZE), (off_t)*offset));

	if (size <= 0)
		return size < 0 ? errno : EEXIST;
	*offset += (uint64_t)size;
	bool is_equal = expected ? memcmp(buffer, expected, (size_t)size) == 0
				 : memory_is_zero(buffer, (size_t)size);

	return is_equal ? 0 : EEXIST;
}

int file_content_compare(int fd, uint64_t offset, const struct byte_queue *data)
{
	struct iovec expected;
	int error = 0;

	for (uint64_t position = offset;
	     !error &&
	     byte_queue_get_iovecs(data, position - offset, COMPARE_BUFFER_SIZE, &expected, 1);)
		error = compare_block(fd, &position, expected.iov_base, expected.iov_len);
	return error;
}

int file_content_compare_zeroes(int fd, uint64_t offset, uint64_t size)
{
	uint64_t end = offset + size;
	int error = 0;

	while (!error && (offset = sparse_file_find_data(fd, offset)) < end)
		error = compare_block(fd, &offset, nullptr, end - offset);
	return error;
}
