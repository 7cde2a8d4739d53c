/*
 * Buffers data that cannot be delivered yet: a bounded part in memory, and the rest in one unlinked
 * file under TMPDIR that all pipes share. All file I/O runs on worker threads.
 */
#pragma once

#include "base/error.h"
#include "base/slice.h"
#include "os/thread_pool.h"

/* The limits are in bytes. With a `disk_limit` of 0, no file is used, nor is `disk_pool`. */
struct spool *spool_create(struct thread_pool *disk_pool, uint64_t disk_limit,
			   uint64_t memory_limit);

/* Call it after `disk_pool` is destroyed. If a job is unfinished, the memory is not freed. */
void spool_destroy(struct spool *spool);

uint64_t spool_get_disk_limit(const struct spool *spool);

enum spool_space {
	SPOOL_AVAILABLE,
	SPOOL_BUSY, /* a job is running, and will wake the owner; or the queue has an error */
	SPOOL_FULL,
};

/* Creates a FIFO of bytes for one pipe. `owner` is woken whenever a disk job completes. */
struct spool_queue *spool_queue_create(struct spool *spool, struct task *owner);

/* These three accept nullptr. An error means that the queue has lost its data. */
void spool_queue_destroy(struct spool_queue *queue);
uint64_t spool_queue_get_size(const struct spool_queue *queue);
[[nodiscard]] const struct error *spool_queue_get_error(const struct spool_queue *queue);

/* Starts a spill to disk if the queue is over its memory quota, and tells whether to push more. */
[[nodiscard]] enum spool_space spool_queue_poll_space(struct spool_queue *queue);

/* Takes ownership of `slice`. */
void spool_queue_push(struct spool_queue *queue, struct slice slice);

/* Returns up to `max_bytes` from the front, or an empty slice while they are read from disk. */
[[nodiscard]] struct slice spool_queue_pop(struct spool_queue *queue, size_t max_bytes);

/*
 * These two are for a queue that is never popped. The first returns up to `max_bytes` at `offset`,
 * or an empty slice while they are read from disk. The second discards up to `max_bytes` from the
 * front without reading them, as far as that is cheap now, and returns how many.
 */
[[nodiscard]] struct slice spool_queue_peek(struct spool_queue *queue, uint64_t offset,
					    size_t max_bytes);
[[nodiscard]] uint64_t spool_queue_discard_front(struct spool_queue *queue, uint64_t max_bytes);

/* Discards all but the first `size` bytes. Returns false, with no effect, while a job runs. */
[[nodiscard]] bool spool_queue_truncate(struct spool_queue *queue, uint64_t size);
