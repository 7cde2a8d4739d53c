/*
 * Splits a byte stream into frames, and resynchronizes after corruption. The scanner provides the
 * read buffer, sized so that the payload of a large frame is never copied.
 */
#pragma once

#include <sys/uio.h>

#include "link/frame.h"

/* Zero-initialize it. */
struct scanner {
	struct slice buffer; /* from the first unscanned byte to the end of the allocation */
	size_t buffered_bytes;
	size_t frame_size;   /* of the incomplete frame, once its header has arrived; else 0 */
	size_t rescan_bytes; /* bytes that failed a checksum, less the bytes consumed since */
	unsigned small_frame_countdown; /* small frames until large ones are no longer expected */
	uint32_t tag;
	bool has_tag; /* then a header with another tag is payload, as in a nested link */
	bool is_eof;
};

enum scan_result {
	SCAN_INCOMPLETE,
	SCAN_FRAME,
	SCAN_UNFRAMED,  /* `payload` has bytes that belong to no frame; `header` is undefined */
	SCAN_CORRUPT,   /* `header` is valid and the payload is not; usually it is rescanned */
	SCAN_TRUNCATED, /* `header` is valid, and the stream ends inside the payload */
};

/* Returns the buffer, never empty, for the next read. Commit the `size` bytes that were read. */
struct iovec scanner_reserve_space(struct scanner *scanner);
void scanner_commit_bytes(struct scanner *scanner, size_t size);

/* Appends a copy of `data` to the input. */
void scanner_append_bytes(struct scanner *scanner, const uint8_t *data, size_t size);

/* Marks the end of input, after which an incomplete frame is no longer waited for. */
void scanner_set_eof(struct scanner *scanner);

/* Scans the next item into `frame`. The caller releases `frame->payload`, whatever the result. */
[[nodiscard]] enum scan_result scanner_next_frame(struct scanner *scanner, struct frame *frame);

/* Removes and returns the unscanned bytes, as when TLS takes over the stream. */
[[nodiscard]] struct slice scanner_pop_remaining(struct scanner *scanner);

void scanner_clear(struct scanner *scanner);
