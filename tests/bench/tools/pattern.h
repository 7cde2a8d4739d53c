/* An unbounded, incompressible byte stream that is cheap to generate and to verify. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* A prime, so that a lost or repeated block of any usual size shifts what follows it. */
constexpr size_t PATTERN_PERIOD = 262139;
constexpr char PATTERN_ABSENT_BYTE = '\n';

struct pattern {
	unsigned char bytes[PATTERN_PERIOD];
};

static inline void pattern_init(struct pattern *pattern)
{
	unsigned short seed[3] = { 1, 2, 3 };

	for (size_t i = 0; i < PATTERN_PERIOD; i++)
		do
			pattern->bytes[i] = (unsigned char)(nrand48(seed) >> 16);
		while (pattern->bytes[i] == PATTERN_ABSENT_BYTE);
}

/* Returns the stream at `offset`, and reduces `*size` to the contiguous length. */
static inline const unsigned char *pattern_get_data(const struct pattern *pattern, uint64_t offset,
						    size_t *size)
{
	size_t start = offset % PATTERN_PERIOD;

	if (*size > PATTERN_PERIOD - start)
		*size = PATTERN_PERIOD - start;
	return pattern->bytes + start;
}

static inline bool pattern_is_equal(const struct pattern *pattern, uint64_t offset,
				    const unsigned char *data, size_t size)
{
	for (size_t checked_bytes = 0, chunk_size; checked_bytes < size;
	     checked_bytes += chunk_size) {
		chunk_size = size - checked_bytes;
		const unsigned char *expected =
			pattern_get_data(pattern, offset + checked_bytes, &chunk_size);

		if (memcmp(data + checked_bytes, expected, chunk_size) != 0)
			return false;
	}
	return true;
}
