#include "session/confirmation_tracker.h"

#include "support/test.h"

static void ignore_wakeup(struct task *)
{
}

static void add_response(struct confirmation_tracker *tracker, uint32_t attempt_number,
			 enum response_kind kind)
{
	confirmation_tracker_add_response(tracker, attempt_number,
					  &(struct response){ .kind = kind,
							      .subscriber = { { { 1 } }, "store" },
							      .status = STATUS_NONE });
}

static void assert_next_response(struct pipe *pipe, enum response_kind kind)
{
	assert_non_null(pipe_peek_response(pipe));
	assert_int_equal(pipe_peek_response(pipe)->kind, kind);
	pipe_pop_response(pipe);
}

TEST(subscriber_whose_route_moves_to_a_group_needs_no_further_attempt)
{
	struct scheduler scheduler;
	struct task task;

	scheduler_init(&scheduler, 0);
	task_init(&task, &scheduler, ignore_wakeup);
	struct pipe *pipe = pipe_create(
		&(struct pipe_info){ .name = "log", .kind = PIPE_LINES, .expected_count = 1 },
		&task, nullptr);
	struct confirmation_tracker tracker = { pipe, .timeout_ns = MINUTE, .standby_number = 1 };

	pipe_attach_consumer(pipe, &task);
	add_response(&tracker, 1, RESPONSE_CONFIRM);
	assert_next_response(pipe, RESPONSE_JOIN);
	confirmation_tracker_close_attempt(&tracker, 1, "peer restarted");
	tracker.standby_number = 2;
	add_response(&tracker, 2, RESPONSE_JOIN);
	assert_null(pipe_peek_response(pipe));
	assert_int_equal(tracker.state_counts[RECIPIENT_ABSENT], 0);
	add_response(&tracker, 2, RESPONSE_COMPLETE);
	assert_next_response(pipe, RESPONSE_COMPLETE);
	confirmation_tracker_clear(&tracker);
	pipe_detach_consumer(pipe);
	pipe_detach_producer(pipe);
	task_cancel(&task);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(subscriber_whose_route_moves_to_a_group_needs_no_further_attempt),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
