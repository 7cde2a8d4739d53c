/*
 * Decides who feeds whom. Hosts form chains that start at the operator: each feeds at most one
 * other, so that no uplink carries the input twice. There is one chain unless a host needs data
 * that no chain's tail has any more, cannot be reached, or is slow; chains merge when they can.
 *
 * The planner sees only what agents report. It changes the public fields of a node and wakes the
 * node's task, which sends the orders. A wrong decision costs bandwidth, and never data.
 */
#pragma once

#include "base/log.h"
#include "base/scheduler.h"
#include "fanout/control.h"

enum feed_source : uint8_t {
	FEED_SOURCE_NONE, /* it is about to be placed, or has received all of the input */
	FEED_SOURCE_OPERATOR,
	FEED_SOURCE_PARENT,
};

/* One host. Zero-initialize it. */
struct chain_node {
	/* Set by the owner before chain_add_node(). */
	const char *name;
	struct task *task;
	bool is_listening;

	/* Kept up to date by the owner. */
	bool has_result; /* its command has ended; it can still forward the input */
	/* With FEED_SOURCE_OPERATOR: up to where the feed has been queued, and sent. */
	uint64_t queued_offset, sent_offset;

	/* The plan. */
	enum feed_source source;
	struct feed_id feed; /* that it receives */
	struct chain_node *parent, *child;
	uint64_t send_limit; /* of the operator's feed in a catch-up; else UINT64_MAX */

	struct agent_progress progress;

	/* Private. */
	TAILQ_ENTRY(chain_node) entry;
	TAILQ_ENTRY(chain_node) orphan_entry;
	struct chain_node *head; /* of its chain, during a review */
	/* At the start of the current period. */
	struct agent_progress baseline;
	uint64_t baseline_offered; /* the offset up to which its source had data for it */
	uint32_t baseline_generation;
	/* Consecutive periods. */
	unsigned slow_feed_count, slow_command_count;
	/* Since the last period in which a feed worked. */
	unsigned inbound_failure_count, outbound_failure_count;
	bool is_orphan;
	bool has_been_awaited; /* another chain is paused for it only once */
	bool has_slow_feed, has_slow_command;
	bool has_idle_member; /* of a head, during a review */
};

struct chain_planner {
	/* Set by the owner before chain_init(). */
	struct log *log;
	uint64_t window_bytes;  /* as in struct fanout_setup */
	uint64_t period_ns;     /* of the reviews; several times the agents' report interval */
	bool should_probe_head; /* false with --rate; cleared by the probe */

	/* Kept up to date by the owner. */
	uint64_t read_bytes;    /* of the input */
	uint64_t expected_size; /* a hint, or SIZE_UNKNOWN */

	/* Private. */
	struct task task;
	TAILQ_HEAD(, chain_node) nodes, orphans;
	uint64_t input_size; /* SIZE_UNKNOWN until the input has ended */
	uint64_t period_start_ns;
	uint64_t baseline_read_bytes;
	uint64_t reference_rate;   /* in bytes per second: what a feed has been seen to carry */
	struct chain_node *joiner; /* during a catch-up: the head that will merge; else nullptr */
	uint64_t catch_up_deadline_ns;
	uint32_t generation;
	bool has_demoted_slow_feed;
};

void chain_init(struct chain_planner *planner, struct scheduler *scheduler);

/* Every node must have been removed. */
void chain_clear(struct chain_planner *planner);

void chain_add_node(struct chain_planner *planner, struct chain_node *node);
void chain_remove_node(struct chain_planner *planner, struct chain_node *node);

/* Records that the input has ended, after `planner->read_bytes`. */
void chain_end_input(struct chain_planner *planner);

/* No field of `progress` may be lower than before. */
void chain_update_progress(struct chain_planner *planner, struct chain_node *node,
			   const struct agent_progress *progress);

/* Handles the failure of the feed from `parent` to its child. */
void chain_handle_feed_failure(struct chain_planner *planner, struct chain_node *parent,
			       enum feed_failure failure, const char *reason);

/* Whether a node waits to be placed. Until then, no node may be told to discard data or to exit. */
bool chain_has_orphans(const struct chain_planner *planner);

/* Returns the lowest offset that a node may yet need; UINT64_MAX if there is no node. */
uint64_t chain_get_needed_offset(const struct chain_planner *planner);
