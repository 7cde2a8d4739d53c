#include "route/route_exchange.h"

#include "base/memory.h"

/* Larger than any table, so only a neighbour that has stopped reading reaches it. */
constexpr size_t MAX_BACKLOG_BYTES = 64 * MIB;

static void send_announcement(struct neighbour *neighbour, const struct announcement *announcement)
{
	if (neighbour->tx_announcements->queue.size > MAX_BACKLOG_BYTES)
		router_fail_neighbour(neighbour, "peer does not read route announcements");
	else
		announcement_write_to_pipe(neighbour->tx_announcements, announcement);
}

static void send_update(struct neighbour *neighbour, const struct route_destination *destination,
			enum announcement_type type)
{
	struct announcement update = { .type = type,
				       .subscription = destination->subscription,
				       .path = destination->advertisement.path };

	send_announcement(neighbour, &update);
}

/* Returns a subscriber of `name` on a link or, failing that, in a group; or nullptr. */
static const struct id *find_local_subscriber(struct router *router, const char *name)
{
	const struct route_destination *destination = routing_table_find_destination(
		&router->table, &(struct subscription){ SUBSCRIPTION_NAME, name });
	const struct route *best =
		destination ? routing_table_select_best_route(destination, nullptr, name) : nullptr;

	if (best && best->set->neighbour->kind == NEIGHBOUR_SUBSCRIBER)
		return &best->set->neighbour->node.id;
	return group_subscriptions_find_subscriber(&router->group_subscriptions, name);
}

static void publish_if_name(struct router *router, const struct subscription *subscription)
{
	if (router->discovery && subscription->kind == SUBSCRIPTION_NAME)
		discovery_update_name(router->discovery, subscription->text,
				      find_local_subscriber(router, subscription->text));
}

/* Whether a subscriber on a link or in a group may receive the pipes that are named `id`. */
static bool has_local_addressee(struct router *router, const struct id *id)
{
	struct neighbour *neighbour = router_find_node(router, id);

	if ((neighbour && neighbour->kind == NEIGHBOUR_SUBSCRIBER) ||
	    group_subscriptions_has_subscriber(&router->group_subscriptions, id))
		return true;
	for (neighbour = nullptr; (neighbour = router_get_next_neighbour(router, neighbour));)
		if (router_has_claimed_id(neighbour, id) &&
		    principal_has_right(neighbour->principal, RIGHT_RECEIVE, id_format(id).text))
			return true;
	return false;
}

void route_exchange_publish_subscriber(struct router *router, const struct id *id)
{
	if (router->discovery)
		discovery_update_subscriber(router->discovery, id, has_local_addressee(router, id));
}

void route_exchange_publish_group_change(struct group_subscriptions *table,
					 const struct group_subscription *changed)
{
	struct router *router = CONTAINER_OF(table, struct router, group_subscriptions);

	if (changed->subscription.kind == SUBSCRIPTION_GROUP)
		route_exchange_publish_subscriber(router, &changed->subscriber);
	publish_if_name(router, &changed->subscription);
}

static void handle_route_change(struct routing_table *table,
				const struct route_destination *destination,
				const struct advertisement *old_advertisement)
{
	struct router *router = CONTAINER_OF(table, struct router, table);
	const struct advertisement *advertisement = &destination->advertisement;
	bool has_same_path = advertisement_has_same_path(old_advertisement, advertisement);
	struct neighbour *neighbour;

	publish_if_name(router, &destination->subscription);
	TAILQ_FOREACH (neighbour, &router->update_peers, peer_entry) {
		bool was_exported = advertisement_should_export(old_advertisement, neighbour);
		bool is_exported = advertisement_should_export(advertisement, neighbour);

		if (is_exported != was_exported || (is_exported && !has_same_path))
			send_update(neighbour, destination,
				    is_exported ? ANNOUNCE_HOLD : ANNOUNCE_UNHOLD);
	}
}

static struct relay_path get_relays(const struct relay_list *list)
{
	return list ? (struct relay_path){ list->ids, list->count } : (struct relay_path){};
}

bool route_exchange_has_link(const struct neighbour *neighbour, const struct id *relay)
{
	struct relay_path relays = get_relays(neighbour->linked_relays);

	return relay_path_has_relay(&relays, relay);
}

static void send_links(struct neighbour *neighbour)
{
	send_announcement(
		neighbour,
		&(struct announcement){ .type = ANNOUNCE_LINKS,
					.path = get_relays(&neighbour->router->announced_links) });
}

