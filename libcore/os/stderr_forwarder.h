/*
 * Copies the output of sink commands to a stderr that may break and be replaced, as ssh's does
 * under --resume. A command that wrote to the broken stderr itself would die of SIGPIPE.
 * It also retains the end of that output, which shows why a --via command has failed.
 */
#pragma once

#include "os/child.h"

/* Returns nullptr, and sets `*error`, on failure. */
[[nodiscard]] struct stderr_forwarder *stderr_forwarder_create(struct scheduler *scheduler,
							       struct error **error);

/* Returns the descriptor that commands get as their stderr. `forwarder` keeps owning it. */
int stderr_forwarder_get_input(const struct stderr_forwarder *forwarder);

/* Returns the end of the output since the last call, at most PIPE_BUF bytes, for free(). */
[[nodiscard]] char *stderr_forwarder_pop_recent_output(struct stderr_forwarder *forwarder);

/* First forwards the remaining output, as far as that does not block. nullptr is ignored. */
void stderr_forwarder_destroy(struct stderr_forwarder *forwarder);

/* Replaces this process's stderr with `fd`, and takes ownership of `fd`. */
void stderr_forwarder_set_output(struct stderr_forwarder *forwarder, int fd);
