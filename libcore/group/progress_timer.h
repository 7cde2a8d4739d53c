/* Decides when an rx pipe sends PROGRESS: as a join request, a keepalive, or a window update. */
#pragma once

#include "group/reorder_buffer.h"
#include "pipe/pipe.h"

/* The fields of a PROGRESS that concern further passes. */
struct pass_status {
	bool can_wait;
	bool has_all_blocks;
	bool is_waiting;
	uint64_t resume_offset;
};

struct progress_timer {
	const struct reorder_buffer *buffer;
	struct backoff backoff;
	struct pass_status pass_status; /* private: see progress_timer_set_pass_status() */

	/* The values at the last report. */
	struct progress_record last_report;
	uint64_t completed_cost;
	uint64_t consumed_message_count;
};

/* Borrows `buffer`. The reports are join requests until progress_timer_set_admitted(). */
void progress_timer_init(struct progress_timer *timer, const struct reorder_buffer *buffer);
void progress_timer_set_admitted(struct progress_timer *timer, uint32_t first_block);

/* Stores `status` for later reports, and makes one due if the sender must react to it. */
void progress_timer_set_pass_status(struct progress_timer *timer, struct pass_status status);

/* Makes a report due now. */
void progress_timer_expire(struct progress_timer *timer);

/* Sends a PROGRESS if one is due or the window has moved enough. Arms `task` for the next one. */
void progress_timer_send_if_due(struct progress_timer *timer, const struct pipe *pipe,
				struct task *task);
