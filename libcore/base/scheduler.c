#include "base/scheduler.h"

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

/* Bounds one scheduler_run_tasks(), so that tasks which wake each other cannot starve I/O. */
constexpr uint64_t MIN_RUN_BUDGET = 256;
constexpr uint64_t RUN_BUDGET_PER_TASK = 16;

struct timer {
	RB_ENTRY(timer) tree_entry;
	uint64_t deadline_ns;
	uint64_t sequence; /* breaks ties, so that a simulation replays exactly */
	struct task *task;
};

static int compare_timers(const struct timer *a, const struct timer *b)
{
	if (a->deadline_ns != b->deadline_ns)
		return COMPARE(a->deadline_ns, b->deadline_ns);
	return COMPARE(a->sequence, b->sequence);
}

TREE_GENERATE(timer_tree, timer, tree_entry, compare_timers)

static struct timer *get_earliest_timer(const struct scheduler *scheduler)
{
	return RB_MIN(timer_tree, (struct timer_tree *)&scheduler->timers);
}

static void cancel_timer(struct task *task)
{
	if (!task->timer)
		return;
	RB_REMOVE(timer_tree, &task->scheduler->timers, task->timer);
	free(task->timer);
	task->timer = nullptr;
}

static bool is_ready(const struct task *task)
{
	return task->ready_entry.tqe_prev != nullptr;
}

static void dequeue_task(struct task *task)
{
	if (!is_ready(task))
		return;
	if (task == task->scheduler->first_deferred)
		task->scheduler->first_deferred = TAILQ_NEXT(task, ready_entry);
	TAILQ_REMOVE(&task->scheduler->run_queue, task, ready_entry);
	task->ready_entry.tqe_prev = nullptr;
	task->scheduler->ready_count--;
}

void scheduler_init(struct scheduler *scheduler, uint64_t now_ns)
{
	*scheduler = (struct scheduler){ .now_ns = now_ns };
	TAILQ_INIT(&scheduler->run_queue);
}

static struct task *select_next_task(struct scheduler *scheduler)
{
	if (scheduler->run_budget == 0)
		return scheduler->first_deferred;
	scheduler->run_budget--;
	return TAILQ_FIRST(&scheduler->run_queue);
}

void scheduler_run_tasks(struct scheduler *scheduler, uint64_t now_ns)
{
	struct timer *timer;
	struct task *task;

	scheduler->now_ns = now_ns;
	while ((timer = get_earliest_timer(scheduler)) && timer->deadline_ns <= now_ns) {
		task_wake(timer->task);
		cancel_timer(timer->task);
	}
	scheduler->run_budget = MAX(MIN_RUN_BUDGET, RUN_BUDGET_PER_TASK * scheduler->ready_count);
	while ((task = select_next_task(scheduler))) {
		dequeue_task(task);
		task->run(task);
	}
}

uint64_t scheduler_get_deadline(const struct scheduler *scheduler)
{
	if (!TAILQ_EMPTY(&scheduler->run_queue))
		return scheduler->now_ns;
	const struct timer *timer = get_earliest_timer(scheduler);

	return timer ? timer->deadline_ns : NEVER;
}

void task_init(struct task *task, struct scheduler *scheduler, void (*run)(struct task *task))
{
	*task = (struct task){ .scheduler = scheduler, .run = run };
}

void task_wake(struct task *task)
{
	if (!task || is_ready(task))
		return;
	if (task->scheduler->first_deferred)
		TAILQ_INSERT_BEFORE(task->scheduler->first_deferred, task, ready_entry);
	else
		TAILQ_INSERT_TAIL(&task->scheduler->run_queue, task, ready_entry);
	task->scheduler->ready_count++;
}

bool task_defer(struct task *task)
{
	struct scheduler *scheduler = task->scheduler;

	if (scheduler->run_budget == 0 ||
	    TAILQ_FIRST(&scheduler->run_queue) == scheduler->first_deferred)
		return false;
	dequeue_task(task);
	TAILQ_INSERT_TAIL(&scheduler->run_queue, task, ready_entry);
	scheduler->ready_count++;
	if (!scheduler->first_deferred)
		scheduler->first_deferred = task;
	return true;
}

void task_wake_at(struct task *task, uint64_t deadline_ns)
{
	if (deadline_ns == NEVER || (task->timer && task->timer->deadline_ns <= deadline_ns))
		return;
	cancel_timer(task);
	task->timer = NEW(struct timer);
	*task->timer = (struct timer){ .deadline_ns = deadline_ns,
				       .sequence = task->scheduler->next_timer_sequence++,
				       .task = task };
	RB_INSERT(timer_tree, &task->scheduler->timers, task->timer);
}

bool task_poll_deadline(struct task *task, uint64_t deadline_ns)
{
	if (deadline_ns <= task_get_time(task))
		return true;
	task_wake_at(task, deadline_ns);
	return false;
}

void task_cancel(struct task *task)
{
	dequeue_task(task);
	cancel_timer(task);
}

uint64_t task_get_time(const struct task *task)
{
	return task->scheduler->now_ns;
}
