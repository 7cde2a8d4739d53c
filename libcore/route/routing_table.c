#include "route/routing_table.h"

#include "base/memory.h"
#include "base/tree.h"

static int compare_destinations(const struct route_destination *a,
				const struct route_destination *b)
{
	return subscription_compare(&a->subscription, &b->subscription);
}

static int compare_routes(const struct route *a, const struct route *b)
{
	return compare_destinations(a->destination, b->destination);
}

TREE_GENERATE(destination_tree, route_destination, tree_entry, compare_destinations)
TREE_GENERATE(route_tree, route, set_entry, compare_routes)

void routing_table_init(struct routing_table *table, const struct id *local_id)
{
	*table = (struct routing_table){ .local_id = *local_id };
	TAILQ_INIT(&table->changed_destinations);
}

void routing_table_clear(struct routing_table *table)
{
	routing_table_publish_changes(table, nullptr);
}

/* Returns a copy of `path`, preceded by `prepended_id` unless that is nullptr. */
static struct relay_path copy_path(const struct id *prepended_id, const struct relay_path *path)
{
	struct id *relays = memory_allocate_zeroed(path->length + 1, sizeof(*relays));
	size_t length = 0;

	if (prepended_id)
		relays[length++] = *prepended_id;
	for (size_t i = 0; i < path->length; i++)
		relays[length++] = path->relays[i];
	return (struct relay_path){ relays, length };
}

static void free_path(struct relay_path *path)
{
	free((struct id *)path->relays);
}

struct route_destination *routing_table_find_destination(struct routing_table *table,
							 const struct subscription *subscription)
{
	return RB_FIND(destination_tree, &table->destinations,
		       &(struct route_destination){ .subscription = *subscription });
}

static struct route *find_route(struct route_set *set, const struct subscription *subscription)
{
	struct route_destination destination = { .subscription = *subscription };

	return RB_FIND(route_tree, &set->routes, &(struct route){ .destination = &destination });
}

static void mark_changed(struct routing_table *table, struct route_destination *destination)
{
	if (!destination->has_changed)
		TAILQ_INSERT_TAIL(&table->changed_destinations, destination, changed_entry);
	destination->has_changed = true;
}

static struct route_destination *find_or_create_destination(struct routing_table *table,
							    const struct subscription *subscription)
{
	struct route_destination *destination = routing_table_find_destination(table, subscription);

	if (destination)
		return destination;
	destination = NEW(struct route_destination);
	destination->subscription =
		(struct subscription){ subscription->kind, text_copy(subscription->text) };
	TAILQ_INIT(&destination->routes);
	RB_INSERT(destination_tree, &table->destinations, destination);
	if (subscription->kind == SUBSCRIPTION_PATTERN)
		pattern_set_add(&table->patterns, &destination->pattern_entry,
				destination->subscription.text);
	table->destination_count++;
	return destination;
}

static void destroy_destination(struct routing_table *table, struct route_destination *destination)
{
	RB_REMOVE(destination_tree, &table->destinations, destination);
	if (destination->subscription.kind == SUBSCRIPTION_PATTERN)
		pattern_set_remove(&table->patterns, &destination->pattern_entry);
	table->destination_count--;
	free((char *)destination->subscription.text);
	free(destination);
}

void routing_table_add_route(struct routing_table *table, struct route_set *set,
			     const struct subscription *subscription, const struct relay_path *path)
{
	struct route *route = find_route(set, subscription);

	if (!route) {
		route = NEW(struct route);
		route->destination = find_or_create_destination(table, subscription);
		route->set = set;
		TAILQ_INSERT_TAIL(&route->destination->routes, route, destination_entry);
		RB_INSERT(route_tree, &set->routes, route);
		set->count++;
	}
	free_path(&route->path);
	route->path = copy_path(nullptr, path);
	route->is_loop = path->length == MAX_RELAY_PATH_LENGTH ||
			 relay_path_has_relay(path, &table->local_id);
	mark_changed(table, route->destination);
}

static void remove_route(struct routing_table *table, struct route *route)
{
	mark_changed(table, route->destination);
	TAILQ_REMOVE(&route->destination->routes, route, destination_entry);
	RB_REMOVE(route_tree, &route->set->routes, route);
	route->set->count--;
	free_path(&route->path);
	free(route);
}

