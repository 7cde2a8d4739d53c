/* A link as a port of the switch: decides which outgoing pipes the peer can take, and opens them.
 */
#pragma once

#include "link/stream.h"

struct link_port {
	struct port base;
	struct stream_table *table;
	bool is_closed; /* set by the link when it has sent BYE */
};

void link_port_init(struct link_port *port, struct stream_table *table);

/* Applies the result of a handshake, and attaches `port` to the switch unless it is attached. */
void link_port_attach(struct link_port *port);

/* Whether the link has an outgoing direction, and has not closed it. */
bool link_port_can_send(const struct link_port *port);
