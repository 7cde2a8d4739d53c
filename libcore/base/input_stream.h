/* Bytes that are generated in order, such as the archive of a tree, and so have no descriptor. */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

#include "base/error.h"

/* Embed it in the state of the generator. Only one thread at a time may use a stream. */
struct input_stream {
	/*
	 * Blocks, stores the next bytes in `buffer`, and returns their number. Returns 0 at the
	 * end, and after a failure, for which it sets `*error`; no further read is then allowed.
	 */
	size_t (*read)(struct input_stream *stream, struct iovec buffer, struct error **error);
	void (*destroy)(struct input_stream *stream);
};

/* Reads until `buffer` is full. Returns false if the stream ends or fails before that. */
[[nodiscard]] static inline bool input_stream_fill(struct input_stream *stream, struct iovec buffer,
						   struct error **error)
{
	for (size_t size = 1; size > 0 && buffer.iov_len > 0;) {
		size = stream->read(stream, buffer, error);
		buffer = (struct iovec){ (uint8_t *)buffer.iov_base + size, buffer.iov_len - size };
	}
	return buffer.iov_len == 0;
}

/* Ignores nullptr. */
static inline void input_stream_destroy(struct input_stream *stream)
{
	if (stream)
		stream->destroy(stream);
}
