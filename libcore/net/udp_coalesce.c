#include "net/udp_coalesce.h"

#include "base/memory.h"
#include "base/units.h"
#include "group/datagram.h"

constexpr uint64_t RATE_PERIOD_NS = 8 * MILLISECOND;
constexpr uint64_t MIN_DELAY_NS = 500 * MICROSECOND;
constexpr uint64_t MAX_DELAY_NS = 2 * MILLISECOND;
constexpr uint64_t MIN_BATCH_DATAGRAMS = 8;   /* fewer are not worth a delay */
constexpr uint64_t MAX_BATCH_DATAGRAMS = 256; /* more would not stay in the CPU cache */

/* The buffer is the sender's flow control window, which must stay open during the delay. */
constexpr uint64_t BUFFER_DIVISOR = 4;

static uint64_t compute_delay_ns(uint64_t interarrival_ns, uint32_t buffer_bytes)
{
	uint64_t capacity = buffer_bytes / DEFAULT_DATAGRAM_SIZE / BUFFER_DIVISOR;

	if (MIN_BATCH_DATAGRAMS * interarrival_ns > MAX_DELAY_NS ||
	    capacity * interarrival_ns < MIN_DELAY_NS)
		return 0;
	return CLAMP(MIN(capacity, MAX_BATCH_DATAGRAMS) * interarrival_ns, MIN_DELAY_NS,
		     MAX_DELAY_NS);
}

uint64_t udp_coalesce_update_delay(struct udp_coalesce *coalesce, size_t datagram_count,
				   uint64_t now_ns)
{
	uint64_t elapsed_ns = now_ns - coalesce->period_start_ns;

	coalesce->datagram_count += datagram_count;
	if (elapsed_ns >= RATE_PERIOD_NS) {
		coalesce->delay_ns = compute_delay_ns(elapsed_ns / MAX(coalesce->datagram_count, 1),
						      coalesce->buffer_bytes);
		coalesce->period_start_ns = now_ns;
		coalesce->datagram_count = 0;
	}
	return coalesce->delay_ns;
}
