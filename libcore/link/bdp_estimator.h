/*
 * Estimates the bandwidth-delay product (BDP) of a link's path from its ACKs, much as BBR does: the
 * maximum delivery rate times the minimum round-trip time (RTT).
 *
 * An interactive frame waits behind all bytes in flight, wherever they are queued: in the local
 * socket, in ssh or on a router. So the link limits them to a multiple of the BDP.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr size_t BDP_RATE_SAMPLE_COUNT = 8;

enum bdp_limit {
	FLIGHT_LIMIT_THROUGHPUT, /* on the bytes in flight */
	FLIGHT_LIMIT_LATENCY,    /* the same, while an interactive stream is active */
	WINDOW_TO_SINK,          /* the flow control window with which one stream fills the path */
	WINDOW_TO_RELAY,
	FRAME_SIZE_TO_RELAY, /* on the data in one frame */
};

/* Zero-initialize it for each connection. */
struct bdp_estimator {
	uint64_t bytes_in_flight;
	uint64_t rate_samples[BDP_RATE_SAMPLE_COUNT]; /* bytes per second */
	unsigned next_sample_index;
	uint64_t interval_start_ns;
	uint64_t interval_bytes;
	/* The rate if no more bytes follow. Samples alone lag too far behind TCP's slow start. */
	uint64_t interval_rate;
	/* Set by a sender that the path limits: this interval's rate is then a valid sample. */
	bool is_saturated;

	uint64_t min_rtts_ns[2]; /* of the current and the previous epoch; 0 if unknown */
	uint64_t epoch_start_ns;
	/* Left to drain. Not all bytes in flight, since interactive streams may never pause. */
	uint64_t drain_bytes;
};

void bdp_estimator_record_sent(struct bdp_estimator *bdp, uint64_t bytes, uint64_t now_ns);
void bdp_estimator_record_acked(struct bdp_estimator *bdp, uint64_t bytes, uint64_t now_ns);
void bdp_estimator_record_rtt(struct bdp_estimator *bdp, uint64_t rtt_ns);

/* Whether the current epoch has no RTT sample yet. */
bool bdp_estimator_needs_rtt_sample(const struct bdp_estimator *bdp);

/* Records that bulk data waits for the flight limit. Starts a drain if the epoch is over. */
void bdp_estimator_mark_flight_limited(struct bdp_estimator *bdp, uint64_t now_ns);

/* Whether bulk data must pause, so that the next epoch measures the RTT of an empty path. */
bool bdp_estimator_is_draining(const struct bdp_estimator *bdp);

/* Returns the minimum RTT, or 0 if it is unknown. */
uint64_t bdp_estimator_get_rtt_ns(const struct bdp_estimator *bdp);

/* Returns the maximum delivery rate, in bytes per second. */
uint64_t bdp_estimator_get_rate(const struct bdp_estimator *bdp);

/* Returns the rate for which a sender would request `window_bytes` as its `limit`. */
uint64_t bdp_estimator_infer_rate(const struct bdp_estimator *bdp, enum bdp_limit limit,
				  uint64_t window_bytes);

/*
 * Whether a saturated connection with this `rate` and `rtt_ns` has about as much in flight as the
 * default windows allow: 2M in ssh, and 4M in Linux. A path with that very BDP looks the same.
 */
bool bdp_matches_default_window(uint64_t rate, uint64_t rtt_ns);

/* Returns the current value of `limit`, in bytes. */
uint64_t bdp_estimator_get_limit(const struct bdp_estimator *bdp, enum bdp_limit limit);
