#include "session/link_session.h"

#include "base/memory.h"
#include "base/units.h"
#include "route/announcement.h"
#include "route/forwarded_pipe.h"

constexpr uint64_t REDUNDANT_LINK_POLL_INTERVAL_NS = SECOND;
constexpr uint64_t INTERRUPTED_STALL_TIMEOUT_NS = 5 * SECOND;
constexpr uint64_t ON_DEMAND_CONNECT_TIMEOUT_NS = 5 * SECOND;
constexpr uint64_t ON_DEMAND_IDLE_TIMEOUT_NS = 5 * MINUTE;

static bool is_initiator(const struct link_session *session)
{
	return session->kind >= SESSION_DIALED;
}

static void open_link(struct link_session *session, const char *label, bool is_file_output)
{
	struct link_table *table = session->table;
	struct engine_context *engine = table->engine;
	struct link_config config = {
		.pipe_switch = &engine->pipe_switch,
		.memory_budget = &engine->memory,
		.rate_limiter = &engine->rate_limiter,
		.limits = &engine->limits,
		.log = engine->log,
		.label = session->label = text_copy(label),
		.node = engine->node,
		.role = table->config.role,
		.allows_compression = table->config.allows_compression,
		.pipe_count = table->config.pipe_count,
		.forwarding = table->config.forwarding,
		.needs_two_way = table->config.needs_two_way,
		.is_sole_link = !table->config.is_persistent,
		.is_initiator = is_initiator(session),
		.is_on_stdin = session->kind == SESSION_ON_STDIN,
		.starts_peer = session->spec.kind == LINK_VIA,
		.is_single_attempt =
			(session->spec.kind == LINK_VIA && table->config.resume_timeout_ns == 0) ||
			session->kind == SESSION_ON_DEMAND || table->config.role == ROLE_OBSERVER,
		.resume_timeout_ns = table->config.resume_timeout_ns,
		.is_parallel = table->config.max_connection_count > 1,
		.is_file_output = is_file_output,
	};

	if (config.is_initiator && (config.resume_timeout_ns > 0 || config.is_parallel))
		table->connector->fill_random(table->connector, config.secret.bytes, KEY_SIZE);
	if (table->config.router) {
		peering_init(&session->peering, table->config.router, &config, &session->task);
		session->link = session->peering.link;
	} else {
		session->link = link_create(&config, &session->task);
	}
	task_wake(&session->task);
}

static void open_outgoing_link(struct link_session *session)
{
	const struct link_table *table = session->table;

	reconnect_start_link(&session->reconnect, &session->spec);
	if (table->config.max_connection_count > 1)
		session->subflow_dialer =
			subflow_dialer_create(table->engine, table->connector, &session->spec,
					      table->config.max_connection_count, &session->task);
	open_link(session, session->reconnect.dialer->label, false);
}

static void close_link(struct link_session *session)
{
	if (is_initiator(session))
		reconnect_end_link(&session->reconnect);
	if (session->kind == SESSION_ON_STDIN)
		session->table->stdin_link = nullptr;
	subflow_dialer_destroy(session->subflow_dialer);
	session->subflow_dialer = nullptr;
	if (session->table->config.router)
		peering_clear(&session->peering);
	else
		link_destroy(session->link);
	session->link = nullptr;
	free(session->label);
}

void link_session_destroy(struct link_session *session)
{
	struct link_table *table = session->table;

	if (session->link)
		close_link(session);
	table->has_lost_stdin |= session->kind == SESSION_ON_STDIN;
	table->on_demand_count -= session->kind == SESSION_ON_DEMAND;
	table->session_count--;
	LIST_REMOVE(session, entry);
	task_cancel(&session->task);
	task_wake(table->owner);
	free(session->previous_error);
	free(session);
}

bool link_table_is_interrupted(const struct link_table *table)
{
	return table->state >= LINKS_INTERRUPTED;
}

