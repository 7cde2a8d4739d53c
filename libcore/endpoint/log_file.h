/*
 * A regular file that messages are appended to in place. It follows its path across log rotation,
 * and is flushed whenever it is closed.
 *
 * Except for log_file_is_open(), these functions block, and run on a worker thread. An error is
 * latched in `output->error`, after which they only close the file.
 */
#pragma once

#include "os/atomic_file.h"

/* The owner sets `output`, and zeroes the rest. */
struct log_file {
	struct atomic_file *output;
	struct stat identity;   /* of the file last opened; `st_nlink` is 0 if there is none */
	struct id creator_uuid; /* of the pipe that created or replaced the file */
	bool has_creator;
	bool was_removed; /* a file that was written has been unlinked */

	/* Events, which the owner clears. */
	bool was_opened;
	bool has_flush_failed; /* so earlier writes may be lost */
};

/* The steps of one job on a file, in the order in which they run. */
struct write_plan {
	bool should_close_first;
	bool should_accept_rotation; /* after SIGHUP, the removal of the old file is no error */
	bool requires_content;       /* the file must hold messages from before a restart */
	bool should_probe;           /* fail if an open would, but leave the file as it is */
	bool should_open;
	/*
	 * WRITE_APPEND opens a log as it is. WRITE_CREATE and WRITE_REPLACE start an empty one; the
	 * former fails if the path exists, unless the user named it and it is empty.
	 */
	enum write_mode write_mode;
	bool should_check_unlinked; /* after the write: fail if the open file has no name */
	bool is_removal_fatal;      /* fail if any file that was written has been removed */
	bool should_close_last;
};

bool log_file_is_open(const struct log_file *log);

/* Runs the steps of `plan` that precede the write. */
void log_file_prepare(struct log_file *log, const struct write_plan *plan);

/* Appends `data`, to a new file if the path was rotated, and runs the remaining steps. */
void log_file_append(struct log_file *log, const struct write_plan *plan,
		     const struct byte_queue *data);

/*
 * For an open `output` that a crashed process may have left in the middle of a message of `kind`.
 * Terminates a partial line, so that the next is not joined to it, and returns true. A partial
 * framed message would corrupt all that follows, so it is an error.
 */
[[nodiscard]] bool log_file_repair_tail(struct atomic_file *output, enum pipe_kind kind);
