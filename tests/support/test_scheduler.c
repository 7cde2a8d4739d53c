#include "support/test_scheduler.h"

#include <sys/param.h>

void test_scheduler_run_for(struct scheduler *scheduler, uint64_t duration_ns)
{
	uint64_t end_ns = scheduler->now_ns + duration_ns, next_ns;

	while ((next_ns = scheduler_get_deadline(scheduler)) <= end_ns)
		scheduler_run_tasks(scheduler, MAX(next_ns, scheduler->now_ns));
	scheduler_run_tasks(scheduler, end_ns);
}

void test_scheduler_ignore_wakeup(struct task *)
{
}
