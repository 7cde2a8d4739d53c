#include "route/forwarded_pipe.h"

#include "base/memory.h"
#include "base/tree.h"
#include "route/route_exchange.h"

constexpr uint64_t RETRY_INTERVAL_NS = SECOND;

/* Selects among the neighbours that lead to a pipe's subscribers and have no branch of it. */
enum offer_trigger {
	TRIGGER_INITIAL,      /* all */
	TRIGGER_ROUTE_CHANGE, /* those that have just gained a route */
	TRIGGER_RETRY,        /* relays and groups: the route that they preferred may have failed */
	TRIGGER_REJOIN,       /* groups, which close a live pipe when its last receiver leaves */
};

static int compare_requests(const struct forwarded_pipe *a, const struct forwarded_pipe *b)
{
	return memcmp(&a->request_key, &b->request_key, sizeof(a->request_key));
}

TREE_GENERATE(request_tree, forwarded_pipe, request_entry, compare_requests)

static int compare_names(const struct forwarded_pipe *a, const struct forwarded_pipe *b)
{
	const struct pipe_info *a_info = a->tee.input->info, *b_info = b->tee.input->info;
	int order = strcmp(a_info->name, b_info->name);

	return order ? order : strcmp(a_info->origin.name, b_info->origin.name);
}

TREE_GENERATE(name_tree, forwarded_pipe, name_entry, compare_names)

/* Returns the destination of a reply, or the id that is given as the pipe's name; otherwise nil. */
static struct id get_addressee(const struct pipe_info *info)
{
	struct id id;

	return !pipe_info_is_addressed(info) && id_parse(info->name, &id) ? id
									  : info->destination_id;
}

/*
 * Returns the next hop of a pipe that has an addressee, or nullptr. A reply retraces its own
 * request: the pipes of one origin can take different routes, and a mix of those may lead nowhere.
 */
static struct neighbour *find_return_route(struct router *router, const struct pipe_info *info)
{
	struct id addressee = get_addressee(info);
	struct forwarded_pipe key;

	key.request_key.origin_id = info->destination_id;
	const struct forwarded_pipe *request =
		attribute_list_get_request_uuid(&info->attributes, &key.request_key.uuid)
			? RB_FIND(request_tree, &router->requests, &key)
			: nullptr;

	if (request && pipe_info_is_reply_to(info, request->tee.input->info))
		return router_find_neighbour(router, request->ingress_number);
	return router_find_reverse_path(router, &addressee);
}

static bool can_offer(const struct forwarded_pipe *forwarded, const struct neighbour *egress,
		      enum offer_trigger trigger)
{
	const struct router *router = forwarded->router;

	if (egress->number == forwarded->ingress_number ||
	    egress->offer_generation == router->offer_generation || !egress->port.owner ||
	    egress->is_draining || egress->error || egress->routes.is_suspended)
		return false;
	if (trigger == TRIGGER_REJOIN)
		return egress->kind == NEIGHBOUR_GROUP;
	if (trigger == TRIGGER_RETRY)
		return egress->kind == NEIGHBOUR_RELAY || egress->kind == NEIGHBOUR_GROUP;
	return trigger == TRIGGER_INITIAL || egress->route_generation == router->route_generation;
}

static enum branch_kind get_branch_kind(const struct neighbour *egress)
{
	if (egress->kind == NEIGHBOUR_RELAY)
		return BRANCH_RELAY;
	return egress->kind == NEIGHBOUR_GROUP ? BRANCH_GROUP : BRANCH_SUBSCRIBER;
}

static void offer_to_neighbour(struct forwarded_pipe *forwarded, struct neighbour *egress,
			       enum offer_trigger trigger)
{
	enum branch_kind kind = get_branch_kind(egress);

	if (!can_offer(forwarded, egress, trigger) ||
	    (kind == BRANCH_GROUP &&
	     (forwarded->tee.input->info->is_duplex || forwarded->tee.is_continuation)))
		return;
	egress->offer_generation = forwarded->router->offer_generation;
	egress->tx.pipe_count++;
	switch_offer_pipe(&egress->port, tee_add_branch(&forwarded->tee, egress->number, kind));
}

/*
 * Whether the previous relay offers the pipe directly to `egress`. An offer from here could arrive
 * first, and would lengthen the route. A retry makes it anyway, in case the direct link has failed.
 */
static bool is_detour(const struct neighbour *ingress, const struct neighbour *egress,
		      enum offer_trigger trigger)
{
	return ingress && trigger != TRIGGER_RETRY && egress->kind == NEIGHBOUR_RELAY &&
	       route_exchange_has_link(ingress, &egress->node.id);
}

