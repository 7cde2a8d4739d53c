#include "endpoint/fd_writer.h"

#include <errno.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/splice_cache.h"

constexpr uint64_t FLUSH_POLL_INTERVAL_NS = 10 * MILLISECOND;

void fd_writer_schedule_flush(struct sink *sink, bool is_urgent)
{
	struct task *task = &CONTAINER_OF(sink, struct fd_writer, sink)->flush_task;

	if (is_urgent)
		task_wake_at(task, task_get_time(task) + FLUSH_POLL_INTERVAL_NS);
}

static void run_flush_task(struct task *task)
{
	struct fd_writer *writer = CONTAINER_OF(task, struct fd_writer, flush_task);
	struct sink *sink = &writer->sink;
	size_t queued_bytes = 0;

	if (!writer->is_flushing) {
		if (!sink_begin_flush(sink))
			return;
		writer->flush_offset = sink->written_bytes;
	}
	int error = writer->descriptor.fd < 0 ? 0 : drain_query(&writer->descriptor, &queued_bytes);

	writer->is_flushing = !error && queued_bytes > sink->written_bytes - writer->flush_offset;
	if (writer->is_flushing)
		fd_writer_schedule_flush(sink, true);
	else if (error)
		sink_fail_flush(sink, error_create_from_errno(
					      error, "the sink was closed with messages unread"));
	else
		sink_end_flush(sink);
}

void fd_writer_init(struct fd_writer *writer, const struct sink_type *type,
		    struct sink_context *context, const char *label)
{
	*writer = (struct fd_writer){ .context = context, .descriptor.fd = -1 };
	sink_init(&writer->sink, type, context->engine->scheduler);
	writer->sink.label = label;
	task_init(&writer->flush_task, context->engine->scheduler, run_flush_task);
}

void fd_writer_stop(struct fd_writer *writer)
{
	task_cancel(&writer->flush_task);
	watch_set_events(&writer->watch, 0);
}

void fd_writer_open(struct fd_writer *writer, struct descriptor descriptor)
{
	writer->descriptor = descriptor;
	watch_init(&writer->watch, &writer->sink.task, descriptor.fd);
}

void fd_writer_close(struct fd_writer *writer)
{
	watch_set_events(&writer->watch, 0);
	descriptor_close(&writer->descriptor);
}

int fd_writer_write_sink_data(struct sink_context *context, struct sink *sink,
			      struct descriptor *descriptor, struct watch *watch)
{
	struct byte_queue *pending = &sink->pending;
	bool was_full = watch_is_enabled(watch, WRITABLE);
	ssize_t size = 0;

	if (pending->size > 0 && (!was_full || watch_consume_event(watch, WRITABLE)))
		size = splice_cache_write(context->splice_cache, descriptor, pending,
					  context->engine->limits.write_size);
	int error = size < 0 && errno != EAGAIN ? errno : 0;

	if (size > 0) {
		byte_queue_drop_bytes(pending, (size_t)size);
		sink_record_write(sink, (size_t)size);
	}
	watch_set_events(watch, pending->size > 0 && !error ? WRITABLE : 0);
	return error;
}

int fd_writer_write_pending(struct fd_writer *writer)
{
	return fd_writer_write_sink_data(writer->context, &writer->sink, &writer->descriptor,
					 &writer->watch);
}
