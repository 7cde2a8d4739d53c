#include "base/stop_detector.h"

#include "base/memory.h"
#include "base/units.h"

constexpr uint64_t POLLS_PER_TIMEOUT = 4;

bool stop_detector_poll(struct stop_detector *detector, struct task *task, uint64_t timeout_ns)
{
	if (timeout_ns == NEVER)
		return false;
	uint64_t now_ns = task_get_time(task);
	uint64_t interval_ns = MAX(timeout_ns / POLLS_PER_TIMEOUT, MILLISECOND);
	bool was_stopped = detector->next_poll_ns > 0 &&
			   now_ns > compute_deadline(detector->next_poll_ns, interval_ns);

	if (was_stopped)
		detector->continued_ns = now_ns;
	detector->next_poll_ns = compute_deadline(now_ns, interval_ns);
	task_wake_at(task, detector->next_poll_ns);
	return was_stopped;
}
