/*
 * Delay-based congestion control: the window of datagrams in flight to one receiver.
 *
 * The window grows until a queue builds up on the path. Loss alone does not shrink it, because a
 * lossy medium is not congested. When the loss rate rises, a loss probe halves the window for a
 * short time. Loss that persists is attributed to the medium, and the window is restored.
 *
 * The queue is the RTT above its minimum. When it persists, the route may have become longer, so an
 * RTT probe drains the path and measures the minimum again.
 */
#pragma once

#include <stdint.h>

constexpr uint32_t MAX_CONGESTION_WINDOW = 16000;

/* One FEEDBACK, with the state of the sender at its arrival. */
struct congestion_sample {
	uint64_t now_ns;
	uint64_t acked_end;               /* one past the highest sequence number received */
	uint32_t received_count;          /* within SEQUENCE_MASK */
	uint64_t round_trip_ns;           /* NEVER if the send time is unknown */
	uint64_t sent_end;                /* the next sequence number of the sender */
	uint64_t window_limited_sequence; /* `sent_end` when a window last delayed data */
	uint32_t effective_window;        /* what the slowest limiting receiver allows */
	uint32_t pre_probe_window;        /* the same, as it would be without loss probes */
	uint32_t buffer_capacity; /* the datagrams that fit in the receiver's socket buffer */
	bool is_limiting;         /* the sender obeys the window of this receiver */
};

struct rtt_probe {
	uint32_t window;         /* 0 unless the probe is running */
	uint64_t start_sequence; /* the first that is sent within `window` */
	uint64_t min_rtt_ns;     /* of the samples from `start_sequence` on */
	uint64_t queue_start_ns; /* since when every round has exceeded the target delay */
	uint64_t trigger_rtt_ns; /* a lower RTT starts no further probe before `expiry_ns` */
	uint64_t expiry_ns;
};

struct congestion {
	uint32_t window;
	uint64_t round_trip_ns; /* smoothed */
	uint64_t min_rtt_ns;    /* NEVER before the first measurement */
	double loss_rate;       /* in the last loss interval, from 0 to 1 */

	/* Private. */
	bool has_left_slow_start;
	int idle_round_count; /* consecutive rounds without a queue; negative after an overflow */
	uint64_t acked_end;   /* of the previous sample */
	struct rtt_probe rtt_probe;
	uint64_t round_start, round_end; /* the sequence numbers of the current round trip */
	uint64_t round_min_rtt_ns;
	uint32_t round_window;   /* the effective window under which they were sent */
	uint64_t interval_start; /* the first sequence number of the loss interval */
	uint32_t interval_start_received;
	uint64_t recovery_end;     /* earlier datagrams were sent under a larger window */
	double baseline_loss;      /* the loss rate of the medium */
	uint32_t pre_probe_window; /* 0 unless a loss probe is running */
	uint64_t pre_probe_count;  /* the length of the loss interval that started the probe */
};

void congestion_init(struct congestion *congestion, const struct congestion_sample *first_sample);

/* `acked_end` must increase from one sample to the next. */
void congestion_add_sample(struct congestion *congestion, const struct congestion_sample *sample);

/* Adds a sample of a receiver that the sender overruns on purpose. The window is unchanged. */
void congestion_observe_sample(struct congestion *congestion,
			       const struct congestion_sample *sample);

/* Returns how many datagrams may be in flight: `window`, or fewer during an RTT probe. */
uint32_t congestion_get_send_window(const struct congestion *congestion);

/* Returns the interval between datagrams that spreads a window over an RTT; 0 for no pacing. */
uint64_t congestion_get_pacing_interval(const struct congestion *congestion);

/* Converts a `window` on the path of `source` to one with the same rate on that of `target`. */
uint32_t congestion_scale_window(uint32_t window, const struct congestion *source,
				 const struct congestion *target);

/* Returns the window, or its value before the running loss probe. */
uint32_t congestion_get_pre_probe_window(const struct congestion *congestion);

/* Returns the part of `loss_rate` that is due to the medium, not to congestion. */
double congestion_get_random_loss(const struct congestion *congestion);

/* Ranks receivers by loss and queuing delay: 0 is no congestion, and 1 is severe. */
double congestion_get_score(const struct congestion *congestion);
