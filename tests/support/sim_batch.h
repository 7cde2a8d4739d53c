/* A simulated sender of several pipes, which it lists in a manifest. */
#pragma once

#include "support/sim_transfer.h"

struct sim_batch_config {
	struct sim_transfer_config
		transfer; /* of each pipe; every third is "jam", the rest "job" */
	uint32_t pipe_count;
	uint32_t max_open_count;
	uint64_t open_interval_ns; /* between two attempts to open more pipes */
};

struct sim_batch {
	struct sim_batch_config config;
	struct host *sender;

	/* Private. */
	struct task task;
	uint32_t opened_count;
	uint64_t manifest_id;
	struct sim_transfer *transfers[];
};

/* `sender` exits after the last pipe, and owns the result. */
struct sim_batch *sim_batch_start(struct host *sender, const struct sim_batch_config *config);

/* Offers the remaining pipes as aborted with `reason`, as source_set_stop() does. */
void sim_batch_stop(struct sim_batch *batch, const char *reason);

/* Counts the pipes that `receiver` subscribes to and has not started. */
uint32_t sim_batch_count_missing(struct sim_batch *batch, const struct host *receiver);

/* From now on, a manifest result of `receiver` that omits a missing pipe fails the test. */
void sim_batch_check_manifests(struct host *receiver);

/* Asserts that `receiver`, which has exited 0 without --keep, has no batch only in part. */
void sim_batch_assert_none_partial(const struct host *receiver);
