#include "fanout/host_session.h"

#include "base/memory.h"
#include "base/units.h"

/*
 * How long a new tail keeps offset 0 for hosts that are still logging in. That blocks it only once
 * it has received a whole window.
 */
constexpr uint64_t RETENTION_TIMEOUT_NS = 500 * MILLISECOND;
constexpr size_t MAX_OUTPUT_POP_BYTES = 64 * KIB;

/* Takes the host out of the plan, and lets its agent exit: at once, unless `reason` is nullptr. */
static void release_host(struct fanout_host *host, const char *reason)
{
	struct distribution *distribution = host->distribution;

	if (host->state == HOST_STARTING)
		distribution->unplaced_count--;
	if (host->state == HOST_PLACED)
		chain_remove_node(&distribution->planner, &host->node);
	if (host->state >= HOST_RELEASED)
		return;
	host->state = HOST_RELEASED;
	replay_reader_close(&host->reader, reason ? reason : "the host needs no more input");
	fanout_peer_end_control(&host->peer, reason);
	task_wake(distribution->task);
}

/* Takes ownership of `error`, which is nullptr for a success. Only the first result counts. */
static void set_result(struct fanout_host *host, struct error *error, int exit_status)
{
	if (host->node.has_result) {
		free(error);
		return;
	}
	host->node.has_result = true;
	host->status.error = error;
	host->status.exit_status = exit_status;
}

static void fail_host(struct fanout_host *host, struct error *error)
{
	release_host(host, error->message);
	set_result(host, error, STATUS_NONE);
}

/* Reports. */

static void accept_pipe(struct fanout_peer *peer, struct pipe *pipe)
{
	static const char *const names[] = { [FANOUT_STDOUT] = "input.stdout",
					     [FANOUT_STDERR] = "input.stderr" };
	struct fanout_host *host = CONTAINER_OF(peer, struct fanout_host, peer);

	if (strcmp(pipe->info->name, REPORT_PIPE_NAME) == 0) {
		fanout_peer_attach_control(peer, pipe);
		return;
	}
	for (size_t i = 0; i < FANOUT_OUTPUT_COUNT; i++) {
		if (host->outputs[i] || strcmp(pipe->info->name, names[i]) != 0)
			continue;
		host->outputs[i] = pipe;
		pipe_attach_consumer(pipe, &host->task);
		return;
	}
	pipe_reject(pipe, "unexpected pipe");
}

static void place_host(struct fanout_host *host, const struct agent_addresses *addresses)
{
	struct distribution *distribution = host->distribution;

	host->state = HOST_PLACED;
	host->addresses = *addresses;
	host->node.is_listening = addresses->count > 0;
	host->retention_deadline_ns = task_get_time(&host->task) + RETENTION_TIMEOUT_NS;
	chain_add_node(&distribution->planner, &host->node);
	distribution->unplaced_count--;
	task_wake(distribution->task);
}

static bool is_progress_valid(const struct fanout_host *host, const struct agent_progress *next)
{
	const struct agent_progress *previous = &host->node.progress;

	return next->start_offset >= previous->start_offset &&
	       next->received_bytes >= previous->received_bytes &&
	       next->received_bytes <= host->distribution->buffer.end_offset &&
	       next->consumed_bytes >= previous->consumed_bytes &&
	       next->blocked_ns >= previous->blocked_ns && next->idle_ns >= previous->idle_ns;
}

/* A success is accepted only from an agent that has been told the size, and has read it all. */
static bool handle_result(struct fanout_host *host, const struct control_message *message)
{
	if (message->reason[0]) {
		set_result(host, error_create(ERROR_REMOTE, "%s", message->reason),
			   message->exit_status);
		return true;
	}
	if (!host->has_sent_input_end ||
	    host->node.progress.consumed_bytes != host->distribution->buffer.end_offset)
		return false;
	set_result(host, nullptr, message->exit_status);
	return true;
}

/* Returns false if `message` is invalid in the present state. */
[[nodiscard]] static bool handle_report(struct fanout_host *host,
					const struct control_message *message)
{
	struct chain_planner *planner = &host->distribution->planner;
	struct chain_node *node = &host->node;

	if ((message->type == CONTROL_READY) != (host->state == HOST_STARTING))
		return false;
	switch (message->type) {
	case CONTROL_READY:
		place_host(host, &message->addresses);
		return true;
	case CONTROL_PROGRESS:
		if (!is_progress_valid(host, &message->progress))
			return false;
		chain_update_progress(planner, node, &message->progress);
		if (replay_buffer_is_over_capacity(&host->distribution->buffer))
			task_wake(host->distribution->task);
		return true;
	case CONTROL_FEED_FAILED:
		if (node->child && node->child->feed.generation == message->feed.generation)
			chain_handle_feed_failure(planner, node, message->feed_failure,
						  message->reason);
		return true;
	case CONTROL_RESULT:
		return handle_result(host, message);
	default:
		return false;
	}
}

