/*
 * What the rewindable pipes of one origin share at a sender. A restarted receiver needs all of them
 * again, so they close together; the pipes of a relay's other origins must not keep them open.
 */
#pragma once

#include "group/group_state.h"

struct transmitter;

struct pass_origin {
	size_t unsettled_pipe_count;
	uint64_t first_pass_ns;  /* of the last symbol of a first pass */
	uint64_t last_demand_ns; /* of the last feedback from a receiver without a result */
	uint64_t last_wait_notice_ns;

	/* Private. */
	LIST_ENTRY(pass_origin) entry;
	const struct transmitter *transmitter;
	struct id id;
	size_t reference_count;
};

/* Returns a new reference to the state of the origin `id` at `transmitter`. */
[[nodiscard]] struct pass_origin *pass_origin_acquire(struct group_state *group,
						      const struct transmitter *transmitter,
						      const struct id *id);

/* `origin` may be nullptr. */
void pass_origin_release(struct pass_origin *origin);
