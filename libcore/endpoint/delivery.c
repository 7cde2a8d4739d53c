#include "endpoint/delivery.h"

#include <inttypes.h>

#include "base/memory.h"
#include "endpoint/sink_lock.h"
#include "os/spool.h"
#include "pipe/manifest_table.h"
#include "session/prefix_reporter.h"

/*
 *   JOINED -> ACTIVE -> DRAINING
 *
 * A delivery can finish in each state. Once `error` is set, it finishes as soon as the sink has
 * discarded the output.
 */
enum delivery_state : uint8_t {
	DELIVERY_JOINED, /* the join phase is not over */
	DELIVERY_ACTIVE,
	DELIVERY_DRAINING, /* interrupted, with every complete message written */
};

struct delivery {
	struct task task;
	LIST_ENTRY(delivery) entry;
	struct engine_context *engine;
	struct sink_lock lock;
	struct transfer transfer;
	struct delivery_observer *observer;
	struct retry_tracker *retries; /* or nullptr */
	struct receive_counter *counters[MAX_RECEIVE_COUNTERS];
	struct error *error; /* the first */
	/* `checkpoint.messages` are written once `sink->written_bytes` is `checkpoint.bytes`. */
	struct extent checkpoint;
	uint64_t flush_error_count; /* of the sink, when the pipe arrived */
	enum delivery_state state;
	enum delivery_role role;
	bool is_interrupted;
	bool has_logged_full_spool;
};

static struct pipe *get_pipe(const struct delivery *delivery)
{
	return delivery->lock.buffer.client.pipe;
}

/* Keeps the first error. The other arguments are those of error_create(). */
#define FAIL_DELIVERY(delivery, ...) error_keep_first(&(delivery)->error, error_create(__VA_ARGS__))

static void fail_as_interrupted(struct delivery *delivery)
{
	FAIL_DELIVERY(delivery, ERROR_INTERRUPTED, "%s", RECEIVER_INTERRUPTED);
}

static bool has_all_data(const struct delivery *delivery)
{
	const struct pipe *pipe = get_pipe(delivery);
	const struct sink_buffer *buffer = &delivery->lock.buffer;

	return pipe->state == PIPE_ENDED && !pipe->is_verifying && sink_buffer_is_drained(buffer) &&
	       (buffer->lost_message_count == 0 || pipe->info->is_best_effort);
}

static void send_response(const struct delivery *delivery, enum response_kind kind,
			  const char *reason, int status)
{
	struct pipe *pipe = get_pipe(delivery);

	pipe_send_response(pipe, &(struct response){ .kind = kind,
						     .subscriber = delivery->engine->node,
						     .byte_count = pipe->consumed.bytes,
						     .status = status,
						     .reason = reason });
}

static void record_start(struct delivery *delivery)
{
	struct engine_context *engine = delivery->engine;

	for (size_t i = 0; i < MAX_RECEIVE_COUNTERS; i++)
		if (delivery->counters[i])
			delivery->counters[i]->started_count++;
	if (engine->pipe_switch.manifests)
		manifest_table_mark_received(engine->pipe_switch.manifests, get_pipe(delivery));
	transfer_table_add(&engine->transfers, &delivery->transfer, get_pipe(delivery), nullptr);
}

/* Whether a later pipe of the same name replaces all that a failed pipe has written to `sink`. */
static bool is_replaceable(const struct sink *sink)
{
	return sink && sink->can_keep_data && sink->sharing != SINK_SHARED;
}

/* A receiver that outlives a restart of the sender has succeeded if the second attempt has. */
static void track_retry(struct delivery *delivery, const char *error)
{
	const struct pipe *pipe = get_pipe(delivery);
	struct transfer_table *transfers = &delivery->engine->transfers;

	if (!delivery->retries || !pipe_is_resumable(pipe) ||
	    !is_replaceable(delivery->lock.sink) || transfers->is_delegated)
		return;
	if (error) {
		retry_tracker_add_failure(delivery->retries, pipe->info);
		return;
	}
	uint64_t failure_count = retry_tracker_remove_failures(delivery->retries, pipe->info);

	if (failure_count > 0)
		transfer_table_retract_failures(transfers, pipe->info->name, failure_count);
}

