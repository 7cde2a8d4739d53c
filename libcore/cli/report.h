/* --report: writes one line of JSON for each pipe and receiver. */
#pragma once

#include "base/error.h"
#include "os/event_loop.h"
#include "session/transfer_table.h"

/*
 * Becomes the observer of `transfers`, to which later write errors are reported. Returns nullptr,
 * and sets `*error`, if `path` cannot be opened.
 */
[[nodiscard]] struct report *report_open(struct event_loop *loop, const char *path,
					 struct transfer_table *transfers, struct error **error);

/* Truncates the file. Without this call, no line is written. nullptr is ignored. */
void report_start(struct report *report);

/* Continues in a new file if the old one was renamed or removed. nullptr is ignored. */
void report_reopen(struct report *report);

/* Waits until every line is written. nullptr is ignored. */
void report_close(struct report *report);
