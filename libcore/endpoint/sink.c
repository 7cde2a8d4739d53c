#include "endpoint/sink.h"

#include "base/memory.h"

static void sink_run_task(struct task *task)
{
	struct sink *sink = CONTAINER_OF(task, struct sink, task);

	if (sink_get_current_pipe(sink) && sink->state != SINK_DONE)
		sink->type->advance(sink);
}

void sink_init(struct sink *sink, const struct sink_type *type, struct scheduler *scheduler)
{
	*sink = (struct sink){ .type = type, .exit_status = STATUS_NONE, .reference_count = 1 };
	task_init(&sink->task, scheduler, sink_run_task);
	TAILQ_INIT(&sink->lock_queue);
	byte_queue_init(&sink->pending);
}

struct sink *sink_retain(struct sink *sink)
{
	sink->reference_count++;
	return sink;
}

void sink_release(struct sink *sink)
{
	if (!sink || --sink->reference_count > 0)
		return;
	task_cancel(&sink->task);
	free(sink->flush_error);
	sink->type->destroy(sink);
}

struct pipe *sink_get_current_pipe(const struct sink *sink)
{
	return TAILQ_EMPTY(&sink->lock_queue) ? nullptr : TAILQ_FIRST(&sink->lock_queue)->pipe;
}

struct prefix_reporter *sink_get_current_reporter(const struct sink *sink)
{
	return TAILQ_FIRST(&sink->lock_queue)->reporter;
}

void sink_record_write(struct sink *sink, size_t size)
{
	sink->written_bytes += size;
	sink->last_progress_ns = task_get_time(&sink->task);
	if (!TAILQ_EMPTY(&sink->lock_queue))
		task_wake(TAILQ_FIRST(&sink->lock_queue)->task);
}

void sink_set_result(struct sink *sink, struct error *error)
{
	sink->error = error;
	sink->state = SINK_DONE;
	sink->pending_hole_size = 0;
	byte_queue_clear(&sink->pending);
	sink->accepted_bytes = sink->written_bytes;
	sink_record_write(sink, 0);
}

bool sink_begin_flush(struct sink *sink)
{
	struct sink_client *client;

	LIST_FOREACH (client, &sink->flush_waiters, flush_entry)
		client->flushing_message_count = client->pipe->consumed.messages;
	return !LIST_EMPTY(&sink->flush_waiters);
}

void sink_end_flush(struct sink *sink)
{
	for (struct sink_client *client; (client = LIST_FIRST(&sink->flush_waiters));) {
		pipe_confirm_durable(client->pipe, client->flushing_message_count);
		if (pipe_has_volatile_messages(client->pipe))
			task_wake(client->task); /* to request the next flush */
		sink_cancel_flush(client);
	}
}

void sink_fail_flush(struct sink *sink, struct error *error)
{
	free(sink->flush_error);
	sink->flush_error = error;
	sink->flush_error_count++;
	for (struct sink_client *client; (client = LIST_FIRST(&sink->flush_waiters));) {
		task_wake(client->task);
		sink_cancel_flush(client);
	}
	sink_record_write(sink, 0);
}

void sink_request_flush(struct sink *sink, struct sink_client *client)
{
	if (!sink->type->schedule_flush || !pipe_has_volatile_messages(client->pipe))
		return;
	if (!client->flush_entry.le_prev)
		LIST_INSERT_HEAD(&sink->flush_waiters, client, flush_entry);
	sink->type->schedule_flush(sink, client->pipe->needs_durability);
}

void sink_cancel_flush(struct sink_client *client)
{
	if (client->flush_entry.le_prev)
		LIST_REMOVE(client, flush_entry);
	client->flush_entry.le_prev = nullptr;
}

uint64_t sink_get_unwritten_bytes(const struct sink *sink)
{
	return sink->accepted_bytes - sink->written_bytes;
}

size_t sink_get_free_space(const struct sink *sink)
{
	size_t max_pending_bytes = sink->state == SINK_WRITING ? sink->type->max_pending_bytes : 0;

	return max_pending_bytes - MIN(max_pending_bytes, sink->pending.size);
}

static void record_accepted(struct sink *sink, uint64_t size)
{
	if (sink_get_unwritten_bytes(sink) == 0 && size > 0)
		sink->last_progress_ns = task_get_time(&sink->task);
	sink->accepted_bytes += size;
	task_wake(&sink->task);
}

void sink_write(struct sink *sink, struct slice slice)
{
	record_accepted(sink, slice.size);
	byte_queue_push_slice(&sink->pending, slice);
}

bool sink_accepts_holes(const struct sink *sink)
{
	return sink->type->get_max_hole_size && sink->type->get_max_hole_size(sink) > 0;
}

uint64_t sink_get_free_hole_size(const struct sink *sink)
{
	return sink->pending.size > 0
		       ? 0
		       : sink->type->get_max_hole_size(sink) - sink->pending_hole_size;
}

void sink_write_hole(struct sink *sink, uint64_t size)
{
	record_accepted(sink, size);
	sink->pending_hole_size += size;
}

static void advance_state(struct sink *sink, enum sink_state state)
{
	if (sink->state >= state)
		return;
	sink->state = state;
	task_wake(&sink->task);
}

void sink_commit(struct sink *sink)
{
	advance_state(sink, SINK_COMMITTING);
}

void sink_discard(struct sink *sink, const char *reason)
{
	sink->discard_reason = reason;
	advance_state(sink, SINK_DISCARDING);
}

static void advance_null_sink(struct sink *sink)
{
	if (sink_get_unwritten_bytes(sink) > 0)
		sink_record_write(sink, sink_get_unwritten_bytes(sink));
	sink->pending_hole_size = 0;
	byte_queue_clear(&sink->pending);
	if (sink->state != SINK_WRITING)
		sink_set_result(sink, nullptr);
}

static uint64_t get_null_sink_max_hole_size(const struct sink *)
{
	return PIPE_MAX_HOLE_BYTES;
}

static void destroy_null_sink(struct sink *sink)
{
	free(sink);
}

struct sink *sink_create_null(struct scheduler *scheduler)
{
	static const struct sink_type type = { advance_null_sink, destroy_null_sink,
					       .max_pending_bytes = PIPE_CHUNK_SIZE,
					       .get_max_hole_size = get_null_sink_max_hole_size };
	struct sink *sink = NEW(struct sink);

	sink_init(sink, &type, scheduler);
	sink->label = "the null sink";
	return sink;
}
