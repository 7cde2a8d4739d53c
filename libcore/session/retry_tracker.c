#include "session/retry_tracker.h"

#include "base/lru_map.h"
#include "base/memory.h"

constexpr size_t MAX_FAILED_PIPES = 65536; /* the failures of an evicted pipe stay errors */

struct failed_pipe {
	struct lru_entry entry;
	struct id key;
	uint64_t failure_count;
};

struct retry_tracker {
	struct lru_map failed_pipes;
};

struct retry_tracker *retry_tracker_create()
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct failed_pipe, key),
						  .destroy_item = free,
						  .max_count = MAX_FAILED_PIPES };
	struct retry_tracker *tracker = NEW(struct retry_tracker);

	lru_map_init(&tracker->failed_pipes, &type);
	return tracker;
}

void retry_tracker_destroy(struct retry_tracker *tracker)
{
	lru_map_clear(&tracker->failed_pipes);
	free(tracker);
}

static struct id compute_key(const struct pipe_info *info)
{
	char *text = text_format("%s/%s", info->origin.name, info->name);
	struct id key = id_hash_text(text);

	free(text);
	return key;
}

void retry_tracker_add_failure(struct retry_tracker *tracker, const struct pipe_info *info)
{
	struct id key = compute_key(info);
	struct failed_pipe *pipe = lru_map_find(&tracker->failed_pipes, &key);

	if (!pipe) {
		pipe = NEW(struct failed_pipe);
		*pipe = (struct failed_pipe){ .key = key };
		lru_map_insert(&tracker->failed_pipes, &pipe->entry);
	}
	pipe->failure_count++;
}

uint64_t retry_tracker_remove_failures(struct retry_tracker *tracker, const struct pipe_info *info)
{
	if (tracker->failed_pipes.count == 0)
		return 0;
	struct id key = compute_key(info);
	struct failed_pipe *pipe = lru_map_find(&tracker->failed_pipes, &key);

	if (!pipe)
		return 0;
	uint64_t failure_count = pipe->failure_count;

	lru_map_evict(&pipe->entry);
	return failure_count;
}
