/* The operator's link to one agent: sends the orders of the plan, and handles the reports. */
#pragma once

#include "fanout/distribution.h"
#include "fanout/host.h"
#include "fanout/peer.h"
#include "fanout/stall_timer.h"

/*
 *   STARTING --READY--> PLACED --no further use--> RELEASED --link closed--> CLOSED
 *
 * A failure skips states.
 */
enum host_session_state : uint8_t { HOST_STARTING, HOST_PLACED, HOST_RELEASED, HOST_CLOSED };

struct fanout_host {
	LIST_ENTRY(fanout_host) entry;
	struct task task;
	struct replay_reader reader; /* open while the operator feeds it */

	/* Private. */
	struct distribution *distribution;
	struct task *owner;
	enum host_session_state state;
	struct fanout_peer peer;
	struct chain_node node;
	struct key secret;
	struct agent_addresses addresses;
	struct pipe *outputs[FANOUT_OUTPUT_COUNT];
	uint32_t reader_generation;
	uint32_t ordered_generation; /* of the latest CONTROL_FEED; 0 after CONTROL_STOP_FEED */
	bool is_retaining;           /* the agent retains data for an outgoing feed */
	bool has_sent_input_end;
	uint64_t retention_deadline_ns;
	struct stall_timer stall_timer;
	struct stop_detector stop_detector;
	struct fanout_host_status status; /* owns `error` */
};

/* As distributor_add_agent(). The caller links `entry`, which fanout_host_destroy() unlinks. */
[[nodiscard]] struct fanout_host *host_session_create(struct distribution *distribution,
						      const char *name,
						      const struct fanout_setup *setup,
						      struct connection *connection,
						      struct task *owner);
