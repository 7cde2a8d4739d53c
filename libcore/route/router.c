#include "route/router.h"

#include "base/memory.h"
#include "route/forwarded_pipe.h"
#include "route/relay_status.h"
#include "route/route_exchange.h"

/* Route changes within this interval are advertised together. */
constexpr uint64_t MIN_ADVERTISEMENT_INTERVAL_NS = 2 * MILLISECOND;
/* Longer than an offer takes to traverse a ring of relays. */
constexpr uint64_t DEDUP_HOLD_DOWN_NS = 5 * SECOND;
/* Open at once from one sender or subscriber: half of a link's limit. */
constexpr size_t MAX_PIPES_PER_CLIENT = 1 << 16;

constexpr char STOP_REASON[] = "a relay on the path was stopped";
constexpr char REPLACED_REASON[] = "replaced by another link to the same relay";

static void router_run_task(struct task *task)
{
	struct router *router = CONTAINER_OF(task, struct router, task);

	if (!task_poll_deadline(task, router->last_update_ns + MIN_ADVERTISEMENT_INTERVAL_NS))
		return;
	router->last_update_ns = task_get_time(task);
	route_exchange_send_updates(router);
	if (router->reroute_scope != REROUTE_NONE)
		forwarded_pipe_reroute_all(router);
	router->reroute_scope = REROUTE_NONE;
	router->route_generation++;
}

static void run_discovery_task(struct task *task)
{
	forwarded_pipe_discover_all(CONTAINER_OF(task, struct router, discovery_task));
}

void router_init(struct router *router, struct scheduler *scheduler, const struct node *node,
		 const struct tee_config *config)
{
	router_init_state(router);
	router->node = *node;
	router->config = *config;
	task_init(&router->task, scheduler, router_run_task);
	task_init(&router->discovery_task, scheduler, run_discovery_task);
	dedup_cache_init(&router->dedup_cache, scheduler, DEDUP_HOLD_DOWN_NS);
	router->dedup_cache.rejoin_policy = REJOIN_AT_ANY_OFFSET;
	routing_table_init(&router->table, &node->id);
	manifest_table_init(&router->manifests, scheduler);
	router->manifests.is_relay = true;
	group_subscriptions_init(&router->group_subscriptions, scheduler, config->log);
	router->group_subscriptions.on_change = route_exchange_publish_group_change;
}

static void destroy_forwarded_pipes(struct router *router, bool should_keep_closed)
{
	struct forwarded_pipe *forwarded, *next;

	TAILQ_FOREACH_SAFE (forwarded, &router->forwarded_pipes, router_entry, next)
		if (!should_keep_closed || forwarded->tee.state != TEE_CLOSED ||
		    forwarded->tee.reverse_input)
			forwarded_pipe_destroy(forwarded, STOP_REASON);
}

void router_stop(struct router *router)
{
	struct forwarded_pipe *forwarded;
	struct neighbour *neighbour = nullptr;

	TAILQ_FOREACH (forwarded, &router->forwarded_pipes, router_entry) {
		tee_drain_attempt(&forwarded->tee, STOP_REASON);
		tee_stop_passes(&forwarded->tee);
	}
	destroy_forwarded_pipes(router, true);
	manifest_table_close(&router->manifests, STOP_REASON);
	while ((neighbour = router_get_next_neighbour(router, neighbour)))
		router_drain_neighbour(neighbour, "the relay was stopped");
}

void router_clear(struct router *router)
{
	destroy_forwarded_pipes(router, false);
	manifest_table_clear(&router->manifests);
	task_cancel(&router->task);
	task_cancel(&router->discovery_task);
	dedup_cache_clear(&router->dedup_cache);
	routing_table_clear(&router->table);
	lru_map_clear(&router->reverse_paths);
	group_subscriptions_clear(&router->group_subscriptions);
}

