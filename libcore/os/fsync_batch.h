/*
 * Group commit: flushes, renames and closes all files that are ready in one job, which costs little
 * more than it does for one file.
 */
#pragma once

#include "os/atomic_file.h"
#include "os/thread_pool.h"

struct commit_request {
	TAILQ_ENTRY(commit_request) entry;
	struct atomic_file *file;
	struct task *owner;
	bool is_done; /* the result is in `file->error` */
};

struct fsync_batch *fsync_batch_create(struct scheduler *scheduler, struct thread_pool *disk_pool);
void fsync_batch_destroy(struct fsync_batch *batch);

/* `request` and its file must not be used until `is_done` is set, which wakes its `owner`. */
void fsync_batch_submit(struct fsync_batch *batch, struct commit_request *request);