static void record_result(struct delivery *delivery, const char *error, int status)
{
	const struct pipe *pipe = get_pipe(delivery);
	struct transfer_table *transfers = &delivery->engine->transfers;
	uint64_t lost_count = delivery->lock.buffer.lost_message_count;

	if (lost_count > 0 && pipe->info->is_best_effort)
		log_notice(transfers->log,
			   "%s: %" PRIu64 " messages were lost, as --best-effort allows",
			   pipe->info->name, lost_count);
	transfer_table_record_outcome(
		transfers, &delivery->transfer,
		(struct transfer_outcome){ .node_name = pipe->info->origin.name,
					   .bytes = pipe->consumed.bytes,
					   .error = error,
					   .status =
						   status == STATUS_NONE ? pipe->status : status });
	transfer_table_remove(transfers, &delivery->transfer, error);
	track_retry(delivery, error);
	for (size_t i = 0; i < MAX_RECEIVE_COUNTERS; i++)
		if (delivery->counters[i])
			delivery->counters[i]->ended_count++;
}

/* `status` is the exit status of a sink command, or STATUS_NONE. */
static void send_result(struct delivery *delivery, int status)
{
	struct pipe *pipe = get_pipe(delivery);

	if (!has_all_data(delivery) && !pipe_info_is_live(pipe->info))
		fail_as_interrupted(delivery);
	const char *error = delivery->error ? delivery->error->message : nullptr;

	if (!error)
		pipe_mark_consumed(pipe, pipe->dequeued);
	if (delivery->observer)
		delivery->observer->record_result(delivery->observer, pipe, delivery->error);
	if (error)
		send_response(delivery, RESPONSE_FAILED, error, status);
	/* To detach from a live pipe before its end is no failure here, but confirms nothing. */
	else if (!has_all_data(delivery) && pipe_info_is_acknowledged(pipe->info))
		send_response(delivery, RESPONSE_FAILED,
			      "receiver exited without confirming the pipe", status);
	else if (delivery->role == DELIVERY_LISTER)
		send_response(delivery, RESPONSE_DECLINE, "receiver only lists pipes (--list)",
			      status);
	else
		send_response(delivery, RESPONSE_COMPLETE, nullptr, status);
	if (delivery->role != DELIVERY_REVERSE)
		record_result(delivery, error, status);
	/* If the sink has not claimed the reverse half of a duplex pipe, that half ends empty. */
	if (pipe->reverse && !error) {
		struct pipe *reverse = pipe_claim_reverse(pipe, nullptr, nullptr);

		pipe_end(reverse, STATUS_NONE);
		pipe_detach_producer(reverse);
	}
}

void delivery_finish(struct delivery *delivery)
{
	struct sink_lock *lock = &delivery->lock;
	struct pipe *pipe = get_pipe(delivery);
	int status = STATUS_NONE;

	if (sink_lock_is_held(lock)) {
		status = lock->sink->exit_status;
		error_keep_first(&delivery->error, error_copy(lock->sink->error));
		/* The commit succeeded, even if the pipe is to continue after our restart. */
		if (!delivery->error)
			pipe_confirm_durable(pipe, pipe->consumed.messages);
	}
	sink_cancel_flush(&lock->buffer.client);
	if (delivery->state != DELIVERY_JOINED)
		send_result(delivery, status);
	sink_lock_release(lock);
	sink_release(lock->sink);
	sink_buffer_clear(&lock->buffer);
	prefix_reporter_destroy(lock->buffer.client.reporter);
	pipe_detach_consumer(pipe);
	LIST_REMOVE(delivery, entry);
	task_cancel(&delivery->task);
	task_wake(delivery->engine->transfers.idle_task);
	free(delivery->error);
	free(delivery);
}

