/*
 * Credit-based flow control for one direction of one pipe. The sender, the receiver and vpipe-dump
 * each keep this state, and update it by the same rules.
 */
#pragma once

#include "link/frame.h"

/* Offsets and counts are relative to the pipe's OPEN frame. */
struct flow_control {
	uint64_t byte_limit;      /* highest offset allowed; UINT64_MAX if unlimited or unknown */
	struct extent consumed;   /* by the sink, as of the last CREDIT */
	uint32_t serial;          /* number of times that the sender has returned its credit */
	uint32_t window_messages; /* allowed beyond `consumed.messages`; 0 for no limit */
};

/* Sets `window_messages` from the receiver's HELLO. It does not apply to a `kind` of PIPE_BYTES. */
void flow_control_set_message_window(struct flow_control *flow, enum pipe_kind kind,
				     uint32_t window_messages);

/*
 * Applies a CREDIT frame whose header offset is `consumed_bytes`. A known `byte_limit` only grows.
 * A grant with another serial crossed the WANT that returned the credit, and is ignored.
 */
void flow_control_apply_credit(struct flow_control *flow, const struct credit *credit,
			       uint64_t consumed_bytes);

/* Applies a WANT of 0 sent at `offset`: at most `initial_window` bytes of credit remain. */
void flow_control_return_credit(struct flow_control *flow, uint64_t offset,
				uint32_t initial_window);

/* Applies a HOLE of `size` bytes, which uses only CHUNK_HOLE_COST of credit. */
void flow_control_apply_hole(struct flow_control *flow, uint64_t size);

/* Returns the bytes and messages that may still be sent from `position`. */
struct extent flow_control_get_credit(const struct flow_control *flow, struct extent position);

/*
 * Returns the offset in the middle of the window. The receiver must send a CREDIT once its sink has
 * passed that offset, so a sender that has passed it may wait for one.
 */
uint64_t flow_control_get_update_offset(const struct flow_control *flow);
