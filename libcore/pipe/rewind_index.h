/*
 * Checkpoints of a byte stream that can be read again. They give the offsets to which it can be
 * rewound, and verify that each later read yields the bytes of the first. The source's metadata
 * cannot show that: a device has no modification time.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "pipe/prefix.h"

/* The distance between the checkpoints of a short stream. It doubles as the stream grows. */
constexpr uint64_t REWIND_MIN_INTERVAL_BYTES = 256 << 10;

/* The CRC-32 of all bytes before `offset`. */
struct rewind_checkpoint {
	uint64_t offset;
	uint32_t checksum;
};

/* IDLE <-> REQUESTED -> FAILED */
enum source_hash_state : uint8_t { SOURCE_HASH_IDLE, SOURCE_HASH_REQUESTED, SOURCE_HASH_FAILED };

/* Zero-initialize it. The checksums take bounded memory, whatever the length of the stream. */
struct rewind_index {
	struct rewind_checkpoint current;
	struct rewind_checkpoint highest;
	bool has_end;    /* the stream ends at `highest` */
	bool is_relayed; /* the origin verifies it: no checksums */

	/* For pipe/source_prefixes.c. */
	enum source_hash_state hash_state;
	struct prefix_list prefixes;

	/* Private. */
	uint32_t *checksums; /* entry N is at N + 1 intervals */
	size_t checksum_count;
	unsigned interval_shift;
};

/* Moves `checkpoint` over `size` bytes, which are zeroes if `data` is nullptr. */
void rewind_checkpoint_advance(struct rewind_checkpoint *checkpoint, const uint8_t *data,
			       uint64_t size);

void rewind_index_clear(struct rewind_index *index);

/*
 * Advances over `size` bytes, which are zeroes if `data` is nullptr. Returns false if they show
 * that the stream differs from an earlier read.
 */
[[nodiscard]] bool rewind_index_add_bytes(struct rewind_index *index, const uint8_t *data,
					  uint64_t size);

/*
 * For a second reader, which starts at offset 0 and passes at least every multiple of
 * REWIND_MIN_INTERVAL_BYTES in order. Returns false if `checkpoint` differs from an earlier read.
 * If this reader is ahead, later reads are compared with it.
 */
[[nodiscard]] bool rewind_index_add_checkpoint(struct rewind_index *index,
					       struct rewind_checkpoint checkpoint);

/* Records the end of the stream. Returns false if an earlier read was longer. */
[[nodiscard]] bool rewind_index_add_end(struct rewind_index *index);

/*
 * Moves to the last checkpoint that is not above `offset`, and returns its offset. In a relayed
 * index, every offset that has been read or hashed is a checkpoint.
 */
uint64_t rewind_index_seek_checkpoint(struct rewind_index *index, uint64_t offset);
