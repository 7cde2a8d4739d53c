/*
 * A simulated sink back end under the shipped delivery. Written messages are volatile until a flush
 * or the commit makes them durable. The sink asserts that:
 *
 *   - the data matches the payload, and messages are complete, in order and not repeated;
 *   - messages are missing only in a best-effort pipe, and as many as its gaps count;
 *   - no message is reported as consumed before it is written, or as durable before it is flushed;
 *   - incomplete data is committed only if the pipe is live, or continues after a restart;
 *   - a successful result for an ended pipe follows a commit.
 *
 * It echoes a duplex pipe.
 */
#pragma once

#include "endpoint/delivery.h"
#include "support/test_payload.h"

/* All zeroes is a file on an infinitely fast disk. Only `is_command` must remain constant. */
struct sim_sink_config {
	uint64_t rate; /* bytes per second, or 0 */
	/* Each operation takes a random time between half of its maximum and the maximum. */
	uint64_t max_write_delay_ns, max_flush_delay_ns, max_commit_delay_ns;
	bool is_stalled; /* no write or commit completes */
	bool is_failing; /* every write, flush and commit fails */
	bool is_command; /* there is no flush, and the commit is the command's end of file */
};

enum sim_sink_state {
	SIM_SINK_IDLE,     /* no pipe yet, or one that was withdrawn before it started */
	SIM_SINK_ACTIVE,   /* `pipe` is valid */
	SIM_SINK_COMPLETE, /* committed, up to the end of the payload */
	SIM_SINK_DETACHED, /* committed without an error before the end, after an interrupt */
	SIM_SINK_FAILED,   /* `error` has the cause */
};

struct sim_sink {
	/* Set by the caller. */
	struct delivery_set *deliveries;
	const struct test_payload *payload;
	const struct sim_sink_config *config;
	struct random *random;
	struct receive_counter *counters[MAX_RECEIVE_COUNTERS]; /* may be nullptr */
	bool *has_message; /* by index, shared with other sinks of the process; or nullptr */
	/* What an earlier receiver has left of a byte pipe, unless `kept_data` is nullptr. */
	const uint8_t *kept_data;
	size_t kept_size;
	uint64_t hash_interval_ns; /* for each segment of that */
	/* Called on each run of a started sink; false delays the commit. May be nullptr. */
	bool (*poll_replies)(struct sim_sink *sink);
	/* Called last, with `pipe` still valid; it may clear and free the sink. May be nullptr. */
	void (*handle_result)(struct sim_sink *sink);

	/* Results, for the latest pipe. */
	enum sim_sink_state state;
	struct pipe *pipe;
	struct error *error;
	bool is_committed;      /* for a command: it has read end of file */
	uint64_t offset;        /* in the payload, after the last byte written */
	uint64_t start_offset;  /* in the payload, after the kept data that was used */
	uint64_t write_ns;      /* the time of the last write */
	uint64_t message_count; /* written */
	uint64_t durable_count; /* of those, the messages that survive a power failure */
	uint64_t lost_count;    /* in gaps; set by the commit */
	uint64_t next_index;    /* in the payload, after the last message written; or 0 */
	/*
	 * Bounds on the payload index of the pipe's first message, which a gap may have replaced.
	 * They are equal after a complete pipe. The caller may narrow them after the accept call.
	 */
	uint64_t min_first_index, max_first_index;

	/* Private. */
	struct sink base;
	struct delivery *delivery;
	struct delivery_observer observer;
	struct task flush_task;
	struct pipe *echo_pipe;
	struct byte_queue unchecked; /* written, and shorter than a message header */
	uint64_t message_end_offset, flushing_count;
	uint64_t write_deadline_ns, flush_deadline_ns, commit_deadline_ns, hash_deadline_ns;
};

/* Starts a delivery of `pipe`. A sink that is not SIM_SINK_ACTIVE may be used again. */
void sim_sink_accept_pipe(struct sim_sink *sink, struct pipe *pipe);

/* Has an active sink check its configuration, and call `poll_replies`, again. */
void sim_sink_wake(struct sim_sink *sink);

/*
 * Fails an active sink at once, as SIGKILL or a power failure does; the latter loses the messages
 * after `durable_count`. The caller must destroy the pipe's link or group before any task runs.
 */
void sim_sink_kill(struct sim_sink *sink);

/* Kills the sink, and frees `error`. */
void sim_sink_clear(struct sim_sink *sink);
