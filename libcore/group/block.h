/*
 * The block codec. A block is one chunk of a pipe, after a header with its position and checksum.
 * It is the unit of numbering, FEC, repair and caching, and is sent as one or more symbols.
 */
#pragma once

#include "group/datagram.h"
#include "pipe/chunk.h"

constexpr size_t BLOCK_HEADER_SIZE = 33;
constexpr size_t MAX_UNCOMPRESSED_BLOCK_SIZE = MAX_SOURCE_SYMBOLS * MAX_DATAGRAM_SIZE;
constexpr uint32_t MAX_BLOCKS_IN_FLIGHT = 4096; /* beyond the `next_block` of a receiver */

struct block_header {
	enum chunk_type shape; /* never CHUNK_GAP: a gap is a discontinuity in `position` */
	bool is_compressed;
	uint32_t stored_size; /* of the payload after the header */
	uint32_t uncompressed_size;
	uint32_t message_count; /* of the messages that end in the block */
	struct extent position; /* of its first byte in the pipe */
	uint64_t hole_size;     /* of a CHUNK_HOLE, which has no payload */
};

struct encoded_block {
	struct slice bytes; /* zero-padded to whole symbols, if there are several */
	size_t size;        /* without the padding */
	uint32_t message_count;
};

/* Writes `header` at the start of `block`, which must already contain the payload. */
void block_encode_header(uint8_t *block, const struct block_header *header);

/* Decodes the header of a complete block, which may be padded, and verifies the checksum. */
[[nodiscard]] enum decode_result block_decode_header(const struct slice *block,
						     struct block_header *header);

/* Stores the payload in `chunk`, which the caller releases. Returns false if inflation fails. */
[[nodiscard]] bool block_decode_chunk(const struct slice *block, const struct block_header *header,
				      struct chunk *chunk);

/* Returns what a block of `size` bytes, header included, costs in receive windows and the cache. */
uint64_t block_compute_cost(size_t size);
