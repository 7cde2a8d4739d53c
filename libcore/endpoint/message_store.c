#include "endpoint/message_store.h"

#include "base/memory.h"

/* A chunk whose bytes are in the spool. */
struct spooled_chunk {
	TAILQ_ENTRY(spooled_chunk) entry;
	struct extent start; /* the offset in the spool queue, and the message index */
	struct extent size;
	enum chunk_type type;
};

void message_store_init(struct message_store *store)
{
	TAILQ_INIT(&store->spooled_chunks);
	chunk_queue_init(&store->chunks);
}

static void update_budget_charge(struct message_store *store)
{
	budget_charge(store->budget, &store->charged_bytes, store->chunks.size);
}

static void remove_spooled_chunk(struct message_store *store, struct spooled_chunk *chunk)
{
	TAILQ_REMOVE(&store->spooled_chunks, chunk, entry);
	free(chunk);
}

void message_store_clear(struct message_store *store)
{
	struct spooled_chunk *chunk, *next;

	message_store_cancel_replay(store);
	TAILQ_FOREACH_SAFE (chunk, &store->spooled_chunks, entry, next)
		remove_spooled_chunk(store, chunk);
	spool_queue_destroy(store->queue);
	chunk_queue_clear(&store->chunks);
	update_budget_charge(store);
}

const struct error *message_store_get_error(const struct message_store *store)
{
	return spool_queue_get_error(store->queue);
}

static uint64_t get_memory_share(const struct message_store *store)
{
	return MAX(budget_get_fair_share(store->budget, store->charged_bytes), PIPE_MIN_CAPACITY);
}

/*
 * Merging keeps the list short, however small the reads of the source are. A replay reads each
 * chunk back whole, so a merged one must fit into the store's share of the budget.
 */
static void merge_last_chunks(struct message_store *store)
{
	uint64_t max_size = MIN(get_memory_share(store), PIPE_CHUNK_SIZE);
	struct spooled_chunk *last = TAILQ_LAST(&store->spooled_chunks, spooled_chunk_list);

	for (struct spooled_chunk *previous;
	     (previous = TAILQ_PREV(last, spooled_chunk_list, entry)); last = previous) {
		bool is_continuation = last->type == CHUNK_MIDDLE || last->type == CHUNK_LAST;

		if (previous->size.bytes + last->size.bytes > max_size ||
		    !(is_continuation ||
		      (previous->type == CHUNK_COMPLETE && last->type == CHUNK_COMPLETE)))
			break;
		previous->type = chunk_get_merged_type(previous->type, last->type);
		previous->size.bytes += last->size.bytes;
		previous->size.messages += last->size.messages;
		remove_spooled_chunk(store, last);
	}
}

static void spool_oldest_chunk(struct message_store *store)
{
	struct chunk chunk;

	if (!chunk_queue_pop(&store->chunks, store->kind, EXTENT_UNLIMITED, &chunk))
		return;
	struct spooled_chunk *spooled = NEW(struct spooled_chunk);

	spooled->start =
		(struct extent){ store->discarded_bytes + spool_queue_get_size(store->queue),
				 store->chunks_index };
	spooled->size = (struct extent){ chunk.slice.size, chunk.message_count };
	spooled->type = chunk.type;
	TAILQ_INSERT_TAIL(&store->spooled_chunks, spooled, entry);
	merge_last_chunks(store);
	store->chunks_index += chunk.message_count;
	spool_queue_push(store->queue, chunk.slice);
	update_budget_charge(store);
}

enum store_space message_store_poll_space(struct message_store *store, bool may_spool)
{
	while (store->chunks.size >= get_memory_share(store)) {
		if (!may_spool)
			return STORE_FULL;
		if (!store->queue)
			store->queue = spool_queue_create(store->spool, store->owner);
		enum spool_space space = spool_queue_poll_space(store->queue);

		if (space != SPOOL_AVAILABLE)
			return space == SPOOL_BUSY ? STORE_BUSY : STORE_FULL;
		spool_oldest_chunk(store);
	}
	return STORE_AVAILABLE;
}