/* Announces the relays to which this one offers pipes, if they have changed. */
static void update_links(struct router *router)
{
	struct relay_list links = {};
	struct neighbour *neighbour;

	TAILQ_FOREACH (neighbour, &router->update_peers, peer_entry)
		if (links.count < COUNT_OF(links.ids) && neighbour->is_synchronized &&
		    !neighbour->routes.is_suspended && !neighbour->error)
			links.ids[links.count++] = neighbour->node.id;
	/* A neighbour learns nothing from a list that has only itself. */
	if (links.count == 1)
		links = (struct relay_list){};
	if (links.count == router->announced_links.count &&
	    memcmp(links.ids, router->announced_links.ids, sizeof(links.ids)) == 0)
		return;
	router->announced_links = links;
	TAILQ_FOREACH (neighbour, &router->update_peers, peer_entry)
		send_links(neighbour);
}

void route_exchange_send_updates(struct router *router)
{
	update_links(router);
	routing_table_publish_changes(&router->table, handle_route_change);
}

void route_exchange_start_session(struct neighbour *neighbour)
{
	struct router *router = neighbour->router;
	struct route_destination *destination = nullptr;

	route_exchange_send_updates(router);
	neighbour->tx_announcements =
		announcement_open_pipe(ANNOUNCE_PIPE_NAME, &router->node, &neighbour->task);
	TAILQ_INSERT_TAIL(&router->update_peers, neighbour, peer_entry);
	if (router->announced_links.count > 0)
		send_links(neighbour);
	while ((destination = routing_table_get_next(&router->table, destination)))
		if (advertisement_should_export(&destination->advertisement, neighbour))
			send_update(neighbour, destination, ANNOUNCE_HOLD);
	announcement_write_to_pipe(neighbour->tx_announcements,
				   &(struct announcement){ .type = ANNOUNCE_CURRENT });
	switch_offer_pipe(&neighbour->port, neighbour->tx_announcements);
}

static void close_input(struct neighbour *neighbour)
{
	if (neighbour->rx_announcements)
		pipe_detach_consumer(neighbour->rx_announcements);
	neighbour->rx_announcements = nullptr;
	slice_release(&neighbour->partial_announcement);
}

void route_exchange_stop_session(struct neighbour *neighbour)
{
	close_input(neighbour);
	free(neighbour->linked_relays);
	neighbour->linked_relays = nullptr;
	if (!neighbour->tx_announcements)
		return;
	TAILQ_REMOVE(&neighbour->router->update_peers, neighbour, peer_entry);
	pipe_end(neighbour->tx_announcements, STATUS_NONE);
	pipe_detach_producer(neighbour->tx_announcements);
	neighbour->tx_announcements = nullptr;
}

void route_exchange_accept_pipe(struct neighbour *neighbour, struct pipe *pipe)
{
	bool can_announce =
		neighbour->kind == NEIGHBOUR_SUBSCRIBER || neighbour->kind == NEIGHBOUR_RELAY;

	if (!can_announce || neighbour->is_draining || neighbour->error ||
	    neighbour->rx_announcements) {
		pipe_detach_consumer(pipe);
		return;
	}
	neighbour->rx_announcements = pipe;
	pipe_attach_consumer(pipe, &neighbour->task);
}

static bool has_valid_path(const struct neighbour *neighbour, const struct announcement *hold)
{
	if (neighbour->kind == NEIGHBOUR_RELAY)
		return hold->path.length > 0 && id_is_equal(hold->path.relays, &neighbour->node.id);
	return hold->path.length == 0 && hold->subscription.kind != SUBSCRIPTION_GROUP;
}

/* Adds the routes for the part of `hold` that the neighbour has a right to, or fails it. */
static void add_permitted_routes(struct neighbour *neighbour, const struct announcement *hold)
{
	struct subscription routes[MAX_RIGHT_PATTERNS];
	size_t count = subscription_filter_add(&neighbour->routes.filter, neighbour->principal,
					       &hold->subscription, routes);

	for (size_t i = 0; i < count; i++)
		routing_table_add_route(&neighbour->router->table, &neighbour->routes, &routes[i],
					&hold->path);
	if (count > 0)
		return;
	struct error *error = principal_create_denial(neighbour->principal, RIGHT_RECEIVE,
						      hold->subscription.text);

	router_fail_neighbour(neighbour, "%s", error->message);
	free(error);
}

