/* A counting semaphore for tasks. Waiters are served in FIFO order. */
#pragma once

#include <stddef.h>

#include "base/scheduler.h"

enum permit_state { PERMIT_IDLE, PERMIT_WAITING, PERMIT_ACQUIRED };

/* One task's claim. Set `task`, and zero-initialize the rest. */
struct semaphore_permit {
	TAILQ_ENTRY(semaphore_permit) entry;
	struct task *task;
	enum permit_state state;
};

struct task_semaphore {
	TAILQ_HEAD(, semaphore_permit) waiters;
	size_t available_count;
};

void task_semaphore_init(struct task_semaphore *semaphore, size_t permit_count);

/* Returns true if `permit` is acquired. Otherwise queues it, and wakes its task once it is. */
[[nodiscard]] bool task_semaphore_acquire(struct task_semaphore *semaphore,
					  struct semaphore_permit *permit);

/* Releases `permit`, or cancels its wait. An idle permit is ignored. */
void task_semaphore_release(struct task_semaphore *semaphore, struct semaphore_permit *permit);
