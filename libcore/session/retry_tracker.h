/*
 * Remembers the failures of resumable pipes at a receiver, so that they no longer set its exit
 * status once a restarted sender has delivered the pipe. A pipe is identified by its name and the
 * node name of its origin, which select its sink.
 */
#pragma once

#include "pipe/info.h"

struct retry_tracker;

[[nodiscard]] struct retry_tracker *retry_tracker_create();
void retry_tracker_destroy(struct retry_tracker *tracker);

void retry_tracker_add_failure(struct retry_tracker *tracker, const struct pipe_info *info);

/* Removes the failures of the pipe of `info`, and returns their number. */
[[nodiscard]] uint64_t retry_tracker_remove_failures(struct retry_tracker *tracker,
						     const struct pipe_info *info);
