/* The timers of the group protocol: exponential retransmission backoff, and a liveness tick. */
#pragma once

#include "base/scheduler.h"
#include "base/units.h"

/* The period of liveness checks, and of OFFER and PROGRESS for an idle pipe. */
constexpr uint64_t GROUP_HEARTBEAT_NS = 200 * MILLISECOND;

/* All zeroes is a stopped backoff. */
struct backoff {
	uint64_t deadline_ns; /* of the next attempt */
	uint64_t interval_ns; /* from that attempt to the following one */
};

bool backoff_is_running(const struct backoff *backoff);

/* Sets the deadline to `now_ns` plus the interval, and doubles that, up to GROUP_HEARTBEAT_NS. */
void backoff_schedule_retry(struct backoff *backoff, uint64_t now_ns);

/* Returns whether an attempt is due, and if so schedules the next. Arms `task` for the deadline. */
[[nodiscard]] bool backoff_poll_retry(struct backoff *backoff, struct task *task);

/* Start with `last_tick_ns` set to the time of creation. */
struct liveness_timer {
	uint64_t last_tick_ns;
	bool was_late;
};

enum liveness_result {
	LIVENESS_NOT_DUE,
	LIVENESS_DUE,
	/*
	 * This process was stalled or stopped, so the datagrams of its peers may still be unread,
	 * and no peer must time out yet. It is never returned twice in a row.
	 */
	LIVENESS_LATE,
};

/* Ticks every GROUP_HEARTBEAT_NS. Arms `task` for the next tick. */
[[nodiscard]] enum liveness_result liveness_timer_poll_tick(struct liveness_timer *timer,
							    struct task *task);
