/* Reassembles one block from source and parity symbols, which may arrive in any order. */
#pragma once

#include "base/slice.h"
#include "group/fec.h"

/* Start with all zeroes. */
struct block_decoder {
	struct slice block;       /* once it is complete, the input for block_decode_header() */
	unsigned source_count;    /* 0 until the first symbol arrives */
	unsigned recovered_count; /* source symbols that FEC decoding restored */
	/* 0 while only the last source symbol, which may be short, has arrived. */
	size_t symbol_size; /* once it is known, `block` is allocated in full */

	/* Private. */
	struct symbol_bitmap received;
	unsigned received_count;
	struct parity_symbol *parity;
	unsigned parity_count;
};

enum block_decoder_result {
	BLOCK_DECODER_ACCEPTED,
	BLOCK_DECODER_COMPLETE,  /* this symbol completed the block */
	BLOCK_DECODER_REDUNDANT, /* a duplicate, or the block was already complete */
	BLOCK_DECODER_MISMATCH,  /* `source_count` or `size` contradicts earlier symbols */
};

/* Copies the data of `symbol` if it is accepted. */
[[nodiscard]] enum block_decoder_result block_decoder_add_symbol(struct block_decoder *decoder,
								 const struct symbol *symbol);

/* Returns the allocated bytes, including parity. */
size_t block_decoder_get_size(const struct block_decoder *decoder);

/* Returns how many more symbols complete the block; MAX_SOURCE_SYMBOLS before the first. */
unsigned block_decoder_count_needed(const struct block_decoder *decoder);

/* Returns the source symbols that have not arrived; all indexes before the first symbol. */
struct symbol_bitmap block_decoder_get_missing(const struct block_decoder *decoder);

/* Frees the memory of `decoder`, and zeroes it. */
void block_decoder_clear(struct block_decoder *decoder);
