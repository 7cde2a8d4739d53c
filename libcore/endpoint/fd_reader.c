#include "endpoint/fd_reader.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "os/sparse_file.h"
#include "os/splice_cache.h"

struct read_request {
	struct slice buffer;
	size_t offset;
	ssize_t size;
	int error_number;
	bool should_skip_hole;
	uint64_t skipped_bytes;
	struct error *end_error; /* at end of file: from the snapshot or the archiver */
};

struct disk_read_job {
	struct job job;
	struct task *owner; /* nullptr after fd_reader_close(); the job then owns the next four */
	struct descriptor descriptor;
	struct source_snapshot *snapshot;
	struct tree_archiver *archiver;
	struct input_stream *encoder;
	struct read_request request;
	bool is_done;
};

void fd_reader_init(struct fd_reader *reader, struct task *task, struct descriptor descriptor,
		    const char *path)
{
	*reader = (struct fd_reader){ .descriptor = descriptor, .path = path };
	watch_init(&reader->watch, task, descriptor.fd);
	if (descriptor.kind == DESCRIPTOR_STORAGE) {
		reader->method = READ_METHOD_NOWAIT;
		reader->snapshot = source_snapshot_create(descriptor.fd, path);
	}
}

void fd_reader_attach_archiver(struct fd_reader *reader, struct tree_archiver *archiver)
{
	reader->archiver = archiver;
	reader->method = READ_METHOD_THREAD;
}

bool fd_reader_poll(struct fd_reader *reader)
{
	if (reader->method != READ_METHOD_POLL)
		return !reader->read_job || reader->read_job->is_done;
	/* A FIFO that has had no writer yet would read as EOF, but is not reported as readable. */
	watch_set_events(&reader->watch, READABLE);
	return watch_consume_event(&reader->watch, READABLE);
}

void fd_reader_expect_hole(struct fd_reader *reader)
{
	reader->should_skip_hole =
		reader->snapshot && sparse_file_estimate_holes(&reader->snapshot->status) > 0;
}

void fd_reader_pause(struct fd_reader *reader)
{
	watch_set_events(&reader->watch, 0);
}

static struct iovec get_free_space(const struct read_request *request)
{
	return (struct iovec){ request->buffer.data + request->offset,
			       request->buffer.size - request->offset };
}

/* Runs in the thread that did the read, because verifying a file can block as a read does. */
static void record_result(struct read_request *request, ssize_t size,
			  struct source_snapshot *snapshot)
{
	request->size = size;
	request->error_number = size < 0 ? errno : 0;
	if (snapshot && size > 0)
		source_snapshot_record_read(snapshot, get_free_space(request).iov_base,
					    (size_t)size);
	if (snapshot && size == 0)
		request->end_error = source_snapshot_verify(snapshot);
}

static void run_read_job(struct job *job)
{
	struct disk_read_job *read_job = CONTAINER_OF(job, struct disk_read_job, job);
	struct read_request *request = &read_job->request;
	struct iovec space = get_free_space(request);
	struct input_stream *stream = read_job->encoder;

	if (!stream && read_job->archiver)
		stream = tree_archiver_get_stream(read_job->archiver);
	if (request->should_skip_hole)
		request->skipped_bytes = sparse_file_skip_hole(
			read_job->descriptor.fd, (uint64_t)read_job->snapshot->status.st_size);
	record_result(request,
		      stream ? (ssize_t)stream->read(stream, space, &request->end_error)
			     : descriptor_read(&read_job->descriptor, space),
		      read_job->snapshot);
}

static void finish_read_job(struct job *job)
{
	struct disk_read_job *read_job = CONTAINER_OF(job, struct disk_read_job, job);

	read_job->is_done = true;
	task_wake(read_job->owner);
	if (read_job->owner)
		return;
	descriptor_close(&read_job->descriptor);
	slice_release(&read_job->request.buffer);
	free(read_job->request.end_error);
	free(read_job->snapshot);
	input_stream_destroy(read_job->encoder);
	tree_archiver_destroy(read_job->archiver);
	free(read_job);
}

