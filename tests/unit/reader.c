#include "base/reader.h"
#include "base/checksum.h"
#include "base/writer.h"
#include "support/test.h"

static struct reader create_text_reader(const char *text, size_t size)
{
	return reader_create((const uint8_t *)text, size);
}

TEST(numbers_are_big_endian)
{
	uint8_t buffer[15];
	struct writer writer = writer_create(buffer, sizeof(buffer));
	struct reader reader = reader_create(buffer, sizeof(buffer));

	writer_write_u8(&writer, 0x01);
	writer_write_u16(&writer, 0x0203);
	writer_write_u32(&writer, 0x04050607);
	writer_write_u64(&writer, 0xf8090a0b0c0d0e0f);
	assert_false(writer.has_overflowed);
	assert_memory_equal(buffer, "\1\2\3\4\5\6\7\xf8\x09\x0a\x0b\x0c\x0d\x0e\x0f", 15);
	assert_int_equal(reader_read_u8(&reader), 0x01);
	assert_int_equal(reader_read_u16(&reader), 0x0203);
	assert_int_equal(reader_read_u32(&reader), 0x04050607);
	assert_int_equal(reader_read_u64(&reader), 0xf8090a0b0c0d0e0f);
	assert_int_equal(reader_get_result(&reader), DECODE_OK);
}

TEST(first_error_is_latched_and_later_reads_return_zero)
{
	struct reader reader = create_text_reader("abc", 3);

	assert_int_equal(reader_read_u32(&reader), 0);
	assert_int_equal(reader_read_u8(&reader), 0);
	reader_require(&reader, false);
	assert_int_equal(reader_get_result(&reader), DECODE_INCOMPLETE);

	reader = create_text_reader("abc", 3);
	reader_require(&reader, false);
	assert_null(reader_consume_bytes(&reader, SIZE_MAX));
	assert_int_equal(reader_get_result(&reader), DECODE_INVALID);
}

TEST(body_reader_ends_with_its_body)
{
	struct reader reader = create_text_reader("\0\2abc", 5);
	struct reader body = reader_read_body(&reader, sizeof(uint16_t), 2);

	assert_int_equal(reader_read_u8(&body), 'a');
	assert_int_equal(reader_read_u16(&body), 0);
	assert_int_equal(reader_get_result(&body), DECODE_INCOMPLETE);
	assert_int_equal(reader_read_u8(&reader), 'c');
	assert_int_equal(reader_get_result(&reader), DECODE_OK);
}

TEST(truncated_body_is_incomplete_unless_its_length_is_invalid)
{
	for (size_t max_size = 2; max_size <= 3; max_size++) {
		struct reader reader = create_text_reader("\3ab", 3);
		struct reader body = reader_read_body(&reader, sizeof(uint8_t), max_size);
		enum decode_result expected = max_size < 3 ? DECODE_INVALID : DECODE_INCOMPLETE;

		assert_int_equal(reader_get_result(&reader), expected);
		assert_int_equal(reader_get_result(&body), expected);
		assert_int_equal(body.remaining_bytes, 0);
	}
}

static enum decode_result read_short_text(const char *encoded, size_t size)
{
	struct reader reader = create_text_reader(encoded, size);
	char text[4];

	reader_read_text(&reader, text, sizeof(text));
	return reader_get_result(&reader);
}

TEST(text_must_fit_buffer_and_contain_no_nul)
{
	assert_int_equal(read_short_text("\0\3xyz", 5), DECODE_OK);
	assert_int_equal(read_short_text("\0\3xy", 4), DECODE_INCOMPLETE);
	assert_int_equal(read_short_text("\0\4wxyz", 6), DECODE_INVALID);
	assert_int_equal(read_short_text("\0\3x\0z", 5), DECODE_INVALID);
}

TEST(bounded_byte_above_maximum_is_invalid_and_reads_as_zero)
{
	struct reader reader = create_text_reader("\3\4", 2);

	assert_int_equal(reader_read_bounded_u8(&reader, 3), 3);
	assert_int_equal(reader_get_result(&reader), DECODE_OK);
	assert_int_equal(reader_read_bounded_u8(&reader, 3), 0);
	assert_int_equal(reader_get_result(&reader), DECODE_INVALID);
}

TEST(writer_never_overruns_buffer)
{
	uint8_t buffer[4] = {};
	struct writer writer = writer_create(buffer, 3);

	writer_write_u32(&writer, UINT32_MAX);
	assert_true(writer.has_overflowed);
	assert_int_equal(buffer[3], 0);
}

TEST(checksum_is_incremental_crc32c)
{
	const uint8_t digits[] = "123456789";

	for (size_t split_offset = 0; split_offset <= 9; split_offset++)
		assert_int_equal(checksum_update(checksum_update(0, digits, split_offset),
						 digits + split_offset, 9 - split_offset),
				 0xe3069283);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_are_big_endian),
		cmocka_unit_test(first_error_is_latched_and_later_reads_return_zero),
		cmocka_unit_test(body_reader_ends_with_its_body),
		cmocka_unit_test(truncated_body_is_incomplete_unless_its_length_is_invalid),
		cmocka_unit_test(text_must_fit_buffer_and_contain_no_nul),
		cmocka_unit_test(bounded_byte_above_maximum_is_invalid_and_reads_as_zero),
		cmocka_unit_test(writer_never_overruns_buffer),
		cmocka_unit_test(checksum_is_incremental_crc32c),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
