/* An agent's system interface. cli/fanout_agent_main.c implements it, and tests simulate it. */
#pragma once

#include "fanout/control.h"
#include "pipe/port.h"
#include "session/connector.h"

struct agent_system {
	/*
	 * Opens a port for connections that prove `key`, and stores its addresses. `owner` is woken
	 * when `accept` may return one.
	 */
	struct error *(*listen)(struct agent_system *system, const struct key *key,
				struct task *owner, struct agent_addresses *addresses);
	/* Returns a CONNECTION_RESPONDER, or nullptr. */
	struct connection *(*accept)(struct agent_system *system);
	/* Copies `key`. Destroying the dialer also closes its connection. */
	struct dialer *(*create_dialer)(struct agent_system *system,
					const struct tcp_address *address, const struct key *key,
					struct task *owner);
	/* Gives `input` a consumer. The command's output is offered as replies through `port`. */
	void (*start_command)(struct agent_system *system, struct pipe *input, struct port *port);
	/* Terminates the command, even after its end of file. `input` then loses its consumer. */
	void (*kill_command)(struct agent_system *system);
};
