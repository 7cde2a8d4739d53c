#include "group/block.h"

#include <stdckdint.h>

#include "base/checksum.h"
#include "pipe/compressor.h"

constexpr uint8_t FLAG_SHAPE_MASK = 3;
constexpr uint8_t FLAG_COMPRESSED = 4;
constexpr uint8_t FLAG_HOLE = 8;
constexpr size_t BLOCK_OVERHEAD_BYTES = 512;

static uint32_t compute_checksum(const uint8_t *block, size_t stored_size)
{
	return checksum_update(checksum_update(0, block, BLOCK_HEADER_SIZE - sizeof(uint32_t)),
			       block + BLOCK_HEADER_SIZE, stored_size);
}

void block_encode_header(uint8_t *block, const struct block_header *header)
{
	struct writer writer = writer_create(block, BLOCK_HEADER_SIZE);
	bool is_hole = header->shape == CHUNK_HOLE;

	writer_write_u8(&writer, (uint8_t)((is_hole ? FLAG_HOLE : header->shape) |
					   (header->is_compressed ? FLAG_COMPRESSED : 0)));
	writer_write_u32(&writer, header->stored_size);
	writer_write_u32(&writer, header->uncompressed_size);
	writer_write_u32(&writer, header->message_count);
	writer_write_u64(&writer, header->position.bytes);
	/* Version 0.1.0 ignores FLAG_HOLE, and fails the pipe for a block without data. */
	writer_write_u64(&writer, is_hole ? header->hole_size : header->position.messages);
	writer_write_u32(&writer, compute_checksum(block, header->stored_size));
}

static bool is_header_consistent(const struct block_header *header)
{
	int64_t end;

	if (header->shape == CHUNK_HOLE)
		return header->hole_size > 0 && header->stored_size == 0 &&
		       header->uncompressed_size == 0 && header->message_count == 0 &&
		       !header->is_compressed &&
		       !ckd_add(&end, header->position.bytes, header->hole_size);
	if (header->uncompressed_size > MAX_UNCOMPRESSED_BLOCK_SIZE ||
	    (!header->is_compressed && header->uncompressed_size != header->stored_size))
		return false;
	if (header->shape == CHUNK_COMPLETE)
		return header->message_count <= header->uncompressed_size;
	return header->message_count == (header->shape == CHUNK_LAST ? 1 : 0);
}

enum decode_result block_decode_header(const struct slice *block, struct block_header *header)
{
	struct reader reader = reader_create(block->data, block->size);
	uint8_t flags = reader_read_u8(&reader);

	header->shape = flags & FLAG_HOLE ? CHUNK_HOLE : (enum chunk_type)(flags & FLAG_SHAPE_MASK);
	header->is_compressed = flags & FLAG_COMPRESSED;
	header->stored_size = reader_read_u32(&reader);
	header->uncompressed_size = reader_read_u32(&reader);
	header->message_count = reader_read_u32(&reader);
	header->position.bytes = reader_read_u64(&reader);
	uint64_t index_or_size = reader_read_u64(&reader);

	header->position.messages = flags & FLAG_HOLE ? 0 : index_or_size;
	header->hole_size = flags & FLAG_HOLE ? index_or_size : 0;
	uint32_t checksum = reader_read_u32(&reader);

	reader_require(&reader, is_header_consistent(header));
	if (reader_consume_bytes(&reader, header->stored_size))
		reader_require(&reader,
			       checksum == compute_checksum(block->data, header->stored_size));
	return reader_get_result(&reader);
}

bool block_decode_chunk(const struct slice *block, const struct block_header *header,
			struct chunk *chunk)
{
	struct slice payload = slice_share(block, BLOCK_HEADER_SIZE, header->stored_size);

	*chunk = (struct chunk){ payload, header->message_count, header->shape, header->hole_size };
	if (!header->is_compressed)
		return true;
	bool is_decompressed =
		compressor_inflate(&payload, header->uncompressed_size, &chunk->slice);

	slice_release(&payload);
	return is_decompressed;
}

uint64_t block_compute_cost(size_t size)
{
	return size + BLOCK_OVERHEAD_BYTES;
}