static const char *get_interrupt_reason(const struct link_table *table)
{
	if (table->config.role == ROLE_RELAY)
		return "the relay was stopped";
	return table->config.role == ROLE_SENDER ? SENDER_INTERRUPTED : RECEIVER_INTERRUPTED;
}

/* An interrupted sender keeps a link that is up: it has messages to deliver and results to get. */
static void apply_table_state(const struct link_table *table, struct link *link)
{
	if (link_table_is_interrupted(table) &&
	    (table->config.role != ROLE_SENDER || link_get_state(link) != LINK_UP))
		link_interrupt(link, get_interrupt_reason(table));
	else if (table->state == LINKS_CLOSING || table->state == LINKS_ABORTING)
		link_shut_down(link);
}

void link_table_set_state(struct link_table *table, enum link_table_state state)
{
	struct link_session *session;

	if (table->state == state)
		return;
	table->state = state;
	LIST_FOREACH (session, &table->sessions, entry) {
		if (session->link)
			apply_table_state(table, session->link);
		task_wake(&session->task);
	}
	task_wake(table->owner);
}

void link_table_close_revoked_links(struct link_table *table)
{
	struct link_session *session;

	LIST_FOREACH (session, &table->sessions, entry) {
		if (session->peering.link)
			peering_report_revocation(&session->peering);
		if (session->link)
			link_close_if_revoked(session->link);
	}
}

/* Whether the pipes alone decide the exit status, so that a failed link adds nothing to it. */
static bool is_link_error_nonfatal(const struct link_session *session)
{
	const struct transport_config *config = &session->table->config;

	if (config->role != ROLE_SENDER)
		return config->is_persistent && session->kind != SESSION_ON_STDIN;
	return link_table_is_interrupted(session->table) ||
	       (config->pipe_count > 0 && link_is_two_way(session->link));
}

/* Whether the first connection of the link failed in its handshake, as the previous link did. */
static bool is_error_repeated(const struct link_session *session, const char *error)
{
	return !link_get_peer(session->link)->node.name &&
	       session->reconnect.failed_attempt_count == 0 && session->previous_error &&
	       strcmp(error, session->previous_error) == 0;
}

static void report_link_close(struct link_session *session)
{
	struct engine_context *engine = session->table->engine;
	const char *error = link_get_error(session->link);
	/* Discovery tries addresses that may be stale, and continues with the next. */
	bool is_expected = session->kind == SESSION_ON_DEMAND &&
			   session->peering.neighbour->kind == NEIGHBOUR_UNKNOWN;

	if (!error || is_expected || is_error_repeated(session, error))
		log_event(engine->log, "%s: %s", session->label, error ? error : "closed");
	else if (session->kind == SESSION_ON_STDIN && link_peer_prints_failures(session->link))
		transfer_table_add_peer_printed_failure(&engine->transfers, session->label, error);
	else if (is_link_error_nonfatal(session))
		log_error(engine->log, "%s: %s", session->label, error);
	else
		transfer_table_report_error(&engine->transfers, "%s: %s", session->label, error);
	session->table->has_failed_link |= error != nullptr;
	free(session->previous_error);
	session->previous_error = error ? text_copy(error) : nullptr;
}

static void handle_link_close(struct link_session *session)
{
	struct router *router = session->table->config.router;
	bool is_relay_running = router && !link_table_is_interrupted(session->table);

	report_link_close(session);
	close_link(session);
	if (is_relay_running && session->kind == SESSION_PERSISTENT)
		return;
	if (is_relay_running && session->kind == SESSION_ON_DEMAND)
		discovery_handle_connect_failure(router->discovery, &session->relay_id);
	link_session_destroy(session);
}

/* No link is opened while another one leads to the same relay. */
static void reopen_persistent_link(struct link_session *session)
{
	struct task *task = &session->task;
	const struct neighbour *existing =
		router_find_node(session->table->config.router, &session->relay_id);

	if (link_table_is_interrupted(session->table))
		link_session_destroy(session);
	else if (existing && !existing->routes.is_suspended)
		task_wake_at(task, task_get_time(task) + REDUNDANT_LINK_POLL_INTERVAL_NS);
	else if (task_poll_deadline(task, session->reconnect.next_attempt_ns))
		open_outgoing_link(session);
}

