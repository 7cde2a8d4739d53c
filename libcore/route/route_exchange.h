/*
 * The path-vector protocol of a relay: enters received announcements in the routing table, and
 * advertises the table to neighbouring relays and to discovery.
 */
#pragma once

#include "route/router_state.h"

/* Advertises the whole table to a neighbouring relay, and from then on its changes. */
void route_exchange_start_session(struct neighbour *neighbour);

/* Becomes the consumer of the announcement pipe of `neighbour`, or detaches from it. */
void route_exchange_accept_pipe(struct neighbour *neighbour, struct pipe *pipe);

/*
 * Handles queued announcements. Returns false if the neighbour is a relay whose announcements have
 * ended, as when it drains the link or the link fails. The caller must then drain it.
 */
[[nodiscard]] bool route_exchange_process_input(struct neighbour *neighbour);

/* Closes the announcement pipes of both directions. */
void route_exchange_stop_session(struct neighbour *neighbour);

/* Advertises the changes to the table since the last call. */
void route_exchange_send_updates(struct router *router);

/* Tells discovery, if enabled, whether a link or a group has the subscriber `id`. */
void route_exchange_publish_subscriber(struct router *router, const struct id *id);

/* Implements `on_change` of the router's `group_subscriptions`. */
void route_exchange_publish_group_change(struct group_subscriptions *table,
					 const struct group_subscription *changed);

/* Whether `neighbour` has announced that it offers its pipes directly to `relay`. */
bool route_exchange_has_link(const struct neighbour *neighbour, const struct id *relay);
