/*
 * The input of vpipe-dump: a network interface, a pcap or pcapng file, or a saved stream (the raw
 * bytes of a link). A file may be compressed with gzip.
 */
#pragma once

#include "base/log.h"
#include "dump/dissector.h"
#include "dump/input.h"

struct capture_config {
	const char *interface; /* nullptr to read `path` */
	const char *path;      /* "-" for stdin */
	struct input_signals signals;
	FILE *output;    /* flushed before each blocking wait */
	struct log *log; /* for warnings and statistics */
};

/* Opens the input and detects its format, but decodes no packet. Returns nullptr on error. */
[[nodiscard]] struct capture *capture_open(const struct capture_config *config,
					   struct error **error);
void capture_close(struct capture *capture);

/* Whether the input is a saved stream, which has neither packets nor timestamps. */
bool capture_is_raw(const struct capture *capture);

/* Sets a pcap-filter(7) `expression`, which must outlive `capture`. Call it at most once. */
[[nodiscard]] struct error *capture_set_filter(struct capture *capture, const char *expression);

/*
 * Passes all input to `dissector`, and calls dissector_end_capture(). Fails if the input is
 * invalid, truncated or unreadable, or if a signal interrupts the reading of a regular file.
 */
[[nodiscard]] struct error *capture_dissect_input(struct capture *capture,
						  struct dissector *dissector);
