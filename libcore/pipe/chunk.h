/*
 * The chunk, the unit in which a pipe's data moves, and a queue that respects message boundaries.
 */
#pragma once

#include <sys/queue.h>

#include "base/slice.h"
#include "pipe/message.h"

/* What a hole of any size counts as in a queue and in a window, so that their number is bounded. */
constexpr size_t CHUNK_HOLE_COST = 4096;

/* The bytes of a message pipe include the terminators or length prefixes. */
enum chunk_type : uint8_t {
	CHUNK_COMPLETE, /* bytes of a byte pipe, or complete messages */
	CHUNK_FIRST,    /* the first fragment of a message */
	CHUNK_MIDDLE,   /* an intermediate fragment */
	CHUNK_LAST,     /* the last fragment */
	CHUNK_GAP,      /* no bytes: marks lost messages, including any incomplete one */
	CHUNK_HOLE,     /* no bytes: stands for `hole_size` zeroes of a byte pipe */
};

struct chunk {
	struct slice slice;
	uint64_t message_count; /* messages that end in the chunk, or that the gap replaces */
	enum chunk_type type;
	uint64_t hole_size; /* positive in a CHUNK_HOLE, and otherwise 0 */
};

struct chunk_queue {
	TAILQ_HEAD(chunk_entries, chunk_entry) entries;
	size_t size; /* in bytes, with CHUNK_HOLE_COST for each hole */
	size_t chunk_count;
};

/* Whether a chunk of a message pipe may have `type` and `size`. Splits and merges preserve this. */
bool chunk_is_valid(enum chunk_type type, struct extent size);

/* Returns the type of a chunk of type `front` after one of type `back` is appended to it. */
enum chunk_type chunk_get_merged_type(enum chunk_type front, enum chunk_type back);

bool chunk_starts_message(const struct chunk *chunk);

/* Whether `chunk` leaves no message incomplete. */
bool chunk_ends_message(const struct chunk *chunk);

/* Returns a new reference to the data of `chunk`. */
struct chunk chunk_share(const struct chunk *chunk);

/* Returns the bytes of the pipe that `chunk` covers: its data or its hole. */
uint64_t chunk_get_size(const struct chunk *chunk);

/* Removes the first `size` bytes of the data or the hole of `chunk`, which must have more. */
void chunk_advance(struct chunk *chunk, uint64_t size);

/* Advances `position` past `chunk`. */
void extent_add_chunk(struct extent *position, const struct chunk *chunk);

void chunk_queue_init(struct chunk_queue *queue);
void chunk_queue_clear(struct chunk_queue *queue);

/* Takes ownership of `chunk`. Small chunks coalesce, so memory is proportional to the data. */
void chunk_queue_push(struct chunk_queue *queue, struct chunk chunk);

/* Appends a new reference to each chunk of `source`. */
void chunk_queue_push_shared(struct chunk_queue *queue, const struct chunk_queue *source);

/* Moves all chunks of `prefix` to the front of `queue`. */
void chunk_queue_prepend(struct chunk_queue *queue, struct chunk_queue *prefix);

/* Returns the first chunk, or nullptr. */
const struct chunk *chunk_queue_peek(const struct chunk_queue *queue);

/*
 * Moves into `chunk` as much of the first chunk as `limit` allows: complete messages if one fits,
 * otherwise a fragment. Returns false if `queue` is empty or `limit` is 0. A gap always fits.
 * A hole is returned as data, a bounded number of zeroes at a time.
 */
[[nodiscard]] bool chunk_queue_pop(struct chunk_queue *queue, enum pipe_kind kind,
				   struct extent limit, struct chunk *chunk);

/* Moves up to `max_size` bytes of a leading hole into `chunk`. Returns false if there is none. */
[[nodiscard]] bool chunk_queue_pop_hole(struct chunk_queue *queue, uint64_t max_size,
					struct chunk *chunk);
