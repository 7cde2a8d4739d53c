#include "fanout/replay_buffer.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"

/* Smaller slices are copied together, so that memory is proportional to the data. */
constexpr size_t MIN_SEGMENT_SIZE = 4 * KIB;
constexpr size_t COALESCED_SEGMENT_SIZE = 32 * KIB;
constexpr uint64_t MAX_BURST_NS = 20 * MILLISECOND;

struct replay_segment {
	uint64_t offset;
	struct slice data;
};

static struct replay_segment *get_segment(const struct replay_buffer *buffer, size_t index)
{
	return &buffer->segments[(buffer->first_segment + index) % buffer->segment_capacity];
}

static void wake_readers(struct replay_buffer *buffer)
{
	struct replay_reader *reader;

	LIST_FOREACH (reader, &buffer->readers, entry)
		task_wake(&reader->task);
}

static void run_archive_task(struct task *task)
{
	struct replay_buffer *buffer = CONTAINER_OF(task, struct replay_buffer, archive_task);

	wake_readers(buffer);
	task_wake(buffer->owner);
}

void replay_buffer_init(struct replay_buffer *buffer)
{
	task_init(&buffer->archive_task, buffer->owner->scheduler, run_archive_task);
	if (buffer->archive)
		buffer->archive->owner = &buffer->archive_task;
}

void replay_buffer_clear(struct replay_buffer *buffer)
{
	for (size_t i = 0; i < buffer->segment_count; i++)
		slice_release(&get_segment(buffer, i)->data);
	if (buffer->archive)
		buffer->archive->destroy(buffer->archive);
	task_cancel(&buffer->archive_task);
	free(buffer->segments);
	free(buffer->reason);
}

static void push_segment(struct replay_buffer *buffer, struct slice data)
{
	if (buffer->segment_count == buffer->segment_capacity) {
		size_t capacity = MAX(2 * buffer->segment_capacity, 1);
		struct replay_segment *segments =
			memory_allocate_zeroed(capacity, sizeof(*segments));

		for (size_t i = 0; i < buffer->segment_count; i++)
			segments[i] = *get_segment(buffer, i);
		free(buffer->segments);
		buffer->segments = segments;
		buffer->segment_capacity = capacity;
		buffer->first_segment = 0;
	}
	*get_segment(buffer, buffer->segment_count++) =
		(struct replay_segment){ buffer->end_offset, data };
}

void replay_buffer_append(struct replay_buffer *buffer, struct slice data)
{
	struct slice *last = buffer->segment_count > 0
				     ? &get_segment(buffer, buffer->segment_count - 1)->data
				     : &(struct slice){};
	size_t size = data.size;

	buffer->checksum = checksum_update64(buffer->checksum, data.data, size);
	if (size >= MIN_SEGMENT_SIZE) {
		slice_compact(&data);
		push_segment(buffer, data);
	} else {
		/* The capacity doubles, so a short slice between long ones wastes little. */
		size_t capacity = last->size < COALESCED_SEGMENT_SIZE ? 2 * last->size : 0;

		if (!slice_try_append(last, data.data, size))
			push_segment(buffer, slice_copy_with_capacity(data.data, size, capacity));
		slice_release(&data);
	}
	buffer->end_offset += size;
	wake_readers(buffer);
}

void replay_buffer_end(struct replay_buffer *buffer)
{
	if (buffer->state != PIPE_OPEN)
		return;
	buffer->state = PIPE_ENDED;
	wake_readers(buffer);
}

void replay_buffer_abort(struct replay_buffer *buffer, const char *reason)
{
	if (buffer->state != PIPE_OPEN)
		return;
	buffer->state = PIPE_ABORTED;
	buffer->reason = text_copy(reason);
	wake_readers(buffer);
}

bool replay_buffer_is_over_capacity(const struct replay_buffer *buffer)
{
	return buffer->end_offset - buffer->start_offset > buffer->capacity;
}

void replay_buffer_evict(struct replay_buffer *buffer, uint64_t needed_offset)
{
	struct replay_archive *archive = buffer->archive;

	while (replay_buffer_is_over_capacity(buffer)) {
		struct replay_segment *first = get_segment(buffer, 0);
		uint64_t end_offset = first->offset + first->data.size;

		if (end_offset > needed_offset &&
		    !(archive &&
		      archive->store(archive, first->offset, &first->data, needed_offset)))
			return;
		slice_release(&first->data);
		buffer->start_offset = end_offset;
		buffer->first_segment = (buffer->first_segment + 1) % buffer->segment_capacity;
		buffer->segment_count--;
	}
}

/* Returns up to `max_bytes` at `offset`, which must be in memory. */
static struct slice share_range(const struct replay_buffer *buffer, uint64_t offset,
				size_t max_bytes)
{
	size_t low = 0, high = buffer->segment_count;

	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (get_segment(buffer, middle)->offset <= offset)
			low = middle;
		else
			high = middle;
	}
	const struct replay_segment *segment = get_segment(buffer, low);
	size_t skipped_bytes = offset - segment->offset;

	return slice_share(&segment->data, skipped_bytes,
			   MIN(max_bytes, segment->data.size - skipped_bytes));
}

