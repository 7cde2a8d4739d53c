/*
 * Further passes across a link to a relay; see FURTHER PASSES in vpipe-wire(5). It mirrors the
 * state of a rewindable pipe: the consumer's upstream in DEMAND, and the producer's downstream in
 * REWOUND, PREFIX and SETTLE. The offsets of a stream keep ascending when its pipe is rewound, so
 * flow control does not know of passes.
 */
#pragma once

#include "link/stream.h"

/*
 * The state of a send stream and of a receive stream. Few pipes have further passes, so a stream
 * holds only a pointer, which is nullptr until the first DEMAND. The stream releases it with
 * free().
 */
struct pass_supply;
struct pass_request;

/* Handles DEMAND, and allocates `*supply` if it is the first. Returns false if it is invalid. */
[[nodiscard]] bool pass_supply_handle_demand(struct pass_supply **supply, struct pipe *pipe,
					     const struct frame *frame);

/* Returns the stream offset at which the running pass started. */
uint64_t pass_supply_get_start_offset(const struct pass_supply *supply);

/* Sends the frames that are due, at stream `offset`. Returns true if it has rewound the pipe. */
[[nodiscard]] bool pass_supply_send_due(struct pass_supply *supply, struct stream *stream,
					uint64_t offset);

/* Handles REWOUND, PREFIX or SETTLE. Returns false if it is invalid. */
[[nodiscard]] bool pass_request_handle_frame(struct pass_request *request, struct pipe *pipe,
					     const struct frame *frame);

/*
 * Sends DEMAND if it is due, and allocates `*request` for the first. Returns true if that requests
 * a rewind.
 */
[[nodiscard]] bool pass_request_send_due(struct pass_request **request, struct stream *stream);
