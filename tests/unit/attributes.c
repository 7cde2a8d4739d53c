#include <string.h>

#include "group/record.h"
#include "link/frame.h"
#include "support/test.h"

constexpr uint8_t UNKNOWN_TYPE = 0x7f;
constexpr uint8_t UNKNOWN_CRITICAL_TYPE = 0xff;

static const struct file_metadata sample_metadata = {
	.permissions = 0640,
	.modification_time = { .tv_sec = -2, .tv_nsec = 0x01020304 },
};

static void append_zeroes(struct attribute_list *list, uint8_t type, size_t value_size)
{
	uint8_t zeroes[ATTRIBUTE_LIST_MAX_SIZE] = {};

	attribute_list_append(list, type, &(struct writer){ .data = zeroes, .size = value_size });
}

static enum decode_result decode_list(const uint8_t *bytes, size_t size,
				      struct attribute_list *list)
{
	struct reader reader = reader_create(bytes, size);

	attribute_list_decode(&reader, list);
	return reader_get_result(&reader);
}

TEST(file_metadata_has_documented_layout)
{
	static const uint8_t expected[] = { 16,   1,    14,   0x01, 0xa0, 0xff, 0xff, 0xff, 0xff,
					    0xff, 0xff, 0xff, 0xfe, 1,    2,    3,    4 };
	uint8_t buffer[FRAME_MAX_FIELDS_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));
	struct attribute_list list = { .entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };
	struct file_metadata decoded;

	attribute_list_encode(&writer, &list);
	assert_int_equal(writer.size, 0);
	attribute_list_add_file_metadata(&list, &sample_metadata);
	attribute_list_encode(&writer, &list);
	assert_int_equal(writer.size, sizeof(expected));
	assert_memory_equal(buffer, expected, sizeof(expected));

	assert_int_equal(decode_list(expected, sizeof(expected), &list), DECODE_OK);
	assert_true(attribute_list_get_file_metadata(&list, &decoded));
	assert_int_equal(decoded.permissions, 0640);
	assert_true(decoded.modification_time.tv_sec == -2);
	assert_int_equal(decoded.modification_time.tv_nsec, 0x01020304);
}

TEST(mode_bits_outside_0777_are_discarded)
{
	static const uint8_t bytes[17] = { 16, ATTRIBUTE_FILE_METADATA, 14, 0xff, 0xff };
	struct attribute_list list = { .entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };
	struct file_metadata decoded;

	assert_int_equal(decode_list(bytes, sizeof(bytes), &list), DECODE_OK);
	assert_true(attribute_list_get_file_metadata(&list, &decoded));
	assert_int_equal(decoded.permissions, 0777);
}

TEST(malformed_list_is_rejected)
{
	static const uint8_t truncated_list[] = { 3, UNKNOWN_TYPE, 1 };
	static const uint8_t truncated_header[] = { 1, UNKNOWN_TYPE };
	static const uint8_t overrun[] = { 3, UNKNOWN_TYPE, 2, 0, 0 };
	static const uint8_t short_value[16] = { 15, ATTRIBUTE_FILE_METADATA, 13 };
	static const uint8_t one_second[17] = {
		16, ATTRIBUTE_FILE_METADATA, 14, [13] = 0x3b, 0x9a, 0xca, 0x00
	};
	struct attribute_list list = { .entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };

	assert_int_equal(decode_list(truncated_list, sizeof(truncated_list), &list),
			 DECODE_INCOMPLETE);
	assert_int_equal(decode_list(truncated_header, sizeof(truncated_header), &list),
			 DECODE_INVALID);
	assert_int_equal(decode_list(overrun, sizeof(overrun), &list), DECODE_INVALID);
	assert_int_equal(decode_list(short_value, sizeof(short_value), &list), DECODE_INVALID);
	assert_int_equal(decode_list(one_second, sizeof(one_second), &list), DECODE_INVALID);
}

TEST(only_unknown_critical_type_is_unsupported_and_sets_kind_flag)
{
	uint8_t buffer[FRAME_MAX_FIELDS_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));
	struct pipe_info info = { .name = "db",
				  .kind = PIPE_LINES,
				  .attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };
	struct codec_strings strings;

	append_zeroes(&info.attributes, UNKNOWN_TYPE, 3);
	assert_int_equal(attribute_list_find_unsupported(&info.attributes), 0);
	codec_encode_info(&writer, &info);
	assert_int_equal(buffer[ID_SIZE], PIPE_LINES);

	append_zeroes(&info.attributes, UNKNOWN_CRITICAL_TYPE, 0);
	writer = writer_create(buffer, sizeof(buffer));
	codec_encode_info(&writer, &info);
	assert_int_equal(buffer[ID_SIZE], 0x80 | PIPE_LINES);
	struct reader reader = reader_create(buffer, writer.size);

	assert_int_equal(codec_decode_info(&reader, &info, &strings), DECODE_OK);
	assert_int_equal(info.kind, PIPE_LINES);
	assert_int_equal(attribute_list_find_unsupported(&info.attributes), UNKNOWN_CRITICAL_TYPE);
}

TEST(largest_offer_fits_record_and_preserves_unknown_attributes)
{
	char name[MAX_NAME_LENGTH + 1] = {}, reason[MAX_RECORD_REASON_LENGTH + 1] = {};
	uint8_t buffer[MAX_RECORD_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));
	struct record decoded, record = {
		.type = RECORD_OFFER,
		.offer = { .info = { .name = name,
				     .origin.name = name,
				     .destination_id.bytes = { 1 } },
			   .reason = reason },
	};
	struct attribute_list *list = &record.offer.info.attributes;
	struct codec_strings strings;

	list->entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	memset(name, 'n', MAX_NAME_LENGTH);
	memset(reason, 'r', MAX_RECORD_REASON_LENGTH);
	attribute_list_add_file_metadata(list, &sample_metadata);
	append_zeroes(list, UNKNOWN_TYPE, ATTRIBUTE_LIST_MAX_SIZE - list->size - 2);
	assert_int_equal(list->size, ATTRIBUTE_LIST_MAX_SIZE);
	record_encode(&writer, &record);
	assert_false(writer.has_overflowed);
	struct reader reader = reader_create(buffer, writer.size);

	assert_int_equal(record_decode(&reader, &decoded, &strings), DECODE_OK);
	assert_string_equal(decoded.offer.reason, reason);
	assert_int_equal(decoded.offer.info.attributes.size, list->size);
	assert_memory_equal(decoded.offer.info.attributes.entries, list->entries, list->size);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(file_metadata_has_documented_layout),
		cmocka_unit_test(mode_bits_outside_0777_are_discarded),
		cmocka_unit_test(malformed_list_is_rejected),
		cmocka_unit_test(only_unknown_critical_type_is_unsupported_and_sets_kind_flag),
		cmocka_unit_test(largest_offer_fits_record_and_preserves_unknown_attributes),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
