/* Binds a link to a neighbour of the router, and propagates the state of each to the other. */
#pragma once

#include "link/link.h"
#include "route/router.h"

struct peering {
	struct link *link;
	struct neighbour *neighbour;
	bool is_initiator;
};

/* Creates the link and its neighbour. `owner` must call peering_sync_state() whenever it runs. */
void peering_init(struct peering *peering, struct router *router, const struct link_config *config,
		  struct task *owner);

void peering_sync_state(struct peering *peering);

/*
 * If the peer is a subscriber whose key has been revoked, fails it with STATUS_DENIED in each
 * attempt (pipe/attempt.h) that its node may no longer receive. Call it before the link is closed.
 */
void peering_report_revocation(struct peering *peering);

/* Destroys the link, and removes the neighbour. */
void peering_clear(struct peering *peering);
