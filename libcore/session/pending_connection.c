#include "session/pending_connection.h"

#include "base/memory.h"
#include "base/units.h"

static_assert(MAX_LINKS == 4096, "dispatch_connection() has the number in a message");

struct pending_connection {
	struct task task;
	TAILQ_ENTRY(pending_connection) entry;
	struct pending_queue *queue;
	struct incoming_connection incoming; /* owns its label */
	uint64_t start_ns;
};

/* The connection must have been detached, or passed to a link. */
static void destroy_pending(struct pending_connection *pending)
{
	struct pending_queue *queue = pending->queue;

	TAILQ_REMOVE(&queue->connections, pending, entry);
	queue->count--;
	task_cancel(&pending->task);
	task_wake(queue->table->owner);
	free((char *)pending->incoming.label);
	free(pending->incoming.access_error);
	free(pending);
}

static void drop_pending(struct pending_connection *pending)
{
	connection_drop(pending->incoming.connection);
	destroy_pending(pending);
}

/* A relay redials for ever. If its rights change, its key gets a new principal. */
static enum log_level select_refusal_level(const struct connection *connection)
{
	struct principal *principal = connection->principal;

	if (!principal_is_restricted(principal) || connection->peer_hello.role != ROLE_RELAY)
		return LOG_LEVEL_ERROR;
	bool is_repeated = principal->was_refused_as_relay;

	principal->was_refused_as_relay = true;
	return is_repeated ? LOG_LEVEL_EVENT : LOG_LEVEL_ERROR;
}

/* Only a failure on stdin affects the exit status. */
static void report_error(struct engine_context *engine, const struct incoming_connection *incoming,
			 const char *reason)
{
	const struct connection *connection = incoming->connection;
	bool is_lost = connection->error == CONNECTION_LOST;

	/* The peer is sent a REFUSE, or detects the same mismatch of keys or versions. */
	if (incoming->origin == ORIGIN_STDIN && connection->peer_preface.shares_stderr && !is_lost)
		transfer_table_add_peer_printed_failure(&engine->transfers, incoming->label,
							reason);
	else if (incoming->origin == ORIGIN_STDIN)
		transfer_table_report_error(&engine->transfers, "%s: %s", incoming->label, reason);
	else if (is_lost && connection->state == CONNECTION_WAIT_PREFACE)
		log_event(engine->log, "%s: %s", incoming->label, reason); /* a port scan */
	else
		log_write_message(engine->log, select_refusal_level(connection), "%s: %s",
				  incoming->label, reason);
}

static void refuse_connection(struct link_table *table, const struct incoming_connection *incoming,
			      uint8_t flags, const char *reason)
{
	report_error(table->engine, incoming, reason);
	connection_refuse_peer(incoming->connection, flags, reason);
}

static void start_link(struct link_table *table, const struct incoming_connection *incoming)
{
	struct link_observer *observer = table->engine->link_observer;

	if (observer)
		observer->handle_new_link(observer);
	struct link *link = link_session_accept(table, incoming);
	struct id id = link_get_id(link);

	if (incoming->origin == ORIGIN_LISTENER || id_is_nil(&id))
		return;
	struct error *error = table->connector->listen_for_handover(table->connector, &id,
								    link_is_resumable(link));

	if (error)
		link_refuse(link, error->message);
	free(error);
}

static void dispatch_connection(struct link_table *table,
				const struct incoming_connection *incoming)
{
	struct connection *connection = incoming->connection;
	bool has_hello = connection->state == CONNECTION_ESTABLISHED;

	if (has_hello && link_table_attach_connection(table, connection, incoming->label))
		return;
	if (connection->peer_preface.is_subflow)
		refuse_connection(table, incoming, FRAME_UNKNOWN_LINK,
				  "the link to add a connection to is unknown here");
	else if (has_hello && connection->peer_hello.has_proof)
		refuse_connection(table, incoming, FRAME_UNKNOWN_LINK,
				  "unknown link ID in resume request");
	else if (!table->config.is_persistent &&
		 (table->first_peer != FIRST_PEER_NONE || table->session_count > 0))
		refuse_connection(table, incoming, 0,
				  "listener accepts only one link (--keep accepts many)");
	else if (table->session_count >= MAX_LINKS)
		refuse_connection(table, incoming, 0,
				  "listener has reached its limit of 4096 links");
	else
		start_link(table, incoming);
}

static void pending_connection_run_task(struct task *task)
{
	struct pending_connection *pending = CONTAINER_OF(task, struct pending_connection, task);
	const struct incoming_connection *incoming = &pending->incoming;
	struct connection *connection = incoming->connection;
	struct link_table *table = pending->queue->table;
	const struct limits *limits = &table->engine->limits;
	bool is_ready = connection_read_handshake(connection) == CONNECTION_ESTABLISHED ||
			connection_can_send_hello_first(connection);
	bool is_two_way = connection_is_two_way(connection);
	uint64_t timeout_ns = is_two_way ? limits->timeout_ns : limits->idle_timeout_ns;

	/* For LINK_FROM_STDIN, the peer's preface decides whether stdout carries frames. */
	pending->queue->transport->uses_stdout |= incoming->origin == ORIGIN_STDIN && is_two_way;
	if (!is_ready && task_poll_deadline(task, compute_deadline(pending->start_ns, timeout_ns)))
		connection_set_error(connection, CONNECTION_LOST,
				     "handshake timed out after %s (--timeout)",
				     units_format_duration(timeout_ns).text);
	if (connection->error != CONNECTION_OK) {
		if (table->connector->handover_state == HANDOVER_NONE)
			report_error(table->engine, incoming, connection->error_message);
		connection_detach_owner(connection);
	} else if (!is_ready) {
		return;
	} else if (incoming->access_error) {
		refuse_connection(table, incoming, 0, incoming->access_error->message);
	} else {
		dispatch_connection(table, incoming);
	}
	destroy_pending(pending);
}

void pending_queue_add_connection(struct pending_queue *queue,
				  const struct incoming_connection *incoming)
{
	struct engine_context *engine = queue->table->engine;
	struct pending_connection *oldest = TAILQ_FIRST(&queue->connections);
	struct pending_connection *pending = NEW(struct pending_connection);

	if (queue->count == MAX_PENDING_CONNECTIONS) {
		log_event(engine->log, "%s: dropped: limit of %zu pending handshakes reached",
			  oldest->incoming.label, MAX_PENDING_CONNECTIONS);
		drop_pending(oldest);
	}
	*pending = (struct pending_connection){ .queue = queue,
						.incoming = *incoming,
						.start_ns = engine->scheduler->now_ns };
	pending->incoming.label = text_copy(incoming->label);
	task_init(&pending->task, engine->scheduler, pending_connection_run_task);
	TAILQ_INSERT_TAIL(&queue->connections, pending, entry);
	queue->count++;
	connection_attach_owner(incoming->connection, &pending->task);
}

void pending_queue_clear(struct pending_queue *queue)
{
	struct pending_connection *pending, *next;

	TAILQ_FOREACH_SAFE (pending, &queue->connections, entry, next)
		drop_pending(pending);
}
