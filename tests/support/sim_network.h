/*
 * A simulated network of relays, groups, senders and receivers, which run the real engines. Only
 * the connections, the UDP network, the DHT and the clocks are simulated.
 */
#pragma once

#include "support/host.h"
#include "support/sim_connection.h"
#include "support/sim_udp.h"

/* The settings may be changed at any time, and apply to what is created afterwards. */
struct sim_network {
	struct limits limits;
	uint64_t block_timeout_ns;   /* a relay's --block-timeout */
	uint64_t memory_limit_bytes; /* of each host */
	uint64_t cache_size;         /* of each member of a group */
	uint64_t latency_ns;
	uint64_t connection_rate; /* bytes per second, or 0 */
	struct sim_udp_path udp_path;
	const struct key *key; /* of the groups, or nullptr */
	bool has_discovery;

	/* Called when a pipe reaches a host's sinks. */
	void (*accept_pipe)(struct port *port, struct pipe *pipe);
	/* Called when a sender or a receiver exits with status 0. */
	void (*check_successful_exit)(struct host *host);
	/* Called after each run of a host. */
	void (*check_invariants)(struct sim_process *process);

	struct scheduler scheduler;
	struct random *random;
	struct sim_udp udp;
	struct host **hosts;
	size_t host_count;

	/* Private to the host_* files. */
	LIST_HEAD(, host_connection) connections;
	LIST_HEAD(, dht_watch) dht_watches;
	struct dht_value *dht_values;
	size_t dht_value_count;
};

void sim_network_init(struct sim_network *network, struct random *random);

/* Terminates and frees the hosts. */
void sim_network_clear(struct sim_network *network);

void sim_network_run_for(struct sim_network *network, uint64_t duration_ns);

/* The same, but returns early when `*pending_count` is 0. */
void sim_network_run_until_zero(struct sim_network *network, uint64_t duration_ns,
				const size_t *pending_count);

struct host *sim_network_add_host(struct sim_network *network, enum link_role role);

/* Returns the host whose index is the first number in `name`, or nullptr. */
struct host *sim_network_find_host(const struct sim_network *network, const char *name);

/* Adds a receiver of `pattern` with a link to `relay`. */
struct host *sim_network_add_subscriber(struct host *relay, const char *pattern);

/* Adds a receiver of `pattern` to the group on `segment`. */
struct host *sim_network_add_group_subscriber(struct sim_network *network, unsigned segment,
					      const char *pattern);
