/*
 * Writes one file durably, so that its final name never refers to incomplete data.
 *
 *   set_source -> open -> write... -> apply_metadata -> flush -> commit -> flush_directory -> close
 *
 * Closing before the commit discards the data, unless the pipe is continuable. The calls block, and
 * only one thread at a time may make them, except for atomic_file_avoid_partial_name(). The first
 * failure is latched in `error`, so a caller may check that later instead of the boolean result of
 * each call.
 */
#pragma once

#include <pthread.h>

#include "base/byte_queue.h"
#include "os/block_device.h"
#include "os/file_system.h"
#include "os/kept_data.h"
#include "os/partial_file.h"
#include "pipe/pipe.h"

enum write_mode {
	/* These write a temporary file first. */
	WRITE_CREATE,
	WRITE_REPLACE,
	WRITE_ATOMIC_APPEND, /* the commit appends the temporary file */
	/* These write in place. */
	WRITE_APPEND,
	WRITE_DEVICE,
};

bool write_mode_is_in_place(enum write_mode write_mode);

/* The pipe that is being written. */
struct atomic_file_source {
	struct id uuid;
	uint64_t size;       /* of a byte pipe, or SIZE_UNKNOWN */
	uint64_t hole_bytes; /* of `size`, as far as is known beforehand */
	struct file_metadata metadata;
	uint64_t appended_size;
	bool is_continuable;
	bool is_repeatable; /* an existing file that equals the pipe counts as its result */
	bool is_checked;    /* against the open file or device */
};

struct atomic_file {
	char *directory;
	char *subdirectory; /* or nullptr */
	char *name;
	char *path;          /* the three above, joined */
	struct id path_hash; /* see os/partial_file.h */
	enum path_trust trust;
	enum write_mode write_mode;
	size_t io_size;        /* the maximum size of one write */
	bool is_inherited;     /* `fd` is open from the start, and is never closed */
	bool should_stay_open; /* after os/fsync_batch.h has committed it */
	int flush_errno;       /* the first errno from flushing an inherited file */
	struct error *error;   /* a caller may take ownership, and reset it to nullptr */

	struct atomic_file_source source;
	struct kept_data kept;
	bool is_comparing; /* `fd` has the final name, and is compared in place of being written */
	bool is_marked;    /* `fd` may have the mark of os/partial_file.h */
	int directory_fd;
	int fd;
	dev_t device;               /* of a regular file, or 0 */
	struct stat open_status;    /* of `fd`, when it was opened */
	struct stat created_status; /* of the last new file that was created, or all zeroes */
	struct disk_guard disk_guard;
	bool should_preserve_mode; /* of `replaced_status` */
	struct stat replaced_status;
	uint64_t size;
	uint64_t writeback_offset;

	pthread_mutex_t lock;          /* protects the two fields below */
	struct partial_file temporary; /* its descriptor is moved to `fd` */
	bool is_partial_name_reserved;
};

/*
 * Copies the strings. `subdirectory` and `name` must each be one valid path component. `real_path`
 * is the whole path, with `directory` as file_system_resolve_path() returns it.
 */
void atomic_file_init(struct atomic_file *file, const char *directory, const char *subdirectory,
		      const char *name, const char *real_path, enum path_trust trust);

/* Writes to the open file or disk `fd`, from its current offset. `label` is for messages. */
void atomic_file_init_inherited(struct atomic_file *file, int fd, const char *label);

void atomic_file_clear(struct atomic_file *file);

/*
 * Sets the pipe that the next calls write, which gives a new file its permissions and its
 * modification time. It does not block. For the current pipe, it updates only `is_continuable`.
 */
void atomic_file_set_source(struct atomic_file *file, const struct pipe *pipe);

/* Sets `kept` to the data with which the pipe may begin. It is optional, and precedes the open. */
void atomic_file_find_kept(struct atomic_file *file, enum write_mode write_mode);

/*
 * Positions the file after `kept.verified_size`, and removes stale partial files that are not used.
 * Also fails if the file or device is known to be unable to store the pipe. WRITE_CREATE accepts an
 * existing file for a continuable pipe, provided that the two turn out to be equal.
 */
bool atomic_file_open(struct atomic_file *file, enum write_mode write_mode);
bool atomic_file_is_open(const struct atomic_file *file);

/* Writes all of `data`. A failed append is rolled back. */
bool atomic_file_write(struct atomic_file *file, const struct byte_queue *data);

/* Writes `size` zeroes: as a hole at the end of a regular file, and otherwise in place. */
bool atomic_file_write_hole(struct atomic_file *file, uint64_t size);

/* Sets the final modification time, owner and mode. A flush must follow. */
bool atomic_file_apply_metadata(struct atomic_file *file);

/* For a file that is written in place, also reports the errors that close() would. */
bool atomic_file_flush(struct atomic_file *file);

/* Replaces atomic_file_flush() after a syncfs(): reports this file's writeback errors. */
bool atomic_file_check_writeback(struct atomic_file *file);

/*
 * Closes a temporary file and gives it its final name, or appends it. Fails if that file or its
 * directory was removed, replaced or truncated.
 */
bool atomic_file_commit(struct atomic_file *file);
bool atomic_file_flush_directory(struct atomic_file *file);

/*
 * Closes the file, and removes it if it is still temporary. The partial file of a continuable pipe
 * stays, unless `error` is set. `error` is kept.
 */
void atomic_file_close(struct atomic_file *file);

/* Switches to a hidden temporary name, because another pipe is named NAME.partial. */
void atomic_file_avoid_partial_name(struct atomic_file *file);
