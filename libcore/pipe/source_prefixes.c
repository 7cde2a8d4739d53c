#include "pipe/source_prefixes.h"

enum source_prefix_result source_prefixes_poll_next(struct pipe *pipe, struct prefix *prefix)
{
	struct rewind_index *index = pipe->rewind_index;
	uint64_t size = prefix_get_segment_end(prefix->size, pipe->info->size);

	if (size <= source_prefixes_get_longest(pipe).size) {
		*prefix = prefix_list_find(&index->prefixes, size);
		return SOURCE_PREFIX_FOUND;
	}
	if (index->hash_state == SOURCE_HASH_FAILED)
		return SOURCE_PREFIX_UNREADABLE;
	if (index->hash_state == SOURCE_HASH_IDLE)
		task_wake(pipe->producer);
	index->hash_state = SOURCE_HASH_REQUESTED;
	return SOURCE_PREFIX_PENDING;
}

bool source_prefixes_is_requested(const struct pipe *pipe)
{
	return pipe_is_rewindable(pipe) && pipe->rewind_index->hash_state == SOURCE_HASH_REQUESTED;
}

struct prefix source_prefixes_get_longest(const struct pipe *pipe)
{
	return prefix_list_find(&pipe->rewind_index->prefixes, UINT64_MAX);
}

void source_prefixes_append(struct pipe *pipe, const struct prefix *prefix)
{
	if (prefix)
		prefix_list_append(&pipe->rewind_index->prefixes, prefix);
	pipe->rewind_index->hash_state = prefix ? SOURCE_HASH_IDLE : SOURCE_HASH_FAILED;
	pipe_wake_consumer(pipe);
}
