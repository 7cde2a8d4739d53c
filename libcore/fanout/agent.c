#include "fanout/agent.h"

#include <stdckdint.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/units.h"
#include "fanout/feed_sender.h"
#include "fanout/peer.h"

/* Beyond this the oldest is dropped, unless it carries the feed. */
constexpr size_t MAX_ACCEPTED_LINKS = 16;
/* A fast feed is reported this much more often, so that the operator need not spool it. */
constexpr uint64_t FAST_REPORT_DIVISOR = 8;
constexpr uint64_t NO_OFFSET = UINT64_MAX;

/*
 *   STARTING --link up--> RUNNING --orders end, or failure--> STOPPING --> DONE
 *
 * In STOPPING, the command ends and the link to the operator closes.
 */
enum agent_state : uint8_t { AGENT_STARTING, AGENT_RUNNING, AGENT_STOPPING, AGENT_DONE };

struct accepted_link {
	TAILQ_ENTRY(accepted_link) entry;
	struct fanout_peer peer;
	struct agent *agent;
};

struct agent {
	struct task task;
	struct task *owner;
	struct engine_context *engine;
	struct agent_system *system;
	struct fanout_setup setup;
	enum agent_state state;
	struct fanout_peer operator_peer;
	TAILQ_HEAD(, accepted_link) accepted_links;
	size_t accepted_count;
	bool is_listening;

	struct pipe *incoming; /* the current feed, or nullptr */
	struct feed_id incoming_id;
	const struct fanout_peer *incoming_peer; /* only compared */
	struct replay_buffer buffer;
	uint64_t input_size; /* SIZE_UNKNOWN until CONTROL_INPUT_END */
	uint64_t input_checksum;

	struct replay_reader command; /* open until the command has a result */
	struct feed_sender *outgoing; /* or nullptr */
	uint32_t outgoing_generation;
	uint64_t retained_offset; /* without `outgoing`: kept for the next one; or NO_OFFSET */

	struct agent_progress progress, reported;
	uint64_t report_ns;
	uint64_t accounted_ns; /* `progress` covers the time until then */
	bool is_blocked, is_idle;
};

/*
 * The child of a host that dies lags this host by at most two windows and the data in flight, so
 * this host can take over its feed.
 */
uint64_t agent_get_buffer_capacity(uint64_t window_bytes)
{
	return 2 * window_bytes + window_bytes / 2;
}

/* Reports. */

static void update_progress(struct agent *agent)
{
	struct agent_progress *progress = &agent->progress;
	uint64_t elapsed_ns = task_get_time(&agent->task) - agent->accounted_ns;

	agent->accounted_ns += elapsed_ns;
	progress->blocked_ns += agent->is_blocked ? elapsed_ns : 0;
	progress->idle_ns += agent->is_idle ? elapsed_ns : 0;
	progress->start_offset = agent->buffer.start_offset;
	progress->received_bytes = agent->buffer.end_offset;
	if (agent->command.buffer)
		progress->consumed_bytes = agent->command.pipe->consumed.bytes;
}

static void send_progress(struct agent *agent)
{
	update_progress(agent);
	agent->reported = agent->progress;
	agent->report_ns = task_get_time(&agent->task);
	fanout_peer_send_message(
		&agent->operator_peer,
		&(struct control_message){ .type = CONTROL_PROGRESS, .progress = agent->progress });
}

/* An agent that waits for input sends no report, so that an idle stream costs nothing. */
static void send_progress_if_due(struct agent *agent)
{
	const struct agent_progress *progress = &agent->progress, *reported = &agent->reported;
	bool has_changed = progress->received_bytes != reported->received_bytes ||
			   progress->consumed_bytes != reported->consumed_bytes;
	bool has_received_all = progress->received_bytes == agent->input_size &&
				reported->received_bytes < agent->input_size;
	uint64_t interval_ns = agent->setup.report_interval_ns;

	if (progress->received_bytes - reported->received_bytes >= agent->setup.window_bytes)
		interval_ns /= FAST_REPORT_DIVISOR;
	if (has_received_all ||
	    ((has_changed || agent->is_blocked) &&
	     task_poll_deadline(&agent->task, compute_deadline(agent->report_ns, interval_ns))))
		send_progress(agent);
}

static void send_with_reason(struct agent *agent, struct control_message *message,
			     const char *reason)
{
	snprintf(message->reason, sizeof(message->reason), "%s", reason);
	send_progress(agent);
	fanout_peer_send_message(&agent->operator_peer, message);
}

