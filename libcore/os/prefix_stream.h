/*
 * Applies an agreed prefix (pipe/prefix.h) to a stream that is generated anew. Its source may have
 * changed since the agreement, so the prefix is hashed again, and a difference is an error.
 */
#pragma once

#include "base/input_stream.h"
#include "pipe/prefix.h"

/* Returns a stream of the first `prefix->size` bytes of `input`, which it borrows. */
[[nodiscard]] struct input_stream *prefix_stream_create(struct input_stream *input,
							const struct prefix *prefix);
