#include "dump/range_set.h"

#include <string.h>

#include "base/memory.h"

constexpr size_t MAX_RANGES = 4096;

static bool reserve_range(struct range_set *set, struct budget *budget)
{
	size_t capacity = MAX(2 * set->range_count, 2);
	uint64_t size = capacity * sizeof(struct byte_range);

	if (set->range_count * sizeof(struct byte_range) < set->charged_bytes)
		return true;
	if (set->range_count > 0 &&
	    (capacity > MAX_RANGES || size > budget_get_fair_share(budget, set->charged_bytes)))
		return false;
	set->ranges = memory_reallocate(set->ranges, capacity, sizeof(struct byte_range));
	budget_charge(budget, &set->charged_bytes, size);
	return true;
}

void range_set_add_range(struct range_set *set, struct byte_range range, struct budget *budget)
{
	if (range.end <= range.start)
		return;
	if (!reserve_range(set, budget))
		memmove(set->ranges, set->ranges + 1, --set->range_count * sizeof(range));

	size_t end_index = set->range_count, first_index;

	while (end_index > 0 && set->ranges[end_index - 1].start > range.end)
		end_index--;
	for (first_index = end_index;
	     first_index > 0 && set->ranges[first_index - 1].end >= range.start; first_index--) {
		const struct byte_range *overlapping = &set->ranges[first_index - 1];

		set->total_bytes -= overlapping->end - overlapping->start;
		range = (struct byte_range){ MIN(range.start, overlapping->start),
					     MAX(range.end, overlapping->end) };
	}
	/* `range` replaces the ranges from `first_index` up to `end_index`. */
	memmove(set->ranges + first_index + 1, set->ranges + end_index,
		(set->range_count - end_index) * sizeof(range));
	set->range_count = set->range_count + 1 - (end_index - first_index);
	set->ranges[first_index] = range;
	set->total_bytes += range.end - range.start;
}

uint64_t range_set_get_contiguous_end(const struct range_set *set, uint64_t offset)
{
	for (size_t i = 0; i < set->range_count && set->ranges[i].start <= offset; i++)
		offset = MAX(offset, set->ranges[i].end);
	return offset;
}

void range_set_clear(struct range_set *set, struct budget *budget)
{
	budget_charge(budget, &set->charged_bytes, 0);
	free(set->ranges);
	*set = (struct range_set){};
}
