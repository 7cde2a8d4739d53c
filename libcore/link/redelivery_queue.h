/* The messages of a pipe that are sent but not durable, retained for a receiver that restarts. */
#pragma once

#include "pipe/pipe.h"

struct redelivery_queue;

/* Returns a queue that starts at `pipe->dequeued`, and is charged to `budget`. */
[[nodiscard]] struct redelivery_queue *redelivery_queue_create(const struct pipe *pipe,
							       struct budget *budget);

/* `queue` may be nullptr. */
void redelivery_queue_destroy(struct redelivery_queue *queue);

/* Retains a new reference to `chunk`, and evicts the oldest while the budget is exhausted. */
void redelivery_queue_push(struct redelivery_queue *queue, const struct chunk *chunk);

/*
 * Handles a CREDIT: the peer's sink has consumed the pipe up to `consumed`, and the messages before
 * `retained_from` need not, or cannot, be redelivered.
 */
void redelivery_queue_release_messages(struct redelivery_queue *queue, struct extent consumed,
				       uint64_t retained_from);

/* Whether the pipe must stop sending until the peer has flushed the messages that it consumed. */
bool redelivery_queue_needs_flush(const struct redelivery_queue *queue);

/* Returns the retained chunks to `pipe`. Fails if they lack any message that is not durable. */
[[nodiscard]] bool redelivery_queue_requeue_all(struct redelivery_queue *queue, struct pipe *pipe);
