/*
 * The prefixes (pipe/prefix.h) of the source of a rewindable pipe. The producer computes them on
 * demand, beside its data, and once for all receivers.
 */
#pragma once

#include "pipe/pipe.h"

enum source_prefix_result {
	SOURCE_PREFIX_FOUND,
	SOURCE_PREFIX_PENDING, /* the consumer will be woken */
	SOURCE_PREFIX_UNREADABLE,
};

/* For the consumer: extends `prefix`, which is empty or an earlier result, by one segment. */
[[nodiscard]] enum source_prefix_result source_prefixes_poll_next(struct pipe *pipe,
								  struct prefix *prefix);

/* For the producer: whether `pipe` is rewindable, and its longest prefix must be extended. */
bool source_prefixes_is_requested(const struct pipe *pipe);

/* Returns the longest prefix that has been computed, which is the empty one at first. */
struct prefix source_prefixes_get_longest(const struct pipe *pipe);

/* Answers the request. `prefix` is nullptr if the source cannot be read that far. */
void source_prefixes_append(struct pipe *pipe, const struct prefix *prefix);
