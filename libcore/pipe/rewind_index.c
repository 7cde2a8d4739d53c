#include "pipe/rewind_index.h"

#include <isa-l/crc.h>
#include <zlib.h>

#include "base/memory.h"

constexpr size_t MAX_CHECKSUM_COUNT = 2048;

void rewind_index_clear(struct rewind_index *index)
{
	free(index->checksums);
	prefix_list_clear(&index->prefixes);
	*index = (struct rewind_index){};
}

static uint64_t get_interval(const struct rewind_index *index)
{
	return REWIND_MIN_INTERVAL_BYTES << index->interval_shift;
}

/* The polynomial is that of zlib, which can append zeroes in logarithmic time. */
static uint32_t update_checksum(uint32_t checksum, const uint8_t *data, uint64_t size)
{
	if (data)
		return crc32_gzip_refl(checksum, data, size);
	return ~(uint32_t)crc32_combine(~checksum, 0, (z_off_t)size);
}

void rewind_checkpoint_advance(struct rewind_checkpoint *checkpoint, const uint8_t *data,
			       uint64_t size)
{
	checkpoint->checksum = update_checksum(checkpoint->checksum, data, size);
	checkpoint->offset += size;
}

static void append_checksum(struct rewind_index *index, uint32_t checksum)
{
	ARRAY_APPEND(index->checksums, index->checksum_count, checksum);
	if (index->checksum_count < MAX_CHECKSUM_COUNT)
		return;
	index->checksum_count /= 2;
	index->interval_shift++;
	for (size_t i = 0; i < index->checksum_count; i++)
		index->checksums[i] = index->checksums[2 * i + 1];
}

bool rewind_index_add_checkpoint(struct rewind_index *index, struct rewind_checkpoint checkpoint)
{
	uint64_t interval = get_interval(index);
	bool is_indexed = checkpoint.offset % interval == 0;

	if (checkpoint.offset == index->highest.offset)
		return checkpoint.checksum == index->highest.checksum;
	if (checkpoint.offset < index->highest.offset)
		return !is_indexed ||
		       checkpoint.checksum == index->checksums[checkpoint.offset / interval - 1];
	if (index->has_end)
		return false;
	index->highest = checkpoint;
	if (is_indexed)
		append_checksum(index, checkpoint.checksum);
	return true;
}

bool rewind_index_add_bytes(struct rewind_index *index, const uint8_t *data, uint64_t size)
{
	struct rewind_checkpoint *current = &index->current;

	if (index->is_relayed) {
		current->offset += size;
		if (!index->has_end)
			index->highest.offset = MAX(index->highest.offset, current->offset);
		return current->offset <= index->highest.offset;
	}
	for (uint64_t added_size = 0; added_size < size;) {
		uint64_t interval = get_interval(index);
		uint64_t step = MIN(size - added_size, interval - current->offset % interval);

		if (current->offset < index->highest.offset)
			step = MIN(step, index->highest.offset - current->offset);
		rewind_checkpoint_advance(current, data ? data + added_size : nullptr, step);
		added_size += step;
		if (!rewind_index_add_checkpoint(index, *current))
			return false;
	}
	return true;
}

bool rewind_index_add_end(struct rewind_index *index)
{
	index->has_end = true;
	return index->current.offset == index->highest.offset;
}

uint64_t rewind_index_seek_checkpoint(struct rewind_index *index, uint64_t offset)
{
	if (index->is_relayed) {
		uint64_t hashed_size = prefix_list_find(&index->prefixes, UINT64_MAX).size;

		index->current.offset = MIN(offset, MAX(index->highest.offset, hashed_size));
		index->highest.offset = MAX(index->highest.offset, index->current.offset);
		return index->current.offset;
	}
	uint64_t count = MIN(offset / get_interval(index), index->checksum_count);

	index->current = (struct rewind_checkpoint){ count * get_interval(index),
						     count > 0 ? index->checksums[count - 1] : 0 };
	return index->current.offset;
}