static void drain_if_idle(struct link_session *session)
{
	struct neighbour *neighbour = session->peering.neighbour;
	uint64_t pipe_count = neighbour->rx.pipe_count + neighbour->tx.pipe_count;

	if (!task_poll_deadline(&session->task, session->idle_check_ns))
		return;
	if (pipe_count == session->checked_pipe_count &&
	    !forwarded_pipe_any_uses_neighbour(neighbour))
		router_drain_neighbour(neighbour, "the link is idle");
	session->checked_pipe_count = pipe_count;
	session->idle_check_ns = task_get_time(&session->task) + ON_DEMAND_IDLE_TIMEOUT_NS;
	task_wake_at(&session->task, session->idle_check_ns);
}

/* Two sites may use the same private addresses, so another relay may respond. */
static void supervise_on_demand_link(struct link_session *session)
{
	struct link *link = session->link;
	enum link_state state = link_get_state(link);

	if (state == LINK_UP && !id_is_equal(&session->relay_id, &link_get_peer(link)->node.id))
		link_refuse(link, "relay ID differs from the one in the DHT record");
	else if (state != LINK_STARTING)
		drain_if_idle(session);
	else if (task_poll_deadline(&session->task, session->reconnect.link_start_ns +
							    ON_DEMAND_CONNECT_TIMEOUT_NS))
		link_fail(link, "connection attempt timed out");
}

/* A relay waits for a disconnected subscriber for its --resume time, which may be for ever. */
static void limit_wait_for_results(struct link_session *session)
{
	struct link *link = session->link;

	if (session->interrupt_ns == 0)
		session->interrupt_ns = task_get_time(&session->task);
	if (task_poll_deadline(&session->task,
			       MAX(session->interrupt_ns, link_get_progress_time(link)) +
				       INTERRUPTED_STALL_TIMEOUT_NS))
		link_refuse(link, "the sender was interrupted, and a subscriber sent no result");
}

/* Subscriptions are announced again after each resumption, since the relay may have restarted. */
static void announce_subscriptions(struct link_session *session)
{
	struct link_table *table = session->table;
	struct link *link = session->link;
	bool is_relay_up =
		link_get_state(link) == LINK_UP && link_get_peer(link)->role == ROLE_RELAY;

	if (is_relay_up && !session->has_announced) {
		switch_enable_dedup(link_get_port(link), &table->dedup_cache);
		announcement_send_subscriptions(link_get_port(link), &table->engine->node,
						table->config.patterns,
						table->config.pattern_count);
	}
	session->has_announced = is_relay_up;
}

static void link_session_run_task(struct task *task)
{
	struct link_session *session = CONTAINER_OF(task, struct link_session, task);
	struct link_table *table = session->table;
	struct link *link = session->link;

	if (!link) {
		reopen_persistent_link(session);
		return;
	}
	const struct hello *peer = link_get_peer(link);

	if (peer->node.name && table->first_peer == FIRST_PEER_NONE) {
		table->first_peer = peer->role == ROLE_RELAY ? FIRST_PEER_RELAY : FIRST_PEER_FILTER;
		table->has_forwarding_sender =
			peer->role == ROLE_SENDER && peer->forwarding.operand_checksum != 0;
		task_wake(table->owner);
	}
	if (session->kind == SESSION_ON_STDIN) {
		table->engine->transfers.peer_prints_failures =
			link_get_state(link) == LINK_UP && link_peer_prints_failures(link);
		table->stdin_link = link;
		task_wake(table->owner);
	} else if (session->kind == SESSION_ON_DEMAND) {
		supervise_on_demand_link(session);
	} else if (peer->role == ROLE_RELAY) {
		session->relay_id = peer->node.id;
	}
	if (table->config.router)
		peering_sync_state(&session->peering);
	else if (table->config.role == ROLE_RECEIVER ||
		 forwarding_has_patterns(&table->config.forwarding))
		announce_subscriptions(session);
	if (link_table_is_interrupted(table) && table->config.role == ROLE_SENDER &&
	    peer->role == ROLE_RELAY)
		limit_wait_for_results(session);
	if (link_get_state(link) == LINK_CLOSED) {
		handle_link_close(session);
		return;
	}
	apply_table_state(table, link);
	if (is_initiator(session))
		reconnect_poll(&session->reconnect, link);
	if (session->subflow_dialer)
		subflow_dialer_poll(session->subflow_dialer, link, session->label);
}

