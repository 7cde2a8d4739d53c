#include "support/sim_sink.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "session/prefix_reporter.h"
#include "support/test.h"

/* A test clears `is_stalled` without waking the sink. */
constexpr uint64_t STALL_POLL_INTERVAL_NS = 250 * MILLISECOND;
constexpr uint64_t RATE_LIMITED_WRITES_PER_SECOND = 100;

static uint64_t compute_random_deadline(const struct sim_sink *sink, uint64_t max_delay_ns)
{
	return task_get_time(&sink->base.task) +
	       (max_delay_ns ? random_get_between(sink->random, max_delay_ns / 2, max_delay_ns)
			     : 0);
}

static struct error *create_io_error()
{
	return error_create(ERROR_SYSTEM, "simulated I/O error");
}

/* Fails if the bounds contradict earlier ones: messages are missing, or a gap is miscounted. */
static void bound_first_index(struct sim_sink *sink, uint64_t min_index, uint64_t max_index)
{
	sink->min_first_index = MAX(sink->min_first_index, min_index);
	sink->max_first_index = MIN(sink->max_first_index, max_index);
	if (sink->min_first_index > sink->max_first_index)
		fail_msg("%s: %" PRIu64 " messages written up to index %" PRIu64
			 ", and the pipe counts %" PRIu64,
			 sink->pipe->info->name, sink->message_count, sink->next_index,
			 sink->pipe->dequeued.messages);
}

static void finish_message(struct sim_sink *sink)
{
	uint64_t end_index = ++sink->next_index;
	uint64_t max_index = end_index - ++sink->message_count;
	uint64_t min_index = end_index - MIN(end_index, sink->pipe->dequeued.messages);

	bound_first_index(sink, sink->pipe->info->is_best_effort ? min_index : max_index,
			  max_index);
}

/* Returns false if the next header is incomplete. */
static bool try_begin_message(struct sim_sink *sink)
{
	uint8_t header[TEST_MESSAGE_HEADER_SIZE];

	if (sink->unchecked.size < sizeof(header))
		return false;
	byte_queue_read_bytes(&sink->unchecked, header, sizeof(header));
	uint64_t index = test_payload_parse_header(sink->payload, header);

	if (index < sink->next_index || (sink->has_message && sink->has_message[index]))
		fail_msg("%s: message %" PRIu64 " is repeated or reordered", sink->pipe->info->name,
			 index);
	if (sink->has_message)
		sink->has_message[index] = true;
	sink->next_index = index;
	sink->offset = sink->payload->message_offsets[index] + sizeof(header);
	sink->message_end_offset = sink->payload->message_offsets[index + 1];
	return true;
}

static void check_written_data(struct sim_sink *sink)
{
	while (sink->unchecked.size > 0 &&
	       (sink->offset < sink->message_end_offset || try_begin_message(sink))) {
		struct slice slice = byte_queue_pop_slice(&sink->unchecked,
							  sink->message_end_offset - sink->offset);

		test_payload_check_bytes(sink->payload, sink->offset, slice.data, slice.size);
		sink->offset += slice.size;
		slice_release(&slice);
		if (sink->offset == sink->message_end_offset)
			finish_message(sink);
	}
}

/* A best-effort pipe also counts the messages in its gaps. */
static void check_reported_counts(const struct sim_sink *sink)
{
	if (sink->pipe->info->is_best_effort)
		return;
	assert_true(sink->pipe->consumed.messages <= sink->message_count);
	assert_true(sink->pipe->durable_message_count <= sink->durable_count);
}

static bool has_ended(const struct pipe *pipe)
{
	return pipe->state == PIPE_ENDED && pipe_is_drained(pipe);
}

static void check_completeness(struct sim_sink *sink)
{
	const struct test_payload *payload = sink->payload;
	const struct pipe *pipe = sink->pipe;

	if (payload->kind == PIPE_BYTES) {
		assert_int_equal(pipe->state, PIPE_ENDED);
		assert_int_equal(sink->offset, payload->data.size);
		return;
	}
	assert_int_equal(sink->offset, sink->message_end_offset);
	assert_int_equal(sink->unchecked.size, 0);
	sink->lost_count = pipe->dequeued.messages - sink->message_count;
	assert_true(sink->lost_count == 0 || pipe->info->is_best_effort);
	if (!has_ended(pipe)) {
		assert_true(pipe_info_is_live(pipe->info) || pipe->needs_durability);
		return;
	}
	uint64_t first_index = payload->message_count - pipe->dequeued.messages;

	bound_first_index(sink, first_index, first_index);
}

