/* The TCP connections between simulated hosts, and their faults. */
#include "support/host_internal.h"

#include "base/memory.h"

constexpr uint64_t CONNECTION_WINDOW_BYTES = 256 * KIB;

struct host_connection {
	LIST_ENTRY(host_connection) entry;
	struct sim_connection *sim;
	struct host *client, *server;
};

static bool can_reach(const struct host *from, const struct host *to)
{
	return to->connector.is_listening && from->partition == to->partition &&
	       !(from->index < 64 && to->blocked_host_mask >> from->index & 1);
}

struct connection *host_connect(struct sim_connector *connector, const struct dialer *dialer,
				struct id resume_id, struct error **error)
{
	struct host *from = CONTAINER_OF(connector, struct host, connector);
	struct sim_network *network = from->network;
	struct host *to = sim_network_find_host(network, dialer->label);

	if (!to)
		return nullptr; /* the attempt never completes */
	while (to->successor)
		to = to->successor;
	if (!can_reach(from, to)) {
		*error = error_create(ERROR_SYSTEM, "connection refused");
		return nullptr;
	}
	struct host_connection *connection = NEW(struct host_connection);
	struct sim_connection_config config = {
		.ends = { { .mode = CONNECTION_INITIATOR,
			    .resume_link_id = resume_id,
			    .is_subflow = dialer->is_for_subflow,
			    .log = &from->log },
			  { .mode = CONNECTION_RESPONDER, .log = &to->log } },
		.processes = { &from->process, &to->process },
		.delay_ns = random_get_between(network->random, network->latency_ns / 2,
					       network->latency_ns),
		.rate = network->connection_rate,
		.window_bytes = CONNECTION_WINDOW_BYTES,
		.full_write_probability = 0.9,
		.disconnect_after_bytes = NEVER,
	};

	sim_process_sync_and_wake(&to->process);
	*connection = (struct host_connection){
		.sim = sim_connection_create(&network->scheduler, network->random, &config),
		.client = from,
		.server = to,
	};
	LIST_INSERT_HEAD(&network->connections, connection, entry);
	connection_authenticate(connection->sim->ends[1].connection, from->principal);
	sim_connector_accept(&to->connector, connection->sim->ends[1].connection, ORIGIN_LISTENER);
	return connection->sim->ends[0].connection;
}

static bool has_endpoint(const struct host_connection *connection, const struct host *host)
{
	return connection->client == host || connection->server == host;
}

void host_disconnect_all(struct host *host, enum disconnect_mode disconnect_mode,
			 size_t max_delay_bytes)
{
	struct host_connection *connection;

	LIST_FOREACH (connection, &host->network->connections, entry) {
		struct sim_connection *sim = connection->sim;

		if (!has_endpoint(connection, host) ||
		    sim->transmitted_bytes >= sim->config.disconnect_after_bytes)
			continue;
		sim->config.disconnect_mode = disconnect_mode;
		if (max_delay_bytes > 0)
			sim->config.disconnect_after_bytes =
				sim->transmitted_bytes +
				random_get_size(host->network->random, max_delay_bytes);
		else
			sim_connection_disconnect(sim);
	}
}

void host_set_partition(struct host *host, unsigned partition)
{
	struct host_connection *connection;

	host->partition = partition;
	LIST_FOREACH (connection, &host->network->connections, entry)
		if (has_endpoint(connection, host))
			sim_connection_set_partitioned(connection->sim,
						       connection->client->partition !=
							       connection->server->partition);
}

uint64_t host_get_traffic_bytes(const struct host *host)
{
	const struct host_connection *connection;
	uint64_t bytes = 0;

	LIST_FOREACH (connection, &host->network->connections, entry)
		bytes += has_endpoint(connection, host) ? connection->sim->transmitted_bytes : 0;
	return bytes;
}

void host_connections_clear(struct sim_network *network)
{
	struct host_connection *connection, *next;

	LIST_FOREACH_SAFE (connection, &network->connections, entry, next) {
		sim_connection_destroy(connection->sim);
		free(connection);
	}
}