/* The incoming feed. */

static void drop_incoming(struct agent *agent, const char *reason)
{
	if (agent->incoming)
		pipe_reject(agent->incoming, "%s", reason);
	agent->incoming = nullptr;
}

static void accept_feed(struct agent *agent, const struct fanout_peer *peer, struct pipe *pipe)
{
	struct feed_id id;

	if (agent->state != AGENT_RUNNING || pipe->info->kind != PIPE_BYTES ||
	    !control_parse_feed_name(pipe->info->name, &id)) {
		pipe_reject(pipe, "unexpected pipe");
	} else if (id.generation <= agent->incoming_id.generation) {
		pipe_reject(pipe, "the feed was replaced");
	} else if (id.offset > agent->buffer.end_offset) {
		pipe_reject(pipe, "the feed starts after the data that was received");
	} else {
		drop_incoming(agent, "the feed was replaced");
		agent->incoming = pipe;
		agent->incoming_id = id;
		agent->incoming_peer = peer;
		pipe_attach_consumer(pipe, &agent->task);
	}
}

static void accept_operator_pipe(struct fanout_peer *peer, struct pipe *pipe)
{
	if (strcmp(pipe->info->name, ORDER_PIPE_NAME) == 0)
		fanout_peer_attach_control(peer, pipe);
	else
		accept_feed(CONTAINER_OF(peer, struct agent, operator_peer), peer, pipe);
}

static void accept_host_pipe(struct fanout_peer *peer, struct pipe *pipe)
{
	accept_feed(CONTAINER_OF(peer, struct accepted_link, peer)->agent, peer, pipe);
}

static void close_accepted_link(struct agent *agent, struct accepted_link *accepted)
{
	fanout_peer_close(&accepted->peer);
	TAILQ_REMOVE(&agent->accepted_links, accepted, entry);
	agent->accepted_count--;
	free(accepted);
}

static void update_accepted_links(struct agent *agent)
{
	struct accepted_link *accepted, *next;
	struct connection *connection;

	while (agent->is_listening && (connection = agent->system->accept(agent->system))) {
		accepted = NEW(struct accepted_link);
		*accepted = (struct accepted_link){ .peer.accept_pipe = accept_host_pipe,
						    .agent = agent };
		fanout_peer_open(&accepted->peer, agent->engine, connection, "feed", &agent->task);
		TAILQ_INSERT_TAIL(&agent->accepted_links, accepted, entry);
		agent->accepted_count++;
	}
	TAILQ_FOREACH_SAFE (accepted, &agent->accepted_links, entry, next)
		if (link_get_state(accepted->peer.link) == LINK_CLOSED ||
		    agent->state != AGENT_RUNNING ||
		    (agent->accepted_count > MAX_ACCEPTED_LINKS &&
		     &accepted->peer != agent->incoming_peer))
			close_accepted_link(agent, accepted);
}

/* Returns the lowest offset that the command or the outgoing feed needs; or NO_OFFSET. */
static uint64_t get_needed_offset(const struct agent *agent)
{
	uint64_t offset =
		agent->outgoing ? feed_sender_get_offset(agent->outgoing) : agent->retained_offset;

	return agent->command.buffer ? MIN(offset, replay_reader_get_offset(&agent->command))
				     : offset;
}

/* A new feed may repeat what an earlier one has brought. */
static void append_chunk(struct agent *agent, struct slice data)
{
	uint64_t end_offset = agent->incoming_id.offset + agent->incoming->dequeued.bytes;
	size_t new_size = end_offset - MIN(end_offset, agent->buffer.end_offset);

	if (new_size == 0 || agent->buffer.state != PIPE_OPEN) {
		slice_release(&data);
		return;
	}
	slice_advance(&data, data.size - MIN(new_size, data.size));
	replay_buffer_append(&agent->buffer, data);
}

static void receive_input(struct agent *agent)
{
	struct pipe *pipe = agent->incoming;
	uint64_t needed_offset = get_needed_offset(agent);
	uint64_t limit;
	struct chunk chunk;

	if (ckd_add(&limit, needed_offset, agent->setup.window_bytes))
		limit = UINT64_MAX;
	if (pipe && pipe->state == PIPE_ABORTED) {
		drop_incoming(agent, pipe->reason);
		send_progress(agent); /* the next feed starts there */
		pipe = nullptr;
	}
	while (pipe && agent->buffer.end_offset < limit &&
	       pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk))
		append_chunk(agent, chunk.slice);
	replay_buffer_evict(&agent->buffer, needed_offset);
	agent->is_blocked = agent->buffer.end_offset >= limit;
	if (!pipe)
		return;
	pipe_mark_consumed(pipe, pipe->dequeued);
	if (pipe_is_drained(pipe)) {
		fanout_peer_finish_pipe(agent->engine, pipe);
		agent->incoming = nullptr;
	}
}