static bool has_echo_space(const struct sim_sink *sink)
{
	return !sink->echo_pipe || sink->echo_pipe->is_consumer_detached ||
	       pipe_get_free_space(sink->echo_pipe) > 0;
}

static void write_slice(struct sim_sink *sink)
{
	uint64_t rate = sink->config->rate;
	struct slice slice = byte_queue_pop_slice(
		&sink->base.pending, rate ? rate / RATE_LIMITED_WRITES_PER_SECOND + 1 : SIZE_MAX);

	sink->write_ns = task_get_time(&sink->base.task);
	sink->write_deadline_ns = compute_random_deadline(sink, sink->config->max_write_delay_ns) +
				  (rate ? slice.size * SECOND / rate : 0);
	if (sink->echo_pipe)
		pipe_write_chunk(sink->echo_pipe,
				 (struct chunk){ .slice = slice_share(&slice, 0, slice.size) });
	sink_record_write(&sink->base, slice.size);
	byte_queue_push_slice(&sink->unchecked, slice);
	check_written_data(sink);
}

static void poll_commit(struct sim_sink *sink)
{
	if (sink->commit_deadline_ns == 0)
		sink->commit_deadline_ns =
			compute_random_deadline(sink, sink->config->max_commit_delay_ns);
	if (!task_poll_deadline(&sink->base.task, sink->commit_deadline_ns))
		return;
	check_completeness(sink);
	sink->is_committed = true;
	sink->durable_count = sink->message_count;
	if (sink->echo_pipe)
		pipe_end(sink->echo_pipe, STATUS_NONE);
	sink_set_result(&sink->base, nullptr);
}

/* Returns true once `offset` is that of the pipe's data. */
static bool poll_start_offset(struct sim_sink *sink)
{
	struct prefix_reporter *reporter = sink_get_current_reporter(&sink->base);
	struct task *task = &sink->base.task;

	if (!reporter)
		return true;
	if (reporter->state == REPORTER_EXAMINING)
		prefix_reporter_set_kept_size(reporter, sink->kept_size);
	while (prefix_reporter_needs_segment(reporter) &&
	       task_poll_deadline(task, sink->hash_deadline_ns)) {
		struct prefix prefix = test_payload_extend_prefix(
			&reporter->report.prefix, sink->kept_data, sink->pipe->info->size);

		prefix_reporter_add_prefix(reporter, &prefix);
		sink->hash_deadline_ns = task_get_time(task) + sink->hash_interval_ns;
	}
	if (sink->start_offset < reporter->start_offset) {
		sink->offset = sink->start_offset = reporter->start_offset;
		test_payload_check_bytes(sink->payload, 0, sink->kept_data, sink->offset);
	}
	return !sink->pipe->is_verifying;
}

static void advance_sink(struct sink *base)
{
	struct sim_sink *sink = CONTAINER_OF(base, struct sim_sink, base);

	assert_true(sink->pipe->is_started);
	check_reported_counts(sink);
	if (sink->config->is_failing || base->state == SINK_DISCARDING) {
		sink_set_result(base, sink->config->is_failing ? create_io_error() : nullptr);
	} else if (sink->config->is_stalled) {
		task_wake_at(&base->task, task_get_time(&base->task) + STALL_POLL_INTERVAL_NS);
	} else if (poll_start_offset(sink)) {
		bool can_commit = !sink->poll_replies || sink->poll_replies(sink);

		while (base->pending.size > 0 && has_echo_space(sink) &&
		       task_poll_deadline(&base->task, sink->write_deadline_ns))
			write_slice(sink);
		if (can_commit && base->state == SINK_COMMITTING && base->pending.size == 0)
			poll_commit(sink);
	}
}

