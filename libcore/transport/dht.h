/* An OpenDHT node, as the `struct dht_port` of discovery. */
#pragma once

#include "net/address.h"
#include "os/event_loop.h"
#include "route/dht_cache.h"

struct dht_config {
	uint16_t port;
	struct key key; /* selects the DHT network */
	const struct address *bootstraps;
	size_t bootstrap_count;
	struct dht_cache *cache; /* receives the values that are found */
};

/* What the pointers in `config` refer to must outlive the node. */
[[nodiscard]] struct dht_port *dht_open(struct event_loop *loop, const struct dht_config *config,
					struct error **error);

/* Every watch must have been cancelled. */
void dht_close(struct dht_port *port);
