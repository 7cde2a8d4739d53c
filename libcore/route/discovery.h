/*
 * Discovery: finds through the DHT the relays that have subscribers of a name, and connects to
 * them: name -> subscribers -> relays -> addresses. If no address is reachable, it asks an
 * intermediary relay to connect.
 *
 * A record never creates a route; only the announcements of the connected relay do. So a stale
 * record costs only a connection attempt.
 */
#pragma once

#include "route/dht_cache.h"

/* The actions that discovery requests. No function may call back into it. */
struct discovery_ops {
	/* Completes with discovery_update_link() or discovery_handle_connect_failure(). */
	void (*connect_relay)(struct discovery_ops *ops, const struct id *relay_id,
			      const struct tcp_address *address);
	/* Asks the connected relay `intermediary` to call discovery_seek_relay() for `relay_id`. */
	void (*send_seek)(struct discovery_ops *ops, const struct id *intermediary,
			  const struct id *relay_id);
};

enum relay_link_state {
	RELAY_LINK_NONE,
	RELAY_LINK_ESTABLISHED,
	RELAY_LINK_SYNCHRONIZED, /* and its initial routes have arrived */
};

struct discovery {
	struct dht_cache dht_cache;
	struct discovery_ops *ops;
	struct task task;
	struct task *client_task;
	struct relay_addresses local_addresses;
	struct lru_map relays;
};

/* `client_task` is woken whenever a lookup may have progressed. */
void discovery_init(struct discovery *discovery, const struct dht_cache_config *config,
		    struct discovery_ops *ops, struct task *client_task);
void discovery_clear(struct discovery *discovery);

/* Publishes the addresses on which this relay listens. */
void discovery_set_addresses(struct discovery *discovery, const struct tcp_address *addresses,
			     size_t address_count);

/* Publishes a local `subscriber` of `name`, or withdraws the record if that is nullptr. */
void discovery_update_name(struct discovery *discovery, const char *name,
			   const struct id *subscriber);
void discovery_update_subscriber(struct discovery *discovery, const struct id *subscriber,
				 bool is_linked);
void discovery_update_link(struct discovery *discovery, const struct id *relay_id,
			   enum relay_link_state link_state);
void discovery_handle_connect_failure(struct discovery *discovery, const struct id *relay_id);

/*
 * Each advances a lookup, and returns whether it has settled for now. To continue the lookup, call
 * it about once a second, and whenever `client_task` is woken.
 */
bool discovery_resolve_name(struct discovery *discovery, const char *name);
bool discovery_resolve_subscriber(struct discovery *discovery, const struct id *subscriber);

/* Tries for a few seconds to connect to `relay_id`, for a neighbour that cannot reach it. */
void discovery_seek_relay(struct discovery *discovery, const struct id *relay_id);