static void handle_hold(struct neighbour *neighbour, const struct announcement *hold)
{
	struct routing_table *table = &neighbour->router->table;
	size_t max_routes = neighbour->kind == NEIGHBOUR_RELAY ? MAX_RELAY_SUBSCRIPTIONS
							       : MAX_CLIENT_SUBSCRIPTIONS;
	size_t old_count = neighbour->routes.count + neighbour->routes.filter.count;
	size_t old_destination_count = table->destination_count;

	if (!has_valid_path(neighbour, hold)) {
		router_fail_neighbour(neighbour,
				      "peer announced a path that does not start at its id");
		return;
	}
	if (!subscription_is_valid(&hold->subscription))
		return;
	if (principal_is_restricted(neighbour->principal))
		add_permitted_routes(neighbour, hold);
	else
		routing_table_add_route(table, &neighbour->routes, &hold->subscription,
					&hold->path);
	if (MAX(neighbour->routes.count, neighbour->routes.filter.count) > max_routes)
		router_fail_neighbour(neighbour,
				      "peer subscribes to more than %zu names and patterns",
				      max_routes);
	else if (table->destination_count > MAX(old_destination_count, MAX_RELAY_SUBSCRIPTIONS))
		router_fail_neighbour(neighbour, "relay would exceed %zu names and patterns",
				      MAX_RELAY_SUBSCRIPTIONS);
	else if (neighbour->routes.count + neighbour->routes.filter.count > old_count)
		router_schedule_reroute(neighbour, REROUTE_ALL);
}

static void handle_links(struct neighbour *neighbour, const struct relay_path *relays)
{
	if (!neighbour->linked_relays)
		neighbour->linked_relays = NEW(struct relay_list);
	struct relay_list *list = neighbour->linked_relays;

	/* The pipes from `neighbour` now need a detour to each relay that it has lost. */
	for (size_t i = 0; i < list->count; i++) {
		struct neighbour *relay = router_find_node(neighbour->router, &list->ids[i]);

		if (relay && !relay_path_has_relay(relays, &list->ids[i]))
			router_schedule_reroute(relay, REROUTE_ALL);
	}
	list->count = relays->length;
	memcpy(list->ids, relays->relays, relays->length * sizeof(*list->ids));
}

static void handle_announcement(struct neighbour *neighbour,
				const struct announcement *announcement)
{
	struct router *router = neighbour->router;
	struct discovery *discovery =
		neighbour->kind == NEIGHBOUR_RELAY ? router->discovery : nullptr;

	if (announcement->type == ANNOUNCE_HOLD)
		handle_hold(neighbour, announcement);
	if (announcement->type == ANNOUNCE_UNHOLD)
		routing_table_remove_route(&router->table, &neighbour->routes,
					   &announcement->subscription);
	if (announcement->type == ANNOUNCE_LINKS && neighbour->kind == NEIGHBOUR_RELAY)
		handle_links(neighbour, &announcement->path);
	if (announcement->type == ANNOUNCE_SEEK && discovery)
		discovery_seek_relay(discovery, &announcement->relay);
	if (announcement->type == ANNOUNCE_CURRENT && !neighbour->is_synchronized) {
		neighbour->is_synchronized = true;
		if (discovery)
			discovery_update_link(discovery, &neighbour->node.id,
					      RELAY_LINK_SYNCHRONIZED);
	}
	task_wake(&router->task);
}

/* Takes ownership of `bytes`. */
static void parse_announcements(struct neighbour *neighbour, struct slice bytes)
{
	struct slice *input = &neighbour->partial_announcement;
	struct announcement_storage storage;
	struct announcement announcement;
	enum decode_result result = DECODE_OK;

	slice_append(input, bytes, 0);
	struct reader reader = reader_create(input->data, input->size);

	while (!neighbour->error &&
	       (result = announcement_decode(&reader, &announcement, &storage)) == DECODE_OK) {
		slice_advance(input, input->size - reader.remaining_bytes);
		handle_announcement(neighbour, &announcement);
	}
	if (result == DECODE_INVALID)
		router_fail_neighbour(neighbour, "peer sent an invalid route announcement");
}

bool route_exchange_process_input(struct neighbour *neighbour)
{
	struct pipe *output = neighbour->tx_announcements, *input = neighbour->rx_announcements;
	struct chunk chunk;

	while (output && pipe_peek_response(output))
		pipe_pop_response(output);
	while (input && !neighbour->error && pipe_pop_chunk(input, EXTENT_UNLIMITED, &chunk)) {
		pipe_mark_consumed(input, input->dequeued);
		parse_announcements(neighbour, chunk.slice);
	}
	if (neighbour->error) {
		routing_table_remove_set(&neighbour->router->table, &neighbour->routes);
	} else if (input && pipe_is_drained(input)) {
		if (neighbour->kind == NEIGHBOUR_RELAY)
			return false;
		close_input(neighbour);
	}
	return true;
}
