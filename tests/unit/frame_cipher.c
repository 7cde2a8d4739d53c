/* Encrypted one-way streams: a reader gets a prefix of what was sent, and detects any change. */
#include "link/frame_cipher.h"

#include <string.h>

#include "base/memory.h"
#include "support/encrypted_stream.h"
#include "support/test.h"

constexpr size_t MAX_STREAM_SIZE = 4 << 20;
constexpr size_t NON_DATA_FRAME_COUNT = 3;

static const struct key key = { { 1, 2, 3 } };

static struct writer create_empty_buffer(void)
{
	static uint8_t buffer[MAX_STREAM_SIZE];

	return writer_create(buffer, sizeof(buffer));
}

static struct writer copy_stream(const struct encrypted_stream *stream)
{
	struct writer bytes = create_empty_buffer();

	encrypted_stream_copy_frames(stream, 0, stream->frame_count, &bytes);
	return bytes;
}

/* `first_changed` is the index of the first frame that differs: no later frame may be delivered. */
static void assert_refused(const struct encrypted_stream *stream, const struct writer *bytes,
			   size_t read_size, size_t first_changed)
{
	struct stream_read_result result = encrypted_stream_read(stream, bytes, read_size);

	assert_false(bytes->has_overflowed);
	assert_false(result.is_complete);
	assert_false(result.has_wrong_frame);
	assert_int_equal(result.data_frame_count, MAX(first_changed, 2) - 2);
}

static void assert_accepted(const struct encrypted_stream *stream, size_t read_size)
{
	struct writer bytes = copy_stream(stream);
	struct stream_read_result result = encrypted_stream_read(stream, &bytes, read_size);

	assert_true(result.is_complete);
	assert_false(result.has_wrong_frame);
	assert_int_equal(result.data_frame_count, stream->frame_count - NON_DATA_FRAME_COUNT);
}

static size_t find_frame_index(const struct encrypted_stream *stream, size_t offset)
{
	size_t index = 0;

	while (stream->frame_offsets[index + 1] <= offset)
		index++;
	return index;
}

static void unmodified_stream_is_accepted_at_any_read_size(struct random *random)
{
	size_t max_payload_size = random_get_size(random, FRAME_MAX_DATA_SIZE);
	struct encrypted_stream stream = encrypted_stream_generate(
		random, &key, random_get_below(random, 4), max_payload_size);

	assert_accepted(&stream, random_get_size(random, stream.bytes.size));
	encrypted_stream_clear(&stream);
}

TEST(truncation_at_every_offset_is_refused)
{
	struct encrypted_stream stream =
		encrypted_stream_generate(&(struct random){ 1 }, &key, 3, 100);
	struct writer bytes = copy_stream(&stream);

	while (bytes.size-- > 0)
		assert_refused(&stream, &bytes, SIZE_MAX, find_frame_index(&stream, bytes.size));
	encrypted_stream_clear(&stream);
}

TEST(any_bit_flip_is_refused_even_with_recomputed_checksums)
{
	struct encrypted_stream stream =
		encrypted_stream_generate(&(struct random){ 1 }, &key, 2, 40);

	for (size_t bit = 0; bit < 8 * stream.bytes.size; bit++) {
		struct writer bytes = copy_stream(&stream);
		size_t first_changed = find_frame_index(&stream, bit / 8);

		bytes.data[bit / 8] ^= (uint8_t)(1U << bit % 8);
		assert_refused(&stream, &bytes, SIZE_MAX, first_changed);
		encrypted_stream_repair_checksums(&bytes);
		/* The repair undoes a change to a checksum. */
		if (memcmp(bytes.data, stream.bytes.data, bytes.size) != 0)
			assert_refused(&stream, &bytes, SIZE_MAX, first_changed);
	}
	encrypted_stream_clear(&stream);
}

/* Overwrites the number of the record that starts at `offset`. */
static void set_record_number(struct writer *bytes, size_t offset, uint64_t number)
{
	struct reader reader = reader_create(bytes->data + offset, FRAME_HEADER_SIZE);
	struct writer writer = writer_create(bytes->data + offset, FRAME_HEADER_SIZE);
	struct frame_header header;

	assert_int_equal(frame_decode_header(&reader, &header), DECODE_OK);
	header.offset = number;
	frame_encode_header(&writer, &header);
}

