/* Dispatches the incoming frames of a link, and aborts the pipes whose frames the peer lost. */
#pragma once

#include "link/stream.h"

/* A decoded BYE frame. */
struct bye {
	uint64_t opened_pipe_count;
	struct codec_strings strings; /* `reason` is empty if the peer finished normally */
};

/*
 * Handles frames until the input is exhausted, backpressure pauses it, or the connection fails. New
 * pipes enter the switch by `port`. Returns true, and fills in `bye`, if it stopped at a BYE.
 */
[[nodiscard]] bool dispatch_frames(struct stream_table *table, struct port *port, struct bye *bye);