/* Flow control: spooled bytes count as consumed, but a message counts only once it is written. */
static void return_credit(struct delivery *delivery)
{
	const struct sink_lock *lock = &delivery->lock;
	struct pipe *pipe = get_pipe(delivery);
	uint64_t written_bytes = lock->sink->written_bytes;
	uint64_t unwritten_bytes = sink_lock_get_unwritten_bytes(lock);
	struct extent consumed = { .bytes = pipe->dequeued.bytes };

	if (!lock->is_spooling)
		consumed.bytes -= MIN(consumed.bytes, unwritten_bytes);
	if (written_bytes >= delivery->checkpoint.bytes) {
		consumed.messages = delivery->checkpoint.messages;
		if (lock->buffer.ready_bytes == 0)
			delivery->checkpoint = (struct extent){ written_bytes + unwritten_bytes,
								pipe->dequeued.messages };
		if (unwritten_bytes == 0)
			consumed.messages = delivery->checkpoint.messages;
	}
	pipe_mark_consumed(pipe, consumed);
}

/* Returns true once the data in the pipe is that which the sink needs next. */
static bool poll_start_offset(struct delivery *delivery)
{
	struct sink_lock *lock = &delivery->lock;
	struct pipe *pipe = get_pipe(delivery);
	bool was_verifying = pipe->is_verifying;

	if (was_verifying && pipe->state != PIPE_ABORTED)
		sink_lock_request(lock);
	delivery->error = prefix_reporter_apply_seek(lock->buffer.client.reporter, pipe);
	if (was_verifying && !pipe->is_verifying) {
		delivery->transfer.data_start_ns = task_get_time(&delivery->task);
		task_wake(&lock->sink->task);
	}
	return !delivery->error && !pipe->is_verifying;
}

static void move_data(struct delivery *delivery)
{
	struct sink_lock *lock = &delivery->lock;
	const struct pipe *pipe = get_pipe(delivery);
	enum sink_buffer_result result = sink_lock_move_data(lock);

	if (result == SINK_BUFFER_OK)
		return;
	struct units_text limit = units_format_size(spool_get_disk_limit(lock->buffer.spool));

	if (result == SINK_BUFFER_OVERFLOW) {
		FAIL_DELIVERY(delivery, ERROR_LIMIT, "%s does not fit the spool of %s (--spool)",
			      lock->buffer.is_atomic ? "the pipe" : "a message", limit.text);
	} else if (pipe->reader_state != READER_RUNNING && sink_lock_is_owner_starved(lock)) {
		FAIL_DELIVERY(delivery, ERROR_LIMIT,
			      "the spool of %s (--spool) is full, and %s is locked by pipe %s, "
			      "whose data comes later in the stream",
			      limit.text, lock->sink->label,
			      sink_get_current_pipe(lock->sink)->info->name);
	} else {
		if (!delivery->has_logged_full_spool)
			log_notice(delivery->engine->log,
				   "%s: the spool of %s (--spool) is full; waiting for %s",
				   pipe->info->name, limit.text, lock->sink->label);
		delivery->has_logged_full_spool = true;
		task_wake_at(&delivery->task,
			     task_get_time(&delivery->task) + SINK_STALL_THRESHOLD_NS);
	}
}

static void enforce_limits(struct delivery *delivery)
{
	const struct limits *limits = &delivery->engine->limits;
	const struct sink_lock *lock = &delivery->lock;
	uint64_t progress_ns = lock->sink->last_progress_ns;
	uint64_t queued_bytes =
		get_pipe(delivery)->queue.size + sink_lock_get_unwritten_bytes(lock);

	if (queued_bytes + lock->buffer.ready_bytes == 0 || !sink_lock_is_requested(lock))
		return;
	if (task_poll_deadline(&delivery->task,
			       compute_deadline(progress_ns, limits->block_in_timeout_ns)))
		FAIL_DELIVERY(delivery, ERROR_LIMIT, "write to %s blocked for %s (--block-timeout)",
			      lock->sink->label,
			      units_format_duration(limits->block_in_timeout_ns).text);
	if (limits->overflow_policy == OVERFLOW_CLOSE && limits->max_queue_bytes &&
	    queued_bytes >= limits->max_queue_bytes &&
	    task_poll_deadline(&delivery->task, progress_ns + SINK_STALL_THRESHOLD_NS))
		FAIL_DELIVERY(delivery, ERROR_LIMIT,
			      "the queue for %s overflowed at %s (--queue, --overflow)",
			      lock->sink->label, units_format_size(limits->max_queue_bytes).text);
}