void message_store_push(struct message_store *store, const struct chunk *chunk)
{
	chunk_queue_push(&store->chunks, chunk_share(chunk));
	update_budget_charge(store);
}

static bool is_before(const struct spooled_chunk *chunk, uint64_t index)
{
	return chunk->start.messages + MAX(chunk->size.messages, 1) <= index;
}

/* Discards the messages before `index` from `chunks`, which begins in message `*first_index`. */
static void discard_messages(struct chunk_queue *chunks, enum pipe_kind kind, uint64_t *first_index,
			     uint64_t index)
{
	for (struct chunk chunk;
	     *first_index < index &&
	     chunk_queue_pop(chunks, kind, (struct extent){ UINT64_MAX, index - *first_index },
			     &chunk);) {
		*first_index += chunk.message_count;
		slice_release(&chunk.slice);
	}
}

void message_store_release(struct message_store *store, uint64_t index)
{
	struct spooled_chunk *first, *next;

	if (store->is_replaying)
		index = MIN(index, store->replay_index);
	TAILQ_FOREACH_SAFE (first, &store->spooled_chunks, entry, next) {
		if (!is_before(first, index))
			break;
		remove_spooled_chunk(store, first);
	}
	if (first) {
		store->discarded_bytes += spool_queue_discard_front(
			store->queue, first->start.bytes - store->discarded_bytes);
		return;
	}
	spool_queue_destroy(store->queue);
	store->queue = nullptr;
	discard_messages(&store->chunks, store->kind, &store->chunks_index, index);
	update_budget_charge(store);
}

uint64_t message_store_start_replay(struct message_store *store, uint64_t index)
{
	struct spooled_chunk *chunk;

	message_store_cancel_replay(store);
	TAILQ_FOREACH (chunk, &store->spooled_chunks, entry)
		if (!is_before(chunk, index))
			break;
	store->is_replaying = true;
	store->replay_chunk = chunk;
	store->replay_index = chunk ? chunk->start.messages : index;
	return store->replay_index;
}

/* Returns false while the chunk is being read from the disk. */
static bool replay_spooled_chunk(struct message_store *store, struct pipe *pipe)
{
	struct spooled_chunk *chunk = store->replay_chunk;
	struct slice *data = &store->replay_data;

	while (data->size < chunk->size.bytes) {
		struct slice slice = spool_queue_peek(
			store->queue, chunk->start.bytes - store->discarded_bytes + data->size,
			chunk->size.bytes - data->size);

		if (slice.size == 0)
			return false;
		slice_append(data, slice, chunk->size.bytes);
	}
	pipe_write_chunk(pipe, (struct chunk){ *data, chunk->size.messages, .type = chunk->type });
	*data = (struct slice){};
	store->replay_index += chunk->size.messages;
	store->replay_chunk = TAILQ_NEXT(chunk, entry);
	return true;
}

/* All at once, since the pipe only gets references to memory that is in use anyway. */
static void replay_memory(struct message_store *store, struct pipe *pipe)
{
	struct chunk_queue copy;
	uint64_t first_index = store->chunks_index;

	chunk_queue_init(&copy);
	chunk_queue_push_shared(&copy, &store->chunks);
	discard_messages(&copy, store->kind, &first_index, store->replay_index);
	for (struct chunk chunk; chunk_queue_pop(&copy, store->kind, EXTENT_UNLIMITED, &chunk);)
		pipe_write_chunk(pipe, chunk);
}

bool message_store_poll_replay(struct message_store *store, struct pipe *pipe)
{
	while (store->replay_chunk)
		if (pipe_get_free_space(pipe) == 0 || !replay_spooled_chunk(store, pipe))
			return false;
	if (store->is_replaying)
		replay_memory(store, pipe);
	store->is_replaying = false;
	return true;
}

void message_store_cancel_replay(struct message_store *store)
{
	slice_release(&store->replay_data);
	store->replay_chunk = nullptr;
	store->is_replaying = false;
}
