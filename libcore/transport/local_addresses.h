/* The addresses of a listener that discovery publishes to other relays. */
#pragma once

#include "net/address.h"
#include "route/dht_record.h"

/*
 * Appends those of a listener on `bound_address`, as many as fit. A wildcard address expands to the
 * interfaces that are up, or to loopback if there is no other.
 */
void local_addresses_add_listener(struct relay_addresses *addresses,
				  const struct socket_address *bound_address);
