#include "support/host_internal.h"

#include <stdio.h>

#include "base/memory.h"
#include "os/spool.h"
#include "support/sim_batch.h"
#include "support/test_principal.h"

static void write_log(struct log *log, const char *line)
{
	const struct host *host = CONTAINER_OF(log, struct host, log);

	fprintf(stderr, "%10.4f %s: %s\n", (double)host->network->scheduler.now_ns / SECOND,
		host->engine.node.name, line);
}

static struct host *get_host(struct filter_session *session)
{
	return CONTAINER_OF(session, struct host, session);
}

static bool are_sources_done(struct filter_session *session)
{
	return !get_host(session)->has_more_sources && get_host(session)->open_source_count == 0;
}

static void stop_sources(struct filter_session *session, const char *reason)
{
	struct host *host = get_host(session);

	host->has_more_sources = false;
	task_wake(&host->task);
	if (host->batch)
		sim_batch_stop(host->batch, reason);
}

static void interrupt_sinks(struct filter_session *session)
{
	delivery_set_interrupt(&get_host(session)->deliveries);
}

static void abort_connections(struct filter_session *session, const char *reason)
{
	sim_transfer_abort_connections(get_host(session), reason);
	delivery_set_interrupt_connections(&get_host(session)->deliveries);
}

static bool has_open_endpoints(struct filter_session *session)
{
	return get_host(session)->open_source_count > 0 || !LIST_EMPTY(&get_host(session)->sinks);
}

/* Does for a host what cli/filter.c does for a program. */
static void start_filter(struct host *host, bool is_in_group)
{
	static const struct filter_endpoint_ops ops = { are_sources_done, stop_sources,
							interrupt_sinks, abort_connections,
							has_open_endpoints };
	struct engine_context *engine = &host->engine;
	struct subscription_set *subscriptions = &host->subscriptions;
	bool is_sender = host->role == ROLE_SENDER;
	bool has_reverse_sinks = is_sender && host->subscription;

	subscription_set_init(
		subscriptions, engine,
		&(struct subscription_config){ &host->subscription, host->subscription != nullptr,
					       .is_group_subscriber = is_in_group,
					       .is_replies_only = is_sender && !has_reverse_sinks,
					       .is_connections_only = has_reverse_sinks,
					       .is_persistent = host->is_persistent });
	subscriptions->port.accept = host->network->accept_pipe;
	sim_batch_check_manifests(host);
	filter_session_init(&host->session, engine, is_sender ? nullptr : subscriptions,
			    &host->task);
	host->session.ops = &ops;
	host->session.is_in_group = is_in_group;
	host->session.has_reverse_sources = host->has_reverse_sources;
	host->session.reverse_subscriptions = has_reverse_sinks ? subscriptions : nullptr;
	host->deliveries = (struct delivery_set){ engine, .spool = spool_create(nullptr, 0, GIB) };
	if (is_sender)
		durable_sender_init(&host->durable_sender, engine, host->deliveries.spool);
	host->source_port.manifest_mode = MANIFESTS_ORIGINATED;
	host->source_port.is_endpoint = true;
	switch_attach_port(&engine->pipe_switch, &subscriptions->port);
	switch_attach_port(&engine->pipe_switch, &host->source_port);
}

static struct transport_config get_transport_config(const struct host *host)
{
	return (struct transport_config){
		.role = host->role,
		.is_persistent = host->is_persistent,
		.patterns = &host->subscription,
		.pattern_count = host->subscription != nullptr,
		.allows_compression = true,
		.pipe_count = host->pipe_count,
		.forwarding = { host->forwarding_checksum,
				host->role == ROLE_SENDER ? host->subscription : nullptr },
		.needs_two_way = host->has_reverse_sources,
		.resume_timeout_ns = host->resume_timeout_ns
	};
}

