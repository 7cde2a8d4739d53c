/*
 * The buffer between a pipe and its sink. Data bypasses it when possible. It spools an incomplete
 * message, a pipe under --whole, and data that would cause head-of-line blocking.
 */
#pragma once

#include "endpoint/sink.h"
#include "pipe/line_prefixer.h"

/* The owner sets `client`, `spool`, `prefixer` and `is_atomic`, and zeroes the rest. */
struct sink_buffer {
	struct sink_client client;
	struct spool *spool;
	struct spool_queue *queue;      /* nullptr while it is empty */
	struct line_prefixer *prefixer; /* for --tag, or nullptr; the buffer owns it */
	uint64_t ready_bytes;           /* in `queue`, up to its last message boundary */
	uint64_t contiguous_bytes; /* of those, the bytes to write before another pipe may write */
	STAILQ_HEAD(, spooled_hole) holes; /* within the data of `queue` */
	uint64_t unspooled_bytes;          /* popped from `queue` so far */
	uint64_t lost_message_count;       /* in gaps */
	bool is_atomic; /* --whole: there is no output before the pipe has ended */
};

enum sink_buffer_result {
	SINK_BUFFER_OK,       /* it waits for the pipe, the sink or the spool's disk */
	SINK_BUFFER_OVERFLOW, /* the spool is full, and this buffer has no output to release */
	SINK_BUFFER_BLOCKED,  /* the spool is full until the sink accepts data */
};

/* When sink_buffer_move_data() may pass data to the sink. */
enum sink_access {
	SINK_ACCESS_NONE,
	SINK_ACCESS_CONTENDED, /* a new message only while the sink is idle, so the lock can pass */
	SINK_ACCESS_FULL,
};

/*
 * Moves data from the pipe to `sink`. Data that the sink cannot accept stays in the pipe, unless
 * `should_spool` is set.
 */
[[nodiscard]] enum sink_buffer_result sink_buffer_move_data(struct sink_buffer *buffer,
							    struct sink *sink,
							    enum sink_access access,
							    bool should_spool);

/* Whether the output consists of messages or lines, between which other pipes may write. */
bool sink_buffer_can_interleave(const struct sink_buffer *buffer);

bool sink_buffer_has_output(const struct sink_buffer *buffer);

/* Whether the pipe has ended or aborted, and all of its output has been passed to the sink. */
bool sink_buffer_is_drained(const struct sink_buffer *buffer);

void sink_buffer_clear(struct sink_buffer *buffer);
