#include "support/sim_source.h"

#include "base/memory.h"
#include "base/units.h"
#include "pipe/source_prefixes.h"
#include "support/test_units.h"

static uint64_t apply_jitter(const struct sim_source *source, uint64_t value)
{
	return source->has_jitter
		       ? random_get_between(source->random, MIN(value / 2 + 1, value), value)
		       : value;
}

/* Zeroes up to 8 ranges of any size and alignment, which may reach either end of `data`. */
static void add_zero_runs(struct random generator, const struct slice *data)
{
	struct random *random = &generator;

	for (uint64_t count = random_get_between(random, 1, 8); count > 0; count--) {
		size_t start =
			random_get_bool(random, 0.1) ? 0 : random_get_below(random, data->size + 1);
		size_t size = random_get_shifted(random, data->size / 2 + 1, 4);

		memset(data->data + start, 0, MIN(size, data->size - start));
	}
}

/* Writes the zeroes at the current offset as a hole. Returns false if there are none. */
static bool try_skip_hole(struct sim_source *source)
{
	const struct slice *data = &source->payload.data;
	size_t size = 0;

	while (source->has_holes && source->offset + size < data->size &&
	       data->data[source->offset + size] == 0)
		size++;
	if (size == 0 || !pipe_can_write_hole(source->pipe, size))
		return false;
	pipe_write_hole(source->pipe, size);
	source->offset += size;
	return true;
}

static void read_payload(struct sim_source *source)
{
	const struct test_payload *payload = &source->payload;
	struct pipe *pipe = source->pipe;
	size_t end_offset = source->read_size
				    ? source->offset + apply_jitter(source, source->read_size)
				    : payload->message_offsets[pipe->written.messages + 1];
	size_t size = MIN(MIN(end_offset, payload->data.size) - source->offset,
			  pipe_get_free_space(pipe));
	size_t offset;
	struct slice buffer = message_splitter_allocate_buffer(&source->splitter, size, &offset);

	if (source->observe_read)
		source->observe_read(source);
	memcpy(buffer.data + offset, payload->data.data + source->offset, size);
	source->offset += size;
	source->read_ns = task_get_time(&source->task);
	source->next_read_ns = source->read_ns + apply_jitter(source, source->read_interval_ns) +
			       (source->rate ? size * SECOND / source->rate : 0);
	message_splitter_set_input(&source->splitter, buffer);
	for (struct chunk chunk; message_splitter_next_chunk(&source->splitter, &chunk);)
		pipe_write_chunk(pipe, chunk);
}

static void hash_payload(struct sim_source *source)
{
	struct prefix_verifier *verifier = &source->tracker->verifier;
	uint64_t now_ns = task_get_time(&source->task);

	while (prefix_verifier_needs_segment(verifier, source->pipe) &&
	       task_poll_deadline(&source->task, source->next_hash_ns)) {
		struct prefix prefix = test_payload_extend_prefix(
			&verifier->source_prefix, source->payload.data.data, source->info.size);

		prefix_verifier_add_source_prefix(verifier, &prefix, now_ns);
		source->next_hash_ns = now_ns + source->hash_interval_ns;
	}
}

/* As the real hasher does, so that a pass can start beyond what an earlier one has read. */
static void add_checkpoints(struct sim_source *source, uint64_t end_offset)
{
	struct rewind_checkpoint *checkpoint = &source->hashed_checkpoint;

	while (checkpoint->offset + REWIND_MIN_INTERVAL_BYTES <= end_offset) {
		rewind_checkpoint_advance(checkpoint,
					  source->payload.data.data + checkpoint->offset,
					  REWIND_MIN_INTERVAL_BYTES);
		if (!rewind_index_add_checkpoint(source->pipe->rewind_index, *checkpoint))
			return;
	}
}

static void hash_for_late_receivers(struct sim_source *source)
{
	if (!source_prefixes_is_requested(source->pipe) ||
	    !task_poll_deadline(&source->task, source->next_hash_ns))
		return;
	struct prefix prefix = source_prefixes_get_longest(source->pipe);

	prefix = test_payload_extend_prefix(&prefix, source->payload.data.data, source->info.size);
	add_checkpoints(source, prefix.size);
	source_prefixes_append(source->pipe, &prefix);
	source->next_hash_ns = task_get_time(&source->task) + source->hash_interval_ns;
}

