/* Measures how long a command has left its input unread, while this process was running. */
#pragma once

#include "base/error.h"
#include "base/stop_detector.h"
#include "pipe/limits.h"

/* Zero-initialize it. */
struct stall_timer {
	struct stop_detector stop_detector;
	uint64_t offset;
	uint64_t start_ns;
	bool is_running;
};

/*
 * Returns an error once `offset` has been the same for --timeout, with `is_waiting` all the time.
 * Until then it returns nullptr, and sets the timer of `task`.
 */
[[nodiscard]] struct error *stall_timer_poll(struct stall_timer *timer, struct task *task,
					     const struct limits *limits, bool is_waiting,
					     uint64_t offset);