/* A flush covers only what was written before it began. */
static void schedule_flush(struct sink *base, bool is_urgent)
{
	struct sim_sink *sink = CONTAINER_OF(base, struct sim_sink, base);

	if (!is_urgent || sink->flush_deadline_ns != 0 || !sink_begin_flush(base))
		return;
	sink->flushing_count = sink->message_count;
	sink->flush_deadline_ns = compute_random_deadline(sink, sink->config->max_flush_delay_ns);
	task_wake_at(&sink->flush_task, sink->flush_deadline_ns);
}

static void finish_flush(struct task *task)
{
	struct sim_sink *sink = CONTAINER_OF(task, struct sim_sink, flush_task);

	sink->flush_deadline_ns = 0;
	if (sink->config->is_failing) {
		sink_fail_flush(&sink->base, create_io_error());
		return;
	}
	sink->durable_count = MAX(sink->durable_count, sink->flushing_count);
	sink_end_flush(&sink->base);
	check_reported_counts(sink);
}

static void record_result(struct delivery_observer *observer, const struct pipe *pipe,
			  const struct error *error)
{
	struct sim_sink *sink = CONTAINER_OF(observer, struct sim_sink, observer);

	check_reported_counts(sink);
	error_keep_first(&sink->error, error_copy(error));
	if (sink->error) {
		sink->state = SIM_SINK_FAILED;
	} else if (has_ended(pipe)) {
		assert_true(sink->is_committed);
		check_completeness(sink);
		sink->state = SIM_SINK_COMPLETE;
	} else {
		assert_true(pipe_info_is_live(pipe->info));
		sink->state = SIM_SINK_DETACHED;
	}
}

static void destroy_sink(struct sink *base)
{
	struct sim_sink *sink = CONTAINER_OF(base, struct sim_sink, base);

	if (sink->state == SIM_SINK_ACTIVE)
		sink->state = SIM_SINK_IDLE;
	if (sink->echo_pipe)
		pipe_detach_producer(sink->echo_pipe);
	task_cancel(&sink->flush_task);
	byte_queue_clear(&sink->unchecked);
	if (sink->handle_result)
		sink->handle_result(sink);
}

void sim_sink_accept_pipe(struct sim_sink *sink, struct pipe *pipe)
{
	static const struct sink_type file_type = { advance_sink, destroy_sink, PIPE_CHUNK_SIZE / 2,
						    .schedule_flush = schedule_flush };
	static const struct sink_type command_type = { advance_sink, destroy_sink,
						       .max_pending_bytes = PIPE_CHUNK_SIZE / 2 };
	struct engine_context *engine = sink->deliveries->engine;

	assert_int_not_equal(sink->state, SIM_SINK_ACTIVE);
	free(sink->error);
	memset(&sink->state, 0, sizeof(*sink) - offsetof(struct sim_sink, state));
	sink->state = SIM_SINK_ACTIVE;
	sink->pipe = pipe;
	sink->max_first_index = sink->payload->message_count;
	sink->message_end_offset = sink->payload->kind == PIPE_BYTES ? UINT64_MAX : 0;
	sink->observer.record_result = record_result;
	sink_init(&sink->base, sink->config->is_command ? &command_type : &file_type,
		  engine->scheduler);
	sink->base.can_keep_data = sink->kept_data != nullptr;
	sink->base.label = "the simulated sink";
	task_init(&sink->flush_task, engine->scheduler, finish_flush);
	byte_queue_init(&sink->unchecked);
	if (pipe->reverse)
		sink->echo_pipe = pipe_claim_reverse(pipe, &sink->base.task, &engine->memory);
	sink->delivery = delivery_start(
		sink->deliveries, pipe,
		&(struct delivery_config){ .sink = &sink->base,
					   .observer = &sink->observer,
					   .counters = { sink->counters[0], sink->counters[1] } });
}

void sim_sink_wake(struct sim_sink *sink)
{
	task_wake(&sink->base.task);
}

void sim_sink_kill(struct sim_sink *sink)
{
	if (sink->state != SIM_SINK_ACTIVE)
		return;
	sink->error = error_create(ERROR_INTERRUPTED, "the receiver was killed");
	if (sink_get_current_pipe(&sink->base)) {
		free(sink->base.error);
		sink_set_result(&sink->base, error_copy(sink->error));
	}
	delivery_finish(sink->delivery);
}

void sim_sink_clear(struct sim_sink *sink)
{
	sim_sink_kill(sink);
	free(sink->error);
}
