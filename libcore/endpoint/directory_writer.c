#include "endpoint/directory_writer.h"

#include <errno.h>
#include <unistd.h>

#include "base/memory.h"
#include "endpoint/fd_writer.h"
#include "os/child.h"

/* They follow each other in this order. A failure or a discard leads to STOPPED. */
enum directory_writer_state : uint8_t {
	DIRECTORY_WAITING, /* for a permit */
	DIRECTORY_OPENING, /* a job owns `tree` */
	DIRECTORY_OPENED,
	DIRECTORY_VERIFYING,  /* the kept data is compared with the source */
	DIRECTORY_EXTRACTING, /* a job owns `tree` */
	DIRECTORY_STOPPED,
	DIRECTORY_CLOSING, /* a job owns `tree` */
	DIRECTORY_CLOSED,
};

struct directory_writer {
	struct sink_context *context;
	struct sink *sink;
	struct kept_file *kept;
	enum directory_writer_state state;
	struct semaphore_permit permit; /* a tree costs as much as a command */
	struct thread_pool *thread;
	struct descriptor descriptor; /* the write end of the kernel pipe */
	struct watch watch;
	struct error *write_error;

	/* For the jobs. */
	struct job job;
	struct atomic_directory *tree;
	struct seek seek;
	int archive_fd;
	bool should_commit;
	enum partial_tree_policy policy;
	struct error *error;
	struct error *removal_error;
};

struct directory_writer *directory_writer_create(struct kept_file *kept,
						 const struct atomic_directory_config *config)
{
	struct directory_writer *writer = NEW(struct directory_writer);
	struct sink *sink = kept->sink;

	*writer = (struct directory_writer){
		.context = kept->context,
		.kept = kept,
		.sink = sink,
		.permit.task = &sink->task,
		.thread = thread_pool_create(event_loop_get_for_task(&sink->task), 1),
		.descriptor = { .fd = -1, .io_fd = -1 },
		.tree = atomic_directory_create(config),
	};
	return writer;
}

static void run_open_job(struct job *job)
{
	struct directory_writer *writer = CONTAINER_OF(job, struct directory_writer, job);

	writer->error = atomic_directory_open(writer->tree);
}

static void run_extract_job(struct job *job)
{
	struct directory_writer *writer = CONTAINER_OF(job, struct directory_writer, job);

	writer->error = atomic_directory_extract(writer->tree, &writer->seek, writer->archive_fd);
	close(writer->archive_fd);
}

static void run_close_job(struct job *job)
{
	struct directory_writer *writer = CONTAINER_OF(job, struct directory_writer, job);

	if (writer->should_commit)
		writer->error = atomic_directory_commit(writer->tree);
	writer->removal_error = atomic_directory_close(writer->tree, writer->policy);
}

static void finish_job(struct job *job)
{
	struct directory_writer *writer = CONTAINER_OF(job, struct directory_writer, job);

	writer->state++;
	task_wake(&writer->sink->task);
}

static void start_job(struct directory_writer *writer, enum directory_writer_state state,
		      void (*execute)(struct job *job))
{
	writer->state = state;
	writer->job = (struct job){ .execute = execute, .complete = finish_job };
	thread_pool_submit(writer->thread, &writer->job);
}

static void start_extraction(struct directory_writer *writer)
{
	struct child_pipe fds = child_pipe_open(TO_CHILD, &writer->error);

	if (writer->error) {
		writer->state = DIRECTORY_STOPPED;
		return;
	}
	writer->archive_fd = fds.child_fd;
	writer->descriptor = descriptor_wrap_private(fds.parent_fd, DESCRIPTOR_PIPE);
	watch_init(&writer->watch, &writer->sink->task, fds.parent_fd);
	start_job(writer, DIRECTORY_EXTRACTING, run_extract_job);
}

/* End of file makes the extraction return, whether or not the archive is complete. */
static void close_pipe(struct directory_writer *writer)
{
	if (writer->descriptor.fd < 0)
		return;
	watch_set_events(&writer->watch, 0);
	descriptor_close(&writer->descriptor);
}

static void write_archive(struct directory_writer *writer)
{
	struct sink *sink = writer->sink;

	if (writer->descriptor.fd < 0)
		return;
	int error = fd_writer_write_sink_data(writer->context, sink, &writer->descriptor,
					      &writer->watch);

	if (error)
		writer->write_error =
			error_create_from_errno(error, "cannot write %s", sink->label);
	if (error || sink->state == SINK_DISCARDING ||
	    (sink->state == SINK_COMMITTING && sink->pending.size == 0))
		close_pipe(writer);
}

static struct error *destroy_writer(struct directory_writer *writer)
{
	struct error *error = writer->error;

	if (writer->removal_error)
		log_notice(writer->context->engine->log, "%s", writer->removal_error->message);
	task_semaphore_release(&writer->context->command_semaphore, &writer->permit);
	thread_pool_destroy(writer->thread);
	free(writer->removal_error);
	free(writer);
	return error;
}

bool directory_writer_advance(struct directory_writer *writer, struct error **error)
{
	const struct sink *sink = writer->sink;
	bool is_discarding = sink->state == SINK_DISCARDING;

	if (writer->state == DIRECTORY_OPENED && writer->error)
		writer->state = DIRECTORY_STOPPED;
	if (writer->state == DIRECTORY_OPENED) {
		kept_file_examine_tree(writer->kept, writer->tree);
		writer->state = DIRECTORY_VERIFYING;
	}
	if (is_discarding &&
	    (writer->state == DIRECTORY_WAITING || writer->state == DIRECTORY_VERIFYING))
		writer->state = DIRECTORY_STOPPED;
	if (writer->state == DIRECTORY_WAITING &&
	    task_semaphore_acquire(&writer->context->command_semaphore, &writer->permit))
		start_job(writer, DIRECTORY_OPENING, run_open_job);
	if (writer->state == DIRECTORY_VERIFYING &&
	    kept_file_poll_seek(writer->kept, &writer->seek))
		start_extraction(writer);
	/* The part of a delta that is in the kernel pipe can stand for gigabytes of kept files. */
	if (writer->state == DIRECTORY_EXTRACTING && is_discarding)
		atomic_directory_cancel(writer->tree);
	if (writer->state == DIRECTORY_EXTRACTING)
		write_archive(writer);
	/* The extraction succeeds only after end of file, so the sink's state is final by now. */
	if (writer->state == DIRECTORY_STOPPED) {
		writer->policy = is_discarding && pipe_should_keep_data(sink_get_current_pipe(sink))
					 ? PARTIAL_TREE_KEEP
					 : PARTIAL_TREE_REMOVE;
		close_pipe(writer);
		error_keep_first(&writer->error, writer->write_error);
		writer->should_commit = !writer->error && sink->state == SINK_COMMITTING;
		start_job(writer, DIRECTORY_CLOSING, run_close_job);
	}
	if (writer->state != DIRECTORY_CLOSED)
		return false;
	*error = destroy_writer(writer);
	return true;
}
