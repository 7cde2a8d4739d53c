/*
 * The scheduler and the clock of a simulated process, nested in the simulation's scheduler. So the
 * process can be stopped between any two tasks, and its clock can diverge from the others.
 */
#pragma once

#include "base/scheduler.h"

enum sim_process_state {
	SIM_PROCESS_RUNNING,
	SIM_PROCESS_STOPPED,   /* as by SIGSTOP: its clock keeps running */
	SIM_PROCESS_SUSPENDED, /* as by system suspend: its clock stops too */
};

struct sim_process {
	struct scheduler scheduler;
	enum sim_process_state state;
	/* Called after each run; or nullptr. */
	void (*check_invariants)(struct sim_process *process);

	/* Private. */
	struct task task;
	uint64_t clock_offset_ns; /* its clock minus the simulation's, modulo 2^64 */
};

void sim_process_init(struct sim_process *process, struct scheduler *parent_scheduler);
void sim_process_clear(struct sim_process *process);

/* Updates its clock and schedules a run. Call it before changing its state from outside. */
void sim_process_sync_and_wake(struct sim_process *process);

/* As task_wake_at() for a task of `process`, with `deadline_ns` on the simulation's clock. */
void sim_process_wake_task_at(struct sim_process *process, struct task *task, uint64_t deadline_ns);

void sim_process_set_state(struct sim_process *process, enum sim_process_state state);

/* Steps its clock forward by `duration_ns`. */
void sim_process_advance_clock(struct sim_process *process, uint64_t duration_ns);
