/*
 * Further passes over a rewindable pipe: decides which receivers the running pass continues
 * without, where the next one starts, and when the sender stops waiting for receivers.
 */
#pragma once

#include "group/pipe_receivers.h"

/* What the receivers of a pipe need at one time. */
struct pass_demand {
	size_t active_count;        /* receivers that still need the running pass */
	size_t ready_count;         /* receivers that a further pass would admit */
	uint64_t min_offset;        /* the lowest that one of those needs */
	uint64_t earliest_start_ns; /* of a further pass, while a late receiver is not ready */
	size_t verifying_count;     /* late receivers that respond, and are not ready */
	uint64_t last_verified_ns;  /* the latest progress of one of those */
	bool has_live_receiver;     /* that owes a result, or waits for a pass */
};

/* Defers the receivers that are silent, or whose stall holds others up. */
void pass_planner_defer_stalled(struct pipe_receivers *receivers);

/* Tells the origin which receivers have become silent, and which respond again. */
void pass_planner_report_liveness(struct pipe_receivers *receivers);

/* Also advances `last_demand_ns` of the origin. */
struct pass_demand pass_planner_measure_demand(struct pipe_receivers *receivers);

/* Admits the ready receivers to the pass that has just started, at `receivers->first_block`. */
void pass_planner_admit_ready(struct pipe_receivers *receivers);

/*
 * Returns whether the sender waits for no more receivers, provided that none is live. Otherwise it
 * arms `task` for --timeout, and logs the reason for a long wait.
 */
[[nodiscard]] bool pass_planner_poll_settled(struct pipe_receivers *receivers, struct task *task);

/* Before a settled pipe is closed: evicts the receivers that have been silent for --timeout. */
void pass_planner_evict_silent(struct pipe_receivers *receivers);
