/* The sink back end for a descriptor that can be polled: a pipe, FIFO, socket or terminal. */
#pragma once

#include "endpoint/sink_context.h"

/*
 * Takes ownership of `inherited_fd`, and copies `label`. If `inherited_fd` is -1, `label` is a
 * path: the sink opens it for each pipe, or once if it is SINK_SHARED, and waits for a FIFO's
 * reader.
 */
struct sink *sink_fd_create(struct sink_context *context, int inherited_fd, const char *label);
