#include "pipe/chunk.h"

#include "base/memory.h"

constexpr size_t COALESCE_THRESHOLD = 4096;
constexpr size_t MAX_COALESCE_SIZE = 64 << 10;
/* Holes that merged without a limit would never fill a queue, so a source would never pause. */
constexpr uint64_t MAX_MERGED_HOLE_SIZE = 64 << 20;

struct chunk_entry {
	TAILQ_ENTRY(chunk_entry) next;
	struct chunk chunk;
};

bool chunk_is_valid(enum chunk_type type, struct extent size)
{
	switch (type) {
	case CHUNK_COMPLETE:
		return size.messages > 0 && size.messages <= size.bytes;
	case CHUNK_FIRST:
	case CHUNK_MIDDLE:
		return size.messages == 0 && size.bytes > 0;
	case CHUNK_LAST:
		return size.messages == 1;
	case CHUNK_GAP:
		return size.bytes == 0; /* a gap of 0 messages only reports the position */
	default:
		return false;
	}
}

enum chunk_type chunk_get_merged_type(enum chunk_type front, enum chunk_type back)
{
	if (back != CHUNK_LAST)
		return front;
	return front == CHUNK_FIRST ? CHUNK_COMPLETE : CHUNK_LAST;
}

bool chunk_starts_message(const struct chunk *chunk)
{
	return chunk->type == CHUNK_COMPLETE || chunk->type == CHUNK_FIRST;
}

bool chunk_ends_message(const struct chunk *chunk)
{
	return chunk->type != CHUNK_FIRST && chunk->type != CHUNK_MIDDLE;
}

struct chunk chunk_share(const struct chunk *chunk)
{
	struct chunk copy = *chunk;

	copy.slice = slice_share(&chunk->slice, 0, chunk->slice.size);
	return copy;
}

uint64_t chunk_get_size(const struct chunk *chunk)
{
	return chunk->slice.size + chunk->hole_size;
}

static size_t get_cost(const struct chunk *chunk)
{
	return chunk->type == CHUNK_HOLE ? CHUNK_HOLE_COST : chunk->slice.size;
}

void chunk_advance(struct chunk *chunk, uint64_t size)
{
	if (chunk->type == CHUNK_HOLE)
		chunk->hole_size -= size;
	else
		slice_advance(&chunk->slice, size);
}

void extent_add_chunk(struct extent *position, const struct chunk *chunk)
{
	position->bytes += chunk_get_size(chunk);
	position->messages += chunk->message_count;
}

void chunk_queue_init(struct chunk_queue *queue)
{
	TAILQ_INIT(&queue->entries);
	queue->size = queue->chunk_count = 0;
}

static struct chunk remove_entry(struct chunk_queue *queue, struct chunk_entry *entry)
{
	struct chunk chunk = entry->chunk;

	TAILQ_REMOVE(&queue->entries, entry, next);
	free(entry);
	queue->size -= get_cost(&chunk);
	queue->chunk_count--;
	return chunk;
}

void chunk_queue_clear(struct chunk_queue *queue)
{
	struct chunk_entry *entry, *next_entry;

	TAILQ_FOREACH_SAFE (entry, &queue->entries, next, next_entry) {
		struct chunk chunk = remove_entry(queue, entry);

		slice_release(&chunk.slice);
	}
}

static bool can_merge(const struct chunk *last, const struct chunk *chunk)
{
	if (chunk->type == CHUNK_MIDDLE || chunk->type == CHUNK_LAST)
		return !chunk_ends_message(last);
	return chunk->type == last->type &&
	       (chunk->type == CHUNK_COMPLETE || chunk->type == CHUNK_GAP);
}

/* On success, releases the slice of `chunk`. */
static bool try_merge_chunks(struct chunk *last, struct chunk *chunk)
{
	size_t total_size = last->slice.size + chunk->slice.size;

	if (!can_merge(last, chunk) || chunk->slice.size >= COALESCE_THRESHOLD ||
	    total_size > MAX_COALESCE_SIZE)
		return false;
	slice_append(&last->slice, chunk->slice, 2 * total_size);
	chunk->slice = (struct slice){};
	last->message_count += chunk->message_count;
	last->type = chunk_get_merged_type(last->type, chunk->type);
	return true;
}

/* A message that its last fragment has completed may coalesce with the messages before it. */
static void merge_last_entries(struct chunk_queue *queue, struct chunk_entry *last)
{
	struct chunk_entry *previous = TAILQ_PREV(last, chunk_entries, next);

	if (previous && try_merge_chunks(&previous->chunk, &last->chunk))
		remove_entry(queue, last);
}

void chunk_queue_push(struct chunk_queue *queue, struct chunk chunk)
{
	struct chunk_entry *entry = TAILQ_LAST(&queue->entries, chunk_entries);

	if (chunk.type == CHUNK_HOLE && entry && entry->chunk.type == CHUNK_HOLE &&
	    entry->chunk.hole_size + chunk.hole_size <= MAX_MERGED_HOLE_SIZE) {
		entry->chunk.hole_size += chunk.hole_size;
		return;
	}
	queue->size += get_cost(&chunk);
	if (entry && try_merge_chunks(&entry->chunk, &chunk)) {
		if (chunk.type == CHUNK_LAST && entry->chunk.type == CHUNK_COMPLETE)
			merge_last_entries(queue, entry);
		return;
	}
	slice_compact(&chunk.slice);
	entry = NEW(struct chunk_entry);
	entry->chunk = chunk;
	TAILQ_INSERT_TAIL(&queue->entries, entry, next);
	queue->chunk_count++;
}

