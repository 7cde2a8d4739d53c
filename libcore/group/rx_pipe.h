/*
 * A receiver's state for one pipe, from the join request until the sender has acknowledged the
 * results. It is the producer.
 */
#pragma once

#include "group/block_reader.h"
#include "group/progress_timer.h"
#include "group/response_queue.h"

/*
 * JOINING   -> RECEIVING             a RECEIPT or DEFER admits it; the switch gets the pipe
 * JOINING   -> CLOSED                the sender is detached
 * RECEIVING -> CLOSED or REJOINABLE  the sender is detached, and no more can be written to the pipe
 */
enum rx_pipe_state : uint8_t {
	RX_PIPE_JOINING,
	RX_PIPE_RECEIVING,
	RX_PIPE_CLOSED, /* retained while the OFFER is repeated, so that it is not joined again */
	RX_PIPE_REJOINABLE, /* a live pipe that was closed at a gap; the next OFFER replaces it */
};

/* ATTACHED changes once, to either of the others. No more records are exchanged after that. */
enum sender_attachment : uint8_t {
	SENDER_ATTACHED,
	SENDER_DETACHED,             /* it has all the responses */
	SENDER_DETACHED_UNCONFIRMED, /* it probably lacks the results */
};

/*
 * Of a rewindable pipe:
 *
 *   SERVED           -> LATE      a DEFER admits this receiver; its sink may report kept data
 *   SERVED           -> DEFERRED  a DEFER arrives after the admission
 *   LATE or DEFERRED -> SERVED    a RECEIPT admits this receiver to a later pass
 */
enum pass_state : uint8_t {
	PASS_STATE_NOT_REWINDABLE,
	PASS_STATE_SERVED,
	PASS_STATE_LATE,
	PASS_STATE_DEFERRED
};

enum detach_reason { DETACH_TIMED_OUT, DETACH_SENDER_LEFT, DETACH_REFUSED, DETACH_EVICTED };

struct rx_pipe {
	RB_ENTRY(rx_pipe) tree_entry;
	uint32_t number;
	enum rx_pipe_state state;
	enum sender_attachment attachment;
	struct pipe *pipe; /* nullptr in RX_PIPE_CLOSED and RX_PIPE_REJOINABLE */
	uint64_t last_offer_ns;

	/* Private. */
	struct task task;
	struct group_state *group;
	struct feedback_sender *feedback;
	struct reorder_buffer buffer;
	struct progress_timer progress_timer;
	struct block_reader reader;
	struct response_queue responses;
	enum pass_state pass_state;
	uint32_t first_block; /* of the latest admission */
	struct {
		enum offer_state state;
		uint32_t next_block;
		struct extent sent;
		int status;
	} offer;                  /* from the most advanced OFFER */
	char *abort_reason;       /* applies once the deliverable data is delivered; or nullptr */
	uint64_t join_warning_ns; /* when to warn that no RECEIPT has arrived, or NEVER */
};

/* Whether the switch can route the pipe. A rejoined pipe must come by the same route as before. */
bool rx_pipe_should_join(const struct feedback_sender *feedback, uint32_t pipe_number,
			 const struct pipe_info *info);

/* Starts to request admission to the pipe of `offer`. Borrows `feedback`. */
struct rx_pipe *rx_pipe_create(struct feedback_sender *feedback, const struct offer_record *offer);

/* Aborts the pipe if it is still open. */
void rx_pipe_destroy(struct rx_pipe *rx_pipe);

void rx_pipe_handle_offer(struct rx_pipe *rx_pipe, const struct offer_record *offer);
void rx_pipe_handle_receipt(struct rx_pipe *rx_pipe, const struct receipt_record *receipt);
void rx_pipe_handle_defer(struct rx_pipe *rx_pipe, const struct defer_record *defer);
void rx_pipe_handle_symbol(struct rx_pipe *rx_pipe, const struct symbol *symbol);

/* Stops waiting for the sender. The pipe fails unless all its blocks have arrived. */
void rx_pipe_detach_sender(struct rx_pipe *rx_pipe, enum detach_reason reason);

/* Returns how long the sender may be silent before DETACH_TIMED_OUT. */
uint64_t rx_pipe_get_timeout(const struct rx_pipe *rx_pipe);

/* Logs that the subscribed pipe `name` is not received. An empty `reason` means a late join. */
void rx_pipe_log_missed(struct log *log, const char *name, const char *reason);
