#include "endpoint/sink_fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "endpoint/fd_writer.h"
#include "endpoint/sink_lock.h"

/* No event tells a writer that a FIFO has a reader. */
constexpr uint64_t FIFO_OPEN_RETRY_INTERVAL_NS = 20 * MILLISECOND;

struct sink_fd {
	struct fd_writer writer;
	char *label;
	int inherited_fd; /* or -1, if `label` is the path to open */
	int socket_errno; /* the kernel reports it once, and deferred commits must fail too */
	bool was_opened;
};

/*
 * Returns 0 or an errno. It is called only on demand: stdout may turn out to be the link, which a
 * second descriptor would keep open.
 */
static int open_descriptor(struct sink_fd *fd_sink)
{
	struct descriptor descriptor;

	if (fd_sink->inherited_fd < 0) {
		int fd = open(fd_sink->label, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
		struct stat status;

		if (fd < 0 || fstat(fd, &status) < 0)
			return errno;
		descriptor = descriptor_wrap_private(fd, descriptor_classify_mode(status.st_mode));
	} else if (fd_sink->was_opened) {
		return EPIPE;
	} else {
		descriptor = descriptor_wrap_shared(fd_sink->inherited_fd, O_WRONLY);
	}
	fd_writer_open(&fd_sink->writer, descriptor);
	fd_sink->was_opened = true;
	return 0;
}

static struct error *create_write_error(const struct fd_writer *writer, int number)
{
	const char *label = writer->sink.label;
	uint64_t timeout_ns = writer->context->engine->limits.block_in_timeout_ns;

	if (number == EPIPE)
		return error_create(ERROR_SYSTEM, "%s was closed by its reader", label);
	if (number == ETIME)
		return error_create(ERROR_LIMIT,
				    "the reader of %s read nothing for %s (--block-timeout)", label,
				    units_format_duration(timeout_ns).text);
	return error_create_from_errno(number, "cannot write %s", label);
}

static bool is_fifo(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISFIFO(status.st_mode);
}

/* Returns as drain_poll() does, or ETIME if the reader is blocked for --block-timeout. */
static int poll_reader(struct fd_writer *writer)
{
	struct sink *sink = &writer->sink;
	size_t queued_bytes = writer->drain.queued_bytes;
	int error = drain_poll(&writer->drain, &writer->descriptor, &sink->task);

	if (error != EAGAIN)
		return error;
	/* Many small pipes to stdout would otherwise wait for the reader one by one. */
	if (sink->sharing == SINK_SHARED && sink_lock_defer_commit(sink))
		writer->drain = (struct drain){};
	if (writer->drain.queued_bytes != queued_bytes)
		sink->last_progress_ns = task_get_time(&sink->task);
	uint64_t deadline_ns = compute_deadline(
		sink->last_progress_ns, writer->context->engine->limits.block_in_timeout_ns);

	return task_poll_deadline(&sink->task, deadline_ns) ? ETIME : EAGAIN;
}

static void advance_sink(struct sink *sink)
{
	struct sink_fd *fd_sink = CONTAINER_OF(sink, struct sink_fd, writer.sink);
	struct fd_writer *writer = &fd_sink->writer;
	int error = writer->descriptor.fd < 0 ? open_descriptor(fd_sink) : fd_sink->socket_errno;

	/* A FIFO without a reader gives the same ENXIO as a device that does not exist. */
	if (error == ENXIO && is_fifo(fd_sink->label) && sink->state != SINK_DISCARDING) {
		task_wake_at(&sink->task, task_get_time(&sink->task) + FIFO_OPEN_RETRY_INTERVAL_NS);
		return;
	}
	if (!error)
		error = fd_writer_write_pending(writer);
	if (!error && sink->state != SINK_DISCARDING)
		error = sink->state == SINK_WRITING || sink->pending.size > 0 ? EAGAIN
									      : poll_reader(writer);
	if (error == EAGAIN)
		return;
	if (writer->descriptor.kind == DESCRIPTOR_SOCKET && (error == EPIPE || error == ECONNRESET))
		fd_sink->socket_errno = error;
	writer->drain = (struct drain){};
	watch_set_events(&writer->watch, 0);
	if (sink->sharing != SINK_SHARED &&
	    (fd_sink->inherited_fd < 0 || !writer->context->is_persistent))
		fd_writer_close(writer);
	sink_set_result(sink, error ? create_write_error(writer, error) : nullptr);
}

static void destroy_sink(struct sink *sink)
{
	struct sink_fd *fd_sink = CONTAINER_OF(sink, struct sink_fd, writer.sink);
	struct fd_writer *writer = &fd_sink->writer;

	/* If no pipe has arrived, a FIFO's reader is still blocked in open(). */
	if (fd_sink->inherited_fd < 0 && !fd_sink->was_opened)
		open_descriptor(fd_sink);
	fd_writer_stop(writer);
	if (writer->descriptor.fd <= STDERR_FILENO)
		descriptor_detach(&writer->descriptor);
	fd_writer_close(writer);
	free(fd_sink->label);
	free(fd_sink);
}

struct sink *sink_fd_create(struct sink_context *context, int inherited_fd, const char *label)
{
	static const struct sink_type type = { advance_sink, destroy_sink, PIPE_CHUNK_SIZE,
					       .schedule_flush = fd_writer_schedule_flush };
	struct sink_fd *fd_sink = NEW(struct sink_fd);

	fd_sink->label = text_copy(label);
	fd_sink->inherited_fd = inherited_fd;
	fd_writer_init(&fd_sink->writer, &type, context, fd_sink->label);
	fd_sink->writer.sink.sharing = SINK_SHAREABLE;
	return &fd_sink->writer.sink;
}
