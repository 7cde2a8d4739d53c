#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "pipe/pipe.h"
#include "pipe/result_tracker.h"
#include "support/test.h"

/* A task that only records that it was woken. */
struct wake_recorder {
	struct task task;
	bool is_woken;
};

struct pipe_fixture {
	struct scheduler scheduler;
	struct wake_recorder producer, consumer;
	struct budget budget;
	struct pipe *pipe;
};

static void record_wakeup(struct task *task)
{
	CONTAINER_OF(task, struct wake_recorder, task)->is_woken = true;
}

static bool poll_wakeup(struct wake_recorder *side)
{
	scheduler_run_tasks(side->task.scheduler, 0);
	bool is_woken = side->is_woken;

	side->is_woken = false;
	return is_woken;
}

static struct pipe *open_pipe(struct pipe_fixture *fixture, enum pipe_kind kind)
{
	*fixture = (struct pipe_fixture){ .budget.max_bytes = MIB };
	scheduler_init(&fixture->scheduler, 0);
	task_init(&fixture->producer.task, &fixture->scheduler, record_wakeup);
	task_init(&fixture->consumer.task, &fixture->scheduler, record_wakeup);
	fixture->pipe = pipe_create(&(struct pipe_info){ .name = "name", .kind = kind },
				    &fixture->producer.task, &fixture->budget);
	pipe_attach_consumer(fixture->pipe, &fixture->consumer.task);
	assert_true(poll_wakeup(&fixture->consumer));
	return fixture->pipe;
}

static void close_pipe(struct pipe_fixture *fixture)
{
	pipe_detach_producer(fixture->pipe);
	pipe_detach_consumer(fixture->pipe);
	assert_int_equal(fixture->budget.used_bytes, 0);
}

static struct chunk create_chunk(const char *text, uint64_t message_count, enum chunk_type type)
{
	return (struct chunk){ slice_copy((const uint8_t *)text, strlen(text)), message_count,
			       .type = type };
}

static void assert_next_chunk(struct pipe *pipe, const char *text, uint64_t message_count,
			      enum chunk_type type)
{
	struct chunk chunk;

	assert_true(pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk));
	assert_int_equal(chunk.type, type);
	assert_int_equal(chunk.message_count, message_count);
	assert_int_equal(chunk.slice.size, strlen(text));
	assert_memory_equal(chunk.slice.data, text, chunk.slice.size);
	slice_release(&chunk.slice);
}

TEST(each_side_wakes_the_other)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_BYTES);

	pipe_write_chunk(pipe, create_chunk("data", 0, CHUNK_COMPLETE));
	assert_true(poll_wakeup(&fixture.consumer));
	assert_false(poll_wakeup(&fixture.producer));
	assert_next_chunk(pipe, "data", 0, CHUNK_COMPLETE);
	assert_true(poll_wakeup(&fixture.producer));
	pipe_mark_consumed(pipe, pipe->dequeued);
	assert_true(poll_wakeup(&fixture.producer));
	pipe_mark_consumed(pipe, (struct extent){ 1, 0 });
	assert_false(poll_wakeup(&fixture.producer));
	assert_int_equal(pipe->consumed.bytes, 4);
	pipe_end(pipe, 3);
	assert_true(poll_wakeup(&fixture.consumer));
	close_pipe(&fixture);
}

TEST(first_end_or_abort_is_final)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_BYTES);

	pipe_abort(pipe, "cause %d", 1);
	pipe_end(pipe, 0);
	pipe_abort(pipe, "another");
	assert_int_equal(pipe->state, PIPE_ABORTED);
	assert_string_equal(pipe->reason, "cause 1");
	close_pipe(&fixture);
}

TEST(early_producer_detach_aborts_pipe_but_keeps_queued_data)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_BYTES);

	pipe_write_chunk(pipe, create_chunk("half", 0, CHUNK_COMPLETE));
	pipe_detach_producer(pipe);
	assert_int_equal(pipe->state, PIPE_ABORTED);
	assert_false(pipe_is_drained(pipe));
	assert_next_chunk(pipe, "half", 0, CHUNK_COMPLETE);
	assert_true(pipe_is_drained(pipe));
	pipe_detach_consumer(pipe);
}

TEST(rejection_reaches_producer_and_frees_queue)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_BYTES);

	pipe_write_chunk(pipe, create_chunk("before", 0, CHUNK_COMPLETE));
	pipe_reject(pipe, "no %s", "way");
	pipe_write_chunk(pipe, create_chunk("after", 0, CHUNK_COMPLETE));
	assert_int_equal(fixture.budget.used_bytes, 0);
	assert_true(poll_wakeup(&fixture.producer));
	assert_int_equal(pipe_peek_response(pipe)->kind, RESPONSE_FAILED);
	assert_string_equal(pipe_peek_response(pipe)->reason, "no way");
	assert_string_equal(pipe_peek_response(pipe)->subscriber.name, "");
	pipe_detach_producer(pipe);
}

TEST(dropping_fragment_discards_rest_of_message)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_LINES);

	pipe_write_chunk(pipe, create_chunk("be", 0, CHUNK_FIRST));
	pipe_drop_chunk(pipe, create_chunk("gu", 0, CHUNK_MIDDLE));
	pipe_write_chunk(pipe, create_chunk("n\n", 1, CHUNK_LAST));
	pipe_write_chunk(pipe, create_chunk("next\n", 1, CHUNK_COMPLETE));
	assert_next_chunk(pipe, "be", 0, CHUNK_FIRST);
	assert_next_chunk(pipe, "", 1, CHUNK_GAP);
	assert_next_chunk(pipe, "next\n", 1, CHUNK_COMPLETE);
	assert_int_equal(pipe->dequeued.messages, 2);
	close_pipe(&fixture);
}

