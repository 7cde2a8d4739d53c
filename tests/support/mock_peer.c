#include "support/mock_peer.h"

#include "base/memory.h"
#include "base/units.h"
#include "support/test_scheduler.h"

static void read_output(struct task *task)
{
	struct mock_peer *peer = CONTAINER_OF(task, struct mock_peer, task);
	struct connection *connection = peer->connection;

	if (connection && connection->state == CONNECTION_WAIT_IO)
		connection_continue_handshake(connection);
	if (connection && connection->output.size > 0 && !peer->is_read_paused)
		connection_consume_output(connection, connection->output.size);
}

static bool is_subscribed(struct port *, const struct pipe_info *)
{
	return true;
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct mock_peer *peer = CONTAINER_OF(port, struct mock_peer, port);

	if (peer->pipe_count < MAX_MOCK_PEER_PIPES)
		peer->pipes[peer->pipe_count++] = pipe;
	else
		pipe_reject(pipe, "too many pipes");
}

void mock_peer_init(struct mock_peer *peer, enum link_role role)
{
	*peer = (struct mock_peer){
		.hello = { .node.name = "mock",
			   .role = role == ROLE_SENDER ? ROLE_RECEIVER : ROLE_SENDER,
			   .allows_compression = true,
			   .window_bytes = PIPE_MIN_CAPACITY,
			   .timeout_ns = MINUTE },
		.engine = { .scheduler = &peer->scheduler,
			    .log = &peer->log,
			    .node.name = "real",
			    .limits = limits_get_defaults(),
			    .memory.max_bytes = MIB },
		.port = { .can_accept = is_subscribed, .accept = accept_pipe },
	};
	scheduler_init(&peer->scheduler, HOUR);
	task_init(&peer->task, &peer->scheduler, read_output);
	engine_context_init(&peer->engine);
	switch_attach_port(&peer->engine.pipe_switch, &peer->port);
	peer->manager = link_manager_create(
		&peer->engine, sim_connector_reset(&peer->connector),
		&(struct transport_config){ role, .allows_compression = true }, &peer->task);
}

void mock_peer_advance_time(struct mock_peer *peer, uint64_t duration_ns)
{
	test_scheduler_run_for(&peer->scheduler, duration_ns);

	const struct link_session *session = LIST_FIRST(&peer->manager->table.sessions);

	peer->link = session ? session->link : nullptr;
}

static void close_connection(struct mock_peer *peer)
{
	if (peer->connection)
		connection_detach_io(peer->connection);
	peer->connection = nullptr;
	mock_peer_advance_time(peer, 0);
}

bool mock_peer_clear(struct mock_peer *peer)
{
	close_connection(peer);
	for (size_t i = 0; i < peer->pipe_count; i++)
		if (peer->pipes[i])
			pipe_detach_consumer(peer->pipes[i]);
	peer->pipe_count = MAX_MOCK_PEER_PIPES;
	mock_peer_advance_time(peer, HOUR);
	peer->manager->transport.destroy(&peer->manager->transport, EXIT_SUCCESS);
	switch_detach_port(&peer->port);
	switch_clear(&peer->engine.pipe_switch);
	task_cancel(&peer->task);
	principal_release(peer->principal);
	return !peer->link && peer->engine.memory.used_bytes == 0 &&
	       scheduler_get_deadline(&peer->scheduler) == NEVER;
}

void mock_peer_send_bytes(struct mock_peer *peer, const uint8_t *data, size_t size)
{
	scanner_append_bytes(&peer->connection->scanner, data, size);
	connection_commit_input(peer->connection, 0);
	mock_peer_advance_time(peer, 0);
}

void mock_peer_send_frame(struct mock_peer *peer, struct frame_header header,
			  const struct writer *payload)
{
	const struct writer *fields = payload ? payload : &(struct writer){};
	struct slice frame = slice_allocate(FRAME_HEADER_SIZE + fields->size);
	struct writer out = writer_create(frame.data, frame.size);

	tcp_peer_encode_frame(&out, &peer->end, header, fields);
	mock_peer_send_bytes(peer, out.data, out.size);
	slice_release(&frame);
}

static void send_handshake(struct mock_peer *peer)
{
	bool is_two_way = !peer->is_one_way;
	FRAME_FIELDS(preface);
	FRAME_FIELDS(hello);

	frame_encode_preface(&preface, &(struct preface){ FRAME_VERSION, is_two_way,
							  .is_initiator = is_two_way,
							  .is_subflow = peer->is_subflow });
	mock_peer_send_frame(peer, (struct frame_header){ .type = FRAME_PREFACE }, &preface);
	peer->hello.generation++;
	frame_encode_hello(&hello, &peer->hello);
	mock_peer_send_frame(peer, (struct frame_header){ .type = FRAME_HELLO }, &hello);
}

void mock_peer_dial_link(struct mock_peer *peer)
{
	close_connection(peer);
	if (!peer->link ||
	    !id_is_equal(&peer->hello.link_id, (struct id[]){ link_get_id(peer->link) }))
		peer->end.frame_sequence = 0;
	peer->end.tag++;
	peer->connection = connection_create(
		&(struct connection_config){ .mode = CONNECTION_READ_ONLY, .log = &peer->log },
		&peer->task);
	connection_authenticate(peer->connection, peer->principal);
	sim_connector_accept(&peer->connector, peer->connection, ORIGIN_LISTENER);
	send_handshake(peer);
}

void mock_peer_send_open(struct mock_peer *peer, uint32_t pipe_id, const struct pipe_info *info,
			 uint8_t flags)
{
	FRAME_FIELDS(fields);

	codec_encode_info(&fields, info);
	mock_peer_send_frame(
		peer, (struct frame_header){ FRAME_OPEN, flags, .pipe_number = pipe_id }, &fields);
}

void mock_peer_send_data(struct mock_peer *peer, uint32_t pipe_id, struct extent position,
			 const struct chunk *chunk)
{
	bool has_messages = chunk->message_count > 0 || chunk->type != CHUNK_COMPLETE;
	struct frame_header header = { FRAME_DATA, has_messages ? FRAME_MESSAGES : 0,
				       .pipe_number = pipe_id, .offset = position.bytes };
	struct slice payload = slice_allocate(FRAME_MAX_FIELDS_SIZE + chunk->slice.size);
	struct writer out = writer_create(payload.data, payload.size);

	frame_encode_data_fields(&out, header.flags, chunk, position.messages);
	writer_write_bytes(&out, chunk->slice.data, chunk->slice.size);
	mock_peer_send_frame(peer, header, &out);
	slice_release(&payload);
}

struct pipe *mock_peer_offer_pipe(struct mock_peer *peer, const struct pipe_info *info)
{
	struct pipe *pipe = pipe_create(info, nullptr, &peer->engine.memory);

	if (info->is_duplex)
		accept_pipe(&peer->port, pipe_create_reverse(pipe));
	switch_offer_pipe(&peer->port, pipe);
	mock_peer_advance_time(peer, 0);
	return pipe;
}
