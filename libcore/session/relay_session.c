#include "session/relay_session.h"

#include <string.h>

#include "base/memory.h"
#include "base/units.h"

constexpr uint64_t SHUTDOWN_TIMEOUT_NS = 3 * SECOND; /* for results in flight, and for BYE */

static void connect_on_demand(struct discovery_ops *ops, const struct id *relay_id,
			      const struct tcp_address *address)
{
	struct link_table *table =
		&CONTAINER_OF(ops, struct relay_session, discovery_ops)->links->table;

	if (link_table_is_interrupted(table))
		return;
	if (table->on_demand_count == MAX_ON_DEMAND_LINKS) {
		log_error(table->engine->log,
			  "cannot connect to relay %s: limit of %zu on-demand links reached",
			  id_format(relay_id).text, MAX_ON_DEMAND_LINKS);
		return;
	}
	char *text = tcp_address_format(address);

	link_session_dial(table, &(struct link_spec){ LINK_CONNECT, text }, relay_id);
	free(text);
}

static void send_seek(struct discovery_ops *ops, const struct id *intermediary_id,
		      const struct id *relay_id)
{
	router_send_seek(&CONTAINER_OF(ops, struct relay_session, discovery_ops)->router,
			 intermediary_id, relay_id);
}

void relay_session_init(struct relay_session *relay, struct engine_context *engine,
			struct connector *connector, struct relay_config config, struct task *owner)
{
	struct transport_config link_config = {
		.role = ROLE_RELAY,
		.is_persistent = true,
		.router = &relay->router,
		.allows_compression = config.allows_compression,
		.resume_timeout_ns = config.resume_timeout_ns ? config.resume_timeout_ns
							      : engine->limits.timeout_ns,
		.max_connection_count = config.max_connection_count,
	};

	*relay = (struct relay_session){ .discovery_ops = { connect_on_demand, send_seek },
					 .owner = owner,
					 .shutdown_deadline_ns = NEVER };
	config.tee.budget = &engine->memory;
	config.tee.log = engine->log;
	router_init(&relay->router, engine->scheduler, &engine->node, &config.tee);
	/* The tee times a stalled pipe: a link would fail a whole site for one subscriber. */
	engine->limits.block_out_timeout_ns = engine->limits.timeout_ns;
	relay->links = link_manager_create(engine, connector, &link_config, owner);
}

void relay_session_clear(struct relay_session *relay, int exit_status)
{
	relay->links->transport.destroy(&relay->links->transport, exit_status);
	relay->links = nullptr;
	for (size_t i = 0; i < relay->group_count; i++)
		relay->groups[i]->destroy(relay->groups[i], exit_status);
	free(relay->groups);
	router_clear(&relay->router);
}

void relay_session_add_group(struct relay_session *relay, struct network *network,
			     const char *label, struct group_config config)
{
	struct link_table *table = &relay->links->table;

	config.limits.block_out_timeout_ns = relay->router.config.stall_timeout_ns;
	config.spares_deferred = !relay->router.config.should_evict_sole_branch;
	ARRAY_APPEND(relay->groups, relay->group_count,
		     group_session_create(table->engine, network, label, config, &table->config,
					  relay->owner));
}

enum relay_state relay_session_poll(struct relay_session *relay, bool is_interrupted)
{
	const struct link_table *table = &relay->links->table;
	struct transport *links = &relay->links->transport;

	if (relay->shutdown_deadline_ns == NEVER) {
		if (!is_interrupted && !table->has_lost_stdin &&
		    table->connector->handover_state != HANDOVER_ENDED &&
		    table->engine->transfers.error_count == 0)
			return RELAY_RUNNING;
		relay->shutdown_deadline_ns = task_get_time(relay->owner) + SHUTDOWN_TIMEOUT_NS;
		router_stop(&relay->router);
		links->interrupt(links);
	}
	bool is_done = links->is_done(links);

	for (size_t i = 0; i < relay->group_count; i++) {
		relay->groups[i]->shut_down(relay->groups[i]);
		is_done &= relay->groups[i]->is_done(relay->groups[i]);
	}
	return is_done || task_poll_deadline(relay->owner, relay->shutdown_deadline_ns)
		       ? RELAY_STOPPED
		       : RELAY_STOPPING;
}
