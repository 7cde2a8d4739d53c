/*
 * Counts, at the origin of a rewindable pipe, the machines among its subscribers.
 *
 * The sender of each group replaces the restarted receivers of that group
 * (group/machine_tracker.h). But a machine can also confirm in one group or over a link, restart,
 * and confirm in another group. So a node name counts only as often as it was provably in use at
 * one time: by subscribers of one group, or by those that were present before the data first ended,
 * when none can have confirmed. If those were on several hosts, each host is counted separately.
 */
#pragma once

#include "pipe/result_tracker.h"

enum machine_selection : uint8_t {
	MACHINES_CONFIRMED,
	MACHINES_PRESENT, /* also those that respond and owe a result */
};

/* `first_end_ns` is when the pipe had first both started and ended, or NEVER. */
uint32_t machine_count_compute(const struct result_tracker *results, uint64_t first_end_ns,
			       enum machine_selection selection);
