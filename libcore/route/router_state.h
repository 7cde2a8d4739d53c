/*
 * The state of a relay that its parts share: neighbours, routes and reverse paths. Route exchange,
 * forwarding and status build on this module, and route/router.h coordinates them.
 *
 * A neighbour is a link or a group. Each has a switch of its own, with one port for the link or
 * group and one for the router, so links and groups need not know that they are in a relay.
 */
#pragma once

#include "pipe/tee.h"
#include "route/discovery.h"
#include "route/group_subscriptions.h"
#include "route/routing_table.h"

enum neighbour_kind {
	NEIGHBOUR_UNKNOWN, /* a link whose handshake is incomplete */
	NEIGHBOUR_SENDER,
	NEIGHBOUR_SUBSCRIBER,
	NEIGHBOUR_RELAY,
	NEIGHBOUR_GROUP,
	NEIGHBOUR_OBSERVER,
};

struct traffic_counters {
	uint64_t pipe_count;
	uint64_t byte_count;
};

/* The content of an ANNOUNCE_LINKS. */
struct relay_list {
	struct id ids[MAX_RELAY_PATH_LENGTH];
	size_t count;
};

struct neighbour {
	struct router *router;
	uint64_t number; /* unique within the router, and never 0 */
	char *label;
	struct pipe_switch pipe_switch; /* for the port of the link or group */
	enum neighbour_kind kind;
	struct node node;
	/* The owner of a link sets these two before router_identify_neighbour(). */
	struct principal *principal; /* a reference to that of an authenticated peer, or nullptr */
	struct id claimed_id; /* its --id, which differs from `node.id` after link/admission.h */
	struct traffic_counters rx, tx;
	struct subscription_observer subscription_observer; /* for a group's subscription query */

	/* The owner is woken when one of these is set. */
	char *error;      /* it must close the link with this reason, and remove the neighbour */
	bool is_draining; /* it should close the link once the open pipes have ended */
	const char *drain_reason; /* the error of a draining link that is suspended */

	/* Private to route/. */
	struct task *owner;
	struct task task;
	struct port port;
	const struct port *group_port; /* nullptr for a link */
	RB_ENTRY(neighbour) number_entry;
	RB_ENTRY(neighbour) id_entry;
	size_t forwarded_count; /* open pipes that arrived from this neighbour */
	bool is_outbound;
	bool is_synchronized;      /* it has sent ANNOUNCE_CURRENT */
	uint64_t route_generation; /* equals the router's if it has just gained a route */
	uint64_t offer_generation; /* equals the router's if it has the pipe on offer */
	struct route_set routes;
	struct relay_list *linked_relays; /* as it has announced them; or nullptr */
	struct pipe *tx_announcements;
	TAILQ_ENTRY(neighbour) peer_entry;
	struct pipe *rx_announcements;
	struct slice partial_announcement;
};

/* Which joinable pipes the next update offers again. Each value includes those before it. */
enum reroute_scope {
	REROUTE_NONE,
	REROUTE_ADDRESSED, /* a node has connected, which matters to pipes that are routed by id */
	REROUTE_ALL,       /* a route was added */
};

struct router {
	struct node node;
	struct tee_config config;
	struct discovery *discovery; /* or nullptr; its client task must be `discovery_task` */
	struct task discovery_task;
	struct dedup_cache dedup_cache; /* for switch_enable_dedup() on each neighbour's port */

	/* Private to route/. */
	struct group_subscriptions group_subscriptions;
	struct manifest_table manifests;
	struct task task; /* sends route updates, and reroutes pipes */
	struct routing_table table;
	struct relay_list announced_links;
	struct lru_map reverse_paths;
	RB_HEAD(neighbour_tree, neighbour) neighbours;
	RB_HEAD(node_tree, neighbour) nodes;  /* those that are identified and not withdrawn */
	TAILQ_HEAD(, neighbour) update_peers; /* the relays that receive route updates */
	TAILQ_HEAD(, forwarded_pipe) forwarded_pipes;
	TAILQ_HEAD(, forwarded_pipe) joinable_pipes; /* a new subscriber could still join these */
	RB_HEAD(name_tree, forwarded_pipe) pipes_by_name; /* and by the name of their origin */
	RB_HEAD(request_tree, forwarded_pipe) requests;   /* those that accept replies, by UUID */
	uint64_t last_number;
	uint64_t route_generation;
	uint64_t offer_generation;
	uint64_t last_update_ns;
	enum reroute_scope reroute_scope;
	bool has_groups;
};

/* Zeroes `router`, and initializes its lists and reverse paths. */
void router_init_state(struct router *router);

/* Add `neighbour` to the router's `neighbours`, or remove it. */
void router_index_neighbour(struct neighbour *neighbour);
void router_unindex_neighbour(struct neighbour *neighbour);

/* The same for `nodes`. Removal returns false if `neighbour` was not in it. */
void router_index_node(struct neighbour *neighbour);
bool router_unindex_node(struct neighbour *neighbour);

/* Each returns nullptr if there is none. Of several links to node `id`, the newest is found. */
struct neighbour *router_find_neighbour(struct router *router, uint64_t number);
struct neighbour *router_find_node(struct router *router, const struct id *id);
struct neighbour *router_get_next_neighbour(struct router *router, struct neighbour *previous);

/* Whether `neighbour` is an authenticated subscriber that is not withdrawn, with --id `id`. */
bool router_has_claimed_id(const struct neighbour *neighbour, const struct id *id);

/* Has the next update offer the joinable pipes within `scope` to `neighbour`. */
void router_schedule_reroute(struct neighbour *neighbour, enum reroute_scope scope);

/* Sets `neighbour->error`, unless it is set. The text is sent to the peer as a reason. */
void router_fail_neighbour(struct neighbour *neighbour, const char *format, ...) PRINTF_LIKE(2, 3);

/* Records `ingress` as the next hop for replies to `origin`, subject to a hold-down time. */
void router_learn_reverse_path(const struct neighbour *ingress, const struct id *origin);

/* Returns the next hop for replies to `origin`, or nullptr. */
struct neighbour *router_find_reverse_path(struct router *router, const struct id *origin);
