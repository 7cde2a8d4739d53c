/* The frame codecs: layout, round trips and limits. */
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "link/frame.h"
#include "pipe/compressor.h"
#include "support/test.h"

static const struct frame_header sample_header = {
	.type = FRAME_DATA,
	.flags = FRAME_MESSAGES,
	.tag = 0x01020304,
	.length = 0x050607,
	.sequence = 0x08090a0b,
	.pipe_number = 0x8c0d0e0f,
	.offset = 0x1011121314151617,
	.payload_checksum = 0x18191a1b,
};

static enum decode_result decode_header(const uint8_t *encoded, size_t size)
{
	struct reader reader = reader_create(encoded, size);

	return frame_decode_header(&reader, &(struct frame_header){});
}

TEST(header_has_documented_layout)
{
	uint8_t encoded[FRAME_HEADER_SIZE];
	struct writer writer = writer_create(encoded, sizeof(encoded));

	frame_encode_header(&writer, &sample_header);
	assert_int_equal(writer.size, FRAME_HEADER_SIZE);
	assert_memory_equal(encoded,
			    "\xf7VP\x22\x01\x02\x03\x04\x02\x05\x06\x07\x08\x09\x0a\x0b"
			    "\x8c\x0d\x0e\x0f\x10\x11\x12\x13\x14\x15\x16\x17\x18\x19\x1a\x1b",
			    32);
	assert_int_equal(decode_header(encoded, sizeof(encoded)), DECODE_OK);
}

TEST(truncated_header_is_incomplete_and_bit_flip_is_invalid)
{
	uint8_t encoded[FRAME_HEADER_SIZE];
	struct writer writer = writer_create(encoded, sizeof(encoded));

	frame_encode_header(&writer, &sample_header);
	for (size_t size = 0; size < sizeof(encoded); size++)
		assert_int_equal(decode_header(encoded, size), DECODE_INCOMPLETE);
	for (size_t bit = 0; bit < 8 * sizeof(encoded); bit++) {
		encoded[bit / 8] ^= (uint8_t)(1 << bit % 8);
		assert_int_equal(decode_header(encoded, sizeof(encoded)), DECODE_INVALID);
		encoded[bit / 8] ^= (uint8_t)(1 << bit % 8);
	}
}

TEST(length_over_limit_is_invalid_despite_valid_checksum)
{
	uint8_t encoded[FRAME_HEADER_SIZE];
	struct writer writer = writer_create(encoded, sizeof(encoded));

	frame_encode_header(&writer,
			    &(struct frame_header){ .length = FRAME_MAX_PAYLOAD_SIZE + 1 });
	assert_int_equal(decode_header(encoded, sizeof(encoded)), DECODE_INVALID);
}

TEST(hello_round_trips_and_is_incomplete_if_truncated)
{
	struct hello sent = {
		.node = { .id = { { 1 } }, .name = "node" },
		.role = ROLE_RELAY,
		.allows_compression = true,
		.window_bytes = 2,
		.window_messages = 3,
		.timeout_ns = MILLISECOND + 1,
		.link_id = { { 5 } },
		.resume_timeout_ns = NEVER,
		.generation = 6,
		.received_frame_count = 7,
		.proof = { { 8 } },
		.forwarding = { 9, "pg/web*" },
	};
	uint8_t encoded[FRAME_MAX_FIELDS_SIZE];
	struct writer writer = writer_create(encoded, sizeof(encoded));
	struct codec_strings strings;
	struct hello decoded;

	frame_encode_hello(&writer, &sent);
	for (size_t size = 0; size <= writer.size; size++) {
		struct reader reader = reader_create(encoded, size);

		assert_int_equal(frame_decode_hello(&reader, &decoded, &strings),
				 size < writer.size ? DECODE_INCOMPLETE : DECODE_OK);
	}
	assert_string_equal(decoded.node.name, "node");
	assert_true(id_is_equal(&decoded.node.id, &sent.node.id) &&
		    id_is_equal(&decoded.link_id, &sent.link_id));
	assert_true(decoded.role == ROLE_RELAY && decoded.allows_compression && !decoded.has_proof);
	assert_true(decoded.window_bytes == 2 && decoded.window_messages == 3);
	assert_true(decoded.generation == 6 && decoded.received_frame_count == 7 &&
		    decoded.proof.bytes[0] == 8);
	assert_int_equal(decoded.timeout_ns, 2 * MILLISECOND);
	assert_int_equal(decoded.resume_timeout_ns, NEVER);
	assert_int_equal(decoded.forwarding.operand_checksum, 9);
	assert_true(forwarding_matches_name(&decoded.forwarding, "pg"));
	assert_true(forwarding_matches_name(&decoded.forwarding, "web1"));
	assert_false(forwarding_matches_name(&decoded.forwarding, "pg1"));
}

