#include "support/link_pair.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/spool.h"
#include "support/test.h"

constexpr uint64_t HANDSHAKE_SIZE = 400;

static struct link_pair_side *get_server_side(struct link_pair *pair)
{
	return pair->is_receiver_client ? &pair->sender : &pair->receiver;
}

void link_pair_assert_all_complete(const struct link_pair *pair)
{
	for (size_t i = 0; i < pair->transfer_count; i++) {
		assert_int_equal(pair->transfers[i].sink.state, SIM_SINK_COMPLETE);
		assert_true(sim_source_has_succeeded(&pair->transfers[i].source));
	}
	assert_null(link_pair_get_link(&pair->sender));
	assert_false(pair->sender.manager->table.has_failed_link);
	assert_null(link_pair_get_link(&pair->receiver));
}

struct link *link_pair_get_link(const struct link_pair_side *side)
{
	const struct link_session *session = LIST_FIRST(&side->manager->table.sessions);

	return session ? session->link : nullptr;
}

void link_pair_accept_connection(struct link_pair *pair, struct connection *connection)
{
	sim_connector_accept(&get_server_side(pair)->connector, connection,
			     pair->is_one_way ? ORIGIN_STDIN : ORIGIN_LISTENER);
}

/* Returns the client's end. */
static struct connection *open_connection(struct link_pair *pair, struct id resume_id,
					  bool is_link_starting, bool is_subflow)
{
	struct sim_connection_config config = pair->connection_config;

	config.ends[0] = config.ends[1] =
		(struct connection_config){ .key = pair->key, .log = &pair->log };
	config.ends[0].mode = pair->is_one_way ? CONNECTION_WRITE_ONLY : CONNECTION_INITIATOR;
	config.ends[1].mode = pair->is_one_way ? CONNECTION_READ_ONLY : CONNECTION_RESPONDER;
	config.ends[0].resume_link_id = resume_id;
	config.ends[0].is_subflow = is_subflow;
	if (pair->key)
		random_fill_bytes(pair->random, config.ends[0].salt.bytes, PREFACE_SALT_SIZE);
	if (pair->connection_count < pair->disconnect_count) {
		config.disconnect_after_bytes =
			random_get_size(pair->random, pair->max_disconnect_offset) - 1;
		/* A link whose peer has never responded is meant to fail at the timeout. */
		bool can_blackhole =
			!pair->is_one_way &&
			(!is_link_starting || config.disconnect_after_bytes > HANDSHAKE_SIZE);

		config.disconnect_mode = can_blackhole && random_get_bool(pair->random, 0.2)
						 ? DISCONNECT_BLACKHOLE
						 : DISCONNECT_RESET;
	}
	if (pair->configure_connection)
		pair->configure_connection(pair, &config);
	assert_true(pair->connection_count < MAX_PAIR_CONNECTIONS);
	struct sim_connection *sim = pair->connections[pair->connection_count++] =
		sim_connection_create(&pair->scheduler, pair->random, &config);

	link_pair_accept_connection(pair, sim->ends[1].connection);
	return sim->ends[0].connection;
}

static struct connection *connect_to_server(struct sim_connector *connector,
					    const struct dialer *dialer, struct id resume_id,
					    struct error **error)
{
	struct link_pair_side *client = CONTAINER_OF(connector, struct link_pair_side, connector);

	if (get_server_side(client->pair)->connector.is_listening)
		return open_connection(client->pair, resume_id,
				       link_get_state(link_pair_get_link(client)) == LINK_STARTING,
				       dialer->is_for_subflow);
	*error = error_create(ERROR_SYSTEM, "connection refused");
	return nullptr;
}

/* A client that does not resume makes one attempt, as --via does. */
static void start_side(struct link_pair *pair, struct link_pair_side *side)
{
	bool is_sender = side == &pair->sender;
	struct transport_config config = {
		.role = is_sender ? ROLE_SENDER : ROLE_RECEIVER,
		.allows_compression = true,
		.resume_timeout_ns = side == get_server_side(pair) ? 0 : pair->resume_timeout_ns,
		.max_connection_count = pair->max_connection_count,
		.pipe_count = is_sender ? (uint32_t)pair->transfer_count : 0,
	};
	struct link_spec spec = { pair->resume_timeout_ns ? LINK_CONNECT : LINK_VIA, "server" };

	side->engine.node = (struct node){ random_get_id(pair->random), "node" };
	side->manager = link_manager_create(&side->engine, sim_connector_reset(&side->connector),
					    &config, &pair->task);
	if (side == get_server_side(pair))
		spec.kind = LINK_LISTEN;
	if (!pair->is_one_way)
		link_manager_add_link(side->manager, &spec);
}

