/* The sender: schedules the tx pipes of one tag round-robin, and dispatches FEEDBACK to them. */
#pragma once

#include "group/tx_pipe.h"

struct group_sender {
	TAILQ_ENTRY(group_sender) entry;
	struct task task;
	struct transmitter transmitter;

	/* Private. */
	struct task *group_task;
	RB_HEAD(tx_pipe_tree, tx_pipe) tx_pipes;
	size_t suspended_count; /* tx pipes in TX_PIPE_SUSPENDED */
	struct tx_pipe_queue ready_queue;
	STAILQ_HEAD(, queued_pipe) pending_pipes; /* beyond MAX_GROUP_TX_PIPES */
	uint32_t next_pipe_number;
	uint64_t join_start_ns;
	uint64_t last_eviction_ns;
	uint64_t created_ns;
	bool is_discovering;   /* finished pipes are suspended instead of closed */
	bool has_new_receiver; /* since the task last ran */
	bool is_postponing;    /* the join phases of `pending_pipes` */
};

/*
 * `destination`, which is copied, is nullptr for the group address. `group_task` is woken when the
 * sender may have become idle.
 */
struct group_sender *sender_create(struct group_state *group, const union udp_address *destination,
				   struct task *group_task);

/* Detaches from all pipes, and sends BYE. */
void sender_destroy(struct group_sender *sender);

/* Makes `sender` the consumer of `pipe`. */
void sender_add_pipe(struct group_sender *sender, struct pipe *pipe);

/* Whether `sender` has no pipes. */
bool sender_is_idle(const struct group_sender *sender);

/* Handles a FEEDBACK from the receiver with `tag`. `records` must have been validated. */
void sender_handle_feedback(struct group_sender *sender, const union udp_address *source_address,
			    uint64_t tag, const struct feedback *feedback, struct reader records);
