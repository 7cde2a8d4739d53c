/* One pipe that a relay forwards: a tee, and the selection of its egress neighbours. */
#pragma once

#include "route/router_state.h"

struct forwarded_pipe {
	struct router *router;
	struct task task;
	struct tee tee;
	uint64_t ingress_number; /* of the neighbour that the pipe arrived from */
	uint64_t next_retry_ns;
	uint64_t counted_bytes;         /* already added to the neighbours' traffic counters */
	uint64_t counted_reverse_bytes; /* the same for the reverse half */
	bool is_joinable;
	bool uses_discovery;
	bool is_indexed; /* it is in the router's `pipes_by_name` */
	bool is_request; /* it is in the router's `requests`, under `request_key` */
	struct pipe_key request_key;
	RB_ENTRY(forwarded_pipe) name_entry;
	RB_ENTRY(forwarded_pipe) request_entry;
	TAILQ_ENTRY(forwarded_pipe) router_entry;
	TAILQ_ENTRY(forwarded_pipe) joinable_entry;
};

/* Whether a pipe from `ingress` could reach any subscriber. */
bool forwarded_pipe_is_routable(struct neighbour *ingress, const struct pipe_info *info);

/* Becomes the consumer of `pipe`. The forwarded pipe frees itself when it is done. */
void forwarded_pipe_create(struct neighbour *ingress, struct pipe *pipe);

/* Unfinished pipes fail with `reason`. */
void forwarded_pipe_destroy(struct forwarded_pipe *forwarded, const char *reason);

/* Offers the joinable pipes within `router->reroute_scope` to the neighbours with new routes. */
void forwarded_pipe_reroute_all(struct router *router);

/* Advances the discovery of subscribers for every joinable pipe. */
void forwarded_pipe_discover_all(struct router *router);

/* Whether `neighbour` is the ingress or an egress of any pipe. */
bool forwarded_pipe_any_uses_neighbour(const struct neighbour *neighbour);
