#include "group/block_reader.h"

#include <stdckdint.h>

void block_reader_init(struct block_reader *reader, struct pipe *pipe, struct extent join_position,
		       uint64_t delivered_count)
{
	bool is_late = join_position.bytes > 0 || join_position.messages > 0 || delivered_count > 0;

	*reader = (struct block_reader){ .pipe = pipe, .state = BLOCK_READER_AT_BOUNDARY };
	if (!pipe_info_is_live(pipe->info))
		return;
	reader->expected = join_position;
	reader->delivered_count = delivered_count;
	/* A receiver that joins in time counts what a relay has lost before the first block. */
	reader->state = is_late ? BLOCK_READER_LATE_JOIN : BLOCK_READER_LOSS_AT_BOUNDARY;
}

void block_reader_skip_prefix(struct block_reader *reader, const struct prefix *prefix)
{
	pipe_set_seek(reader->pipe, &(struct seek){ .prefix = *prefix });
	reader->expected.bytes = prefix->size;
}

static bool is_in_message(const struct block_reader *reader)
{
	return reader->state == BLOCK_READER_IN_MESSAGE ||
	       reader->state == BLOCK_READER_LOSS_IN_MESSAGE;
}

static void abort_inconsistent(struct block_reader *reader)
{
	pipe_abort(reader->pipe, "block has an invalid position or shape");
}

void block_reader_handle_loss(struct block_reader *reader)
{
	reader->state = is_in_message(reader) ? BLOCK_READER_LOSS_IN_MESSAGE
					      : BLOCK_READER_LOSS_AT_BOUNDARY;
	if (reader->pipe->info->is_best_effort)
		return;
	reader->state = BLOCK_READER_FAILED_AT_GAP;
	pipe_abort(reader->pipe,
		   "gap in the data: missing blocks are no longer in the sender's --cache");
}

/* `message_count` comes from the sender, and the total of the pipe must fit in an int64_t. */
static void write_gap(struct block_reader *reader, uint64_t message_count)
{
	int64_t total_count;

	if (ckd_add(&total_count, reader->pipe->written.messages, message_count))
		abort_inconsistent(reader);
	else
		pipe_write_chunk(reader->pipe, (struct chunk){ .message_count = message_count,
							       .type = CHUNK_GAP });
}

/* Advances to `position`, which is a message boundary, and counts or rejects a discontinuity. */
static void advance_to_boundary(struct block_reader *reader, struct extent position)
{
	struct extent *expected = &reader->expected;
	bool is_contiguous =
		position.bytes == expected->bytes && position.messages == expected->messages;

	if (reader->state != BLOCK_READER_LATE_JOIN && reader->pipe->info->is_best_effort &&
	    position.messages > expected->messages)
		write_gap(reader, position.messages - expected->messages);
	else if (is_in_message(reader) ||
		 (reader->state == BLOCK_READER_AT_BOUNDARY && !is_contiguous))
		abort_inconsistent(reader);
	*expected = position;
	reader->state = BLOCK_READER_AT_BOUNDARY;
}

static bool is_valid_for_kind(enum pipe_kind kind, const struct block_header *header)
{
	if (header->shape == CHUNK_HOLE)
		return kind == PIPE_BYTES;
	if (kind == PIPE_BYTES)
		return header->shape == CHUNK_COMPLETE && header->message_count == 0 &&
		       header->uncompressed_size > 0;
	return chunk_is_valid(header->shape,
			      (struct extent){ header->uncompressed_size, header->message_count });
}

/* Removes `size` leading bytes. Returns false, with `chunk` released, if none remains. */
static bool trim_overlap(struct chunk *chunk, uint64_t size)
{
	if (size >= chunk_get_size(chunk)) {
		slice_release(&chunk->slice);
		return false;
	}
	chunk_advance(chunk, size);
	return true;
}

void block_reader_deliver_block(struct block_reader *reader, const struct slice *block,
				const struct block_header *header, bool should_drop)
{
	struct pipe *pipe = reader->pipe;
	struct chunk chunk = { .type = header->shape };
	struct extent position = header->position;
	uint64_t overlap_size = 0;

	if (reader->allows_overlap && position.bytes < reader->expected.bytes) {
		overlap_size = reader->expected.bytes - position.bytes;
		position.bytes = reader->expected.bytes;
	}
	if (header->position.messages < reader->delivered_count)
		return;
	if (chunk_starts_message(&chunk) || chunk.type == CHUNK_HOLE)
		advance_to_boundary(reader, position);
	else if (reader->state < BLOCK_READER_AT_BOUNDARY)
		return;
	else if (!is_in_message(reader) || header->position.bytes != reader->expected.bytes)
		abort_inconsistent(reader);
	if (!is_valid_for_kind(pipe->info->kind, header))
		abort_inconsistent(reader);
	if (pipe->state != PIPE_OPEN)
		return;
	if (!block_decode_chunk(block, header, &chunk)) {
		pipe_abort(pipe, "cannot decompress a corrupt block");
		return;
	}
	if (overlap_size > 0 && !trim_overlap(&chunk, overlap_size))
		return;
	extent_add_chunk(&reader->expected, &chunk);
	reader->state =
		chunk_ends_message(&chunk) ? BLOCK_READER_AT_BOUNDARY : BLOCK_READER_IN_MESSAGE;
	if (chunk.type == CHUNK_HOLE)
		pipe_write_hole(pipe, chunk.hole_size);
	else if (should_drop)
		pipe_drop_chunk(pipe, chunk);
	else
		pipe_write_chunk(pipe, chunk);
}

void block_reader_end_pipe(struct block_reader *reader, struct extent total, int status)
{
	advance_to_boundary(reader, total);
	reader->pipe->is_partial |=
		reader->pipe->written.bytes + pipe_get_skipped_bytes(reader->pipe) < total.bytes;
	pipe_end(reader->pipe, status);
}
