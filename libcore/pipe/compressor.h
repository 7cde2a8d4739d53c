/* Raw deflate (RFC 1951) of one chunk at a time, with no history between chunks. */
#pragma once

#include "base/slice.h"

constexpr uint8_t COMPRESS_LEVEL_DEFAULT = 1;
constexpr uint8_t COMPRESS_LEVEL_MAX = 9;

/* Working memory, allocated on first use and shared by any number of pipes. Zero-initialize it. */
struct compressor {
	struct isal_deflater *isal;
	struct z_stream_s *zlib;
	uint8_t zlib_level;
};

/* One pipe's exponential backoff while its data is incompressible. Zero-initialize it. */
struct compress_backoff {
	uint8_t failure_count;
	uint8_t skip_count;
};

/*
 * Returns true, with a new slice in `compressed`, if compression saves at least 1/32 of the size.
 */
[[nodiscard]] bool compressor_deflate(struct compressor *compressor,
				      struct compress_backoff *backoff, uint8_t level,
				      const struct slice *uncompressed, struct slice *compressed);

/* Returns true, with a new slice in `uncompressed`, if `compressed` inflates to exactly `size`. */
[[nodiscard]] bool compressor_inflate(const struct slice *compressed, size_t size,
				      struct slice *uncompressed);

void compressor_clear(struct compressor *compressor);
