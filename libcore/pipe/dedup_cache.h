/* Remembers the keys of accepted pipes, so that a pipe offered by two routes is accepted once. */
#pragma once

#include "base/lru_map.h"
#include "pipe/pipe.h"

/* A duplicate offer ends when its pipe starts or ends, so only recent pipes need to be retained. */
constexpr size_t MAX_FINISHED_DEDUP_ENTRIES = 1 << 16;

/* Whether an interrupted live pipe may be accepted again. */
enum rejoin_policy {
	REJOIN_NEVER,
	REJOIN_AT_RESUME_OFFSET, /* which the producer records and obeys */
	REJOIN_AT_ANY_OFFSET,    /* in a relay, for new subscribers: existing ones decline it */
};

struct dedup_cache {
	struct lru_map entries; /* those of unfinished pipes are pinned */
	const struct scheduler *scheduler;
	uint64_t hold_down_ns;
	enum rejoin_policy rejoin_policy; /* set by the owner */
};

/*
 * The progress of a live pipe. Each route counts messages from its own start, and one may lag
 * behind another, so only the same route can continue without duplicating a message.
 */
struct resume_offset {
	uint64_t route_id;
	uint64_t message_count; /* 0 if none has arrived; any route may then be used */
};

/*
 * A pipe that delivered nothing may be offered again after `hold_down_ns`. A relay needs that
 * delay: otherwise an offer and its abort could circulate in a ring of relays indefinitely.
 */
void dedup_cache_init(struct dedup_cache *cache, const struct scheduler *scheduler,
		      uint64_t hold_down_ns);
void dedup_cache_clear(struct dedup_cache *cache);

bool dedup_cache_is_duplicate(const struct dedup_cache *cache, const struct pipe_info *info);

/* Records `pipe`, which must not be a duplicate. A nil UUID is ignored. */
void dedup_cache_add_pipe(struct dedup_cache *cache, struct pipe *pipe);

/* The producer of a live pipe calls this after each write. */
void dedup_cache_set_resume_offset(struct pipe *pipe, struct resume_offset resume_offset);

/* Returns zeroes if the pipe is unknown or `cache` is nullptr. */
struct resume_offset dedup_cache_get_resume_offset(const struct dedup_cache *cache,
						   const struct pipe_info *info);