TEST(requeued_chunks_are_read_first)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_LINES);
	struct chunk_queue popped;
	struct chunk chunk;

	chunk_queue_init(&popped);
	pipe_write_chunk(pipe, create_chunk("a\nb\n", 2, CHUNK_COMPLETE));
	assert_true(pipe_pop_chunk(pipe, (struct extent){ 100, 1 }, &chunk));
	chunk_queue_push(&popped, chunk);
	pipe_requeue_chunks(pipe, &popped, (struct extent){});
	assert_int_equal(fixture.budget.used_bytes, 4);
	assert_next_chunk(pipe, "a\n", 1, CHUNK_COMPLETE);
	assert_next_chunk(pipe, "b\n", 1, CHUNK_COMPLETE);
	assert_int_equal(pipe->dequeued.bytes, 4);
	close_pipe(&fixture);
}

TEST(hole_that_is_popped_as_zeroes_takes_no_memory)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_BYTES);
	struct chunk chunks[2];

	pipe_write_hole(pipe, GIB);
	for (size_t i = 0; i < COUNT_OF(chunks); i++) {
		assert_true(pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunks[i]));
		assert_int_equal(chunks[i].slice.size, SLICE_MAX_ZEROES);
		assert_true(memory_is_zero(chunks[i].slice.data, chunks[i].slice.size));
		assert_ptr_equal(chunks[i].slice.data, chunks[0].slice.data);
		assert_int_equal(pipe_get_backlog_cost(pipe), CHUNK_HOLE_COST);
	}
	for (size_t i = 0; i < COUNT_OF(chunks); i++)
		slice_release(&chunks[i].slice);
	close_pipe(&fixture);
}

TEST(unclaimed_reverse_pipe_is_aborted)
{
	struct pipe_fixture fixture;
	struct pipe *reverse_pipe = pipe_create_reverse(open_pipe(&fixture, PIPE_LINES));

	assert_int_equal(reverse_pipe->info->kind, PIPE_BYTES);
	close_pipe(&fixture);
	assert_int_equal(reverse_pipe->state, PIPE_ABORTED);
	pipe_detach_consumer(reverse_pipe);
}

TEST(blocked_pipes_never_exhaust_budget)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_BYTES);
	struct pipe *blocked[40];

	for (size_t i = 0; i < COUNT_OF(blocked); i++) {
		blocked[i] = pipe_create_from_template(pipe, nullptr, &fixture.budget);
		pipe_set_capacity(blocked[i], GIB);
		pipe_write_chunk(
			blocked[i],
			(struct chunk){ .slice = slice_allocate(pipe_get_free_space(blocked[i])) });
		assert_int_equal(pipe_get_free_space(blocked[i]), 0);
	}
	assert_true(fixture.budget.used_bytes <= MIB + COUNT_OF(blocked) * PIPE_MIN_CAPACITY);
	assert_int_equal(pipe_get_free_space(pipe), PIPE_MIN_CAPACITY);
	for (size_t i = 0; i < COUNT_OF(blocked); i++) {
		pipe_detach_producer(blocked[i]);
		pipe_detach_consumer(blocked[i]);
	}
	close_pipe(&fixture);
}

TEST(unbounded_subscribers_fail_pipe_at_memory_limit)
{
	constexpr uint32_t subscriber_count = 100'000;
	struct pipe_info info = { .name = "", .origin.name = "", .expected_count = 1 };
	struct pipe *pipe = pipe_create(&info, nullptr, nullptr);
	char name[MAX_NAME_LENGTH + 1] = "";
	struct response response = { .kind = RESPONSE_COMPLETE, .subscriber.name = name };
	struct result_tracker results = {};

	memset(name, 'x', MAX_NAME_LENGTH);
	pipe_end(pipe, STATUS_NONE);
	for (uint32_t i = 1; i <= 3 * subscriber_count; i++) {
		memcpy(response.subscriber.id.bytes, &i, sizeof(i));
		pipe_send_response(pipe, &response);
		for (; pipe_peek_response(pipe); pipe_pop_response(pipe))
			result_tracker_add_response(&results, &info, pipe_peek_response(pipe));
	}
	assert_in_range(result_tracker_count_joined(&results), 2 * subscriber_count,
			5 * subscriber_count / 2);

	struct error *error = result_tracker_create_error(&results, pipe, 0);

	assert_string_contains(error->message, "64M");
	free(error);
	result_tracker_clear(&results);
	pipe_detach_producer(pipe);
	pipe_detach_consumer(pipe);
}

TEST(duplicate_end_of_join_phase_is_queued_once)
{
	struct pipe_fixture fixture;
	struct pipe *pipe = open_pipe(&fixture, PIPE_BYTES);

	pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_ALL_QUERIED });
	pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_ALL_QUERIED });
	pipe_pop_response(pipe);
	assert_null(pipe_peek_response(pipe));
	close_pipe(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_side_wakes_the_other),
		cmocka_unit_test(first_end_or_abort_is_final),
		cmocka_unit_test(early_producer_detach_aborts_pipe_but_keeps_queued_data),
		cmocka_unit_test(rejection_reaches_producer_and_frees_queue),
		cmocka_unit_test(dropping_fragment_discards_rest_of_message),
		cmocka_unit_test(requeued_chunks_are_read_first),
		cmocka_unit_test(hole_that_is_popped_as_zeroes_takes_no_memory),
		cmocka_unit_test(unclaimed_reverse_pipe_is_aborted),
		cmocka_unit_test(blocked_pipes_never_exhaust_budget),
		cmocka_unit_test(unbounded_subscribers_fail_pipe_at_memory_limit),
		cmocka_unit_test(duplicate_end_of_join_phase_is_queued_once),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