void routing_table_remove_route(struct routing_table *table, struct route_set *set,
				const struct subscription *subscription)
{
	struct route *route = find_route(set, subscription);

	if (route)
		remove_route(table, route);
}

void routing_table_remove_set(struct routing_table *table, struct route_set *set)
{
	struct route *route, *next;

	RB_FOREACH_SAFE (route, route_tree, &set->routes, next) {
		if (route->destination->advertisement.sole_next_hop == set->neighbour)
			route->destination->advertisement.sole_next_hop = nullptr;
		remove_route(table, route);
	}
	subscription_filter_clear(&set->filter);
}

void routing_table_suspend_set(struct routing_table *table, struct route_set *set,
			       bool is_suspended)
{
	struct route *route;

	set->is_suspended = is_suspended;
	RB_FOREACH (route, route_tree, &set->routes)
		mark_changed(table, route->destination);
}

const struct route *routing_table_select_best_route(const struct route_destination *destination,
						    const struct neighbour *excluded,
						    const char *name)
{
	const struct route *route, *best = nullptr;

	TAILQ_FOREACH (route, &destination->routes, destination_entry) {
		if (route->is_loop || route->set->is_suspended ||
		    route->set->neighbour == excluded ||
		    (name && !subscription_filter_matches(&route->set->filter, name)))
			continue;
		if (route->path.length == 0)
			return route;
		if (!best || route->path.length < best->path.length)
			best = route;
	}
	return best;
}

static struct advertisement make_advertisement(const struct routing_table *table,
					       const struct route_destination *destination)
{
	const struct route *best = routing_table_select_best_route(destination, nullptr, nullptr);

	if (!best)
		return (struct advertisement){};
	bool is_only_route = !TAILQ_NEXT(TAILQ_FIRST(&destination->routes), destination_entry);

	return (struct advertisement){ is_only_route ? best->set->neighbour : nullptr,
				       copy_path(&table->local_id, &best->path) };
}

void routing_table_publish_changes(struct routing_table *table, route_change_handler *on_change)
{
	struct route_destination *destination, *next;

	TAILQ_FOREACH_SAFE (destination, &table->changed_destinations, changed_entry, next) {
		struct advertisement old_advertisement = destination->advertisement;

		destination->has_changed = false;
		destination->advertisement = make_advertisement(table, destination);
		if (on_change)
			on_change(table, destination, &old_advertisement);
		free_path(&old_advertisement.path);
		if (TAILQ_EMPTY(&destination->routes))
			destroy_destination(table, destination);
	}
	TAILQ_INIT(&table->changed_destinations);
}

bool advertisement_should_export(const struct advertisement *advertisement,
				 const struct neighbour *neighbour)
{
	return advertisement->path.length > 0 && advertisement->sole_next_hop != neighbour;
}

bool advertisement_has_same_path(const struct advertisement *a, const struct advertisement *b)
{
	return a->path.length > 0 && a->path.length == b->path.length &&
	       memcmp(a->path.relays, b->path.relays, a->path.length * sizeof(struct id)) == 0;
}

struct route_destination *routing_table_get_next(struct routing_table *table,
						 struct route_destination *previous)
{
	return TREE_GET_NEXT(destination_tree, &table->destinations, previous);
}

struct route_destination *routing_table_get_next_match(struct routing_table *table,
						       const char *name,
						       struct route_destination *previous)
{
	/* The order is the exact name, the patterns, and then the groups. */
	if (previous && previous->subscription.kind == SUBSCRIPTION_GROUP)
		return nullptr;
	struct subscription exact = { SUBSCRIPTION_NAME, name };
	struct route_destination *match =
		previous ? nullptr : routing_table_find_destination(table, &exact);

	if (match)
		return match;
	bool follows_pattern = previous && previous->subscription.kind == SUBSCRIPTION_PATTERN;
	struct pattern_entry *entry = pattern_set_next_match(
		&table->patterns, name, follows_pattern ? &previous->pattern_entry : nullptr);

	return entry ? CONTAINER_OF(entry, struct route_destination, pattern_entry)
		     : routing_table_find_destination(table, &GROUP_SUBSCRIPTION);
}
