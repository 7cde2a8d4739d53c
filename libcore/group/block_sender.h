/* The data path of one tx pipe: builds blocks under flow control, and sends symbols and repairs. */
#pragma once

#include "group/block_builder.h"
#include "group/pipe_receivers.h"

struct block_sender {
	struct pipe_receivers *receivers;
	struct block_builder builder;
	struct pipe_cache cache;
	struct flow_control_limits limits;
	struct extent sent; /* the payload of the blocks before `cache.first_unsent` */

	/* Private. */
	struct cached_block *current_block; /* in its first transmission, or nullptr */
	unsigned next_symbol;
	uint64_t last_block_ns;
};

/* Initializes a zeroed `sender`, and sets `receivers->cache`. The owner clears `cache`. */
void block_sender_init(struct block_sender *sender, struct pipe_receivers *receivers);

/* Recomputes `limits`, and pins exactly the blocks that are not acknowledged within them. */
void block_sender_update_limits(struct block_sender *sender);

/* Whether data is queued, and a receive window or the cache has no space for it. */
bool block_sender_is_blocked(const struct block_sender *sender);

/* Returns whether there are symbols to send. Arms `task` if it waits only to coalesce data. */
[[nodiscard]] bool block_sender_poll_ready(struct block_sender *sender, struct task *task);

/* Whether the pipe is drained, and every block has been sent once. */
bool block_sender_is_drained(const struct block_sender *sender);

/* Whether a block is partly sent, and only a few of its symbols remain. */
bool block_sender_is_near_block_end(const struct block_sender *sender);

/* Sends up to `max_symbols`, repairs first, and returns their number. `sender` must be ready. */
unsigned block_sender_send_symbols(struct block_sender *sender, unsigned max_symbols);

/* Schedules the repairs for `nack` from `remote`. Returns false if the block is not cached. */
[[nodiscard]] bool block_sender_handle_nack(struct block_sender *sender,
					    const struct request_record *nack,
					    const struct remote_receiver *remote);
