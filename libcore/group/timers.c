#include "group/timers.h"

#include "base/memory.h"

bool backoff_is_running(const struct backoff *backoff)
{
	return backoff->interval_ns > 0;
}

void backoff_schedule_retry(struct backoff *backoff, uint64_t now_ns)
{
	backoff->deadline_ns = now_ns + backoff->interval_ns;
	if (backoff->interval_ns < GROUP_HEARTBEAT_NS)
		backoff->interval_ns = MIN(2 * backoff->interval_ns, GROUP_HEARTBEAT_NS);
}

bool backoff_poll_retry(struct backoff *backoff, struct task *task)
{
	if (!task_poll_deadline(task, backoff->deadline_ns))
		return false;
	backoff_schedule_retry(backoff, task_get_time(task));
	task_wake_at(task, backoff->deadline_ns);
	return true;
}

enum liveness_result liveness_timer_poll_tick(struct liveness_timer *timer, struct task *task)
{
	uint64_t now_ns = task_get_time(task), tick_ns = timer->last_tick_ns + GROUP_HEARTBEAT_NS;

	if (!task_poll_deadline(task, tick_ns))
		return LIVENESS_NOT_DUE;
	timer->was_late = !timer->was_late && now_ns >= tick_ns + GROUP_HEARTBEAT_NS;
	timer->last_tick_ns = now_ns;
	task_wake_at(task, now_ns + GROUP_HEARTBEAT_NS);
	return timer->was_late ? LIVENESS_LATE : LIVENESS_DUE;
}
