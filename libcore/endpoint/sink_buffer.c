#include "endpoint/sink_buffer.h"

#include "base/memory.h"
#include "os/spool.h"

/*
 * The last CHUNK_HOLE_COST bytes of a hole are spooled as zeroes. So --spool bounds the number of
 * these entries, and there is none once the queue is empty.
 */
struct spooled_hole {
	STAILQ_ENTRY(spooled_hole) next;
	uint64_t offset; /* the value of `unspooled_bytes` at which it is due */
	uint64_t size;
};

bool sink_buffer_can_interleave(const struct sink_buffer *buffer)
{
	return buffer->prefixer || buffer->client.pipe->info->kind != PIPE_BYTES;
}

bool sink_buffer_has_output(const struct sink_buffer *buffer)
{
	const struct pipe *pipe = buffer->client.pipe;
	const struct chunk *next = chunk_queue_peek(&pipe->queue);
	bool can_bypass_spool = next &&
				(next->type == CHUNK_COMPLETE || next->type == CHUNK_HOLE) &&
				!buffer->prefixer && spool_queue_get_size(buffer->queue) == 0;

	return (!buffer->is_atomic || pipe->state == PIPE_ENDED) &&
	       (buffer->ready_bytes > 0 || can_bypass_spool);
}

bool sink_buffer_is_drained(const struct sink_buffer *buffer)
{
	const struct pipe *pipe = buffer->client.pipe;

	return pipe_is_drained(pipe) &&
	       (pipe->state == PIPE_ENDED ? spool_queue_get_size(buffer->queue)
					  : buffer->ready_bytes) == 0;
}

/* If `has_boundary`, the first `complete_bytes` of `slice` end at a message boundary. */
static void spool_slice(struct sink_buffer *buffer, struct slice slice, size_t complete_bytes,
			bool has_boundary)
{
	if (has_boundary)
		buffer->ready_bytes = spool_queue_get_size(buffer->queue) + complete_bytes;
	spool_queue_push(buffer->queue, slice);
}

/* Also drops the incomplete message before the gap. Returns false if the spool is busy. */
static bool try_skip_gap(struct sink_buffer *buffer)
{
	struct chunk gap;

	if (buffer->queue && !spool_queue_truncate(buffer->queue, buffer->ready_bytes))
		return false;
	if (buffer->prefixer) {
		struct slice unused_terminator = line_prefixer_terminate_line(buffer->prefixer);

		slice_release(&unused_terminator);
	}
	pipe_pop_chunk(buffer->client.pipe, EXTENT_UNLIMITED, &gap);
	buffer->lost_message_count += gap.message_count;
	return true;
}

/* If the next chunk is a hole, records all of it but the bytes that are spooled as zeroes. */
static void spool_hole(struct sink_buffer *buffer)
{
	struct pipe *pipe = buffer->client.pipe;
	uint64_t size = chunk_queue_peek(&pipe->queue)->hole_size;
	struct chunk chunk;

	if (!pipe_pop_hole(pipe, size - MIN(size, CHUNK_HOLE_COST), &chunk))
		return;
	struct spooled_hole *hole = NEW(struct spooled_hole);

	hole->offset = buffer->unspooled_bytes + spool_queue_get_size(buffer->queue);
	hole->size = chunk.hole_size;
	STAILQ_INSERT_TAIL(&buffer->holes, hole, next);
}

static void remove_first_hole(struct sink_buffer *buffer)
{
	struct spooled_hole *hole = STAILQ_FIRST(&buffer->holes);

	STAILQ_REMOVE_HEAD(&buffer->holes, next);
	free(hole);
}

static void spool_chunk(struct sink_buffer *buffer)
{
	struct extent limit = { PIPE_CHUNK_SIZE, UINT64_MAX };
	struct chunk chunk;

	if (buffer->prefixer)
		limit.bytes = MIN(limit.bytes, line_prefixer_get_max_input(buffer->prefixer));
	else
		spool_hole(buffer);
	pipe_pop_chunk(buffer->client.pipe, limit, &chunk);
	if (!buffer->prefixer || chunk.slice.size == 0) {
		spool_slice(buffer, chunk.slice, chunk.slice.size, chunk_ends_message(&chunk));
		return;
	}
	size_t complete_bytes;
	struct slice prefixed =
		line_prefixer_add_prefixes(buffer->prefixer, &chunk.slice, &complete_bytes);

	slice_release(&chunk.slice);
	spool_slice(buffer, prefixed, complete_bytes, complete_bytes > 0);
}

