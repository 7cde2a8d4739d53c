/*
 * Tracks, at the origin of a pipe that is sent in attempts (pipe/attempt.h), how many messages each
 * subscriber has confirmed, and which are absent. It sends each subscriber's join and result, once
 * for all attempts, as responses of the pipe.
 */
#pragma once

#include "base/log.h"
#include "pipe/attempt.h"
#include "pipe/pipe.h"

/*
 *   ABSENT <-> PRESENT -> FINISHED       UNCONFIRMING -> FINISHED
 *     |-> EXPIRED -> FINISHED
 *     '-> UNUSED, when another subscriber replaces it
 */
enum recipient_state : uint8_t {
	RECIPIENT_UNUSED,  /* it takes no part, unless it replaces an absent one */
	RECIPIENT_ABSENT,  /* it needs another attempt */
	RECIPIENT_PRESENT, /* in the latest attempt that was started */
	RECIPIENT_EXPIRED, /* it was absent for too long; the loss is counted at the end */
	/* In a group, or behind version 0.1.0: only the first attempt can serve it. */
	RECIPIENT_UNCONFIRMING,
	RECIPIENT_FINISHED,
};

/* The owner sets the first three fields, and zeroes the rest. */
struct confirmation_tracker {
	struct pipe *pipe; /* the owner is its consumer */
	struct log *log;
	uint64_t timeout_ns; /* of a subscriber's absence */

	/* The owner modifies these. */
	uint32_t standby_number; /* of the attempt that is in its join phase, or 0 */
	uint64_t clock_ns;       /* the time in which an absent subscriber could have returned */
	bool has_new_absence;    /* set when a subscriber leaves an attempt */

	uint32_t first_started_number; /* or 0 */
	uint32_t state_counts[RECIPIENT_FINISHED + 1];

	/* Private. */
	RB_HEAD(recipient_tree, recipient) recipients;
	size_t recipient_count;
};

/* What the subscribers that are absent or present need. */
struct redelivery_needs {
	uint64_t retained_index; /* the first message that any may need again */
	uint64_t restart_index;  /* the same, among those that have joined the standby attempt */
	uint64_t expiry_ns;      /* the earliest, by `clock_ns`; or NEVER */
	struct id absent_id;     /* of one that has left, as the pipe's producer knows it; or nil */
	bool has_returned;       /* an absent one has joined the standby attempt */
};

void confirmation_tracker_clear(struct confirmation_tracker *tracker);

/* Handles `response`, which has a subscriber, to the attempt `number`. */
void confirmation_tracker_add_response(struct confirmation_tracker *tracker, uint32_t number,
				       const struct response *response);

/* Removes every subscriber from the attempt `number`; unconfirming ones fail with `reason`. */
void confirmation_tracker_close_attempt(struct confirmation_tracker *tracker, uint32_t number,
					const char *reason);

/* Logs each absence that began since the last call. Call it only if the pipe will wait for them. */
void confirmation_tracker_log_absences(struct confirmation_tracker *tracker);

struct redelivery_needs confirmation_tracker_get_needs(struct confirmation_tracker *tracker);

/*
 * Makes exactly the subscribers that have joined the standby attempt present, and returns its start
 * list. The attempt's data begins at `first_message_index`.
 */
struct slice confirmation_tracker_start_attempt(struct confirmation_tracker *tracker,
						uint64_t first_message_index);

/* Moves the subscribers that have been absent for `timeout_ns` to RECIPIENT_EXPIRED. */
void confirmation_tracker_expire(struct confirmation_tracker *tracker);

/* Fails the subscribers without a result, with `reason` and the count of what they lack. */
void confirmation_tracker_fail_pending(struct confirmation_tracker *tracker, const char *reason);