static bool can_accept_pipe(struct port *port, const struct pipe_info *info)
{
	struct neighbour *neighbour = CONTAINER_OF(port, struct neighbour, port);

	/* A link's pipe waits here for subscribers; a group's is joined only if routable. */
	return neighbour->kind != NEIGHBOUR_GROUP || forwarded_pipe_is_routable(neighbour, info);
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct neighbour *neighbour = CONTAINER_OF(port, struct neighbour, port);
	struct error *error = name_validate(pipe->info->name);

	if (strcmp(pipe->info->name, ANNOUNCE_PIPE_NAME) == 0)
		route_exchange_accept_pipe(neighbour, pipe);
	else if (error || neighbour->error)
		pipe_reject(pipe, "%s", error ? error->message : neighbour->error);
	else if (id_is_nil(&pipe->info->uuid))
		pipe_reject(pipe, "pipe has no UUID");
	else
		forwarded_pipe_create(neighbour, pipe);
	free(error);
	if (neighbour->forwarded_count > MAX_PIPES_PER_CLIENT &&
	    neighbour->kind != NEIGHBOUR_RELAY && neighbour->kind != NEIGHBOUR_GROUP)
		router_fail_neighbour(neighbour, "peer has more than %zu pipes open",
				      MAX_PIPES_PER_CLIENT);
}

static void run_neighbour_task(struct task *task)
{
	struct neighbour *neighbour = CONTAINER_OF(task, struct neighbour, task);

	if (!route_exchange_process_input(neighbour))
		router_drain_neighbour(neighbour, "the peer has ended its announcements");
}

struct neighbour *router_add_neighbour(struct router *router, const char *label, struct task *owner)
{
	struct neighbour *neighbour = NEW(struct neighbour);

	neighbour->router = router;
	neighbour->number = ++router->last_number;
	neighbour->label = text_copy(label);
	neighbour->owner = owner;
	neighbour->port = (struct port){ .can_accept = can_accept_pipe, .accept = accept_pipe };
	neighbour->routes.neighbour = neighbour;
	task_init(&neighbour->task, router->task.scheduler, run_neighbour_task);
	switch_init(&neighbour->pipe_switch, router->task.scheduler);
	neighbour->pipe_switch.manifests = &router->manifests;
	router_index_neighbour(neighbour);
	return neighbour;
}

static void update_discovery(const struct neighbour *neighbour)
{
	struct router *router = neighbour->router;
	enum neighbour_kind kind = neighbour->kind;
	const struct id *id = &neighbour->node.id;
	const struct neighbour *newest = router_find_node(router, id);
	enum relay_link_state state = RELAY_LINK_NONE;

	if (newest && newest->kind == kind)
		state = newest->is_synchronized ? RELAY_LINK_SYNCHRONIZED : RELAY_LINK_ESTABLISHED;
	if (kind == NEIGHBOUR_SUBSCRIBER)
		route_exchange_publish_subscriber(router, id);
	if (kind == NEIGHBOUR_SUBSCRIBER && neighbour->principal)
		route_exchange_publish_subscriber(router, &neighbour->claimed_id);
	if (router->discovery && kind == NEIGHBOUR_RELAY)
		discovery_update_link(router->discovery, id, state);
}

/* Reverses the effect of router_identify_neighbour(), and removes the neighbour's routes. */
static void withdraw_routes(struct neighbour *neighbour)
{
	struct router *router = neighbour->router;

	if (router_unindex_node(neighbour))
		update_discovery(neighbour);
	route_exchange_stop_session(neighbour);
	routing_table_remove_set(&router->table, &neighbour->routes);
	task_wake(&router->task);
}

void router_set_suspended(struct neighbour *neighbour, bool is_suspended)
{
	struct forwarded_pipe *forwarded;

	if (is_suspended == neighbour->routes.is_suspended)
		return;
	TAILQ_FOREACH (forwarded, &neighbour->router->forwarded_pipes, router_entry)
		tee_set_suspended(&forwarded->tee, neighbour->number, is_suspended);
	routing_table_suspend_set(&neighbour->router->table, &neighbour->routes, is_suspended);
	router_schedule_reroute(neighbour, REROUTE_ALL);
}

void router_drain_neighbour(struct neighbour *neighbour, const char *reason)
{
	withdraw_routes(neighbour);
	if (!neighbour->is_draining)
		neighbour->drain_reason = reason;
	neighbour->is_draining = true;
	task_wake(neighbour->owner);
}

/*
 * Of two links between two relays, the one that the lower id initiated is kept. If one end
 * initiated both, the other end keeps the newer, since the older may lead to a process that has
 * died.
 */
