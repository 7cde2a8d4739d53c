/*
 * The base type of an output: a file, a descriptor, a command or a connection. A delivery acquires
 * the sink's lock (sink_lock.h), queues bytes, and then requests a commit or a discard. A back end
 * embeds the sink and performs the I/O; this module makes no system call.
 */
#pragma once

#include "base/byte_queue.h"
#include "base/error.h"
#include "pipe/pipe.h"

/*
 *   WRITING -> COMMITTING -> DISCARDING -> DONE
 *
 * Any state may be skipped. The sink returns to WRITING whenever the lock changes its owner.
 */
enum sink_state : uint8_t {
	SINK_WRITING,
	SINK_COMMITTING, /* the back end writes `pending`, and makes the output final */
	SINK_DISCARDING, /* the back end rolls back what it can */
	SINK_DONE,       /* either has finished, or the back end has failed and cleaned up */
};

enum sink_sharing : uint8_t {
	SINK_EXCLUSIVE, /* a pipe keeps the lock until it ends */
	SINK_SHAREABLE, /* meant for one pipe; if more arrive, their messages interleave */
	SINK_SHARED,    /* meant for many pipes, so none requests the lock before it has data */
};

/* One pipe that uses a sink. */
struct sink_client {
	struct pipe *pipe;
	struct task *task;
	struct prefix_reporter *reporter; /* if the back end must look for kept data; or nullptr */
	TAILQ_ENTRY(sink_client) lock_entry;
	LIST_ENTRY(sink_client) flush_entry;
	uint64_t flushing_message_count; /* consumed when the latest flush began */
};

struct sink;

struct sink_type {
	/* Does the work of `state` without blocking. It is called only while the sink is locked. */
	void (*advance)(struct sink *sink);
	/* Frees the struct that embeds the sink. */
	void (*destroy)(struct sink *sink);
	size_t max_pending_bytes;
	/*
	 * Arranges for sink_begin_flush() and sink_end_flush() to be called, even if the sink is
	 * unlocked. `is_urgent` means that a sender waits for the flush. It is nullptr for a back
	 * end that makes nothing durable before the commit.
	 */
	void (*schedule_flush)(struct sink *sink, bool is_urgent);
	/*
	 * Returns the largest `pending_hole_size` for the current pipe. If that is 0, or the
	 * function is nullptr, holes arrive as zeroes in `pending`.
	 */
	uint64_t (*get_max_hole_size)(const struct sink *sink);
};

struct sink {
	const struct sink_type *type;
	const char *label; /* for error messages; the back end sets and owns it */
	struct task task;
	uint64_t pending_hole_size; /* zeroes that precede `pending` */
	struct byte_queue pending;
	uint64_t accepted_bytes; /* these two count over all pipes */
	uint64_t written_bytes;
	uint64_t last_progress_ns; /* of a write, a change of owner, or new data after idle time */
	uint32_t reference_count;
	enum sink_state state;
	enum sink_sharing sharing;
	bool can_keep_data; /* the back end serves a client's `reporter` */

	/* For the pipe that owns the lock. */
	struct error *error;
	const char *discard_reason; /* in SINK_DISCARDING; the delivery owns it */
	int exit_status;            /* of a command, or STATUS_NONE */

	/* Only sink_lock.c modifies these. */
	unsigned deferred_count;
	struct sink_client *last_deferred;    /* the last that only has to commit, or nullptr */
	TAILQ_HEAD(, sink_client) lock_queue; /* the first owns the lock */

	LIST_HEAD(, sink_client) flush_waiters; /* have consumed messages that are not durable */
	struct error *flush_error;              /* the latest */
	uint64_t flush_error_count;
};

/* Returns a sink that accepts everything and writes nothing. */
struct sink *sink_create_null(struct scheduler *scheduler);

/* Returns `sink`, with one more reference. */
struct sink *sink_retain(struct sink *sink);

/* Destroys the sink with its last reference. Ignores nullptr. */
void sink_release(struct sink *sink);

/* Returns the pipe that owns the lock, or nullptr. */
struct pipe *sink_get_current_pipe(const struct sink *sink);

/* Returns the reporter of that pipe, which must exist, or nullptr if it has none. */
struct prefix_reporter *sink_get_current_reporter(const struct sink *sink);

/* For back ends. */

/* The caller owns the first reference. The sink starts as SINK_EXCLUSIVE. */
void sink_init(struct sink *sink, const struct sink_type *type, struct scheduler *scheduler);

/* Adds `size`, which may be 0, to `written_bytes`, records progress, and wakes the lock's owner. */
void sink_record_write(struct sink *sink, size_t size);

/* Enters SINK_DONE. Takes ownership of `error`, which is nullptr on success. */
void sink_set_result(struct sink *sink, struct error *error);

/* Starts a flush of the messages written so far. Returns false if all of them are durable. */
[[nodiscard]] bool sink_begin_flush(struct sink *sink);

/* Confirms the messages that had been written at sink_begin_flush() as durable. */
void sink_end_flush(struct sink *sink);

/*
 * Fails every pipe that uses the sink now: the kernel reports a lost write once, and the data may
 * belong to any of them. Takes ownership of `error`.
 */
void sink_fail_flush(struct sink *sink, struct error *error);

/* For deliveries. */

/* Requests that the consumed messages of `client` be confirmed as durable, in a batch. */
void sink_request_flush(struct sink *sink, struct sink_client *client);

/* Withdraws that request, if there is one. It must be called before `client` is freed. */
void sink_cancel_flush(struct sink_client *client);

/* The remaining functions are for the owner of the lock. */

uint64_t sink_get_unwritten_bytes(const struct sink *sink);
size_t sink_get_free_space(const struct sink *sink);

/* Appends `slice` to `pending`, and takes ownership of it. */
void sink_write(struct sink *sink, struct slice slice);

/* Whether the back end takes holes. If not, the owner writes their zeroes with sink_write(). */
bool sink_accepts_holes(const struct sink *sink);

/* Returns the largest hole that sink_write_hole() takes now: 0 while `pending` has data. */
uint64_t sink_get_free_hole_size(const struct sink *sink);
void sink_write_hole(struct sink *sink, uint64_t size);

/* Each enters its state, unless the sink is in a later one. `reason` must outlive the lock. */
void sink_commit(struct sink *sink);
void sink_discard(struct sink *sink, const char *reason);
