#include "net/udp_send_queue.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/thread_pool.h"

constexpr size_t MIN_OFFLOAD_BYTES = 16 * KIB;

/*
 * When a KiB costs the kernel more than this, as with many local receivers, the event loop's share
 * of the time is too small to be worth overlapping. An idle loop would only handle feedback in
 * smaller batches.
 */
constexpr uint64_t MAX_OFFLOAD_COST_NS = 8000;
constexpr uint64_t COST_EWMA_DIVISOR = 8;
constexpr size_t HIGH_WATERMARK_BYTES = 768 * KIB;
constexpr size_t MAX_QUEUE_BYTES = 4 * MIB;
constexpr int POLL_TIMEOUT_MS = 50;

struct udp_send_queue {
	struct udp_output output; /* owned by the worker while `queued_bytes` is not 0 */
	uint64_t cost_per_kib_ns; /* likewise; a moving average of the CPU time */
	struct thread_pool *thread_pool;
	struct task *owner;
	struct log *log;
	size_t queued_bytes;
	int logged_errno;
	atomic_bool is_closing;
};

struct udp_send_job {
	struct job base;
	struct udp_send_queue *queue;
	union udp_address destination;
	size_t size, stride;
	int error;
	uint8_t data[];
};

static void log_send_error(struct udp_send_queue *queue, const union udp_address *destination,
			   int error)
{
	if (error == 0 || error == queue->logged_errno)
		return;
	queue->logged_errno = error;
	log_notice(queue->log, "cannot send to %s, retrying: %s",
		   udp_address_format(destination).text, strerror(error));
}

/* As udp_output_send(), and updates `cost_per_kib_ns` from large batches. */
static size_t send_and_measure(struct udp_send_queue *queue, const union udp_address *destination,
			       const uint8_t *data, size_t size, size_t stride)
{
	uint64_t start_ns = size >= MIN_OFFLOAD_BYTES ? clock_read_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
	size_t sent_bytes = udp_output_send(&queue->output, destination, data, size, stride);

	if (sent_bytes < size || size < MIN_OFFLOAD_BYTES)
		return sent_bytes;
	uint64_t cost_ns = (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) * KIB / size;

	queue->cost_per_kib_ns =
		(queue->cost_per_kib_ns * (COST_EWMA_DIVISOR - 1) + cost_ns) / COST_EWMA_DIVISOR;
	return sent_bytes;
}

static void run_send_job(struct job *base)
{
	struct udp_send_job *job = CONTAINER_OF(base, struct udp_send_job, base);
	struct udp_send_queue *queue = job->queue;
	struct pollfd poll_fd = { .fd = queue->output.fd, .events = POLLOUT };

	for (size_t sent_bytes = 0;;) {
		sent_bytes += send_and_measure(queue, &job->destination, job->data + sent_bytes,
					       job->size - sent_bytes, job->stride);
		job->error = sent_bytes < job->size && errno != EAGAIN ? errno : 0;
		if (sent_bytes == job->size || job->error != 0 || queue->is_closing)
			return;
		poll(&poll_fd, 1, POLL_TIMEOUT_MS);
	}
}

static void finish_send_job(struct job *base)
{
	struct udp_send_job *job = CONTAINER_OF(base, struct udp_send_job, base);
	struct udp_send_queue *queue = job->queue;

	if (udp_send_queue_is_full(queue))
		task_wake(queue->owner);
	queue->queued_bytes -= sizeof(*job) + job->size;
	log_send_error(queue, &job->destination, job->error);
	free(job);
}

void udp_send_queue_submit(struct udp_send_queue *queue, const union udp_address *destination,
			   const uint8_t *data, size_t size, size_t stride)
{
	size_t sent_bytes = 0;

	if (queue->queued_bytes == 0 &&
	    (size < MIN_OFFLOAD_BYTES || queue->cost_per_kib_ns > MAX_OFFLOAD_COST_NS)) {
		sent_bytes = send_and_measure(queue, destination, data, size, stride);
		if (sent_bytes == size || errno != EAGAIN) {
			log_send_error(queue, destination, sent_bytes == size ? 0 : errno);
			return;
		}
	}
	if (queue->queued_bytes >= MAX_QUEUE_BYTES)
		return;
	struct udp_send_job *job = memory_reallocate(nullptr, 1, sizeof(*job) + size - sent_bytes);

	*job = (struct udp_send_job){ .base = { .execute = run_send_job,
						.complete = finish_send_job },
				      .queue = queue,
				      .destination = *destination,
				      .size = size - sent_bytes,
				      .stride = stride };
	memcpy(job->data, data + sent_bytes, job->size);
	queue->queued_bytes += sizeof(*job) + job->size;
	thread_pool_submit(queue->thread_pool, &job->base);
}

bool udp_send_queue_is_full(const struct udp_send_queue *queue)
{
	return queue->queued_bytes >= HIGH_WATERMARK_BYTES;
}

struct udp_send_queue *udp_send_queue_create(int fd, struct task *owner, struct log *log)
{
	struct udp_send_queue *queue = NEW(struct udp_send_queue);

	queue->output = udp_output_create(fd);
	queue->thread_pool = thread_pool_create(event_loop_get_for_task(owner), 1);
	queue->owner = owner;
	queue->log = log;
	return queue;
}

void udp_send_queue_destroy(struct udp_send_queue *queue)
{
	if (!queue)
		return;
	queue->is_closing = true;
	thread_pool_drain(queue->thread_pool);
	thread_pool_destroy(queue->thread_pool);
	free(queue);
}
