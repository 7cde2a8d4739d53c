#include "group/progress_timer.h"

#include "base/memory.h"

/* The data between two reports. It grows with the group size, to bound the total feedback. */
constexpr uint64_t REPORT_INTERVAL_BYTES = MIB;
constexpr uint32_t REPORTS_PER_WINDOW = 4;

void progress_timer_init(struct progress_timer *timer, const struct reorder_buffer *buffer)
{
	uint64_t jitter_ns = feedback_sender_draw_jitter(buffer->feedback);

	*timer = (struct progress_timer){ .buffer = buffer };
	timer->backoff = feedback_sender_make_backoff(buffer->feedback, jitter_ns);
}

void progress_timer_set_admitted(struct progress_timer *timer, uint32_t first_block)
{
	const struct feedback_sender *feedback = timer->buffer->feedback;
	uint64_t keepalive_ns = feedback->last_notice.keepalive_ms * MILLISECOND;

	timer->last_report.is_admitted = true;
	timer->last_report.next_block = first_block;
	timer->backoff = feedback_sender_make_backoff(feedback, keepalive_ns);
}

void progress_timer_set_pass_status(struct progress_timer *timer, struct pass_status status)
{
	if (status.has_all_blocks != timer->pass_status.has_all_blocks ||
	    status.is_waiting != timer->pass_status.is_waiting)
		progress_timer_expire(timer);
	timer->pass_status = status;
}

void progress_timer_expire(struct progress_timer *timer)
{
	timer->backoff.deadline_ns = 0;
}

/* Returns the message count of --window, or 0 if that does not apply to `pipe`. */
static uint32_t get_message_window(const struct progress_timer *timer, const struct pipe *pipe)
{
	const struct group_config *config = &timer->buffer->feedback->batch.group->config;

	if (pipe->info->kind == PIPE_BYTES || pipe->info->is_best_effort)
		return 0;
	return (uint32_t)MIN(config->limits.window_messages, UINT32_MAX);
}

static struct progress_record make_progress_record(const struct progress_timer *timer,
						   const struct pipe *pipe)
{
	const struct reorder_buffer *buffer = timer->buffer;
	uint64_t window = reorder_buffer_get_window(buffer);
	uint64_t message_window = get_message_window(timer, pipe);
	uint64_t buffered_count =
		buffer->backlog_message_count + pipe->written.messages - pipe->consumed.messages;

	return (struct progress_record){
		.pipe_number = buffer->pipe_number,
		.is_admitted = timer->last_report.is_admitted,
		.has_backlog =
			buffer->backlog_cost > 0 || pipe->is_verifying ||
			pipe_has_hole_backlog(pipe, pipe->written.bytes, pipe->consumed.bytes) ||
			(message_window > 0 && buffered_count >= message_window),
		.forbids_compression = buffer->feedback->batch.group->config.forbids_compression,
		.supports_holes = true,
		.next_block = buffer->complete_end,
		.credit_bytes = (uint32_t)(window - MIN(buffer->backlog_cost, window)),
		.consumed_bytes = pipe->consumed.bytes + pipe_get_skipped_bytes(pipe),
		.has_message_credit = message_window > 0,
		.message_credit = (uint32_t)(message_window - MIN(buffered_count, message_window)),
		.can_wait = timer->pass_status.can_wait,
		.has_all_blocks = timer->pass_status.has_all_blocks,
		.is_waiting = timer->pass_status.is_waiting,
		.resume_offset = timer->pass_status.resume_offset,
	};
}

static bool is_window_update_due(const struct progress_timer *timer,
				 const struct progress_record *progress, const struct pipe *pipe)
{
	const struct reorder_buffer *buffer = timer->buffer;
	const struct progress_record *last_report = &timer->last_report;
	uint64_t group_factor =
		1 + buffer->feedback->last_notice.group_size / MAX_LIMITING_RECEIVERS;
	uint64_t threshold_bytes = MIN(group_factor * REPORT_INTERVAL_BYTES,
				       reorder_buffer_get_window(buffer) / REPORTS_PER_WINDOW);
	uint32_t block_count = progress->next_block - last_report->next_block;
	uint64_t consumed_count = pipe->consumed.messages - timer->consumed_message_count;

	return buffer->completed_cost - timer->completed_cost > threshold_bytes ||
	       progress->credit_bytes > last_report->credit_bytes + threshold_bytes ||
	       (pipe->hole_bytes > 0 && progress->consumed_bytes - last_report->consumed_bytes >=
						group_factor * PIPE_HOLE_PROGRESS_BYTES) ||
	       block_count >= MAX_BLOCKS_IN_FLIGHT / REPORTS_PER_WINDOW ||
	       (progress->has_message_credit &&
		consumed_count > get_message_window(timer, pipe) / REPORTS_PER_WINDOW);
}

void progress_timer_send_if_due(struct progress_timer *timer, const struct pipe *pipe,
				struct task *task)
{
	struct feedback_sender *feedback = timer->buffer->feedback;
	struct progress_record progress = make_progress_record(timer, pipe);

	if (progress.is_admitted) {
		timer->backoff.interval_ns = feedback->last_notice.keepalive_ms * MILLISECOND;
		if (is_window_update_due(timer, &progress, pipe))
			progress_timer_expire(timer);
	}
	if (!backoff_poll_retry(&timer->backoff, task))
		return;
	record_batch_add_record(&feedback->batch,
				&(struct record){ RECORD_PROGRESS, .progress = progress });
	timer->last_report = progress;
	timer->completed_cost = timer->buffer->completed_cost;
	timer->consumed_message_count = pipe->consumed.messages;
}
