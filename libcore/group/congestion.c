#include "group/congestion.h"

#include "base/memory.h"
#include "base/units.h"
#include "group/datagram.h"

constexpr uint64_t TARGET_QUEUE_DELAY_NS = 10 * MILLISECOND;
/* From this RTT on, a window exceeds the allowed queue, and rounds are too rare for slow growth. */
constexpr uint64_t LONG_PATH_RTT_NS = TARGET_QUEUE_DELAY_NS;
/* Below this RTT, timers are too coarse for pacing, and a window is a short burst. */
constexpr uint64_t MIN_PACED_RTT_NS = 4 * MILLISECOND;
constexpr uint64_t SLOW_START_PACING_PERCENT = 125;
/* The socket buffer of a receiver must hold the window, or else the datagrams of this time. */
constexpr uint64_t BUFFERED_TIME_NS = 2 * MILLISECOND;
constexpr uint64_t IDLE_QUEUE_DELAY_NS = 2 * MILLISECOND;
/* The rounds without a queue after which slow start resumes, and the extra ones after overflow. */
constexpr int SLOW_START_IDLE_ROUNDS = 5;
constexpr int OVERFLOW_PENALTY_ROUNDS = 12;
constexpr uint64_t RTT_PROBE_DELAY_NS = 500 * MILLISECOND;
constexpr uint64_t RTT_PROBE_INTERVAL_NS = 20 * SECOND;
constexpr uint64_t SEVERE_QUEUE_DELAY_NS = 200 * MILLISECOND;
constexpr uint32_t MIN_CONGESTION_WINDOW = 8;
constexpr uint32_t INITIAL_CONGESTION_WINDOW = 64;
/* A queue this short is always allowed, or a TCP flow that fills it would starve the group. */
constexpr uint32_t MIN_QUEUED_DATAGRAMS = 48;
constexpr uint32_t EWMA_DIVISOR = 8;
constexpr uint32_t GROWTH_DIVISOR = 16;
/* Loss intervals, in datagrams: the shortest significant one, that of a probe, and the longest. */
constexpr uint64_t MIN_LOSS_INTERVAL = 64;
constexpr uint64_t PROBE_LOSS_INTERVAL = 256;
constexpr uint64_t MAX_LOSS_INTERVAL = 1024;
constexpr double LOSS_INCREASE_DEVIATIONS = 4;
constexpr double LOSS_DECREASE_DEVIATIONS = 3;
constexpr double LOSS_DECREASE_FACTOR = 3;
/* Queue overflow up to this loss rate stops when the window is halved, so a probe detects it. */
constexpr double MAX_PROBE_LOSS = 0.3;
constexpr double MAX_SLIGHT_LOSS = 0.1;
constexpr double LOSS_TOLERANCE = 0.01;

static void restart_loss_interval(struct congestion *congestion,
				  const struct congestion_sample *sample)
{
	congestion->interval_start = sample->acked_end;
	congestion->interval_start_received = sample->received_count;
}

static void restart_round(struct congestion *congestion, const struct congestion_sample *sample)
{
	congestion->round_start = sample->acked_end;
	congestion->round_end = sample->sent_end;
	congestion->round_min_rtt_ns = NEVER;
	congestion->round_window = MIN(congestion->window, sample->effective_window);
}

void congestion_init(struct congestion *congestion, const struct congestion_sample *first_sample)
{
	*congestion = (struct congestion){ .min_rtt_ns = NEVER,
					   .acked_end = first_sample->acked_end,
					   .rtt_probe.queue_start_ns = NEVER };
	congestion->window = CLAMP(first_sample->buffer_capacity, MIN_CONGESTION_WINDOW,
				   INITIAL_CONGESTION_WINDOW);
	restart_loss_interval(congestion, first_sample);
	restart_round(congestion, first_sample);
}

