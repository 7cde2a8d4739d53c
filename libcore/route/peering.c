#include "route/peering.h"

#include "base/memory.h"
#include "route/forwarded_pipe.h"

void peering_init(struct peering *peering, struct router *router, const struct link_config *config,
		  struct task *owner)
{
	struct link_config relay_config = *config;

	peering->neighbour = router_add_neighbour(router, config->label, owner);
	peering->is_initiator = config->is_initiator;
	relay_config.pipe_switch = &peering->neighbour->pipe_switch;
	relay_config.label = peering->neighbour->label;
	relay_config.node = router->node;
	relay_config.role = ROLE_RELAY;
	peering->link = link_create(&relay_config, owner);
	switch_enable_dedup(link_get_port(peering->link), &router->dedup_cache);
}

void peering_sync_state(struct peering *peering)
{
	static const enum neighbour_kind kinds[] = { [ROLE_SENDER] = NEIGHBOUR_SENDER,
						     [ROLE_RECEIVER] = NEIGHBOUR_SUBSCRIBER,
						     [ROLE_RELAY] = NEIGHBOUR_RELAY,
						     [ROLE_OBSERVER] = NEIGHBOUR_OBSERVER };
	struct neighbour *neighbour = peering->neighbour;
	const struct hello *peer = link_get_peer(peering->link);
	enum link_state state = link_get_state(peering->link);

	if (state == LINK_STARTING || state == LINK_CLOSED)
		return;
	/* A sender with connect: operands subscribes to their patterns. */
	enum neighbour_kind kind =
		peer->role == ROLE_SENDER && forwarding_has_patterns(&peer->forwarding)
			? NEIGHBOUR_SUBSCRIBER
			: kinds[peer->role];

	if (neighbour->kind == NEIGHBOUR_UNKNOWN) {
		neighbour->principal = principal_retain(link_get_port(peering->link)->principal);
		neighbour->claimed_id = peer->claimed_id;
		router_identify_neighbour(neighbour, kind, &peer->node, peering->is_initiator);
	}
	router_set_suspended(neighbour, state == LINK_SUSPENDED);
	if (neighbour->error)
		link_refuse(peering->link, neighbour->error);
	else if (neighbour->is_draining && state == LINK_SUSPENDED)
		link_fail(peering->link, "%s", neighbour->drain_reason);
	else if (neighbour->is_draining)
		link_shut_down(peering->link);
}

static bool is_subscribed(const struct neighbour *neighbour, const char *name)
{
	struct routing_table *table = &neighbour->router->table;
	struct route_destination *destination = nullptr;
	const struct route *route;

	while ((destination = routing_table_get_next_match(table, name, destination)))
		TAILQ_FOREACH (route, &destination->routes, destination_entry)
			if (route->set->neighbour == neighbour)
				return subscription_filter_matches(&route->set->filter, name);
	return false;
}

/* Returns the pipe of `tee` that takes the result of `subscriber`, or nullptr if none does. */
static struct pipe *find_result_pipe(const struct tee *tee, const struct neighbour *subscriber)
{
	const struct tee_branch *branch;

	TAILQ_FOREACH (branch, &tee->branches, entry)
		if (branch->route_id == subscriber->number && !branch->pipe->is_consumer_detached)
			return branch->pipe;
	/* A suspended subscriber has no branch, but the origin waits for it. */
	return is_subscribed(subscriber, tee->input->info->name) ? tee->input : nullptr;
}

void peering_report_revocation(struct peering *peering)
{
	const struct neighbour *neighbour = peering->neighbour;
	const struct principal *principal = link_get_principal(peering->link);
	const struct forwarded_pipe *forwarded;

	if (neighbour->kind != NEIGHBOUR_SUBSCRIBER || link_get_state(peering->link) == LINK_CLOSED)
		return;
	struct error *error = principal_check_revocation(principal);

	if (!error)
		return;
	TAILQ_FOREACH (forwarded, &neighbour->router->forwarded_pipes, router_entry) {
		const struct tee *tee = &forwarded->tee;
		bool can_return = principal->successor &&
				  principal_has_right(principal->successor, RIGHT_RECEIVE,
						      tee->input->info->name);
		struct pipe *pipe =
			tee->is_attempt && !can_return ? find_result_pipe(tee, neighbour) : nullptr;

		if (pipe)
			pipe_send_response(pipe,
					   &(struct response){ .kind = RESPONSE_FAILED,
							       .subscriber = neighbour->node,
							       .byte_count = pipe->consumed.bytes,
							       .status = STATUS_DENIED,
							       .reason = error->message });
	}
	free(error);
}

void peering_clear(struct peering *peering)
{
	link_destroy(peering->link);
	router_remove_neighbour(peering->neighbour);
	*peering = (struct peering){};
}
