/* The switch: delivers each pipe that arrives on one port to another port that accepts it. */
#pragma once

#include "pipe/dedup_cache.h"
#include "pipe/manifest_table.h"

/* A stage between the switch and its egress ports. */
struct pipe_interceptor {
	/* Returns true if it has become the consumer of `pipe`, under the rules of `accept`. */
	bool (*intercept)(struct pipe_interceptor *interceptor, struct port *egress,
			  struct pipe *pipe);
};

struct pipe_switch {
	struct scheduler *scheduler;
	struct manifest_table *manifests;     /* set by the owner; nullptr ignores manifests */
	struct pipe_interceptor *interceptor; /* or nullptr */
	TAILQ_HEAD(, port) ports;
	TAILQ_HEAD(, pending_pipe) pending_pipes;
	char *close_reason;
};

void switch_init(struct pipe_switch *pipe_switch, struct scheduler *scheduler);

/* Rejects the pending pipes. All ports must have been detached. */
void switch_clear(struct pipe_switch *pipe_switch);

/* Adds `port`, and delivers to it the pending pipes that it accepts. */
void switch_attach_port(struct pipe_switch *pipe_switch, struct port *port);
void switch_detach_port(struct port *port);

/*
 * Declines each later pipe from `port` that `dedup_cache` has recorded from any port. Groups and
 * relays need this because a pipe can have two routes, and so does a sender that reconnects.
 */
void switch_enable_dedup(struct port *port, struct dedup_cache *dedup_cache);

/* Whether a port would accept a pipe from `ingress` now. A group checks this before it joins. */
bool switch_can_route(struct port *ingress, const struct pipe_info *info);

/* Delivers a new pipe from `ingress`, or queues it in order until a port accepts it. */
void switch_offer_pipe(struct port *ingress, struct pipe *pipe);

/* Declares that no port will be added: pending and later unroutable pipes fail with `reason`. */
void switch_close(struct pipe_switch *pipe_switch, const char *reason);
