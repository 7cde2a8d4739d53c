#include "os/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/file_system.h"

constexpr size_t SLOT_SIZE = MIB;
constexpr size_t MIN_SPILL_BYTES = 16 * KIB;

/* The file is an array of slots, each of which is one segment or a hole. */
struct spool_segment {
	STAILQ_ENTRY(spool_segment) next;
	off_t offset;
	size_t size;
};

STAILQ_HEAD(spool_segment_list, spool_segment);

struct spool {
	struct thread_pool *disk_pool;
	struct budget disk_budget;
	struct budget memory_budget;
	off_t end_offset;
	struct spool_segment_list free_segments;
	size_t unfinished_job_count;
	pthread_mutex_t lock; /* protects `fd` */
	int fd;
};

/* Punches holes for `segments`. Their slots are reused only afterwards. */
struct discard_job {
	struct job job;
	struct spool *spool;
	struct spool_segment_list segments;
};

/* The data is, in this order: `front`, `segments` and `back`. */
struct spool_queue {
	struct spool *spool;
	struct task *owner; /* nullptr if the queue was destroyed while `job` was running */
	struct slice front;
	struct spool_segment_list segments;
	struct byte_queue back;
	uint64_t size;
	uint64_t disk_charge;
	uint64_t memory_charge;
	struct error *error;

	struct job job;
	struct spool_segment *active_segment; /* what `job` writes or reads; nullptr when idle */
	struct byte_queue write_buffer;
	struct slice read_buffer;
	struct spool_segment *peeked_segment; /* whose data `peeked_data` is, or nullptr */
	struct slice peeked_data;
	int job_errno;
};

struct spool *spool_create(struct thread_pool *disk_pool, uint64_t disk_limit,
			   uint64_t memory_limit)
{
	struct spool *spool = NEW(struct spool);

	*spool = (struct spool){ .disk_pool = disk_pool,
				 .disk_budget.max_bytes = disk_limit,
				 .memory_budget.max_bytes = memory_limit,
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .fd = -1 };
	STAILQ_INIT(&spool->free_segments);
	return spool;
}

void spool_destroy(struct spool *spool)
{
	struct spool_segment *segment, *next;

	/* The lock is never released, so that the exit cannot fall between create and unlink. */
	if (spool->unfinished_job_count > 0) {
		pthread_mutex_lock(&spool->lock);
		return;
	}
	STAILQ_FOREACH_SAFE (segment, &spool->free_segments, next, next)
		free(segment);
	descriptor_close_fd(spool->fd);
	free(spool);
}

uint64_t spool_get_disk_limit(const struct spool *spool)
{
	return spool->disk_budget.max_bytes;
}

/* On a worker: returns the file, which the first call creates, or -1 with errno set. */
static int open_file(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);
	if (spool->fd < 0)
		spool->fd = file_system_open_anonymous_file();
	int fd = spool->fd;

	pthread_mutex_unlock(&spool->lock);
	return fd;
}

static void punch_hole(int fd, const struct spool_segment *segment)
{
	fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, segment->offset, SLOT_SIZE);
}

static void write_segment(struct job *job)
{
	struct spool_queue *queue = CONTAINER_OF(job, struct spool_queue, job);
	int fd = open_file(queue->spool);

	queue->job_errno = fd < 0 ? errno
				  : descriptor_write_at(fd, &queue->write_buffer,
							queue->active_segment->offset);
}

static void peek_segment(struct job *job)
{
	struct spool_queue *queue = CONTAINER_OF(job, struct spool_queue, job);

	if (!queue->job_errno)
		queue->job_errno = descriptor_read_at(
			open_file(queue->spool), queue->read_buffer.data, queue->read_buffer.size,
			(uint64_t)queue->active_segment->offset);
}

static void read_segment(struct job *job)
{
	struct spool_queue *queue = CONTAINER_OF(job, struct spool_queue, job);

	peek_segment(job);
	punch_hole(open_file(queue->spool), queue->active_segment);
}

static void discard_segments(struct job *job)
{
	struct discard_job *discard = CONTAINER_OF(job, struct discard_job, job);
	int fd = open_file(discard->spool);
	const struct spool_segment *segment;

	STAILQ_FOREACH (segment, &discard->segments, next)
		punch_hole(fd, segment);
}

static void finish_discard(struct job *job)
{
	struct discard_job *discard = CONTAINER_OF(job, struct discard_job, job);

	STAILQ_CONCAT(&discard->spool->free_segments, &discard->segments);
	discard->spool->unfinished_job_count--;
	free(discard);
}

static void submit_job(struct spool *spool, struct job *job)
{
	spool->unfinished_job_count++;
	thread_pool_submit(spool->disk_pool, job);
}

