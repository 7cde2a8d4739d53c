#include "session/send_tracker.h"

#include <inttypes.h>

#include <stdckdint.h>

#include "base/memory.h"
#include "base/units.h"
#include "group/machine_tracker.h"

/* A busy receiver can miss the first query, but a failed pipe must not wait for --timeout. */
constexpr uint64_t LATE_JOIN_TIMEOUT_NS = SECOND;
/* A subscriber may itself wait one --timeout, for the process that has its partial file. */
constexpr uint64_t VERIFY_TIMEOUT_FACTOR = 2;

struct transfer_batch *transfer_batch_create(struct task *owner)
{
	struct transfer_batch *batch = NEW(struct transfer_batch);

	batch->owner = owner;
	return batch;
}

void transfer_batch_release(struct transfer_batch *batch)
{
	if (!batch)
		return;
	batch->owner = nullptr;
	if (batch->unfinished_count == 0)
		free(batch);
}

struct send_tracker *send_tracker_create(struct engine_context *engine,
					 const struct pipe_info *info, struct task *producer,
					 const struct send_tracker_config *config)
{
	struct send_tracker *tracker = NEW(struct send_tracker);

	tracker->config = *config;
	tracker->engine = engine;
	tracker->producer = producer;
	tracker->pipe = pipe_create(info, producer, &engine->memory);
	tracker->verifier.is_for_delta = pipe_info_is_directory(info);
	tracker->is_follow_up = config->batch->has_started_pipe;
	config->batch->unfinished_count++;
	config->batch->sending_count++;
	config->batch->sending_weight += config->weight;
	transfer_table_add(&engine->transfers, &tracker->transfer, tracker->pipe,
			   &tracker->results);
	return tracker;
}

static void advance_state(struct send_tracker *tracker, enum send_state state)
{
	struct transfer_batch *batch = tracker->config.batch;

	if (tracker->state == SEND_ACTIVE) {
		batch->sending_count--;
		batch->sending_weight -= tracker->config.weight;
		task_wake(batch->owner);
	}
	tracker->state = MAX(tracker->state, state);
}

static bool needs_seek(const struct send_tracker *tracker)
{
	return tracker->pipe->is_seekable && !tracker->pipe->has_seek &&
	       send_tracker_is_writable(tracker);
}

bool send_tracker_is_verifying(const struct send_tracker *tracker)
{
	return prefix_verifier_is_active(&tracker->verifier) && needs_seek(tracker);
}

static void log_continuation(const struct send_tracker *tracker)
{
	const struct pipe_info *info = tracker->pipe->info;
	const struct seek *seek = tracker->pipe->seek;

	if (seek->is_delta)
		log_notice(tracker->engine->log,
			   "%s: continuing with what differs from the tree that was kept",
			   info->name);
	else if (seek->prefix.size == info->size)
		log_event(tracker->engine->log, "%s: all %s was kept, and matches the source",
			  info->name, units_format_size(seek->prefix.size).text);
	else
		log_notice(tracker->engine->log,
			   "%s: continuing after %s that was kept, and matches the source",
			   info->name, units_format_size(seek->prefix.size).text);
}

static void poll_seek(struct send_tracker *tracker)
{
	struct prefix_verifier *verifier = &tracker->verifier;
	struct pipe *pipe = tracker->pipe;
	struct task *task = tracker->producer;
	struct prefix prefix = {};
	uint64_t timeout_ns;

	if (ckd_mul(&timeout_ns, tracker->engine->limits.timeout_ns, VERIFY_TIMEOUT_FACTOR))
		timeout_ns = NEVER;
	if (verifier->is_for_delta
		    ? !prefix_verifier_poll_units(verifier, pipe, task, timeout_ns,
						  &tracker->kept_units)
		    : !prefix_verifier_poll(verifier, pipe, task, timeout_ns, &prefix))
		return;
	if (tracker->kept_units)
		pipe_start_delta(pipe);
	else
		pipe_skip_prefix(pipe, &prefix);
	prefix_verifier_clear(verifier);
	task_wake(task);
	if (!seek_needs_kept_data(pipe->seek))
		return;
	tracker->transfer.data_start_ns = task_get_time(task);
	log_continuation(tracker);
}

