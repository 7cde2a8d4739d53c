/* The reorder buffer for one direction of a TCP connection: delivers each byte once, in order. */
#pragma once

#include <sys/tree.h>

#include "base/budget.h"
#include "dump/packet.h"

/* Set `deliver_bytes` and `budget`, and zero the rest. */
struct tcp_reassembly {
	/* Receives the next bytes of the stream. The `missing_size` bytes are never delivered. */
	void (*deliver_bytes)(struct tcp_reassembly *reassembly, struct captured_bytes bytes);
	struct budget *budget; /* for out-of-order segments */

	bool has_first_sequence;
	uint32_t first_sequence;
	uint64_t next_offset;      /* of the next byte to deliver; the first is at 0 */
	uint64_t max_offset;       /* the highest end of any segment */
	uint64_t acked_offset;     /* by the receiver */
	uint64_t retransmit_count; /* segments with no new byte: retransmitted, or captured twice */
	uint64_t hole_count;       /* byte ranges that were sent, but not captured */

	/* Private. */
	RB_HEAD(out_of_order_tree, queued_segment) out_of_order;
	uint64_t charged_bytes;
	uint64_t hole_deadline_ns; /* for skipping the first hole; 0 until that is acknowledged */
};

/* Sets the sequence number of offset 0, unless an earlier call or segment has set it. */
void tcp_reassembly_set_first_sequence(struct tcp_reassembly *reassembly, uint32_t sequence);

/*
 * Delivers or copies `bytes`. While the fair share of `budget` is exceeded, it skips the first
 * hole.
 */
void tcp_reassembly_add_segment(struct tcp_reassembly *reassembly, uint32_t sequence,
				struct captured_bytes bytes);

/*
 * Records that the receiver has every byte before `sequence`. A hole below that is a loss in the
 * capture and not in the network, so it is skipped, after a timeout for reordered packets.
 */
void tcp_reassembly_handle_ack(struct tcp_reassembly *reassembly, uint32_t sequence,
			       uint64_t now_ns);

/* Skips every hole, and delivers all queued segments. */
void tcp_reassembly_flush_segments(struct tcp_reassembly *reassembly);
