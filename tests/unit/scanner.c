/* The frame scanner, on streams with banners, corruption and truncation. */
#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "link/scanner.h"
#include "support/test.h"

constexpr size_t FRAME_COUNT = 20;
constexpr size_t MAX_PAYLOAD_SIZE = 150000;
constexpr uint32_t OUTER_TAG = 7;
constexpr uint32_t NESTED_TAG = 8;

struct frame_stream {
	struct slice bytes;
	size_t frame_offsets[FRAME_COUNT + 1];
};

static void write_header(struct writer *writer, struct frame_header header)
{
	header.type = FRAME_DATA;
	header.payload_checksum =
		checksum_update(0, writer->data + writer->size + FRAME_HEADER_SIZE, header.length);
	frame_encode_header(writer, &header);
	writer->size += header.length;
}

/* Each large enough payload starts with a valid frame with another tag, as in nested links. */
static struct frame_stream generate_stream(struct random *random, const char *banner)
{
	struct frame_stream stream = { .bytes = slice_allocate(FRAME_COUNT *
							       (MAX_PAYLOAD_SIZE + 1000)) };
	struct writer writer = writer_create(stream.bytes.data, stream.bytes.size);

	writer_write_bytes(&writer, (const uint8_t *)banner, strlen(banner));
	for (uint32_t i = 0; i < FRAME_COUNT; i++) {
		uint32_t length = (uint32_t)random_get_size(random, MAX_PAYLOAD_SIZE) - 1;
		struct writer payload =
			writer_create(writer.data + writer.size + FRAME_HEADER_SIZE, length);

		random_fill_bytes(random, payload.data, length);
		if (length >= FRAME_HEADER_SIZE)
			write_header(&payload, (struct frame_header){ .tag = NESTED_TAG });
		stream.frame_offsets[i] = writer.size;
		write_header(&writer, (struct frame_header){
					      .tag = OUTER_TAG, .length = length, .sequence = i });
	}
	stream.frame_offsets[FRAME_COUNT] = stream.bytes.size = writer.size;
	return stream;
}

struct scan_summary {
	uint32_t frame_mask; /* bit N is set if frame N was found */
	size_t unframed_bytes;
	bool is_truncated;
};

static void drain_scanner(struct scanner *scanner, struct scan_summary *summary)
{
	enum scan_result result;
	struct frame frame;

	while ((result = scanner_next_frame(scanner, &frame)) != SCAN_INCOMPLETE) {
		if (result == SCAN_FRAME) {
			assert_int_equal(frame.header.tag, OUTER_TAG);
			assert_int_equal(summary->frame_mask >> frame.header.sequence, 0);
			assert_int_equal(checksum_update(0, frame.payload.data, frame.payload.size),
					 frame.header.payload_checksum);
			summary->frame_mask |= 1U << frame.header.sequence;
		}
		summary->unframed_bytes += result == SCAN_UNFRAMED ? frame.payload.size : 0;
		summary->is_truncated |= result == SCAN_TRUNCATED;
		slice_release(&frame.payload);
	}
}

/* Scans `stream` in reads of random size, and releases its bytes. */
static struct scan_summary scan_stream(struct random *random, struct frame_stream *stream)
{
	struct scanner scanner = {};
	struct scan_summary summary = {};

	while (stream->bytes.size > 0) {
		size_t size = random_get_size(random, stream->bytes.size);

		scanner_append_bytes(&scanner, stream->bytes.data, size);
		slice_advance(&stream->bytes, size);
		drain_scanner(&scanner, &summary);
	}
	scanner_set_eof(&scanner);
	drain_scanner(&scanner, &summary);
	assert_null(scanner.buffer.buffer);
	slice_release(&stream->bytes);
	return summary;
}

static uint32_t make_frame_mask(size_t count)
{
	return (1U << count) - 1;
}

static size_t pick_offset_in_frame(struct random *random, const struct frame_stream *stream,
				   size_t frame_index)
{
	return stream->frame_offsets[frame_index] +
	       random_get_size(random, stream->frame_offsets[frame_index + 1] -
					       stream->frame_offsets[frame_index]) -
	       1;
}

