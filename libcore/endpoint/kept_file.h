/*
 * The part of a file sink that continues a pipe after a restart: takes the path over from an
 * earlier process, and gives the pipe's reporter the digests of what was kept.
 */
#pragma once

#include "endpoint/sink_context.h"
#include "os/atomic_directory.h"
#include "os/atomic_file.h"

/* The owner sets the first three fields, and zeroes the rest. */
struct kept_file {
	struct sink_context *context;
	struct sink *sink;
	struct atomic_file *output;

	/* For the current pipe. */
	struct path_lock *lock;
	struct prefix_hasher *hasher;
	bool is_examined;
};

enum kept_file_result {
	KEPT_FILE_WAITING, /* the sink's task will be woken */
	KEPT_FILE_EXAMINE, /* a worker must call atomic_file_find_kept() before the next poll */
	KEPT_FILE_READY,   /* `output` may be opened and written */
};

/* Call it before each write of a byte pipe, while no worker uses `output`. */
[[nodiscard]] enum kept_file_result kept_file_poll(struct kept_file *kept, const char *real_path);

/* A directory pipe uses the next three, in this order, in place of kept_file_poll(). */

/* Returns true once the path may be examined. */
[[nodiscard]] bool kept_file_poll_lock(struct kept_file *kept, const char *real_path);

/* Starts to report what the open `tree` has kept. */
void kept_file_examine_tree(struct kept_file *kept, const struct atomic_directory *tree);

/* Returns true once `seek` says how the pipe uses that data. */
[[nodiscard]] bool kept_file_poll_seek(struct kept_file *kept, struct seek *seek);

/* Call it on each run of the sink. Cancels a suspended pipe if another process needs the path. */
void kept_file_handle_requests(struct kept_file *kept);

/* Call it at the end of each pipe, after `output` was closed if it was opened. */
void kept_file_reset(struct kept_file *kept);
