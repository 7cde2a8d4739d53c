/* A set of byte offsets, stored as sorted intervals. Ranges may overlap and arrive in any order. */
#pragma once

#include <stddef.h>

#include "base/budget.h"

struct byte_range {
	uint64_t start;
	uint64_t end; /* one past its last byte */
};

/* Zero-initialise it. */
struct range_set {
	uint64_t total_bytes;
	struct byte_range *ranges; /* sorted, and not adjacent */
	size_t range_count;
	uint64_t charged_bytes;
};

/* If `budget` allows no further interval, the first is dropped, but stays in `total_bytes`. */
void range_set_add_range(struct range_set *set, struct byte_range range, struct budget *budget);

/* Returns the first offset at or after `offset` that is not in the set. */
uint64_t range_set_get_contiguous_end(const struct range_set *set, uint64_t offset);

void range_set_clear(struct range_set *set, struct budget *budget);
