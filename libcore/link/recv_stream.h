/*
 * The receiving half of a pipe on a link: the pipe's producer. On a two-way link it applies flow
 * control with CREDIT frames. A one-way link has no credit to withhold, so its backpressure is to
 * stop reading; the sinks are told of that, and may then spool.
 */
#pragma once

#include "link/stream.h"

/* Each `base` below has the direction STREAM_RECV. */

/* Creates the stream for an OPEN frame with `info` and `flags`, and returns its new pipe. */
struct pipe *recv_stream_open(struct stream_table *table, uint32_t pipe_number,
			      const struct pipe_info *info, uint8_t flags);

/* Creates the reverse stream of the duplex pipe that `forward` has just opened. */
void recv_stream_open_reverse(const struct stream *forward);

/* Aborts the pipe with `reason` unless it has ended, and frees `base`. */
void recv_stream_destroy(struct stream *base, const char *reason);

/* Handles any frame from the stream's sender but OPEN. Returns false if `frame` is invalid. */
[[nodiscard]] bool recv_stream_handle_frame(struct stream *base, const struct frame *frame);

/* Sends CREDIT, DEMAND and ANSWER if due. Closes and frees `base` if its consumer is gone. */
void recv_stream_send_pending(struct stream *base);

/* One-way: pauses or resumes reading from the connection, depending on the sinks' backlog. */
void recv_stream_update_backpressure(struct stream_table *table);
