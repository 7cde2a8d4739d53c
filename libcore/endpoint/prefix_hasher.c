#include "endpoint/prefix_hasher.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "os/descriptor.h"
#include "os/sparse_file.h"

/* IDLE -> RUNNING -> DONE -> IDLE. While RUNNING, a worker owns the fields after `state`. */
enum hasher_state : uint8_t { HASHER_IDLE, HASHER_RUNNING, HASHER_DONE };

struct prefix_hasher {
	struct job job;
	struct prefix_hasher_config config;
	atomic_bool is_cancelled;
	enum hasher_state state;
	bool has_failed;
	int probe_fd; /* with an offset of its own, for finding holes; or -1 */
	struct prefix prefix;
	struct rewind_checkpoint position;     /* with a rewind index */
	struct rewind_checkpoint *checkpoints; /* in the last segment */
	size_t checkpoint_count;
	struct unit_keys keys;
	bool has_read_all_units;
	uint8_t buffer[PREFIX_BLOCK_SIZE];
};

static bool read_block(struct prefix_hasher *hasher, uint64_t offset, size_t size)
{
	if (hasher->config.stream) {
		struct error *error = nullptr;
		bool is_complete = input_stream_fill(
			hasher->config.stream, (struct iovec){ hasher->buffer, size }, &error);

		free(error);
		return is_complete;
	}
	return descriptor_read_at(hasher->config.fd, hasher->buffer, size,
				  hasher->config.base_offset + offset) == 0;
}

/* Returns the offset of the first block from `offset` on that is not in a hole, or `end`. */
static uint64_t skip_hole(const struct prefix_hasher *hasher, uint64_t offset, uint64_t end)
{
	uint64_t base_offset = hasher->config.base_offset;

	offset = sparse_file_find_data(hasher->probe_fd, base_offset + offset) - base_offset;
	return offset >= end ? end : offset - offset % PREFIX_BLOCK_SIZE;
}

/* Moves `position` to `end` over `data`, which is within one block, or nullptr for a hole. */
static void record_checkpoints(struct prefix_hasher *hasher, const uint8_t *data, uint64_t end)
{
	struct rewind_checkpoint *position = &hasher->position;

	static_assert(REWIND_MIN_INTERVAL_BYTES % PREFIX_BLOCK_SIZE == 0);
	while (hasher->config.rewind_index && position->offset < end) {
		uint64_t distance =
			REWIND_MIN_INTERVAL_BYTES - position->offset % REWIND_MIN_INTERVAL_BYTES;

		rewind_checkpoint_advance(position, data, MIN(distance, end - position->offset));
		ARRAY_APPEND(hasher->checkpoints, hasher->checkpoint_count, *position);
	}
}

static void hash_segment(struct job *job)
{
	struct prefix_hasher *hasher = CONTAINER_OF(job, struct prefix_hasher, job);
	struct digest_state state = prefix_begin_segment(&hasher->prefix);
	uint64_t offset = hasher->prefix.size;
	uint64_t end = prefix_get_segment_end(offset, hasher->config.source_size);

	if (offset == 0 && !hasher->config.stream)
		hasher->probe_fd = descriptor_reopen(hasher->config.fd, O_RDONLY | O_NONBLOCK);
	while (!hasher->is_cancelled && (offset = skip_hole(hasher, offset, end)) < end) {
		size_t size = (size_t)MIN(end - offset, PREFIX_BLOCK_SIZE);

		if (!read_block(hasher, offset, size))
			break;
		prefix_add_block(state, offset, hasher->buffer, size);
		record_checkpoints(hasher, nullptr, offset);
		offset += size;
		record_checkpoints(hasher, hasher->buffer, offset);
	}
	record_checkpoints(hasher, nullptr, offset);
	hasher->prefix = prefix_finish_segment(state, end);
	hasher->has_failed = offset < end;
}

static void hash_units(struct job *job)
{
	struct prefix_hasher *hasher = CONTAINER_OF(job, struct prefix_hasher, job);

	hasher->keys.count = 0;
	if (!hasher->has_read_all_units)
		hasher->has_read_all_units = !delta_read_keys(hasher->config.units, &hasher->keys);
	hasher->has_failed = hasher->keys.count == 0;
}

static void finish_job(struct job *job)
{
	struct prefix_hasher *hasher = CONTAINER_OF(job, struct prefix_hasher, job);

	hasher->state = HASHER_DONE;
	if (hasher->is_cancelled)
		prefix_hasher_destroy(hasher);
	else
		task_wake(hasher->config.owner);
}

struct prefix_hasher *prefix_hasher_create(const struct prefix_hasher_config *config)
{
	struct prefix_hasher *hasher = NEW(struct prefix_hasher);

	hasher->job = (struct job){ .execute = config->units ? hash_units : hash_segment,
				    .complete = finish_job };
	hasher->config = *config;
	hasher->probe_fd = -1;
	hasher->config.fd = fcntl(config->fd, F_DUPFD_CLOEXEC, 0); /* -1 fails the first read */
	return hasher;
}

/* A receiver that has kept another version of the source must not match its digests. */
static void verify_checkpoints(struct prefix_hasher *hasher)
{
	for (size_t i = 0; i < hasher->checkpoint_count && !hasher->has_failed; i++)
		hasher->has_failed = !rewind_index_add_checkpoint(hasher->config.rewind_index,
								  hasher->checkpoints[i]);
	hasher->checkpoint_count = 0;
}

enum hasher_result prefix_hasher_poll(struct prefix_hasher *hasher, struct prefix *prefix)
{
	if (hasher->state == HASHER_IDLE) {
		hasher->state = HASHER_RUNNING;
		thread_pool_submit(hasher->config.pool, &hasher->job);
	}
	if (hasher->state == HASHER_RUNNING)
		return HASHER_AGAIN;
	verify_checkpoints(hasher);
	if (hasher->has_failed)
		return HASHER_FAILED;
	hasher->state = HASHER_IDLE;
	*prefix = hasher->prefix;
	return HASHER_PREFIX;
}

const struct unit_keys *prefix_hasher_get_keys(const struct prefix_hasher *hasher)
{
	return &hasher->keys;
}

void prefix_hasher_destroy(struct prefix_hasher *hasher)
{
	if (!hasher)
		return;
	hasher->is_cancelled = true;
	if (hasher->state == HASHER_RUNNING)
		return;
	descriptor_close_fd(hasher->config.fd);
	descriptor_close_fd(hasher->probe_fd);
	input_stream_destroy(hasher->config.stream);
	unit_stream_destroy(hasher->config.units);
	free(hasher->checkpoints);
	free(hasher);
}
