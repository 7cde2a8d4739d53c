#include "os/drain.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/units.h"

/* A blocked reader needs only microseconds, and a timer would cost a millisecond. */
constexpr uint64_t BUSY_POLL_NS = 100 * MICROSECOND;
constexpr uint64_t MAX_POLL_INTERVAL_NS = 50 * MILLISECOND;

static size_t query_queue_size(int fd, unsigned long request)
{
	int size = 0;

	ioctl(fd, request, &size);
	return (size_t)size;
}

size_t drain_count_unread_bytes(int fd)
{
	return query_queue_size(fd, FIONREAD);
}

/* The order matters: the reader may consume the rest and close between the two calls. */
static int query_pipe(int fd, size_t *queued_bytes)
{
	bool has_reader = !descriptor_is_ready(fd, 0);

	*queued_bytes = drain_count_unread_bytes(fd);
	return has_reader || *queued_bytes == 0 ? 0 : EPIPE;
}

/* The order matters: a reset sets the error, and then empties the queue. */
static int query_socket(int fd, size_t *queued_bytes)
{
	int error = 0;

	*queued_bytes = query_queue_size(fd, SIOCOUTQ);
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	return error;
}

int drain_query(const struct descriptor *descriptor, size_t *queued_bytes)
{
	*queued_bytes = 0;
	if (descriptor->kind == DESCRIPTOR_PIPE)
		return query_pipe(descriptor->fd, queued_bytes);
	return descriptor->kind == DESCRIPTOR_SOCKET ? query_socket(descriptor->fd, queued_bytes)
						     : 0;
}

int drain_poll(struct drain *drain, const struct descriptor *descriptor, struct task *task)
{
	uint64_t now_ns = task_get_time(task);
	size_t queued_bytes;
	int error = drain_query(descriptor, &queued_bytes);

	if (drain->start_ns == 0)
		*drain = (struct drain){ now_ns, queued_bytes, queued_bytes };
	/* Another writer may keep the queue from ever being empty, so decreases are added up. */
	size_t consumed_bytes = drain->queued_bytes - MIN(drain->queued_bytes, queued_bytes);

	drain->remaining_bytes -= MIN(drain->remaining_bytes, consumed_bytes);
	drain->queued_bytes = queued_bytes;
	if (error || drain->remaining_bytes == 0)
		return error;
	uint64_t elapsed_ns = now_ns - drain->start_ns;

	task_wake_at(task, now_ns + (elapsed_ns < BUSY_POLL_NS
					     ? 1
					     : MIN(elapsed_ns / 2, MAX_POLL_INTERVAL_NS)));
	return EAGAIN;
}
