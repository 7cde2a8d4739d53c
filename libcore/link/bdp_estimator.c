#include "link/bdp_estimator.h"

#include "base/memory.h"
#include "base/units.h"

constexpr uint64_t SAMPLE_INTERVAL_NS = 20 * MILLISECOND;
/* Ends the first interval early, so that a fast path is detected at once. */
constexpr uint64_t SAMPLE_INTERVAL_BYTES = MIB;
constexpr uint64_t RTT_EPOCH_NS = 5 * SECOND;
constexpr uint64_t RTTS_PER_EPOCH = 100;
constexpr uint64_t MIN_DRAIN_BYTES = 3 * KIB;
/* Overhead keeps the measured BDP below a window. At a lower RTT, the CPU is the likelier limit. */
constexpr uint64_t MIN_DEFAULT_WINDOW_BYTES = 1400 * KIB;
constexpr uint64_t MAX_DEFAULT_WINDOW_BYTES = 4 * MIB;
constexpr uint64_t MIN_WINDOW_LIMITED_RTT_NS = 8 * MILLISECOND;

/* A limit is what the path delivers in a multiple of the RTT plus a delay. */
static const struct limit_formula {
	uint64_t rtt_percent; /* over 100, so that the measured rate can grow */
	uint64_t delay_ns;
	uint64_t min_bytes;
} limit_formulas[] = {
	/* The delay is the longest that the first interactive frame waits. */
	[FLIGHT_LIMIT_THROUGHPUT] = { 400, 60 * MILLISECOND, 128 * KIB },
	[FLIGHT_LIMIT_LATENCY] = { 125, 2 * MILLISECOND, 12 * KIB },
	/* The delay is the time that a busy receiver may take to return credit. */
	[WINDOW_TO_SINK] = { 400, 4 * MILLISECOND, 2 * MIB },
	/* A relay returns credit at once, and is faster while its buffers fit in the CPU cache. */
	[WINDOW_TO_RELAY] = { 400, 0, MIB },
	/* A relay forwards only whole frames, so each hop of a chain adds this delay. */
	[FRAME_SIZE_TO_RELAY] = { 0, 3 * MILLISECOND, 32 * KIB },
};

static uint64_t get_max_sample(const struct bdp_estimator *bdp)
{
	uint64_t max_rate = 0;

	for (size_t i = 0; i < BDP_RATE_SAMPLE_COUNT; i++)
		max_rate = MAX(max_rate, bdp->rate_samples[i]);
	return max_rate;
}

uint64_t bdp_estimator_get_rate(const struct bdp_estimator *bdp)
{
	return MAX(get_max_sample(bdp), bdp->interval_rate);
}

uint64_t bdp_estimator_get_rtt_ns(const struct bdp_estimator *bdp)
{
	uint64_t current_ns = bdp->min_rtts_ns[0], previous_ns = bdp->min_rtts_ns[1];

	return current_ns && previous_ns ? MIN(current_ns, previous_ns)
					 : MAX(current_ns, previous_ns);
}

static void start_interval(struct bdp_estimator *bdp, uint64_t now_ns)
{
	bdp->interval_start_ns = now_ns;
	bdp->interval_bytes = bdp->interval_rate = 0;
	bdp->is_saturated = false;
}

void bdp_estimator_record_sent(struct bdp_estimator *bdp, uint64_t bytes, uint64_t now_ns)
{
	if (bdp->epoch_start_ns == 0)
		bdp->epoch_start_ns = now_ns;
	if (bdp->bytes_in_flight == 0 && !bdp->is_saturated)
		start_interval(bdp, now_ns);
	bdp->bytes_in_flight += bytes;
}

static uint64_t compute_rate(uint64_t bytes, uint64_t duration_ns)
{
	return (uint64_t)((double)bytes * SECOND / (double)duration_ns);
}