static void offer_to_all_subscribers(struct forwarded_pipe *forwarded, enum offer_trigger trigger)
{
	struct routing_table *table = &forwarded->router->table;
	const struct neighbour *ingress =
		router_find_neighbour(forwarded->router, forwarded->ingress_number);
	const char *name = forwarded->tee.input->info->name;
	struct route_destination *destination = nullptr;
	const struct route *route;

	while ((destination = routing_table_get_next_match(table, name, destination)))
		TAILQ_FOREACH (route, &destination->routes, destination_entry)
			if (!is_detour(ingress, route->set->neighbour, trigger) &&
			    subscription_filter_matches(&route->set->filter, name))
				offer_to_neighbour(forwarded, route->set->neighbour, trigger);
}

static void offer_to_nearest(struct forwarded_pipe *forwarded, enum offer_trigger trigger)
{
	struct router *router = forwarded->router;
	const char *name = forwarded->tee.input->info->name;
	const struct neighbour *ingress = router_find_neighbour(router, forwarded->ingress_number);
	struct route_destination *destination = nullptr;
	const struct route *nearest = nullptr;

	while ((destination = routing_table_get_next_match(&router->table, name, destination))) {
		const struct route *route =
			routing_table_select_best_route(destination, ingress, name);

		if (route && destination->subscription.kind != SUBSCRIPTION_GROUP &&
		    (!nearest || route->path.length < nearest->path.length))
			nearest = route;
	}
	/* An earlier offer is kept, since its join may be in flight. The first is selected. */
	if (nearest)
		offer_to_neighbour(forwarded, nearest->set->neighbour, trigger);
}

/* A pipe that is named by an id goes to each authenticated subscriber with that --id. */
static bool offer_to_claimants(struct forwarded_pipe *forwarded, enum offer_trigger trigger)
{
	const struct pipe_info *info = forwarded->tee.input->info;
	bool has_right = false;

	if (pipe_info_is_reply(info))
		return false;
	for (struct neighbour *egress = nullptr;
	     (egress = router_get_next_neighbour(forwarded->router, egress));) {
		if (!router_has_claimed_id(egress, &forwarded->tee.destination_id))
			continue;
		/* Without the right, the link rejects the offer and logs that. */
		offer_to_neighbour(forwarded, egress, trigger);
		has_right |= principal_has_right(egress->principal, RIGHT_RECEIVE, info->name);
	}
	return has_right;
}

/* Node ids are too numerous to announce. Without a reverse path, the offer is flooded. */
static void offer_to_addressee(struct forwarded_pipe *forwarded, enum offer_trigger trigger)
{
	struct router *router = forwarded->router;
	struct neighbour *egress = router_find_node(router, &forwarded->tee.destination_id);

	if (egress && egress->kind != NEIGHBOUR_RELAY) {
		offer_to_neighbour(forwarded, egress, trigger);
		return;
	}
	if (offer_to_claimants(forwarded, trigger) || forwarded->tee.join_count > 0)
		return;
	egress = find_return_route(router, forwarded->tee.input->info);
	if (egress && trigger != TRIGGER_RETRY && egress->number != forwarded->ingress_number &&
	    !egress->is_draining) {
		offer_to_neighbour(forwarded, egress, trigger);
		return;
	}
	for (egress = nullptr; (egress = router_get_next_neighbour(router, egress));)
		if (egress->kind == NEIGHBOUR_RELAY || egress->kind == NEIGHBOUR_GROUP)
			offer_to_neighbour(forwarded, egress, trigger);
}

static void make_offers(struct forwarded_pipe *forwarded, enum offer_trigger trigger)
{
	struct router *router = forwarded->router;
	const struct tee_branch *branch;

	router->offer_generation++;
	TAILQ_FOREACH (branch, &forwarded->tee.branches, entry) {
		struct neighbour *neighbour = router_find_neighbour(router, branch->route_id);

		if (neighbour)
			neighbour->offer_generation = router->offer_generation;
	}
	/* A route can be wider than its subscription (route/subscription_filter.h). */
	bool has_nearest_declined = trigger == TRIGGER_RETRY && forwarded->tee.is_all_queried;

	if (!id_is_nil(&forwarded->tee.destination_id))
		offer_to_addressee(forwarded, trigger);
	else if (forwarded->tee.input->info->is_duplex && !has_nearest_declined)
		offer_to_nearest(forwarded, trigger);
	else
		offer_to_all_subscribers(forwarded, trigger);
}

