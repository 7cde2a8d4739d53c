#include "os/line_merger.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/file_system.h"
#include "os/spool.h"
#include "pipe/line_prefixer.h"

constexpr size_t BATCH_SIZE = 256 * KIB;
constexpr uint64_t SPOOL_MEMORY_BYTES = 16 * MIB;
constexpr unsigned THREAD_COUNT = 3; /* two blocked writes must not stop the spool */

/* Stdout, stderr, or both if they are one file. */
struct output_file {
	struct line_merger *merger;
	STAILQ_HEAD(, line_stream) ready_streams; /* only the first may be written in part */
	bool may_reach_terminal;

	/* While `write_start_ns` is not NEVER, the worker has the other fields. */
	uint64_t write_start_ns;
	struct job job;
	struct slice batch;
	int batch_fd;
	int write_errno;
};

struct line_stream {
	struct output_file *file;
	SLIST_ENTRY(line_stream) entry;
	STAILQ_ENTRY(line_stream) ready_entry; /* while `complete_bytes` is positive */
	struct task *owner;
	int fd;
	struct line_prefixer *prefixer;
	struct spool_queue *queue;
	uint64_t complete_bytes; /* at the front of `queue`, up to its last newline */
	SLIST_ENTRY(line_stream) spill_entry;
	bool is_waiting_for_spill;
};

struct line_merger {
	struct task task;
	struct line_merger_config *config;
	struct thread_pool *pool;
	struct spool *spool;
	SLIST_HEAD(, line_stream) streams, spilling_streams;
	struct output_file files[2];
	struct output_file *file_of_fd[STDERR_FILENO + 1];
	struct error *error;
};

static void set_error(struct line_merger *merger, struct error *error)
{
	error_keep_first(&merger->error, error);
	task_wake(merger->config->owner);
}

static void write_batch(struct job *job)
{
	struct output_file *file = CONTAINER_OF(job, struct output_file, job);

	file->write_errno = descriptor_write_bytes(file->batch_fd, (const char *)file->batch.data,
						   file->batch.size);
}

static void finish_batch(struct job *job)
{
	struct output_file *file = CONTAINER_OF(job, struct output_file, job);
	int error_number = file->batch_fd == STDOUT_FILENO ? file->write_errno : 0;

	if (error_number == EPIPE)
		set_error(file->merger,
			  error_create(ERROR_SYSTEM, "stdout was closed by its reader"));
	else if (error_number)
		set_error(file->merger,
			  error_create_from_errno(error_number, "cannot write stdout"));
	slice_release(&file->batch);
	file->write_start_ns = NEVER;
	task_wake(&file->merger->task);
}

/* Returns false while the data of `stream` is being read from disk. */
static bool add_to_batch(struct output_file *file, struct line_stream *stream)
{
	size_t max_size = line_prefixer_get_max_input(stream->prefixer), complete_size;
	struct slice data = spool_queue_pop(stream->queue, MIN(stream->complete_bytes, max_size));
	const struct error *error = spool_queue_get_error(stream->queue);

	if (data.size == 0 && !error)
		return false;
	if (error)
		set_error(file->merger, error_copy(error));
	file->batch_fd = stream->fd;
	slice_append(&file->batch,
		     error ? line_prefixer_terminate_line(stream->prefixer)
			   : line_prefixer_add_prefixes(stream->prefixer, &data, &complete_size),
		     BATCH_SIZE);
	stream->complete_bytes = error ? 0 : stream->complete_bytes - data.size;
	slice_release(&data);
	if (stream->complete_bytes == 0) {
		STAILQ_REMOVE_HEAD(&file->ready_streams, ready_entry);
		task_wake(stream->owner);
	}
	return true;
}

static void start_batch(struct output_file *file)
{
	struct line_merger *merger = file->merger;
	struct line_stream *stream;

	while ((stream = STAILQ_FIRST(&file->ready_streams)) && file->batch.size < BATCH_SIZE &&
	       (file->batch.size == 0 || stream->fd == file->batch_fd) &&
	       add_to_batch(file, stream))
		continue;
	if (file->batch.size == 0) {
		task_wake(merger->config->owner);
		return;
	}
	if (file->may_reach_terminal)
		merger->config->prepare_terminal(merger->config);
	file->write_start_ns = task_get_time(&merger->task);
	thread_pool_submit(merger->pool, &file->job);
}

static void line_merger_run_task(struct task *task)
{
	struct line_merger *merger = CONTAINER_OF(task, struct line_merger, task);

	for (struct line_stream *stream; (stream = SLIST_FIRST(&merger->spilling_streams));) {
		SLIST_REMOVE_HEAD(&merger->spilling_streams, spill_entry);
		stream->is_waiting_for_spill = false;
		task_wake(stream->owner);
	}
	for (size_t i = 0; i < COUNT_OF(merger->files); i++)
		if (merger->files[i].write_start_ns == NEVER)
			start_batch(&merger->files[i]);
}

