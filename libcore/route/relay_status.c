#include "route/relay_status.h"

#include "base/json.h"
#include "base/memory.h"
#include "route/forwarded_pipe.h"

static json_t *id_to_json(const struct id *id)
{
	return id_is_nil(id) ? json_null() : json_string(id_format(id).text);
}

static const char *get_link_state_name(const struct neighbour *neighbour)
{
	if (neighbour->kind == NEIGHBOUR_UNKNOWN)
		return "connecting";
	if (neighbour->routes.is_suspended ||
	    (neighbour->group_port && neighbour->group_port->is_offline))
		return "suspended";
	return neighbour->is_draining || neighbour->error ? "closing" : "up";
}

static json_t *link_to_json(const struct neighbour *neighbour)
{
	static const char *const kinds[] = {
		[NEIGHBOUR_UNKNOWN] = "unknown",   [NEIGHBOUR_SENDER] = "sender",
		[NEIGHBOUR_SUBSCRIBER] = "holder", [NEIGHBOUR_RELAY] = "relay",
		[NEIGHBOUR_GROUP] = "group",       [NEIGHBOUR_OBSERVER] = "observer",
	};
	json_t *object = json_create_object();

	json_set_member(object, "link", json_from_count(neighbour->number));
	json_set_member(object, "kind", json_string(kinds[neighbour->kind]));
	json_set_member(object, "node",
			neighbour->node.name ? json_from_text(neighbour->node.name) : json_null());
	json_set_member(object, "id", id_to_json(&neighbour->claimed_id));
	json_set_member(object, "address", json_from_text(neighbour->label));
	json_set_member(object, "state", json_string(get_link_state_name(neighbour)));
	json_set_member(object, "pipes_in", json_from_count(neighbour->rx.pipe_count));
	json_set_member(object, "pipes_out", json_from_count(neighbour->tx.pipe_count));
	json_set_member(object, "bytes_in", json_from_count(neighbour->rx.byte_count));
	json_set_member(object, "bytes_out", json_from_count(neighbour->tx.byte_count));
	return object;
}

/* `member_count` is 0 except for a subscription in one of this relay's groups. */
static void append_route(json_t *routes, const struct subscription *subscription,
			 uint64_t link_number, const struct relay_path *path, size_t member_count)
{
	static const char *const kinds[] = { [SUBSCRIPTION_NAME] = "name",
					     [SUBSCRIPTION_PATTERN] = "pattern",
					     [SUBSCRIPTION_GROUP] = "group" };
	json_t *object = json_create_object();
	const char *name = subscription->kind == SUBSCRIPTION_GROUP ? "*" : subscription->text;
	json_t *relays = json_array();

	for (size_t i = 0; i < path->length; i++)
		json_array_append_new(relays, id_to_json(&path->relays[i]));
	json_set_member(object, "name", json_from_text(name));
	json_set_member(object, "kind", json_string(kinds[subscription->kind]));
	json_set_member(object, "link", json_from_count(link_number));
	json_set_member(object, "path", relays);
	json_set_member(object, "members",
			member_count > 0 ? json_from_count(member_count) : json_null());
	json_array_append_new(routes, object);
}

static json_t *routes_to_json(struct router *router)
{
	json_t *routes = json_array();
	struct route_destination *destination = nullptr;
	struct group_subscription cursor = { .subscription.text = "" };
	const struct route *route;
	size_t member_count;

	while ((destination = routing_table_get_next(&router->table, destination)))
		TAILQ_FOREACH (route, &destination->routes, destination_entry)
			if (!route->is_loop)
				append_route(routes, &destination->subscription,
					     route->set->neighbour->number, &route->path, 0);
	while (group_subscriptions_get_next(&router->group_subscriptions, &cursor, &member_count))
		append_route(routes, &cursor.subscription, cursor.group_number,
			     &(struct relay_path){}, member_count);
	return routes;
}

static const char *get_pipe_state_name(const struct tee *tee)
{
	const struct tee_branch *branch;

	if (tee->state == TEE_JOINING)
		return "waiting";
	if (tee->state != TEE_FORWARDING || tee->input->passes.is_idle)
		return "confirming";
	TAILQ_FOREACH (branch, &tee->branches, entry)
		if (branch->stall_start_ns != NEVER)
			return "blocked";
	return "flowing";
}

