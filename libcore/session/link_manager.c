#include "session/link_manager.h"

#include "base/memory.h"
#include "base/units.h"

static struct link_manager *get_manager(struct transport *transport)
{
	return CONTAINER_OF(transport, struct link_manager, transport);
}

static void stop_listening(struct link_manager *manager)
{
	manager->table.connector->stop_listening(manager->table.connector);
	manager->listen_address = nullptr;
	pending_queue_clear(&manager->pending);
}

static bool should_accept(const struct link_table *table)
{
	const struct link_session *session;

	if (link_table_is_interrupted(table))
		return false;
	if (table->config.is_persistent || table->first_peer == FIRST_PEER_NONE)
		return true;
	LIST_FOREACH (session, &table->sessions, entry)
		if (link_is_resumable(session->link) || link_is_parallel(session->link))
			return true;
	return false;
}

static bool is_awaiting_first_peer(const struct link_manager *manager)
{
	const struct link_table *table = &manager->table;

	return manager->listen_address && !table->config.router &&
	       table->first_peer == FIRST_PEER_NONE && table->session_count == 0;
}

static void link_manager_run_task(struct task *task)
{
	struct link_manager *manager = CONTAINER_OF(task, struct link_manager, task);
	struct engine_context *engine = manager->table.engine;

	if (!should_accept(&manager->table))
		stop_listening(manager);
	if (is_awaiting_first_peer(manager) &&
	    task_poll_deadline(task, manager->accept_deadline_ns)) {
		transfer_table_report_error(
			&engine->transfers, "no connection on %s within %s (--timeout)",
			manager->listen_address,
			units_format_duration(engine->limits.idle_timeout_ns).text);
		stop_listening(manager);
	}
	manager->transport.is_shared = manager->table.first_peer == FIRST_PEER_RELAY;
	manager->transport.has_forwarding_sender = manager->table.has_forwarding_sender;
	manager->transport.is_delegated = manager->table.connector->handover_state != HANDOVER_NONE;
	task_wake(manager->owner);
}

static void shut_down_links(struct transport *transport)
{
	struct link_table *table = &get_manager(transport)->table;

	link_table_set_state(table,
			     link_table_is_interrupted(table) ? LINKS_ABORTING : LINKS_CLOSING);
}

static void interrupt_links(struct transport *transport)
{
	struct link_table *table = &get_manager(transport)->table;

	if (!link_table_is_interrupted(table))
		link_table_set_state(table, table->state == LINKS_OPEN ? LINKS_INTERRUPTED
								       : LINKS_ABORTING);
}

static const char *get_close_reason(struct transport *transport)
{
	const struct link_manager *manager = get_manager(transport);
	const struct link_table *table = &manager->table;

	if (manager->listen_address || table->session_count + manager->pending.count > 0)
		return nullptr;
	if (table->has_failed_link && !table->config.is_persistent)
		return "not sent: the link failed";
	return link_table_is_interrupted(table) ? SENDER_INTERRUPTED
						: "not sent: no link was established";
}

static bool is_done(struct transport *transport)
{
	const struct link_table *table = &get_manager(transport)->table;

	return get_close_reason(transport) && table->connector->open_count == 0 &&
	       (table->connector->handover_state != HANDOVER_ACTIVE ||
		link_table_is_interrupted(table));
}

static struct link *get_stdin_link(struct transport *transport)
{
	return get_manager(transport)->table.stdin_link;
}

static const char *get_unresponsive_peer(const struct transport *transport)
{
	const struct link_table *table =
		&CONTAINER_OF(transport, struct link_manager, transport)->table;
	const struct link_session *session = LIST_FIRST(&table->sessions);

	return table->session_count == 1 && session->link &&
			       link_is_peer_unresponsive(session->link)
		       ? session->label
		       : nullptr;
}

static void destroy_manager(struct transport *transport, int exit_status)
{
	struct link_manager *manager = get_manager(transport);
	struct link_table *table = &manager->table;
	struct link_session *session, *next;

	stop_listening(manager);
	LIST_FOREACH_SAFE (session, &table->sessions, entry, next)
		link_session_destroy(session);
	dedup_cache_clear(&table->dedup_cache);
	table->connector->destroy(table->connector, exit_status);
	task_cancel(&manager->task);
	free(manager);
}

struct link_manager *link_manager_create(struct engine_context *engine, struct connector *connector,
					 const struct transport_config *config, struct task *owner)
{
	struct link_manager *manager = NEW(struct link_manager);

	*manager = (struct link_manager){
		.transport = { shut_down_links, interrupt_links, get_close_reason, is_done,
			       .destroy = destroy_manager, .get_stdin_link = get_stdin_link,
			       .get_unresponsive_peer = get_unresponsive_peer },
		.table = { engine, connector, *config, .owner = &manager->task },
		.owner = owner,
		.pending = { &manager->table, .transport = &manager->transport },
		.accept_deadline_ns =
			compute_deadline(task_get_time(owner), engine->limits.idle_timeout_ns),
	};
	connector->manager = manager;
	connector->owner = &manager->task;
	TAILQ_INIT(&manager->pending.connections);
	dedup_cache_init(&manager->table.dedup_cache, engine->scheduler, 0);
	task_init(&manager->task, engine->scheduler, link_manager_run_task);
	task_wake(&manager->task);
	return manager;
}

bool link_manager_add_link(struct link_manager *manager, const struct link_spec *spec)
{
	struct link_table *table = &manager->table;

	if (spec->kind == LINK_CONNECT || spec->kind == LINK_VIA) {
		link_session_dial(table, spec, nullptr);
		return true;
	}
	manager->transport.uses_stdin |=
		spec->kind == LINK_FROM_STDIN || spec->kind == LINK_ON_STDIO;
	manager->transport.uses_stdout |=
		spec->kind == LINK_TO_STDOUT || spec->kind == LINK_ON_STDIO;

	struct error *error = table->connector->listen(table->connector, spec);

	if (error) {
		transfer_table_report_error(&table->engine->transfers, "%s", error->message);
		free(error);
		return false;
	}
	if (spec->kind == LINK_LISTEN)
		manager->listen_address = spec->text;
	return true;
}

void link_manager_accept_connection(struct link_manager *manager,
				    const struct incoming_connection *incoming)
{
	if (incoming->connection->config.mode == CONNECTION_WRITE_ONLY)
		link_session_accept(&manager->table, incoming);
	else
		pending_queue_add_connection(&manager->pending, incoming);
}
