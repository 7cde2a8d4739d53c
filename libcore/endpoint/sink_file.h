/* The sink back end for regular files and block devices, which worker threads write. */
#pragma once

#include "endpoint/log_writer.h"

/* The file sinks of one receiver, at most one for each real path. The owner sets up `logs`. */
struct sink_file_set {
	RB_HEAD(sink_file_tree, sink_file) files;
	struct log_writer_set logs;
};

/* The path is `directory`/`subdirectory`/`name`. The strings are copied. */
struct sink_file_config {
	const char *directory;
	const char *real_directory; /* `directory` with symbolic links resolved */
	const char *subdirectory;   /* or nullptr */
	const char *name;
	enum path_trust trust;
	enum write_mode write_mode; /* for byte pipes; message pipes use `logs.write_mode` */
};

/*
 * Returns a new reference to the file's sink. The file is not touched before a pipe is written.
 * In a SINK_SHARED sink, later byte pipes are appended to the first.
 */
struct sink *sink_file_open(struct sink_file_set *set, const struct sink_file_config *config);

/* Returns a sink that writes the inherited `fd` at its current offset. `label` is copied. */
struct sink *sink_file_create_inherited(struct sink_file_set *set, int fd, const char *label);

/* Makes each log file reopen its path before the next write. */
void sink_file_reopen_all(struct sink_file_set *set);
