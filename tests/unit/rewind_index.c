/* The checkpoints of a stream that is read again. */
#include "pipe/rewind_index.h"

#include <string.h>
#include <sys/param.h>

#include "base/units.h"
#include "support/test.h"

constexpr size_t STREAM_SIZE = MIB + 100;

static uint8_t stream[STREAM_SIZE];

/* Returns whether the stream from the checkpoint of `offset` to `end` matches the earlier reads. */
static bool read_stream(struct rewind_index *index, uint64_t offset, uint64_t end)
{
	offset = rewind_index_seek_checkpoint(index, offset);
	return rewind_index_add_bytes(index, stream + offset, end - offset) &&
	       rewind_index_add_end(index);
}

static void any_changed_byte_is_detected(struct random *random)
{
	struct rewind_index index = {};
	uint64_t offset = random_get_between(random, 0, STREAM_SIZE - 1);

	random_fill_bytes(random, stream, STREAM_SIZE);
	assert_true(read_stream(&index, 0, STREAM_SIZE));
	assert_true(read_stream(&index, offset, STREAM_SIZE));
	stream[random_get_between(random, offset, STREAM_SIZE - 1)]++;
	assert_false(read_stream(&index, offset, STREAM_SIZE));
	rewind_index_clear(&index);
}

TEST(changed_length_is_detected)
{
	struct rewind_index index = {};

	assert_true(read_stream(&index, 0, STREAM_SIZE - 1));
	assert_false(read_stream(&index, 0, STREAM_SIZE - 2));
	assert_false(read_stream(&index, UINT64_MAX, STREAM_SIZE));
	rewind_index_clear(&index);
}

TEST(incomplete_read_is_verified_as_far_as_it_came)
{
	struct rewind_index index = {};

	assert_true(rewind_index_add_bytes(&index, stream, 10));
	stream[9]++;
	assert_false(read_stream(&index, 10, STREAM_SIZE));
	stream[9]--;
	assert_true(read_stream(&index, 10, STREAM_SIZE));
	rewind_index_clear(&index);
}

/* Returns whether a second reader of the whole stream matches the earlier reads. */
static bool add_checkpoints(struct rewind_index *index)
{
	for (struct rewind_checkpoint checkpoint = {}; checkpoint.offset < STREAM_SIZE;) {
		rewind_checkpoint_advance(
			&checkpoint, stream + checkpoint.offset,
			MIN(REWIND_MIN_INTERVAL_BYTES, STREAM_SIZE - checkpoint.offset));
		if (!rewind_index_add_checkpoint(index, checkpoint))
			return false;
	}
	return true;
}

static void second_reader_is_compared_in_either_order(struct random *random)
{
	struct rewind_index index = {};
	uint64_t offset = random_get_between(random, 0, STREAM_SIZE - 1);

	random_fill_bytes(random, stream, STREAM_SIZE);
	assert_true(rewind_index_add_bytes(&index, stream, offset));
	assert_true(add_checkpoints(&index));
	stream[offset]++;
	assert_false(rewind_index_add_bytes(&index, stream + offset, STREAM_SIZE - offset));
	assert_false(add_checkpoints(&index));
	stream[offset]--;
	assert_true(read_stream(&index, 0, STREAM_SIZE));
	assert_true(add_checkpoints(&index));
	rewind_index_clear(&index);
}

TEST(hole_equals_zeroes)
{
	struct rewind_index index = {};

	memset(stream, 0, STREAM_SIZE);
	stream[0] = 1;
	assert_true(read_stream(&index, 0, STREAM_SIZE));
	assert_int_equal(rewind_index_seek_checkpoint(&index, 0), 0);
	assert_true(rewind_index_add_bytes(&index, stream, 1));
	assert_true(rewind_index_add_bytes(&index, nullptr, STREAM_SIZE - 1));
	assert_true(rewind_index_add_end(&index));
	rewind_index_clear(&index);
}

TEST(long_stream_has_bounded_checkpoints)
{
	constexpr uint64_t HOLE_SIZE = UINT64_C(1) << 50;
	struct rewind_index index = {};

	assert_true(rewind_index_add_bytes(&index, nullptr, HOLE_SIZE));
	assert_in_range(index.checksum_count, 1024, 2047);
	uint64_t offset = rewind_index_seek_checkpoint(&index, HOLE_SIZE / 3);

	assert_in_range(HOLE_SIZE / 3 - offset, 0, HOLE_SIZE / 1024);
	assert_true(rewind_index_add_bytes(&index, nullptr, HOLE_SIZE - offset));
	assert_true(rewind_index_add_end(&index));
	rewind_index_clear(&index);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(any_changed_byte_is_detected, 30),
		SEEDED_TEST(second_reader_is_compared_in_either_order, 10),
		cmocka_unit_test(changed_length_is_detected),
		cmocka_unit_test(incomplete_read_is_verified_as_far_as_it_came),
		cmocka_unit_test(hole_equals_zeroes),
		cmocka_unit_test(long_stream_has_bounded_checkpoints),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