/* The command and the outgoing feed see the end only if the input is what the operator has read. */
static void verify_input(struct agent *agent)
{
	if (agent->buffer.state != PIPE_OPEN || agent->buffer.end_offset < agent->input_size)
		return;
	if (agent->buffer.end_offset != agent->input_size ||
	    agent->buffer.checksum != agent->input_checksum) {
		agent_stop(agent, ALTERED_INPUT_REASON);
		return;
	}
	replay_buffer_end(&agent->buffer);
	/* The command can now finish alone, so it survives a stopped operator, as under ssh. */
	fanout_peer_disable_timeout(&agent->operator_peer);
}

/* The outgoing feed. */

static void stop_outgoing(struct agent *agent, uint64_t retained_offset)
{
	feed_sender_destroy(agent->outgoing);
	agent->outgoing = nullptr;
	agent->retained_offset = retained_offset;
}

static void report_feed_failure(struct agent *agent, enum feed_failure failure, const char *reason)
{
	send_with_reason(agent,
			 &(struct control_message){ .type = CONTROL_FEED_FAILED,
						    .feed.generation = agent->outgoing_generation,
						    .feed_failure = failure },
			 reason);
}

static void start_outgoing(struct agent *agent, const struct control_message *order)
{
	struct feed_sender_config config = {
		.engine = agent->engine,
		.system = agent->system,
		.buffer = &agent->buffer,
		.feed = order->feed,
		.key = control_mask_key(&order->masked_key, &agent->setup.secret,
					order->feed.generation),
		.addresses = order->addresses,
		.compression_level = agent->setup.compression_level,
	};

	stop_outgoing(agent, NO_OFFSET);
	agent->outgoing_generation = order->feed.generation;
	if (order->feed.offset < agent->buffer.start_offset)
		report_feed_failure(agent, FEED_FAILURE_EVICTED, "the data is no longer buffered");
	else
		agent->outgoing = feed_sender_create(&config, &agent->task);
	explicit_bzero(&config.key, sizeof(config.key));
}

/* The data is retained until the operator has chosen the next child. */
static void check_outgoing(struct agent *agent)
{
	const char *error = agent->outgoing ? feed_sender_get_error(agent->outgoing) : nullptr;

	if (!error)
		return;
	report_feed_failure(agent, FEED_FAILURE_LINK, error);
	stop_outgoing(agent, feed_sender_get_offset(agent->outgoing));
}

/* The life cycle. */

static void start_agent(struct agent *agent)
{
	struct control_message ready = { .type = CONTROL_READY };
	struct pipe_info info = fanout_peer_describe_pipe(agent->engine, INPUT_PIPE_NAME);

	agent->state = AGENT_RUNNING;
	if (agent->setup.should_listen) {
		struct key key = control_derive_listener_key(&agent->setup.secret);
		struct error *error =
			agent->system->listen(agent->system, &key, &agent->task, &ready.addresses);

		/* Without a listener, the host gets its input through ssh. */
		agent->is_listening = !error;
		free(error);
		explicit_bzero(&key, sizeof(key));
	}
	fanout_peer_open_control(&agent->operator_peer, REPORT_PIPE_NAME);
	fanout_peer_send_message(&agent->operator_peer, &ready);
	info.origin = link_get_peer(agent->operator_peer.link)->node;
	info.accepts_replies = true;
	info.compression_level = agent->setup.compression_level;
	replay_reader_open(&agent->command, &agent->buffer, &info, 0, nullptr, &agent->task);
	agent->system->start_command(agent->system, agent->command.pipe,
				     &agent->operator_peer.port);
}

void agent_stop(struct agent *agent, const char *reason)
{
	if (agent->state >= AGENT_STOPPING)
		return;
	agent->state = AGENT_STOPPING;
	fanout_peer_end_control(&agent->operator_peer, reason);
	if (!reason)
		reason = "the agent is exiting";
	if (agent->command.buffer) {
		pipe_cancel(agent->command.pipe, "%s", reason);
		agent->system->kill_command(agent->system);
	}
	stop_outgoing(agent, NO_OFFSET);
	drop_incoming(agent, reason);
	task_wake(&agent->task);
}

