#include "pipe/compressor.h"

#include <endian.h>
#include <isa-l/igzip_lib.h>
#include <zlib.h>

#include "base/memory.h"

constexpr size_t MIN_INPUT_SIZE = 96;
constexpr size_t MIN_SAVING_DIVISOR = 32;
constexpr uint8_t MAX_BACKOFF_EXPONENT = 6;
constexpr int ZLIB_MEMORY_LEVEL = 8;

/* On big-endian machines, ISA-L 2.30 writes invalid deflate for a leading run of 0x00 or 0xff. */
constexpr bool CAN_DEFLATE_WITH_ISAL = BYTE_ORDER == LITTLE_ENDIAN;

struct isal_deflater {
	struct isal_zstream stream;
	uint8_t level_buffer[ISAL_DEF_LVL1_DEFAULT];
};

/* Both deflaters return the compressed size, or 0 if the result does not fit in `output`. */
static size_t deflate_with_isal(struct compressor *compressor, const struct slice *input,
				struct slice *output)
{
	if (!compressor->isal)
		compressor->isal = NEW(struct isal_deflater);
	struct isal_zstream *stream = &compressor->isal->stream;

	isal_deflate_stateless_init(stream);
	stream->level = 1;
	stream->level_buf = compressor->isal->level_buffer;
	stream->level_buf_size = sizeof(compressor->isal->level_buffer);
	stream->end_of_stream = 1;
	stream->next_in = input->data;
	stream->avail_in = (uint32_t)input->size;
	stream->next_out = output->data;
	stream->avail_out = (uint32_t)output->size;
	return isal_deflate_stateless(stream) == COMP_OK ? stream->total_out : 0;
}

static void clear_zlib_stream(struct compressor *compressor)
{
	if (compressor->zlib)
		deflateEnd(compressor->zlib);
	free(compressor->zlib);
	compressor->zlib = nullptr;
	compressor->zlib_level = 0;
}

static size_t deflate_with_zlib(struct compressor *compressor, uint8_t level,
				const struct slice *input, struct slice *output)
{
	if (compressor->zlib_level != level) {
		clear_zlib_stream(compressor);
		compressor->zlib = NEW(z_stream);
		compressor->zlib_level = level;
		if (deflateInit2(compressor->zlib, level, Z_DEFLATED, -MAX_WBITS, ZLIB_MEMORY_LEVEL,
				 Z_DEFAULT_STRATEGY) != Z_OK)
			memory_exit_exhausted();
	}
	z_stream *stream = compressor->zlib;

	deflateReset(stream);
	stream->next_in = input->data;
	stream->avail_in = (uInt)input->size;
	stream->next_out = output->data;
	stream->avail_out = (uInt)output->size;
	return deflate(stream, Z_FINISH) == Z_STREAM_END ? stream->total_out : 0;
}

bool compressor_deflate(struct compressor *compressor, struct compress_backoff *backoff,
			uint8_t level, const struct slice *uncompressed, struct slice *compressed)
{
	if (level == 0 || uncompressed->size < MIN_INPUT_SIZE)
		return false;
	if (backoff->skip_count > 0) {
		backoff->skip_count--;
		return false;
	}
	*compressed = slice_allocate(uncompressed->size - uncompressed->size / MIN_SAVING_DIVISOR -
				     sizeof(uint32_t));
	size_t size = level == 1 && CAN_DEFLATE_WITH_ISAL
			      ? deflate_with_isal(compressor, uncompressed, compressed)
			      : deflate_with_zlib(compressor, level, uncompressed, compressed);

	if (size == 0) {
		slice_release(compressed);
		backoff->skip_count = (uint8_t)((1U << backoff->failure_count) - 1);
		if (backoff->failure_count < MAX_BACKOFF_EXPONENT)
			backoff->failure_count++;
		return false;
	}
	backoff->failure_count = 0;
	slice_shrink(compressed, size);
	return true;
}

bool compressor_inflate(const struct slice *compressed, size_t size, struct slice *uncompressed)
{
	struct inflate_state state;

	*uncompressed = slice_allocate(size);
	isal_inflate_init(&state);
	state.next_in = compressed->data;
	state.avail_in = (uint32_t)compressed->size;
	state.next_out = uncompressed->data;
	state.avail_out = (uint32_t)size;
	if (compressed->size > 0 && isal_inflate_stateless(&state) == ISAL_DECOMP_OK &&
	    state.avail_out == 0)
		return true;
	slice_release(uncompressed);
	return false;
}

void compressor_clear(struct compressor *compressor)
{
	clear_zlib_stream(compressor);
	free(compressor->isal);
	compressor->isal = nullptr;
}