static void resolve_link_collision(struct neighbour *older, struct neighbour *newer)
{
	bool should_keep_outbound = id_compare(&newer->router->node.id, &newer->node.id) < 0;

	if (!older || older->kind != newer->kind)
		return;
	if (newer->kind == NEIGHBOUR_RELAY && older->is_outbound != newer->is_outbound &&
	    !older->routes.is_suspended) {
		router_drain_neighbour(newer->is_outbound == should_keep_outbound ? older : newer,
				       REPLACED_REASON);
	} else if (newer->kind == NEIGHBOUR_RELAY &&
		   (!newer->is_outbound || older->routes.is_suspended)) {
		router_drain_neighbour(older, REPLACED_REASON);
	} else if (newer->kind == NEIGHBOUR_SUBSCRIBER) {
		router_fail_neighbour(older, "replaced by a newer link with the same --id");
		withdraw_routes(older);
	}
}

/*
 * A subscriber that was killed under --resume=forever would leave a suspended link for ever. If the
 * old one is alive after all, it loses nothing by starting a new link.
 */
static void close_replaced_subscribers(struct neighbour *newer)
{
	for (struct neighbour *older = nullptr;
	     (older = router_get_next_neighbour(newer->router, older));)
		if (older->routes.is_suspended && older->kind == NEIGHBOUR_SUBSCRIBER &&
		    strcmp(older->node.name, newer->node.name) == 0 &&
		    !forwarded_pipe_any_uses_neighbour(older))
			router_fail_neighbour(older, "replaced by a new subscriber with its name");
}

void router_identify_neighbour(struct neighbour *neighbour, enum neighbour_kind kind,
			       const struct node *node, bool is_outbound)
{
	struct router *router = neighbour->router;
	struct neighbour *older = router_find_node(router, &node->id);

	neighbour->kind = kind;
	neighbour->node = (struct node){ node->id, text_copy(node->name) };
	neighbour->is_outbound = is_outbound;
	if (id_is_equal(&node->id, &router->node.id)) {
		router_fail_neighbour(neighbour, "peer has the same id as this relay");
		return;
	}
	router_index_node(neighbour);
	resolve_link_collision(older, neighbour);
	if (kind == NEIGHBOUR_SUBSCRIBER)
		close_replaced_subscribers(neighbour);
	update_discovery(neighbour);
	switch_attach_port(&neighbour->pipe_switch, &neighbour->port);
	if (kind == NEIGHBOUR_RELAY && !neighbour->is_draining)
		route_exchange_start_session(neighbour);
	if (kind == NEIGHBOUR_OBSERVER)
		relay_status_send_json(neighbour);
	router_schedule_reroute(neighbour, REROUTE_ADDRESSED);
}

static void handle_subscription_report(struct subscription_observer *observer,
				       const struct holding_record *report)
{
	struct neighbour *group = CONTAINER_OF(observer, struct neighbour, subscription_observer);

	group_subscriptions_handle_report(&group->router->group_subscriptions, group->number,
					  report);
}

struct neighbour *router_add_group(struct router *router, const char *label, struct port *port)
{
	struct neighbour *neighbour = router_add_neighbour(router, label, nullptr);

	router->has_groups = true;
	neighbour->kind = NEIGHBOUR_GROUP;
	neighbour->group_port = port;
	neighbour->subscription_observer.on_report = handle_subscription_report;
	switch_attach_port(&neighbour->pipe_switch, &neighbour->port);
	switch_attach_port(&neighbour->pipe_switch, port);
	switch_enable_dedup(port, &router->dedup_cache);
	routing_table_add_route(&router->table, &neighbour->routes, &GROUP_SUBSCRIPTION,
				&(struct relay_path){});
	router_schedule_reroute(neighbour, REROUTE_ALL);
	return neighbour;
}

void router_remove_neighbour(struct neighbour *neighbour)
{
	withdraw_routes(neighbour);
	router_unindex_neighbour(neighbour);
	switch_detach_port(&neighbour->port);
	switch_clear(&neighbour->pipe_switch);
	task_cancel(&neighbour->task);
	principal_release(neighbour->principal);
	free((char *)neighbour->node.name);
	free(neighbour->label);
	free(neighbour->error);
	free(neighbour);
}

void router_send_seek(struct router *router, const struct id *intermediary, const struct id *relay)
{
	struct neighbour *neighbour = router_find_node(router, intermediary);
	struct announcement seek = { .type = ANNOUNCE_SEEK, .relay = *relay };

	if (neighbour && neighbour->tx_announcements)
		announcement_write_to_pipe(neighbour->tx_announcements, &seek);
}
