#include "group/response_queue.h"

#include <string.h>

#include "base/memory.h"

/* The fields of an ANSWERS before its list: record header, pipe number, first index and flags. */
constexpr size_t ANSWERS_HEADER_SIZE = RECORD_HEADER_SIZE + 2 * sizeof(uint32_t) + sizeof(uint8_t);
constexpr unsigned MAX_RECORDS_PER_BURST = 16;

struct queued_response {
	STAILQ_ENTRY(queued_response) entry;
	size_t size;
	uint8_t bytes[];
};

void response_queue_init(struct response_queue *queue)
{
	*queue = (struct response_queue){};
	STAILQ_INIT(&queue->responses);
}

static void remove_head(struct response_queue *queue)
{
	struct queued_response *head = STAILQ_FIRST(&queue->responses);

	if (head)
		STAILQ_REMOVE_HEAD(&queue->responses, entry);
	free(head);
}

void response_queue_clear(struct response_queue *queue)
{
	while (!STAILQ_EMPTY(&queue->responses))
		remove_head(queue);
}

void response_queue_push(struct response_queue *queue, const struct response *response)
{
	uint8_t buffer[MAX_RECORD_SIZE - ANSWERS_HEADER_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	codec_encode_response(&writer, response);
	struct queued_response *queued = memory_allocate_zeroed(1, sizeof(*queued) + writer.size);

	queued->size = writer.size;
	memcpy(queued->bytes, buffer, writer.size);
	STAILQ_INSERT_TAIL(&queue->responses, queued, entry);
	queue->total_count++;
}

void response_queue_close(struct response_queue *queue)
{
	queue->total_count += !queue->is_closed;
	queue->is_closed = true;
}

void response_queue_handle_ack(struct response_queue *queue, uint32_t acked_count)
{
	if (acked_count <= queue->acked_count || acked_count > queue->total_count)
		return;
	for (; queue->acked_count < acked_count; queue->acked_count++)
		remove_head(queue);
	if (queue->acked_count >= queue->sent_count)
		queue->retransmit_backoff = (struct backoff){};
}

bool response_queue_is_complete(const struct response_queue *queue)
{
	return queue->is_closed && queue->acked_count == queue->total_count;
}

/* Sends one record with the responses from `queued` on, and returns the first that did not fit. */
static const struct queued_response *send_record(struct response_queue *queue,
						 struct record_batch *batch, uint32_t pipe_number,
						 const struct queued_response *queued)
{
	uint8_t buffer[MAX_RECORD_SIZE - ANSWERS_HEADER_SIZE];
	struct writer list = writer_create(buffer, sizeof(buffer));
	size_t capacity = record_batch_get_capacity(batch) - ANSWERS_HEADER_SIZE;
	struct record record = { RECORD_ANSWERS, .answers.pipe_number = pipe_number };

	record.answers.first_index = queue->sent_count;
	for (; queued && (list.size == 0 || list.size + queued->size <= capacity);
	     queued = STAILQ_NEXT(queued, entry)) {
		writer_write_bytes(&list, queued->bytes, queued->size);
		queue->sent_count++;
	}
	record.answers.is_final = !queued && queue->is_closed;
	record.answers.list = reader_create(buffer, list.size);
	queue->sent_count += record.answers.is_final;
	record_batch_add_record(batch, &record);
	return queued;
}

void response_queue_send_due(struct response_queue *queue, struct feedback_sender *feedback,
			     uint32_t pipe_number, struct task *task)
{
	const struct queued_response *queued = STAILQ_FIRST(&queue->responses);
	struct backoff *backoff = &queue->retransmit_backoff;

	if (queue->acked_count == queue->total_count)
		return;
	/* Stop-and-wait: responses that are added while a burst is in flight join the next one. */
	if (!backoff_is_running(backoff))
		*backoff = feedback_sender_make_backoff(feedback,
							feedback_sender_draw_jitter(feedback));
	if (!backoff_poll_retry(backoff, task))
		return;
	queue->sent_count = queue->acked_count;
	for (size_t i = 0; i < MAX_RECORDS_PER_BURST && queue->sent_count < queue->total_count; i++)
		queued = send_record(queue, &feedback->batch, pipe_number, queued);
}
