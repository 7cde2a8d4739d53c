/*
 * A sender's operands as a port of the switch. Streams and commands start at once; regular files
 * start in order, within a window that bounds how many are in flight.
 */
#pragma once

#include "endpoint/endpoint.h"
#include "endpoint/sink_context.h"
#include "endpoint/source_context.h"

struct source_spec {
	struct endpoint endpoint; /* of an operand */
	int command_fd;           /* 0 for an operand; else the descriptor of the command to read */
	struct pipe_info info;    /* without `uuid`, `origin`, `size` and `attributes` */
	struct manifest_reference manifest_reference; /* zero if no manifest lists the pipe */
};

bool source_spec_is_stdin(const struct source_spec *spec);
bool source_spec_is_listener(const struct source_spec *spec);

/* `specs` and `command` must outlive the set, and the endpoints' texts the process. */
struct source_set_config {
	const struct source_spec *specs; /* those with a `command_fd` come last */
	size_t spec_count;
	char *const *command; /* after "--", or nullptr */
	uint32_t quorum;
	bool allows_further_passes; /* a group with --expect: sources are made rewindable */
	bool is_resumable;          /* with that, --resume: a group continues after kept data */
	bool is_sequential; /* a link without flow control sends one regular file at a time */
	bool should_log_confirmations; /* at the end: how many receivers confirmed the pipes */
	bool is_stdin_link;
	bool is_stdout_link;
};

/*
 * Call before the event loop runs: it stats the operands and opens the first files, which may
 * block. `owner` is woken when source_set_is_done(). If it cannot listen, it reports the error to
 * the transfer table and returns nullptr. With `is_stdin_link`, it starts nothing yet.
 */
[[nodiscard]] struct source_set *source_set_create(struct source_context *context,
						   struct sink_context *sink_context,
						   const struct source_set_config *config,
						   struct task *owner);

/*
 * With `is_stdin_link`: listens and starts the sources, unless the set has been stopped. Until then
 * the process may hand its connection over, and must not run a command or read from a FIFO.
 */
[[nodiscard]] struct error *source_set_start(struct source_set *set);

/* `set` may be nullptr. */
void source_set_destroy(struct source_set *set);

/* Whether no more pipes will be opened, and each pipe has its result. */
bool source_set_is_done(const struct source_set *set);

/* Stops listening, and fails the files that have not started with `reason`. */
void source_set_stop(struct source_set *set, const char *reason);
