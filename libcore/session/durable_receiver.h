/*
 * The subscriber's side of redelivery through relays (pipe/attempt.h). It joins the attempts of a
 * pipe into one pipe for the sink, which so gets each message once and sees no interruption, and
 * confirms what the sink has made durable.
 */
#pragma once

#include "session/subscription_set.h"

struct durable_receiver {
	/* Private. */
	struct pipe_interceptor interceptor;
	struct subscription_set *subscriptions;
	struct lru_map pipes; /* by UUID; pinned while open, then retained for a repeated offer */
	LIST_HEAD(, durable_pipe) open_pipes;
	size_t open_count;
};

/* From now on, intercepts the attempts that the switch would deliver to `subscriptions`. */
void durable_receiver_init(struct durable_receiver *receiver,
			   struct subscription_set *subscriptions);

/* Call after switch_close(): fails the pipes that wait for another attempt. */
void durable_receiver_close(struct durable_receiver *receiver);

/* `receiver` may be all zeroes. */
void durable_receiver_clear(struct durable_receiver *receiver);