static struct link_session *create_session(struct link_table *table, enum link_session_kind kind)
{
	struct link_session *session = NEW(struct link_session);

	*session = (struct link_session){
		.table = table,
		.kind = kind,
		.reconnect = { table->engine, table->connector, .owner = &session->task },
	};
	task_init(&session->task, table->engine->scheduler, link_session_run_task);
	task_wake(&session->task);
	LIST_INSERT_HEAD(&table->sessions, session, entry);
	table->session_count++;
	return session;
}

struct link *link_session_accept(struct link_table *table,
				 const struct incoming_connection *incoming)
{
	struct link_session *session = create_session(
		table, incoming->origin == ORIGIN_STDIN ? SESSION_ON_STDIN : SESSION_ACCEPTED);

	open_link(session, incoming->label, incoming->origin == ORIGIN_STDOUT_FILE);
	link_attach_connection(session->link, incoming->connection);
	/* After our resume timeout, the sender assumes a restart and redelivers its messages. */
	if (table->config.role == ROLE_RECEIVER && link_is_resumable(session->link))
		switch_enable_dedup(link_get_port(session->link), &table->dedup_cache);
	return session->link;
}

void link_session_dial(struct link_table *table, const struct link_spec *spec,
		       const struct id *relay_id)
{
	struct link_session *session =
		create_session(table, table->config.router ? SESSION_PERSISTENT : SESSION_DIALED);

	session->spec = *spec;
	if (relay_id) {
		session->kind = SESSION_ON_DEMAND;
		session->relay_id = *relay_id;
		session->idle_check_ns = task_get_time(&session->task) + ON_DEMAND_IDLE_TIMEOUT_NS;
		table->on_demand_count++;
	}
	if (session->kind != SESSION_PERSISTENT)
		open_outgoing_link(session);
}

static void accept_subflow(const struct link_session *session, struct connection *connection,
			   const char *label)
{
	if (link_add_subflow(session->link, connection))
		return;
	/* The link may just have lost its primary connection. */
	log_write_message(session->table->engine->log,
			  link_is_parallel(session->link) ? LOG_LEVEL_ERROR : LOG_LEVEL_EVENT,
			  "%s: further connection refused: %s", label, connection->error_message);
	connection_refuse_peer(connection, 0, connection->error_message);
}

/* A link id is not secret, so for the peer of `connection` only its principal's links exist. */
static bool can_attach(const struct link_session *session, const struct connection *connection)
{
	return !is_initiator(session) &&
	       principal_is_equal(link_get_principal(session->link), connection->principal);
}

bool link_table_attach_connection(struct link_table *table, struct connection *connection,
				  const char *label)
{
	const struct hello *hello = &connection->peer_hello;
	struct link_session *session;

	LIST_FOREACH (session, &table->sessions, entry) {
		struct id id = can_attach(session, connection) ? link_get_id(session->link)
							       : (struct id){};

		if (id_is_nil(&id) || !id_is_equal(&id, &hello->link_id))
			continue;
		if (connection->peer_preface.is_subflow)
			accept_subflow(session, connection, label);
		else if (!link_resume(session->link, connection))
			log_error(table->engine->log,
				  "%s: resume refused: invalid proof of the link secret", label);
		return true;
	}
	LIST_FOREACH (session, &table->sessions, entry)
		if (!hello->has_proof && can_attach(session, connection) &&
		    link_replace_peer(session->link, connection)) {
			session->has_announced = false;
			return true;
		}
	return false;
}
