/*
 * The base of the sinks that write to a non-blocking pipe, socket or terminal.
 *
 * Its flush confirms messages once they have left the kernel's buffer, which a crash would discard.
 * No event reports that, so the buffer's size is polled.
 */
#pragma once

#include "endpoint/sink_context.h"
#include "os/drain.h"

struct fd_writer {
	struct sink sink;
	struct sink_context *context;
	struct descriptor descriptor; /* its `fd` is -1 while the writer is closed */
	struct watch watch;
	struct drain drain; /* for the back end's commit */

	/* Private. */
	struct task flush_task;
	uint64_t flush_offset; /* `sink.written_bytes` when the current flush began */
	bool is_flushing;
};

/* The writer starts closed. `label` must outlive it. */
void fd_writer_init(struct fd_writer *writer, const struct sink_type *type,
		    struct sink_context *context, const char *label);

/* Stops the watch and the flush, and leaves the descriptor open. */
void fd_writer_stop(struct fd_writer *writer);

void fd_writer_open(struct fd_writer *writer, struct descriptor descriptor);
void fd_writer_close(struct fd_writer *writer);

/* Writes from `sink.pending`, and watches for free space if data remains. Returns 0 or an errno. */
[[nodiscard]] int fd_writer_write_pending(struct fd_writer *writer);

/* The same, for a sink that embeds no writer. `watch` is that of `descriptor`. */
[[nodiscard]] int fd_writer_write_sink_data(struct sink_context *context, struct sink *sink,
					    struct descriptor *descriptor, struct watch *watch);

/* Implements `sink_type.schedule_flush`. Only an urgent flush is performed. */
void fd_writer_schedule_flush(struct sink *sink, bool is_urgent);
