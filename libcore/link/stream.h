/* A stream is one direction of one pipe on a link. This is their common part, and their table. */
#pragma once

#include "link/access.h"
#include "link/sequencer.h"
#include "pipe/compressor.h"

enum stream_direction : uint8_t { STREAM_SEND, STREAM_RECV };

/*
 * A send stream changes state when it sends these frames:
 *
 *   READY --OPEN--> JOINING ---START---> ACTIVE --END or ABORT--> ENDED
 *                      '------ABORT----> CANCELLED -----START-----^
 *
 * An OPEN with FRAME_STARTED leads directly to ACTIVE, where the reverse stream of a duplex pipe
 * also begins. A receive stream is ACTIVE until END or ABORT arrives, and then ENDED. CLOSE
 * destroys a stream in any state but READY. A rewind (link/pass_exchange.h) leads from ENDED back
 * to ACTIVE.
 */
enum stream_state : uint8_t {
	STREAM_READY,
	STREAM_JOINING, /* the pipe is in its join phase; data may already be sent */
	STREAM_ACTIVE,
	STREAM_CANCELLED,
	STREAM_ENDED,
};

/* The first member of struct send_stream and struct recv_stream. */
struct stream {
	struct task task; /* woken by the pipe; marks the stream as pending */
	struct stream_table *table;
	struct pipe *pipe;
	RB_ENTRY(stream) tree_entry;
	TAILQ_ENTRY(stream) pending_entry;
	uint32_t pipe_number; /* as in outgoing frames */
	enum stream_direction direction;
	enum stream_state state;
	/* For STREAM_RECV only. Here they occupy what would be padding. */
	bool is_want_pending;   /* no CREDIT has been sent since the last WANT */
	bool is_inside_message; /* the last DATA frame ended inside a message */
};

TAILQ_HEAD(send_stream_queue, send_stream);

/* The state that the send streams of a link share; owned by send_stream.c. */
struct send_side {
	struct send_stream_queue unopened_streams; /* blocked by LINK_MAX_OPEN_PIPES */
	struct send_stream_queue flushing_streams; /* one-way: last frame not yet written */
	uint32_t last_pipe_number;
	uint64_t opened_count; /* OPEN frames sent */
	size_t active_count;   /* of those, the streams that still exist */
	struct compressor compressor;
	struct budget redelivery_budget;
};

/* The state that the receive streams of a link share; owned by recv_stream.c. */
struct recv_side {
	uint64_t opened_count; /* OPEN frames received */
	size_t active_count;   /* streams in STREAM_ACTIVE */
	/* Files that the memory budget has denied a full window, oldest first. */
	TAILQ_HEAD(, recv_stream) starved_streams;

	/* One-way links only. */
	struct recv_stream *full_stream; /* reading is paused until its sink catches up */
	bool is_budget_exhausted;        /* reading is paused until half of the budget is free */
	bool has_failed_sink;            /* and there is no return path to stop the sender */
};

struct stream_table {
	const struct link_config *config;
	const struct handshake *handshake;
	struct sequencer *sequencer;
	RB_HEAD(stream_tree, stream) tree;
	TAILQ_HEAD(, stream) pending_streams; /* those that may have a frame to send */
	size_t stream_count;
	char *interrupt_reason; /* from link_interrupt(); while set, incoming data is discarded */
	struct access_control access;
	struct send_side send;
	struct recv_side recv;
};

void stream_table_init(struct stream_table *table, struct sequencer *sequencer);

/* Frees the memory of `table`, which must have no streams. */
void stream_table_clear(struct stream_table *table);

/* Returns the stream with `direction` and `pipe_number`, or nullptr. */
struct stream *stream_table_find(struct stream_table *table, enum stream_direction direction,
				 uint32_t pipe_number);

/* Whether a stream of either direction has `pipe_number`. */
bool stream_table_has_pipe(struct stream_table *table, uint32_t pipe_number);

/* Iterates by pipe number. Returns the first for a `stream` of nullptr; nullptr after the last. */
struct stream *stream_table_get_next(struct stream_table *table, struct stream *stream);

/* Removes and returns the oldest pending stream, or nullptr. */
struct stream *stream_table_pop_pending(struct stream_table *table);

/* Initializes `stream`, in STREAM_READY, and adds it to `table`. */
void stream_register(struct stream *stream, struct stream_table *table,
		     enum stream_direction direction, uint32_t pipe_number);
void stream_unregister(struct stream *stream);

/* Queues `stream` for the stream scheduler, unless it is queued, and wakes the link. */
void stream_mark_pending(struct stream *stream);

/* Sets `is_window_limited` of the pipe, given the link's `rate` when saturated, or 0. */
void stream_diagnose_window(struct stream *stream, uint64_t rate);

/* Whether the sender retains the pipe's messages, to redeliver them to a restarted receiver. */
bool stream_is_redeliverable(const struct stream *stream);