/* Acts on an abort, a gap or an interrupt, once the complete messages before it are written. */
static void handle_incomplete_pipe(struct delivery *delivery)
{
	const struct pipe *pipe = get_pipe(delivery);
	const struct sink_buffer *buffer = &delivery->lock.buffer;
	bool has_messages =
		sink_buffer_can_interleave(buffer) && !pipe->info->is_duplex && !buffer->is_atomic;

	error_keep_first(&delivery->error, error_copy(spool_queue_get_error(buffer->queue)));
	if (has_messages && (pipe->queue.size > 0 || buffer->ready_bytes > 0 ||
			     sink_lock_get_unwritten_bytes(&delivery->lock) > 0))
		return;
	if (pipe->state == PIPE_ABORTED && !delivery->is_interrupted)
		FAIL_DELIVERY(delivery, ERROR_REMOTE, "%s", pipe->reason);
	if (buffer->lost_message_count > 0 && !pipe->info->is_best_effort)
		FAIL_DELIVERY(delivery, ERROR_REMOTE, "%" PRIu64 " messages were lost in transit",
			      buffer->lost_message_count);
	if (!delivery->is_interrupted || pipe->state == PIPE_ENDED)
		return;
	/* A sink may see end of file only if the pipe is live, or continues after our restart. */
	if (has_messages && (pipe_info_is_live(pipe->info) || pipe->needs_durability))
		delivery->state = DELIVERY_DRAINING;
	else
		fail_as_interrupted(delivery);
}

/* A shared sink expects one name from many nodes, so only the same node supersedes a pipe there. */
static bool is_superseded(const struct sink_lock *lock)
{
	const struct pipe *pipe = lock->buffer.client.pipe;
	const struct sink_client *client;

	if (!pipe->is_suspended || !sink_lock_is_held(lock))
		return false;
	TAILQ_FOREACH (client, &lock->sink->lock_queue, lock_entry)
		if (pipe_is_superseded_by(pipe, client->pipe) &&
		    (lock->sink->sharing != SINK_SHARED ||
		     strcmp(pipe->info->origin.name, client->pipe->info->origin.name) == 0))
			return true;
	return false;
}

static void process_pipe(struct delivery *delivery)
{
	struct sink_lock *lock = &delivery->lock;
	struct sink *sink = lock->sink;
	const struct pipe *pipe = get_pipe(delivery);

	if (sink->flush_error_count != delivery->flush_error_count)
		delivery->error = error_copy(sink->flush_error);
	else if (is_superseded(lock))
		FAIL_DELIVERY(delivery, ERROR_REMOTE, "%s", PIPE_SUPERSEDED);
	/* This precedes move_data(), which releases the output of --whole once the pipe ends. */
	else if (lock->buffer.is_atomic &&
		 (pipe->is_partial || pipe->history == PIPE_HISTORY_CONFIRMED))
		FAIL_DELIVERY(delivery, ERROR_REMOTE,
			      "messages are missing, so none is delivered (--whole): the pipe was "
			      "joined late, had a gap, or its sender was interrupted");
	else if (poll_start_offset(delivery) &&
		 (!sink_lock_is_held(lock) || sink->state == SINK_WRITING))
		move_data(delivery);
	if (delivery->error || (sink_lock_is_held(lock) && sink->error))
		return;
	return_credit(delivery);
	sink_request_flush(sink, &lock->buffer.client);
	if (!pipe->is_verifying)
		enforce_limits(delivery);
	handle_incomplete_pipe(delivery);
}

static enum wait_reason get_wait_reason(const struct sink_lock *lock)
{
	if (!sink_lock_is_held(lock))
		return sink_lock_is_requested(lock) ? WAIT_REASON_SINK_LOCK : WAIT_REASON_SENDER;
	if (lock->buffer.client.pipe->is_verifying)
		return WAIT_REASON_DIGEST;
	if (sink_get_unwritten_bytes(lock->sink) > 0)
		return WAIT_REASON_SINK;
	return lock->sink->state == SINK_WRITING ? WAIT_REASON_SENDER : WAIT_REASON_COMMIT;
}

