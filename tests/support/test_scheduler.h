/* For tests that drive a scheduler themselves, in simulated time. */
#pragma once

#include "base/scheduler.h"

/* Runs each task at its deadline, and advances the clock by `duration_ns`. */
void test_scheduler_run_for(struct scheduler *scheduler, uint64_t duration_ns);

/* The function of a task that is only there to be woken. */
void test_scheduler_ignore_wakeup(struct task *task);
