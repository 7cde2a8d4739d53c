/* What the progress display shows for vpipe-fanout. */
#pragma once

#include "cli/fanout_fleet.h"
#include "cli/progress_display.h"

struct fanout_progress {
	struct progress_summary summary;
	struct program *program;
	const struct fanout_fleet *fleet;
	const struct fanout_session_context *context;
};

/* Registers `progress` with the display of `program`. */
void fanout_progress_init(struct fanout_progress *progress, struct program *program,
			  const struct fanout_fleet *fleet,
			  const struct fanout_session_context *context);
