#include "endpoint/file_flusher.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"

/* An urgent flush begins after this delay or this many bytes, well within the sender's budget. */
constexpr uint64_t URGENT_FLUSH_DELAY_NS = 100 * MILLISECOND;
constexpr uint64_t URGENT_FLUSH_BYTES = 8 * MIB;

/* Any other log is flushed too, so that rotation may remove it before its pipe ends. */
constexpr uint64_t LOG_FLUSH_DELAY_NS = 5 * SECOND;

/* A job has its own descriptors, so the file may be closed, or freed, while it runs. */
struct flush_job {
	struct job job;
	struct file_flusher *flusher; /* nullptr after file_flusher_clear() */
	int fds[2];                   /* the file and its directory; either may be -1 */
	int error;                    /* an errno */
};

static void run_job(struct job *job)
{
	struct flush_job *flush = CONTAINER_OF(job, struct flush_job, job);

	for (size_t i = 0; i < COUNT_OF(flush->fds); i++) {
		if (flush->fds[i] < 0)
			continue;
		if (!flush->error)
			flush->error = descriptor_flush(flush->fds[i]);
		if (close(flush->fds[i]) < 0 && errno != EINTR && !flush->error)
			flush->error = errno;
	}
}

static void finish_flush(struct file_flusher *flusher, int error)
{
	task_semaphore_release(&flusher->context->flush_semaphore, &flusher->permit);
	if (error)
		sink_fail_flush(flusher->sink, error_create_from_errno(error, "cannot flush %s",
								       flusher->file->path));
	else
		sink_end_flush(flusher->sink);
}

static void finish_job(struct job *job)
{
	struct flush_job *flush = CONTAINER_OF(job, struct flush_job, job);
	struct file_flusher *flusher = flush->flusher;

	if (flusher) {
		flusher->job = nullptr;
		finish_flush(flusher, flush->error);
		task_wake(&flusher->sink->task);
		task_wake(&flusher->task);
	}
	free(flush);
}

static int duplicate_descriptor(struct flush_job *flush, int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (copy < 0)
		flush->error = errno;
	return copy;
}

static void start_due_flush(struct task *task)
{
	struct file_flusher *flusher = CONTAINER_OF(task, struct file_flusher, task);
	const struct atomic_file *file = flusher->file;

	if (flusher->job || flusher->is_paused || !task_poll_deadline(task, flusher->deadline_ns) ||
	    !task_semaphore_acquire(&flusher->context->flush_semaphore, &flusher->permit))
		return;
	flusher->deadline_ns = NEVER;
	flusher->flushed_offset = flusher->sink->written_bytes;
	/* Either no message is volatile, or the file was flushed when it was closed. */
	if (!sink_begin_flush(flusher->sink) || !atomic_file_is_open(file) ||
	    !write_mode_is_in_place(file->write_mode)) {
		finish_flush(flusher, 0);
		return;
	}
	struct flush_job *flush = flusher->job = NEW(struct flush_job);

	flush->job = (struct job){ .execute = run_job, .complete = finish_job };
	flush->flusher = flusher;
	flush->fds[0] = duplicate_descriptor(flush, file->fd);
	flush->fds[1] =
		flusher->is_directory_dirty ? duplicate_descriptor(flush, file->directory_fd) : -1;
	flusher->is_directory_dirty = false;
	thread_pool_submit(flusher->context->flush_pool, &flush->job);
}

void file_flusher_init(struct file_flusher *flusher, struct sink_context *context,
		       struct sink *sink, const struct atomic_file *file)
{
	*flusher = (struct file_flusher){ .context = context,
					  .sink = sink,
					  .file = file,
					  .permit.task = &flusher->task,
					  .deadline_ns = NEVER };
	task_init(&flusher->task, sink->task.scheduler, start_due_flush);
}

void file_flusher_clear(struct file_flusher *flusher)
{
	if (flusher->job)
		flusher->job->flusher = nullptr;
	task_semaphore_release(&flusher->context->flush_semaphore, &flusher->permit);
	task_cancel(&flusher->task);
}

void file_flusher_schedule(struct file_flusher *flusher, bool is_urgent)
{
	uint64_t unflushed_bytes = flusher->sink->written_bytes - flusher->flushed_offset;
	uint64_t delay_ns = LOG_FLUSH_DELAY_NS;

	if (is_urgent)
		delay_ns = unflushed_bytes < URGENT_FLUSH_BYTES ? URGENT_FLUSH_DELAY_NS : 0;
	flusher->deadline_ns = MIN(flusher->deadline_ns, task_get_time(&flusher->task) + delay_ns);
	task_wake_at(&flusher->task, flusher->deadline_ns);
}

void file_flusher_resume(struct file_flusher *flusher)
{
	flusher->is_paused = false;
	/* Called directly: under load, the next write begins before the task could run. */
	start_due_flush(&flusher->task);
}