static void receive_reports(struct fanout_host *host)
{
	struct control_message message;
	enum control_event event;

	while ((event = fanout_peer_receive(&host->peer, &message)) == CONTROL_EVENT_MESSAGE)
		if (host->state < HOST_RELEASED && !handle_report(host, &message))
			fail_host(host,
				  error_create(ERROR_REMOTE, "the agent sent an invalid report"));
	if (event == CONTROL_EVENT_END && link_get_state(host->peer.link) != LINK_CLOSED) {
		fail_host(host, error_create(ERROR_REMOTE, "%s",
					     message.reason[0] ? message.reason
							       : "the agent sent no result"));
		link_shut_down(host->peer.link);
	}
}

/* Orders. */

static void update_reader(struct fanout_host *host)
{
	struct distribution *distribution = host->distribution;
	struct chain_node *node = &host->node;
	uint32_t generation = node->source == FEED_SOURCE_OPERATOR ? node->feed.generation : 0;

	if (generation != host->reader_generation)
		replay_reader_close(&host->reader, "the feed was replaced");
	if (generation != host->reader_generation && generation > 0) {
		struct feed_name name = control_format_feed_name(node->feed);
		struct pipe_info info = fanout_peer_describe_pipe(distribution->engine, name.text);

		info.compression_level = distribution->compression_level;
		replay_reader_open(&host->reader, &distribution->buffer, &info, node->feed.offset,
				   nullptr, &host->task);
		switch_offer_pipe(&host->peer.port, host->reader.pipe);
	}
	host->reader_generation = generation;
	if (!host->reader.buffer)
		return;
	node->queued_offset = host->reader.first_offset + host->reader.pipe->written.bytes;
	node->sent_offset = replay_reader_get_offset(&host->reader);
	replay_reader_set_limit(&host->reader, node->send_limit);
}

static bool poll_retention(struct fanout_host *host)
{
	return host->distribution->unplaced_count > 0 &&
	       !task_poll_deadline(&host->task, host->retention_deadline_ns);
}

static void order_feed(struct fanout_host *host)
{
	const struct chain_node *child = host->node.child;
	struct control_message message = { .type = CONTROL_STOP_FEED };

	if (child && child->feed.generation != host->ordered_generation) {
		const struct fanout_host *receiver = CONTAINER_OF(child, struct fanout_host, node);
		struct key key = control_derive_listener_key(&receiver->secret);

		message.type = CONTROL_FEED;
		message.feed = child->feed;
		message.masked_key = control_mask_key(&key, &host->secret, child->feed.generation);
		message.addresses = receiver->addresses;
	} else if (child || !host->is_retaining ||
		   (host->ordered_generation == 0 && poll_retention(host))) {
		return;
	}
	host->ordered_generation = message.feed.generation;
	host->is_retaining = child != nullptr;
	fanout_peer_send_message(&host->peer, &message);
}

static void send_input_end(struct fanout_host *host)
{
	const struct distribution *distribution = host->distribution;

	if (host->has_sent_input_end || distribution->buffer.state != PIPE_ENDED)
		return;
	host->has_sent_input_end = true;
	fanout_peer_send_message(
		&host->peer,
		&(struct control_message){ .type = CONTROL_INPUT_END,
					   .input_size = distribution->buffer.end_offset,
					   .input_checksum = distribution->buffer.checksum });
}

/* A host that has all of the input in memory can serve one that is still logging in. */
static bool is_needed(const struct fanout_host *host)
{
	const struct chain_node *node = &host->node;

	return !node->has_result || node->child ||
	       (!host->status.error && node->is_listening && node->progress.start_offset == 0 &&
		host->distribution->unplaced_count > 0);
}

static bool has_queued_output(const struct fanout_host *host)
{
	for (size_t i = 0; i < FANOUT_OUTPUT_COUNT; i++)
		if (host->outputs[i] && host->outputs[i]->queue.size > 0)
			return true;
	return false;
}

/* A command that cannot write its output, because the operator's is blocked, is not at fault. */
static struct error *poll_input_error(struct fanout_host *host)
{
	const struct agent_progress *progress = &host->node.progress;
	const struct replay_reader *reader = &host->reader;
	const struct response *result = reader->buffer ? replay_reader_get_result(reader) : nullptr;
	bool is_waiting = !host->node.has_result && !has_queued_output(host) &&
			  progress->received_bytes > progress->consumed_bytes &&
			  !link_is_peer_unresponsive(host->peer.link);

	if (reader->error)
		return error_copy(reader->error);
	if (result && result->kind == RESPONSE_FAILED)
		return error_create(ERROR_REMOTE, "%s", result->reason);
	return stall_timer_poll(&host->stall_timer, &host->task,
				&host->distribution->engine->limits, is_waiting,
				progress->consumed_bytes);
}

