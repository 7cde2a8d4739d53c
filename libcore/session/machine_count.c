#include "session/machine_count.h"

#include "base/memory.h"
#include "base/tree.h"

struct counted_subscriber {
	const char *name;
	struct id host_id;   /* nil for a subscriber on a link */
	uint64_t sender_tag; /* of its group */
	bool is_early;       /* it was present before the data first ended */
};

static bool is_selected(const struct tracked_subscriber *subscriber,
			enum machine_selection selection)
{
	return subscriber->state == SUBSCRIBER_CONFIRMED ||
	       (selection == MACHINES_PRESENT && subscriber->state == SUBSCRIBER_JOINED &&
		subscriber->presence.state == PRESENCE_RESPONDING);
}

static int compare_by_group(const void *a_pointer, const void *b_pointer)
{
	const struct counted_subscriber *a = a_pointer, *b = b_pointer;
	int order = strcmp(a->name, b->name);

	return order ? order : COMPARE(a->sender_tag, b->sender_tag);
}

static int compare_by_host(const void *a_pointer, const void *b_pointer)
{
	const struct counted_subscriber *a = a_pointer, *b = b_pointer;
	int order = id_compare(&a->host_id, &b->host_id);

	return order ? order : compare_by_group(a, b);
}

/* `subscribers` have one name, and are sorted by group. */
static bool is_name_ambiguous(const struct counted_subscriber *subscribers, size_t count)
{
	const struct counted_subscriber *previous = nullptr, *first_early = nullptr;

	for (const struct counted_subscriber *next = subscribers; next < subscribers + count;
	     next++) {
		if (id_is_nil(&next->host_id))
			continue;
		if (next->is_early && !first_early)
			first_early = next;
		if (next->is_early && !id_is_equal(&next->host_id, &first_early->host_id))
			return true;
		if (previous && previous->sender_tag == next->sender_tag &&
		    !id_is_equal(&previous->host_id, &next->host_id))
			return true;
		previous = next;
	}
	return false;
}

/* Returns how many of `subscribers`, which are sorted by group, provably ran at one time. */
static uint32_t count_concurrent(const struct counted_subscriber *subscribers, size_t count)
{
	uint32_t early_count = 0, group_count = 0, max_group_count = 0;

	for (size_t i = 0; i < count; i++) {
		if (i > 0 && subscribers[i].sender_tag != subscribers[i - 1].sender_tag)
			group_count = 0;
		group_count++;
		max_group_count = MAX(max_group_count, group_count);
		early_count += subscribers[i].is_early;
	}
	return MAX(early_count, max_group_count);
}

/* Counts the machines among `subscribers`, which have one name and are sorted by group. */
static uint32_t count_with_name(struct counted_subscriber *subscribers, size_t count)
{
	uint32_t machine_count = 0;

	if (!is_name_ambiguous(subscribers, count))
		return count_concurrent(subscribers, count);
	qsort(subscribers, count, sizeof(*subscribers), compare_by_host);
	for (size_t start = 0, end = 0; start < count; start = end) {
		while (end < count &&
		       id_is_equal(&subscribers[end].host_id, &subscribers[start].host_id))
			end++;
		machine_count += count_concurrent(subscribers + start, end - start);
	}
	return machine_count;
}

uint32_t machine_count_compute(const struct result_tracker *results, uint64_t first_end_ns,
			       enum machine_selection selection)
{
	uint32_t joined_count = result_tracker_count_joined(results), machine_count = 0;

	if (joined_count == 0)
		return 0;
	struct counted_subscriber *subscribers =
		memory_allocate_zeroed(joined_count, sizeof(*subscribers));
	size_t count = 0;

	for (const struct tracked_subscriber *subscriber = nullptr;
	     (subscriber = result_tracker_get_next(results, subscriber));)
		if (is_selected(subscriber, selection))
			subscribers[count++] = (struct counted_subscriber){
				.name = subscriber->name,
				.host_id = subscriber->presence.host_id,
				.sender_tag = subscriber->presence.sender_tag,
				.is_early = subscriber->first_seen_ns <= first_end_ns,
			};
	qsort(subscribers, count, sizeof(*subscribers), compare_by_group);
	for (size_t start = 0, end = 0; start < count; start = end) {
		while (end < count && strcmp(subscribers[end].name, subscribers[start].name) == 0)
			end++;
		machine_count += count_with_name(subscribers + start, end - start);
	}
	free(subscribers);
	return machine_count;
}
