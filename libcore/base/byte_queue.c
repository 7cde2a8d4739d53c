#include "base/byte_queue.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"

constexpr size_t MIN_ZERO_COPY_SIZE = 2048;
constexpr size_t MIN_COALESCE_SIZE = 512;
constexpr size_t MAX_COALESCE_SIZE = 64 << 10;

struct byte_queue_entry {
	STAILQ_ENTRY(byte_queue_entry) next;
	struct slice slice;
};

void byte_queue_init(struct byte_queue *queue)
{
	STAILQ_INIT(&queue->entries);
	queue->size = 0;
}

void byte_queue_clear(struct byte_queue *queue)
{
	byte_queue_drop_bytes(queue, queue->size);
}

static void append_entry(struct byte_queue *queue, struct slice slice)
{
	struct byte_queue_entry *entry = NEW(struct byte_queue_entry);

	entry->slice = slice;
	STAILQ_INSERT_TAIL(&queue->entries, entry, next);
	queue->size += slice.size;
}

void byte_queue_push_copy(struct byte_queue *queue, const uint8_t *data, size_t size)
{
	struct byte_queue_entry *last = STAILQ_LAST(&queue->entries, byte_queue_entry, next);
	size_t capacity = MIN_COALESCE_SIZE;

	if (size == 0)
		return;
	if (last && slice_try_append(&last->slice, data, size)) {
		queue->size += size;
		return;
	}
	/* Buffers grow over a run of small writes, but not for a header between payloads. */
	if (last && last->slice.size <= MAX_COALESCE_SIZE)
		capacity =
			CLAMP(2 * (last->slice.size + size), MIN_COALESCE_SIZE, MAX_COALESCE_SIZE);
	append_entry(queue, slice_copy_with_capacity(data, size, capacity));
}

void byte_queue_push_slice(struct byte_queue *queue, struct slice slice)
{
	if (slice.size >= MIN_ZERO_COPY_SIZE) {
		append_entry(queue, slice);
		return;
	}
	byte_queue_push_copy(queue, slice.data, slice.size);
	slice_release(&slice);
}

void byte_queue_move_all(struct byte_queue *queue, struct byte_queue *source)
{
	STAILQ_CONCAT(&queue->entries, &source->entries);
	queue->size += source->size;
	source->size = 0;
}

size_t byte_queue_get_iovecs(const struct byte_queue *queue, size_t offset, size_t max_bytes,
			     struct iovec *iovecs, size_t capacity)
{
	const struct byte_queue_entry *entry;
	size_t count = 0;

	STAILQ_FOREACH (entry, &queue->entries, next) {
		if (count == capacity || max_bytes == 0)
			break;
		if (offset >= entry->slice.size) {
			offset -= entry->slice.size;
			continue;
		}
		size_t size = MIN(entry->slice.size - offset, max_bytes);

		iovecs[count++] = (struct iovec){ entry->slice.data + offset, size };
		max_bytes -= size;
		offset = 0;
	}
	return count;
}

size_t byte_queue_read_bytes(struct byte_queue *queue, uint8_t *out, size_t size)
{
	size_t copied_bytes = 0;
	struct iovec front;

	while (byte_queue_get_iovecs(queue, 0, size - copied_bytes, &front, 1) == 1) {
		memcpy(out + copied_bytes, front.iov_base, front.iov_len);
		byte_queue_drop_bytes(queue, front.iov_len);
		copied_bytes += front.iov_len;
	}
	return copied_bytes;
}

struct slice byte_queue_pop_slice(struct byte_queue *queue, size_t max_bytes)
{
	const struct byte_queue_entry *entry = STAILQ_FIRST(&queue->entries);
	struct slice front = {};

	if (entry)
		front = slice_share(&entry->slice, 0, MIN(entry->slice.size, max_bytes));
	byte_queue_drop_bytes(queue, front.size);
	return front;
}

void byte_queue_drop_bytes(struct byte_queue *queue, size_t size)
{
	assert(size <= queue->size);
	queue->size -= size;
	while (size > 0) {
		struct byte_queue_entry *entry = STAILQ_FIRST(&queue->entries);

		if (size < entry->slice.size) {
			slice_advance(&entry->slice, size);
			return;
		}
		size -= entry->slice.size;
		STAILQ_REMOVE_HEAD(&queue->entries, next);
		slice_release(&entry->slice);
		free(entry);
	}
}
