#include "group/repair_cache.h"

#include "base/memory.h"
#include "base/tree.h"

static int compare_blocks(const struct cached_block *a, const struct cached_block *b)
{
	return block_get_distance(b->id, a->id);
}

TREE_GENERATE(cached_block_tree, cached_block, tree_entry, compare_blocks)

void repair_cache_init(struct repair_cache *repair_cache, uint64_t size)
{
	*repair_cache = (struct repair_cache){ .pin_budget.max_bytes = size };
	TAILQ_INIT(&repair_cache->pipe_caches);
}

void pipe_cache_init(struct pipe_cache *cache, struct repair_cache *repair_cache,
		     uint32_t first_block, bool is_best_effort)
{
	*cache = (struct pipe_cache){ .repair_cache = repair_cache,
				      .is_best_effort = is_best_effort };
	cache->oldest_block = cache->first_pinned = first_block;
	cache->first_unsent = cache->next_block = first_block;
	TAILQ_INIT(&cache->repair_queue);
	TAILQ_INSERT_TAIL(&repair_cache->pipe_caches, cache, entry);
}

static struct cached_block *get_oldest_block(struct pipe_cache *cache)
{
	return RB_MIN(cached_block_tree, &cache->blocks);
}

static void evict_oldest_block(struct pipe_cache *cache)
{
	struct cached_block *block = get_oldest_block(cache);

	if (repair_is_pending(&block->repair))
		TAILQ_REMOVE(&cache->repair_queue, block, repair_entry);
	RB_REMOVE(cached_block_tree, &cache->blocks, block);
	cache->repair_cache->used_bytes -= block_compute_cost(block->size);
	cache->oldest_block++;
	slice_release(&block->bytes);
	free(block);
}

void pipe_cache_evict_unpinned(struct pipe_cache *cache)
{
	pipe_cache_evict_before(cache, cache->first_pinned);
}

void pipe_cache_evict_before(struct pipe_cache *cache, uint32_t block_id)
{
	while (cache->oldest_block != cache->first_pinned &&
	       block_get_distance(cache->oldest_block, block_id) > 0)
		evict_oldest_block(cache);
}

void pipe_cache_clear(struct pipe_cache *cache)
{
	pipe_cache_pin_from(cache, cache->next_block);
	pipe_cache_evict_unpinned(cache);
	TAILQ_REMOVE(&cache->repair_cache->pipe_caches, cache, entry);
}

uint64_t pipe_cache_get_pin_quota(const struct pipe_cache *cache)
{
	uint64_t share =
		budget_get_fair_share(&cache->repair_cache->pin_budget, cache->pinned_cost);

	return share > cache->pinned_cost ? share - cache->pinned_cost : 0;
}

static bool should_evict_before(struct pipe_cache *a, struct pipe_cache *b)
{
	if (a->is_best_effort != b->is_best_effort)
		return a->is_best_effort;
	return get_oldest_block(a)->last_sent_ns < get_oldest_block(b)->last_sent_ns;
}

/* A receiver needs consecutive blocks, so only the oldest block of a pipe is a candidate. */
static struct pipe_cache *select_victim(struct repair_cache *repair_cache)
{
	struct pipe_cache *cache, *victim = nullptr;

	TAILQ_FOREACH (cache, &repair_cache->pipe_caches, entry)
		if (cache->oldest_block != cache->first_pinned &&
		    (!victim || should_evict_before(cache, victim)))
			victim = cache;
	return victim;
}

struct cached_block *pipe_cache_add_block(struct pipe_cache *cache,
					  const struct encoded_block *encoded, uint64_t now_ns)
{
	struct repair_cache *repair_cache = cache->repair_cache;
	struct cached_block *block = NEW(struct cached_block);
	uint64_t cost = block_compute_cost(encoded->size);
	struct pipe_cache *victim;

	while (repair_cache->used_bytes + cost > repair_cache->pin_budget.max_bytes &&
	       (victim = select_victim(repair_cache)))
		evict_oldest_block(victim);
	block->id = cache->next_block++;
	block->bytes = encoded->bytes;
	block->size = encoded->size;
	block->offset = cache->total;
	block->last_sent_ns = now_ns;
	RB_INSERT(cached_block_tree, &cache->blocks, block);
	cache->total.bytes += cost;
	cache->total.messages += encoded->message_count;
	repair_cache->used_bytes += cost;
	budget_charge(&repair_cache->pin_budget, &cache->pinned_cost, cache->pinned_cost + cost);
	return block;
}

struct cached_block *pipe_cache_find_block(struct pipe_cache *cache, uint32_t block_id)
{
	struct cached_block key = { .id = block_id };

	if (block_id - cache->oldest_block >= cache->next_block - cache->oldest_block)
		return nullptr;
	return RB_FIND(cached_block_tree, &cache->blocks, &key);
}

static uint32_t clamp_to_oldest(const struct pipe_cache *cache, uint32_t block_id)
{
	return block_get_distance(cache->oldest_block, block_id) < 0 ? cache->oldest_block
								     : block_id;
}

struct extent pipe_cache_get_offset(struct pipe_cache *cache, uint32_t block_id)
{
	struct cached_block *block = pipe_cache_find_block(cache, clamp_to_oldest(cache, block_id));

	return block ? block->offset : cache->total;
}

void pipe_cache_pin_from(struct pipe_cache *cache, uint32_t block_id)
{
	cache->first_pinned = clamp_to_oldest(cache, block_id);
	budget_charge(&cache->repair_cache->pin_budget, &cache->pinned_cost,
		      cache->total.bytes - pipe_cache_get_offset(cache, block_id).bytes);
}
