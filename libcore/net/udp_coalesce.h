/*
 * Read coalescing for a UDP socket. A wake-up costs more than reading a datagram, so at a high rate
 * reads are delayed, for as long as the socket buffer allows.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The owner sets `buffer_bytes`, and zeroes the rest. */
struct udp_coalesce {
	uint32_t buffer_bytes; /* the payload capacity of the socket's receive buffer */

	/* Private. */
	uint64_t period_start_ns; /* of the rate measurement */
	uint64_t datagram_count;  /* in that period */
	uint64_t delay_ns;
};

/* Records a read of `datagram_count`. Returns the delay until the next, or 0 to read when ready. */
uint64_t udp_coalesce_update_delay(struct udp_coalesce *coalesce, size_t datagram_count,
				   uint64_t now_ns);