TEST(longest_strings_fit_frame_and_longer_ones_are_truncated)
{
	char text[2 * MAX_REASON_LENGTH] = "";
	uint8_t encoded[FRAME_MAX_FIELDS_SIZE];
	struct writer writer = writer_create(encoded, sizeof(encoded));
	struct codec_strings strings;
	struct response decoded;

	memset(text, 'x', sizeof(text) - 1);
	codec_encode_response(&writer, &(struct response){ .kind = RESPONSE_FAILED,
							   .subscriber.name = text,
							   .status = STATUS_NONE,
							   .reason = text });
	assert_false(writer.has_overflowed);
	struct reader reader = reader_create(encoded, writer.size);

	assert_int_equal(codec_decode_response(&reader, &decoded, &strings), DECODE_OK);
	assert_int_equal(strlen(decoded.reason), MAX_REASON_LENGTH);
	assert_int_equal(strlen(decoded.subscriber.name), MAX_NAME_LENGTH);
	assert_int_equal(decoded.status, STATUS_NONE);
}

/* Decodes a DATA frame whose fields describe `declared`, and whose data is `body`. */
static enum decode_result decode_data(uint8_t flags, const struct chunk *declared,
				      uint64_t first_message_index, const struct slice *body)
{
	struct frame frame = { { .type = FRAME_DATA, .flags = flags },
			       slice_allocate(FRAME_MAX_FIELDS_SIZE + body->size) };
	struct writer writer = writer_create(frame.payload.data, frame.payload.size);
	struct extent position;
	struct chunk chunk;

	frame_encode_data_fields(&writer, flags, declared, first_message_index);
	writer_write_bytes(&writer, body->data, body->size);
	slice_shrink(&frame.payload, writer.size);
	enum decode_result result = frame_decode_data(&frame, &chunk, &position);

	if (result == DECODE_OK) {
		assert_int_equal(chunk.slice.size, declared->slice.size);
		assert_memory_equal(chunk.slice.data, declared->slice.data, declared->slice.size);
		assert_int_equal(chunk.message_count, declared->message_count);
		assert_int_equal(position.messages, first_message_index);
		slice_release(&chunk.slice);
	}
	slice_release(&frame.payload);
	return result;
}

TEST(data_with_inconsistent_type_and_count_is_invalid)
{
	struct slice body = slice_copy((const uint8_t *)"a\nb\n", 4);
	const struct chunk valid = { body, 2, .type = CHUNK_COMPLETE };
	const struct chunk invalid[] = {
		{ body, 0, .type = CHUNK_COMPLETE }, { body, 5, .type = CHUNK_COMPLETE },
		{ body, 1, .type = CHUNK_FIRST },    { body, 2, .type = CHUNK_LAST },
		{ body, 1, .type = CHUNK_GAP },      { body, 1, .type = CHUNK_GAP + 1 },
	};

	assert_int_equal(decode_data(FRAME_MESSAGES, &valid, 9, &body), DECODE_OK);
	assert_int_equal(decode_data(FRAME_MESSAGES, &valid, UINT64_MAX, &body), DECODE_INVALID);
	for (size_t i = 0; i < COUNT_OF(invalid); i++)
		assert_int_equal(decode_data(FRAME_MESSAGES, &invalid[i], 0, &body),
				 DECODE_INVALID);
	slice_release(&body);
}

TEST(inflated_size_over_limit_is_invalid)
{
	for (size_t excess_bytes = 0; excess_bytes <= 1; excess_bytes++) {
		struct chunk chunk = { .slice =
					       slice_allocate(FRAME_MAX_DATA_SIZE + excess_bytes) };
		struct compressor compressor = {};
		struct slice compressed;

		memset(chunk.slice.data, 'z', chunk.slice.size);
		assert_true(compressor_deflate(&compressor, &(struct compress_backoff){}, 1,
					       &chunk.slice, &compressed));
		assert_int_equal(decode_data(FRAME_DEFLATED, &chunk, 0, &compressed),
				 excess_bytes ? DECODE_INVALID : DECODE_OK);
		slice_release(&compressed);
		slice_release(&chunk.slice);
		compressor_clear(&compressor);
	}
}

static enum decode_result round_trip_credit(struct credit sent, struct credit *received)
{
	FRAME_FIELDS(fields);

	frame_encode_credit(&fields, &sent);
	struct reader reader = reader_create(fields.data, fields.size);

	return frame_decode_credit(&reader, received);
}

TEST(credit_durable_count_is_optional_and_at_most_consumed_count)
{
	struct credit sent = { .consumed_message_count = 7, .durable_message_count = 7 }, received;

	assert_int_equal(round_trip_credit(sent, &received), DECODE_OK);
	assert_false(received.reports_durability);
	assert_int_equal(received.durable_message_count, 0);
	sent.reports_durability = true;
	assert_int_equal(round_trip_credit(sent, &received), DECODE_OK);
	assert_true(received.reports_durability);
	assert_int_equal(received.durable_message_count, 7);
	sent.durable_message_count++;
	assert_int_equal(round_trip_credit(sent, &received), DECODE_INVALID);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(header_has_documented_layout),
		cmocka_unit_test(truncated_header_is_incomplete_and_bit_flip_is_invalid),
		cmocka_unit_test(length_over_limit_is_invalid_despite_valid_checksum),
		cmocka_unit_test(hello_round_trips_and_is_incomplete_if_truncated),
		cmocka_unit_test(longest_strings_fit_frame_and_longer_ones_are_truncated),
		cmocka_unit_test(data_with_inconsistent_type_and_count_is_invalid),
		cmocka_unit_test(inflated_size_over_limit_is_invalid),
		cmocka_unit_test(credit_durable_count_is_optional_and_at_most_consumed_count),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