void send_tracker_handle_response(struct send_tracker *tracker, const struct response *response)
{
	const struct pipe *pipe = tracker->pipe;
	struct transfer_outcome outcome = {
		.node_name = response->subscriber.name,
		.bytes = response->byte_count,
		.error = response->kind == RESPONSE_FAILED ? response->reason : nullptr,
		.status = response->status == STATUS_NONE ? pipe->status : response->status,
	};

	if (needs_seek(tracker)) {
		prefix_verifier_handle_response(&tracker->verifier, pipe, response,
						task_get_time(tracker->producer));
		if (send_tracker_is_verifying(tracker))
			task_wake(tracker->producer);
	}
	tracker->idle_start_ns = 0;
	if (response->kind == RESPONSE_PRESENCE && !id_is_nil(&response->subscriber.id))
		result_tracker_add_presence(&tracker->results, response,
					    task_get_time(tracker->producer));
	if (response_is_join(response))
		log_event(tracker->engine->log, "%s: %s has joined", pipe->info->name,
			  response->subscriber.name);
	tracker->results.is_aborted = pipe->state == PIPE_ABORTED && !pipe->info->is_duplex;
	if (result_tracker_add_response(&tracker->results, pipe->info, response))
		transfer_table_record_outcome(&tracker->engine->transfers, &tracker->transfer,
					      outcome);
}

/* Returns the number of receivers that must confirm the pipe. */
static uint32_t get_quorum(const struct send_tracker *tracker)
{
	return tracker->config.quorum ? tracker->config.quorum
				      : tracker->pipe->info->expected_count;
}

/* Starts the pipe when enough receivers have joined, or withdraws it at the timeout. */
static void run_join_phase(struct send_tracker *tracker)
{
	struct pipe *pipe = tracker->pipe;
	struct task *task = tracker->producer;
	uint64_t timeout_ns = tracker->engine->limits.timeout_ns;
	uint32_t expected_count = pipe->info->expected_count;
	/* The others can get a rewindable pipe in a further pass. */
	bool has_passes = pipe->passes.route != GROUP_ROUTE_NONE;
	uint32_t quorum = has_passes ? MAX(tracker->config.quorum, 1) : get_quorum(tracker);
	/* The first pipe has already waited for the missing ones. */
	uint32_t awaited_count = has_passes && tracker->is_follow_up ? 1 : expected_count;
	uint32_t joined_count = tracker->results.state_counts[SUBSCRIBER_JOINED];

	/*
	 * The transport bounds the wait for a route, but under --keep not that of a reply or a
	 * connection.
	 */
	if (pipe->is_join_postponed)
		tracker->join_deadline_ns = 0;
	else if (tracker->join_deadline_ns == 0 &&
		 (pipe_info_is_addressed(pipe->info) || pipe->info->is_duplex ||
		  switch_can_route(tracker->config.port, pipe->info)))
		tracker->join_deadline_ns = compute_deadline(task_get_time(task), timeout_ns);
	bool is_timed_out = tracker->join_deadline_ns > 0 &&
			    task_poll_deadline(task, tracker->join_deadline_ns);

	if ((tracker->results.is_all_queried && joined_count >= awaited_count) ||
	    (is_timed_out && joined_count >= quorum))
		pipe_start(pipe);
	/* A further pass is impossible once kept data has been skipped. */
	if (pipe->is_started && has_passes && joined_count < expected_count && needs_seek(tracker))
		pipe_skip_prefix(pipe, &(struct prefix){});
	if (pipe->is_started || !is_timed_out)
		return;
	if (pipe->min_join_timeout_ns > timeout_ns) {
		uint64_t extension_ns = pipe->min_join_timeout_ns - timeout_ns;

		if (!task_poll_deadline(task,
					compute_deadline(tracker->join_deadline_ns, extension_ns)))
			return;
		timeout_ns = pipe->min_join_timeout_ns;
	}
	char *join_summary = result_tracker_format_joined(&tracker->results, expected_count);

	pipe_cancel(pipe, "nothing was sent: in %s, %s (%s)",
		    units_format_duration(timeout_ns).text, join_summary,
		    joined_count > 0 ? "--expect N,MIN starts with fewer; --timeout waits longer"
				     : "a receiver needs a sink for this name, and the same key");
	free(join_summary);
	advance_state(tracker, SEND_FINISHED);
}

