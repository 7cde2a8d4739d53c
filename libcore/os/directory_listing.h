/*
 * The names in a directory, in byte order and in bounded memory. A directory whose names do not fit
 * is scanned once for each range of names that does.
 */
#pragma once

#include <stddef.h>

/* The owner sets `fd`, which it keeps open, and `max_bytes`, and zeroes the rest. */
struct directory_listing {
	int fd;
	size_t max_bytes;
	size_t used_bytes;

	/* Private. */
	char **names;
	size_t count, capacity, next_index;
	bool is_last_range;
};

/* Stores the next name, valid until the next call, or nullptr at the end. Returns an errno. */
[[nodiscard]] int directory_listing_read_name(struct directory_listing *listing, const char **name);

void directory_listing_clear(struct directory_listing *listing);
