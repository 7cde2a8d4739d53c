/* A flow's progress over time, for the plot. It is downsampled to stay within a memory budget. */
#pragma once

#include <stddef.h>

#include "base/budget.h"
#include "dump/wait_stats.h"

/* The counts are cumulative. */
struct time_sample {
	uint64_t time_ns;
	uint64_t byte_count;
	uint64_t repair_count;
	struct wait_stats wait_stats;
};

/* Set `budget`, and zero the rest. */
struct time_series {
	struct budget *budget; /* nullptr without --svg */
	uint64_t charged_bytes;
	struct time_sample *samples;
	size_t sample_count;
	uint64_t resolution_ns; /* detail finer than this is dropped */
};

/* `sample->time_ns` must not decrease, and `budget` must be set. */
void time_series_add_sample(struct time_series *series, const struct time_sample *sample);
void time_series_clear(struct time_series *series);
