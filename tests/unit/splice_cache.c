#include "os/splice_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "support/test.h"

constexpr size_t STREAM_SIZE = 4 * MIB;
constexpr size_t MAX_IO_SIZE = 512 * KIB;

/* The writer sets `late_write_flags` half-way, when reads have become large. */
static void transfer_through_pipe(struct random *random, int late_write_flags, size_t min_read_size)
{
	struct splice_cache *cache = splice_cache_create();
	struct slice sent = slice_allocate(STREAM_SIZE);
	struct slice received = slice_allocate(STREAM_SIZE + min_read_size + MAX_IO_SIZE);
	size_t written_bytes = 0, read_bytes = 0;
	int fds[2];

	random_fill_bytes(random, sent.data, sent.size);
	assert_return_code(pipe2(fds, O_NONBLOCK), errno);
	struct descriptor input = descriptor_wrap_private(fds[0], DESCRIPTOR_PIPE);

	input.is_sole_reader = true;
	for (ssize_t size = -1; size != 0;) {
		if (fds[1] >= 0) {
			size_t limit = random_get_between(random, 1, MAX_IO_SIZE);

			if (written_bytes > STREAM_SIZE / 2)
				fcntl(fds[1], F_SETFL, O_NONBLOCK | late_write_flags);
			size = write(fds[1], sent.data + written_bytes,
				     MIN(limit, STREAM_SIZE - written_bytes));
			written_bytes += (size_t)MAX(size, 0);
		}
		if (fds[1] >= 0 && written_bytes == STREAM_SIZE) {
			close(fds[1]);
			fds[1] = -1;
		}
		size = splice_cache_read(
			cache, &input,
			(struct iovec){ received.data + read_bytes,
					min_read_size + random_get_below(random, MAX_IO_SIZE) });
		assert_return_code(size, errno);
		read_bytes += (size_t)size;
	}
	assert_int_equal(read_bytes, STREAM_SIZE);
	assert_memory_equal(received.data, sent.data, STREAM_SIZE);
	descriptor_close(&input);
	slice_release(&received);
	slice_release(&sent);
	splice_cache_destroy(cache);
}

static void sole_reader_gets_each_byte_once(struct random *random)
{
	transfer_through_pipe(random, 0, 1);
}

static void writer_can_switch_to_packet_mode(struct random *random)
{
	/* A read that ends inside a packet would discard the rest of it. */
	transfer_through_pipe(random, O_DIRECT, 2 * MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(sole_reader_gets_each_byte_once, 5),
		SEEDED_TEST(writer_can_switch_to_packet_mode, 5),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
