/*
 * Tracks, at a pipe's origin, which subscribers have joined and the result of each.
 *
 * One id may stand for several successive processes, each with a part of a live pipe. So a
 * subscriber is confirmed only when every join with its id is, and a failure at any time is final.
 * Only a RESPONSE_REPLACED removes a subscriber, with its result.
 */
#pragma once

#include "pipe/pipe.h"

enum subscriber_state { SUBSCRIBER_JOINED, SUBSCRIBER_CONFIRMED, SUBSCRIBER_FAILED };

struct tracked_subscriber {
	RB_ENTRY(tracked_subscriber) tree_entry;
	struct id id;
	enum subscriber_state state;
	uint32_t pending_join_count; /* above 1 if it was restarted with the same --id */
	char *reason;                /* of its RESPONSE_FAILED, or nullptr */
	struct presence presence;    /* the latest; all zeroes for a subscriber on a link */
	uint64_t first_seen_ns;      /* by its group's sender, in local time; otherwise 0 */
	char name[];
};

/* Zero-initialize it. */
struct result_tracker {
	RB_HEAD(result_tree, tracked_subscriber) subscribers;
	uint32_t state_counts[SUBSCRIBER_FAILED + 1]; /* by state */
	bool is_all_queried;
	bool is_sent;
	bool is_aborted;      /* set by the owner: later failures are secondary, and not listed */
	char *route_error;    /* the first RESPONSE_FAILED without a subscriber, or nullptr */
	char *decline_reason; /* the first RESPONSE_DECLINE, with the node name; or nullptr */
};

void result_tracker_clear(struct result_tracker *tracker);

/* Records `response`. Returns true if it is a new result, which the caller should report. */
bool result_tracker_add_response(struct result_tracker *tracker, const struct pipe_info *info,
				 const struct response *response);

/* Records a RESPONSE_PRESENCE that has arrived at `now_ns`. It implies a join. */
void result_tracker_add_presence(struct result_tracker *tracker, const struct response *response,
				 uint64_t now_ns);

/* Returns the subscriber after `previous`, which is nullptr at first; or nullptr after the last. */
const struct tracked_subscriber *result_tracker_get_next(const struct result_tracker *tracker,
							 const struct tracked_subscriber *previous);

/*
 * Marks as failed, and returns, the next subscriber after `previous` that has no result; or
 * nullptr. `previous` is nullptr at first.
 */
const struct tracked_subscriber *
result_tracker_fail_next_pending(struct result_tracker *tracker,
				 const struct tracked_subscriber *previous);

/* Returns the number of subscribers that have joined, whatever their result. */
uint32_t result_tracker_count_joined(const struct result_tracker *tracker);

/* Returns the name of subscriber `id` if it has joined and has no result yet; otherwise nullptr. */
const char *result_tracker_get_pending_name(const struct result_tracker *tracker,
					    const struct id *id);

/* Returns the name of any such subscriber, or nullptr if there is none. */
const char *result_tracker_get_first_pending_name(const struct result_tracker *tracker);

/* Returns text such as "2 of 3 receivers joined: a, b", for free(). */
char *result_tracker_format_joined(struct result_tracker *tracker, uint32_t expected_count);

/* After the consumer has detached: returns the reason for subscribers that sent no result. */
const char *result_tracker_get_default_reason(const struct result_tracker *tracker,
					      const struct pipe *pipe);

/*
 * After the consumer has detached: returns an ERROR_REMOTE, or nullptr if the pipe was delivered.
 * It names up to 200 failed subscribers: "1 of 4 receivers confirmed; a, b: REASON; c: REASON".
 * Those counts omit `repeat_count` confirmations, of machines that had confirmed before.
 */
[[nodiscard]] struct error *result_tracker_create_error(const struct result_tracker *tracker,
							const struct pipe *pipe,
							uint32_t repeat_count);
