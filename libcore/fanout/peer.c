#include "fanout/peer.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/units.h"

static bool can_accept_pipe(struct port *, const struct pipe_info *)
{
	return true;
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct fanout_peer *peer = CONTAINER_OF(port, struct fanout_peer, port);

	if (pipe->info->is_duplex || pipe->info->is_best_effort)
		pipe_reject(pipe, "vpipe-fanout accepts no duplex or best-effort pipe");
	else
		peer->accept_pipe(peer, pipe);
}

void fanout_peer_open(struct fanout_peer *peer, struct engine_context *engine,
		      struct connection *connection, const char *label, struct task *owner)
{
	bool is_initiator = connection->config.mode == CONNECTION_INITIATOR;

	*peer = (struct fanout_peer){ .accept_pipe = peer->accept_pipe,
				      .port = { .can_accept = can_accept_pipe,
						.accept = accept_pipe },
				      .engine = engine,
				      .owner = owner,
				      .limits = engine->limits,
				      .label = text_copy(label) };
	switch_init(&peer->pipe_switch, engine->scheduler);
	switch_attach_port(&peer->pipe_switch, &peer->port);
	struct link_config config = { .pipe_switch = &peer->pipe_switch,
				      .memory_budget = &engine->memory,
				      .rate_limiter = &engine->rate_limiter,
				      .limits = &peer->limits,
				      .log = engine->log,
				      .label = peer->label,
				      .node = engine->node,
				      .role = is_initiator ? ROLE_SENDER : ROLE_RECEIVER,
				      .allows_compression = true,
				      .is_sole_link = true,
				      .disconnect_error = "the connection to the agent was lost",
				      .is_initiator = is_initiator,
				      .is_single_attempt = true };

	peer->link = link_create(&config, owner);
	link_attach_connection(peer->link, connection);
}

void fanout_peer_close(struct fanout_peer *peer)
{
	if (!peer->link)
		return;
	link_destroy(peer->link);
	peer->link = nullptr;
	if (peer->control_output)
		pipe_detach_producer(peer->control_output);
	if (peer->control_input)
		pipe_detach_consumer(peer->control_input);
	slice_release(&peer->undecoded);
	switch_detach_port(&peer->port);
	switch_clear(&peer->pipe_switch);
	free(peer->label);
}

void fanout_peer_disable_timeout(struct fanout_peer *peer)
{
	peer->limits.timeout_ns = NEVER;
}

struct pipe_info fanout_peer_describe_pipe(struct engine_context *engine, const char *name)
{
	return (struct pipe_info){ .uuid = engine_context_generate_uuid(engine),
				   .name = name,
				   .origin = engine->node,
				   .size = SIZE_UNKNOWN,
				   .expected_count = 1 };
}

void fanout_peer_open_control(struct fanout_peer *peer, const char *name)
{
	struct pipe_info info = fanout_peer_describe_pipe(peer->engine, name);

	info.uuid = (struct id){}; /* as for every internal pipe */
	info.kind = PIPE_FRAMED;
	if (link_get_state(peer->link) == LINK_UP)
		info.destination_id = link_get_peer(peer->link)->node.id;
	peer->control_output = pipe_create(&info, peer->owner, nullptr);
	pipe_start(peer->control_output);
	switch_offer_pipe(&peer->port, peer->control_output);
}

void fanout_peer_send_message(struct fanout_peer *peer, const struct control_message *message)
{
	uint8_t buffer[MAX_CONTROL_MESSAGE_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	if (!peer->control_output || peer->control_output->state != PIPE_OPEN)
		return;
	control_encode_message(&writer, message);
	pipe_write_chunk(peer->control_output,
			 (struct chunk){ slice_copy(buffer, writer.size), .message_count = 1 });
}

void fanout_peer_end_control(struct fanout_peer *peer, const char *reason)
{
	if (peer->control_output && reason)
		pipe_abort(peer->control_output, "%s", reason);
	else if (peer->control_output)
		pipe_end(peer->control_output, STATUS_NONE);
}

void fanout_peer_attach_control(struct fanout_peer *peer, struct pipe *pipe)
{
	if (peer->control_input || pipe->info->kind != PIPE_FRAMED) {
		pipe_reject(pipe, "unexpected control pipe");
		return;
	}
	peer->control_input = pipe;
	pipe_attach_consumer(pipe, peer->owner);
}

void fanout_peer_finish_pipe(const struct engine_context *engine, struct pipe *pipe)
{
	bool is_complete = pipe->state == PIPE_ENDED;

	pipe_mark_consumed(pipe, pipe->dequeued);
	pipe_send_response(
		pipe, &(struct response){ .kind = is_complete ? RESPONSE_COMPLETE : RESPONSE_FAILED,
					  .subscriber = engine->node,
					  .byte_count = pipe->consumed.bytes,
					  .status = STATUS_NONE,
					  .reason = pipe->reason });
	pipe_detach_consumer(pipe);
}

static enum decode_result decode_message(struct fanout_peer *peer, struct control_message *message)
{
	struct reader reader = reader_create(peer->undecoded.data, peer->undecoded.size);
	enum decode_result result = control_decode_message(&reader, message);

	if (result == DECODE_OK)
		slice_advance(&peer->undecoded, peer->undecoded.size - reader.remaining_bytes);
	return result;
}

enum control_event fanout_peer_receive(struct fanout_peer *peer, struct control_message *message)
{
	constexpr struct extent limit = { MAX_CONTROL_MESSAGE_SIZE, UINT64_MAX };
	struct pipe *pipe = peer->control_input;
	enum decode_result result;
	struct chunk chunk;

	if (!pipe)
		return CONTROL_EVENT_NONE;
	while ((result = decode_message(peer, message)) == DECODE_INCOMPLETE &&
	       pipe_pop_chunk(pipe, limit, &chunk))
		slice_append(&peer->undecoded, chunk.slice, MAX_CONTROL_MESSAGE_SIZE);
	pipe_mark_consumed(pipe, pipe->dequeued);
	if (result == DECODE_OK)
		return CONTROL_EVENT_MESSAGE;
	if (result == DECODE_INVALID)
		link_refuse(peer->link, "malformed control message");
	if (result == DECODE_INVALID || !pipe_is_drained(pipe))
		return CONTROL_EVENT_NONE;
	message->reason[0] = '\0';
	if (pipe->state == PIPE_ABORTED)
		snprintf(message->reason, sizeof(message->reason), "%s",
			 pipe->reason[0] ? pipe->reason : "the control pipe was aborted");
	peer->control_input = nullptr;
	fanout_peer_finish_pipe(peer->engine, pipe);
	return CONTROL_EVENT_END;
}