static void discover_subscribers(struct forwarded_pipe *forwarded)
{
	struct discovery *discovery = forwarded->router->discovery;
	struct tee *tee = &forwarded->tee;
	bool is_settled = id_is_nil(&tee->destination_id)
				  ? discovery_resolve_name(discovery, tee->input->info->name)
				  : discovery_resolve_subscriber(discovery, &tee->destination_id);

	if (tee->expects_branches && is_settled) {
		make_offers(forwarded, TRIGGER_ROUTE_CHANGE);
		tee->expects_branches = false;
		task_wake(&forwarded->task);
	}
}

static void retry_offers(struct forwarded_pipe *forwarded)
{
	bool is_in_join_phase = forwarded->tee.state == TEE_JOINING;

	if ((!is_in_join_phase && !forwarded->uses_discovery && !forwarded->router->has_groups) ||
	    !task_poll_deadline(&forwarded->task, forwarded->next_retry_ns))
		return;
	forwarded->next_retry_ns = task_get_time(&forwarded->task) + RETRY_INTERVAL_NS;
	task_wake_at(&forwarded->task, forwarded->next_retry_ns);
	if (forwarded->uses_discovery)
		discover_subscribers(forwarded);
	make_offers(forwarded, is_in_join_phase ? TRIGGER_RETRY : TRIGGER_REJOIN);
}

static void add_traffic(struct forwarded_pipe *forwarded, uint64_t neighbour_number,
			uint64_t rx_bytes, uint64_t tx_bytes)
{
	struct neighbour *neighbour = router_find_neighbour(forwarded->router, neighbour_number);

	if (neighbour) {
		neighbour->rx.byte_count += rx_bytes;
		neighbour->tx.byte_count += tx_bytes;
	}
}

static void count_traffic(struct forwarded_pipe *forwarded)
{
	const struct tee *tee = &forwarded->tee;
	uint64_t forward_bytes = tee->forward_bytes - forwarded->counted_bytes;
	uint64_t reverse_bytes = tee->reverse_bytes - forwarded->counted_reverse_bytes;
	const struct tee_branch *branch;

	if (forward_bytes == 0 && reverse_bytes == 0)
		return;
	forwarded->counted_bytes += forward_bytes;
	forwarded->counted_reverse_bytes += reverse_bytes;
	add_traffic(forwarded, forwarded->ingress_number, forward_bytes, reverse_bytes);
	TAILQ_FOREACH (branch, &tee->branches, entry)
		if (branch->state == BRANCH_ACTIVE && !branch->pipe->passes.is_idle)
			add_traffic(forwarded, branch->route_id, reverse_bytes, forward_bytes);
}

static void mark_unjoinable(struct forwarded_pipe *forwarded)
{
	if (forwarded->is_joinable)
		TAILQ_REMOVE(&forwarded->router->joinable_pipes, forwarded, joinable_entry);
	forwarded->is_joinable = false;
}

static void remove_from_name_index(struct forwarded_pipe *forwarded)
{
	if (forwarded->is_indexed)
		RB_REMOVE(name_tree, &forwarded->router->pipes_by_name, forwarded);
	forwarded->is_indexed = false;
}

/* Makes `forwarded` the latest byte pipe of its name and origin, and wakes the previous one. */
static void add_to_name_index(struct forwarded_pipe *forwarded)
{
	struct name_tree *tree = &forwarded->router->pipes_by_name;
	const struct pipe_info *info = forwarded->tee.input->info;

	if (info->kind != PIPE_BYTES || info->is_duplex)
		return;
	struct forwarded_pipe *previous = RB_INSERT(name_tree, tree, forwarded);

	if (previous) {
		remove_from_name_index(previous);
		task_wake(&previous->task);
		RB_INSERT(name_tree, tree, forwarded);
	}
	forwarded->is_indexed = true;
}

/* A subscriber cannot see that the link of a pipe is suspended, so its sink would stay locked. */
static void cancel_if_superseded(struct forwarded_pipe *forwarded)
{
	struct pipe *pipe = forwarded->tee.input;

	if (!pipe->is_suspended)
		return;
	const struct forwarded_pipe *latest =
		RB_FIND(name_tree, &forwarded->router->pipes_by_name, forwarded);

	if (latest && pipe_is_superseded_by(pipe, latest->tee.input))
		pipe_cancel(pipe, "%s", PIPE_SUPERSEDED);
}

static void forwarded_pipe_run_task(struct task *task)
{
	struct forwarded_pipe *forwarded = CONTAINER_OF(task, struct forwarded_pipe, task);

	cancel_if_superseded(forwarded);
	tee_run_task(&forwarded->tee);
	count_traffic(forwarded);
	if (forwarded->tee.state == TEE_DONE) {
		forwarded_pipe_destroy(forwarded, "sender disconnected");
	} else if (tee_is_open(&forwarded->tee)) {
		retry_offers(forwarded);
	} else if (forwarded->is_joinable) {
		mark_unjoinable(forwarded);
		/* Pipes may be numerous, so the retry timer is freed. The tee resets its own. */
		task_cancel(task);
		task_wake(task);
	}
}

