/*
 * The path-vector routing table: for each subscription, the neighbours that announced it, and their
 * paths.
 *
 * A path that contains this relay is a loop. A loop is never the best route, so a subscription with
 * no subscriber is eventually withdrawn everywhere. But it shows that the neighbour has a second
 * route, which may lead to more subscribers, so pipes for all subscribers are offered along loops
 * too.
 */
#pragma once

#include "route/subscription_filter.h"

struct neighbour;

struct route {
	struct route_destination *destination;
	struct route_set *set;
	RB_ENTRY(route) set_entry;
	TAILQ_ENTRY(route) destination_entry;
	struct relay_path path;
	bool is_loop;
};

/* The routes through one neighbour. Set `neighbour`, and zero-initialize the rest. */
struct route_set {
	struct neighbour *neighbour;
	RB_HEAD(route_tree, route) routes;
	size_t count;
	struct subscription_filter filter; /* cleared by routing_table_remove_set() */
	bool is_suspended;
};

/* What this relay advertises for a destination, to every neighbour but `sole_next_hop`. */
struct advertisement {
	const struct neighbour *sole_next_hop; /* for split horizon; never dereferenced */
	struct relay_path path;                /* starts with this relay; empty if unreachable */
};

struct route_destination {
	struct subscription subscription;
	RB_ENTRY(route_destination) tree_entry;
	struct pattern_entry pattern_entry; /* of a SUBSCRIPTION_PATTERN */
	TAILQ_ENTRY(route_destination) changed_entry;
	TAILQ_HEAD(, route) routes;
	struct advertisement advertisement;
	bool has_changed;
};

struct routing_table {
	struct id local_id;
	RB_HEAD(destination_tree, route_destination) destinations;
	struct pattern_set patterns;
	TAILQ_HEAD(, route_destination) changed_destinations;
	size_t destination_count;
};

typedef void route_change_handler(struct routing_table *table,
				  const struct route_destination *destination,
				  const struct advertisement *old_advertisement);

void routing_table_init(struct routing_table *table, const struct id *local_id);

/* Every set must have been removed. */
void routing_table_clear(struct routing_table *table);

/* Copies `subscription` and `path`. A route in `set` to the same subscription is replaced. */
void routing_table_add_route(struct routing_table *table, struct route_set *set,
			     const struct subscription *subscription,
			     const struct relay_path *path);
void routing_table_remove_route(struct routing_table *table, struct route_set *set,
				const struct subscription *subscription);
void routing_table_remove_set(struct routing_table *table, struct route_set *set);

/* The routes of a suspended set are kept, but never selected as the best. */
void routing_table_suspend_set(struct routing_table *table, struct route_set *set,
			       bool is_suspended);

/* Updates the advertisement of each changed destination, and calls `on_change` unless nullptr. */
void routing_table_publish_changes(struct routing_table *table, route_change_handler *on_change);

bool advertisement_should_export(const struct advertisement *advertisement,
				 const struct neighbour *neighbour);
bool advertisement_has_same_path(const struct advertisement *a, const struct advertisement *b);

/*
 * Returns the shortest loop-free route not through `excluded`, or nullptr. Ties go to the oldest.
 * Unless `name` is nullptr, the filter of the route's set must match it.
 */
const struct route *routing_table_select_best_route(const struct route_destination *destination,
						    const struct neighbour *excluded,
						    const char *name);

/* Returns nullptr if no neighbour has announced `subscription`. */
struct route_destination *routing_table_find_destination(struct routing_table *table,
							 const struct subscription *subscription);

/*
 * Iterate over all destinations, or over those that match `name`. Each returns the one after
 * `previous`, the first if that is nullptr, or nullptr at the end.
 */
struct route_destination *routing_table_get_next(struct routing_table *table,
						 struct route_destination *previous);
struct route_destination *routing_table_get_next_match(struct routing_table *table,
						       const char *name,
						       struct route_destination *previous);
