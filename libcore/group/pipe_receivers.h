/*
 * The receivers of one tx pipe: their acknowledgements and receive windows (flow control), and the
 * results of the subscribers behind them. It forwards their responses to the pipe, and fails the
 * subscribers of a receiver that leaves or is evicted.
 *
 * An unacknowledged pipe forwards no responses, and waits only for receivers that make progress.
 */
#pragma once

#include "group/late_admission.h"
#include "group/machine_tracker.h"
#include "group/pass_origin.h"
#include "group/transmitter.h"

/*
 * Acknowledged pipe:    INACTIVE -> JOINING -> ACTIVE; either of those -> FINISHED or EVICTED
 * Unacknowledged pipe:  INACTIVE -> ACTIVE <-> STALLED; either of those -> INACTIVE or EVICTED
 * Rewindable pipe:      also INACTIVE, JOINING or ACTIVE -> DEFERRED, which leads to ACTIVE,
 *                       FINISHED or EVICTED
 */
enum pipe_receiver_state : uint8_t {
	RECEIVER_INACTIVE, /* it has responded to the OFFER, and is not admitted */
	RECEIVER_JOINING,  /* admitted; its RESPONSE_ALL_QUERIED has not arrived */
	RECEIVER_ACTIVE,   /* admitted */
	RECEIVER_DEFERRED, /* admitted, but not served by the running pass */
	RECEIVER_STALLED,  /* admitted, but exempt from flow control until it makes progress */
	RECEIVER_FINISHED, /* its final ANSWERS has arrived */
	RECEIVER_EVICTED,
};

struct pipe_receiver {
	RB_ENTRY(pipe_receiver) tree_entry;
	struct remote_receiver *remote;
	enum pipe_receiver_state state;
	uint32_t first_block;
	struct progress_record progress; /* the latest */
	uint32_t response_count;
	uint64_t last_feedback_ns; /* about this pipe */
	uint64_t last_progress_ns;
	char *eviction_reason; /* for RECEIPTs; nullptr unless it is evicted */
	struct result_tracker results;
	struct late_admission *late; /* nullptr unless no pass has served this deferred receiver */
	bool is_silent;              /* as last reported to the origin of a rewindable pipe */

	/* The current measurement period of --min-rate. */
	uint64_t period_start_ns;
	uint64_t period_start_bytes;
	int bottleneck_score; /* the checks at which it was the bottleneck, minus the others */
};

/* Start with all zeroes but the first seven fields; block_sender_init() sets `cache`. */
struct pipe_receivers {
	struct pipe *pipe;
	uint32_t pipe_number;
	struct group_state *group;
	struct transmitter *transmitter;
	uint32_t first_block;            /* of the running pass */
	struct machine_tracker machines; /* of a rewindable pipe */
	struct pass_origin *origin;      /* likewise; else nullptr */
	uint32_t pass_index;
	struct pipe_cache *cache;
	RB_HEAD(pipe_receiver_tree, pipe_receiver) tree;
	size_t admitted_count;
	size_t subscriber_count;   /* behind the admitted receivers */
	size_t total_joined_count; /* of all subscribers so far */
};

/* The intersection of the windows of the admitted receivers that are not stalled. */
struct flow_control_limits {
	size_t receiver_count;
	uint32_t first_unacked; /* the first block that one of them lacks */
	/* The limit on the `total` of the cache. One block may overshoot its `bytes`. */
	struct extent max_total;
	uint64_t min_consumed_bytes; /* by one of their sinks; UINT64_MAX without a receiver */
	uint64_t blocking_tag;       /* a receiver that sets a limit, preferably a reached one */
	bool has_overrun_receiver;   /* of a best-effort pipe; `first_unacked` ignores it */
	bool forbids_compression;
	bool forbids_holes;
};

/* Removes all receivers. */
void pipe_receivers_clear(struct pipe_receivers *receivers);

bool pipe_receiver_is_admitted(const struct pipe_receiver *receiver);
bool pipe_receiver_is_flow_controlling(const struct pipe_receiver *receiver);

/* Returns the entry after `receiver`, or the first if `receiver` is nullptr. */
struct pipe_receiver *pipe_receivers_get_next(struct pipe_receivers *receivers,
					      struct pipe_receiver *receiver);

/* Returns the entry for `remote`, which is added as RECEIVER_INACTIVE if it is new. */
struct pipe_receiver *pipe_receivers_find_or_add(struct pipe_receivers *receivers,
						 struct remote_receiver *remote);

/* `receiver` must be RECEIVER_INACTIVE. */
void pipe_receivers_admit_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
				   uint32_t first_block);

/* Admits an inactive `receiver` of a rewindable pipe as a deferred one. */
void pipe_receivers_admit_late(struct pipe_receivers *receivers, struct pipe_receiver *receiver);

/* Advances the verification of what late receivers have kept. `task` is the pipe's consumer. */
void pipe_receivers_verify_late(struct pipe_receivers *receivers, struct task *task);

/* Reports a change to the origin of a rewindable pipe, for each subscriber without a result. */
void pipe_receivers_set_silent(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
			       bool is_silent);

/* Admits a deferred `receiver` at the start of the running pass, and sends a RECEIPT. */
void pipe_receivers_admit_to_pass(struct pipe_receivers *receivers, struct pipe_receiver *receiver);

/* Exempts a flow-controlling `receiver` from flow and congestion control, and sends DEFER. */
void pipe_receivers_defer_receiver(struct pipe_receivers *receivers,
				   struct pipe_receiver *receiver);

/* `receiver` must be admitted. A deferred one gets a DEFER in reply. */
void pipe_receivers_handle_progress(struct pipe_receivers *receivers,
				    struct pipe_receiver *receiver,
				    const struct progress_record *progress);

/* Forwards the responses that are next in order, and sends a RECEIPT. */
void pipe_receivers_handle_answers(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
				   const struct answers_record *answers);

/* Fails the subscribers of an admitted `receiver` with `reason`, and sends that in a RECEIPT. */
void pipe_receivers_evict_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
				   const char *reason);

/* Fails the subscribers of `receiver` that have no result, and frees it. */
void pipe_receivers_remove_receiver(struct pipe_receivers *receivers,
				    struct pipe_receiver *receiver);

/* Sends RECEIPT_ADMITTED or RECEIPT_REFUSED, according to the state of `receiver`. */
void pipe_receivers_send_receipt(struct pipe_receivers *receivers,
				 const struct pipe_receiver *receiver);

struct flow_control_limits pipe_receivers_compute_limits(struct pipe_receivers *receivers);

/* Sends RECEIPT_POLLED to the receivers whose window is full, or that pin much of the cache. */
void pipe_receivers_poll_blocking(struct pipe_receivers *receivers);

/* Whether any receiver is RECEIVER_JOINING. */
bool pipe_receivers_has_joining(struct pipe_receivers *receivers);

/* Whether a known receiver has neither responded to the OFFER of `offered_ns` nor timed out. */
bool pipe_receivers_has_pending_peer(struct pipe_receivers *receivers, uint64_t offered_ns);

static inline uint64_t pipe_receivers_get_elapsed_ns(const struct pipe_receivers *receivers,
						     uint64_t start_ns)
{
	return receivers->group->scheduler->now_ns - start_ns;
}
