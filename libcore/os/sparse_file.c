#include "os/sparse_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdckdint.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"

constexpr size_t ZERO_BUFFER_SIZE = 256 * KIB;
constexpr uint64_t DEVICE_ALIGNMENT = 4096; /* a multiple of the usual logical block sizes */

uint64_t sparse_file_estimate_holes(const struct stat *status)
{
	uint64_t size = S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0;

	return size - MIN(size, (uint64_t)status->st_blocks * S_BLKSIZE);
}

uint64_t sparse_file_find_data(int fd, uint64_t offset)
{
	off_t data_offset = lseek(fd, (off_t)offset, SEEK_DATA);

	if (data_offset < 0 && errno == ENXIO)
		data_offset = lseek(fd, 0, SEEK_END);
	return data_offset < 0 ? offset : MAX((uint64_t)data_offset, offset);
}

uint64_t sparse_file_skip_hole(int fd, uint64_t file_size)
{
	off_t start = lseek(fd, 0, SEEK_CUR);

	if (start < 0 || (uint64_t)start >= file_size)
		return 0;
	off_t end = lseek(fd, start, SEEK_DATA);

	if (end < 0 ? errno == ENXIO : (uint64_t)end > file_size)
		end = lseek(fd, (off_t)file_size, SEEK_SET);
	return end < 0 ? 0 : (uint64_t)(end - start);
}

int sparse_file_extend(int fd, uint64_t size)
{
	off_t start = lseek(fd, 0, SEEK_CUR), end;

	if (start < 0)
		return errno;
	if (ckd_add(&end, start, size))
		return EFBIG;
	if (TEMP_FAILURE_RETRY(ftruncate(fd, end)) < 0)
		return errno;
	return lseek(fd, end, SEEK_SET) < 0 ? errno : 0;
}

int sparse_file_write_zeroes(int fd, uint64_t size)
{
	if (size == 0)
		return 0;
	size_t buffer_size = MIN(size, ZERO_BUFFER_SIZE);
	char *zeroes = memory_allocate_zeroed(1, buffer_size);
	int error = 0;

	for (; size > 0 && !error; size -= MIN(size, buffer_size))
		error = descriptor_write_bytes(fd, zeroes, MIN(size, buffer_size));
	free(zeroes);
	return error;
}

/*
 * Unlike a discard, both modes guarantee zeroes. The first lets the device unmap the range, and
 * fails unless the hardware can zero it. The second is BLKZEROOUT, which works on any device.
 */
static bool try_zero_range(int fd, off_t offset, off_t size)
{
	return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size) == 0 ||
	       fallocate(fd, FALLOC_FL_ZERO_RANGE, offset, size) == 0;
}

int sparse_file_zero_device(int fd, int claim_fd, uint64_t size)
{
	off_t offset = lseek(fd, 0, SEEK_CUR);

	if (offset < 0)
		return errno;
	uint64_t head_size = MIN(size, -(uint64_t)offset % DEVICE_ALIGNMENT);
	off_t start = offset + (off_t)head_size;
	off_t aligned_size = (off_t)((size - head_size) / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT);

	/*
	 * The kernel drops dirty pages of the range only for the exclusive owner. After a failure,
	 * plain writes either succeed or report the cause.
	 */
	if (aligned_size == 0 ||
	    !try_zero_range(claim_fd >= 0 ? claim_fd : fd, start, aligned_size))
		return sparse_file_write_zeroes(fd, size);
	int error = sparse_file_write_zeroes(fd, head_size);

	/* fallocate() ignores the part of a range that is past the end of the device. */
	if (!error && lseek(fd, aligned_size, SEEK_CUR) < 0)
		error = errno == EINVAL ? ENOSPC : errno;
	return error ? error
		     : sparse_file_write_zeroes(fd, size - head_size - (uint64_t)aligned_size);
}