static bool has_responding_receiver(const struct send_tracker *tracker)
{
	for (const struct tracked_subscriber *subscriber = nullptr;
	     (subscriber = result_tracker_get_next(&tracker->results, subscriber));)
		if (subscriber->state == SUBSCRIBER_JOINED &&
		    subscriber->presence.state != PRESENCE_SILENT)
			return true;
	return false;
}

/* Returns how many machines must confirm before a pipe with further passes is settled. */
static uint32_t count_awaited_machines(const struct send_tracker *tracker)
{
	uint32_t joined_count = transfer_count_confirmed(&tracker->transfer) +
				tracker->results.state_counts[SUBSCRIBER_JOINED];

	return MAX(tracker->pipe->info->expected_count, joined_count);
}

/* Whether a pipe with further passes can progress only if a receiver starts or restarts. */
static bool is_waiting_for_machines(const struct send_tracker *tracker)
{
	return tracker->pipe->passes.is_idle && !has_responding_receiver(tracker) &&
	       transfer_count_confirmed(&tracker->transfer) < count_awaited_machines(tracker);
}

static void log_wait_for_machines(struct send_tracker *tracker)
{
	struct transfer_batch *batch = tracker->config.batch;

	if (batch->has_logged_wait ||
	    !task_poll_deadline(tracker->producer,
				tracker->idle_start_ns + MACHINE_WAIT_NOTICE_DELAY_NS) ||
	    !is_waiting_for_machines(tracker))
		return;
	batch->has_logged_wait = true;
	machine_tracker_log_wait(tracker->engine->log, tracker->pipe->info->name,
				 transfer_count_confirmed(&tracker->transfer),
				 count_awaited_machines(tracker),
				 tracker->engine->limits.timeout_ns);
}

/* Decides when the groups behind relays stop waiting for further machines. */
static void poll_settled(struct send_tracker *tracker)
{
	struct pipe *pipe = tracker->pipe;

	if (tracker->results.state_counts[SUBSCRIBER_JOINED] == 0 &&
	    transfer_count_confirmed(&tracker->transfer) >= pipe->info->expected_count) {
		pipe_settle(pipe);
	} else if (!pipe->passes.is_idle) {
		tracker->idle_start_ns = 0;
	} else {
		if (tracker->idle_start_ns == 0)
			tracker->idle_start_ns = task_get_time(tracker->producer);
		log_wait_for_machines(tracker);
		if (task_poll_deadline(tracker->producer,
				       compute_deadline(tracker->idle_start_ns,
							tracker->engine->limits.timeout_ns)))
			pipe_settle(pipe);
	}
}

static void propagate_error(struct send_tracker *tracker)
{
	struct pipe *pipe = tracker->pipe;
	uint64_t delay_ns = MIN(LATE_JOIN_TIMEOUT_NS, tracker->engine->limits.timeout_ns / 2);

	if (pipe->is_started || pipe->is_consumer_detached || pipe->info->is_duplex ||
	    (tracker->results.is_all_queried &&
	     task_poll_deadline(tracker->producer, tracker->transfer.start_ns + delay_ns)))
		pipe_abort(pipe, "%s", tracker->error->message);
}

