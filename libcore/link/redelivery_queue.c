#include "link/redelivery_queue.h"

#include "base/memory.h"

/* The consumed part of a longer message is not retained. */
constexpr uint64_t MAX_RETAINED_MESSAGE_SIZE = 8 << 20;

/* Pipes that wait for a flush leave this fraction of the budget to messages in flight. */
constexpr uint64_t BUDGET_RESERVE_DIVISOR = 4;

struct redelivery_queue {
	struct chunk_queue chunks;
	struct extent start; /* the position in the pipe of the first chunk */
	uint64_t consumed_message_count;
	struct budget *budget;
	uint64_t charged_bytes;
	enum pipe_kind kind;
	bool starts_inside_message;
};

struct redelivery_queue *redelivery_queue_create(const struct pipe *pipe, struct budget *budget)
{
	struct redelivery_queue *queue = NEW(struct redelivery_queue);

	chunk_queue_init(&queue->chunks);
	queue->start = pipe->dequeued;
	queue->consumed_message_count = pipe->dequeued.messages;
	queue->budget = budget;
	queue->kind = pipe->info->kind;
	return queue;
}

void redelivery_queue_destroy(struct redelivery_queue *queue)
{
	if (!queue)
		return;
	chunk_queue_clear(&queue->chunks);
	budget_charge(queue->budget, &queue->charged_bytes, 0);
	free(queue);
}

static bool drop_oldest_chunk(struct redelivery_queue *queue, struct extent limit)
{
	struct chunk chunk;

	if (!chunk_queue_pop(&queue->chunks, queue->kind, limit, &chunk))
		return false;
	budget_charge(queue->budget, &queue->charged_bytes, queue->chunks.size);
	extent_add_chunk(&queue->start, &chunk);
	queue->starts_inside_message = !chunk_ends_message(&chunk);
	slice_release(&chunk.slice);
	return true;
}

void redelivery_queue_push(struct redelivery_queue *queue, const struct chunk *chunk)
{
	chunk_queue_push(&queue->chunks, chunk_share(chunk));
	budget_charge(queue->budget, &queue->charged_bytes, queue->chunks.size);
	while (budget_get_available(queue->budget) == 0 &&
	       drop_oldest_chunk(queue, EXTENT_UNLIMITED))
		continue;
}

static bool has_unflushed_messages(const struct redelivery_queue *queue)
{
	return queue->start.messages < queue->consumed_message_count;
}

void redelivery_queue_release_messages(struct redelivery_queue *queue, struct extent consumed,
				       uint64_t retained_from)
{
	queue->consumed_message_count = consumed.messages;
	while (queue->start.messages < retained_from &&
	       drop_oldest_chunk(
		       queue, (struct extent){ UINT64_MAX, retained_from - queue->start.messages }))
		continue;
	while (!has_unflushed_messages(queue) &&
	       queue->start.bytes + MAX_RETAINED_MESSAGE_SIZE < consumed.bytes &&
	       drop_oldest_chunk(queue, (struct extent){ consumed.bytes - queue->start.bytes, 1 }))
		continue;
}

bool redelivery_queue_needs_flush(const struct redelivery_queue *queue)
{
	/* Only a pending flush is certain to end the wait: other pipes may never free budget. */
	return has_unflushed_messages(queue) &&
	       budget_get_available(queue->budget) <
		       queue->budget->max_bytes / BUDGET_RESERVE_DIVISOR;
}

bool redelivery_queue_requeue_all(struct redelivery_queue *queue, struct pipe *pipe)
{
	if (queue->starts_inside_message || queue->start.messages > pipe->durable_message_count)
		return false;
	pipe_requeue_chunks(pipe, &queue->chunks, queue->start);
	return true;
}
