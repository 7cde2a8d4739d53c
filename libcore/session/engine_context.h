/* The state that the engines of one node share. It has no operating-system type in it. */
#pragma once

#include "base/rate_limiter.h"
#include "pipe/limits.h"
#include "pipe/switch.h"
#include "session/transfer_table.h"

struct link_observer {
	/* Called when an incoming connection starts a link, and not if it joins or resumes one. */
	void (*handle_new_link)(struct link_observer *observer);
};

struct engine_context {
	/* Set by the owner before engine_context_init(). */
	struct scheduler *scheduler;
	struct log *log;
	struct node node;
	struct limits limits;
	struct budget memory;
	struct id uuid_seed;
	struct rate_limiter rate_limiter; /* only its `rate` */

	struct link_observer *link_observer; /* may be nullptr */
	bool is_successor; /* the connection on stdin names a link that another process started */
	uint64_t uuid_count;
	struct pipe_switch pipe_switch;
	struct transfer_table transfers;
};

/* The owner releases the context with switch_clear(). */
static inline void engine_context_init(struct engine_context *engine)
{
	rate_limiter_init(&engine->rate_limiter, engine->scheduler);
	switch_init(&engine->pipe_switch, engine->scheduler);
	transfer_table_init(&engine->transfers, engine->scheduler, engine->log);
}

/* Returns the UUID for a new pipe. */
static inline struct id engine_context_generate_uuid(struct engine_context *engine)
{
	return id_derive(&engine->uuid_seed, engine->uuid_count++);
}