static void every_frame_is_found_after_banner(struct random *random)
{
	static const char banner[] = "Welcome\r\n\xf7V\xf7VP";
	struct frame_stream stream = generate_stream(random, banner);
	struct scan_summary summary = scan_stream(random, &stream);

	assert_int_equal(summary.frame_mask, make_frame_mask(FRAME_COUNT));
	assert_int_equal(summary.unframed_bytes, strlen(banner));
}

static void bit_flip_loses_only_affected_frame(struct random *random)
{
	struct frame_stream stream = generate_stream(random, "");
	size_t corrupted_index = random_get_between(random, 1, FRAME_COUNT - 1);
	size_t offset = pick_offset_in_frame(random, &stream, corrupted_index);

	stream.bytes.data[offset] ^= (uint8_t)(1 << random_get_below(random, 8));
	assert_int_equal(scan_stream(random, &stream).frame_mask,
			 make_frame_mask(FRAME_COUNT) & ~(1U << corrupted_index));
}

static void missing_bytes_lose_only_affected_frame(struct random *random)
{
	struct frame_stream stream = generate_stream(random, "");
	size_t corrupted_index = random_get_between(random, 1, FRAME_COUNT - 1);
	/* Removes at least 8 bytes, so that the bytes that follow are unlikely to equal them. */
	size_t start_offset = pick_offset_in_frame(random, &stream, corrupted_index);

	start_offset = MIN(start_offset, stream.frame_offsets[corrupted_index + 1] - 8);
	size_t end_offset = random_get_between(random, start_offset + 8,
					       stream.frame_offsets[corrupted_index + 1]);

	memmove(stream.bytes.data + start_offset, stream.bytes.data + end_offset,
		stream.bytes.size - end_offset);
	stream.bytes.size -= end_offset - start_offset;
	assert_int_equal(scan_stream(random, &stream).frame_mask,
			 make_frame_mask(FRAME_COUNT) & ~(1U << corrupted_index));
}

static void truncated_stream_yields_preceding_frames(struct random *random)
{
	struct frame_stream stream = generate_stream(random, "");
	size_t corrupted_index = random_get_below(random, FRAME_COUNT);

	stream.bytes.size = pick_offset_in_frame(random, &stream, corrupted_index);
	bool has_header =
		stream.bytes.size >= stream.frame_offsets[corrupted_index] + FRAME_HEADER_SIZE;
	struct scan_summary summary = scan_stream(random, &stream);

	assert_int_equal(summary.frame_mask, make_frame_mask(corrupted_index));
	assert_int_equal(summary.is_truncated, has_header);
}

TEST(checksum_work_is_bounded_for_overlapping_large_frames)
{
	struct slice bytes = slice_allocate(FRAME_MAX_DATA_SIZE + 1000 * FRAME_HEADER_SIZE);
	struct writer writer = writer_create(bytes.data, bytes.size);
	struct scanner scanner = {};
	enum scan_result result;
	struct frame frame;
	size_t corrupt_count = 0;

	while (!writer.has_overflowed)
		frame_encode_header(&writer,
				    &(struct frame_header){ .length = FRAME_MAX_DATA_SIZE });
	scanner_append_bytes(&scanner, writer.data, writer.size);
	while ((result = scanner_next_frame(&scanner, &frame)) != SCAN_INCOMPLETE) {
		corrupt_count += result == SCAN_CORRUPT;
		slice_release(&frame.payload);
	}
	assert_in_range(corrupt_count, 2, 20);
	scanner_clear(&scanner);
	slice_release(&bytes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(every_frame_is_found_after_banner, 100),
		SEEDED_TEST(bit_flip_loses_only_affected_frame, 200),
		SEEDED_TEST(missing_bytes_lose_only_affected_frame, 200),
		SEEDED_TEST(truncated_stream_yields_preceding_frames, 200),
		cmocka_unit_test(checksum_work_is_bounded_for_overlapping_large_frames),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
