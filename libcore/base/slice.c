#include "base/slice.h"

#include <assert.h>
#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"

constexpr size_t MAX_OVERHEAD_FACTOR = 4;

struct slice_buffer {
	size_t reference_count;
	size_t capacity;
	size_t used_bytes; /* the rest of `capacity` is for slice_try_append() */
	/* The range and the result of the last slice_get_checksum(). */
	const uint8_t *checksum_data;
	uint32_t checksum_size;
	uint32_t checksum;
	alignas(max_align_t) uint8_t bytes[];
};

static struct slice reallocate_buffer(struct slice_buffer *old_buffer, size_t size)
{
	struct slice_buffer *buffer = memory_reallocate(old_buffer, 1, sizeof(*buffer) + size);

	buffer->reference_count = 1;
	buffer->checksum_data = nullptr;
	buffer->capacity = buffer->used_bytes = size;
	return (struct slice){ .buffer = buffer, .data = buffer->bytes, .size = size };
}

struct slice slice_allocate(size_t size)
{
	return reallocate_buffer(nullptr, size);
}

struct slice slice_allocate_zeroed(size_t size)
{
	struct slice slice = slice_allocate(size);

	memset(slice.data, 0, size);
	return slice;
}

struct slice slice_share_zeroes(size_t size)
{
	static struct slice zeroes; /* its bytes are constant, and it is never released */

	if (!zeroes.buffer)
		zeroes = slice_allocate_zeroed(SLICE_MAX_ZEROES);
	return slice_share(&zeroes, 0, size);
}

struct slice slice_copy(const uint8_t *data, size_t size)
{
	return slice_copy_with_capacity(data, size, size);
}

void slice_shrink(struct slice *slice, size_t size)
{
	assert(slice->buffer->reference_count == 1 && slice->data == slice->buffer->bytes);
	if (size < slice->size)
		*slice = reallocate_buffer(slice->buffer, size);
}

struct slice slice_share(const struct slice *slice, size_t offset, size_t size)
{
	assert(offset <= slice->size && size <= slice->size - offset);
	if (size == 0)
		return (struct slice){};
	slice->buffer->reference_count++;
	return (struct slice){ slice->buffer, slice->data + offset, size };
}

struct slice slice_split(struct slice *slice, size_t size)
{
	struct slice front = slice_share(slice, 0, size);

	slice_advance(slice, size);
	return front;
}

void slice_advance(struct slice *slice, size_t size)
{
	assert(size <= slice->size);
	if (size == 0)
		return;
	slice->data += size;
	slice->size -= size;
}

void slice_release(struct slice *slice)
{
	if (slice->buffer && --slice->buffer->reference_count == 0)
		free(slice->buffer);
	*slice = (struct slice){};
}

struct slice slice_copy_with_capacity(const uint8_t *data, size_t size, size_t capacity)
{
	struct slice slice = slice_allocate(MAX(size, capacity));

	if (size > 0)
		memcpy(slice.data, data, size);
	slice.size = slice.buffer->used_bytes = size;
	return slice;
}

bool slice_try_append(struct slice *slice, const uint8_t *data, size_t size)
{
	struct slice_buffer *buffer = slice->buffer;

	if (size == 0)
		return true;
	if (!buffer || slice->data + slice->size != buffer->bytes + buffer->used_bytes ||
	    size > buffer->capacity - buffer->used_bytes)
		return false;
	memcpy(buffer->bytes + buffer->used_bytes, data, size);
	buffer->used_bytes += size;
	slice->size += size;
	return true;
}

static void move_to_new_buffer(struct slice *slice, size_t capacity)
{
	struct slice copy = slice_copy_with_capacity(slice->data, slice->size, capacity);

	slice_release(slice);
	*slice = copy;
}

void slice_append(struct slice *slice, struct slice suffix, size_t capacity)
{
	while (!slice_try_append(slice, suffix.data, suffix.size))
		move_to_new_buffer(slice, MAX(capacity, slice->size + suffix.size));
	slice_release(&suffix);
}

void slice_compact(struct slice *slice)
{
	if (slice_has_excess_capacity(slice))
		move_to_new_buffer(slice, 0);
}

bool slice_is_last_reference(const struct slice *slice)
{
	return slice->buffer && slice->buffer->reference_count == 1;
}

bool slice_has_excess_capacity(const struct slice *slice)
{
	return slice->buffer && slice->size < slice->buffer->capacity / MAX_OVERHEAD_FACTOR;
}

uint32_t slice_get_checksum(const struct slice *slice)
{
	struct slice_buffer *buffer = slice->buffer;

	if (!buffer)
		return checksum_update(0, slice->data, slice->size);
	if (buffer->checksum_data != slice->data || buffer->checksum_size != slice->size) {
		buffer->checksum_data = slice->data;
		buffer->checksum_size = (uint32_t)slice->size;
		buffer->checksum = checksum_update(0, slice->data, slice->size);
	}
	return buffer->checksum;
}
