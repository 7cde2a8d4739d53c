/* The retransmit queue for the responses of one rx pipe, until a RECEIPT acknowledges them. */
#pragma once

#include "group/feedback_sender.h"

struct response_queue {
	bool is_closed; /* no more responses are added */

	/* Private. The counts include 1 for the final flag. */
	STAILQ_HEAD(, queued_response) responses;
	uint32_t acked_count;
	uint32_t total_count;
	uint32_t sent_count;
	struct backoff retransmit_backoff; /* runs while a burst is scheduled or unacknowledged */
};

void response_queue_init(struct response_queue *queue);
void response_queue_clear(struct response_queue *queue);

/* Copies `response`. */
void response_queue_push(struct response_queue *queue, const struct response *response);

/* Queues the final flag. Further calls have no effect. */
void response_queue_close(struct response_queue *queue);

/* `acked_count` is the `response_count` of a RECEIPT. A stale or impossible value is ignored. */
void response_queue_handle_ack(struct response_queue *queue, uint32_t acked_count);

/* Whether the final flag has been acknowledged. */
bool response_queue_is_complete(const struct response_queue *queue);

/* Sends the unacknowledged responses if that is due. Arms `task` for the next attempt. */
void response_queue_send_due(struct response_queue *queue, struct feedback_sender *feedback,
			     uint32_t pipe_number, struct task *task);