/* As read(), but fails with EAGAIN if the read would block. */
static ssize_t read_storage(struct fd_reader *reader, struct iovec space)
{
	int fd = reader->descriptor.fd;

	/* SEEK_DATA may have to read the extent tree from disk. */
	if (reader->should_skip_hole) {
		errno = EAGAIN;
		return -1;
	}
	if (reader->method == READ_METHOD_NOWAIT) {
		ssize_t size = preadv2(fd, &space, 1, -1, RWF_NOWAIT);

		/* Some kernels return 0 here before EOF, so an ordinary read must confirm it. */
		if (size == 0)
			return descriptor_read(&reader->descriptor, space);
		if (size > 0 || errno == EAGAIN)
			return size;
		struct statfs fs_status;
		bool is_tmpfs = fstatfs(fd, &fs_status) == 0 && fs_status.f_type == TMPFS_MAGIC &&
				lseek(fd, 0, SEEK_CUR) >= 0;

		reader->method = is_tmpfs ? READ_METHOD_SYNC : READ_METHOD_THREAD;
	}
	errno = EAGAIN;
	return reader->method == READ_METHOD_SYNC ? descriptor_read(&reader->descriptor, space)
						  : -1;
}

/* Completes `request` or, if a file would block, moves it into a new job. */
static void start_read(struct fd_reader *reader, struct source_context *context,
		       struct read_request *request)
{
	bool is_storage = reader->method != READ_METHOD_POLL;
	struct iovec space = get_free_space(request);

	record_result(
		request,
		is_storage ? read_storage(reader, space)
			   : splice_cache_read(context->splice_cache, &reader->descriptor, space),
		reader->snapshot);
	if (!is_storage || request->error_number != EAGAIN)
		return;
	reader->read_job = NEW(struct disk_read_job);
	*reader->read_job = (struct disk_read_job){
		.job = { .execute = run_read_job, .complete = finish_read_job },
		.owner = reader->watch.io.data,
		.descriptor = reader->descriptor,
		.snapshot = reader->snapshot,
		.archiver = reader->archiver,
		.encoder = reader->encoder,
		.request = *request,
	};
	request->buffer = (struct slice){};
	thread_pool_submit(context->disk_pool, &reader->read_job->job);
}

static void collect_read_job(struct fd_reader *reader, struct read_request *request)
{
	slice_release(&request->buffer);
	*request = reader->read_job->request;
	task_wake(reader->read_job->owner);
	free(reader->read_job);
	reader->read_job = nullptr;
	/* Some files, such as the kernel's trace_pipe, must be polled as a pipe is. */
	if (request->error_number == EAGAIN)
		reader->method = READ_METHOD_POLL;
}

enum fd_read_result fd_reader_read(struct fd_reader *reader, struct source_context *context,
				   struct slice *buffer, size_t offset, struct error **error)
{
	struct read_request request = { .buffer = *buffer,
					.offset = offset,
					.should_skip_hole = reader->should_skip_hole };

	if (reader->read_job)
		collect_read_job(reader, &request);
	else
		start_read(reader, context, &request);
	reader->should_skip_hole = false;
	reader->skipped_bytes = request.skipped_bytes;
	*buffer = request.buffer;
	if (request.size > 0)
		slice_shrink(buffer, request.offset + (size_t)request.size);
	else
		slice_release(buffer);
	splice_cache_bind_buffer(context->splice_cache, buffer, request.offset);
	if (request.size > 0)
		return FD_READ_DATA;
	if (request.error_number == EAGAIN)
		return FD_READ_AGAIN;
	*error = request.size == 0 ? request.end_error
				   : error_create_from_errno(
					     request.error_number, "at the source, cannot read %s",
					     reader->path ? reader->path : "the command's output");
	return FD_READ_END;
}

struct error *fd_reader_seek(struct fd_reader *reader, uint64_t offset)
{
	struct read_request request = {};

	if (reader->read_job)
		collect_read_job(reader, &request);
	slice_release(&request.buffer);
	free(request.end_error);
	if (reader->archiver)
		reader->archiver = tree_archiver_restart(reader->archiver, offset);
	else if (lseek(reader->descriptor.fd, (off_t)offset, SEEK_SET) < 0)
		return error_create_from_errno(errno, "at the source, cannot seek in %s",
					       reader->path);
	return nullptr;
}

void fd_reader_close(struct fd_reader *reader, bool is_borrowed)
{
	struct disk_read_job *read_job = reader->read_job;

	fd_reader_pause(reader);
	if (read_job) {
		read_job->owner = nullptr;
		if (read_job->is_done)
			finish_read_job(&read_job->job);
		return;
	}
	if (!is_borrowed)
		descriptor_close(&reader->descriptor);
	free(reader->snapshot);
	input_stream_destroy(reader->encoder);
	tree_archiver_destroy(reader->archiver);
}
