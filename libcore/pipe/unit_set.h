/*
 * The units (pipe/delta.h) that the subscribers of a pipe have kept, in 8 bytes for each. A key is
 * the start of a unit's digest. It only selects what is omitted: a subscriber checks all of the
 * digest, so a collision fails the pipe, and cannot alter it.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr size_t UNIT_KEY_SIZE = 8;
constexpr size_t MAX_REPORT_KEY_COUNT = 64;
constexpr uint64_t MAX_UNIT_COUNT = 4 << 20; /* further units are sent again */

/* The keys of one report. */
struct unit_keys {
	size_t count;
	uint8_t bytes[MAX_REPORT_KEY_COUNT * UNIT_KEY_SIZE];
};

[[nodiscard]] struct unit_set *unit_set_create();

/* `set` may be nullptr. */
void unit_set_destroy(struct unit_set *set);

/* Counts one more subscriber that has `key`. A new key is ignored if the set is full. */
void unit_set_add_key(struct unit_set *set, const uint8_t key[UNIT_KEY_SIZE]);

/* Removes the keys that were added less than `min_count` times. Returns how many remain. */
size_t unit_set_remove_rare_keys(struct unit_set *set, size_t min_count);

bool unit_set_has_key(const struct unit_set *set, const uint8_t key[UNIT_KEY_SIZE]);
