/* The limits that users can set, which apply to links, groups and endpoints. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum overflow_policy { OVERFLOW_WAIT, OVERFLOW_CLOSE };

/* "In" is what a link or an endpoint reads, and "out" is what it writes. A timeout may be NEVER. */
struct limits {
	size_t read_size;
	size_t write_size;
	uint64_t window_bytes;    /* 0 adapts it to the bandwidth-delay product */
	uint64_t window_messages; /* 0 for no limit */
	size_t max_queue_bytes;   /* 0 leaves it to the link or group */
	enum overflow_policy overflow_policy;
	uint64_t block_in_timeout_ns;  /* for a sink to accept received data */
	uint64_t block_out_timeout_ns; /* for a receiver to accept queued data */
	uint64_t timeout_ns;           /* for an absent or unresponsive peer */
	uint64_t idle_timeout_ns;      /* for the first sender, or for data on a one-way link */
};

struct limits limits_get_defaults(void);

/* Returns `window`, capped at `max_queue_bytes` (--queue) if flow control enforces that limit. */
uint64_t limits_clamp_window(const struct limits *limits, uint64_t window);
