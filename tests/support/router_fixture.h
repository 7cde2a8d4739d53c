/* A router with one neighbour, on a scheduler of its own. */
#pragma once

#include "route/router.h"

struct router_fixture {
	struct scheduler scheduler; /* starts at SECOND */
	struct router router;
	struct neighbour *neighbour;
	struct node peer; /* the neighbour's node */

	/* Private. */
	struct node local_node;
	struct budget budget;
	struct log log;
	struct task owner;
};

void router_fixture_init(struct router_fixture *fixture, enum neighbour_kind kind);

/* Removes the neighbour, and clears the router. */
void router_fixture_clear(struct router_fixture *fixture);
