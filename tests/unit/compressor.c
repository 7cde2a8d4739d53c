#define ZLIB_CONST
#include <string.h>
#include <zlib.h>

#include "base/memory.h"
#include "pipe/compressor.h"
#include "support/test.h"

/* Returns random bytes in which only the bits of `mask` vary. */
static struct slice generate_random_bytes(struct random *random, size_t size, uint8_t mask)
{
	struct slice slice = slice_allocate(size);

	random_fill_bytes(random, slice.data, size);
	for (size_t i = 0; i < size; i++)
		slice.data[i] &= mask;
	return slice;
}

static void assert_zlib_inflates(const struct slice *compressed, const struct slice *original)
{
	struct slice inflated = slice_allocate(original->size);
	z_stream stream = { .next_in = compressed->data,
			    .avail_in = (uInt)compressed->size,
			    .next_out = inflated.data,
			    .avail_out = (uInt)inflated.size };

	assert_int_equal(inflateInit2(&stream, -MAX_WBITS), Z_OK);
	assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
	assert_memory_equal(inflated.data, original->data, original->size);
	inflateEnd(&stream);
	slice_release(&inflated);
}

static void each_chunk_is_raw_deflate_and_inflates_to_exact_size(struct random *random)
{
	struct compressor compressor = {};

	for (int chunk_index = 0; chunk_index < 4; chunk_index++) {
		struct slice original =
			generate_random_bytes(random, 1000 + random_get_size(random, 100000), 0x03);
		uint8_t level = (uint8_t)random_get_size(random, COMPRESS_LEVEL_MAX);
		struct slice compressed, decompressed;

		assert_true(compressor_deflate(&compressor, &(struct compress_backoff){}, level,
					       &original, &compressed));
		assert_true(compressed.size < original.size);
		assert_zlib_inflates(&compressed, &original);
		assert_false(compressor_inflate(&compressed, original.size - 1, &decompressed));
		assert_false(compressor_inflate(&compressed, original.size + 1, &decompressed));
		assert_true(compressor_inflate(&compressed, original.size, &decompressed));
		assert_memory_equal(decompressed.data, original.data, original.size);
		slice_release(&decompressed);
		compressed.size /= 2;
		assert_false(compressor_inflate(&compressed, original.size, &decompressed));
		slice_release(&compressed);
		slice_release(&original);
	}
	compressor_clear(&compressor);
}

/* The output buffer fills up here, so a deflater could overrun it. */
static void barely_compressible_data_is_skipped_or_round_trips(struct random *random)
{
	struct compressor compressor = {};
	struct slice original = generate_random_bytes(random, random_get_size(random, 70000), 0xff);
	struct slice compressed;

	memset(original.data, 0, random_get_below(random, original.size / 8 + 1));
	if (compressor_deflate(&compressor, &(struct compress_backoff){},
			       (uint8_t)random_get_between(random, 1, 2), &original, &compressed)) {
		assert_true(compressed.size < original.size);
		assert_zlib_inflates(&compressed, &original);
		slice_release(&compressed);
	}
	slice_release(&original);
	compressor_clear(&compressor);
}

/* ISA-L has a special case for these runs, whose output depends on the byte order. */
TEST(runs_of_0x00_and_0xff_are_standard_deflate)
{
	const size_t sizes[] = { 200, 4096, 65537, 1 << 20 };
	const uint8_t values[] = { 0x00, 0xff };
	struct compressor compressor = {};

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		for (size_t j = 0; j < COUNT_OF(values); j++) {
			struct slice original = slice_allocate(sizes[i]), compressed;

			memset(original.data, values[j], original.size);
			assert_true(compressor_deflate(&compressor, &(struct compress_backoff){},
						       COMPRESS_LEVEL_DEFAULT, &original,
						       &compressed));
			assert_zlib_inflates(&compressed, &original);
			slice_release(&compressed);
			slice_release(&original);
		}
	}
	compressor_clear(&compressor);
}

TEST(compression_backs_off_on_random_data_and_resumes_on_text)
{
	struct random random = { 1 };
	struct compressor compressor = {};
	struct compress_backoff backoff = {};
	struct slice incompressible = generate_random_bytes(&random, 4096, 0xff),
		     compressible = generate_random_bytes(&random, 4096, 0x01);
	struct slice compressed;
	unsigned attempt_count = 0, skip_count = 0;

	for (int i = 0; i < 1000; i++) {
		attempt_count += backoff.skip_count == 0;
		assert_false(
			compressor_deflate(&compressor, &backoff, 1, &incompressible, &compressed));
	}
	assert_in_range(attempt_count, 1, 50);
	while (!compressor_deflate(&compressor, &backoff, 1, &compressible, &compressed))
		assert_in_range(++skip_count, 1, 100);
	slice_release(&compressed);
	slice_release(&incompressible);
	slice_release(&compressible);
	compressor_clear(&compressor);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(each_chunk_is_raw_deflate_and_inflates_to_exact_size, 40),
		SEEDED_TEST(barely_compressible_data_is_skipped_or_round_trips, 300),
		cmocka_unit_test(runs_of_0x00_and_0xff_are_standard_deflate),
		cmocka_unit_test(compression_backs_off_on_random_data_and_resumes_on_text),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
