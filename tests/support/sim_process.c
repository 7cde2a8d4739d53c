#include "support/sim_process.h"

#include "base/memory.h"
#include "base/units.h"

static uint64_t get_local_time(const struct sim_process *process)
{
	return task_get_time(&process->task) + process->clock_offset_ns;
}

static void run_process_task(struct task *task)
{
	struct sim_process *process = CONTAINER_OF(task, struct sim_process, task);

	if (process->state != SIM_PROCESS_RUNNING)
		return;
	scheduler_run_tasks(&process->scheduler, get_local_time(process));
	if (process->check_invariants)
		process->check_invariants(process);
	uint64_t deadline_ns = scheduler_get_deadline(&process->scheduler);

	if (deadline_ns <= get_local_time(process))
		task_wake(task);
	else if (deadline_ns != NEVER)
		task_wake_at(task, deadline_ns - process->clock_offset_ns);
}

void sim_process_init(struct sim_process *process, struct scheduler *parent_scheduler)
{
	*process = (struct sim_process){};
	scheduler_init(&process->scheduler, parent_scheduler->now_ns);
	task_init(&process->task, parent_scheduler, run_process_task);
	task_wake(&process->task);
}

void sim_process_clear(struct sim_process *process)
{
	task_cancel(&process->task);
}

void sim_process_sync_and_wake(struct sim_process *process)
{
	if (process->state != SIM_PROCESS_SUSPENDED)
		process->scheduler.now_ns = get_local_time(process);
	task_wake(&process->task);
}

void sim_process_wake_task_at(struct sim_process *process, struct task *task, uint64_t deadline_ns)
{
	if (process->state != SIM_PROCESS_RUNNING || deadline_ns <= task_get_time(&process->task)) {
		task_wake(task);
		task_wake(&process->task);
	} else {
		task_wake_at(task, deadline_ns + process->clock_offset_ns);
		task_wake_at(&process->task, deadline_ns);
	}
}

void sim_process_set_state(struct sim_process *process, enum sim_process_state state)
{
	sim_process_sync_and_wake(process);
	process->clock_offset_ns = process->scheduler.now_ns - task_get_time(&process->task);
	process->state = state;
}

void sim_process_advance_clock(struct sim_process *process, uint64_t duration_ns)
{
	process->clock_offset_ns += duration_ns;
	sim_process_sync_and_wake(process);
}