static bool can_write(const struct sink_buffer *buffer, const struct sink *sink,
		      enum sink_access access)
{
	return access != SINK_ACCESS_NONE && sink_get_free_space(sink) > 0 &&
	       sink_buffer_has_output(buffer) &&
	       (access == SINK_ACCESS_FULL || buffer->contiguous_bytes > 0 ||
		sink_get_unwritten_bytes(sink) == 0);
}

/* Returns false if the sink cannot take the next chunk, a hole, yet. */
static bool try_write_from_pipe(struct pipe *pipe, struct sink *sink)
{
	struct chunk chunk;

	if (chunk_queue_peek(&pipe->queue)->type != CHUNK_HOLE || !sink_accepts_holes(sink)) {
		pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk);
		sink_write(sink, chunk.slice);
		return true;
	}
	if (!pipe_pop_hole(pipe, sink_get_free_hole_size(sink), &chunk))
		return false;
	sink_write_hole(sink, chunk.hole_size);
	return true;
}

static bool try_write_spooled_hole(struct sink_buffer *buffer, struct sink *sink)
{
	struct spooled_hole *hole = STAILQ_FIRST(&buffer->holes);
	bool accepts_holes = sink_accepts_holes(sink);
	uint64_t size =
		MIN(hole->size, accepts_holes ? sink_get_free_hole_size(sink) : SLICE_MAX_ZEROES);

	if (size == 0)
		return false;
	if (accepts_holes)
		sink_write_hole(sink, size);
	else
		sink_write(sink, slice_share_zeroes(size));
	hole->size -= size;
	if (hole->size == 0)
		remove_first_hole(buffer);
	return true;
}

/* Returns false if the output must wait for the sink, or be read back from the spool's disk. */
static bool try_write_output(struct sink_buffer *buffer, struct sink *sink)
{
	if (buffer->ready_bytes == 0)
		return try_write_from_pipe(buffer->client.pipe, sink);
	const struct spooled_hole *hole = STAILQ_FIRST(&buffer->holes);
	uint64_t max_bytes = hole ? hole->offset - buffer->unspooled_bytes : UINT64_MAX;

	if (max_bytes == 0)
		return try_write_spooled_hole(buffer, sink);
	max_bytes = MIN(max_bytes, sink_get_free_space(sink));
	if (buffer->contiguous_bytes == 0)
		buffer->contiguous_bytes = buffer->ready_bytes;
	struct slice slice =
		spool_queue_pop(buffer->queue, MIN(buffer->contiguous_bytes, max_bytes));

	buffer->unspooled_bytes += slice.size;
	buffer->ready_bytes -= slice.size;
	buffer->contiguous_bytes -= slice.size;
	sink_write(sink, slice);
	return slice.size > 0;
}

enum sink_buffer_result sink_buffer_move_data(struct sink_buffer *buffer, struct sink *sink,
					      enum sink_access access, bool should_spool)
{
	const struct pipe *pipe = buffer->client.pipe;

	for (;;) {
		/* A last line without a newline must not be joined to another pipe's line. */
		if (buffer->prefixer && buffer->queue && pipe->state == PIPE_ENDED &&
		    pipe_is_drained(pipe)) {
			struct slice terminator = line_prefixer_terminate_line(buffer->prefixer);

			spool_slice(buffer, terminator, terminator.size, true);
		}
		if (can_write(buffer, sink, access) && try_write_output(buffer, sink))
			continue;
		const struct chunk *next = chunk_queue_peek(&pipe->queue);

		if (next && next->type == CHUNK_GAP && try_skip_gap(buffer))
			continue;
		if (!next || next->type == CHUNK_GAP ||
		    (sink_buffer_has_output(buffer) && !should_spool))
			break;
		if (!buffer->queue) {
			buffer->queue = spool_queue_create(buffer->spool, buffer->client.task);
			STAILQ_INIT(&buffer->holes);
		}
		enum spool_space space = spool_queue_poll_space(buffer->queue);

		if (space == SPOOL_BUSY)
			return SINK_BUFFER_OK;
		if (space == SPOOL_FULL)
			return sink_buffer_has_output(buffer) ? SINK_BUFFER_BLOCKED
							      : SINK_BUFFER_OVERFLOW;
		spool_chunk(buffer);
	}
	if (spool_queue_get_size(buffer->queue) == 0) {
		spool_queue_destroy(buffer->queue);
		buffer->queue = nullptr;
	}
	return SINK_BUFFER_OK;
}

void sink_buffer_clear(struct sink_buffer *buffer)
{
	while (!STAILQ_EMPTY(&buffer->holes))
		remove_first_hole(buffer);
	spool_queue_destroy(buffer->queue);
	line_prefixer_destroy(buffer->prefixer);
}