static void run_pair_task(struct task *task)
{
	struct link_pair *pair = CONTAINER_OF(task, struct link_pair, task);

	if (!pair->sender.manager) {
		start_side(pair, &pair->sender);
		start_side(pair, &pair->receiver);
		if (pair->is_one_way)
			sim_connector_accept(&pair->sender.connector,
					     open_connection(pair, (struct id){}, true, false),
					     ORIGIN_STDOUT);
	}
	struct transport *transport = &pair->sender.manager->transport;

	transport->shut_down(transport);
	if (transport->is_done(transport))
		switch_close(&pair->sender.engine.pipe_switch, "there is no link");
}

static bool is_subscribed(struct port *port, const struct pipe_info *)
{
	return port->accept != nullptr;
}

/* The index of a transfer is the first byte of its UUID. */
static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct link_pair *pair = CONTAINER_OF(port, struct link_pair, receiver.port);

	link_transfer_attach_sink(&pair->transfers[pipe->info->uuid.bytes[0]], &pair->deliveries,
				  pipe);
}

static void init_side(struct link_pair *pair, struct link_pair_side *side)
{
	side->engine = (struct engine_context){ .scheduler = &pair->scheduler,
						.log = &pair->log,
						.limits = limits_get_defaults(),
						.memory.max_bytes = 64 * MIB };
	engine_context_init(&side->engine);
	side->pair = pair;
	side->connector =
		(struct sim_connector){ .random = pair->random, .connect = connect_to_server };
	side->port = (struct port){ .can_accept = is_subscribed,
				    .accept = side == &pair->receiver ? accept_pipe : nullptr };
	switch_attach_port(&side->engine.pipe_switch, &side->port);
}

static void print_line(struct log *log, const char *line)
{
	printf("%.6f %s\n",
	       (double)CONTAINER_OF(log, struct link_pair, log)->scheduler.now_ns / SECOND, line);
}

struct link_pair *link_pair_create(struct random *random)
{
	struct link_pair *pair = NEW(struct link_pair);

	pair->random = random;
	pair->connection_config = (struct sim_connection_config){ .delay_ns = MILLISECOND,
								  .disconnect_after_bytes = NEVER };
	pair->log = (struct log){ LOG_LEVEL_EVENT, getenv("VPIPE_SEED") ? print_line : nullptr };
	scheduler_init(&pair->scheduler, HOUR);
	init_side(pair, &pair->sender);
	init_side(pair, &pair->receiver);
	pair->deliveries = (struct delivery_set){ &pair->receiver.engine,
						  .spool = spool_create(nullptr, 0, GIB) };
	task_init(&pair->task, &pair->scheduler, run_pair_task);
	task_wake(&pair->task);
	return pair;
}

struct link_transfer *link_pair_add_transfer(struct link_pair *pair,
					     const struct link_transfer *prototype, size_t size)
{
	struct link_transfer *transfer = &pair->transfers[pair->transfer_count];

	*transfer = *prototype;
	transfer->source.info.uuid.bytes[0] = (uint8_t)pair->transfer_count++;
	transfer->source.info.name = "data";
	transfer->source.info.expected_count = 1;
	link_transfer_start(transfer, &pair->sender.engine, &pair->sender.port, pair->random, size);
	return transfer;
}

bool link_pair_run_until_idle(struct link_pair *pair, uint64_t duration_ns)
{
	uint64_t end_ns = pair->scheduler.now_ns + duration_ns, next_ns;

	while ((next_ns = scheduler_get_deadline(&pair->scheduler)) <= end_ns) {
		scheduler_run_tasks(&pair->scheduler, MAX(next_ns, pair->scheduler.now_ns));
		pair->peak_memory_bytes =
			MAX(pair->peak_memory_bytes, pair->receiver.engine.memory.used_bytes);
	}
	return next_ns == NEVER;
}

void link_pair_restart_receiver(struct link_pair *pair)
{
	sim_connection_disconnect(pair->connections[pair->connection_count - 1]);
	for (size_t i = 0; i < pair->transfer_count; i++)
		link_transfer_crash_sink(&pair->transfers[i]);
	pair->receiver.manager->transport.destroy(&pair->receiver.manager->transport, EXIT_FAILURE);
	start_side(pair, &pair->receiver);
}

static void clear_side(struct link_pair_side *side)
{
	side->manager->transport.destroy(&side->manager->transport, EXIT_SUCCESS);
	switch_detach_port(&side->port);
	switch_clear(&side->engine.pipe_switch);
}

void link_pair_destroy(struct link_pair *pair)
{
	clear_side(&pair->sender);
	clear_side(&pair->receiver);
	for (size_t i = 0; i < pair->transfer_count; i++)
		link_transfer_clear(&pair->transfers[i]);
	for (size_t i = 0; i < pair->connection_count; i++)
		sim_connection_destroy(pair->connections[i]);
	assert_int_equal(pair->sender.engine.memory.used_bytes, 0);
	assert_int_equal(pair->receiver.engine.memory.used_bytes, 0);
	spool_destroy(pair->deliveries.spool);
	task_cancel(&pair->task);
	free(pair);
}
