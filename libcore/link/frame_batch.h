/*
 * BATCH: a burst of small pipe frames in one frame. Each is coded as its difference from the
 * previous frame of its type, which removes most of the overhead of a small file or a connection.
 */
#pragma once

#include "link/frame.h"

constexpr size_t BATCH_MAX_FRAMES = 256;
constexpr size_t BATCH_MAX_FRAME_PAYLOAD_SIZE = 2048;

/* A FIFO of the frames of one BATCH. Zero-initialize it. It holds no memory while it is empty. */
struct frame_batch {
	struct frame *frames;
	size_t count;
	size_t popped_count;
	size_t payload_bytes; /* of all `count` frames */
};

/* Whether a BATCH can contain a frame of `type` with `payload_size` bytes. */
bool frame_batch_can_contain(enum frame_type type, size_t payload_size);

/* Appends a copy of the frame with `header` and the payload `fields`, then `body`. */
void frame_batch_append(struct frame_batch *batch, struct frame_header header,
			const struct writer *fields, const struct slice *body);

/* Whether `batch`, which is not empty, must be encoded before another frame is appended. */
bool frame_batch_is_full(const struct frame_batch *batch);

/*
 * Returns the BATCH frame of `batch`, which is not empty, and clears `batch`. The caller sets the
 * frame's length and checksum, and releases its payload.
 */
[[nodiscard]] struct frame frame_batch_encode(struct frame_batch *batch);

/* Fills the empty `batch` with the frames in the BATCH `frame`, or with none if it is invalid. */
[[nodiscard]] enum decode_result frame_batch_decode(struct frame_batch *batch,
						    const struct frame *frame);

/* Moves the next frame, which has no payload checksum, to `frame`. Returns false if it is empty. */
[[nodiscard]] bool frame_batch_pop_frame(struct frame_batch *batch, struct frame *frame);

void frame_batch_clear(struct frame_batch *batch);
