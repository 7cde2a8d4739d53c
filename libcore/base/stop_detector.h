/*
 * Detects that this process was stopped, as by Ctrl-Z, from a gap between two runs of a task. A
 * timeout must then restart, because no input from the peer could be read meanwhile.
 */
#pragma once

#include "base/scheduler.h"

/* Zero-initialize it. */
struct stop_detector {
	uint64_t continued_ns; /* the end of the latest stop, or 0 */
	uint64_t next_poll_ns; /* private */
};

/*
 * Returns whether a stop has just ended. It detects any that exceeds half of `timeout_ns`, and sets
 * the timer of `task` for that, so every run of `task` must call it.
 */
bool stop_detector_poll(struct stop_detector *detector, struct task *task, uint64_t timeout_ns);
