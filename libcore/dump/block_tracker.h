/* Reassembles the blocks of one pipe in a group as a receiver would, with FEC decoding. */
#pragma once

#include "base/budget.h"
#include "base/lru_map.h"
#include "dump/parsed_datagram.h"
#include "group/block.h"

/* The incomplete blocks of all pipes. If `budget` is exhausted, the oldest is evicted. */
struct block_pool {
	struct lru_map blocks;
	struct budget budget;
};

/* Set `pool`, and zero the rest. */
struct block_tracker {
	struct block_pool *pool;
	struct replay_window complete_blocks;
	uint32_t latest_id;
	uint64_t latest_number; /* `latest_id`, unwrapped; 0 before the first symbol */
};

void block_pool_init(struct block_pool *pool);

/*
 * Returns DECODE_OK if `symbol` completes a valid block, and stores its `chunk`, whose slice the
 * caller releases, and its `position` in the pipe. A duplicate gives DECODE_INCOMPLETE.
 */
[[nodiscard]] enum decode_result block_tracker_add_symbol(struct block_tracker *tracker,
							  const struct symbol *symbol,
							  struct chunk *chunk,
							  struct extent *position);

void block_tracker_clear(struct block_tracker *tracker);
