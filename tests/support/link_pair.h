/* A sender and a receiver, each with a link manager, joined by successive simulated connections. */
#pragma once

#include "support/link_fixture.h"
#include "support/sim_connection.h"
#include "support/sim_connector.h"

constexpr size_t MAX_PAIR_TRANSFERS = 64;
constexpr size_t MAX_PAIR_CONNECTIONS = 256;

struct link_pair_side {
	struct engine_context engine;
	struct link_manager *manager; /* nullptr until the pair first runs */

	/* Private. */
	struct link_pair *pair;
	struct sim_connector connector;
	struct port port;
};

struct link_pair {
	/* The configuration, which may be changed until the pair first runs. */
	struct sim_connection_config connection_config;
	uint64_t resume_timeout_ns;
	bool is_one_way;
	const struct key *key; /* of a one-way link only, since the simulation has no TLS */
	bool is_receiver_client;
	/* The first `disconnect_count` connections break, at up to `max_disconnect_offset` bytes.
	 */
	unsigned disconnect_count;
	size_t max_disconnect_offset;
	size_t max_connection_count; /* as -P */
	/* Adjusts the configuration of each new connection, or is nullptr. */
	void (*configure_connection)(struct link_pair *pair, struct sim_connection_config *config);
	struct link_pair_side sender, receiver;

	struct link_transfer transfers[MAX_PAIR_TRANSFERS];
	size_t transfer_count;
	struct sim_connection *connections[MAX_PAIR_CONNECTIONS];
	size_t connection_count;
	uint64_t peak_memory_bytes; /* charged to the receiver's budget */

	struct scheduler scheduler;
	struct random *random;
	struct task task;
	struct delivery_set deliveries; /* of the receiver */
	struct log log;
};

struct link_pair *link_pair_create(struct random *random);
void link_pair_destroy(struct link_pair *pair);

/* Starts a pipe of about `size` bytes, configured as `prototype`. */
struct link_transfer *link_pair_add_transfer(struct link_pair *pair,
					     const struct link_transfer *prototype, size_t size);

/* Runs until no task is left, or for `duration_ns`. Returns whether no task is left. */
bool link_pair_run_until_idle(struct link_pair *pair, uint64_t duration_ns);

/* Asserts that every transfer has succeeded, and that the link has closed without a failure. */
void link_pair_assert_all_complete(const struct link_pair *pair);

/* Returns the link of `side`, or nullptr if it has none or that has closed. */
struct link *link_pair_get_link(const struct link_pair_side *side);

/* Passes `connection` to the server side, as its listener would. */
void link_pair_accept_connection(struct link_pair *pair, struct connection *connection);

/* The receiver, which must be the server, loses power and is restarted. */
void link_pair_restart_receiver(struct link_pair *pair);
