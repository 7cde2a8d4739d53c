/* A simulated source under the shipped send tracker: it reads a payload at a configurable pace. */
#pragma once

#include "pipe/rewind_index.h"
#include "session/send_tracker.h"
#include "support/test_payload.h"

struct sim_source {
	/* Set by the caller, who zeroes the rest. */
	struct pipe_info info; /* without `origin` */
	struct random *random;
	size_t size;             /* of the payload; that of messages may be slightly larger */
	size_t max_message_size; /* after the header */
	uint64_t message_limit;  /* 0 for none */
	size_t read_size;        /* 0 reads up to the end of the current message */
	uint64_t read_interval_ns;
	bool has_jitter;      /* draws those two from the upper half of their range */
	uint64_t rate;        /* bytes per second, or 0 */
	bool waits_for_start; /* reads nothing during the join phase */
	bool has_holes;       /* a byte pipe has runs of zeroes, which are written as holes */
	bool should_fail;     /* after the payload, in place of end of file */
	bool is_rewindable;
	bool is_resumable; /* as with mcast-send --resume */
	uint32_t quorum;
	bool is_seekable;          /* as a file is; `info.size` must then be `size` */
	size_t unit_size;          /* of a directory; a delta then replaces `payload` */
	uint64_t hash_interval_ns; /* for each segment of a kept prefix */
	/* These may be nullptr. */
	void (*observe_read)(struct sim_source *source); /* before each read */
	void (*observe_response)(struct sim_source *source, const struct response *response);
	void (*handle_result)(struct sim_source *source);

	/* Results. */
	struct test_payload payload; /* an interrupt truncates that of a live pipe */
	struct pipe *pipe;           /* nullptr once `is_done` */
	bool is_done;
	struct error *error;
	uint32_t subscriber_counts[SUBSCRIBER_FAILED + 1]; /* by state, when the pipe finished */
	uint64_t start_ns;                                 /* the end of the join phase, or 0 */
	uint64_t read_ns;                                  /* the time of the last read */
	size_t offset;                                     /* in the payload, after that read */
	bool has_reached_eof;                              /* in any pass */

	/* Private. */
	struct task task;
	struct send_tracker *tracker;
	struct transfer_batch batch;
	struct message_splitter splitter;
	uint64_t next_read_ns;
	uint64_t next_hash_ns;
	struct rewind_checkpoint hashed_checkpoint;
};

/* Creates the payload and the pipe, which the caller then offers through `port`. */
void sim_source_start(struct sim_source *source, struct engine_context *engine, struct port *port);

bool sim_source_has_succeeded(const struct sim_source *source);

/* Returns the message of `source->error`, or "". */
const char *sim_source_get_error(const struct sim_source *source);

/* Abandons the pipe, unless the source is done, and frees the payload. */
void sim_source_clear(struct sim_source *source);
