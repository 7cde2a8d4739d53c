#include "fanout/stall_timer.h"

#include "base/units.h"

struct error *stall_timer_poll(struct stall_timer *timer, struct task *task,
			       const struct limits *limits, bool is_waiting, uint64_t offset)
{
	if (!is_waiting) {
		timer->is_running = false;
		return nullptr;
	}
	bool was_stopped = stop_detector_poll(&timer->stop_detector, task, limits->timeout_ns);

	if (was_stopped || !timer->is_running || offset != timer->offset)
		timer->start_ns = task_get_time(task);
	timer->offset = offset;
	timer->is_running = true;
	if (!task_poll_deadline(task, compute_deadline(timer->start_ns, limits->timeout_ns)))
		return nullptr;
	return error_create(
		ERROR_LIMIT, "the command read no input for %s, at offset %s (--timeout)",
		units_format_duration(limits->timeout_ns).text, units_format_size(offset).text);
}
