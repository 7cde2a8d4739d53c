/* Segments the queued chunks of a tx pipe into blocks. */
#pragma once

#include "group/block.h"
#include "pipe/compressor.h"
#include "pipe/pipe.h"

/* Start with a zeroed `compress_backoff`. */
struct block_builder {
	struct pipe *pipe;
	struct compressor *compressor;
	struct compress_backoff compress_backoff;
	size_t symbol_size;
	bool allows_holes; /* otherwise a hole is sent as zeroes */
};

/*
 * Dequeues up to `limit` into `block`, whose `bytes` the caller owns, and compresses the payload if
 * that saves space. Returns false if only gaps were queued.
 */
[[nodiscard]] bool block_builder_build_block(struct block_builder *builder, struct extent limit,
					     uint8_t compression_level,
					     struct encoded_block *block);
