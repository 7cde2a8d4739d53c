/* The sender's state for one pipe, from the first OFFER to the last result. It is the consumer. */
#pragma once

#include "group/block_sender.h"

/*
 * ACTIVE    -> FINISHED   no receiver is awaited, and the linger time is over
 * FINISHED  -> ACTIVE     a record arrives, or a new receiver, before the sender closes the pipe
 * FINISHED  -> SUSPENDED  tx_pipe_suspend()
 * SUSPENDED -> ACTIVE     tx_pipe_resume()
 */
enum tx_pipe_state : uint8_t { TX_PIPE_ACTIVE, TX_PIPE_FINISHED, TX_PIPE_SUSPENDED };

/*
 * OPEN     -> CLOSED    every known receiver has responded or timed out; blocks may now be sent
 * CLOSED   -> REOPENED  tx_pipe_await_new_peer(); sending continues
 * REOPENED -> CLOSED    the new receiver has responded or timed out, or the first block is evicted
 */
enum join_phase : uint8_t { JOIN_PHASE_OPEN, JOIN_PHASE_CLOSED, JOIN_PHASE_REOPENED };

struct tx_pipe {
	struct pipe_receivers receivers;
	struct block_sender blocks;
	struct task task;

	/* For the sender. A pipe is in `ready_queue` while it can send, or is finished. */
	RB_ENTRY(tx_pipe) tree_entry;
	TAILQ_ENTRY(tx_pipe) ready_entry;
	struct tx_pipe_queue *ready_queue;
	bool is_queued;
	enum tx_pipe_state state;

	/* Private. */
	enum join_phase join_phase;
	enum offer_state offered_state; /* these two are from the latest OFFER */
	bool was_offered_as_started;
	bool is_unsettled; /* it is rewindable, and a receiver or a missing one keeps it open */
	bool is_follow_up; /* it is rewindable, and was opened after another pipe had started */
	bool is_resuming;  /* the first pass waits until all kept data is verified */
	uint64_t resume_start_ns;  /* when that wait began, or NEVER */
	uint64_t pass_offset;      /* at which the running pass starts */
	bool needs_eviction_check; /* before the next tick of `liveness_timer` */
	uint64_t opened_ns;
	uint64_t join_end_ns;  /* the earliest end of the join phase */
	uint64_t grace_end_ns; /* late receivers can join at the first block until then */
	uint64_t discovery_end_ns;
	uint64_t last_offer_ns;
	uint64_t closed_ns; /* once `offered_state` is not OFFER_OPEN: when it changed */
	struct backoff offer_backoff;
	struct backoff poll_backoff; /* runs while flow control blocks the pipe */
	struct liveness_timer liveness_timer;
};

TAILQ_HEAD(tx_pipe_queue, tx_pipe);

/*
 * Attaches to `pipe` as its consumer. `join_start_ns` is the current time, or the start of a recent
 * join phase to which the receivers have already responded. Until `discovery_end_ns`, a new
 * receiver is admitted at the first block if that is still cached.
 */
struct tx_pipe *tx_pipe_create(struct pipe *pipe, uint32_t pipe_number,
			       struct transmitter *transmitter, struct tx_pipe_queue *ready_queue,
			       uint64_t join_start_ns, uint64_t discovery_end_ns);

/* Fails the subscribers that have no result, and detaches from the pipe. */
void tx_pipe_destroy(struct tx_pipe *tx_pipe);

/*
 * Sends up to `max_symbols` symbols, and returns their number. Removes `tx_pipe` from the ready
 * queue if it has no more to send, and moves it to the tail unless its block is almost sent.
 */
unsigned tx_pipe_send_symbols(struct tx_pipe *tx_pipe, unsigned max_symbols);

/* Handles a FEEDBACK record from `remote` that has the number of this pipe. */
void tx_pipe_handle_record(struct tx_pipe *tx_pipe, struct remote_receiver *remote,
			   const struct record *record);

/* Whether the pipe has ended, and a receiver that is still unknown could get all of it. */
bool tx_pipe_can_serve_new_peer(const struct tx_pipe *tx_pipe);

/* Stops the timers and OFFERs of a finished pipe, and removes it from the ready queue. */
void tx_pipe_suspend(struct tx_pipe *tx_pipe);

/* Makes the pipe TX_PIPE_ACTIVE, and wakes its task. */
void tx_pipe_resume(struct tx_pipe *tx_pipe);

/* Reopens the join phase if a known receiver has not responded and can still get the whole pipe. */
void tx_pipe_await_new_peer(struct tx_pipe *tx_pipe);

/* Wakes a rewindable pipe, which stays open while any other is unsettled. */
void tx_pipe_wake_if_rewindable(struct tx_pipe *tx_pipe);

/* Runs eviction_check_receivers() without waiting for the next tick. */
void tx_pipe_request_eviction_check(struct tx_pipe *tx_pipe);
