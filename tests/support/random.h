/* A pseudorandom generator (SplitMix64) whose output for a seed is the same on every machine. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/id.h"

/* Initialize `state` to the seed. */
struct random {
	uint64_t state;
};

uint64_t random_get_u64(struct random *random);

/* Returns a value from 0 to `bound` - 1. */
uint64_t random_get_below(struct random *random, uint64_t bound);

/* Returns a value from `low` to `high`, inclusive. */
uint64_t random_get_between(struct random *random, uint64_t low, uint64_t high);

/* Returns a value from 1 to `max_size`, with a roughly log-uniform distribution. */
size_t random_get_size(struct random *random, size_t max_size);

/*
 * Returns a value below `bound`, shifted right by fewer than `shift_bound` bits. Never draw twice
 * in one expression: the order is unspecified, and sanitizers change it.
 */
uint64_t random_get_shifted(struct random *random, uint64_t bound, unsigned shift_bound);

/* Returns true with `probability`, from 0 to 1. */
bool random_get_bool(struct random *random, double probability);

void random_fill_bytes(struct random *random, uint8_t *data, size_t size);
struct id random_get_id(struct random *random);
