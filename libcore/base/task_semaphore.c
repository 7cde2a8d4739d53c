#include "base/task_semaphore.h"

void task_semaphore_init(struct task_semaphore *semaphore, size_t permit_count)
{
	TAILQ_INIT(&semaphore->waiters);
	semaphore->available_count = permit_count;
}

bool task_semaphore_acquire(struct task_semaphore *semaphore, struct semaphore_permit *permit)
{
	if (permit->state == PERMIT_IDLE && semaphore->available_count > 0) {
		permit->state = PERMIT_ACQUIRED;
		semaphore->available_count--;
	} else if (permit->state == PERMIT_IDLE) {
		permit->state = PERMIT_WAITING;
		TAILQ_INSERT_TAIL(&semaphore->waiters, permit, entry);
	}
	return permit->state == PERMIT_ACQUIRED;
}

void task_semaphore_release(struct task_semaphore *semaphore, struct semaphore_permit *permit)
{
	struct semaphore_permit *next = TAILQ_FIRST(&semaphore->waiters);

	if (permit->state == PERMIT_WAITING) {
		TAILQ_REMOVE(&semaphore->waiters, permit, entry);
	} else if (permit->state == PERMIT_ACQUIRED && next) {
		TAILQ_REMOVE(&semaphore->waiters, next, entry);
		next->state = PERMIT_ACQUIRED;
		task_wake(next->task);
	} else if (permit->state == PERMIT_ACQUIRED) {
		semaphore->available_count++;
	}
	permit->state = PERMIT_IDLE;
}
