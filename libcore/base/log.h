/* Log messages. Logging only formats a line for the `write` callback, so engines may use it. */
#pragma once

#include "base/text.h"

enum log_level {
	LOG_LEVEL_ERROR,  /* always shown */
	LOG_LEVEL_NOTICE, /* hidden by -q: reasons for waiting, and loss that an option permits */
	LOG_LEVEL_EVENT,  /* shown by -v */
};

struct log {
	enum log_level level;
	/* Receives one escaped line, without a newline. nullptr discards all messages. */
	void (*write)(struct log *log, const char *line);
};

/* The whole line is escaped, so the arguments may contain text from a peer. */
void log_write_message(struct log *log, enum log_level level, const char *format, ...)
	PRINTF_LIKE(3, 4);

#define log_error(log, ...) log_write_message(log, LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_notice(log, ...) log_write_message(log, LOG_LEVEL_NOTICE, __VA_ARGS__)
#define log_event(log, ...) log_write_message(log, LOG_LEVEL_EVENT, __VA_ARGS__)
