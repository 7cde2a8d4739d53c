/*
 * The periodic CENSUS by which a relay learns the subscriptions in a group. It has its own tag, so
 * that the replies do not affect congestion control. They also keep the peer table current between
 * pipes.
 */
#pragma once

#include "group/record_batch.h"

struct subscription_query {
	struct task task;
	struct record_batch batch;
	struct subscription_observer *observer;
	uint32_t next_sequence;
	uint64_t next_query_ns;
};

/* Borrows `observer`. */
struct subscription_query *subscription_query_create(struct group_state *group,
						     struct subscription_observer *observer);

/* Accepts nullptr. */
void subscription_query_destroy(struct subscription_query *query);

/* Handles a FEEDBACK for the tag of `query`. `records` must have been validated. */
void subscription_query_handle_feedback(struct subscription_query *query,
					const union udp_address *source_address,
					const struct feedback *feedback, struct reader records);
