#include "support/topology.h"

void topology_add_chain(struct sim_network *network, struct host **relays, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		relays[i] = sim_network_add_host(network, ROLE_RELAY);
		if (i > 0)
			host_dial_peer(relays[i], relays[i - 1]);
	}
}

size_t topology_add_random_mesh(struct sim_network *network, struct host **relays, size_t max_count)
{
	struct random *random = network->random;
	size_t count = random_get_between(random, 1, max_count);

	for (size_t i = 0; i < count; i++) {
		relays[i] = sim_network_add_host(network, ROLE_RELAY);
		if (i > 0)
			host_dial_peer(relays[i], relays[random_get_below(random, i)]);
	}
	for (size_t extra_link_count = random_get_below(random, count); extra_link_count > 0;
	     extra_link_count--) {
		size_t from_index = random_get_below(random, count);
		size_t to_index = random_get_below(random, count);

		if (from_index != to_index)
			host_dial_peer(relays[from_index], relays[to_index]);
	}
	return count;
}
