/* The UDP sockets of a group member. They outlast an outage or the removal of the interface. */
#pragma once

#include "group/group.h"
#include "net/group_address.h"
#include "transport/transport_context.h"

struct multicast_io_config {
	struct group_address group_address; /* if it is not resolved, its interface is waited for */
	struct group_config settings;       /* for group_session_create() */
	uint8_t ttl;
};

/*
 * Without `should_join`, only unicast datagrams are received. On failure, reports the error to the
 * transfer table and returns nullptr.
 */
[[nodiscard]] struct network *multicast_io_open(struct transport_context *context,
						const struct multicast_io_config *config,
						bool should_join);
