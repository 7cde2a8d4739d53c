#include "group/fec.h"

#include <isa-l/erasure_code.h>
#include <string.h>

#include "base/memory.h"

constexpr unsigned WORD_BITS = 64;
constexpr size_t GF_TABLE_SIZE = 32; /* of the table into which ISA-L expands one coefficient */

static uint64_t make_low_mask(unsigned count)
{
	return count >= WORD_BITS ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

struct symbol_bitmap symbol_bitmap_make_prefix(unsigned count)
{
	return (struct symbol_bitmap){
		{ make_low_mask(count), count > WORD_BITS ? make_low_mask(count - WORD_BITS) : 0 }
	};
}

bool symbol_bitmap_test_bit(struct symbol_bitmap bitmap, unsigned index)
{
	return bitmap.words[index / WORD_BITS] >> index % WORD_BITS & 1;
}

void symbol_bitmap_set_bit(struct symbol_bitmap *bitmap, unsigned index)
{
	bitmap->words[index / WORD_BITS] |= UINT64_C(1) << index % WORD_BITS;
}

unsigned symbol_bitmap_count_bits(struct symbol_bitmap bitmap)
{
	return (unsigned)(__builtin_popcountll(bitmap.words[0]) +
			  __builtin_popcountll(bitmap.words[1]));
}

struct symbol_bitmap symbol_bitmap_or(struct symbol_bitmap a, struct symbol_bitmap b)
{
	return (struct symbol_bitmap){ { a.words[0] | b.words[0], a.words[1] | b.words[1] } };
}

struct symbol_bitmap symbol_bitmap_and(struct symbol_bitmap a, struct symbol_bitmap b)
{
	return (struct symbol_bitmap){ { a.words[0] & b.words[0], a.words[1] & b.words[1] } };
}

struct symbol_bitmap symbol_bitmap_and_not(struct symbol_bitmap a, struct symbol_bitmap b)
{
	return (struct symbol_bitmap){ { a.words[0] & ~b.words[0], a.words[1] & ~b.words[1] } };
}

unsigned symbol_bitmap_pop_lowest(struct symbol_bitmap *bitmap)
{
	unsigned word = bitmap->words[0] ? 0 : 1;
	unsigned bit = (unsigned)__builtin_ctzll(bitmap->words[word]);

	bitmap->words[word] &= bitmap->words[word] - 1;
	return word * WORD_BITS + bit;
}

static uint8_t get_cauchy_coefficient(unsigned parity_index, unsigned source_index)
{
	return gf_inv((uint8_t)(parity_index ^ source_index));
}

static uint8_t *get_source_symbol(const struct fec_block *block, unsigned index)
{
	return block->data + index * block->symbol_size;
}

/*
 * Adds the terms of the `sources` to each of `row_count` parity symbols. Taking one source symbol
 * at a time reads the block sequentially, which is far faster than a dot product over all of them.
 */
static void accumulate_parity(const struct fec_block *block, struct symbol_bitmap sources,
			      const struct parity_symbol *parity, unsigned row_count)
{
	uint8_t column[MAX_SOURCE_SYMBOLS], tables[MAX_SOURCE_SYMBOLS * GF_TABLE_SIZE];
	uint8_t *sums[MAX_SOURCE_SYMBOLS];

	for (unsigned row = 0; row < row_count; row++)
		sums[row] = parity[row].data;
	for (unsigned count = symbol_bitmap_count_bits(sources); count > 0; count--) {
		unsigned index = symbol_bitmap_pop_lowest(&sources);

		for (unsigned row = 0; row < row_count; row++)
			column[row] = get_cauchy_coefficient(parity[row].index, index);
		ec_init_tables(1, (int)row_count, column, tables);
		ec_encode_data_update((int)block->symbol_size, 1, (int)row_count, 0, tables,
				      get_source_symbol(block, index), sums);
	}
}

void fec_encode_parity(const struct fec_block *block, const struct parity_symbol *parity,
		       unsigned parity_count)
{
	for (unsigned row = 0; row < parity_count; row++)
		memset(parity[row].data, 0, block->symbol_size);
	accumulate_parity(block, symbol_bitmap_make_prefix(block->source_count), parity,
			  parity_count);
}

void fec_decode_block(const struct fec_block *block, struct symbol_bitmap missing,
		      const struct parity_symbol *parity)
{
	uint8_t matrix[MAX_SOURCE_SYMBOLS * MAX_SOURCE_SYMBOLS];
	uint8_t inverse[MAX_SOURCE_SYMBOLS * MAX_SOURCE_SYMBOLS];
	uint8_t *inputs[MAX_SOURCE_SYMBOLS], *outputs[MAX_SOURCE_SYMBOLS];
	unsigned erasure_count = symbol_bitmap_count_bits(missing);

	if (erasure_count == 0)
		return;
	struct symbol_bitmap all = symbol_bitmap_make_prefix(block->source_count);

	/* In GF(2^8) addition is subtraction, so this leaves only the missing terms. */
	accumulate_parity(block, symbol_bitmap_and_not(all, missing), parity, erasure_count);
	for (unsigned column = 0; column < erasure_count; column++) {
		unsigned index = symbol_bitmap_pop_lowest(&missing);

		inputs[column] = parity[column].data;
		outputs[column] = get_source_symbol(block, index);
		for (unsigned row = 0; row < erasure_count; row++)
			matrix[row * erasure_count + column] =
				get_cauchy_coefficient(parity[row].index, index);
	}
	uint8_t *tables =
		memory_reallocate(nullptr, (size_t)erasure_count * erasure_count, GF_TABLE_SIZE);

	/* Every square submatrix of a Cauchy matrix is invertible. */
	gf_invert_matrix(matrix, inverse, (int)erasure_count);
	ec_init_tables((int)erasure_count, (int)erasure_count, inverse, tables);
	ec_encode_data((int)block->symbol_size, (int)erasure_count, (int)erasure_count, tables,
		       inputs, outputs);
	free(tables);
}
