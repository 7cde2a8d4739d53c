/* The router of a relay: forwards each pipe to the neighbours that lead to its subscribers. */
#pragma once

#include "route/router_state.h"

/* `node->name`, and the objects that `config` points to, must outlive the router. */
void router_init(struct router *router, struct scheduler *scheduler, const struct node *node,
		 const struct tee_config *config);

/* Every neighbour must have been removed. */
void router_clear(struct router *router);

/* Drains every neighbour, and fails the open pipes except those that only await results. */
void router_stop(struct router *router);

/* Incoming pipes stay pending on the neighbour's switch until router_identify_neighbour(). */
struct neighbour *router_add_neighbour(struct router *router, const char *label,
				       struct task *owner);

/* Attaches a group's `port`. A group may have any subscriber, so it is offered every pipe. */
struct neighbour *router_add_group(struct router *router, const char *label, struct port *port);

/*
 * Records the peer of a link after the handshake. If the same subscriber or relay is already
 * connected, one of the two links fails or is drained.
 */
void router_identify_neighbour(struct neighbour *neighbour, enum neighbour_kind kind,
			       const struct node *node, bool is_outbound);

/* A neighbour is offered no pipes while its link is suspended. */
void router_set_suspended(struct neighbour *neighbour, bool is_suspended);

/* Withdraws the routes through `neighbour`, and sets `is_draining`. `reason` is static. */
void router_drain_neighbour(struct neighbour *neighbour, const char *reason);

/* Frees `neighbour`. The port of its link or group must have been detached. */
void router_remove_neighbour(struct neighbour *neighbour);

/* Implements `discovery_ops.send_seek`: asks `intermediary` to connect to `relay`. */
void router_send_seek(struct router *router, const struct id *intermediary, const struct id *relay);
