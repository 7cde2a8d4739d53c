#include "pipe/limits.h"

#include "base/memory.h"
#include "base/units.h"
#include "pipe/pipe.h"

struct limits limits_get_defaults(void)
{
	return (struct limits){
		.read_size = 2 * PIPE_CHUNK_SIZE,
		.write_size = 4 * PIPE_CHUNK_SIZE,
		.block_in_timeout_ns = NEVER,
		.block_out_timeout_ns = NEVER,
		.timeout_ns = 30 * SECOND,
		.idle_timeout_ns = NEVER,
	};
}

uint64_t limits_clamp_window(const struct limits *limits, uint64_t window)
{
	bool has_queue_limit =
		limits->max_queue_bytes > 0 && limits->overflow_policy == OVERFLOW_WAIT;

	return has_queue_limit ? MIN(window, limits->max_queue_bytes) : window;
}
