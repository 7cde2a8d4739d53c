/* The sending half of a pipe on a link: the pipe's consumer. The stream scheduler drives it. */
#pragma once

#include "link/flow_control.h"
#include "link/pass_exchange.h"

struct send_stream {
	struct stream base;
	/* By state: `unopened_streams`, a queue of the scheduler, or `flushing_streams`. */
	struct send_stream_queue *queue; /* or nullptr */
	TAILQ_ENTRY(send_stream) queue_entry;
	/* The pipe's position at stream offset 0. After a rewind it is negative, modulo 2^64. */
	struct extent start_position;
	struct pass_supply *pass_supply; /* or nullptr */
	struct flow_control flow;
	uint64_t requested_window; /* in the last WANT */
	uint64_t last_bulk_ns;     /* when bulk data was last sent */
	uint64_t flush_offset;     /* where END or ABORT ends in the connection's output */
	struct redelivery_queue *redelivery_queue; /* nullptr unless stream_is_redeliverable() */
	struct compress_backoff compress_backoff;
	bool has_irrevocable_messages; /* consumed by a sink that confirms only when it finishes */
	bool is_inside_message;        /* the last chunk that was dequeued ended inside a message */
	bool has_kept_reports;         /* a subscriber may be waiting for SEEK */
	bool has_sent_seek;            /* or END, which no SEEK may follow */
	bool has_sent_end;             /* in any pass */
	bool is_live_reopened;         /* a live pipe, whose relay has restarted */
};

/* Downcasts `base`, which has the direction STREAM_SEND. */
struct send_stream *send_stream_from_base(struct stream *base);

/* Creates a stream, with an unused pipe number, that becomes the consumer of `pipe`. */
void send_stream_create(struct stream_table *table, struct pipe *pipe);

/* Creates the reverse stream of `forward`, a duplex pipe that the peer has just opened. */
void send_stream_open_reverse(struct stream_table *table, uint32_t pipe_number,
			      struct pipe *forward);

/* Fails the pipe with `reason`, and frees `stream`. */
void send_stream_abort(struct send_stream *stream, const char *reason);

/*
 * Handles a restart of the peer. A redeliverable pipe gets a new stream, which begins after the
 * last durable message. So does a live pipe to a relay, at the next message. Any other open pipe
 * fails with `reason`. Either way `stream` is freed, unless it is in STREAM_READY.
 */
void send_stream_restart(struct send_stream *stream, const char *reason);

/* Moves `stream` to the tail of `queue`, or out of its queue if `queue` is nullptr. */
void send_stream_move_to_queue(struct send_stream *stream, struct send_stream_queue *queue);

/* Moves `stream`, in STREAM_READY, to `queue` until its OPEN may be sent. */
void send_stream_defer_open(struct send_stream *stream, struct send_stream_queue *queue);

/* Sends OPEN, START, SEEK and the frames for passes if due. Returns whether DATA is allowed. */
[[nodiscard]] bool send_stream_send_opening(struct send_stream *stream);

/* Whether the pipe has a chunk that flow control allows to be sent. */
bool send_stream_can_send(const struct send_stream *stream);

/* Sends one HOLE frame, or one DATA frame with at most `max_bytes` of data. */
void send_stream_send_data(struct send_stream *stream, size_t max_bytes);

/* Sends END, ABORT or WANT if one is due, in a state that allows DATA. */
void send_stream_send_control(struct send_stream *stream);

/* Sends an empty DATA frame, from whose position the peer learns how much data was lost. */
void send_stream_send_position(struct send_stream *stream);

/* Handles CREDIT, ANSWER, DEMAND or CLOSE, which frees `stream`. Returns false if invalid. */
[[nodiscard]] bool send_stream_handle_frame(struct send_stream *stream, const struct frame *frame);

/* One-way: reports RESPONSE_SENT for, and frees, each stream whose last frame has been written. */
void send_stream_complete_flushed(struct stream_table *table);

/* Encodes a heartbeat entry for a few of the send streams, blocked ones first. */
void send_stream_encode_heartbeat(struct stream_table *table, struct writer *fields);
