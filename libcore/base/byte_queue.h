/* A FIFO of output bytes, stored as slices for writev(). Small writes are coalesced. */
#pragma once

#include <sys/queue.h>
#include <sys/uio.h>

#include "base/slice.h"

struct byte_queue {
	STAILQ_HEAD(, byte_queue_entry) entries;
	size_t size;
};

void byte_queue_init(struct byte_queue *queue);
void byte_queue_clear(struct byte_queue *queue);

void byte_queue_push_copy(struct byte_queue *queue, const uint8_t *data, size_t size);

/* Appends `slice`, and takes ownership of it. */
void byte_queue_push_slice(struct byte_queue *queue, struct slice slice);

/* Appends the content of `source`, which is left empty. */
void byte_queue_move_all(struct byte_queue *queue, struct byte_queue *source);

/*
 * Describes up to `max_bytes`, starting at `offset`, in up to `capacity` elements of `iovecs`, and
 * returns the number of elements used. It does not modify `queue`, so a worker thread may call it.
 */
size_t byte_queue_get_iovecs(const struct byte_queue *queue, size_t offset, size_t max_bytes,
			     struct iovec *iovecs, size_t capacity);

/* Moves up to `size` bytes from the front into `out`, and returns their number. */
size_t byte_queue_read_bytes(struct byte_queue *queue, uint8_t *out, size_t size);

/* Removes and returns up to `max_bytes` of the first slice. An empty queue gives an empty slice. */
struct slice byte_queue_pop_slice(struct byte_queue *queue, size_t max_bytes);

/* Discards the first `size` bytes, which must be queued. */
void byte_queue_drop_bytes(struct byte_queue *queue, size_t size);
