/* Orders of events at a tee that the simulations reach only with rare seeds. */
#include "pipe/tee.h"

#include "base/memory.h"
#include "support/test.h"
#include "support/test_scheduler.h"

static struct pipe *attach_branch(struct tee *tee, uint64_t route_id, enum branch_kind kind)
{
	struct pipe *pipe = tee_add_branch(tee, route_id, kind);

	pipe_attach_consumer(pipe, tee->task);
	return pipe;
}

static void duplex_pipe_ends_if_its_subscriber_fails_before_the_start(void **)
{
	struct scheduler scheduler;
	struct task task;
	struct budget budget = { .max_bytes = MIB };
	struct tee_config config = { .budget = &budget, .stall_timeout_ns = NEVER };
	struct tee tee;

	scheduler_init(&scheduler, 0);
	task_init(&task, &scheduler, test_scheduler_ignore_wakeup);
	struct pipe *input =
		pipe_create(&(struct pipe_info){ .name = "db", .is_duplex = true }, &task, &budget);
	struct pipe *reverse = pipe_create_reverse(input);

	tee_init(&tee, &config, &task, input, &(struct id){});
	struct pipe *subscriber = attach_branch(&tee, 1, BRANCH_SUBSCRIBER);
	struct pipe *relay = attach_branch(&tee, 2, BRANCH_RELAY);

	pipe_send_response(subscriber, &(struct response){ .kind = RESPONSE_JOIN,
							   .subscriber.id.bytes = { 1 } });
	pipe_detach_consumer(subscriber);
	tee_run_task(&tee);
	assert_int_equal(tee.join_count, 1);

	pipe_start(input);
	tee_run_task(&tee);
	assert_int_equal(relay->state, PIPE_ABORTED);
	assert_int_equal(tee.state, TEE_DONE);

	tee_clear(&tee, "the test has ended");
	pipe_detach_consumer(relay);
	pipe_detach_consumer(reverse);
	pipe_detach_producer(input);
	assert_int_equal(budget.used_bytes, 0);
}

/* Writes `size` bytes of `data`, from the position of `pipe` on. */
static void write_data(struct pipe *pipe, const uint8_t *data, size_t size)
{
	pipe_write_chunk(pipe, (struct chunk){ slice_copy(data + pipe->written.bytes, size),
					       .type = CHUNK_COMPLETE });
}

/* Asserts that the next chunk of `pipe` has the next `size` bytes of `data`. */
static void assert_next_chunk(struct pipe *pipe, const uint8_t *data, size_t size)
{
	struct chunk chunk;

	assert_true(pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk));
	assert_int_equal(chunk.slice.size, size);
	assert_memory_equal(chunk.slice.data, data + pipe->dequeued.bytes - size, size);
	slice_release(&chunk.slice);
}

static void bulk_chunks_are_merged_for_many_branches(struct random *random)
{
	constexpr size_t FRAME_SIZE = 32 * KIB;
	constexpr size_t INTERACTIVE_SIZE = 100;
	static uint8_t data[INTERACTIVE_SIZE + 3 * FRAME_SIZE];
	struct scheduler scheduler;
	struct task task;
	struct budget budget = { .max_bytes = 64 * MIB };
	struct tee_config config = { .budget = &budget, .stall_timeout_ns = NEVER };
	struct pipe *branches[4];
	struct tee tee;

	random_fill_bytes(random, data, sizeof(data));
	scheduler_init(&scheduler, 0);
	task_init(&task, &scheduler, test_scheduler_ignore_wakeup);
	struct pipe *input = pipe_create(&(struct pipe_info){ .name = "image" }, &task, &budget);

	tee_init(&tee, &config, &task, input, &(struct id){});
	for (size_t i = 0; i < COUNT_OF(branches); i++)
		branches[i] = attach_branch(&tee, i + 1, BRANCH_SUBSCRIBER);
	pipe_start(input);
	write_data(input, data, INTERACTIVE_SIZE);
	for (size_t i = 0; i < 3; i++) {
		write_data(input, data, FRAME_SIZE);
		tee_run_task(&tee);
		assert_int_equal(branches[0]->written.bytes, INTERACTIVE_SIZE);
	}
	scheduler_run_tasks(&scheduler, 4 * MILLISECOND);
	tee_run_task(&tee);
	for (size_t i = 0; i < COUNT_OF(branches); i++) {
		assert_next_chunk(branches[i], data, INTERACTIVE_SIZE);
		assert_next_chunk(branches[i], data, 3 * FRAME_SIZE);
	}

	tee_clear(&tee, "the test has ended");
	for (size_t i = 0; i < COUNT_OF(branches); i++)
		pipe_detach_consumer(branches[i]);
	pipe_detach_producer(input);
	assert_int_equal(budget.used_bytes, 0);
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(duplex_pipe_ends_if_its_subscriber_fails_before_the_start),
		SEEDED_TEST(bulk_chunks_are_merged_for_many_branches, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
