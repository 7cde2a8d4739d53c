#include "base/scheduler.h"
#include "base/memory.h"
#include "base/units.h"
#include "support/test.h"

struct counting_task {
	struct task task;
	unsigned run_count;
	uint64_t last_run_ns;
	uint64_t expected_ns;
};

static void count_run(struct task *task)
{
	struct counting_task *counter = CONTAINER_OF(task, struct counting_task, task);

	counter->run_count++;
	counter->last_run_ns = task_get_time(task);
}

static void count_and_wake(struct task *task)
{
	count_run(task);
	task_wake(task);
}

static void cancel_and_free(struct task *task)
{
	task_wake(task);
	task_wake_at(task, SECOND);
	task_cancel(task);
	free(task);
}

TEST(task_woken_twice_runs_once)
{
	struct scheduler scheduler;
	struct counting_task counter = {};

	scheduler_init(&scheduler, 5);
	task_init(&counter.task, &scheduler, count_run);
	assert_int_equal(scheduler_get_deadline(&scheduler), NEVER);
	task_wake(&counter.task);
	task_wake(&counter.task);
	assert_int_equal(scheduler_get_deadline(&scheduler), 5);
	scheduler_run_tasks(&scheduler, 6);
	assert_int_equal(counter.run_count, 1);
	assert_int_equal(scheduler_get_deadline(&scheduler), NEVER);
}

TEST(self_waking_task_does_not_starve_others)
{
	struct scheduler scheduler;
	struct counting_task busy = {}, other = {};

	scheduler_init(&scheduler, 0);
	task_init(&busy.task, &scheduler, count_and_wake);
	task_init(&other.task, &scheduler, count_run);
	task_wake(&busy.task);
	task_wake_at(&other.task, 1);
	scheduler_run_tasks(&scheduler, 1);
	assert_int_equal(other.run_count, 1);
	assert_int_equal(scheduler_get_deadline(&scheduler), 1);
}

struct deferring_task {
	struct task task;
	const struct counting_task *other;
	unsigned run_count;
	unsigned other_run_count; /* `other->run_count` when this task last ran */
};

static void run_deferred(struct task *task)
{
	struct deferring_task *deferring = CONTAINER_OF(task, struct deferring_task, task);

	if (task_defer(task))
		return;
	deferring->run_count++;
	deferring->other_run_count = deferring->other->run_count;
}

TEST(deferred_tasks_run_last_and_once_even_with_busy_task)
{
	void (*const callbacks[])(struct task *) = { count_run, count_and_wake };

	for (size_t callback_index = 0; callback_index < COUNT_OF(callbacks); callback_index++) {
		struct scheduler scheduler;
		struct counting_task other = {};
		struct deferring_task deferring[] = { { .other = &other }, { .other = &other } };

		scheduler_init(&scheduler, 0);
		for (size_t i = 0; i < COUNT_OF(deferring); i++) {
			task_init(&deferring[i].task, &scheduler, run_deferred);
			task_wake(&deferring[i].task);
		}
		task_init(&other.task, &scheduler, callbacks[callback_index]);
		task_wake(&other.task);
		scheduler_run_tasks(&scheduler, 0);
		assert_true(other.run_count > 0);
		for (size_t i = 0; i < COUNT_OF(deferring); i++) {
			assert_int_equal(deferring[i].run_count, 1);
			assert_int_equal(deferring[i].other_run_count, other.run_count);
		}
	}
}

TEST(task_can_free_itself)
{
	struct scheduler scheduler;
	struct task *task = NEW(struct task);

	scheduler_init(&scheduler, 0);
	task_init(task, &scheduler, cancel_and_free);
	task_wake(task);
	scheduler_run_tasks(&scheduler, 0);
	assert_int_equal(scheduler_get_deadline(&scheduler), NEVER);
}

TEST(polling_future_deadline_arms_timer)
{
	struct scheduler scheduler;
	struct counting_task counter = {};

	scheduler_init(&scheduler, 10);
	task_init(&counter.task, &scheduler, count_run);
	assert_true(task_poll_deadline(&counter.task, 10));
	assert_false(task_poll_deadline(&counter.task, NEVER));
	assert_int_equal(scheduler_get_deadline(&scheduler), NEVER);
	assert_false(task_poll_deadline(&counter.task, 11));
	assert_int_equal(scheduler_get_deadline(&scheduler), 11);
	task_cancel(&counter.task);
}

static void each_task_runs_once_at_its_earliest_deadline(struct random *random)
{
	struct scheduler scheduler;
	struct counting_task counters[50] = {};

	scheduler_init(&scheduler, 0);
	for (size_t i = 0; i < COUNT_OF(counters); i++) {
		task_init(&counters[i].task, &scheduler, count_run);
		counters[i].expected_ns = NEVER;
	}
	for (int step = 0; step < 200; step++) {
		struct counting_task *counter =
			&counters[random_get_below(random, COUNT_OF(counters))];
		uint64_t deadline_ns = random_get_between(random, 1, 40);

		task_wake_at(&counter->task, deadline_ns);
		counter->expected_ns = MIN(counter->expected_ns, deadline_ns);
		if (random_get_bool(random, 0.2)) {
			task_cancel(&counter->task);
			counter->expected_ns = NEVER;
		}
	}
	while (scheduler_get_deadline(&scheduler) != NEVER)
		scheduler_run_tasks(&scheduler, scheduler_get_deadline(&scheduler));
	for (size_t i = 0; i < COUNT_OF(counters); i++) {
		assert_int_equal(counters[i].run_count, counters[i].expected_ns != NEVER);
		if (counters[i].run_count > 0)
			assert_int_equal(counters[i].last_run_ns, counters[i].expected_ns);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(task_woken_twice_runs_once),
		cmocka_unit_test(self_waking_task_does_not_starve_others),
		cmocka_unit_test(deferred_tasks_run_last_and_once_even_with_busy_task),
		cmocka_unit_test(task_can_free_itself),
		cmocka_unit_test(polling_future_deadline_arms_timer),
		SEEDED_TEST(each_task_runs_once_at_its_earliest_deadline, 200),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
