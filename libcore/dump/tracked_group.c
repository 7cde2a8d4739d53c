#include "dump/tracked_group.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/tree.h"

constexpr size_t MAX_TRACKED_RECEIVERS = 1 << 14;

static int compare_receivers(const struct tracked_receiver *a, const struct tracked_receiver *b)
{
	return COMPARE(a->tag, b->tag);
}

TREE_GENERATE(tracked_receiver_tree, tracked_receiver, tree_entry, compare_receivers)

void tracked_group_clear(struct tracked_group *group)
{
	struct tracked_receiver *receiver, *next;

	analysis_remove_flows(group->shared->analysis, &group->sender);
	TAILQ_FOREACH_SAFE (receiver, &group->receivers, entry, next) {
		host_label_clear(&receiver->label);
		free(receiver);
		group->shared->receiver_count--;
	}
	host_label_clear(&group->sender);
	host_label_clear(&group->destination);
}

struct tracked_receiver *tracked_group_ensure_receiver(struct tracked_group *group, uint64_t tag)
{
	struct tracked_receiver key, *receiver;

	key.tag = tag;
	receiver = RB_FIND(tracked_receiver_tree, &group->receivers_by_tag, &key);
	if (receiver || group->shared->receiver_count >= MAX_TRACKED_RECEIVERS)
		return receiver;
	receiver = NEW(struct tracked_receiver);
	receiver->tag = tag;
	/* Its first feedback replaces this. */
	receiver->label.address = text_format("with tag %012" PRIx64, tag);
	RB_INSERT(tracked_receiver_tree, &group->receivers_by_tag, receiver);
	TAILQ_INSERT_TAIL(&group->receivers, receiver, entry);
	group->shared->receiver_count++;
	return receiver;
}

uint64_t tracked_group_count_missing(const struct tracked_group *group)
{
	uint64_t span = group->sequence_window.end - group->first_sequence;

	return span - MIN(group->datagram_count, span);
}

uint64_t tracked_receiver_count_lost(const struct tracked_receiver *receiver)
{
	return receiver->expected_count - MIN(receiver->received_count, receiver->expected_count);
}

void tracked_receiver_update_counts(struct tracked_receiver *receiver,
				    const struct feedback *feedback)
{
	int32_t expected_count = datagram_get_sequence_distance(
		receiver->last_feedback.highest_sequence, feedback->highest_sequence);
	int32_t received_count = datagram_get_sequence_distance(
		receiver->last_feedback.received_count, feedback->received_count);

	if (receiver->has_counts) {
		if (expected_count < 0 || received_count < 0)
			return;
		receiver->expected_count += (uint64_t)expected_count;
		receiver->received_count += (uint64_t)received_count;
	}
	receiver->has_counts = true;
	receiver->last_feedback = *feedback;
}
