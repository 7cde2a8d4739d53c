/*
 * The producer's side of a sent pipe, apart from its data: runs the join phase, decides what an
 * error or a signal does to the pipe, and records the results of its receivers.
 */
#pragma once

#include "base/error.h"
#include "pipe/message_splitter.h"
#include "pipe/prefix_verifier.h"
#include "session/engine_context.h"

/* Counters over a set of sent pipes. */
struct transfer_batch {
	struct task *owner; /* woken when a count decreases */
	size_t unfinished_count;
	size_t sending_count; /* pipes in SEND_ACTIVE */
	uint64_t sending_weight;
	uint64_t sent_bytes;
	size_t failed_count;
	bool has_started_pipe;
	bool has_logged_wait; /* for the machines that are missing behind relays */
};

[[nodiscard]] struct transfer_batch *transfer_batch_create(struct task *owner);

/* Frees `batch`, which may be nullptr, as soon as its last pipe has finished. */
void transfer_batch_release(struct transfer_batch *batch);

/* ACTIVE -> AWAITING_RESULTS -> FINISHED; the middle state may be skipped. */
enum send_state : uint8_t {
	SEND_ACTIVE,           /* the consumer has not dequeued all data */
	SEND_AWAITING_RESULTS, /* the pipe is drained */
	SEND_FINISHED, /* the consumer has detached, or the pipe was withdrawn before it started */
};

struct send_tracker_config {
	struct port *port; /* through which the caller offers the pipe */
	struct transfer_batch *batch;
	const struct message_splitter *splitter; /* that cuts the input into the pipe's chunks */
	uint32_t weight;                         /* in `batch->sending_weight` */
	uint32_t quorum;                         /* MIN of --expect N,MIN, or 0 */
};

/* Other modules only read the fields. */
struct send_tracker {
	struct transfer transfer;
	struct result_tracker results;
	struct prefix_verifier verifier; /* of a seekable pipe; the producer gives it digests */
	struct unit_set *kept_units;     /* once the seek is a delta; the producer takes it over */
	struct send_tracker_config config;
	struct engine_context *engine;
	struct task *producer;
	struct pipe *pipe;
	struct error *error;       /* from send_tracker_fail(), or nullptr */
	uint64_t join_deadline_ns; /* 0 while the pipe has no route */
	uint64_t counted_bytes;    /* in `batch->sent_bytes` */
	uint64_t idle_start_ns; /* of a pipe with GROUP_ROUTE_REMOTE; 0 while it makes progress */
	enum send_state state;
	bool is_follow_up; /* another pipe of the batch had started when it was opened */
};

/* Creates a pipe with `info`, and its tracker. The caller writes the data, in task `producer`. */
[[nodiscard]] struct send_tracker *send_tracker_create(struct engine_context *engine,
						       const struct pipe_info *info,
						       struct task *producer,
						       const struct send_tracker_config *config);

/*
 * Aborts an open pipe with `error`, which it takes over. Receivers ignore a pipe that fails before
 * it starts, so the abort is deferred until they have had time to join.
 */
void send_tracker_fail(struct send_tracker *tracker, struct error *error);

/* Whether the producer may write to the pipe. */
bool send_tracker_is_writable(const struct send_tracker *tracker);

/* Whether the producer must supply `verifier`, and write nothing, until the pipe has its seek. */
bool send_tracker_is_verifying(const struct send_tracker *tracker);

/* For a producer that pops responses itself; send_tracker_update() does it otherwise. */
void send_tracker_handle_response(struct send_tracker *tracker, const struct response *response);

/* Call at the end of each run of the producer: handles responses, and runs the join phase. */
void send_tracker_update(struct send_tracker *tracker);

/*
 * Handles a signal for every sent pipe in `transfers`: a live pipe ends after its queued messages,
 * and any other fails with `reason`, unless all of it has been sent.
 */
void send_tracker_interrupt_all(struct transfer_table *transfers, const char *reason);

/*
 * Records the outcome and frees `tracker`; a result that is still pending counts as a failure.
 * Returns nullptr if the pipe was delivered. The caller then detaches from the pipe.
 */
[[nodiscard]] struct error *send_tracker_close(struct send_tracker *tracker);
