/* TCP reassembly, IP reassembly and range_set, each compared with a simple model. */
#include "base/memory.h"
#include "base/units.h"
#include "dump/ip_reassembly.h"
#include "dump/range_set.h"
#include "dump/tcp_reassembly.h"
#include "support/test.h"

constexpr size_t STREAM_SIZE = 20000;
constexpr size_t MAX_SEGMENT_COUNT = 2 * STREAM_SIZE;

struct stream_segment {
	size_t offset, size;
};

struct reassembly_fixture {
	struct tcp_reassembly reassembly;
	struct budget budget;
	uint8_t sent[STREAM_SIZE];
	size_t delivered_bytes, missing_bytes;
};

static void check_delivery(struct tcp_reassembly *reassembly, struct captured_bytes bytes)
{
	struct reassembly_fixture *fixture =
		CONTAINER_OF(reassembly, struct reassembly_fixture, reassembly);

	assert_true(fixture->delivered_bytes + captured_bytes_get_length(&bytes) <= STREAM_SIZE);
	if (bytes.size > 0)
		assert_memory_equal(bytes.data, fixture->sent + fixture->delivered_bytes,
				    bytes.size);
	fixture->delivered_bytes += captured_bytes_get_length(&bytes);
	fixture->missing_bytes += bytes.missing_size;
}

/* The sequence numbers wrap around in the middle of the stream. */
static void init_fixture(struct reassembly_fixture *fixture, struct random *random,
			 uint64_t max_memory_bytes)
{
	*fixture = (struct reassembly_fixture){ .reassembly = { .deliver_bytes = check_delivery,
								.budget = &fixture->budget },
						.budget.max_bytes = max_memory_bytes };
	random_fill_bytes(random, fixture->sent, STREAM_SIZE);
	tcp_reassembly_set_first_sequence(&fixture->reassembly, UINT32_MAX - STREAM_SIZE / 2);
}

static void add_segment(struct reassembly_fixture *fixture, size_t offset, size_t size)
{
	tcp_reassembly_add_segment(&fixture->reassembly,
				   fixture->reassembly.first_sequence + (uint32_t)offset,
				   (struct captured_bytes){ fixture->sent + offset, size, 0 });
}

/* Splits `total_bytes` twice into random multiples of `alignment`, and shuffles the segments. */
static size_t split_and_shuffle(struct random *random, struct stream_segment *segments,
				size_t total_bytes, size_t alignment)
{
	size_t count = 0;

	for (int round = 0; round < 2; round++) {
		for (size_t offset = 0; offset < total_bytes; offset += segments[count++].size) {
			size_t size = alignment * random_get_size(random, 1500 / alignment);

			segments[count] =
				(struct stream_segment){ offset, MIN(size, total_bytes - offset) };
		}
	}
	for (size_t i = count; i > 1; i--) {
		size_t other_index = random_get_below(random, i);
		struct stream_segment swapped = segments[i - 1];

		segments[i - 1] = segments[other_index];
		segments[other_index] = swapped;
	}
	return count;
}

static void deliver_shuffled(struct reassembly_fixture *fixture, struct random *random,
			     uint64_t max_memory_bytes)
{
	static struct stream_segment segments[MAX_SEGMENT_COUNT];
	size_t count = split_and_shuffle(random, segments, STREAM_SIZE, 1);

	init_fixture(fixture, random, max_memory_bytes);
	for (size_t i = 0; i < count; i++) {
		add_segment(fixture, segments[i].offset, segments[i].size);
		assert_true(fixture->budget.used_bytes <= max_memory_bytes);
	}
	assert_int_equal(fixture->delivered_bytes, STREAM_SIZE);
	assert_int_equal(fixture->budget.used_bytes, 0);
}

static void reordered_segments_deliver_each_byte_once(struct random *random)
{
	struct reassembly_fixture fixture;

	deliver_shuffled(&fixture, random, 16 * MIB);
	assert_int_equal(fixture.missing_bytes, 0);
}

static void low_memory_drops_bytes_but_preserves_offsets(struct random *random)
{
	struct reassembly_fixture fixture;

	deliver_shuffled(&fixture, random, 4 * KIB);
	assert_true(fixture.missing_bytes > 0 && fixture.reassembly.hole_count > 0);
}

TEST(acknowledged_gap_is_skipped_only_after_timeout)
{
	struct reassembly_fixture fixture;

	init_fixture(&fixture, &(struct random){ 1 }, MIB);
	uint32_t first_sequence = fixture.reassembly.first_sequence;

	add_segment(&fixture, 0, 100);
	add_segment(&fixture, 200, 100);
	tcp_reassembly_handle_ack(&fixture.reassembly, first_sequence + 100, SECOND);
	tcp_reassembly_handle_ack(&fixture.reassembly, first_sequence + 100, 9 * SECOND);
	tcp_reassembly_handle_ack(&fixture.reassembly, first_sequence + 300, 10 * SECOND);
	assert_int_equal(fixture.delivered_bytes, 100);
	tcp_reassembly_handle_ack(&fixture.reassembly, first_sequence + 300, 11 * SECOND);
	assert_int_equal(fixture.delivered_bytes, 300);
	assert_int_equal(fixture.missing_bytes, 100);
}