/* The substituted record is an earlier or a later one, or any record of another stream. */
static void out_of_order_record_is_refused_even_if_renumbered(struct random *random)
{
	size_t data_frame_count = random_get_between(random, 1, 8);
	struct encrypted_stream stream =
		encrypted_stream_generate(random, &key, data_frame_count, 4096);
	struct encrypted_stream other =
		encrypted_stream_generate(random, &key, data_frame_count, 4096);
	size_t index = random_get_between(random, 1, stream.frame_count - 1);
	size_t source_index = random_get_between(random, 1, stream.frame_count - 1);
	const struct encrypted_stream *source =
		source_index == index || random_get_bool(random, 0.3) ? &other : &stream;
	struct writer bytes = create_empty_buffer();

	encrypted_stream_copy_frames(&stream, 0, index, &bytes);
	encrypted_stream_copy_frames(source, source_index, source->frame_count, &bytes);
	if (random_get_bool(random, 0.5))
		set_record_number(&bytes, stream.frame_offsets[index], index - 1);
	assert_refused(&stream, &bytes, random_get_size(random, bytes.size), index);
	encrypted_stream_clear(&other);
	encrypted_stream_clear(&stream);
}

static void bytes_inserted_between_records_are_refused(struct random *random)
{
	struct encrypted_stream stream = encrypted_stream_generate(random, &key, 3, 4096);
	size_t index = random_get_between(random, 1, stream.frame_count - 1);
	struct writer bytes = create_empty_buffer();
	uint8_t inserted[100];

	random_fill_bytes(random, inserted, sizeof(inserted));
	encrypted_stream_copy_frames(&stream, 0, index, &bytes);
	writer_write_bytes(&bytes, inserted, random_get_size(random, sizeof(inserted)));
	encrypted_stream_copy_frames(&stream, index, stream.frame_count, &bytes);
	assert_refused(&stream, &bytes, random_get_size(random, bytes.size), index);
	encrypted_stream_clear(&stream);
}

TEST(wrong_key_is_refused)
{
	struct encrypted_stream stream =
		encrypted_stream_generate(&(struct random){ 1 }, &key, 1, 100);
	struct writer bytes = copy_stream(&stream);

	stream.key.bytes[KEY_SIZE - 1] ^= 1;
	assert_refused(&stream, &bytes, SIZE_MAX, 0);
	encrypted_stream_clear(&stream);
}

/* The golden stream is too short to change keys, so this follows vpipe-wire(5) step by step. */
TEST(record_1024_is_encrypted_with_the_key_of_epoch_1)
{
	struct encrypted_stream stream =
		encrypted_stream_generate(&(struct random){ 1 }, &key, 2100, 8);
	size_t index = 1 + 1024;
	const struct slice *expected = &stream.frames[index].payload;
	const uint8_t *record = stream.bytes.data + stream.frame_offsets[index];
	struct key stream_key = key_derive(&key, "vpipe stream", stream.bytes.data,
					   (uint32_t)stream.frame_offsets[1]);
	struct aead_message message = { .nonce = (const uint8_t[AEAD_NONCE_SIZE]){ [10] = 4 },
					.aad = record,
					.aad_size = 28,
					.body = record + FRAME_HEADER_SIZE,
					.body_size = 18 + expected->size };
	uint8_t plaintext[18 + 8];
	struct aead aead;

	aead_init(&aead, &stream_key, "vpipe stream records", (const uint8_t[8]){ [7] = 1 }, 8);
	assert_true(aead_decrypt(&aead, &message, plaintext, message.body + message.body_size));
	assert_int_equal(plaintext[0], FRAME_DATA);
	assert_memory_equal(plaintext + 18, expected->data, expected->size);
	assert_accepted(&stream, SIZE_MAX);
	aead_clear(&aead);
	encrypted_stream_clear(&stream);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(unmodified_stream_is_accepted_at_any_read_size, 200),
		cmocka_unit_test(truncation_at_every_offset_is_refused),
		cmocka_unit_test(any_bit_flip_is_refused_even_with_recomputed_checksums),
		SEEDED_TEST(out_of_order_record_is_refused_even_if_renumbered, 1000),
		SEEDED_TEST(bytes_inserted_between_records_are_refused, 300),
		cmocka_unit_test(wrong_key_is_refused),
		cmocka_unit_test(record_1024_is_encrypted_with_the_key_of_epoch_1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