static void init_files(struct line_merger *merger)
{
	struct stat stdout_status = {}, stderr_status = {};

	for (size_t i = 0; i < COUNT_OF(merger->files); i++) {
		merger->files[i] = (struct output_file){
			.merger = merger,
			.write_start_ns = NEVER,
			.job = { .execute = write_batch, .complete = finish_batch },
		};
		STAILQ_INIT(&merger->files[i].ready_streams);
	}
	fstat(STDOUT_FILENO, &stdout_status);
	fstat(STDERR_FILENO, &stderr_status);
	merger->file_of_fd[STDOUT_FILENO] = &merger->files[0];
	merger->file_of_fd[STDERR_FILENO] =
		&merger->files[file_system_is_same_file(&stdout_status, &stderr_status) ? 0 : 1];
	merger->file_of_fd[STDOUT_FILENO]->may_reach_terminal = !S_ISREG(stdout_status.st_mode);
	merger->file_of_fd[STDERR_FILENO]->may_reach_terminal = true;
}

struct line_merger *line_merger_create(struct event_loop *loop, struct line_merger_config *config)
{
	struct line_merger *merger = NEW(struct line_merger);

	merger->config = config;
	merger->pool = thread_pool_create(loop, THREAD_COUNT);
	merger->spool = spool_create(merger->pool, config->max_spool_bytes, SPOOL_MEMORY_BYTES);
	init_files(merger);
	task_init(&merger->task, &loop->scheduler, line_merger_run_task);
	return merger;
}

void line_merger_destroy(struct line_merger *merger)
{
	struct line_stream *stream, *next;

	SLIST_FOREACH_SAFE (stream, &merger->streams, entry, next) {
		line_prefixer_destroy(stream->prefixer);
		spool_queue_destroy(stream->queue);
		free(stream);
	}
	thread_pool_destroy(merger->pool);
	spool_destroy(merger->spool);
	task_cancel(&merger->task);
	free(merger->error);
	/* A blocked worker uses `merger` until the process exits. */
	if (merger->files[0].write_start_ns == NEVER && merger->files[1].write_start_ns == NEVER)
		free(merger);
}

const struct error *line_merger_get_error(const struct line_merger *merger)
{
	return merger->error;
}

bool line_merger_is_idle(const struct line_merger *merger, int fd)
{
	const struct output_file *file = merger->file_of_fd[fd];

	return file->write_start_ns == NEVER && STAILQ_EMPTY(&file->ready_streams);
}

uint64_t line_merger_get_write_start(const struct line_merger *merger, int fd)
{
	return merger->file_of_fd[fd]->write_start_ns;
}

struct line_stream *line_merger_add_stream(struct line_merger *merger, int fd, const char *label,
					   struct task *owner)
{
	struct line_stream *stream = NEW(struct line_stream);

	*stream = (struct line_stream){ .file = merger->file_of_fd[fd],
					.owner = owner,
					.fd = fd,
					.prefixer = line_prefixer_create(label, ": ", PIPE_LINES),
					.queue = spool_queue_create(merger->spool, &merger->task) };
	SLIST_INSERT_HEAD(&merger->streams, stream, entry);
	return stream;
}

bool line_stream_poll_space(struct line_stream *stream)
{
	struct line_merger *merger = stream->file->merger;

	if (stream->complete_bytes > 0 || stream->is_waiting_for_spill)
		return false;
	enum spool_space space = spool_queue_poll_space(stream->queue);

	if (spool_queue_get_error(stream->queue)) {
		set_error(merger, error_copy(spool_queue_get_error(stream->queue)));
	} else if (space == SPOOL_FULL) {
		set_error(merger,
			  error_create(ERROR_LIMIT, "unterminated lines exceed the limit of %s",
				       units_format_size(merger->config->max_spool_bytes).text));
	} else if (space == SPOOL_BUSY) {
		stream->is_waiting_for_spill = true;
		SLIST_INSERT_HEAD(&merger->spilling_streams, stream, spill_entry);
	}
	return space == SPOOL_AVAILABLE;
}

void line_stream_write(struct line_stream *stream, struct slice data)
{
	const uint8_t *newline = data.size > 0 ? memrchr(data.data, '\n', data.size) : nullptr;

	if (newline && stream->complete_bytes == 0) {
		STAILQ_INSERT_TAIL(&stream->file->ready_streams, stream, ready_entry);
		task_wake(&stream->file->merger->task);
	}
	if (newline)
		stream->complete_bytes =
			spool_queue_get_size(stream->queue) + (uint64_t)(newline + 1 - data.data);
	spool_queue_push(stream->queue, data);
}

void line_stream_end_line(struct line_stream *stream)
{
	if (spool_queue_get_size(stream->queue) > stream->complete_bytes &&
	    !spool_queue_get_error(stream->queue))
		line_stream_write(stream, slice_copy((const uint8_t *)"\n", 1));
}

bool line_stream_is_drained(const struct line_stream *stream)
{
	return stream->complete_bytes == 0;
}