static void sample_rate(struct bdp_estimator *bdp, uint64_t now_ns)
{
	uint64_t elapsed_ns = now_ns - bdp->interval_start_ns;
	uint64_t rtt_ns = bdp_estimator_get_rtt_ns(bdp), max_rate = get_max_sample(bdp);
	uint64_t interval_ns = MAX(SAMPLE_INTERVAL_NS, rtt_ns);
	bool can_end_early = max_rate == 0 && bdp->interval_bytes >= SAMPLE_INTERVAL_BYTES;

	if (elapsed_ns <= rtt_ns / 2 || (elapsed_ns < interval_ns && !can_end_early)) {
		bdp->interval_rate = compute_rate(bdp->interval_bytes, interval_ns);
		return;
	}
	uint64_t sample = compute_rate(bdp->interval_bytes, elapsed_ns);

	if (bdp->is_saturated || sample > max_rate)
		bdp->rate_samples[bdp->next_sample_index++ % BDP_RATE_SAMPLE_COUNT] = sample;
	start_interval(bdp, now_ns);
}

void bdp_estimator_record_acked(struct bdp_estimator *bdp, uint64_t bytes, uint64_t now_ns)
{
	bdp->bytes_in_flight -= bytes;
	bdp->interval_bytes += bytes;
	sample_rate(bdp, now_ns);
	if (!bdp_estimator_is_draining(bdp))
		return;
	bdp->drain_bytes -= MIN(bytes, bdp->drain_bytes);
	if (!bdp_estimator_is_draining(bdp)) {
		bdp->min_rtts_ns[1] = bdp->min_rtts_ns[0];
		bdp->min_rtts_ns[0] = 0;
		bdp->epoch_start_ns = now_ns;
	}
}

void bdp_estimator_record_rtt(struct bdp_estimator *bdp, uint64_t rtt_ns)
{
	if (bdp_estimator_needs_rtt_sample(bdp) || rtt_ns < bdp->min_rtts_ns[0])
		bdp->min_rtts_ns[0] = MAX(rtt_ns, 1);
}

bool bdp_estimator_needs_rtt_sample(const struct bdp_estimator *bdp)
{
	return bdp->min_rtts_ns[0] == 0;
}

void bdp_estimator_mark_flight_limited(struct bdp_estimator *bdp, uint64_t now_ns)
{
	bdp->is_saturated = true;
	/* The RTT can increase, but the link's own queue would hide that: drain it periodically. */
	if (!bdp_estimator_is_draining(bdp) &&
	    now_ns - bdp->epoch_start_ns >
		    MAX(RTT_EPOCH_NS, RTTS_PER_EPOCH * bdp_estimator_get_rtt_ns(bdp)))
		bdp->drain_bytes = bdp->bytes_in_flight;
}

bool bdp_estimator_is_draining(const struct bdp_estimator *bdp)
{
	return bdp->drain_bytes >= MIN_DRAIN_BYTES;
}

static double get_limit_seconds(const struct bdp_estimator *bdp, enum bdp_limit limit)
{
	const struct limit_formula *formula = &limit_formulas[limit];
	uint64_t duration_ns =
		bdp_estimator_get_rtt_ns(bdp) * formula->rtt_percent / 100 + formula->delay_ns;

	return (double)duration_ns / SECOND;
}

uint64_t bdp_estimator_get_limit(const struct bdp_estimator *bdp, enum bdp_limit limit)
{
	double bytes = (double)bdp_estimator_get_rate(bdp) * get_limit_seconds(bdp, limit);

	return MAX((uint64_t)bytes, limit_formulas[limit].min_bytes);
}

uint64_t bdp_estimator_infer_rate(const struct bdp_estimator *bdp, enum bdp_limit limit,
				  uint64_t window_bytes)
{
	double seconds = get_limit_seconds(bdp, limit);

	return seconds > 0 ? (uint64_t)((double)MIN(window_bytes, UINT32_MAX) / seconds) : 0;
}

bool bdp_matches_default_window(uint64_t rate, uint64_t rtt_ns)
{
	double bytes = (double)rate * (double)rtt_ns / SECOND;

	return rtt_ns >= MIN_WINDOW_LIMITED_RTT_NS && bytes >= MIN_DEFAULT_WINDOW_BYTES &&
	       bytes <= MAX_DEFAULT_WINDOW_BYTES;
}
