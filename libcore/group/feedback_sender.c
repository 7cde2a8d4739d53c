#include "group/feedback_sender.h"

#include <math.h>

#include "base/memory.h"

constexpr uint64_t JITTER_PER_RECEIVER_NS = 20 * MICROSECOND;
constexpr uint64_t NACK_SLOT_PER_RECEIVER_NS = 50 * MICROSECOND;
constexpr uint64_t MAX_UNMEASURED_DELAY_NS = 10 * MILLISECOND;
constexpr uint64_t MAX_ROUND_TRIP_NS = 5 * SECOND;

static void encode_feedback(struct record_batch *batch, struct writer *writer)
{
	struct feedback_sender *feedback = CONTAINER_OF(batch, struct feedback_sender, batch);
	uint64_t ack_delay_ns = batch->group->scheduler->now_ns - feedback->highest_received_ns;
	struct feedback fields = {
		.sender_tag = feedback->sender_tag,
		.highest_sequence = feedback->highest_sequence,
		.received_count = feedback->received_count,
		.ack_delay_us = (uint32_t)MIN(ack_delay_ns / MICROSECOND, UINT32_MAX),
		.receive_buffer_bytes = batch->group->network->receive_buffer_bytes,
	};

	datagram_encode_feedback(writer, &fields);
}

void feedback_sender_init(struct feedback_sender *feedback, struct group_state *group,
			  struct task *task, uint64_t sender_tag)
{
	record_batch_init(&feedback->batch, group, DATAGRAM_FEEDBACK, encode_feedback, task);
	feedback->batch.destination = &feedback->sender_address;
	feedback->sender_tag = sender_tag;
}

void feedback_sender_record_sequence(struct feedback_sender *feedback, uint32_t sequence)
{
	int32_t distance = datagram_get_sequence_distance(feedback->highest_sequence, sequence);

	/* A long step back is not reordering: the sequence numbers wrapped during an outage. */
	if (feedback->received_count++ > 0 && distance <= 0 && distance > -REPLAY_WINDOW_SIZE)
		return;
	feedback->highest_sequence = sequence;
	feedback->highest_received_ns = feedback->batch.group->scheduler->now_ns;
}

/* Returns a uniform value from 0 to 1. */
static double draw_fraction(struct feedback_sender *feedback)
{
	struct network *network = feedback->batch.group->network;

	return (double)(uint32_t)network->get_random(network) / UINT32_MAX;
}

/* The lower bound is the resolution of a timer. */
static uint64_t get_round_trip_ns(const struct notice *notice)
{
	return CLAMP(notice->round_trip_us * MICROSECOND, MILLISECOND, MAX_ROUND_TRIP_NS);
}

uint64_t feedback_sender_draw_jitter(struct feedback_sender *feedback)
{
	uint16_t group_size = feedback->last_notice.group_size;

	if (group_size <= MAX_LIMITING_RECEIVERS)
		return 0;
	return (uint64_t)(draw_fraction(feedback) * (double)(group_size * JITTER_PER_RECEIVER_NS));
}

uint64_t feedback_sender_draw_nack_delay(struct feedback_sender *feedback)
{
	uint16_t group_size = feedback->last_notice.group_size;
	/* Queuing delay can grow faster than it is measured, which is costly in a large group. */
	uint64_t min_slot_ns = MIN(group_size * NACK_SLOT_PER_RECEIVER_NS, MAX_UNMEASURED_DELAY_NS);
	uint64_t slot_ns = MAX(get_round_trip_ns(&feedback->last_notice), min_slot_ns);

	if (group_size <= 1)
		return 0;
	return (uint64_t)((double)slot_ns * log(1 + draw_fraction(feedback) * (group_size - 1)));
}

struct backoff feedback_sender_make_backoff(const struct feedback_sender *feedback,
					    uint64_t delay_ns)
{
	return (struct backoff){ feedback->batch.group->scheduler->now_ns + delay_ns,
				 2 * get_round_trip_ns(&feedback->last_notice) + MILLISECOND };
}
