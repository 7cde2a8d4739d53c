/* The operator's side of vpipe-fanout's data path: binds stdin and ssh's descriptors to fanout/. */
#pragma once

#include "cli/program.h"
#include "fanout/host.h"

/*
 * Starts to read stdin, with the options of `program`, whose runtime must be started. For each of
 * the `host_count` hosts, the caller later calls exactly one of the next three functions; until
 * then, the input is retained for that host. A read error fails every host.
 */
[[nodiscard]] struct fanout_input *fanout_input_create(struct program *program, size_t host_count);

/*
 * Adds a host on which ssh has started the agent. Takes over `read_fd` and `write_fd`, which are
 * ssh's stdout and stdin. `name` is copied. `owner` is woken by output and by a change of state.
 */
[[nodiscard]] struct fanout_host *fanout_input_add_agent(struct fanout_input *input,
							 const char *name, int read_fd,
							 int write_fd, struct task *owner);

/*
 * Returns a started byte pipe with a copy of the input, for a host that has no agent. The caller
 * attaches a consumer, which sends no response, and detaches when the host is done. The pipe is
 * aborted if the input fails, or if none of its queued data is popped for --timeout.
 */
[[nodiscard]] struct pipe *fanout_input_open_copy(struct fanout_input *input);

/* Accounts for a host whose login has failed. */
void fanout_input_skip_host(struct fanout_input *input);

/* Returns the expected size of the input if stdin is a regular file, and otherwise SIZE_UNKNOWN. */
uint64_t fanout_input_get_size(const struct fanout_input *input);

/* Handles a signal: every host whose input is incomplete fails, and its command is killed. */
void fanout_input_interrupt(struct fanout_input *input);

/* Every host must have been destroyed. It must precede program_stop_runtime(). */
void fanout_input_destroy(struct fanout_input *input);
