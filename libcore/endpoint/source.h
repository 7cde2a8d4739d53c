/*
 * The producer of one pipe: writes to it what it reads from a descriptor, and frees itself when the
 * pipe has its result.
 */
#pragma once

#include "endpoint/source_context.h"
#include "net/duplex_socket.h"
#include "os/child.h"
#include "os/descriptor.h"
#include "os/tree_archiver.h"
#include "session/send_tracker.h"

struct source_config {
	/* Taken over. It is ignored with `duplex`, and has fd -1 for a pipe that fails at once. */
	struct descriptor descriptor;
	const char *path; /* for messages, or nullptr; it must outlive the source */
	struct duplex_socket *duplex;
	struct tree_archiver *archiver; /* taken over; nullptr unless `descriptor` is a directory */
};

/* What a command's nonzero exit status does to its pipes. */
enum exit_policy : uint8_t { EXIT_POLICY_FAIL_PIPE, EXIT_POLICY_FORWARD };

/* Before any task runs, the caller must call source_open_pipe() or source_attach_reverse_pipe(). */
[[nodiscard]] struct source *source_create(struct source_context *context,
					   const struct source_config *config);

/* Returns a new pipe, which the caller offers to the switch through `config->port`. */
[[nodiscard]] struct pipe *source_open_pipe(struct source *source, const struct pipe_info *info,
					    const struct send_tracker_config *config);

/* Makes the pipe, which must be new, rewindable if its kind and the input allow that. */
void source_enable_rewind(struct source *source);

/* Makes `source` the producer of the reverse half of `forward`. */
void source_attach_reverse_pipe(struct source *source, struct pipe *forward);

/* The pipe ends only after `child` has exited. source_get_task() must be a waiter of `child`. */
void source_attach_child(struct source *source, struct child *child, enum exit_policy policy);

/* Fails the pipe as send_tracker_fail() does. Takes over `error`; nullptr has no effect. */
void source_set_error(struct source *source, struct error *error);

struct task *source_get_task(struct source *source);

/*
 * The command that writes to the sources of `batch` has exited. Each sends what the command wrote,
 * waits briefly for EOF, and then ends, even if a daemon keeps its kernel pipe open. The daemon's
 * later writes succeed, and are discarded. A second call has no effect.
 */
void source_limit_eof_wait(struct source_context *context, const struct transfer_batch *batch);

/* Resets the socket of each source that reads a forwarded connection. */
void source_abort_connections(struct source_context *context, const char *reason);

/* Whether any source waits for a receiver's sink. */
bool source_is_any_blocked(const struct source_context *context);