void send_tracker_fail(struct send_tracker *tracker, struct error *error)
{
	error_keep_first(&tracker->error, error);
	propagate_error(tracker);
}

bool send_tracker_is_writable(const struct send_tracker *tracker)
{
	return tracker->pipe->state == PIPE_OPEN && !tracker->error;
}

static enum wait_reason get_wait_reason(const struct send_tracker *tracker)
{
	const struct pipe *pipe = tracker->pipe;

	if (!pipe->is_started)
		return tracker->join_deadline_ns ? WAIT_REASON_RECEIVERS : WAIT_REASON_PATH;
	if (send_tracker_is_verifying(tracker) || pipe->is_verifying)
		return WAIT_REASON_DIGEST;
	if (pipe->passes.route != GROUP_ROUTE_NONE && is_waiting_for_machines(tracker))
		return WAIT_REASON_RECEIVERS;
	if (pipe->passes.route == GROUP_ROUTE_REMOTE && pipe->passes.is_idle)
		return WAIT_REASON_RESULT;
	if (pipe->queue.size > 0)
		return pipe->is_blocked ? WAIT_REASON_CREDIT : WAIT_REASON_PATH;
	return pipe->state == PIPE_OPEN ? WAIT_REASON_SOURCE : WAIT_REASON_RESULT;
}

void send_tracker_update(struct send_tracker *tracker)
{
	struct pipe *pipe = tracker->pipe;

	for (; pipe_peek_response(pipe); pipe_pop_response(pipe))
		send_tracker_handle_response(tracker, pipe_peek_response(pipe));
	if (!pipe->is_started)
		tracker->transfer.data_start_ns = task_get_time(tracker->producer);
	if (pipe->is_consumer_detached)
		advance_state(tracker, SEND_FINISHED);
	else if (!pipe->is_started)
		run_join_phase(tracker);
	if (needs_seek(tracker))
		poll_seek(tracker);
	tracker->config.batch->has_started_pipe |= pipe->is_started;
	if (tracker->transfer.first_end_ns == NEVER && pipe->is_started &&
	    pipe_has_reached_end(pipe))
		tracker->transfer.first_end_ns = task_get_time(tracker->producer);
	if (pipe->passes.route == GROUP_ROUTE_REMOTE && pipe->is_started &&
	    !pipe->passes.is_settled)
		poll_settled(tracker);
	tracker->config.batch->sent_bytes +=
		pipe->dequeued.bytes - MIN(tracker->counted_bytes, pipe->dequeued.bytes);
	tracker->counted_bytes = pipe->dequeued.bytes;
	if (pipe_is_drained(pipe))
		advance_state(tracker, SEND_AWAITING_RESULTS);
	transfer_update_status(&tracker->transfer, get_wait_reason(tracker),
			       task_get_time(tracker->producer));
	if (tracker->error)
		propagate_error(tracker);
}

static void interrupt_pipe(struct send_tracker *tracker, const char *reason)
{
	struct pipe *pipe = tracker->pipe;
	/* The rest of a file, or of a message that is partly sent, is known to be missing. */
	bool is_truncated =
		pipe->info->size != SIZE_UNKNOWN || tracker->config.splitter->is_in_message;

	pipe_interrupt(pipe);
	if (pipe_info_is_live(pipe->info) && !is_truncated && pipe->is_started && !tracker->error) {
		pipe->is_partial |= pipe->state == PIPE_OPEN;
		pipe_end(pipe, STATUS_NONE);
	} else {
		pipe_cancel(pipe, "%s", reason);
	}
	if (!pipe->is_started)
		advance_state(tracker, SEND_FINISHED);
	task_wake(tracker->producer);
}

void send_tracker_interrupt_all(struct transfer_table *transfers, const char *reason)
{
	struct transfer *transfer;

	TAILQ_FOREACH (transfer, &transfers->active, entry)
		if (transfer->direction == TRANSFER_SEND)
			interrupt_pipe(CONTAINER_OF(transfer, struct send_tracker, transfer),
				       reason);
}

