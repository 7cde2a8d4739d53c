/*
 * The reorder buffer of one rx pipe: reassembles blocks within the receive window, sends NACKs for
 * the incomplete ones, and yields them in order.
 */
#pragma once

#include <sys/tree.h>

#include "group/block_decoder.h"
#include "group/feedback_sender.h"

/* Each `_end` is a block id, and describes all earlier blocks. A cost is block_compute_cost(). */
struct reorder_buffer {
	struct feedback_sender *feedback;
	uint32_t pipe_number;
	uint32_t complete_end;          /* complete, or skipped as lost */
	uint32_t sent_end;              /* known to have been sent */
	uint64_t backlog_cost;          /* of the blocks from `popped_end` to `complete_end` */
	uint64_t backlog_message_count; /* of the messages that end in those */
	uint64_t completed_cost;        /* of all blocks before `complete_end` */

	/* Private. */
	RB_HEAD(reorder_slot_tree, reorder_slot) slots;
	TAILQ_HEAD(, reorder_slot) missing_slots;
	uint32_t popped_end;
	uint32_t scanned_end; /* complete, or in `missing_slots` */
	uint32_t lost_end;    /* no longer in the repair cache of the sender */
	uint64_t next_nack_ns;
	uint32_t nack_rtt_us; /* the longest advertised RTT on which a NACK timer is based */
	uint64_t charged_bytes;
};

enum reorder_result {
	REORDER_EMPTY,
	REORDER_BLOCK,
	REORDER_LOSS, /* blocks that cannot be repaired were skipped */
};

/* Borrows `feedback`. */
void reorder_buffer_init(struct reorder_buffer *buffer, struct feedback_sender *feedback,
			 uint32_t pipe_number, uint32_t first_block);

/* Frees all blocks. It may be called repeatedly. */
void reorder_buffer_clear(struct reorder_buffer *buffer);

/* Returns the receive window, as a cost: a fair share of --memory, up to --window. */
uint64_t reorder_buffer_get_window(const struct reorder_buffer *buffer);

/* Copies `symbol`, unless it is a duplicate or outside the window. */
void reorder_buffer_add_symbol(struct reorder_buffer *buffer, const struct symbol *symbol);

/* Advances the fields of these names. Neither moves backwards. */
void reorder_buffer_update_range(struct reorder_buffer *buffer, uint32_t lost_end,
				 uint32_t sent_end);

/* Sends the NACKs that are due, and returns the deadline of the next one, or NEVER. */
[[nodiscard]] uint64_t reorder_buffer_send_nacks(struct reorder_buffer *buffer);

/* With REORDER_BLOCK, stores the next `block` and its `header`. The caller releases it. */
[[nodiscard]] enum reorder_result reorder_buffer_pop_block(struct reorder_buffer *buffer,
							   struct slice *block,
							   struct block_header *header);
