/* Computes progress figures, and the text of wait reasons, from the transfer table. */
#pragma once

#include "cli/progress_bar.h"
#include "cli/runtime.h"

struct progress_stats {
	const struct runtime *runtime;
	enum program_id program;
	const struct options *options;
};

/* The rate is the average since the pipe started. */
struct progress_bar progress_stats_get_pipe(const struct progress_stats *stats,
					    const struct transfer *transfer);

/* The sum over all pipes. It has a rate only if exactly one pipe is active. */
struct progress_bar progress_stats_get_total(const struct progress_stats *stats);

/* Whether --rate is delaying data. */
bool progress_stats_is_rate_limited(const struct progress_stats *stats);

/* Returns the label of that sum, for free(); or nullptr before the first pipe. */
char *progress_stats_format_label(const struct progress_stats *stats);
