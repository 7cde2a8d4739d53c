/*
 * Flushes a file in the background while messages are still being written to it. One flush covers
 * every message of every pipe that was written before it began (group commit).
 */
#pragma once

#include "endpoint/sink_context.h"
#include "os/atomic_file.h"

struct file_flusher {
	struct task task;
	struct sink_context *context;
	struct sink *sink;
	const struct atomic_file *file;
	struct semaphore_permit permit;
	struct flush_job *job; /* in progress, or nullptr; the sink's task is woken when it ends */
	uint64_t deadline_ns;  /* of the next flush, or NEVER */
	uint64_t flushed_offset; /* `sink->written_bytes` when the latest flush began */
	/*
	 * The owner sets this while a worker may open or close `file`: no flush begins until
	 * file_flusher_resume(). The owner must flush `file` whenever it closes it.
	 */
	bool is_paused;
	bool is_directory_dirty; /* set by the owner when it opens `file` */
};

void file_flusher_init(struct file_flusher *flusher, struct sink_context *context,
		       struct sink *sink, const struct atomic_file *file);

/* Does not wait for a flush in progress. */
void file_flusher_clear(struct file_flusher *flusher);

/* Implements `sink_type.schedule_flush`. */
void file_flusher_schedule(struct file_flusher *flusher, bool is_urgent);

/* Clears `is_paused`, and begins a flush if one is due. */
void file_flusher_resume(struct file_flusher *flusher);
