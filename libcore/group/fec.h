/*
 * Forward error correction (FEC): a Cauchy Reed-Solomon erasure code over the symbols of a block.
 * Any `source_count` distinct symbols restore the block, so one parity symbol can repair a
 * different loss at each receiver.
 */
#pragma once

#include "group/datagram.h"

/* A set of source symbols: index N is bit N % 64 of word N / 64. All zeroes is the empty set. */
struct symbol_bitmap {
	uint64_t words[2];
};

/* Returns the set of the indexes below `count`. */
struct symbol_bitmap symbol_bitmap_make_prefix(unsigned count);

bool symbol_bitmap_test_bit(struct symbol_bitmap bitmap, unsigned index);
void symbol_bitmap_set_bit(struct symbol_bitmap *bitmap, unsigned index);
unsigned symbol_bitmap_count_bits(struct symbol_bitmap bitmap);
struct symbol_bitmap symbol_bitmap_or(struct symbol_bitmap a, struct symbol_bitmap b);
struct symbol_bitmap symbol_bitmap_and(struct symbol_bitmap a, struct symbol_bitmap b);
struct symbol_bitmap symbol_bitmap_and_not(struct symbol_bitmap a, struct symbol_bitmap b);

/* Removes and returns the lowest index. `bitmap` must not be empty. */
unsigned symbol_bitmap_pop_lowest(struct symbol_bitmap *bitmap);

/* `source_count` contiguous symbols of `symbol_size` bytes; the last is zero-padded. */
struct fec_block {
	uint8_t *data;
	size_t symbol_size;
	unsigned source_count;
};

struct parity_symbol {
	unsigned index; /* from `source_count` to MAX_ENCODING_SYMBOLS - 1 */
	uint8_t *data;
};

/* Computes the `data` for each `index` in `parity`, for at most MAX_SOURCE_SYMBOLS symbols. */
void fec_encode_parity(const struct fec_block *block, const struct parity_symbol *parity,
		       unsigned parity_count);

/* Restores the `missing` symbols from as many distinct `parity` symbols, which are overwritten. */
void fec_decode_block(const struct fec_block *block, struct symbol_bitmap missing,
		      const struct parity_symbol *parity);