static void update_rtt(struct congestion *congestion, uint64_t sample_ns)
{
	if (sample_ns == NEVER)
		return;
	/* After a long queue has vanished, the average would delay every retry for too long. */
	if (congestion->min_rtt_ns == NEVER ||
	    congestion->round_trip_ns > 2 * sample_ns + TARGET_QUEUE_DELAY_NS)
		congestion->round_trip_ns = sample_ns;
	congestion->round_trip_ns =
		(congestion->round_trip_ns * (EWMA_DIVISOR - 1) + sample_ns) / EWMA_DIVISOR;
	congestion->min_rtt_ns = MIN(congestion->min_rtt_ns, sample_ns);
	congestion->round_min_rtt_ns = MIN(congestion->round_min_rtt_ns, sample_ns);
}

/* Returns `min_rtt_ns`, or 0 while that is unknown. */
static uint64_t get_path_rtt(const struct congestion *congestion)
{
	return congestion->min_rtt_ns == NEVER ? 0 : congestion->min_rtt_ns;
}

static bool is_long_path(const struct congestion *congestion)
{
	return get_path_rtt(congestion) >= LONG_PATH_RTT_NS;
}

/* Returns the window that leaves exactly the allowed queue, at `window` per `round_trip_ns`. */
static uint64_t compute_delay_window(const struct congestion *congestion, uint64_t window,
				     uint64_t round_trip_ns)
{
	round_trip_ns = MAX(round_trip_ns, 1);
	return MAX(window * (congestion->min_rtt_ns + TARGET_QUEUE_DELAY_NS) / round_trip_ns,
		   window * congestion->min_rtt_ns / round_trip_ns + MIN_QUEUED_DATAGRAMS);
}

/* Whether the sender has used the window, so that a larger one is justified. */
static bool can_grow(const struct congestion *congestion, const struct congestion_sample *sample)
{
	return sample->window_limited_sequence >= congestion->round_start &&
	       congestion->window < 2 * sample->effective_window;
}

/* Slow start on a long path follows each sample, because a whole round would overshoot twice. */
static void advance_slow_start(struct congestion *congestion,
			       const struct congestion_sample *sample)
{
	uint64_t round_trip_ns = MIN(sample->round_trip_ns, congestion->round_trip_ns);

	if (round_trip_ns < congestion->min_rtt_ns + TARGET_QUEUE_DELAY_NS / 2) {
		if (can_grow(congestion, sample))
			congestion->window += (uint32_t)MIN(
				sample->acked_end - congestion->acked_end, congestion->window);
		return;
	}
	/* The window has doubled since the sample was sent. The excess may still overflow. */
	uint64_t delay_window =
		compute_delay_window(congestion, congestion->window / 2, congestion->min_rtt_ns);

	congestion->window = (uint32_t)MIN(congestion->window, delay_window);
	congestion->has_left_slow_start = true;
	congestion->idle_round_count = 0;
	congestion->recovery_end = sample->sent_end;
}

/* Resumes slow start if a long path has spare capacity round after round. */
static void count_idle_round(struct congestion *congestion)
{
	if (congestion->round_trip_ns >= congestion->min_rtt_ns + IDLE_QUEUE_DELAY_NS)
		congestion->idle_round_count = MIN(congestion->idle_round_count, 0);
	else if (congestion->idle_round_count < SLOW_START_IDLE_ROUNDS - 1)
		congestion->idle_round_count++;
	else if (is_long_path(congestion))
		congestion->has_left_slow_start = false;
}

static void end_round(struct congestion *congestion, const struct congestion_sample *sample)
{
	uint32_t window = congestion->window;
	uint32_t effective_window = MIN(window, sample->effective_window);
	/* A long round has many samples, and the least of them is from its first instant. */
	uint64_t round_trip_ns =
		is_long_path(congestion) ? congestion->round_trip_ns : congestion->round_min_rtt_ns;
	uint64_t delay_window =
		compute_delay_window(congestion, congestion->round_window, round_trip_ns);

	if (delay_window < MIN(effective_window, congestion->round_window)) {
		congestion->has_left_slow_start = true;
		congestion->window = (uint32_t)(effective_window + delay_window) / 2;
	} else if (can_grow(congestion, sample)) {
		uint32_t increment =
			congestion->has_left_slow_start ? window / GROWTH_DIVISOR + 1 : window;

		congestion->window = (uint32_t)MIN(window + increment, MAX(delay_window, window));
	}
	count_idle_round(congestion);
}

