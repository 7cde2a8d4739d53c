/*
 * The repair cache: sent blocks, retained for retransmission within --cache. Each pipe has a
 * pipe_cache in it. A block is pinned until every flow-controlling receiver has acknowledged it.
 * Of the unpinned blocks, those of best-effort pipes are evicted first, then the least recently
 * sent.
 */
#pragma once

#include <sys/queue.h>
#include <sys/tree.h>

#include "base/budget.h"
#include "group/block.h"
#include "group/repair.h"

/* In this module, the `bytes` of an extent are a sum of block_compute_cost(). */
struct cached_block {
	RB_ENTRY(cached_block) tree_entry;
	TAILQ_ENTRY(cached_block) repair_entry; /* while repair_is_pending() */
	uint32_t id;
	struct slice bytes; /* padded, as in struct encoded_block */
	size_t size;
	struct extent offset;  /* the total of all earlier blocks of the pipe */
	uint64_t last_sent_ns; /* of any of its symbols */
	struct repair_state repair;
};

/* The four block ids are in ascending order, modulo 2^32. */
struct pipe_cache {
	struct repair_cache *repair_cache;
	TAILQ_ENTRY(pipe_cache) entry;
	RB_HEAD(cached_block_tree, cached_block) blocks;
	TAILQ_HEAD(, cached_block) repair_queue;
	uint32_t oldest_block;
	uint32_t first_pinned;
	uint32_t first_unsent; /* all source symbols of the earlier blocks have been sent */
	uint32_t next_block;
	struct extent total;  /* of all blocks so far, including the evicted ones */
	uint64_t pinned_cost; /* of the blocks from `first_pinned` on */
	bool is_best_effort;
};

struct repair_cache {
	struct budget pin_budget; /* `max_bytes` is the size of the cache */
	uint64_t used_bytes;
	TAILQ_HEAD(, pipe_cache) pipe_caches;
};

void repair_cache_init(struct repair_cache *repair_cache, uint64_t size);

/* `cache` belongs to `repair_cache` until pipe_cache_clear(), which frees its blocks. */
void pipe_cache_init(struct pipe_cache *cache, struct repair_cache *repair_cache,
		     uint32_t first_block, bool is_best_effort);
void pipe_cache_clear(struct pipe_cache *cache);

/* Returns how much more `cache` may pin: a fair share, so blocked pipes cannot pin everything. */
uint64_t pipe_cache_get_pin_quota(const struct pipe_cache *cache);

/* Adds the next block, pinned, and evicts others if necessary. Takes ownership of its `bytes`. */
struct cached_block *pipe_cache_add_block(struct pipe_cache *cache,
					  const struct encoded_block *encoded, uint64_t now_ns);

/* Returns nullptr if the block has been evicted or does not exist yet. */
struct cached_block *pipe_cache_find_block(struct pipe_cache *cache, uint32_t block_id);

/* Returns `total` minus the cached blocks from `block_id` on. */
struct extent pipe_cache_get_offset(struct pipe_cache *cache, uint32_t block_id);

/* Pins the cached blocks from `block_id` on, and unpins the earlier ones. */
void pipe_cache_pin_from(struct pipe_cache *cache, uint32_t block_id);

/* Frees the unpinned blocks before `block_id`. */
void pipe_cache_evict_before(struct pipe_cache *cache, uint32_t block_id);

/* Frees all unpinned blocks. */
void pipe_cache_evict_unpinned(struct pipe_cache *cache);