/* A pipe from another relay follows the routes that attracted it, and a reply its reverse path. */
static bool should_use_discovery(const struct neighbour *ingress, const struct pipe_info *info)
{
	return ingress->router->discovery && ingress->kind != NEIGHBOUR_RELAY &&
	       !pipe_info_is_addressed(info);
}

bool forwarded_pipe_is_routable(struct neighbour *ingress, const struct pipe_info *info)
{
	struct router *router = ingress->router;
	struct id addressee = get_addressee(info);
	struct route_destination *destination = nullptr;
	const struct route *route;

	if (!id_is_nil(&addressee))
		return find_return_route(router, info) != ingress;
	while ((destination =
			routing_table_get_next_match(&router->table, info->name, destination)))
		TAILQ_FOREACH (route, &destination->routes, destination_entry)
			if (route->set->neighbour != ingress &&
			    subscription_filter_matches(&route->set->filter, info->name))
				return true;
	return should_use_discovery(ingress, info);
}

void forwarded_pipe_create(struct neighbour *ingress, struct pipe *pipe)
{
	struct router *router = ingress->router;
	struct forwarded_pipe *forwarded = NEW(struct forwarded_pipe);
	struct id addressee = get_addressee(pipe->info);

	forwarded->router = router;
	forwarded->ingress_number = ingress->number;
	forwarded->next_retry_ns = task_get_time(&router->task) + RETRY_INTERVAL_NS;
	forwarded->is_joinable = true;
	forwarded->uses_discovery = should_use_discovery(ingress, pipe->info);
	ingress->rx.pipe_count++;
	ingress->forwarded_count++;
	task_init(&forwarded->task, router->task.scheduler, forwarded_pipe_run_task);
	tee_init(&forwarded->tee, &router->config, &forwarded->task, pipe, &addressee);
	TAILQ_INSERT_TAIL(&router->forwarded_pipes, forwarded, router_entry);
	TAILQ_INSERT_TAIL(&router->joinable_pipes, forwarded, joinable_entry);
	add_to_name_index(forwarded);
	if (pipe->info->accepts_replies) {
		forwarded->request_key = pipe_info_get_key(pipe->info);
		forwarded->is_request = !RB_INSERT(request_tree, &router->requests, forwarded);
		router_learn_reverse_path(ingress, &pipe->info->origin.id);
	}
	make_offers(forwarded, TRIGGER_INITIAL);
	forwarded->tee.expects_branches = forwarded->uses_discovery;
	if (forwarded->uses_discovery)
		discover_subscribers(forwarded);
}

void forwarded_pipe_destroy(struct forwarded_pipe *forwarded, const char *reason)
{
	struct neighbour *ingress =
		router_find_neighbour(forwarded->router, forwarded->ingress_number);

	if (ingress)
		ingress->forwarded_count--;
	if (forwarded->is_request)
		RB_REMOVE(request_tree, &forwarded->router->requests, forwarded);
	remove_from_name_index(forwarded);
	mark_unjoinable(forwarded);
	tee_clear(&forwarded->tee, reason);
	task_cancel(&forwarded->task);
	TAILQ_REMOVE(&forwarded->router->forwarded_pipes, forwarded, router_entry);
	free(forwarded);
}

void forwarded_pipe_reroute_all(struct router *router)
{
	struct forwarded_pipe *forwarded;

	TAILQ_FOREACH (forwarded, &router->joinable_pipes, joinable_entry)
		if (router->reroute_scope == REROUTE_ALL ||
		    !id_is_nil(&forwarded->tee.destination_id))
			make_offers(forwarded, TRIGGER_ROUTE_CHANGE);
}

void forwarded_pipe_discover_all(struct router *router)
{
	struct forwarded_pipe *forwarded;

	TAILQ_FOREACH (forwarded, &router->joinable_pipes, joinable_entry)
		if (forwarded->uses_discovery)
			discover_subscribers(forwarded);
}

bool forwarded_pipe_any_uses_neighbour(const struct neighbour *neighbour)
{
	const struct forwarded_pipe *forwarded;
	const struct tee_branch *branch;

	TAILQ_FOREACH (forwarded, &neighbour->router->forwarded_pipes, router_entry)
		TAILQ_FOREACH (branch, &forwarded->tee.branches, entry)
			if (branch->route_id == neighbour->number)
				return true;
	return neighbour->forwarded_count > 0;
}
