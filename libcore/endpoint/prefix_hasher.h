/*
 * Computes the prefixes (pipe/prefix.h) of a file, a device or a stream, or the keys of a tree's
 * units (pipe/delta.h), in a worker thread.
 */
#pragma once

#include "base/input_stream.h"
#include "os/thread_pool.h"
#include "pipe/delta.h"
#include "pipe/prefix.h"
#include "pipe/rewind_index.h"

struct prefix_hasher_config {
	struct thread_pool *pool;
	struct task *owner;
	int fd;               /* it is duplicated, and its file offset is not used */
	uint64_t base_offset; /* of the pipe's first byte in `fd` */
	uint64_t source_size;
	struct input_stream *stream; /* taken over, and read in place of `fd`; or nullptr */
	struct unit_stream *units;   /* likewise */
	/* Of a pipe with the same source, or nullptr: a segment that differs from it fails. */
	struct rewind_index *rewind_index;
};

enum hasher_result {
	HASHER_PREFIX,
	HASHER_AGAIN,  /* the owner will be woken */
	HASHER_FAILED, /* a read has failed, has reached end of file, or has found changed data */
};

[[nodiscard]] struct prefix_hasher *prefix_hasher_create(const struct prefix_hasher_config *config);

/* Stores in `prefix` the one that is a segment longer than that of the last call. */
[[nodiscard]] enum hasher_result prefix_hasher_poll(struct prefix_hasher *hasher,
						    struct prefix *prefix);

/* With `units`, after HASHER_PREFIX and until the next poll: the keys in place of a prefix. */
const struct unit_keys *prefix_hasher_get_keys(const struct prefix_hasher *hasher);

/* Cancels a running job without waiting for it. `hasher` may be nullptr. */
void prefix_hasher_destroy(struct prefix_hasher *hasher);
