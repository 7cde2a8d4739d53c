/*
 * The connections of a parallel link (-P), called subflows as in Multipath TCP. The set spreads the
 * link's sequenced frames over them and restores their order at the peer, so that the layers above
 * see one ordered connection.
 *
 * Each subflow acknowledges its own frames at once. That gives its delivery rate, which selects the
 * next subflow, and shows when it has stalled. The sequencer then retransmits its frames.
 */
#pragma once

#include "base/budget.h"
#include "link/bdp_estimator.h"
#include "link/connection.h"
#include "link/frame_reorder.h"

constexpr size_t MAX_SUBFLOWS = 64;
/* Four times the link's limit. It bounds memory if a peer's ACKs cover the link but no subflow. */
constexpr uint32_t SUBFLOW_MAX_UNACKED_FRAMES = 1 << 18;

struct subflow {
	struct connection *connection;

	/* Private. The counts are of the sequenced frames on this connection, modulo 2^32. */
	STAILQ_HEAD(, sent_frame) unacked_frames;
	uint32_t sent_count, acked_count, received_count;
	bool is_ack_pending;
	uint64_t last_send_ns;
	uint64_t bytes_in_flight;
	double rate;               /* of delivery, in bytes per nanosecond */
	uint64_t stalled_since_ns; /* NEVER unless its unacknowledged frames are overdue */
	uint64_t backoff_end_ns;   /* after a stall, it is not selected until then */
};

struct subflow_set {
	/* The first is the primary: the link owns its connection, and fails with it. */
	struct subflow *subflows[MAX_SUBFLOWS];
	size_t count;
	uint64_t traffic_bytes; /* of sequenced frames, sent and received */

	/* Set by the owner. */
	bool is_closing;     /* only the primary is selected */
	bool is_interactive; /* the queues are kept short */

	/* Private. */
	struct task *task;
	const struct bdp_estimator *link_bdp;
	uint64_t smoothed_rtt_ns; /* of all subflows, queues included; 0 if unknown */
	uint64_t max_link_ack;    /* the highest `offset` in an ACK */
	size_t read_index;
	struct frame_reorder reorder;
	struct budget *budget;
	uint64_t charged_bytes;
};

/* `task` owns the connections, `link_bdp` has the RTT, and `budget` pays for the reorder buffer. */
[[nodiscard]] struct subflow_set *subflow_set_create(struct connection *primary, struct task *task,
						     const struct bdp_estimator *link_bdp,
						     struct budget *budget);

/* Closes every connection but the primary. nullptr is ignored. */
void subflow_set_destroy(struct subflow_set *set);

/* Takes over the established `connection`. `count` must be below MAX_SUBFLOWS. */
void subflow_set_add(struct subflow_set *set, struct connection *connection);

/* Closes and frees the subflow at `index`, which is not 0, and moves the last one there. */
void subflow_set_remove(struct subflow_set *set, size_t index);

/* Returns the subflow that would deliver a frame first. */
struct subflow *subflow_set_select(const struct subflow_set *set);

/* Returns the most bulk data for the next frame; 0 if every subflow has enough in flight. */
size_t subflow_set_get_bulk_quota(const struct subflow_set *set);

/* Sends a sequenced frame, whose `header.length` is set, on the selected subflow. Returns that. */
struct subflow *subflow_set_send_frame(struct subflow_set *set, struct frame_header header,
				       const struct writer *fields, const struct slice *body);

/* Sends an ACK, whose `offset` is `link_received_count`, on the primary. */
void subflow_set_send_ack(struct subflow_set *set, uint64_t link_received_count,
			  const struct writer *fields);

/* Sends one on each subflow that has received frames, or has sent nothing for `heartbeat_ns`. */
void subflow_set_flush_acks(struct subflow_set *set, uint64_t link_received_count,
			    uint64_t heartbeat_ns);

/* Returns a subflow that has just stalled while another has not, or nullptr. */
struct subflow *subflow_set_poll_stalled(struct subflow_set *set);

/*
 * As connection_next_frame(), but yields only valid frames, with no gap before `expected_sequence`
 * and no ACK that is out of date. Damage sets the error of the connection that it is on.
 */
[[nodiscard]] enum scan_result
subflow_set_next_frame(struct subflow_set *set, uint32_t expected_sequence, struct frame *frame);
