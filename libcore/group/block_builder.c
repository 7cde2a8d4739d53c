#include "group/block_builder.h"

#include <string.h>

#include "base/memory.h"

/* Returns `limit` minus the payload that `header` already counts. */
static struct extent get_free_space(const struct block_header *header, struct extent limit)
{
	return (struct extent){ limit.bytes - header->uncompressed_size,
				limit.messages - header->message_count };
}

/* Whether the next chunk of `pipe` can be appended to a block with `header` and `free_bytes`. */
static bool can_append(const struct pipe *pipe, const struct block_header *header,
		       size_t free_bytes)
{
	const struct chunk *next = chunk_queue_peek(&pipe->queue);

	if (!next || free_bytes == 0)
		return false;
	if (header->shape == CHUNK_FIRST || header->shape == CHUNK_MIDDLE)
		return next->type == CHUNK_MIDDLE || next->type == CHUNK_LAST;
	/* A message that had to be split would not end in this block. */
	return header->shape == CHUNK_COMPLETE && next->type == CHUNK_COMPLETE &&
	       (pipe->info->kind == PIPE_BYTES || next->slice.size <= free_bytes);
}

static void append_chunk(struct block_header *header, uint8_t *data, struct chunk *chunk)
{
	if (chunk->slice.size > 0)
		memcpy(data + header->uncompressed_size, chunk->slice.data, chunk->slice.size);
	header->uncompressed_size += (uint32_t)chunk->slice.size;
	header->message_count += (uint32_t)chunk->message_count;
	header->shape = chunk_get_merged_type(header->shape, chunk->type);
	slice_release(&chunk->slice);
}

static void compress_in_place(struct block_builder *builder, uint8_t compression_level,
			      const struct slice *bytes, struct block_header *header)
{
	struct slice payload = slice_share(bytes, BLOCK_HEADER_SIZE, header->uncompressed_size);
	struct slice compressed;

	header->stored_size = header->uncompressed_size;
	if (compressor_deflate(builder->compressor, &builder->compress_backoff, compression_level,
			       &payload, &compressed)) {
		memcpy(payload.data, compressed.data, compressed.size);
		header->stored_size = (uint32_t)compressed.size;
		header->is_compressed = true;
		slice_release(&compressed);
	}
	slice_release(&payload);
}

static size_t get_padded_size(const struct block_builder *builder, size_t size)
{
	return size <= builder->symbol_size ? size : roundup(size, builder->symbol_size);
}

static bool try_build_hole_block(struct block_builder *builder, struct encoded_block *block)
{
	struct block_header header = { .shape = CHUNK_HOLE, .position = builder->pipe->dequeued };
	struct chunk hole;

	if (!builder->allows_holes || !pipe_pop_hole(builder->pipe, UINT64_MAX, &hole))
		return false;
	header.hole_size = hole.hole_size;
	*block = (struct encoded_block){ slice_allocate(BLOCK_HEADER_SIZE),
					 .size = BLOCK_HEADER_SIZE };
	block_encode_header(block->bytes.data, &header);
	return true;
}

bool block_builder_build_block(struct block_builder *builder, struct extent limit,
			       uint8_t compression_level, struct encoded_block *block)
{
	struct pipe *pipe = builder->pipe;
	struct block_header header = {};
	struct chunk chunk;

	if (try_build_hole_block(builder, block))
		return true;
	limit.bytes = CLAMP(pipe_get_queued_bytes(pipe), 1, limit.bytes);
	do {
		header.position = pipe->dequeued;
		if (!pipe_pop_chunk(pipe, limit, &chunk))
			return false;
	} while (chunk.type == CHUNK_GAP);

	block->bytes = slice_allocate(get_padded_size(builder, BLOCK_HEADER_SIZE + limit.bytes));
	header.shape = chunk.type;
	do
		append_chunk(&header, block->bytes.data + BLOCK_HEADER_SIZE, &chunk);
	while (can_append(pipe, &header, get_free_space(&header, limit).bytes) &&
	       pipe_pop_chunk(pipe, get_free_space(&header, limit), &chunk));

	compress_in_place(builder, compression_level, &block->bytes, &header);
	block_encode_header(block->bytes.data, &header);
	block->size = BLOCK_HEADER_SIZE + header.stored_size;
	block->message_count = header.message_count;
	slice_shrink(&block->bytes, get_padded_size(builder, block->size));
	memset(block->bytes.data + block->size, 0, block->bytes.size - block->size);
	return true;
}
