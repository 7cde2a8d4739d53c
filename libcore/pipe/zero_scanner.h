/* Writes a source's bytes to a pipe, and turns each long run of zeroes into a hole. */
#pragma once

#include "pipe/pipe.h"

/* A shorter run saves too little to pay for a fragmented file and for the extra frames. */
constexpr size_t ZERO_SCANNER_MIN_RUN_SIZE = 32 << 10;

/* Zero-initialize it. */
struct zero_scanner {
	uint64_t hole_end; /* the pipe offset after the latest hole, or 0 */
};

/*
 * Appends `data` to the byte pipe `pipe`, and takes ownership of it. A run must lie within `data`,
 * unless it continues a hole. Dense data costs one short comparison for each minimal run size.
 */
void zero_scanner_write_data(struct zero_scanner *scanner, struct pipe *pipe, struct slice data);

/* As pipe_write_hole(), for a hole that the source knows of. */
void zero_scanner_write_hole(struct zero_scanner *scanner, struct pipe *pipe, uint64_t size);

/* Whether the last thing written to `pipe` is a hole. */
bool zero_scanner_is_in_hole(const struct zero_scanner *scanner, const struct pipe *pipe);