static void delivery_run_task(struct task *task)
{
	struct delivery *delivery = CONTAINER_OF(task, struct delivery, task);
	struct sink_lock *lock = &delivery->lock;
	const struct pipe *pipe = get_pipe(delivery);

	if (delivery->state == DELIVERY_JOINED) {
		if (!pipe->is_started && !delivery->error) {
			/* A pipe that is withdrawn in its join phase has no result. */
			if (pipe->state == PIPE_ABORTED || pipe->is_producer_detached ||
			    delivery->is_interrupted)
				delivery_finish(delivery);
			return;
		}
		delivery->state = DELIVERY_ACTIVE;
		if (delivery->role != DELIVERY_REVERSE)
			record_start(delivery);
	}
	if (!delivery->error)
		process_pipe(delivery);
	bool is_draining = delivery->state == DELIVERY_DRAINING;
	bool needs_commit = is_draining && pipe_has_volatile_messages(pipe);

	if (needs_commit)
		sink_lock_request(lock);
	bool is_held = sink_lock_is_held(lock);

	if (is_held ? lock->sink->state == SINK_DONE
		    : delivery->error || (is_draining && !needs_commit)) {
		delivery_finish(delivery);
		return;
	}
	if (delivery->error)
		sink_discard(lock->sink, delivery->error->message);
	else if (is_held && (is_draining || has_all_data(delivery)))
		sink_commit(lock->sink);
	transfer_update_status(&delivery->transfer, get_wait_reason(lock), task_get_time(task));
}

static bool can_continue(const struct pipe *pipe, const struct delivery_config *config)
{
	return pipe_accepts_kept_report(pipe) && pipe->info->size > PREFIX_MIN_SEGMENT_SIZE &&
	       is_replaceable(config->sink) && !config->is_atomic && !config->label;
}

struct delivery *delivery_start(struct delivery_set *set, struct pipe *pipe,
				const struct delivery_config *config)
{
	struct delivery *delivery = NEW(struct delivery);
	struct sink *sink = config->sink;

	*delivery = (struct delivery){
		.engine = set->engine,
		.lock.sink = sink,
		.lock.buffer = { .client = { .pipe = pipe, .task = &delivery->task },
				 .spool = set->spool,
				 .is_atomic = config->is_atomic },
		.observer = config->observer,
		.retries = set->retries,
		.counters = { config->counters[0], config->counters[1] },
		.error = config->error,
		.role = config->role,
	};
	if (config->label)
		delivery->lock.buffer.prefixer =
			line_prefixer_create(config->label, "\t", pipe->info->kind);
	task_init(&delivery->task, set->engine->scheduler, delivery_run_task);
	LIST_INSERT_HEAD(&set->active, delivery, entry);
	pipe_attach_consumer(pipe, &delivery->task);
	pipe->is_withheld = config->is_atomic;
	if (sink) {
		delivery->flush_error_count = sink->flush_error_count;
		/* Double buffering keeps the sink busy. */
		pipe_set_capacity(pipe, 2 * sink->type->max_pending_bytes);
		if (sink->type->schedule_flush)
			pipe_confirm_durable(pipe, 0);
	}
	if (config->role != DELIVERY_REVERSE && !config->error) {
		if (can_continue(pipe, config))
			delivery->lock.buffer.client.reporter =
				prefix_reporter_create(pipe, &set->engine->node);
		else
			send_response(delivery, RESPONSE_JOIN, nullptr, STATUS_NONE);
		pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_ALL_QUERIED,
							     .status = STATUS_NONE });
	}
	return delivery;
}

static void interrupt_delivery(struct delivery *delivery)
{
	delivery->is_interrupted = true;
	task_wake(&delivery->task);
}

void delivery_set_interrupt(struct delivery_set *set)
{
	struct delivery *delivery;

	LIST_FOREACH (delivery, &set->active, entry)
		interrupt_delivery(delivery);
}

void delivery_set_interrupt_connections(struct delivery_set *set)
{
	struct delivery *delivery;

	LIST_FOREACH (delivery, &set->active, entry)
		if (delivery->role == DELIVERY_REVERSE || get_pipe(delivery)->info->is_duplex)
			interrupt_delivery(delivery);
}
