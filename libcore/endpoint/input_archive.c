#include "endpoint/input_archive.h"

#include <errno.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"

struct spooled_archive {
	struct replay_archive base;
	struct task task; /* the owner of `queue` */
	struct spool *spool;
	struct log *log;
	struct spool_queue *queue; /* or nullptr */
	uint64_t start_offset;     /* of `queue` */
	bool has_logged_full_spool;
};

static struct spooled_archive *get_spooled(struct replay_archive *base)
{
	return CONTAINER_OF(base, struct spooled_archive, base);
}

static bool store_in_spool(struct replay_archive *base, uint64_t offset, const struct slice *data,
			   uint64_t needed_offset)
{
	struct spooled_archive *archive = get_spooled(base);
	uint64_t size = spool_queue_get_size(archive->queue);

	/* Only a host that needs the lost data fails. */
	if (spool_queue_get_error(archive->queue))
		return true;
	/* Data that nobody needed was evicted in between, so nobody needs the queue either. */
	if (!archive->queue || archive->start_offset + size != offset) {
		spool_queue_destroy(archive->queue);
		archive->queue = spool_queue_create(archive->spool, &archive->task);
		archive->start_offset = offset;
	} else if (needed_offset > archive->start_offset) {
		archive->start_offset += spool_queue_discard_front(
			archive->queue, MIN(needed_offset - archive->start_offset, size));
	}
	enum spool_space space = spool_queue_poll_space(archive->queue);

	if (space == SPOOL_AVAILABLE)
		spool_queue_push(archive->queue, slice_share(data, 0, data->size));
	if (space == SPOOL_FULL && !archive->has_logged_full_spool) {
		log_notice(archive->log,
			   "the spool of %s (--spool) is full; waiting for the hosts that are "
			   "slow or have not logged in",
			   units_format_size(spool_get_disk_limit(archive->spool)).text);
		archive->has_logged_full_spool = true;
	}
	return space == SPOOL_AVAILABLE;
}

static struct slice read_from_spool(struct replay_archive *base, uint64_t offset, size_t max_bytes,
				    struct error **error)
{
	struct spooled_archive *archive = get_spooled(base);

	*error = error_copy(spool_queue_get_error(archive->queue));
	return spool_queue_peek(archive->queue, offset - archive->start_offset, max_bytes);
}

static void run_spool_task(struct task *task)
{
	task_wake(CONTAINER_OF(task, struct spooled_archive, task)->base.owner);
}

static void destroy_spooled(struct replay_archive *base)
{
	struct spooled_archive *archive = get_spooled(base);

	spool_queue_destroy(archive->queue);
	task_cancel(&archive->task);
	free(archive);
}

struct replay_archive *input_archive_create_spooled(struct spool *spool, struct log *log,
						    struct scheduler *scheduler)
{
	struct spooled_archive *archive = NEW(struct spooled_archive);

	*archive = (struct spooled_archive){
		.base = { store_in_spool, read_from_spool, .destroy = destroy_spooled },
		.spool = spool,
		.log = log,
	};
	task_init(&archive->task, scheduler, run_spool_task);
	return &archive->base;
}

struct file_block {
	uint64_t offset; /* in the input */
	struct slice data;
	ssize_t result; /* of pread(), or a negated errno */
};

struct seekable_archive {
	struct replay_archive base;
	struct thread_pool *disk_pool;
	struct job job;
	int fd;
	uint64_t start_offset;
	struct file_block loaded, loading; /* `loading` has data while `job` runs */
	bool is_destroyed;                 /* while `job` was running */
};

static struct seekable_archive *get_seekable(struct replay_archive *base)
{
	return CONTAINER_OF(base, struct seekable_archive, base);
}

static bool skip_store(struct replay_archive *, uint64_t, const struct slice *, uint64_t)
{
	return true;
}

static void destroy_seekable(struct replay_archive *base)
{
	struct seekable_archive *archive = get_seekable(base);

	archive->is_destroyed = true;
	if (archive->loading.data.size > 0)
		return;
	slice_release(&archive->loaded.data);
	close(archive->fd);
	free(archive);
}

static void run_read_job(struct job *job)
{
	struct seekable_archive *archive = CONTAINER_OF(job, struct seekable_archive, job);
	struct file_block *block = &archive->loading;

	block->result = TEMP_FAILURE_RETRY(pread(archive->fd, block->data.data, block->data.size,
						 (off_t)(archive->start_offset + block->offset)));
	if (block->result < 0)
		block->result = -errno;
}

static void finish_read_job(struct job *job)
{
	struct seekable_archive *archive = CONTAINER_OF(job, struct seekable_archive, job);

	slice_release(&archive->loaded.data);
	archive->loaded = archive->loading;
	archive->loading = (struct file_block){};
	if (archive->is_destroyed)
		destroy_seekable(&archive->base);
	else
		task_wake(archive->base.owner);
}

/* A file that has changed meanwhile fails the host's check of the CRC-64. */
static struct slice read_from_file(struct replay_archive *base, uint64_t offset, size_t max_bytes,
				   struct error **error)
{
	struct seekable_archive *archive = get_seekable(base);
	const struct file_block *block = &archive->loaded;
	uint64_t index = offset - block->offset;

	if (block->result > 0 && offset >= block->offset && index < (uint64_t)block->result)
		return slice_share(&block->data, index,
				   MIN(max_bytes, (uint64_t)block->result - index));
	if (block->data.size > 0 && index == 0 && block->result < 0) {
		*error = error_create_from_errno((int)-block->result, "cannot read stdin again");
	} else if (block->data.size > 0 && index == 0) {
		*error = error_create(ERROR_SYSTEM, "cannot read stdin again: it was truncated");
	} else if (archive->loading.data.size == 0) {
		archive->loading =
			(struct file_block){ offset, .data = slice_allocate(PIPE_CHUNK_SIZE) };
		thread_pool_submit(archive->disk_pool, &archive->job);
	}
	return (struct slice){};
}

struct replay_archive *input_archive_create_seekable(struct thread_pool *disk_pool, int fd,
						     uint64_t start_offset)
{
	struct seekable_archive *archive = NEW(struct seekable_archive);

	*archive = (struct seekable_archive){
		.base = { skip_store, read_from_file, .destroy = destroy_seekable },
		.disk_pool = disk_pool,
		.job = { .execute = run_read_job, .complete = finish_read_job },
		.fd = fd,
		.start_offset = start_offset,
	};
	return &archive->base;
}
