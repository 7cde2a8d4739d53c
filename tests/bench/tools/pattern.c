/*
 * The data generator and the checker at the two ends of a benchmarked pipeline.
 *
 *   pattern write SIZE [BLOCK]   writes SIZE bytes, BLOCK at a time
 *   pattern check SIZE           fails unless it reads exactly those bytes
 */
#include <err.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/units.h"
#include "pattern.h"

constexpr size_t MAX_BLOCK_SIZE = 256 << 10;

static struct pattern pattern;

/* Blocks start on page boundaries of the stream, as those of cat or dd do. */
static void write_stream(uint64_t total_bytes, uint64_t block_size)
{
	static unsigned char unrolled[PATTERN_PERIOD + MAX_BLOCK_SIZE];

	for (size_t i = 0; i < sizeof unrolled; i++)
		unrolled[i] = pattern.bytes[i % PATTERN_PERIOD];
	for (uint64_t offset = 0; offset < total_bytes;) {
		size_t size = total_bytes - offset < block_size ? total_bytes - offset : block_size;
		ssize_t count = write(STDOUT_FILENO, unrolled + offset % PATTERN_PERIOD, size);

		if (count < 0)
			err(1, "write");
		offset += (uint64_t)count;
	}
}

static void check_stream(uint64_t total_bytes)
{
	static unsigned char block[MAX_BLOCK_SIZE];
	uint64_t offset = 0;
	ssize_t count;

	while ((count = read(STDIN_FILENO, block, sizeof block)) > 0) {
		if (!pattern_is_equal(&pattern, offset, block, (size_t)count))
			errx(1, "wrong data after byte %" PRIu64, offset);
		offset += (uint64_t)count;
	}
	if (count < 0)
		err(1, "read");
	if (offset != total_bytes)
		errx(1, "read %" PRIu64 " bytes, expected %" PRIu64, offset, total_bytes);
}

int main(int argc, char **argv)
{
	uint64_t total_bytes, block_size = MAX_BLOCK_SIZE;
	bool is_valid = argc >= 3 && units_parse_size(argv[2], &total_bytes) &&
			(argc == 3 || units_parse_size(argv[3], &block_size)) && block_size > 0 &&
			block_size <= MAX_BLOCK_SIZE;

	pattern_init(&pattern);
	if (is_valid && strcmp(argv[1], "write") == 0)
		write_stream(total_bytes, block_size);
	else if (is_valid && strcmp(argv[1], "check") == 0)
		check_stream(total_bytes);
	else
		errx(2, "usage: pattern write SIZE [BLOCK] | pattern check SIZE");
	return 0;
}
