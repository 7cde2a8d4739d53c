/* A sliding window that detects duplicates among recent sequence numbers, as in RFC 4303. */
#pragma once

#include <stdint.h>

constexpr int REPLAY_WINDOW_SIZE = 4096;

/* All zeroes is an empty window. */
struct replay_window {
	uint64_t end; /* one past the highest recorded number */
	uint64_t bitmap[REPLAY_WINDOW_SIZE / 64];
};

/* Whether `sequence` has been recorded, or is older than the window. */
bool replay_window_is_duplicate(const struct replay_window *window, uint64_t sequence);

/* Records `sequence`. Returns false if it is a duplicate. */
bool replay_window_test_and_set(struct replay_window *window, uint64_t sequence);