static void add_link(struct host *host, enum link_spec_kind kind, const struct host *server)
{
	struct connector *connector = &host->connector.connector;
	struct transport_config config = get_transport_config(host);

	if (!connector->manager) {
		start_filter(host, false);
		host->session.transport =
			&link_manager_create(&host->engine, sim_connector_reset(&host->connector),
					     &config, &host->task)
				 ->transport;
	}
	link_manager_add_link(connector->manager,
			      &(struct link_spec){ kind, server->engine.node.name });
}

void host_set_name(struct host *host, const char *name)
{
	free((char *)host->engine.node.name);
	host->engine.node.name = text_copy(name);
}

void host_set_rights(struct host *host, const char *rights)
{
	host->principal = test_principal_create(host->engine.node.name, rights);
}

void host_dial_peer(struct host *from, struct host *to)
{
	if (to->role == ROLE_RECEIVER && to->is_alive && !to->is_stopping)
		add_link(to, LINK_LISTEN, to);
	ARRAY_APPEND(from->peers, from->peer_count, to);
	add_link(from, LINK_CONNECT, to);
}

void host_join_group(struct host *host, unsigned segment)
{
	struct sim_network *network = host->network;
	struct sim_udp_socket *socket = host->sockets[segment] =
		sim_udp_create_socket(&network->udp, &network->udp_path, &host->process);
	struct transport_config transport_config = get_transport_config(host);
	struct group_config config = group_get_default_config();

	socket->segment = segment;
	socket->partition = &host->partition;
	socket->delay_ns = network->latency_ns / 2;
	socket->is_unicast_only = host->role == ROLE_SENDER;
	config.key = network->key;
	config.limits = network->limits;
	config.limits.block_out_timeout_ns = network->block_timeout_ns;
	config.cache_size = network->cache_size;
	config.first_block = (uint32_t)random_get_u64(network->random);
	if (host->role == ROLE_RELAY) {
		relay_session_add_group(&host->relay, &socket->network, "group", config);
	} else {
		start_filter(host, true);
		host->session.transport =
			group_session_create(&host->engine, &socket->network, "group", config,
					     &transport_config, &host->task);
	}
}

static void start_relay(struct host *host)
{
	struct relay_config config = { .tee.stall_timeout_ns = host->network->block_timeout_ns,
				       .allows_compression = true };

	relay_session_init(&host->relay, &host->engine, sim_connector_reset(&host->connector),
			   config, &host->task);
	add_link(host, LINK_LISTEN, host);
	if (host->network->has_discovery)
		host_start_discovery(host);
}

/* After SIGKILL, this makes the remaining tasks finish and free their memory. */
static void terminate_filter(struct host *host)
{
	static const char reason[] = "the host has terminated";

	while (!LIST_EMPTY(&host->sinks))
		sim_sink_kill(&LIST_FIRST(&host->sinks)->sim);
	host->session.transport->destroy(host->session.transport, host->exit_status);
	stop_sources(&host->session, reason);
	switch_close(&host->engine.pipe_switch, reason);
	manifest_table_close(&host->session.manifests, reason);
}

void host_terminate(struct host *host)
{
	if (!host->is_alive)
		return;
	host->is_alive = host->is_stopping = false;
	sim_process_set_state(&host->process, SIM_PROCESS_RUNNING);
	if (host->role == ROLE_RELAY) {
		relay_session_clear(&host->relay, EXIT_SUCCESS);
		if (host->relay.router.discovery)
			discovery_clear(&host->discovery);
	} else {
		terminate_filter(host);
	}
	task_cancel(&host->task);
}

static bool poll_filter_exit(struct host *host)
{
	if (host->is_stopping)
		filter_session_interrupt(&host->session);
	if (!filter_session_update(&host->session))
		return false;
	filter_session_finish(&host->session);
	host->exit_status = transfer_table_get_exit_status(&host->engine.transfers);
	if (host->exit_status != EXIT_SUCCESS)
		return true;
	host->network->check_successful_exit(host);
	if (host->role == ROLE_RECEIVER && !host->is_persistent)
		sim_batch_assert_none_partial(host);
	return true;
}

