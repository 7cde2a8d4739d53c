/* The state that the distributor shares with its hosts. */
#pragma once

#include "fanout/chain.h"
#include "fanout/replay_buffer.h"
#include "session/engine_context.h"

struct distribution {
	struct engine_context *engine;
	struct replay_buffer buffer;
	struct chain_planner planner;
	char *abort_reason;    /* fails every host; or nullptr */
	size_t unplaced_count; /* hosts that need offset 0, and have no node or reader yet */
	uint8_t compression_level;
	struct task *task; /* the distributor's */
};