static void start_job(struct spool_queue *queue, struct spool_segment *segment,
		      void (*execute)(struct job *))
{
	queue->active_segment = segment;
	queue->job.execute = execute;
	submit_job(queue->spool, &queue->job);
}

static struct spool_segment *allocate_segment(struct spool *spool)
{
	struct spool_segment *segment = STAILQ_FIRST(&spool->free_segments);

	if (segment) {
		STAILQ_REMOVE_HEAD(&spool->free_segments, next);
		return segment;
	}
	segment = NEW(struct spool_segment);
	segment->offset = spool->end_offset;
	spool->end_offset += (off_t)SLOT_SIZE;
	return segment;
}

static void set_disk_charge(struct spool_queue *queue, uint64_t bytes)
{
	budget_charge(&queue->spool->disk_budget, &queue->disk_charge, bytes);
}

static void update_memory_charge(struct spool_queue *queue)
{
	budget_charge(&queue->spool->memory_budget, &queue->memory_charge, queue->back.size);
}

static size_t get_memory_quota(const struct spool_queue *queue)
{
	return CLAMP(budget_get_fair_share(&queue->spool->memory_budget, queue->memory_charge),
		     MIN_SPILL_BYTES, SLOT_SIZE);
}

/* `destination` must be empty. */
static void move_bytes(struct byte_queue *destination, struct byte_queue *source, size_t size)
{
	while (destination->size < size)
		byte_queue_push_slice(destination,
				      byte_queue_pop_slice(source, size - destination->size));
}

static void spill_to_disk(struct spool_queue *queue)
{
	size_t size = MIN(MIN(queue->back.size, SLOT_SIZE),
			  budget_get_available(&queue->spool->disk_budget));

	update_memory_charge(queue);
	if (queue->active_segment || queue->error || size == 0 ||
	    queue->back.size < get_memory_quota(queue))
		return;
	struct spool_segment *segment = allocate_segment(queue->spool);

	segment->size = size;
	STAILQ_INSERT_TAIL(&queue->segments, segment, next);
	set_disk_charge(queue, queue->disk_charge + size);
	move_bytes(&queue->write_buffer, &queue->back, size);
	start_job(queue, segment, write_segment);
}

static void finish_job(struct job *job)
{
	struct spool_queue *queue = CONTAINER_OF(job, struct spool_queue, job);
	struct spool_segment *segment = queue->active_segment;

	queue->spool->unfinished_job_count--;
	queue->active_segment = nullptr;
	byte_queue_clear(&queue->write_buffer);
	if (job->execute == read_segment) {
		STAILQ_REMOVE_HEAD(&queue->segments, next);
		STAILQ_INSERT_HEAD(&queue->spool->free_segments, segment, next);
		set_disk_charge(queue, queue->disk_charge - segment->size);
		queue->front = queue->read_buffer;
	} else if (job->execute == peek_segment) {
		slice_release(&queue->peeked_data);
		queue->peeked_data = queue->read_buffer;
		queue->peeked_segment = segment;
	}
	if (queue->job_errno && !queue->error)
		queue->error = error_create(
			ERROR_SYSTEM, "cannot spool in %s: %s (TMPDIR sets the directory)",
			file_system_get_temporary_directory(), strerror(queue->job_errno));
	task_wake(queue->owner);
	if (!queue->owner)
		spool_queue_destroy(queue);
}

struct spool_queue *spool_queue_create(struct spool *spool, struct task *owner)
{
	struct spool_queue *queue = NEW(struct spool_queue);

	*queue = (struct spool_queue){ .spool = spool, .owner = owner, .job.complete = finish_job };
	STAILQ_INIT(&queue->segments);
	byte_queue_init(&queue->back);
	byte_queue_init(&queue->write_buffer);
	return queue;
}

void spool_queue_destroy(struct spool_queue *queue)
{
	if (!queue)
		return;
	queue->owner = nullptr;
	if (!spool_queue_truncate(queue, 0))
		return;
	slice_release(&queue->front);
	slice_release(&queue->peeked_data);
	free(queue->error);
	free(queue);
}

uint64_t spool_queue_get_size(const struct spool_queue *queue)
{
	return queue ? queue->size : 0;
}

const struct error *spool_queue_get_error(const struct spool_queue *queue)
{
	return queue ? queue->error : nullptr;
}

enum spool_space spool_queue_poll_space(struct spool_queue *queue)
{
	spill_to_disk(queue);
	if (queue->back.size < get_memory_quota(queue))
		return SPOOL_AVAILABLE;
	return queue->active_segment || queue->error ? SPOOL_BUSY : SPOOL_FULL;
}

