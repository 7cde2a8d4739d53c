/* A simulated DHT, whose values never expire, for the discovery of each relay. */
#include "support/host_internal.h"

#include <string.h>

#include "base/memory.h"

constexpr uint64_t EPOCH_NS = 1'000'000 * HOUR;

struct dht_value {
	struct dht_key key;
	size_t size;
	uint8_t data[MAX_DHT_RECORD_SIZE];
};

struct dht_watch {
	LIST_ENTRY(dht_watch) entry;
	struct task task;
	struct host *host;
	struct dht_key key;
	size_t next_value_index;
};

static struct host *get_host(struct dht_port *port)
{
	return CONTAINER_OF(port, struct host, dht);
}

static void deliver_values(struct task *task)
{
	struct dht_watch *watch = CONTAINER_OF(task, struct dht_watch, task);
	struct sim_network *network = watch->host->network;

	for (; watch->next_value_index < network->dht_value_count; watch->next_value_index++) {
		const struct dht_value *value = &network->dht_values[watch->next_value_index];

		if (memcmp(&value->key, &watch->key, sizeof(value->key)) == 0)
			dht_cache_handle_value(&watch->host->discovery.dht_cache, value->data,
					       value->size);
	}
}

static void schedule_delivery(struct dht_watch *watch)
{
	const struct sim_network *network = watch->host->network;

	sim_process_wake_task_at(&watch->host->process, &watch->task,
				 network->scheduler.now_ns + 4 * network->latency_ns);
}

static void put_value(struct dht_port *port, const struct dht_key *key, const uint8_t *data,
		      size_t size)
{
	struct sim_network *network = get_host(port)->network;
	struct dht_watch *watch;

	if (powerof2(network->dht_value_count))
		network->dht_values =
			memory_reallocate(network->dht_values, 2 * network->dht_value_count + 1,
					  sizeof(*network->dht_values));
	struct dht_value *value = &network->dht_values[network->dht_value_count++];

	value->key = *key;
	value->size = size;
	memcpy(value->data, data, size);
	LIST_FOREACH (watch, &network->dht_watches, entry)
		if (memcmp(key, &watch->key, sizeof(*key)) == 0)
			schedule_delivery(watch);
}

static struct dht_watch *start_watch(struct dht_port *port, const struct dht_key *key)
{
	struct dht_watch *watch = NEW(struct dht_watch);

	*watch = (struct dht_watch){ .host = get_host(port), .key = *key };
	task_init(&watch->task, &watch->host->process.scheduler, deliver_values);
	LIST_INSERT_HEAD(&watch->host->network->dht_watches, watch, entry);
	schedule_delivery(watch);
	return watch;
}

static void cancel_watch(struct dht_port *, struct dht_watch *watch)
{
	LIST_REMOVE(watch, entry);
	task_cancel(&watch->task);
	free(watch);
}

static uint64_t get_wall_clock_ns(struct dht_port *port)
{
	return EPOCH_NS + get_host(port)->network->scheduler.now_ns +
	       (uint64_t)get_host(port)->wall_clock_error_ns;
}

/* A host's port number is its index. The address that is listed first never responds. */
void host_start_discovery(struct host *host)
{
	struct tcp_address addresses[] = { { .port = UINT16_MAX },
					   { .port = (uint16_t)host->index } };

	host->dht = (struct dht_port){ put_value, start_watch, cancel_watch, get_wall_clock_ns };
	discovery_init(
		&host->discovery,
		&(struct dht_cache_config){ .port = &host->dht,
					    .log = &host->log,
					    .local_id = host->engine.node.id,
					    .instance_id = random_get_id(host->network->random) },
		&host->relay.discovery_ops, &host->relay.router.discovery_task);
	host->relay.router.discovery = &host->discovery;
	discovery_set_addresses(&host->discovery, addresses, COUNT_OF(addresses));
}
