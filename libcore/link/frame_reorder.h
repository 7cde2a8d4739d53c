/* The reorder buffer of a parallel link: frames that arrived ahead of their sequence number. */
#pragma once

#include <sys/tree.h>

#include "link/frame.h"

/* Zero-initialize it. */
struct frame_reorder {
	RB_HEAD(early_frame_tree, early_frame) frames;
	uint64_t size_bytes; /* of the payloads and their bookkeeping */
};

/*
 * Stores `frame` with a new reference to its payload, unless its sequence number is stored already.
 * All stored numbers must lie within a range of 2^31.
 */
void frame_reorder_insert(struct frame_reorder *reorder, const struct frame *frame);

/* Returns the header with the lowest sequence number, or nullptr if `reorder` is empty. */
const struct frame_header *frame_reorder_peek(struct frame_reorder *reorder);

/* Removes and returns that frame, which must exist. The caller releases its payload. */
[[nodiscard]] struct frame frame_reorder_pop(struct frame_reorder *reorder);

void frame_reorder_clear(struct frame_reorder *reorder);