/* Starts an RTT probe if the queue has persisted, and no recent probe has confirmed it. */
static void check_queue_persistence(struct congestion *congestion,
				    const struct congestion_sample *sample)
{
	struct rtt_probe *probe = &congestion->rtt_probe;
	uint64_t round_trip_ns = congestion->round_min_rtt_ns;

	if (round_trip_ns <= congestion->min_rtt_ns + TARGET_QUEUE_DELAY_NS) {
		probe->queue_start_ns = NEVER;
		return;
	}
	probe->queue_start_ns = MIN(probe->queue_start_ns, sample->now_ns);
	if (sample->now_ns - probe->queue_start_ns < RTT_PROBE_DELAY_NS ||
	    (round_trip_ns < probe->trigger_rtt_ns && sample->now_ns < probe->expiry_ns))
		return;
	/* Half of what the path holds without a queue. */
	uint64_t window = MIN(congestion->window, sample->effective_window) *
			  congestion->min_rtt_ns / round_trip_ns / 2;

	*probe = (struct rtt_probe){
		.window = (uint32_t)MAX(window, MIN_CONGESTION_WINDOW),
		.start_sequence = sample->sent_end,
		.min_rtt_ns = NEVER,
		.queue_start_ns = NEVER,
		.trigger_rtt_ns = round_trip_ns + (round_trip_ns - congestion->min_rtt_ns) / 2,
		.expiry_ns = sample->now_ns + RTT_PROBE_INTERVAL_NS,
	};
}

static void advance_rtt_probe(struct congestion *congestion, const struct congestion_sample *sample)
{
	struct rtt_probe *probe = &congestion->rtt_probe;

	if (sample->acked_end > probe->start_sequence)
		probe->min_rtt_ns = MIN(probe->min_rtt_ns, sample->round_trip_ns);
	if (sample->acked_end < probe->start_sequence + MIN_CONGESTION_WINDOW ||
	    probe->min_rtt_ns == NEVER)
		return;
	/* A smaller rise may be the queue of the probe itself, which must not accumulate. */
	if (probe->min_rtt_ns > congestion->min_rtt_ns + TARGET_QUEUE_DELAY_NS / 2) {
		congestion->min_rtt_ns = congestion->round_trip_ns = probe->min_rtt_ns;
		probe->trigger_rtt_ns = probe->min_rtt_ns + TARGET_QUEUE_DELAY_NS * 3 / 2;
		congestion->idle_round_count = SLOW_START_IDLE_ROUNDS - 1;
	}
	probe->window = 0;
	restart_round(congestion, sample);
}

/* Whether `lost_count` out of `sent_count` is significantly above `baseline_loss`. */
static bool has_loss_increased(const struct congestion *congestion, double lost_count,
			       double sent_count)
{
	double expected = congestion->baseline_loss * sent_count;
	double excess = lost_count - expected - LOSS_TOLERANCE * sent_count - 1;

	return excess > 0 &&
	       excess * excess > LOSS_INCREASE_DEVIATIONS * LOSS_INCREASE_DEVIATIONS * expected;
}

/* Concurrent probes share one halving, or a large group on a lossy medium would stall. */
static void begin_loss_probe(struct congestion *congestion, const struct congestion_sample *sample)
{
	uint32_t effective_window = MIN(congestion->window, sample->pre_probe_window);

	congestion->pre_probe_count = sample->acked_end - congestion->interval_start;
	congestion->pre_probe_window =
		congestion->loss_rate <= MAX_PROBE_LOSS ? effective_window : 0;
	congestion->has_left_slow_start |= congestion->loss_rate > MAX_PROBE_LOSS;
	if (congestion->loss_rate > MAX_PROBE_LOSS)
		congestion->idle_round_count = -OVERFLOW_PENALTY_ROUNDS;
	congestion->window = effective_window / 2;
	congestion->recovery_end = sample->sent_end;
}