static struct ip_packet create_fragment(const uint8_t *payload, size_t total_bytes,
					struct stream_segment segment, uint32_t id)
{
	return (struct ip_packet){ .protocol = IPPROTO_UDP,
				   .is_fragment = true,
				   .has_more_fragments =
					   segment.offset + segment.size < total_bytes,
				   .id = id,
				   .fragment_offset = (uint32_t)segment.offset,
				   .payload = { payload + segment.offset, segment.size, 0 } };
}

static void reordered_fragments_reassemble_packet(struct random *random)
{
	static struct stream_segment segments[MAX_SEGMENT_COUNT];
	size_t total_bytes = random_get_between(random, 2000, STREAM_SIZE);
	size_t count = split_and_shuffle(random, segments, total_bytes, 8), complete_count = 0;
	uint8_t payload[STREAM_SIZE];
	struct ip_reassembly fragments;

	random_fill_bytes(random, payload, total_bytes);
	ip_reassembly_init(&fragments);
	for (size_t i = 0; i < count; i++) {
		struct ip_packet packet = create_fragment(payload, total_bytes, segments[i], 7);

		if (!ip_reassembly_add_fragment(&fragments, &packet, 0))
			continue;
		complete_count++;
		assert_int_equal(packet.payload.size, total_bytes);
		assert_memory_equal(packet.payload.data, payload, total_bytes);
	}
	assert_true(complete_count > 0);
	ip_reassembly_clear(&fragments);
}

TEST(fragments_are_bounded_in_count_and_age)
{
	static const uint8_t payload[16];
	struct ip_reassembly fragments;
	struct ip_packet packet;

	ip_reassembly_init(&fragments);
	for (uint32_t id = 0; id < 1000; id++) {
		packet = create_fragment(payload, 16, (struct stream_segment){ 0, 8 }, id);
		assert_false(ip_reassembly_add_fragment(&fragments, &packet, 0));
	}
	assert_int_equal(fragments.dropped_count, 1000 - MAX_PARTIAL_PACKETS);
	packet = create_fragment(payload, 16, (struct stream_segment){ 8, 8 }, 999);
	assert_true(ip_reassembly_add_fragment(&fragments, &packet, SECOND));
	packet = create_fragment(payload, 16, (struct stream_segment){ 8, 8 }, 998);
	assert_false(ip_reassembly_add_fragment(&fragments, &packet, MINUTE));
	ip_reassembly_clear(&fragments);
}

static void range_set_matches_bitmap_model(struct random *random)
{
	constexpr size_t BITMAP_SIZE = 2000;
	struct budget budget = { .max_bytes = MIB };
	struct range_set ranges = {};
	bool is_present[BITMAP_SIZE + 1] = {};
	uint64_t total_bytes = 0;

	for (int i = 0; i < 300; i++) {
		size_t start_offset = random_get_below(random, BITMAP_SIZE - 50),
		       end_offset = start_offset + random_get_size(random, 50);
		size_t query_offset = random_get_below(random, BITMAP_SIZE),
		       contiguous_end = query_offset;

		range_set_add_range(&ranges, (struct byte_range){ start_offset, end_offset },
				    &budget);
		for (; start_offset < end_offset; is_present[start_offset++] = true)
			total_bytes += !is_present[start_offset];
		while (is_present[contiguous_end])
			contiguous_end++;
		assert_int_equal(ranges.total_bytes, total_bytes);
		assert_int_equal(range_set_get_contiguous_end(&ranges, query_offset),
				 contiguous_end);
	}
	range_set_clear(&ranges, &budget);
	assert_int_equal(budget.used_bytes, 0);
}

TEST(sparse_range_set_stays_within_budget_and_never_overreports)
{
	struct budget budget = { .max_bytes = 4 * KIB };
	struct range_set ranges = {};

	for (uint64_t i = 0; i < 100000; i++)
		range_set_add_range(&ranges, (struct byte_range){ 2 * i, 2 * i + 1 }, &budget);
	assert_int_equal(ranges.total_bytes, 100000);
	assert_true(range_set_get_contiguous_end(&ranges, 0) <= 1);
	assert_true(budget.used_bytes <= budget.max_bytes);
	range_set_clear(&ranges, &budget);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(reordered_segments_deliver_each_byte_once, 200),
		SEEDED_TEST(low_memory_drops_bytes_but_preserves_offsets, 200),
		cmocka_unit_test(acknowledged_gap_is_skipped_only_after_timeout),
		SEEDED_TEST(reordered_fragments_reassemble_packet, 200),
		cmocka_unit_test(fragments_are_bounded_in_count_and_age),
		SEEDED_TEST(range_set_matches_bitmap_model, 200),
		cmocka_unit_test(sparse_range_set_stays_within_budget_and_never_overreports),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
