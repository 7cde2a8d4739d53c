/* Formats the progress of a transfer as one line of text. */
#pragma once

#include "pipe/info.h"

/* A nullptr string, or a count of 0, is omitted. */
struct progress_bar {
	const char *label;
	uint64_t transferred_bytes;
	uint64_t total_bytes; /* or SIZE_UNKNOWN */
	uint64_t bytes_per_second;
	uint32_t joined_count;
	uint32_t expected_count;
	const char *receiver_summary; /* is shown in place of those counts */
	const char *slowest_receiver;
	const char *waiting_pipe; /* the pipe that `wait_reason` is about, if there are several */
	const char *wait_reason;  /* follows "waiting for" */
	const char *unresponsive_peer; /* is shown in place of `wait_reason`, if that is set */
};

/* Returns all fields, unescaped, for free(). */
char *progress_bar_format_text(const struct progress_bar *progress);

/* Returns a bar and the fields that fit, escaped and exactly `width` columns wide, for free(). */
char *progress_bar_render_line(const struct progress_bar *progress, int width);
