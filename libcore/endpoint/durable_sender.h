/*
 * The origin's side of redelivery through relays (pipe/attempt.h). It consumes each message pipe
 * that is bound for a relay on a resumable link, and retains its messages until every subscriber
 * has confirmed them.
 *
 * One attempt is active. While a subscriber is absent, a standby attempt waits in its join phase,
 * and the routers offer it to whoever appears. When an absent subscriber has joined, the standby
 * replaces the active attempt, from the first message that any subscriber lacks.
 *
 * It uses the operating system only through the spool, so it also runs in the simulations.
 */
#pragma once

#include "os/spool.h"
#include "session/engine_context.h"

struct durable_sender {
	/* Private. */
	struct pipe_interceptor interceptor;
	struct engine_context *engine;
	struct spool *spool;
	struct port port; /* offers the attempts */
	LIST_HEAD(, retained_pipe) pipes;
};

/* From now on, intercepts those pipes in the switch of `engine`. */
void durable_sender_init(struct durable_sender *sender, struct engine_context *engine,
			 struct spool *spool);

/* Fails the pipes that remain. `sender` may be all zeroes. */
void durable_sender_clear(struct durable_sender *sender);
