/* The sockets of a fan-out's agent: its listener, and its connections to other agents. */
#pragma once

#include "fanout/agent_system.h"
#include "transport/connection_io.h"

/* The owner sets `connections.context`, and zeroes the rest. */
struct agent_listener {
	struct connection_io_set connections;
	struct listener *listener;
	struct key key;
};

/*
 * As `listen` of struct agent_system. `ssh_connection` is the value of SSH_CONNECTION, or nullptr.
 * The address that it names comes first, and those of the other interfaces follow: behind a jump
 * host or a tunnel, the first need not be one that other hosts can reach.
 */
[[nodiscard]] struct error *agent_listener_open(struct agent_listener *listener,
						const struct key *key, const char *ssh_connection,
						struct task *owner,
						struct agent_addresses *addresses);

/* Returns a connection, or nullptr if none is waiting. */
[[nodiscard]] struct connection *agent_listener_accept(struct agent_listener *listener);

/* Also closes the accepted connections. The listener need not be open. */
void agent_listener_close(struct agent_listener *listener);

/* As `create_dialer` of struct agent_system. */
[[nodiscard]] struct dialer *agent_dialer_create(struct transport_context *context,
						 const struct tcp_address *address,
						 const struct key *key, struct task *owner);
