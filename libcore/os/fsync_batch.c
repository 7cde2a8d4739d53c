#include "os/fsync_batch.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"

constexpr size_t MIN_SYNCFS_FILE_COUNT = 32;

TAILQ_HEAD(commit_queue, commit_request);

struct fsync_batch {
	struct task task;
	struct job job;
	struct thread_pool *disk_pool;
	struct commit_queue pending;
	struct commit_queue active;
};

/* Calls syncfs() only on the file systems where it is known to make every file durable. */
static bool flush_file_system(const struct atomic_file *file)
{
	return file->device && file_system_has_durable_syncfs(file->fd) && syncfs(file->fd) == 0;
}

static void flush_files(struct fsync_batch *batch)
{
	const struct atomic_file *first = TAILQ_FIRST(&batch->active)->file;
	struct commit_request *request;
	size_t file_count = 0;

	TAILQ_FOREACH (request, &batch->active, entry) {
		atomic_file_apply_metadata(request->file);
		file_count++;
	}
	bool is_flushed = file_count >= MIN_SYNCFS_FILE_COUNT && flush_file_system(first);

	TAILQ_FOREACH (request, &batch->active, entry) {
		if (is_flushed && request->file->device == first->device)
			atomic_file_check_writeback(request->file);
		else
			atomic_file_flush(request->file);
	}
}

static bool has_same_directory(const struct atomic_file *a, const struct atomic_file *b)
{
	return a && a->write_mode != WRITE_DEVICE && strcmp(a->directory, b->directory) == 0 &&
	       strcmp(a->subdirectory ? a->subdirectory : "",
		      b->subdirectory ? b->subdirectory : "") == 0;
}

static void commit_batch(struct job *job)
{
	struct fsync_batch *batch = CONTAINER_OF(job, struct fsync_batch, job);
	const struct atomic_file *last_flushed = nullptr;
	struct commit_request *request;

	flush_files(batch);
	TAILQ_FOREACH (request, &batch->active, entry)
		if (!request->file->error)
			atomic_file_commit(request->file);
	TAILQ_FOREACH (request, &batch->active, entry) {
		struct atomic_file *file = request->file;

		if (!file->error && !has_same_directory(last_flushed, file) &&
		    atomic_file_flush_directory(file))
			last_flushed = file;
		if (file->error || !file->should_stay_open)
			atomic_file_close(file);
	}
}

static void finish_batch(struct job *job)
{
	struct fsync_batch *batch = CONTAINER_OF(job, struct fsync_batch, job);
	struct commit_request *request;

	TAILQ_FOREACH (request, &batch->active, entry) {
		request->is_done = true;
		task_wake(request->owner);
	}
	TAILQ_INIT(&batch->active);
	task_wake(&batch->task);
}

static void start_batch(struct task *task)
{
	struct fsync_batch *batch = CONTAINER_OF(task, struct fsync_batch, task);

	if (!TAILQ_EMPTY(&batch->active) || TAILQ_EMPTY(&batch->pending))
		return;
	TAILQ_CONCAT(&batch->active, &batch->pending, entry);
	thread_pool_submit(batch->disk_pool, &batch->job);
}

struct fsync_batch *fsync_batch_create(struct scheduler *scheduler, struct thread_pool *disk_pool)
{
	struct fsync_batch *batch = NEW(struct fsync_batch);

	task_init(&batch->task, scheduler, start_batch);
	batch->job = (struct job){ .execute = commit_batch, .complete = finish_batch };
	batch->disk_pool = disk_pool;
	TAILQ_INIT(&batch->pending);
	TAILQ_INIT(&batch->active);
	return batch;
}

void fsync_batch_destroy(struct fsync_batch *batch)
{
	task_cancel(&batch->task);
	free(batch);
}

void fsync_batch_submit(struct fsync_batch *batch, struct commit_request *request)
{
	request->is_done = false;
	TAILQ_INSERT_TAIL(&batch->pending, request, entry);
	task_wake(&batch->task);
}
