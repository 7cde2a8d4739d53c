/* A buffer as the archive of a tree (pipe/delta.h): each part of a fixed size is one unit. */
#pragma once

#include "base/slice.h"
#include "pipe/delta.h"

struct test_units {
	struct unit_stream stream;
	struct iovec unread;
	size_t unit_size;
	uint64_t next_index;
};

/* `data` is borrowed, and the stream need not be destroyed. */
struct test_units test_units_create(const uint8_t *data, size_t size, size_t unit_size);

/* Returns the delta of `source` against `kept`, which it takes over. */
[[nodiscard]] struct slice test_units_encode(struct test_units source, struct unit_set *kept);

/* Decodes `delta` into `output`, until that is full or a failure occurs. Returns the size. */
size_t test_units_decode(struct test_units kept, struct iovec delta, struct iovec output,
			 struct error **error);