static void run_host_task(struct task *task)
{
	struct host *host = CONTAINER_OF(task, struct host, task);

	if (!host->is_alive)
		return;
	if (host->role == ROLE_RELAY
		    ? relay_session_poll(&host->relay, host->is_stopping) == RELAY_STOPPED
		    : poll_filter_exit(host)) {
		log_event(&host->log, "exits with status %d", host->exit_status);
		host_terminate(host);
	}
}

struct host *host_create(struct sim_network *network, enum link_role role, size_t index)
{
	static const char *const role_names[] = { "sender", "receiver", "relay", "observer" };
	struct host *host = NEW(struct host);

	*host = (struct host){
		.network = network,
		.index = index,
		.role = role,
		.engine = { .scheduler = &host->process.scheduler,
			    .log = &host->log,
			    .node = { random_get_id(network->random),
				      text_format("%s%zu", role_names[role], index) },
			    .limits = network->limits,
			    .memory.max_bytes = network->memory_limit_bytes },
		.connector = { .random = network->random, .connect = host_connect },
		.log = getenv("VPIPE_SEED") ? (struct log){ LOG_LEVEL_EVENT, write_log }
					    : (struct log){},
		.is_alive = true,
		.is_persistent = role == ROLE_RECEIVER,
		.exit_status = STATUS_NONE,
		.has_more_sources = true,
	};
	sim_process_init(&host->process, &network->scheduler);
	host->process.check_invariants = network->check_invariants;
	engine_context_init(&host->engine);
	task_init(&host->task, &host->process.scheduler, run_host_task);
	if (role == ROLE_RELAY)
		start_relay(host);
	return host;
}

void host_destroy(struct host *host)
{
	if (host->role != ROLE_RELAY) {
		switch_detach_port(&host->source_port);
		durable_sender_clear(&host->durable_sender);
		subscription_set_clear(&host->subscriptions);
		filter_session_clear(&host->session);
		spool_destroy(host->deliveries.spool);
	}
	switch_clear(&host->engine.pipe_switch);
	sim_process_clear(&host->process);
	free((char *)host->engine.node.name);
	principal_release(host->principal);
	free(host->peers);
	free(host->batch);
	free(host);
}

void host_kill(struct host *host, enum disconnect_mode disconnect_mode)
{
	if (!host->is_alive)
		return;
	log_event(&host->log, "killed");
	host_disconnect_all(host, disconnect_mode, 0);
	for (size_t i = 0; i < MAX_HOST_SEGMENTS; i++)
		if (host->sockets[i])
			host->sockets[i]->is_disconnected = true;
	host_terminate(host);
}

void host_stop(struct host *host)
{
	host->is_stopping = host->is_alive;
	task_wake(&host->task);
}

void host_restart(struct host *host, bool should_keep_id)
{
	log_event(&host->log, "restarts");
	if (!should_keep_id)
		host->engine.node.id = random_get_id(host->network->random);
	host->is_alive = true;
	start_relay(host);
	for (size_t i = 0; i < host->peer_count; i++)
		add_link(host, LINK_CONNECT, host->peers[i]);
	for (unsigned segment = 0; segment < MAX_HOST_SEGMENTS; segment++)
		if (host->sockets[segment])
			host_join_group(host, segment);
}

struct host *host_restart_receiver(struct host *host)
{
	struct host *successor = host->successor =
		sim_network_add_host(host->network, ROLE_RECEIVER);

	successor->predecessor = host;
	successor->subscription = host->subscription;
	successor->forwarding_checksum = host->forwarding_checksum;
	successor->has_reverse_sources = host->has_reverse_sources;
	successor->is_persistent = host->is_persistent;
	successor->sink_config = host->sink_config;
	add_link(successor, LINK_LISTEN, successor);
	return successor;
}

size_t host_count_links(const struct host *host)
{
	const struct link_session *session;
	size_t count = 0;

	LIST_FOREACH (session, &host->connector.connector.manager->table.sessions, entry)
		count += session->link && link_get_state(session->link) == LINK_UP;
	return count;
}

struct port *host_get_link_port(const struct host *host)
{
	return link_get_port(LIST_FIRST(&host->connector.connector.manager->table.sessions)->link);
}