static void follow_plan(struct fanout_host *host)
{
	update_reader(host);
	struct error *error = poll_input_error(host);

	if (error) {
		fail_host(host, error);
		return;
	}
	send_input_end(host);
	if (!host->node.child && chain_has_orphans(&host->distribution->planner))
		return;
	if (is_needed(host))
		order_feed(host);
	else
		release_host(host, nullptr);
}

/* The task. */

/* An agent that still needs input exits if this process is stopped for its timeout. */
static struct error *create_disconnect_error(const struct fanout_host *host)
{
	const char *reason = link_get_error(host->peer.link);
	uint64_t timeout_ns = host->distribution->engine->limits.timeout_ns;
	uint64_t continued_ns = host->stop_detector.continued_ns;

	if (continued_ns > 0 && task_get_time(&host->task) - continued_ns < timeout_ns / 2)
		return error_create(ERROR_LIMIT,
				    "the connection was lost while this process was stopped (a "
				    "host waits %s for its input: --timeout)",
				    units_format_duration(timeout_ns).text);
	return error_create(ERROR_REMOTE, "%s", reason ? reason : "the agent has exited");
}

static void close_host(struct fanout_host *host)
{
	host->status.is_disconnected = !host->node.has_result;
	fail_host(host, create_disconnect_error(host));
	fanout_peer_close(&host->peer);
	host->state = HOST_CLOSED;
}

/* Returns whether an output is still open. */
static bool finish_outputs(struct fanout_host *host)
{
	for (size_t i = 0; i < FANOUT_OUTPUT_COUNT; i++) {
		if (!host->outputs[i] || !pipe_is_drained(host->outputs[i]))
			continue;
		fanout_peer_finish_pipe(host->distribution->engine, host->outputs[i]);
		host->outputs[i] = nullptr;
	}
	return host->outputs[FANOUT_STDOUT] || host->outputs[FANOUT_STDERR];
}

static void run_host_task(struct task *task)
{
	struct fanout_host *host = CONTAINER_OF(task, struct fanout_host, task);
	const char *abort_reason = host->distribution->abort_reason;
	struct fanout_host_status previous = host->status;

	if (host->state != HOST_CLOSED) {
		stop_detector_poll(&host->stop_detector, task,
				   host->distribution->engine->limits.timeout_ns);
		receive_reports(host);
	}
	if (host->state != HOST_CLOSED && link_get_state(host->peer.link) == LINK_CLOSED)
		close_host(host);
	if (host->state < HOST_RELEASED && abort_reason)
		fail_host(host, error_create(ERROR_INTERRUPTED, "%s", abort_reason));
	if (host->state == HOST_PLACED)
		follow_plan(host);
	if (!finish_outputs(host) && host->node.has_result)
		host->status.state =
			host->state == HOST_CLOSED ? FANOUT_HOST_CLOSED : FANOUT_HOST_FINISHED;
	host->status.consumed_bytes = host->node.progress.consumed_bytes;
	if (host->status.state != previous.state ||
	    host->status.consumed_bytes != previous.consumed_bytes || has_queued_output(host))
		task_wake(host->owner);
}

struct fanout_host *host_session_create(struct distribution *distribution, const char *name,
					const struct fanout_setup *setup,
					struct connection *connection, struct task *owner)
{
	struct fanout_host *host = NEW(struct fanout_host);

	*host = (struct fanout_host){ .distribution = distribution,
				      .owner = owner,
				      .peer.accept_pipe = accept_pipe,
				      .node = { .name = text_copy(name), .task = &host->task },
				      .secret = setup->secret,
				      .is_retaining = true,
				      .status.exit_status = STATUS_NONE };
	task_init(&host->task, owner->scheduler, run_host_task);
	task_wake(&host->task);
	fanout_peer_open(&host->peer, distribution->engine, connection, name, &host->task);
	fanout_peer_open_control(&host->peer, ORDER_PIPE_NAME);
	return host;
}

struct fanout_host_status fanout_host_get_status(const struct fanout_host *host)
{
	return host->status;
}

struct slice fanout_host_pop_output(struct fanout_host *host, enum fanout_output output)
{
	struct pipe *pipe = host->outputs[output];
	struct chunk chunk;

	if (!pipe ||
	    !pipe_pop_chunk(pipe, (struct extent){ MAX_OUTPUT_POP_BYTES, UINT64_MAX }, &chunk))
		return (struct slice){};
	pipe_mark_consumed(pipe, pipe->dequeued);
	task_wake(&host->task);
	return chunk.slice;
}

void fanout_host_destroy(struct fanout_host *host)
{
	release_host(host, "the operator's process is exiting");
	fanout_peer_close(&host->peer);
	for (size_t i = 0; i < FANOUT_OUTPUT_COUNT; i++)
		if (host->outputs[i])
			pipe_detach_consumer(host->outputs[i]);
	LIST_REMOVE(host, entry);
	task_cancel(&host->task);
	free((char *)host->node.name);
	free((struct error *)host->status.error);
	explicit_bzero(host, sizeof(*host));
	free(host);
}
