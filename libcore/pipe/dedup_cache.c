#include "pipe/dedup_cache.h"

#include "base/memory.h"
#include "base/units.h"

struct dedup_entry {
	struct lru_entry lru;
	struct pipe_key key;
	struct pipe_hook hook;
	struct pipe *pipe;  /* nullptr once it has finished */
	uint64_t expiry_ns; /* when the UUID may be accepted again, or NEVER */
	struct resume_offset resume_offset;
};

static void destroy_entry(void *item)
{
	struct dedup_entry *entry = item;

	if (entry->pipe)
		entry->pipe->dedup_hook = nullptr;
	free(entry);
}

static const struct lru_map_type entry_type = { LRU_MAP_KEY(struct dedup_entry, key),
						.destroy_item = destroy_entry,
						.max_count = MAX_FINISHED_DEDUP_ENTRIES };

void dedup_cache_init(struct dedup_cache *cache, const struct scheduler *scheduler,
		      uint64_t hold_down_ns)
{
	*cache = (struct dedup_cache){ .scheduler = scheduler, .hold_down_ns = hold_down_ns };
	lru_map_init(&cache->entries, &entry_type);
}

void dedup_cache_clear(struct dedup_cache *cache)
{
	lru_map_clear(&cache->entries);
}

static const struct dedup_cache *get_cache(const struct dedup_entry *entry)
{
	return CONTAINER_OF(entry->lru.map, struct dedup_cache, entries);
}

static struct dedup_entry *find_entry(const struct dedup_cache *cache, const struct pipe_info *info)
{
	struct pipe_key key = pipe_info_get_key(info);

	return lru_map_find(&cache->entries, &key);
}

bool dedup_cache_is_duplicate(const struct dedup_cache *cache, const struct pipe_info *info)
{
	const struct dedup_entry *entry = find_entry(cache, info);

	return entry && cache->scheduler->now_ns < entry->expiry_ns;
}

static bool can_accept_again(const struct dedup_cache *cache, const struct pipe *pipe)
{
	if (!pipe->is_started)
		return true;
	if (pipe->info->kind == PIPE_BYTES || pipe->state != PIPE_ABORTED)
		return false;
	return pipe->dequeued.bytes == 0 ||
	       (pipe_info_is_live(pipe->info) && cache->rejoin_policy != REJOIN_NEVER);
}

static void release_pipe(struct pipe *pipe)
{
	struct dedup_entry *entry = CONTAINER_OF(pipe->dedup_hook, struct dedup_entry, hook);
	const struct dedup_cache *cache = get_cache(entry);

	/* Duplex pipes are numerous and would evict the rest. Each starts on one route only. */
	if (pipe->info->is_duplex && pipe->is_started) {
		lru_map_evict(&entry->lru);
		return;
	}
	if (can_accept_again(cache, pipe))
		entry->expiry_ns = cache->scheduler->now_ns + cache->hold_down_ns;
	pipe->dedup_hook = nullptr;
	entry->pipe = nullptr;
	lru_map_touch(&entry->lru);
}

void dedup_cache_add_pipe(struct dedup_cache *cache, struct pipe *pipe)
{
	if (id_is_nil(&pipe->info->uuid))
		return;
	struct dedup_entry *entry = find_entry(cache, pipe->info);

	if (entry) {
		lru_map_pin(&entry->lru);
	} else {
		entry = NEW(struct dedup_entry);
		entry->key = pipe_info_get_key(pipe->info);
		entry->hook.release = release_pipe;
		lru_map_insert_pinned(&cache->entries, &entry->lru);
	}
	/* A live pipe that rejoins continues its output file rather than starting another. */
	if (entry->resume_offset.message_count > 0)
		pipe->history = PIPE_HISTORY_CONFIRMED;
	entry->pipe = pipe;
	entry->expiry_ns = NEVER;
	pipe->dedup_hook = &entry->hook;
}

void dedup_cache_set_resume_offset(struct pipe *pipe, struct resume_offset resume_offset)
{
	if (!pipe->dedup_hook)
		return;
	struct dedup_entry *entry = CONTAINER_OF(pipe->dedup_hook, struct dedup_entry, hook);

	if (get_cache(entry)->rejoin_policy == REJOIN_AT_RESUME_OFFSET &&
	    resume_offset.message_count > entry->resume_offset.message_count)
		entry->resume_offset = resume_offset;
}

struct resume_offset dedup_cache_get_resume_offset(const struct dedup_cache *cache,
						   const struct pipe_info *info)
{
	const struct dedup_entry *entry = cache ? find_entry(cache, info) : nullptr;

	return entry ? entry->resume_offset : (struct resume_offset){};
}
