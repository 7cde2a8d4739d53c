/* The FEEDBACK channel to one sender: reception statistics, and random feedback delays. */
#pragma once

#include "group/record_batch.h"
#include "group/timers.h"

struct feedback_sender {
	struct record_batch batch;
	union udp_address sender_address; /* the source of `last_notice` */
	uint64_t sender_tag;
	struct notice last_notice;
	uint32_t highest_sequence;
	uint32_t received_count;
	uint64_t highest_received_ns; /* when `highest_sequence` arrived */
};

/* Initializes a zeroed `feedback`. `task` is woken to flush `batch`, which the owner clears. */
void feedback_sender_init(struct feedback_sender *feedback, struct group_state *group,
			  struct task *task, uint64_t sender_tag);

/* Counts a datagram from the sender. */
void feedback_sender_record_sequence(struct feedback_sender *feedback, uint32_t sequence);

/* Returns a random delay for a join request or a response, against feedback implosion. */
uint64_t feedback_sender_draw_jitter(struct feedback_sender *feedback);

/*
 * Returns a random backoff for NACK suppression, with a truncated exponential distribution as in
 * RFC 5401. Few receivers draw a short one, and the repairs that they trigger usually reach the
 * others before their backoff ends.
 */
uint64_t feedback_sender_draw_nack_delay(struct feedback_sender *feedback);

/* Returns a backoff whose first attempt is after `delay_ns`, and whose interval follows the RTT. */
struct backoff feedback_sender_make_backoff(const struct feedback_sender *feedback,
					    uint64_t delay_ns);