/* send_tracker_handle_response() has recorded the receivers that sent a result. */
static void record_missing_results(struct send_tracker *tracker, const char *error)
{
	struct transfer_table *transfers = &tracker->engine->transfers;
	const struct pipe *pipe = tracker->pipe;
	const struct tracked_subscriber *subscriber = nullptr;
	struct transfer_outcome outcome = { .node_name = "",
					    .bytes = error ? pipe->consumed.bytes
							   : pipe->dequeued.bytes,
					    .error = error,
					    .status = pipe->status };

	if (result_tracker_count_joined(&tracker->results) == 0)
		transfer_table_record_outcome(transfers, &tracker->transfer, outcome);
	outcome.error = result_tracker_get_default_reason(&tracker->results, pipe);
	while ((subscriber = result_tracker_fail_next_pending(&tracker->results, subscriber))) {
		outcome.node_name = subscriber->name;
		transfer_table_record_outcome(transfers, &tracker->transfer, outcome);
	}
}

/* Any other pipe has had its quorum since it started. */
static struct error *check_quorum(const struct send_tracker *tracker)
{
	uint32_t confirmed_count = transfer_count_confirmed(&tracker->transfer);

	if (!pipe_is_rewindable(tracker->pipe) || confirmed_count >= get_quorum(tracker))
		return nullptr;
	return error_create(ERROR_REMOTE,
			    "%" PRIu32 " of %" PRIu32 " expected receivers confirmed, and no other "
			    "machine joined (--timeout waits longer; --node tells machines apart)",
			    confirmed_count, tracker->pipe->info->expected_count);
}

/* Counts the messages of a failed pipe that no receiver's result accounts for. */
static void log_lost_messages(const struct send_tracker *tracker)
{
	const struct pipe *pipe = tracker->pipe;
	uint64_t confirmed_count =
		pipe->reports_durability ? pipe->durable_message_count : pipe->consumed.messages;

	if (pipe->info->kind != PIPE_BYTES && pipe_info_is_acknowledged(pipe->info) &&
	    (pipe->is_interrupted || pipe->reports_durability) &&
	    tracker->results.state_counts[SUBSCRIBER_FAILED] == 0 &&
	    pipe->written.messages > confirmed_count)
		log_error(tracker->engine->log, "%s: %" PRIu64 " unconfirmed messages are lost",
			  pipe->info->name, pipe->written.messages - confirmed_count);
}

struct error *send_tracker_close(struct send_tracker *tracker)
{
	struct transfer_table *transfers = &tracker->engine->transfers;
	struct transfer_batch *batch = tracker->config.batch;
	struct result_tracker *results = &tracker->results;
	uint32_t repeat_count = results->state_counts[SUBSCRIBER_CONFIRMED] -
				transfer_count_confirmed(&tracker->transfer);
	struct error *error = result_tracker_create_error(results, tracker->pipe, repeat_count);

	if (!error)
		error = check_quorum(tracker);
	const char *message = error ? error->message : nullptr;

	if (error)
		log_lost_messages(tracker);
	record_missing_results(tracker, message);
	/* A direct link has no join phase, and its single receiver is not worth a log line. */
	if (!error && results->is_all_queried && !tracker->pipe->info->is_duplex)
		transfer_table_count_confirmations(transfers,
						   transfer_count_confirmed(&tracker->transfer));
	transfer_table_remove(transfers, &tracker->transfer, message);
	advance_state(tracker, SEND_FINISHED);
	batch->failed_count += error != nullptr;
	batch->unfinished_count--;
	task_wake(batch->owner);
	if (!batch->owner)
		transfer_batch_release(batch);
	result_tracker_clear(results);
	prefix_verifier_clear(&tracker->verifier);
	unit_set_destroy(tracker->kept_units);
	free(tracker->error);
	free(tracker);
	return error;
}
