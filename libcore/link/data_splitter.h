/*
 * Splits an outgoing DATA frame into small ones that carry the same data, for retransmission: a
 * frame that is longer than any connection lasts would never arrive.
 */
#pragma once

#include "link/frame.h"
#include "pipe/compressor.h"

/* The limit on the data in each resulting frame, before compression. */
constexpr size_t MAX_SPLIT_DATA_SIZE = 16 << 10;

/* Zero-initialize it. It can split any number of frames, one after another. */
struct data_splitter {
	/* Private. */
	struct frame_header header;
	struct extent position; /* of the data in `remainder` */
	struct chunk_queue remainder;
	struct compressor compressor;
};

/* Starts on the frame of `header`, whose payload is `fields` and `body`. Neither is retained. */
void data_splitter_start(struct data_splitter *splitter, const struct frame_header *header,
			 const struct writer *fields, const struct slice *body);

/*
 * Stores the next frame, without a sequence number, or returns false after the last. `fields` must
 * be empty, and the caller releases `body`.
 */
[[nodiscard]] bool data_splitter_pop_frame(struct data_splitter *splitter,
					   struct frame_header *header, struct writer *fields,
					   struct slice *body);

/* All frames must have been popped. */
void data_splitter_clear(struct data_splitter *splitter);
