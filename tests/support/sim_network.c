#include "support/sim_network.h"

#include "base/memory.h"
#include "support/host_internal.h"
#include "support/test.h"

/* Detects a livelock, in which the simulated clock would never advance. */
constexpr unsigned MAX_PASSES_PER_INSTANT = 100'000;

void sim_network_init(struct sim_network *network, struct random *random)
{
	*network = (struct sim_network){ .limits = limits_get_defaults(),
					 .block_timeout_ns = 30 * SECOND,
					 .memory_limit_bytes = 64 * MIB,
					 .cache_size = MIB,
					 .latency_ns = MILLISECOND,
					 .random = random,
					 .udp = { .scheduler = &network->scheduler,
						  .random = random } };
	scheduler_init(&network->scheduler, SECOND);
}

static void wake_hosts(struct sim_network *network)
{
	for (size_t i = 0; i < network->host_count; i++)
		sim_process_sync_and_wake(&network->hosts[i]->process);
}

void sim_network_run_until_zero(struct sim_network *network, uint64_t duration_ns,
				const size_t *pending_count)
{
	struct scheduler *scheduler = &network->scheduler;
	uint64_t end_ns = scheduler->now_ns + duration_ns, next_ns;
	unsigned pass_count = 0;

	wake_hosts(network);
	while (*pending_count > 0 && (next_ns = scheduler_get_deadline(scheduler)) <= end_ns) {
		pass_count = next_ns > scheduler->now_ns ? 0 : pass_count + 1;
		if (pass_count == MAX_PASSES_PER_INSTANT)
			fail_msg("livelock: tasks keep waking each other");
		scheduler_run_tasks(scheduler, MAX(next_ns, scheduler->now_ns));
	}
	if (*pending_count > 0)
		scheduler->now_ns = end_ns;
	wake_hosts(network);
}

void sim_network_run_for(struct sim_network *network, uint64_t duration_ns)
{
	sim_network_run_until_zero(network, duration_ns, &(size_t){ 1 });
}

struct host *sim_network_add_host(struct sim_network *network, enum link_role role)
{
	struct host *host = host_create(network, role, network->host_count);

	network->hosts =
		memory_reallocate(network->hosts, network->host_count + 1, sizeof(struct host *));
	return network->hosts[network->host_count++] = host;
}

struct host *sim_network_find_host(const struct sim_network *network, const char *name)
{
	size_t index = strtoul(strpbrk(name, "0123456789"), nullptr, 10);

	return index < network->host_count ? network->hosts[index] : nullptr;
}

struct host *sim_network_add_subscriber(struct host *relay, const char *pattern)
{
	struct host *subscriber = sim_network_add_host(relay->network, ROLE_RECEIVER);

	subscriber->subscription = pattern;
	host_dial_peer(subscriber, relay);
	return subscriber;
}

struct host *sim_network_add_group_subscriber(struct sim_network *network, unsigned segment,
					      const char *pattern)
{
	struct host *subscriber = sim_network_add_host(network, ROLE_RECEIVER);

	subscriber->subscription = pattern;
	host_join_group(subscriber, segment);
	return subscriber;
}

void sim_network_clear(struct sim_network *network)
{
	for (size_t i = 0; i < network->host_count; i++) {
		network->hosts[i]->log.write = nullptr;
		host_terminate(network->hosts[i]);
	}
	sim_network_run_for(network, HOUR);
	host_connections_clear(network);
	sim_udp_clear(&network->udp);
	for (size_t i = 0; i < network->host_count; i++)
		host_destroy(network->hosts[i]);
	free(network->hosts);
	free(network->dht_values);
}
