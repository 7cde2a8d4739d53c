#include "route/router_state.h"

#include "base/memory.h"
#include "base/tree.h"

/* A reply whose reverse path has been evicted is offered to every relay and group. */
constexpr size_t MAX_REVERSE_PATHS = 4096;
/* The first-arrival paths of one pipe form a tree, but those of several pipes can form a loop. */
constexpr uint64_t REVERSE_PATH_HOLD_DOWN_NS = 10 * SECOND;

struct reverse_path {
	struct lru_entry lru;
	struct id origin;
	uint64_t neighbour_number;
	uint64_t updated_ns;
};

static const struct lru_map_type reverse_path_type = { LRU_MAP_KEY(struct reverse_path, origin),
						       .destroy_item = free,
						       .max_count = MAX_REVERSE_PATHS };

static int compare_numbers(const struct neighbour *a, const struct neighbour *b)
{
	return COMPARE(a->number, b->number);
}

static int compare_nodes(const struct neighbour *a, const struct neighbour *b)
{
	int order = id_compare(&a->node.id, &b->node.id);

	return order ? order : compare_numbers(b, a);
}

TREE_GENERATE(neighbour_tree, neighbour, number_entry, compare_numbers)
TREE_GENERATE(node_tree, neighbour, id_entry, compare_nodes)

void router_init_state(struct router *router)
{
	*router = (struct router){ .route_generation = 1 };
	lru_map_init(&router->reverse_paths, &reverse_path_type);
	TAILQ_INIT(&router->update_peers);
	TAILQ_INIT(&router->forwarded_pipes);
	TAILQ_INIT(&router->joinable_pipes);
}

void router_index_neighbour(struct neighbour *neighbour)
{
	RB_INSERT(neighbour_tree, &neighbour->router->neighbours, neighbour);
}

void router_unindex_neighbour(struct neighbour *neighbour)
{
	RB_REMOVE(neighbour_tree, &neighbour->router->neighbours, neighbour);
}

void router_index_node(struct neighbour *neighbour)
{
	RB_INSERT(node_tree, &neighbour->router->nodes, neighbour);
}

bool router_unindex_node(struct neighbour *neighbour)
{
	struct node_tree *nodes = &neighbour->router->nodes;

	return RB_FIND(node_tree, nodes, neighbour) && RB_REMOVE(node_tree, nodes, neighbour);
}

struct neighbour *router_find_neighbour(struct router *router, uint64_t number)
{
	return RB_FIND(neighbour_tree, &router->neighbours,
		       &(struct neighbour){ .number = number });
}

struct neighbour *router_find_node(struct router *router, const struct id *id)
{
	struct neighbour key = { .node.id = *id, .number = UINT64_MAX };
	struct neighbour *found = RB_NFIND(node_tree, &router->nodes, &key);

	return found && id_is_equal(&found->node.id, id) ? found : nullptr;
}

struct neighbour *router_get_next_neighbour(struct router *router, struct neighbour *previous)
{
	return TREE_GET_NEXT(neighbour_tree, &router->neighbours, previous);
}

bool router_has_claimed_id(const struct neighbour *neighbour, const struct id *id)
{
	return neighbour->principal && neighbour->kind == NEIGHBOUR_SUBSCRIBER &&
	       id_is_equal(&neighbour->claimed_id, id) &&
	       router_find_node(neighbour->router, &neighbour->node.id) == neighbour;
}

void router_schedule_reroute(struct neighbour *neighbour, enum reroute_scope scope)
{
	struct router *router = neighbour->router;

	neighbour->route_generation = router->route_generation;
	router->reroute_scope = MAX(router->reroute_scope, scope);
	task_wake(&router->task);
}

void router_fail_neighbour(struct neighbour *neighbour, const char *format, ...)
{
	if (!neighbour->error)
		neighbour->error = TEXT_FORMAT_VARARGS(format);
	task_wake(neighbour->owner);
}

void router_learn_reverse_path(const struct neighbour *ingress, const struct id *origin)
{
	struct lru_map *paths = &ingress->router->reverse_paths;
	struct reverse_path *path = lru_map_find(paths, origin);
	uint64_t now_ns = task_get_time(&ingress->task);

	if (!path) {
		path = NEW(struct reverse_path);
		path->origin = *origin;
		lru_map_insert(paths, &path->lru);
	} else if (path->neighbour_number != ingress->number &&
		   now_ns < path->updated_ns + REVERSE_PATH_HOLD_DOWN_NS) {
		return;
	}
	path->neighbour_number = ingress->number;
	path->updated_ns = now_ns;
	lru_map_touch(&path->lru);
}

struct neighbour *router_find_reverse_path(struct router *router, const struct id *origin)
{
	const struct reverse_path *path = lru_map_find(&router->reverse_paths, origin);

	return path ? router_find_neighbour(router, path->neighbour_number) : nullptr;
}