static void encode_payload(struct sim_source *source)
{
	struct slice *data = &source->payload.data;
	struct slice delta =
		test_units_encode(test_units_create(data->data, data->size, source->unit_size),
				  source->tracker->kept_units);

	source->tracker->kept_units = nullptr;
	slice_release(data);
	*data = delta;
}

static void produce_data(struct sim_source *source)
{
	const struct seek *seek = source->pipe->seek;

	if (source->tracker->kept_units)
		encode_payload(source);
	size_t size = source->payload.data.size;

	if (send_tracker_is_verifying(source->tracker)) {
		hash_payload(source);
		return;
	}
	if (source->is_seekable)
		source->offset = source->pipe->written.bytes - seek->position + seek->prefix.size;
	while (source->offset < size && source->pipe->state == PIPE_OPEN &&
	       pipe_get_free_space(source->pipe) > 0 &&
	       (source->pipe->is_started || !source->waits_for_start) &&
	       task_poll_deadline(&source->task, source->next_read_ns))
		if (!try_skip_hole(source))
			read_payload(source);
	source->has_reached_eof |= source->offset == size;
	if (source->offset == size && source->should_fail)
		send_tracker_fail(source->tracker,
				  error_create(ERROR_SYSTEM, "simulated read error"));
	else if (source->offset == size)
		pipe_end(source->pipe, STATUS_NONE);
}

static void finish_source(struct sim_source *source)
{
	memcpy(source->subscriber_counts, source->tracker->results.state_counts,
	       sizeof(source->subscriber_counts));
	source->error = send_tracker_close(source->tracker);
	pipe_detach_producer(source->pipe);
	source->pipe = nullptr;
	source->is_done = true;
	task_cancel(&source->task);
}

static void run_source_task(struct task *task)
{
	struct sim_source *source = CONTAINER_OF(task, struct sim_source, task);
	struct pipe *pipe = source->pipe;

	if (pipe->passes.is_rewind_pending)
		source->offset = pipe->written.bytes;
	pipe->passes.is_rewind_pending = false;
	hash_for_late_receivers(source);
	if (!pipe->is_consumer_detached && send_tracker_is_writable(source->tracker))
		produce_data(source);
	/* Only a live pipe may end early; for any other, the sinks expect the whole payload. */
	if (pipe->state == PIPE_ENDED && pipe_info_is_live(pipe->info))
		source->payload.message_count = pipe->written.messages;
	for (; source->observe_response && pipe_peek_response(pipe); pipe_pop_response(pipe)) {
		source->observe_response(source, pipe_peek_response(pipe));
		send_tracker_handle_response(source->tracker, pipe_peek_response(pipe));
	}
	send_tracker_update(source->tracker);
	if (pipe->is_started && source->start_ns == 0)
		source->start_ns = task_get_time(task);
	if (source->tracker->state != SEND_FINISHED)
		return;
	finish_source(source);
	if (source->handle_result)
		source->handle_result(source);
}

void sim_source_start(struct sim_source *source, struct engine_context *engine, struct port *port)
{
	struct extent limit = { source->size,
				source->message_limit ? source->message_limit : UINT64_MAX };

	source->payload = test_payload_create(source->random, source->info.kind, limit,
					      source->max_message_size);
	if (source->has_holes)
		add_zero_runs(*source->random, &source->payload.data);
	source->info.origin = engine->node;
	source->splitter.kind = source->info.kind;
	source->batch.owner = &source->task;
	task_init(&source->task, engine->scheduler, run_source_task);
	task_wake(&source->task);
	source->tracker = send_tracker_create(
		engine, &source->info, &source->task,
		&(struct send_tracker_config){ port, &source->batch, .splitter = &source->splitter,
					       .quorum = source->quorum });
	source->pipe = source->tracker->pipe;
	source->pipe->is_seekable = source->is_seekable;
	if (source->is_rewindable)
		pipe_enable_rewind(source->pipe);
	source->pipe->passes.is_resumable = source->is_resumable;
}

bool sim_source_has_succeeded(const struct sim_source *source)
{
	return source->is_done && !source->error;
}

const char *sim_source_get_error(const struct sim_source *source)
{
	return source->error ? source->error->message : "";
}

void sim_source_clear(struct sim_source *source)
{
	if (source->pipe)
		finish_source(source);
	message_splitter_clear(&source->splitter);
	test_payload_clear(&source->payload);
	free(source->error);
}
