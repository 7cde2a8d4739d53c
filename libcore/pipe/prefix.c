#include "pipe/prefix.h"

#include "base/memory.h"
#include "base/units.h"

/* Segments grow with the offset, so that few digests lose at most 1/256 of what was kept. */
constexpr uint64_t SEGMENT_GROWTH_DIVISOR = 256;
constexpr uint64_t MAX_SEGMENT_SIZE = 256 * MIB;

uint64_t prefix_get_segment_end(uint64_t offset, uint64_t source_size)
{
	uint64_t size =
		CLAMP(offset / SEGMENT_GROWTH_DIVISOR, PREFIX_MIN_SEGMENT_SIZE, MAX_SEGMENT_SIZE);

	return offset + MIN(size - size % PREFIX_BLOCK_SIZE, source_size - offset);
}

bool prefix_has_segment(uint64_t offset, uint64_t source_size, uint64_t limit)
{
	return offset < source_size && prefix_get_segment_end(offset, source_size) <= limit;
}

struct digest_state prefix_begin_segment(const struct prefix *prefix)
{
	struct digest_state state = digest_begin();

	digest_update(state, prefix->digest.bytes, DIGEST_SIZE);
	return state;
}

void prefix_add_block(struct digest_state state, uint64_t offset, const uint8_t *data, size_t size)
{
	if (memory_is_zero(data, size))
		return;
	digest_update_u64(state, offset);
	digest_update(state, data, size);
}

struct prefix prefix_finish_segment(struct digest_state state, uint64_t end_offset)
{
	digest_update_u64(state, end_offset);
	return (struct prefix){ end_offset, digest_finish(state) };
}

void prefix_list_append(struct prefix_list *list, const struct prefix *prefix)
{
	ARRAY_APPEND_DOUBLING(list->items, list->count, *prefix);
}

struct prefix prefix_list_find(const struct prefix_list *list, uint64_t max_size)
{
	size_t low = 0, high = list->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (list->items[middle].size <= max_size)
			low = middle + 1;
		else
			high = middle;
	}
	return low > 0 ? list->items[low - 1] : (struct prefix){};
}

void prefix_list_clear(struct prefix_list *list)
{
	free(list->items);
	*list = (struct prefix_list){};
}
