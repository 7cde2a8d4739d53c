#include "group/block_decoder.h"

#include <string.h>

#include "base/memory.h"

static unsigned get_source_count_or_max(const struct block_decoder *decoder)
{
	return decoder->source_count > 0 ? decoder->source_count : MAX_SOURCE_SYMBOLS;
}

size_t block_decoder_get_size(const struct block_decoder *decoder)
{
	return decoder->block.size + decoder->parity_count * decoder->symbol_size;
}

unsigned block_decoder_count_needed(const struct block_decoder *decoder)
{
	return get_source_count_or_max(decoder) - decoder->received_count;
}

struct symbol_bitmap block_decoder_get_missing(const struct block_decoder *decoder)
{
	return symbol_bitmap_and_not(symbol_bitmap_make_prefix(get_source_count_or_max(decoder)),
				     decoder->received);
}

static void copy_symbol(struct block_decoder *decoder, unsigned index, const uint8_t *data,
			size_t size)
{
	uint8_t *destination = decoder->block.data + index * decoder->symbol_size;

	memcpy(destination, data, size);
	memset(destination + size, 0, decoder->symbol_size - size);
}

/* Allocates `block`, which so far is empty or contains only the last source symbol. */
static void set_symbol_size(struct block_decoder *decoder, size_t symbol_size)
{
	struct slice last_symbol = decoder->block;

	decoder->symbol_size = symbol_size;
	decoder->block = slice_allocate(decoder->source_count * symbol_size);
	if (last_symbol.size > 0)
		copy_symbol(decoder, decoder->source_count - 1, last_symbol.data, last_symbol.size);
	slice_release(&last_symbol);
}

static bool is_consistent(const struct block_decoder *decoder, const struct symbol *symbol)
{
	bool is_last = symbol->index == symbol->source_count - 1;

	if (decoder->source_count == 0)
		return true;
	if (symbol->source_count != decoder->source_count)
		return false;
	if (decoder->symbol_size == 0)
		return symbol->size >= decoder->block.size;
	return is_last ? symbol->size <= decoder->symbol_size
		       : symbol->size == decoder->symbol_size;
}

static bool has_symbol(const struct block_decoder *decoder, const struct symbol *symbol)
{
	if (symbol->index < symbol->source_count)
		return symbol_bitmap_test_bit(decoder->received, symbol->index);
	for (unsigned i = 0; i < decoder->parity_count; i++)
		if (decoder->parity[i].index == symbol->index)
			return true;
	return false;
}

static void store_parity_symbol(struct block_decoder *decoder, const struct symbol *symbol)
{
	uint8_t *data =
		memcpy(memory_reallocate(nullptr, 1, symbol->size), symbol->data, symbol->size);

	if (!decoder->parity)
		decoder->parity = memory_allocate_zeroed(block_decoder_count_needed(decoder),
							 sizeof(*decoder->parity));
	decoder->parity[decoder->parity_count++] = (struct parity_symbol){ symbol->index, data };
}

static void store_source_symbol(struct block_decoder *decoder, const struct symbol *symbol)
{
	symbol_bitmap_set_bit(&decoder->received, symbol->index);
	if (decoder->symbol_size > 0)
		copy_symbol(decoder, symbol->index, symbol->data, symbol->size);
	else
		decoder->block = slice_copy(symbol->data, symbol->size);
}

static void free_parity(struct block_decoder *decoder)
{
	for (unsigned i = 0; i < decoder->parity_count; i++)
		free(decoder->parity[i].data);
	free(decoder->parity);
	decoder->parity = nullptr;
	decoder->parity_count = 0;
}

enum block_decoder_result block_decoder_add_symbol(struct block_decoder *decoder,
						   const struct symbol *symbol)
{
	if (block_decoder_count_needed(decoder) == 0)
		return BLOCK_DECODER_REDUNDANT;
	if (!is_consistent(decoder, symbol))
		return BLOCK_DECODER_MISMATCH;
	if (has_symbol(decoder, symbol))
		return BLOCK_DECODER_REDUNDANT;
	decoder->source_count = symbol->source_count;
	if (decoder->symbol_size == 0 && symbol->index != symbol->source_count - 1)
		set_symbol_size(decoder, symbol->size);
	if (symbol->index < symbol->source_count)
		store_source_symbol(decoder, symbol);
	else
		store_parity_symbol(decoder, symbol);
	if (++decoder->received_count < decoder->source_count)
		return BLOCK_DECODER_ACCEPTED;

	struct fec_block fec_block = { decoder->block.data, decoder->symbol_size,
				       decoder->source_count };

	decoder->recovered_count = decoder->parity_count;
	fec_decode_block(&fec_block, block_decoder_get_missing(decoder), decoder->parity);
	free_parity(decoder);
	return BLOCK_DECODER_COMPLETE;
}

void block_decoder_clear(struct block_decoder *decoder)
{
	free_parity(decoder);
	slice_release(&decoder->block);
	*decoder = (struct block_decoder){};
}
