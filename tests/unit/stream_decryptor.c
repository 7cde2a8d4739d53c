/* The dissector on a capture of a keyed one-way link. */
#include <string.h>

#include "base/memory.h"
#include "support/dissector_fixture.h"
#include "support/encrypted_stream.h"
#include "support/test.h"

constexpr size_t SEGMENT_SIZE = 1400;
constexpr size_t MAX_STREAM_SIZE = 1 << 20;
constexpr size_t DATA_FRAME_COUNT = 8;

static const struct key key = { { 1 } };
static uint8_t buffer[MAX_STREAM_SIZE];

static struct encrypted_stream generate_stream(void)
{
	return encrypted_stream_generate(&(struct random){ 1 }, &key, DATA_FRAME_COUNT, 100 << 10);
}

static void capture_bytes(struct dissector_fixture *fixture, const uint8_t *data, size_t size)
{
	struct tcp_peer peers[2];

	capture_builder_init_connection(&fixture->builder, peers, 1);
	for (size_t offset = 0; offset < size; offset += SEGMENT_SIZE)
		tcp_peer_send_segment(peers, 0, data + offset, MIN(SEGMENT_SIZE, size - offset));
}

TEST(captured_stream_is_decrypted_with_key)
{
	struct encrypted_stream stream = generate_stream();
	struct dissector_fixture fixture;

	dissector_fixture_init(&fixture, &key);
	capture_bytes(&fixture, stream.bytes.data, stream.bytes.size);
	dissector_fixture_finish_output(&fixture);
	assert_string_contains(fixture.output, "HELLO node=node");
	assert_int_equal(fixture.dissector.analysis.counts.frames, stream.frame_count);
	assert_null(strstr(fixture.output, "ENCRYPTED"));
	dissector_fixture_clear(&fixture);
	encrypted_stream_clear(&stream);
}

TEST(capture_without_preface_cannot_be_decrypted)
{
	struct encrypted_stream stream = generate_stream();
	size_t offset = stream.frame_offsets[1];
	struct dissector_fixture fixture;

	dissector_fixture_init(&fixture, &key);
	capture_bytes(&fixture, stream.bytes.data + offset, stream.bytes.size - offset);
	dissector_fixture_finish_output(&fixture);
	assert_string_contains(fixture.output, "last needs_preface");
	assert_int_equal(fixture.dissector.analysis.counts.undecrypted_records,
			 stream.frame_count - 1);
	dissector_fixture_clear(&fixture);
	encrypted_stream_clear(&stream);
}

TEST(plaintext_frame_in_encrypted_stream_is_invalid)
{
	struct encrypted_stream stream = generate_stream();
	struct writer bytes = writer_create(buffer, sizeof(buffer));
	struct reader in = reader_create(stream.bytes.data, stream.bytes.size);
	struct frame_header preface;
	struct dissector_fixture fixture;
	FRAME_FIELDS(reason);

	assert_int_equal(frame_decode_header(&in, &preface), DECODE_OK);
	encrypted_stream_copy_frames(&stream, 0, 2, &bytes);
	frame_encode_reason(&reason, "injected");
	tcp_peer_encode_frame(&bytes, &(struct tcp_peer){ .tag = preface.tag },
			      (struct frame_header){ .type = FRAME_BYE }, &reason);
	dissector_fixture_init(&fixture, &key);
	capture_bytes(&fixture, bytes.data, bytes.size);
	dissector_fixture_finish_output(&fixture);
	assert_string_contains(fixture.output, "BYE offset=0 length=10 invalid");
	assert_null(strstr(fixture.output, "injected"));
	dissector_fixture_clear(&fixture);
	encrypted_stream_clear(&stream);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(captured_stream_is_decrypted_with_key),
		cmocka_unit_test(capture_without_preface_cannot_be_decrypted),
		cmocka_unit_test(plaintext_frame_in_encrypted_stream_is_invalid),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
