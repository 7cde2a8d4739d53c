/*
 * A cooperative scheduler: a run queue and timers. Every active component is a task, a function
 * that inspects its state and makes what progress it can. Components never call back into each
 * other: they modify shared state and wake the other's task. So nothing is freed under a caller,
 * and work is batched naturally.
 *
 * The scheduler reads no clock. The event loop drives it in the programs, and a simulator in tests.
 */
#pragma once

#include <stdint.h>
#include <sys/queue.h>
#include <sys/tree.h>

struct task {
	struct scheduler *scheduler;
	void (*run)(struct task *task);
	TAILQ_ENTRY(task) ready_entry;
	struct timer *timer;
};

struct scheduler {
	uint64_t now_ns; /* the current time for all tasks */
	TAILQ_HEAD(, task) run_queue;
	struct task *first_deferred; /* deferred tasks form the tail of `run_queue` */
	uint64_t ready_count;
	uint64_t run_budget; /* task runs that remain in this scheduler_run_tasks() */
	RB_HEAD(timer_tree, timer) timers;
	uint64_t next_timer_sequence;
};

void scheduler_init(struct scheduler *scheduler, uint64_t now_ns);

/* Advances to `now_ns` and runs ready tasks. It returns early rather than starve the caller. */
void scheduler_run_tasks(struct scheduler *scheduler, uint64_t now_ns);

/* Returns when scheduler_run_tasks() next has work: `now_ns` if a task is ready; NEVER if idle. */
uint64_t scheduler_get_deadline(const struct scheduler *scheduler);

void task_init(struct task *task, struct scheduler *scheduler, void (*run)(struct task *task));

/* Adds `task` to the run queue, unless it is queued already or is nullptr. */
void task_wake(struct task *task);

/*
 * Schedules `task` to run no later than `deadline_ns`. A task has one timer, which keeps the
 * earliest deadline, so each run must request again the deadlines that it still needs.
 */
void task_wake_at(struct task *task, uint64_t deadline_ns);

/*
 * Returns true if `deadline_ns` has passed. Otherwise calls task_wake_at() and returns false. The
 * test and the timer are one call so that no task can wait for a deadline without a wake-up. It is
 * not a pure predicate: a function that returns its result is named poll_*, never is_* or has_*.
 */
[[nodiscard]] bool task_poll_deadline(struct task *task, uint64_t deadline_ns);

/*
 * Lets the running `task` yield. If other tasks are ready, returns true, and `task` runs again
 * after them and the tasks that they wake, within this scheduler_run_tasks().
 */
bool task_defer(struct task *task);

/* Cancels the wake-up and the timer. Required before freeing `task`, which may be running. */
void task_cancel(struct task *task);

uint64_t task_get_time(const struct task *task);
