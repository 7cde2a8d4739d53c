#include "dump/block_tracker.h"

#include <stdckdint.h>

#include "base/memory.h"
#include "group/block_decoder.h"

constexpr uint64_t MAX_PENDING_BLOCK_BYTES = 24 << 20;

/* In memcmp() order, the blocks of one tracker are adjacent, and number 0 comes first. */
struct block_key {
	uint64_t tracker_address;
	uint64_t number;
};

struct tracked_block {
	struct lru_entry entry;
	struct block_key key;
	uint64_t charged_bytes;
	struct block_decoder decoder;
};

static void destroy_block(void *item)
{
	struct tracked_block *block = item;
	struct block_pool *pool = CONTAINER_OF(block->entry.map, struct block_pool, blocks);

	budget_charge(&pool->budget, &block->charged_bytes, 0);
	block_decoder_clear(&block->decoder);
	free(block);
}

void block_pool_init(struct block_pool *pool)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct tracked_block, key),
						  .destroy_item = destroy_block };

	pool->budget = (struct budget){ .max_bytes = MAX_PENDING_BLOCK_BYTES };
	lru_map_init(&pool->blocks, &type);
}

void block_tracker_clear(struct block_tracker *tracker)
{
	struct block_key key = { (uintptr_t)tracker, 0 };
	struct tracked_block *block;

	while ((block = lru_map_find_lower_bound(&tracker->pool->blocks, &key)) &&
	       block->key.tracker_address == key.tracker_address)
		lru_map_evict(&block->entry);
}

/* Returns the 64-bit number of block `id`, and advances `latest_id`. */
static uint64_t unwrap_block_id(struct block_tracker *tracker, uint32_t id)
{
	int32_t distance = block_get_distance(tracker->latest_id, id);
	uint64_t block_number = tracker->latest_number + (uint64_t)(int64_t)distance;

	if (tracker->latest_number == 0)
		block_number = UINT32_MAX;
	else if (distance < 0)
		return block_number;
	tracker->latest_id = id;
	return tracker->latest_number = block_number;
}

static bool decode_chunk(const struct slice *block, struct chunk *chunk, struct extent *position)
{
	struct block_header header;
	uint64_t end;

	if (block_decode_header(block, &header) != DECODE_OK ||
	    ckd_add(&end, header.position.bytes, header.uncompressed_size))
		return false;
	*position = header.position;
	return block_decode_chunk(block, &header, chunk);
}

enum decode_result block_tracker_add_symbol(struct block_tracker *tracker,
					    const struct symbol *symbol, struct chunk *chunk,
					    struct extent *position)
{
	struct block_key key = { (uintptr_t)tracker, unwrap_block_id(tracker, symbol->block_id) };
	struct block_pool *pool = tracker->pool;

	if (replay_window_is_duplicate(&tracker->complete_blocks, key.number))
		return DECODE_INCOMPLETE;
	while (budget_get_available(&pool->budget) == 0)
		lru_map_evict(lru_map_get_oldest(&pool->blocks));

	struct tracked_block *block = lru_map_find(&pool->blocks, &key);

	if (!block) {
		block = NEW(struct tracked_block);
		block->key = key;
		lru_map_insert(&pool->blocks, &block->entry);
	}

	enum block_decoder_result result = block_decoder_add_symbol(&block->decoder, symbol);

	budget_charge(&pool->budget, &block->charged_bytes,
		      block_compute_cost(block_decoder_get_size(&block->decoder)));
	if (result != BLOCK_DECODER_COMPLETE)
		return result == BLOCK_DECODER_MISMATCH ? DECODE_INVALID : DECODE_INCOMPLETE;

	bool is_valid = decode_chunk(&block->decoder.block, chunk, position) &&
			replay_window_test_and_set(&tracker->complete_blocks, key.number);

	lru_map_evict(&block->entry);
	return is_valid ? DECODE_OK : DECODE_INVALID;
}