/* Whether `loss_rate`, over a probe of `sent_count`, is significantly lower than before it. */
static bool has_loss_decreased(const struct congestion *congestion, double loss_rate,
			       double sent_count)
{
	double pre_probe_count = (double)congestion->pre_probe_count;
	double pooled_loss = (congestion->loss_rate * pre_probe_count + loss_rate * sent_count) /
			     (pre_probe_count + sent_count);
	double decrease = congestion->loss_rate - loss_rate;
	double variance = pooled_loss * (1 / pre_probe_count + 1 / sent_count);

	return decrease > 0 &&
	       decrease * decrease > LOSS_DECREASE_DEVIATIONS * LOSS_DECREASE_DEVIATIONS * variance;
}

static void evaluate_loss_probe(struct congestion *congestion,
				const struct congestion_sample *sample, double loss_rate,
				double sent_count)
{
	bool has_decreased = has_loss_decreased(congestion, loss_rate, sent_count);
	uint32_t min_window =
		is_long_path(congestion) ? INITIAL_CONGESTION_WINDOW : MIN_CONGESTION_WINDOW;

	if (has_decreased && LOSS_DECREASE_FACTOR * loss_rate < congestion->loss_rate) {
		congestion->baseline_loss = MIN(loss_rate, congestion->baseline_loss);
		congestion->window = congestion->window * 3 / 2;
		congestion->idle_round_count = -OVERFLOW_PENALTY_ROUNDS;
		congestion->has_left_slow_start = true;
	} else if ((has_decreased || loss_rate > MAX_SLIGHT_LOSS) &&
		   congestion->window >= 2 * min_window) {
		/* The window may have been more than twice what the path holds. */
		congestion->window /= 2;
		congestion->recovery_end = sample->sent_end;
		return;
	} else {
		congestion->baseline_loss = MIN(loss_rate, MAX_PROBE_LOSS);
		congestion->window = congestion->pre_probe_window;
	}
	congestion->loss_rate = loss_rate;
	congestion->pre_probe_window = 0;
}

/* A probe at a small window lasts many round trips, so slight loss is left until it has grown. */
static bool should_defer_probe(const struct congestion *congestion, double loss_rate)
{
	return is_long_path(congestion) && !congestion->has_left_slow_start &&
	       congestion->window < PROBE_LOSS_INTERVAL && loss_rate <= MAX_SLIGHT_LOSS;
}

/* Returns the losses in the current loss interval. */
static uint64_t count_losses(const struct congestion *congestion,
			     const struct congestion_sample *sample)
{
	uint64_t sent_count = sample->acked_end - congestion->interval_start;
	uint32_t received_count =
		(sample->received_count - congestion->interval_start_received) & SEQUENCE_MASK;

	return sent_count - MIN(received_count, sent_count);
}

static void update_loss_rate(struct congestion *congestion, const struct congestion_sample *sample)
{
	uint64_t sent_count = sample->acked_end - congestion->interval_start;
	bool is_probing = congestion->pre_probe_window > 0;

	if (sent_count < (is_probing ? PROBE_LOSS_INTERVAL : MIN_LOSS_INTERVAL))
		return;
	double lost_count = (double)count_losses(congestion, sample);
	double loss_rate = lost_count / (double)sent_count;

	if (is_probing) {
		evaluate_loss_probe(congestion, sample, loss_rate, (double)sent_count);
	} else if (has_loss_increased(congestion, lost_count, (double)sent_count) &&
		   !should_defer_probe(congestion, loss_rate)) {
		congestion->loss_rate = loss_rate;
		begin_loss_probe(congestion, sample);
	} else if (sent_count >= MAX_LOSS_INTERVAL) {
		congestion->loss_rate = loss_rate;
		/* Only a probe raises the baseline, or it would absorb queue overflow. */
		if (loss_rate < congestion->baseline_loss)
			congestion->baseline_loss -=
				(congestion->baseline_loss - loss_rate) / EWMA_DIVISOR;
	} else {
		return;
	}
	restart_loss_interval(congestion, sample);
}

