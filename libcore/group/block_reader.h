/*
 * Writes the blocks of an rx pipe to the pipe, and verifies that their positions are contiguous. A
 * late receiver starts at a message boundary. A gap is counted in a best-effort pipe, and aborts
 * any other pipe.
 */
#pragma once

#include "group/block.h"
#include "pipe/pipe.h"

/*
 * A delivered block leads to AT_BOUNDARY or IN_MESSAGE. A loss leads to one of the LOSS states in a
 * best-effort pipe, and otherwise to FAILED_AT_GAP. In the first three states, blocks are skipped
 * until one starts a message.
 */
enum block_reader_state : uint8_t {
	BLOCK_READER_LATE_JOIN,        /* the position is unknown, so no gap is counted */
	BLOCK_READER_LOSS_AT_BOUNDARY, /* also the start of a live pipe that is joined in time */
	BLOCK_READER_LOSS_IN_MESSAGE,
	BLOCK_READER_AT_BOUNDARY,
	BLOCK_READER_IN_MESSAGE,
	BLOCK_READER_FAILED_AT_GAP,
};

struct block_reader {
	struct pipe *pipe;
	struct extent expected;   /* the position of the next block */
	uint64_t delivered_count; /* messages delivered before a rejoin, which are skipped */
	enum block_reader_state state;
	bool allows_overlap; /* set by the owner: a further pass may repeat delivered bytes */
};

/* `join_position`, the data sent before admission, and `delivered_count` apply to live pipes. */
void block_reader_init(struct block_reader *reader, struct pipe *pipe, struct extent join_position,
		       uint64_t delivered_count);

/* Before the first block: sets the seek of the pipe, and skips the blocks of `prefix`. */
void block_reader_skip_prefix(struct block_reader *reader, const struct prefix *prefix);

/* Writes the payload of `block`. With `should_drop` (best-effort pipes only), writes a gap. */
void block_reader_deliver_block(struct block_reader *reader, const struct slice *block,
				const struct block_header *header, bool should_drop);

/* Reports that the blocks before the next one cannot be repaired. */
void block_reader_handle_loss(struct block_reader *reader);

/* Ends the pipe with `status`, or aborts it if the sender's `total` contradicts the blocks. */
void block_reader_end_pipe(struct block_reader *reader, struct extent total, int status);
