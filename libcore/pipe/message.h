/* Message boundaries in the three kinds of message pipe: lines, NUL-terminated and framed. */
#pragma once

#include "pipe/info.h"

/* A position in a pipe, or the distance between two. Lost messages count; their bytes do not. */
struct extent {
	uint64_t bytes;
	uint64_t messages;
};

constexpr struct extent EXTENT_UNLIMITED = { UINT64_MAX, UINT64_MAX };

/* `kind` is PIPE_LINES or PIPE_NULL. */
uint8_t message_get_terminator(enum pipe_kind kind);

/* Returns the size, prefix included, of the framed message whose length prefix is at `data`. */
uint64_t message_get_framed_size(const uint8_t *data);

/* Returns the longest prefix of `data` that consists of complete messages and fits in `limit`. */
struct extent message_find_span(enum pipe_kind kind, const uint8_t *data, struct extent limit);
