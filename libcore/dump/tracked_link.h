/*
 * The state of one link as inferred from a capture, and the cause of any wait that affects all of
 * its pipes. The flags are independent observations, since a capture may miss any frame.
 */
#pragma once

#include "dump/parsed_frame.h"
#include "link/frame_reorder.h"

/* The TCP state of one direction. */
struct tcp_send_state {
	bool has_zero_window;
	bool has_unacked_data;
	uint64_t last_ack_ns; /* when the acknowledgement last advanced, or nothing was in flight */
	bool is_inside_frame;
};

/* One end of a link, and the direction in which it sends. */
struct tracked_side {
	struct tracked_link *link;
	struct host_label label;
	uint32_t window_bytes; /* the initial credit that it grants; 0 without its HELLO */
	uint32_t window_messages;
	uint64_t sent_bytes;
	uint64_t retransmit_count; /* TCP segments and frames */
	bool is_seen;              /* a capture filter may pass only one direction */
	uint64_t last_seen_ns;
	bool has_sent_bye;
	bool is_seen_from_start;
	uint64_t seen_pipe_count; /* of the pipes that this side opened */

	bool has_sequence;
	uint32_t next_sequence;
	bool is_awaiting_reply; /* to a WANT, which always gets one */
	bool is_awaiting_ack;
	uint32_t expected_ack;
	uint64_t request_ns; /* or the time of the peer's last frame, if that is later */

	struct frame_reorder early_frames; /* of a parallel link: not yet applied to their flows */

	/* One ACK request at a time is timed, from the capture point to the peer and back. */
	bool has_probe;
	uint32_t probe_sequence;
	uint64_t probe_ns;
	uint64_t min_probe_duration_ns; /* 0 if unknown */

	struct tcp_send_state tcp;
	struct wait_stats wait_stats; /* of the waits that affect every pipe */
};

struct tracked_link {
	TAILQ_ENTRY(tracked_link) entry;
	RB_ENTRY(tracked_link) tree_entry;
	struct analysis *analysis;
	struct id id; /* nil unless the link is resumable or parallel */
	struct tracked_side sides[2];
	size_t initiator_index; /* in `sides` */

	uint64_t start_ns;
	uint64_t last_update_ns;
	uint64_t frame_count;
	uint32_t connection_count; /* primary connections, each of which replaced the one before */
	uint32_t subflow_count;    /* connections that were added to those (-P) */
	uint32_t reference_count;  /* conversations that refer to it */
	bool has_hello;
	bool is_resumable;
	bool is_parallel;
	bool is_one_way;
	bool is_keyed;
	bool is_opaque; /* has frames that cannot be decrypted */
	bool is_disconnected;
	char *refusal_reason;
};

/* Adds the time since `last_update_ns` to `wait_stats`. Call it before every change to `link`. */
void tracked_link_advance_time(struct tracked_link *link);

/* Whether the link has ended: by BYE, by REFUSE, or by a disconnection that it cannot resume. */
bool tracked_link_is_closed(const struct tracked_link *link);
bool tracked_link_has_flows(const struct tracked_link *link);

/* Returns the minimum round-trip time, wherever on the path the capture was made; 0 if unknown. */
uint64_t tracked_link_get_rtt_ns(const struct tracked_link *link);

/* Whether sequence number `sequence` precedes `other`, modulo 2^32. */
bool sequence_is_before(uint32_t sequence, uint32_t other);

/* Applies a frame that `side` sent, except to flows, and sets `parsed->is_retransmit`. */
void tracked_side_apply_frame(struct tracked_side *side, struct parsed_frame *parsed);

/* Records that `side` sent the current packet. */
void tracked_side_mark_seen(struct tracked_side *side);

struct tracked_side *tracked_side_get_peer(const struct tracked_side *side);

/* Returns what currently blocks everything that `side` sends, or WAIT_NONE. */
enum wait_cause tracked_side_get_wait_cause(const struct tracked_side *side);