void chunk_queue_push_shared(struct chunk_queue *queue, const struct chunk_queue *source)
{
	const struct chunk_entry *entry;

	TAILQ_FOREACH (entry, &source->entries, next)
		chunk_queue_push(queue, chunk_share(&entry->chunk));
}

void chunk_queue_prepend(struct chunk_queue *queue, struct chunk_queue *prefix)
{
	TAILQ_CONCAT(&prefix->entries, &queue->entries, next);
	TAILQ_CONCAT(&queue->entries, &prefix->entries, next);
	queue->size += prefix->size;
	queue->chunk_count += prefix->chunk_count;
	prefix->size = prefix->chunk_count = 0;
}

const struct chunk *chunk_queue_peek(const struct chunk_queue *queue)
{
	return TAILQ_EMPTY(&queue->entries) ? nullptr : &TAILQ_FIRST(&queue->entries)->chunk;
}

/* Splits the first chunk after `front`, into chunks of `type` and `remainder_type`. */
static void split_first_chunk(struct chunk_queue *queue, struct extent front, enum chunk_type type,
			      enum chunk_type remainder_type)
{
	struct chunk *remainder = &TAILQ_FIRST(&queue->entries)->chunk;
	struct chunk_entry *entry = NEW(struct chunk_entry);

	entry->chunk = (struct chunk){ slice_split(&remainder->slice, front.bytes), front.messages,
				       .type = type };
	remainder->message_count -= front.messages;
	remainder->type = remainder_type;
	TAILQ_INSERT_HEAD(&queue->entries, entry, next);
	queue->chunk_count++;
}

/* Splits a first chunk of several messages after those that fit in `limit`, or after the first. */
static void split_at_message_boundary(struct chunk_queue *queue, enum pipe_kind kind,
				      struct extent limit)
{
	const struct chunk *first = chunk_queue_peek(queue);
	struct extent max_prefix = { first->slice.size - 1, first->message_count - 1 };
	struct extent prefix_limit = { MIN(limit.bytes, max_prefix.bytes),
				       MIN(limit.messages, max_prefix.messages) };
	struct extent front = message_find_span(kind, first->slice.data, prefix_limit);

	if (front.messages == 0)
		front = message_find_span(kind, first->slice.data,
					  (struct extent){ max_prefix.bytes, 1 });
	/* `message_count` comes from a peer. If it is wrong, both parts must still be valid. */
	if (front.messages == 0 ||
	    first->message_count - front.messages > first->slice.size - front.bytes) {
		front.bytes = prefix_limit.bytes;
		front.messages = first->message_count -
				 MIN(first->slice.size - front.bytes, max_prefix.messages);
	}
	split_first_chunk(queue, front, CHUNK_COMPLETE, CHUNK_COMPLETE);
}

bool chunk_queue_pop_hole(struct chunk_queue *queue, uint64_t max_size, struct chunk *chunk)
{
	struct chunk_entry *entry = TAILQ_FIRST(&queue->entries);

	if (!entry || entry->chunk.type != CHUNK_HOLE || max_size == 0)
		return false;
	if (entry->chunk.hole_size <= max_size) {
		*chunk = remove_entry(queue, entry);
		return true;
	}
	entry->chunk.hole_size -= max_size;
	*chunk = (struct chunk){ .type = CHUNK_HOLE, .hole_size = max_size };
	return true;
}

static bool pop_zeroes(struct chunk_queue *queue, size_t max_size, struct chunk *chunk)
{
	struct chunk hole;

	if (!chunk_queue_pop_hole(queue, max_size, &hole))
		return false;
	*chunk = (struct chunk){ slice_share_zeroes(hole.hole_size), .type = CHUNK_COMPLETE };
	return true;
}

bool chunk_queue_pop(struct chunk_queue *queue, enum pipe_kind kind, struct extent limit,
		     struct chunk *chunk)
{
	const struct chunk *first = chunk_queue_peek(queue);

	if (first && first->type == CHUNK_HOLE)
		return pop_zeroes(queue, MIN(limit.bytes, SLICE_MAX_ZEROES), chunk);
	if (!first || (first->slice.size > 0 && (limit.bytes == 0 || limit.messages == 0)))
		return false;
	if (first->slice.size > 0 && first->message_count > 1 &&
	    (first->slice.size > limit.bytes || first->message_count > limit.messages)) {
		split_at_message_boundary(queue, kind, limit);
		first = chunk_queue_peek(queue);
	}
	if (first->slice.size > limit.bytes) {
		struct extent front = { .bytes = limit.bytes };

		if (kind == PIPE_BYTES)
			split_first_chunk(queue, front, CHUNK_COMPLETE, CHUNK_COMPLETE);
		else
			split_first_chunk(queue, front,
					  chunk_starts_message(first) ? CHUNK_FIRST : CHUNK_MIDDLE,
					  chunk_ends_message(first) ? CHUNK_LAST : CHUNK_MIDDLE);
	}
	*chunk = remove_entry(queue, TAILQ_FIRST(&queue->entries));
	return true;
}
