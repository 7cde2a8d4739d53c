/* The connector of the programs: sockets, the standard descriptors, and --via commands. */
#pragma once

#include "session/connector.h"
#include "transport/transport_context.h"

/*
 * `key` may be nullptr, and must outlive the connector. Without it, other local users are refused
 * unless `trusts_all_users`. The `authorized_keys` of `context` replace both for accepted
 * connections, and only one connector may use them.
 */
struct connector *os_connector_create(struct transport_context *context, const struct key *key,
				      bool trusts_all_users);
