/* Shows the progress of the active pipes on stderr: on a status line, or as log lines. */
#pragma once

#include "cli/progress_bar.h"
#include "cli/runtime.h"

/* `runtime` and `options` must outlive the display. */
struct progress_display *progress_display_create(struct runtime *runtime, enum program_id program,
						 const struct options *options);
void progress_display_destroy(struct progress_display *display);

/* Describes work that is not in the transfer table: a relay's pipes, or the hosts of a fan-out. */
struct progress_summary {
	char *(*describe)(struct progress_summary *summary); /* returns one line, for free() */

	/* All or none of these are set. With them, the transfer table is not shown. */
	struct progress_bar (*get_bar)(struct progress_summary *summary);
	bool (*is_terminal_busy)(struct progress_summary *summary); /* with output or a prompt */
	void (*log_details)(struct progress_summary *summary);      /* for SIGUSR1 */
};

void progress_display_set_summary(struct progress_display *display,
				  struct progress_summary *summary);

/* Erases the status line, and shows no more progress unless SIGUSR1 asks for it. */
void progress_display_stop(struct progress_display *display);

/* Erases the status line, before a message is printed. nullptr is ignored. */
void progress_display_erase_line(struct progress_display *display);

/* Logs the total and each active pipe once, for SIGUSR1. */
void progress_display_log_status(struct progress_display *display);
