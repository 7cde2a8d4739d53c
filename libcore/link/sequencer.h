/*
 * The reliability layer of a link: sequence numbers, ACKs, loss detection, the limit on bytes in
 * flight, and the retransmit queue that lets a link resume on a new connection.
 */
#pragma once

#include "link/handshake.h"
#include "link/subflow_set.h"

struct sequencer {
	const struct handshake *handshake;
	struct task *task;             /* of the link */
	struct connection *connection; /* set by the link; nullptr between connections */
	struct subflow_set *subflows;  /* set with it if the link is parallel; else nullptr */

	/* Outgoing frames. A one-way link queues none, and counts each as acknowledged. */
	STAILQ_HEAD(, retransmit_entry) retransmit_queue;
	uint64_t acked_count;             /* the sequence number of the oldest queued frame */
	uint64_t sent_count;              /* the next sequence number */
	struct retransmit_entry *backlog; /* the first frame still to retransmit; or nullptr */
	uint64_t backlog_count;           /* of the frames from there to the end of the queue */
	uint64_t charged_bytes;           /* of queued payload, charged to the memory budget */
	uint64_t ack_request_sequence;    /* `sent_count` at the last FRAME_ACK_NOW */
	uint64_t bytes_since_ack_request;
	uint64_t last_send_ns;
	struct bdp_estimator bdp;
	uint64_t latency_mode_end_ns; /* until then, the flight limit is FLIGHT_LIMIT_LATENCY */

	/* Incoming frames. */
	uint64_t received_count;
	bool is_ack_pending;
};

void sequencer_init(struct sequencer *sequencer, const struct handshake *handshake,
		    struct task *task);

/* Frees the queued frames, and restarts the sequence numbers and the path estimate. */
void sequencer_reset(struct sequencer *sequencer);

/* Numbers and sends a frame. `fields` and `body` are as for connection_send_frame(). */
void sequencer_send_frame(struct sequencer *sequencer, struct frame_header header,
			  const struct writer *fields, const struct slice *body);

/* Numbers and sends a frame whose payload is `reason`. */
void sequencer_send_reason(struct sequencer *sequencer, struct frame_header header,
			   const char *reason);

/* Whether there is no backlog, and the output and the retransmit queue are below their limits. */
bool sequencer_can_send(const struct sequencer *sequencer);

/* Returns the unwritten bytes of the connection that would carry the next frame. */
size_t sequencer_get_output_size(const struct sequencer *sequencer);

/* Returns the most bulk data that a connection can take in the next frame, which may be 0. */
size_t sequencer_get_bulk_quota(const struct sequencer *sequencer);

/* Returns and resets the `unmetered_bytes` of all connections. */
uint64_t sequencer_pop_unmetered_bytes(struct sequencer *sequencer);

/* Whether an interactive stream has sent data recently, so that queues must stay short. */
bool sequencer_is_in_latency_mode(const struct sequencer *sequencer);

/* Returns the current limit on bytes in flight. */
uint64_t sequencer_get_flight_limit(const struct sequencer *sequencer);

/* Records that bulk data waits for the flight limit, and requests an ACK if none is outstanding. */
void sequencer_handle_flight_limit(struct sequencer *sequencer);

/* Sends an ACK with `flags`. `fields` has the heartbeat entries, or is nullptr. */
void sequencer_send_ack(struct sequencer *sequencer, uint8_t flags, const struct writer *fields);

/*
 * Sends an ACK if `is_ack_pending`, unless the peer has stopped reading. A parallel link instead
 * sends one on each subflow that has received frames, or has been idle for `heartbeat_ns`.
 */
void sequencer_flush_ack(struct sequencer *sequencer, uint64_t heartbeat_ns);

/* As connection_next_frame(), for the frames of all connections in their order. */
[[nodiscard]] enum scan_result sequencer_next_frame(struct sequencer *sequencer,
						    struct frame *frame);

/* Sends the unacknowledged frames of `subflow`, which has failed or stalled, on other subflows. */
void sequencer_reassign_frames(struct sequencer *sequencer, const struct subflow *subflow);

/* Moves all further and unacknowledged frames to the primary, which alone is flushed at close. */
void sequencer_retire_subflows(struct sequencer *sequencer);

/*
 * Counts the incoming frame with `header`. A gap in the sequence numbers is reported to the peer
 * with a LOST frame (a NACK), or fails the connection if a resume can repair it.
 */
void sequencer_record_received(struct sequencer *sequencer, const struct frame_header *header);

/* Frees the frames before number `acked_count`. Returns false if that number is out of range. */
[[nodiscard]] bool sequencer_handle_ack(struct sequencer *sequencer, uint64_t acked_count);

/* Returns the header of frame number `acked_count`, which must be less than `sent_count`. */
struct frame_header sequencer_get_oldest_header(const struct sequencer *sequencer);

/*
 * On a new connection, makes `backlog` the frames that the peer's HELLO does not acknowledge.
 * Rejects the connection if the count in that HELLO is out of range.
 */
void sequencer_resume(struct sequencer *sequencer);

/* Retransmits the first frame of `backlog`. sequencer_send_frame() first retransmits all. */
void sequencer_retransmit_frame(struct sequencer *sequencer);