static void handle_order(struct agent *agent, const struct control_message *order)
{
	if (order->type == CONTROL_FEED) {
		start_outgoing(agent, order);
	} else if (order->type == CONTROL_STOP_FEED) {
		stop_outgoing(agent, NO_OFFSET);
	} else if (order->type == CONTROL_INPUT_END && agent->input_size == SIZE_UNKNOWN) {
		agent->input_size = order->input_size;
		agent->input_checksum = order->input_checksum;
	} else {
		agent_stop(agent, "the operator sent an invalid order");
	}
}

static void receive_orders(struct agent *agent)
{
	struct control_message message;
	enum control_event event;

	while ((event = fanout_peer_receive(&agent->operator_peer, &message)) ==
	       CONTROL_EVENT_MESSAGE)
		if (agent->state == AGENT_RUNNING)
			handle_order(agent, &message);
	if (event == CONTROL_EVENT_END)
		agent_stop(agent, message.reason[0] ? message.reason : nullptr);
}

static void check_command(struct agent *agent)
{
	struct replay_reader *command = &agent->command;

	if (!command->buffer || !command->pipe->is_consumer_detached)
		return;
	const struct response *result = replay_reader_get_result(command);
	struct control_message message = { .type = CONTROL_RESULT,
					   .exit_status = result ? result->status : STATUS_NONE };

	if (result && result->kind == RESPONSE_COMPLETE)
		send_with_reason(agent, &message, "");
	else
		send_with_reason(agent, &message,
				 result && result->reason[0] ? result->reason : "no result");
	replay_reader_close(command, "the command has ended");
}

static void run_agent_task(struct task *task)
{
	struct agent *agent = CONTAINER_OF(task, struct agent, task);
	struct link *link = agent->operator_peer.link;

	update_progress(agent);
	if (agent->state == AGENT_STARTING && link_get_state(link) == LINK_UP)
		start_agent(agent);
	receive_orders(agent);
	if (link_get_state(link) == LINK_CLOSED) {
		agent_stop(agent, "the link to the operator was lost");
		switch_close(agent->operator_peer.port.owner, "the link to the operator was lost");
	}
	update_accepted_links(agent);
	check_command(agent);
	if (agent->state == AGENT_RUNNING) {
		check_outgoing(agent);
		receive_input(agent);
		verify_input(agent);
		update_progress(agent);
		agent->is_idle = agent->command.buffer &&
				 agent->progress.consumed_bytes == agent->buffer.end_offset;
		send_progress_if_due(agent);
	}
	if (agent->state != AGENT_STOPPING || agent->command.buffer)
		return;
	if (link_get_state(link) == LINK_STARTING)
		link_fail(link, "the agent is exiting");
	if (link_get_state(link) == LINK_CLOSED) {
		agent->state = AGENT_DONE;
		task_wake(agent->owner);
	}
}

struct agent *agent_create(struct engine_context *engine, struct agent_system *system,
			   const struct fanout_setup *setup, struct connection *connection,
			   struct task *owner)
{
	struct agent *agent = NEW(struct agent);

	*agent = (struct agent){
		.owner = owner,
		.engine = engine,
		.system = system,
		.setup = *setup,
		.operator_peer.accept_pipe = accept_operator_pipe,
		.buffer = { agent_get_buffer_capacity(setup->window_bytes), PIPE_CHUNK_SIZE,
			    .owner = &agent->task },
		.input_size = SIZE_UNKNOWN,
	};
	engine->limits.timeout_ns = setup->timeout_ns;
	engine->rate_limiter.rate = setup->rate;
	task_init(&agent->task, engine->scheduler, run_agent_task);
	TAILQ_INIT(&agent->accepted_links);
	replay_buffer_init(&agent->buffer);
	fanout_peer_open(&agent->operator_peer, engine, connection, "operator", &agent->task);
	return agent;
}

bool agent_is_done(const struct agent *agent)
{
	return agent->state == AGENT_DONE;
}

void agent_destroy(struct agent *agent)
{
	struct accepted_link *accepted, *next;

	agent_stop(agent, "the agent is exiting");
	TAILQ_FOREACH_SAFE (accepted, &agent->accepted_links, entry, next)
		close_accepted_link(agent, accepted);
	replay_reader_close(&agent->command, "the agent is exiting");
	fanout_peer_close(&agent->operator_peer);
	replay_buffer_clear(&agent->buffer);
	task_cancel(&agent->task);
	explicit_bzero(agent, sizeof(*agent));
	free(agent);
}
