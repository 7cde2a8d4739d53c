#include "os/async_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "base/writer.h"
#include "os/descriptor.h"
#include "os/file_system.h"
#include "os/thread_pool.h"

/* Two buffers of this size alternate. Allocating for each batch would fault in every page anew. */
constexpr size_t BUFFER_SIZE = 8 * MIB;

struct write_batch {
	struct writer bytes;
	bool should_reopen;
	size_t reopen_offset; /* in `bytes`; 0 without `should_reopen` */
};

struct async_writer {
	struct async_writer_config *config;
	struct thread_pool *thread_pool;
	struct write_batch backlog;
	struct job job;
	bool has_job;
	bool is_started;

	/* The worker owns these while `has_job`. */
	struct write_batch batch;
	int fd;
	bool has_write_failed; /* on `fd` */
	int write_errno;
	int reopen_errno;
};

static void write_bytes(struct async_writer *writer, const uint8_t *data, size_t size)
{
	if (writer->has_write_failed)
		return;
	int error = descriptor_write_bytes(writer->fd, (const char *)data, size);

	if (error) {
		writer->has_write_failed = true;
		writer->write_errno = error;
	}
}

/* Some file systems report write errors only here. */
static void close_file(struct async_writer *writer)
{
	if (close(writer->fd) < 0 && !writer->has_write_failed)
		writer->write_errno = errno;
}

/* The same file is not opened again: that would release its lock, and block on a FIFO. */
static void reopen_file(struct async_writer *writer)
{
	const struct async_writer_config *config = writer->config;

	if (file_system_is_path_of(AT_FDCWD, config->path, 0, writer->fd))
		return;
	int fd = config->open_file(config->path);

	if (fd < 0) {
		writer->reopen_errno = errno;
		return;
	}
	close_file(writer);
	writer->fd = fd;
	writer->has_write_failed = false;
	write_bytes(writer, config->header.iov_base, config->header.iov_len);
}

static void run_write_job(struct job *job)
{
	struct async_writer *writer = CONTAINER_OF(job, struct async_writer, job);
	const struct write_batch *batch = &writer->batch;

	write_bytes(writer, batch->bytes.data, batch->reopen_offset);
	if (batch->should_reopen)
		reopen_file(writer);
	write_bytes(writer, batch->bytes.data + batch->reopen_offset,
		    batch->bytes.size - batch->reopen_offset);
}

static void report_failures(struct async_writer *writer)
{
	struct async_writer_config *config = writer->config;

	if (writer->write_errno)
		config->handle_failure(config, ASYNC_WRITE_FAILED, writer->write_errno);
	if (writer->reopen_errno)
		config->handle_failure(config, ASYNC_REOPEN_FAILED, writer->reopen_errno);
	writer->write_errno = writer->reopen_errno = 0;
}

static void finish_write_job(struct job *job)
{
	struct async_writer *writer = CONTAINER_OF(job, struct async_writer, job);

	writer->has_job = false;
	report_failures(writer);
	async_writer_submit(writer);
}

void async_writer_submit(struct async_writer *writer)
{
	if (!writer->is_started || writer->has_job ||
	    (writer->backlog.bytes.size == 0 && !writer->backlog.should_reopen))
		return;
	uint8_t *free_buffer = writer->batch.bytes.data;

	writer->batch = writer->backlog;
	writer->backlog = (struct write_batch){ .bytes = writer_create(free_buffer, BUFFER_SIZE) };
	writer->has_job = true;
	thread_pool_submit(writer->thread_pool, &writer->job);
}

void async_writer_start(struct async_writer *writer)
{
	struct async_writer_config *config = writer->config;

	if (writer->is_started)
		return;
	int error = config->claim_file(config->path, writer->fd);

	writer->is_started = true;
	writer->has_write_failed = error != 0;
	if (error)
		config->handle_failure(config, ASYNC_CLAIM_FAILED, error);
	async_writer_submit(writer);
}

static void wait_for_writes(struct async_writer *writer)
{
	async_writer_submit(writer);
	thread_pool_drain(writer->thread_pool);
}

void async_writer_append(struct async_writer *writer, const uint8_t *data, size_t size)
{
	if (writer->backlog.bytes.size + size > BUFFER_SIZE) {
		async_writer_start(writer);
		wait_for_writes(writer);
	}
	writer_write_bytes(&writer->backlog.bytes, data, size);
}

void async_writer_reopen(struct async_writer *writer)
{
	if (writer->backlog.should_reopen)
		return;
	writer->backlog.should_reopen = true;
	writer->backlog.reopen_offset = writer->backlog.bytes.size;
	async_writer_submit(writer);
}

static struct write_batch create_batch()
{
	return (struct write_batch){
		.bytes = writer_create(memory_reallocate(nullptr, 1, BUFFER_SIZE), BUFFER_SIZE)
	};
}

struct async_writer *async_writer_create(struct event_loop *loop,
					 struct async_writer_config *config, int fd)
{
	struct async_writer *writer = NEW(struct async_writer);

	*writer = (struct async_writer){
		.config = config,
		.thread_pool = thread_pool_create(loop, 1),
		.backlog = create_batch(),
		.job = { .execute = run_write_job, .complete = finish_write_job },
		.batch = create_batch(),
		.fd = fd,
	};
	if (config->header.iov_len > 0)
		async_writer_append(writer, config->header.iov_base, config->header.iov_len);
	return writer;
}

void async_writer_close(struct async_writer *writer)
{
	wait_for_writes(writer);
	thread_pool_destroy(writer->thread_pool);
	close_file(writer);
	report_failures(writer);
	free(writer->backlog.bytes.data);
	free(writer->batch.bytes.data);
	free(writer);
}
