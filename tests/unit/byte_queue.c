#include "base/byte_queue.h"
#include "base/memory.h"
#include "support/test.h"

constexpr size_t STREAM_SIZE = 200'000;

static void append_by_random_method(struct random *random, struct byte_queue *queue,
				    struct slice slice)
{
	struct byte_queue other;

	switch (random_get_below(random, 3)) {
	case 0:
		byte_queue_push_copy(queue, slice.data, slice.size);
		slice_release(&slice);
		break;
	case 1:
		byte_queue_push_slice(queue, slice);
		break;
	default:
		byte_queue_init(&other);
		byte_queue_push_slice(&other, slice);
		byte_queue_move_all(queue, &other);
		assert_int_equal(other.size, 0);
	}
}

static void check_iovecs(struct random *random, const struct byte_queue *queue,
			 const uint8_t *expected)
{
	struct iovec iovecs[4];
	size_t offset = random_get_below(random, queue->size + 1);
	size_t limit = random_get_size(random, STREAM_SIZE);
	size_t count = byte_queue_get_iovecs(queue, offset, limit, iovecs, COUNT_OF(iovecs));
	size_t total_bytes = 0;

	for (size_t i = 0; i < count; i++) {
		assert_memory_equal(iovecs[i].iov_base, expected + offset + total_bytes,
				    iovecs[i].iov_len);
		total_bytes += iovecs[i].iov_len;
	}
	assert_in_range(total_bytes, 0, limit);
	if (count < COUNT_OF(iovecs))
		assert_int_equal(total_bytes, MIN(limit, queue->size - offset));
}

static void bytes_are_read_in_fifo_order(struct random *random)
{
	struct slice stream = slice_allocate(STREAM_SIZE);
	uint8_t buffer[8192];
	struct byte_queue queue;
	size_t added_bytes = 0, removed_bytes = 0;

	random_fill_bytes(random, stream.data, stream.size);
	byte_queue_init(&queue);
	while (removed_bytes < STREAM_SIZE) {
		size_t size = random_get_size(random, sizeof(buffer));

		if (added_bytes < STREAM_SIZE && random_get_bool(random, 0.6)) {
			size = MIN(size, STREAM_SIZE - added_bytes);
			append_by_random_method(random, &queue,
						slice_share(&stream, added_bytes, size));
			added_bytes += size;
		} else {
			size = byte_queue_read_bytes(&queue, buffer, size);
			assert_memory_equal(buffer, stream.data + removed_bytes, size);
			removed_bytes += size;
		}
		assert_int_equal(queue.size, added_bytes - removed_bytes);
		check_iovecs(random, &queue, stream.data + removed_bytes);
	}
	slice_release(&stream);
}

TEST(small_writes_are_coalesced)
{
	struct byte_queue queue;
	struct iovec iovecs[64];

	byte_queue_init(&queue);
	for (int i = 0; i < 100000; i++)
		byte_queue_push_copy(&queue, (const uint8_t *)"x", 1);
	assert_in_range(byte_queue_get_iovecs(&queue, 0, SIZE_MAX, iovecs, COUNT_OF(iovecs)), 1,
			10);
	byte_queue_clear(&queue);
}

TEST(only_one_slice_can_extend_shared_buffer)
{
	struct slice first = slice_copy_with_capacity((const uint8_t *)"ab", 2, 8);
	struct slice second = slice_share(&first, 0, 2);

	assert_true(slice_try_append(&first, (const uint8_t *)"c", 1));
	assert_false(slice_try_append(&second, (const uint8_t *)"d", 1));
	assert_false(slice_try_append(&first, (const uint8_t *)"123456", 6));
	slice_release(&second);
	assert_memory_equal(first.data, "abc", 3);
	slice_release(&first);
}

TEST(append_moves_slice_and_leaves_other_references_intact)
{
	struct slice slice = slice_copy((const uint8_t *)"ab", 2);
	struct slice shared = slice_share(&slice, 0, 1);

	slice_append(&shared, slice_copy((const uint8_t *)"cd", 2), 0);
	assert_int_equal(shared.size, 3);
	assert_memory_equal(shared.data, "acd", 3);
	assert_memory_equal(slice.data, "ab", 2);
	assert_true(slice_is_last_reference(&slice));
	slice_release(&shared);
	slice_release(&slice);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(bytes_are_read_in_fifo_order, 50),
		cmocka_unit_test(small_writes_are_coalesced),
		cmocka_unit_test(only_one_slice_can_extend_shared_buffer),
		cmocka_unit_test(append_moves_slice_and_leaves_other_references_intact),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