static void update_window(struct congestion *congestion, const struct congestion_sample *sample)
{
	if (congestion->interval_start < congestion->recovery_end)
		restart_loss_interval(congestion, sample);
	else
		update_loss_rate(congestion, sample);
	bool is_settled =
		congestion->pre_probe_window == 0 && sample->acked_end > congestion->recovery_end;
	bool follows_samples = is_long_path(congestion) && !congestion->has_left_slow_start;

	if (is_settled && follows_samples)
		advance_slow_start(congestion, sample);
	if (sample->acked_end <= congestion->round_end || congestion->round_min_rtt_ns == NEVER)
		return;
	uint32_t round_window = MIN(congestion->window, sample->effective_window);

	if (is_settled && !follows_samples) {
		end_round(congestion, sample);
		if (sample->is_limiting)
			check_queue_persistence(congestion, sample);
	}
	restart_round(congestion, sample);
	congestion->round_window = round_window;
}

void congestion_add_sample(struct congestion *congestion, const struct congestion_sample *sample)
{
	update_rtt(congestion, sample->round_trip_ns);
	if (!sample->is_limiting)
		congestion->rtt_probe.window = 0;
	if (congestion->rtt_probe.window > 0)
		advance_rtt_probe(congestion, sample);
	else
		update_window(congestion, sample);
	uint64_t max_window =
		sample->buffer_capacity * MAX(get_path_rtt(congestion) / BUFFERED_TIME_NS, 1);

	congestion->window = (uint32_t)CLAMP(MIN(congestion->window, max_window),
					     MIN_CONGESTION_WINDOW, MAX_CONGESTION_WINDOW);
	congestion->acked_end = sample->acked_end;
}

void congestion_observe_sample(struct congestion *congestion,
			       const struct congestion_sample *sample)
{
	uint64_t sent_count = sample->acked_end - congestion->interval_start;

	update_rtt(congestion, sample->round_trip_ns);
	restart_round(congestion, sample);
	congestion->acked_end = sample->acked_end;
	if (sent_count < MIN_LOSS_INTERVAL)
		return;
	congestion->loss_rate = (double)count_losses(congestion, sample) / (double)sent_count;
	restart_loss_interval(congestion, sample);
}

uint32_t congestion_get_send_window(const struct congestion *congestion)
{
	return congestion->rtt_probe.window > 0 ? congestion->rtt_probe.window : congestion->window;
}

uint64_t congestion_get_pacing_interval(const struct congestion *congestion)
{
	uint64_t round_trip_ns = get_path_rtt(congestion);

	if (round_trip_ns < MIN_PACED_RTT_NS || congestion->window <= INITIAL_CONGESTION_WINDOW)
		return 0;
	if (congestion->has_left_slow_start)
		round_trip_ns = CLAMP(congestion->round_trip_ns, round_trip_ns,
				      round_trip_ns + TARGET_QUEUE_DELAY_NS / 2);
	else
		round_trip_ns = round_trip_ns * 100 / SLOW_START_PACING_PERCENT;
	return round_trip_ns / congestion->window;
}

uint32_t congestion_scale_window(uint32_t window, const struct congestion *source,
				 const struct congestion *target)
{
	uint64_t scaled_window = window * (get_path_rtt(target) + TARGET_QUEUE_DELAY_NS) /
				 (get_path_rtt(source) + TARGET_QUEUE_DELAY_NS);

	return (uint32_t)CLAMP(scaled_window, MIN_CONGESTION_WINDOW, MAX_CONGESTION_WINDOW);
}

uint32_t congestion_get_pre_probe_window(const struct congestion *congestion)
{
	return MAX(congestion->window, congestion->pre_probe_window);
}

double congestion_get_random_loss(const struct congestion *congestion)
{
	return MIN(congestion->loss_rate, congestion->baseline_loss);
}

double congestion_get_score(const struct congestion *congestion)
{
	uint64_t queue_delay_ns =
		congestion->round_trip_ns - MIN(congestion->min_rtt_ns, congestion->round_trip_ns);

	return congestion->loss_rate + (double)queue_delay_ns / (double)SEVERE_QUEUE_DELAY_NS;
}
