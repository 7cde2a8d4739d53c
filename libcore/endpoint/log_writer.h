/*
 * The part of a file sink that serves message pipes. On the event loop, it plans what a worker does
 * next with the log file: apply the rules for an existing file, append, follow a rotation, or close
 * the file so that another log gets its descriptors.
 */
#pragma once

#include "base/units.h"
#include "endpoint/log_file.h"
#include "endpoint/sink_context.h"

/* A pipe of at most this size ends soon, so its file is not probed, and others may wait for it. */
constexpr uint64_t MAX_SMALL_FILE_SIZE = MIB;

/* The logs of one receiver. The owner sets the first two fields, and zeroes the rest. */
struct log_writer_set {
	struct sink_context *context;
	enum write_mode write_mode; /* --append: WRITE_ATOMIC_APPEND; --force: WRITE_REPLACE */
	LIST_HEAD(, log_writer) open_writers;
};

/* NEW -> CHECKED <-> READY_TO_COMMIT */
enum log_writer_state : uint8_t {
	LOG_WRITER_NEW,
	LOG_WRITER_CHECKED,         /* a job has applied the rules for an existing file */
	LOG_WRITER_READY_TO_COMMIT, /* the pipe's last job has been planned */
};

/* The owner sets `file.output`, `set`, `sink` and `permit.task`, and zeroes the rest. */
struct log_writer {
	struct log_file file;
	struct log_writer_set *set;
	struct sink *sink;
	struct semaphore_permit permit; /* of `log_file_semaphore`, while the file is open */
	LIST_ENTRY(log_writer) entry;
	enum log_writer_state state;
	bool should_reopen; /* set by the owner on SIGHUP */
};

/*
 * Plans the next job for the message pipe that owns the sink's lock. `has_earlier_pipes` means that
 * the file holds other pipes of this run, which must be kept. Returns false if there is nothing to
 * do yet. The caller commits instead in LOG_WRITER_READY_TO_COMMIT.
 */
[[nodiscard]] bool log_writer_plan_job(struct log_writer *writer, bool has_earlier_pipes,
				       struct write_plan *plan);

/* Releases the permit, once the file is closed. It may be called repeatedly. */
void log_writer_release_permit(struct log_writer *writer);
