#include "endpoint/message_store.h"
#include "base/memory.h"
#include "base/units.h"
#include "support/test.h"

constexpr size_t LINE_SIZE = KIB;
constexpr size_t LINE_COUNT = 1024;

static void push_line(struct message_store *store)
{
	struct chunk chunk = { slice_allocate_zeroed(LINE_SIZE), 1, .type = CHUNK_COMPLETE };

	chunk.slice.data[LINE_SIZE - 1] = '\n';
	assert_int_equal(message_store_poll_space(store, true), STORE_AVAILABLE);
	message_store_push(store, &chunk);
	slice_release(&chunk.slice);
}

TEST(replay_from_spool_stays_within_budget)
{
	struct budget budget = { .max_bytes = 64 * KIB };
	struct message_store store = { spool_create(nullptr, 0, GIB), &budget, .kind = PIPE_LINES };
	struct pipe *pipe = pipe_create(&(struct pipe_info){ .name = "name", .kind = PIPE_LINES },
					nullptr, &budget);

	message_store_init(&store);
	for (size_t i = 0; i < LINE_COUNT; i++)
		push_line(&store);
	assert_int_equal(message_store_start_replay(&store, 0), 0);
	for (bool is_done = false; !is_done;) {
		is_done = message_store_poll_replay(&store, pipe);
		assert_in_range(pipe->queue.size, 1, budget.max_bytes + PIPE_MIN_CAPACITY);
		for (struct chunk chunk; pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk);)
			slice_release(&chunk.slice);
	}
	assert_int_equal(pipe->dequeued.messages, LINE_COUNT);
	pipe_detach_producer(pipe);
	pipe_detach_consumer(pipe);
	message_store_clear(&store);
	spool_destroy(store.spool);
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(replay_from_spool_stays_within_budget),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