void spool_queue_push(struct spool_queue *queue, struct slice slice)
{
	queue->size += slice.size;
	if (slice_has_excess_capacity(&slice)) {
		byte_queue_push_copy(&queue->back, slice.data, slice.size);
		slice_release(&slice);
	}
	byte_queue_push_slice(&queue->back, slice);
}

struct slice spool_queue_pop(struct spool_queue *queue, size_t max_bytes)
{
	struct spool_segment *first = STAILQ_FIRST(&queue->segments);
	struct slice slice = {};

	if (queue->error)
		return slice;
	if (queue->front.size > 0) {
		slice = slice_split(&queue->front, MIN(max_bytes, queue->front.size));
	} else if (!first) {
		slice = byte_queue_pop_slice(&queue->back, max_bytes);
		update_memory_charge(queue);
	}
	if (queue->front.size == 0)
		slice_release(&queue->front);
	if (queue->front.size == 0 && first && !queue->active_segment) {
		queue->read_buffer = slice_allocate(first->size);
		start_job(queue, first, read_segment);
	}
	queue->size -= slice.size;
	return slice;
}

struct slice spool_queue_peek(struct spool_queue *queue, uint64_t offset, size_t max_bytes)
{
	struct spool_segment *segment;
	struct iovec range;

	if (queue->error)
		return (struct slice){};
	STAILQ_FOREACH (segment, &queue->segments, next) {
		if (offset < segment->size)
			break;
		offset -= segment->size;
	}
	if (!segment)
		return byte_queue_get_iovecs(&queue->back, offset, max_bytes, &range, 1) > 0
			       ? slice_copy(range.iov_base, range.iov_len)
			       : (struct slice){};
	if (segment == queue->peeked_segment)
		return slice_share(&queue->peeked_data, offset,
				   MIN(max_bytes, segment->size - offset));
	if (!queue->active_segment) {
		queue->read_buffer = slice_allocate(segment->size);
		start_job(queue, segment, peek_segment);
	}
	return (struct slice){};
}

static struct discard_job *create_discard_job(struct spool *spool)
{
	struct discard_job *discard = NEW(struct discard_job);

	*discard = (struct discard_job){ { discard_segments, finish_discard, {} }, spool, {} };
	STAILQ_INIT(&discard->segments);
	return discard;
}

uint64_t spool_queue_discard_front(struct spool_queue *queue, uint64_t max_bytes)
{
	struct discard_job *discard = nullptr;
	struct spool_segment *first;
	uint64_t size = 0;

	while ((first = STAILQ_FIRST(&queue->segments)) && first != queue->active_segment &&
	       first->size <= max_bytes - size) {
		if (!discard)
			discard = create_discard_job(queue->spool);
		if (first == queue->peeked_segment)
			queue->peeked_segment = nullptr;
		size += first->size;
		STAILQ_REMOVE_HEAD(&queue->segments, next);
		STAILQ_INSERT_TAIL(&discard->segments, first, next);
	}
	if (discard)
		submit_job(queue->spool, &discard->job);
	set_disk_charge(queue, queue->disk_charge - size);
	if (!first) {
		byte_queue_drop_bytes(&queue->back, max_bytes - size);
		update_memory_charge(queue);
		size = max_bytes;
	}
	queue->size -= size;
	return size;
}

/* Keeps at most `max_bytes` of the segments, and submits a job that discards the other slots. */
static void truncate_segments(struct spool_queue *queue, uint64_t max_bytes)
{
	if (queue->disk_charge <= max_bytes)
		return;
	struct discard_job *discard = create_discard_job(queue->spool);

	STAILQ_CONCAT(&discard->segments, &queue->segments);
	set_disk_charge(queue, max_bytes);
	for (uint64_t remaining_bytes = max_bytes; remaining_bytes > 0;) {
		struct spool_segment *segment = STAILQ_FIRST(&discard->segments);

		segment->size = MIN(segment->size, remaining_bytes);
		remaining_bytes -= segment->size;
		STAILQ_REMOVE_HEAD(&discard->segments, next);
		STAILQ_INSERT_TAIL(&queue->segments, segment, next);
	}
	submit_job(queue->spool, &discard->job);
}

bool spool_queue_truncate(struct spool_queue *queue, uint64_t size)
{
	struct byte_queue retained;

	if (queue->active_segment)
		return false;
	queue->size = size;
	queue->front.size = MIN(queue->front.size, size);
	truncate_segments(queue, size - queue->front.size);
	byte_queue_init(&retained);
	move_bytes(&retained, &queue->back, size - queue->front.size - queue->disk_charge);
	byte_queue_clear(&queue->back);
	byte_queue_move_all(&queue->back, &retained);
	update_memory_charge(queue);
	return true;
}