static json_t *forwarded_pipe_to_json(const struct forwarded_pipe *forwarded)
{
	const struct tee *tee = &forwarded->tee;
	const struct pipe_info *info = tee->input->info;
	json_t *object = json_create_object();
	json_t *egress_links = json_array(), *blocked_by = json_array();
	const struct tee_branch *branch;
	uint64_t age_ns = task_get_time(&forwarded->task) - tee->start_ns;
	size_t subscriber_count = 0;

	TAILQ_FOREACH (branch, &tee->branches, entry) {
		subscriber_count += branch->subscriber_count;
		if (branch->state != BRANCH_OFFERED)
			json_array_append_new(egress_links, json_from_count(branch->route_id));
		if (branch->stall_start_ns != NEVER)
			json_array_append_new(blocked_by, json_from_count(branch->route_id));
	}
	json_set_member(object, "name", json_from_text(info->name));
	json_set_member(object, "uuid", id_to_json(&info->uuid));
	json_set_member(object, "origin", json_from_text(info->origin.name));
	json_set_member(object, "kind",
			json_string(info->is_duplex ? "duplex" : pipe_kind_to_string(info->kind)));
	json_set_member(object, "state", json_string(get_pipe_state_name(tee)));
	json_set_member(object, "from", json_from_count(forwarded->ingress_number));
	json_set_member(object, "to", egress_links);
	json_set_member(object, "blocked_by", blocked_by);
	json_set_member(object, "holders", json_from_count(subscriber_count));
	json_set_member(object, "bytes",
			json_from_count(tee->input->dequeued.bytes + tee->reverse_bytes));
	json_set_member(object, "messages", json_from_count(tee->input->dequeued.messages));
	json_set_member(object, "seconds", json_real((double)age_ns / SECOND));
	return object;
}

json_t *relay_status_build_json(struct router *router)
{
	json_t *object = json_create_object(), *relay = json_create_object();
	json_t *links = json_array(), *pipes = json_array();
	struct neighbour *neighbour = nullptr;
	const struct forwarded_pipe *forwarded;

	while ((neighbour = router_get_next_neighbour(router, neighbour)))
		if (neighbour->kind != NEIGHBOUR_OBSERVER)
			json_array_append_new(links, link_to_json(neighbour));
	TAILQ_FOREACH (forwarded, &router->forwarded_pipes, router_entry)
		json_array_append_new(pipes, forwarded_pipe_to_json(forwarded));
	json_set_member(relay, "node", json_from_text(router->node.name));
	json_set_member(relay, "id", id_to_json(&router->node.id));
	json_set_member(relay, "memory", json_from_count(router->config.budget->used_bytes));
	json_set_member(object, "relay", relay);
	json_set_member(object, "links", links);
	json_set_member(object, "routes", routes_to_json(router));
	json_set_member(object, "pipes", pipes);
	return object;
}

char *relay_status_format_summary(struct router *router)
{
	size_t link_count = 0, route_count = 0, pipe_count = 0;
	const struct forwarded_pipe *forwarded;

	for (struct neighbour *neighbour = nullptr;
	     (neighbour = router_get_next_neighbour(router, neighbour));) {
		link_count += neighbour->kind != NEIGHBOUR_OBSERVER;
		route_count += neighbour->routes.count;
	}
	TAILQ_FOREACH (forwarded, &router->forwarded_pipes, router_entry)
		pipe_count++;
	return text_format("links: %zu, routes: %zu, pipes: %zu (--status lists them)", link_count,
			   route_count, pipe_count);
}

void relay_status_send_json(struct neighbour *observer)
{
	json_t *status = relay_status_build_json(observer->router);
	char *text = memory_check_allocation(json_dumps(status, JSON_COMPACT));
	struct pipe *pipe =
		announcement_open_pipe(STATUS_PIPE_NAME, &observer->router->node, nullptr);

	pipe_write_chunk(pipe,
			 (struct chunk){ .slice = slice_copy((uint8_t *)text, strlen(text)) });
	pipe_end(pipe, STATUS_NONE);
	switch_offer_pipe(&observer->port, pipe);
	pipe_detach_producer(pipe);
	free(text);
	json_decref(status);
}
