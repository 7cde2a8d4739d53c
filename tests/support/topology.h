/* Relay topologies for a simulated network. Both functions store the new hosts in `relays`. */
#pragma once

#include "support/sim_network.h"

void topology_add_chain(struct sim_network *network, struct host **relays, size_t count);

/* Adds a random tree of up to `max_count` relays, and fewer extra links. Returns the relay count.
 */
size_t topology_add_random_mesh(struct sim_network *network, struct host **relays,
				size_t max_count);
