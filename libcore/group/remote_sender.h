/*
 * A receiver's state for one sender. It joins the pipes that the switch can route, and replies to
 * polls. It has a new random tag, and delivers a pipe only after a RECEIPT has named that tag,
 * which a replayed recording cannot do.
 */
#pragma once

#include "group/rx_pipe.h"

/*
 * any  -> DUE   a poll arrives for a limiting receiver, or a subscription report is due
 * any  -> SENT  the task sends a FEEDBACK
 * SENT -> NONE  BYE arrives
 */
enum feedback_state : uint8_t {
	FEEDBACK_NONE, /* the sender has no state for this receiver, so it needs no LEAVE */
	FEEDBACK_DUE,  /* a FEEDBACK must be sent, even without records */
	FEEDBACK_SENT,
};

struct remote_sender {
	RB_ENTRY(remote_sender) tree_entry;
	struct feedback_sender feedback;
	/* Only with a key. Its replay window must last as long as the tag of `feedback`. */
	struct decryptor decryptor;
	struct task task;
	RB_HEAD(rx_pipe_tree, rx_pipe) rx_pipes;

	/* Private. */
	void (*on_expired)(struct remote_sender *sender);
	uint64_t last_received_ns;
	struct liveness_timer liveness_timer;
	uint64_t report_deadline_ns; /* of the reply to a CENSUS, or NEVER */
	uint64_t missed_end; /* one past the highest pipe number that was logged as missed */
	enum feedback_state feedback_state;
	bool is_limiting_receiver; /* the latest PACERS lists this receiver */
};

/* `on_expired` is called when the sender is silent and has no rx pipes, and must destroy it. */
struct remote_sender *remote_sender_create(struct group_state *group, uint64_t sender_tag,
					   void (*on_expired)(struct remote_sender *sender));

/* Aborts the open pipes, and sends LEAVE. */
void remote_sender_destroy(struct remote_sender *sender);

/* `records` must have been validated. */
void remote_sender_handle_notice(struct remote_sender *sender,
				 const union udp_address *source_address,
				 const struct notice *notice, struct reader records);
void remote_sender_handle_symbol(struct remote_sender *sender, const struct symbol *symbol);

/* Whether a pipe from the node `origin` is being received from `sender`. */
bool remote_sender_has_pipe_from(struct remote_sender *sender, const struct id *origin);

/* Whether the pipe that `reply` answers was accepted from `sender`, and is still open. */
bool remote_sender_has_request(struct remote_sender *sender, const struct pipe_info *reply);