/* Returns an empty slice if the reader has to wait, or has failed. */
static struct slice read_next(struct replay_reader *reader, uint64_t offset)
{
	struct replay_buffer *buffer = reader->buffer;
	struct rate_limiter *limiter = reader->rate_client.limiter;
	size_t max_bytes = MIN(buffer->max_chunk_size, reader->limit_offset - offset);

	if (limiter)
		max_bytes = MIN(max_bytes, rate_limiter_get_quantum(limiter));
	if (limiter && rate_client_poll_quota(&reader->rate_client) == 0)
		return (struct slice){};
	struct slice data =
		offset >= buffer->start_offset
			? share_range(buffer, offset, max_bytes)
			: buffer->archive->read(buffer->archive, offset,
						MIN(max_bytes, buffer->start_offset - offset),
						&reader->error);

	if (limiter)
		rate_limiter_record_paced(limiter, data.size);
	return data;
}

static void fill_pipe(struct replay_reader *reader)
{
	const struct replay_buffer *buffer = reader->buffer;
	struct pipe *pipe = reader->pipe;
	uint64_t offset = reader->first_offset + pipe->written.bytes;

	while (offset < MIN(buffer->end_offset, reader->limit_offset) &&
	       pipe_get_free_space(pipe) > 0) {
		struct slice data = read_next(reader, offset);

		if (data.size == 0)
			break;
		offset += data.size;
		if (reader->should_verify)
			reader->checksum =
				checksum_update64(reader->checksum, data.data, data.size);
		pipe_write_chunk(pipe, (struct chunk){ .slice = data });
	}
	bool is_at_end = buffer->state == PIPE_ENDED && offset >= buffer->end_offset;

	if (is_at_end && reader->should_verify && reader->checksum != buffer->checksum)
		reader->error = error_create(ERROR_INVALID, "%s", ALTERED_INPUT_REASON);
	if (reader->error)
		pipe_abort(pipe, "%s", reader->error->message);
	else if (is_at_end)
		pipe_end(pipe, STATUS_NONE);
}

static bool is_result(const struct response *response)
{
	return response->kind == RESPONSE_COMPLETE || response->kind == RESPONSE_FAILED;
}

static void run_reader_task(struct task *task)
{
	struct replay_reader *reader = CONTAINER_OF(task, struct replay_reader, task);
	struct pipe *pipe = reader->pipe;

	while (pipe_peek_response(pipe) && !is_result(pipe_peek_response(pipe)))
		pipe_pop_response(pipe);
	if (reader->buffer->state == PIPE_ABORTED)
		pipe_abort(pipe, "%s", reader->buffer->reason);
	if (pipe->state == PIPE_OPEN && !pipe->is_consumer_detached)
		fill_pipe(reader);
	task_wake(reader->owner);
	task_wake(reader->buffer->owner);
}

void replay_reader_open(struct replay_reader *reader, struct replay_buffer *buffer,
			const struct pipe_info *info, uint64_t offset, struct rate_limiter *limiter,
			struct task *owner)
{
	*reader = (struct replay_reader){
		.buffer = buffer, .first_offset = offset, .limit_offset = UINT64_MAX, .owner = owner
	};
	task_init(&reader->task, owner->scheduler, run_reader_task);
	if (limiter)
		rate_client_init(&reader->rate_client, limiter, &reader->task, MAX_BURST_NS);
	reader->pipe = pipe_create(info, &reader->task, nullptr);
	pipe_start(reader->pipe);
	LIST_INSERT_HEAD(&buffer->readers, reader, entry);
}

void replay_reader_enable_verification(struct replay_reader *reader)
{
	reader->should_verify = true;
}

void replay_reader_close(struct replay_reader *reader, const char *reason)
{
	if (!reader->buffer)
		return;
	pipe_cancel(reader->pipe, "%s", reason);
	pipe_detach_producer(reader->pipe);
	if (reader->rate_client.limiter)
		rate_client_clear(&reader->rate_client);
	task_cancel(&reader->task);
	task_wake(reader->buffer->owner);
	LIST_REMOVE(reader, entry);
	free(reader->error);
	*reader = (struct replay_reader){};
}

uint64_t replay_reader_get_offset(const struct replay_reader *reader)
{
	return reader->first_offset + reader->pipe->dequeued.bytes;
}

void replay_reader_set_limit(struct replay_reader *reader, uint64_t limit_offset)
{
	if (limit_offset > reader->limit_offset)
		task_wake(&reader->task);
	reader->limit_offset = limit_offset;
}

const struct response *replay_reader_get_result(const struct replay_reader *reader)
{
	const struct response *response = pipe_peek_response(reader->pipe);

	return response && is_result(response) ? response : nullptr;
}
