#include "group/receiver_table.h"

#include <math.h>

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"
#include "group/group_config.h"

constexpr uint64_t LIMITING_RECEIVER_TIMEOUT_NS = 300 * MILLISECOND;
constexpr uint64_t TIMEOUT_ROUND_TRIPS = 4;
/* Hysteresis: a smaller difference between two congestion scores may be noise. */
constexpr double CONGESTION_SCORE_MARGIN = 0.05;
/* In datagrams per block. Below this, most proactive parity would be wasted. */
constexpr double MIN_EXPECTED_LOSSES = 0.5;
/* The worst loss among n receivers is about this many deviations, times ln n, above the mean. */
constexpr double DEVIATIONS_PER_LOG = 0.6;
/* Independent losses make fewer than half of the loss reports equal. */
constexpr double SHARED_LOSS_CORRELATION = 0.8;
constexpr double CORRELATION_EWMA_DIVISOR = 8;
constexpr double OVERRUN_LOSS_RATE = 0.3;
/* Receivers that keep joining a live pipe must not keep pausing it. */
constexpr uint64_t MIN_SURVEY_INTERVAL_NS = 5 * SECOND;

static int compare_receivers(const struct remote_receiver *a, const struct remote_receiver *b)
{
	return COMPARE(a->tag, b->tag);
}

TREE_GENERATE(remote_receiver_tree, remote_receiver, tree_entry, compare_receivers)

struct remote_receiver *receiver_table_find_receiver(struct receiver_table *table, uint64_t tag)
{
	struct remote_receiver key; /* not zeroed: only the tag is compared */

	key.tag = tag;
	return RB_FIND(remote_receiver_tree, &table->receivers, &key);
}

static void remove_limiting_receiver(struct receiver_table *table, size_t index)
{
	table->limiting[index]->is_limiting = false;
	table->limiting[index] = table->limiting[--table->limiting_count];
	table->has_limiting_changed = true;
}

void receiver_table_evict_idle(struct receiver_table *table, uint64_t cutoff_ns)
{
	struct remote_receiver *receiver, *next;

	RB_FOREACH_SAFE (receiver, remote_receiver_tree, &table->receivers, next) {
		if (receiver->reference_count > 0 || receiver->is_limiting ||
		    receiver->last_feedback_ns >= cutoff_ns)
			continue;
		RB_REMOVE(remote_receiver_tree, &table->receivers, receiver);
		table->count--;
		free(receiver);
	}
}

void receiver_table_clear(struct receiver_table *table)
{
	while (table->limiting_count > 0)
		remove_limiting_receiver(table, 0);
	receiver_table_evict_idle(table, NEVER);
}

uint32_t receiver_table_assign_sequence(struct receiver_table *table, uint64_t now_ns)
{
	table->send_times_us[table->next_sequence % SEND_TIME_COUNT] =
		(uint32_t)(now_ns / MICROSECOND);
	return table->next_sequence++ & SEQUENCE_MASK;
}

static struct congestion_sample make_sample(const struct receiver_table *table,
					    const struct feedback *feedback, size_t datagram_size,
					    uint64_t now_ns)
{
	uint64_t lag_count =
		(table->next_sequence - 1 - feedback->highest_sequence) & SEQUENCE_MASK;
	struct congestion_sample sample = {
		.now_ns = now_ns,
		.acked_end = table->next_sequence - MIN(lag_count, table->next_sequence),
		.received_count = feedback->received_count,
		.round_trip_ns = NEVER,
		.sent_end = table->next_sequence,
		.window_limited_sequence = table->window_limited_sequence,
		.effective_window = MAX_CONGESTION_WINDOW,
		.pre_probe_window = MAX_CONGESTION_WINDOW,
		/* A short datagram uses as much socket buffer as one of the default size. */
		.buffer_capacity = feedback->receive_buffer_bytes /
				   (uint32_t)MAX(datagram_size, DEFAULT_DATAGRAM_SIZE),
	};

	if (lag_count < MIN(SEND_TIME_COUNT, table->next_sequence)) {
		uint32_t elapsed_us =
			(uint32_t)(now_ns / MICROSECOND) -
			table->send_times_us[(sample.acked_end - 1) % SEND_TIME_COUNT];

		sample.round_trip_ns =
			(elapsed_us - MIN(feedback->ack_delay_us, elapsed_us)) * MICROSECOND;
	}
	return sample;
}

/* Sets the windows of `sample` to what the limiting receivers allow on the path of `target`. */
static void set_effective_windows(const struct receiver_table *table,
				  const struct congestion *target, struct congestion_sample *sample)
{
	for (size_t i = 0; i < table->limiting_count; i++) {
		const struct congestion *source = &table->limiting[i]->congestion;
		uint32_t window = congestion_scale_window(source->window, source, target);
		uint32_t pre_probe_window = congestion_scale_window(
			congestion_get_pre_probe_window(source), source, target);

		sample->effective_window = MIN(sample->effective_window, window);
		sample->pre_probe_window = MIN(sample->pre_probe_window, pre_probe_window);
	}
}

/* Receivers that reply to the same polls report equal counts if they lose the same datagrams. */
static void update_loss_correlation(struct receiver_table *table, struct loss_report report)
{
	struct loss_report previous = table->last_loss_report;

	table->last_loss_report = report;
	if (report.start_sequence != previous.start_sequence ||
	    report.end_sequence != previous.end_sequence ||
	    MIN(report.received_count, previous.received_count) >=
		    report.end_sequence - report.start_sequence)
		return;
	double is_equal = report.received_count == previous.received_count;

	table->loss_correlation += (is_equal - table->loss_correlation) / CORRELATION_EWMA_DIVISOR;
}

static void add_sample(struct receiver_table *table, struct remote_receiver *receiver,
		       struct congestion_sample *sample)
{
	uint32_t received_count =
		(sample->received_count - receiver->received_count) & SEQUENCE_MASK;

	if (receiver->is_limiting)
		update_loss_correlation(table,
					(struct loss_report){ receiver->acked_end,
							      sample->acked_end, received_count });
	receiver->acked_end = sample->acked_end;
	receiver->received_count = sample->received_count;
	sample->is_limiting = receiver->is_limiting;
	set_effective_windows(table, &receiver->congestion, sample);
	if (receiver->is_exempt)
		congestion_observe_sample(&receiver->congestion, sample);
	else
		congestion_add_sample(&receiver->congestion, sample);
	/* The reply to a survey is the only sample under load, so it is not smoothed. */
	if (receiver->survey_state == SURVEY_AWAITED && sample->round_trip_ns != NEVER)
		receiver->congestion.round_trip_ns = sample->round_trip_ns;
}

struct remote_receiver *receiver_table_handle_feedback(struct receiver_table *table, uint64_t tag,
						       const struct feedback *feedback,
						       size_t datagram_size, uint64_t now_ns)
{
	struct congestion_sample sample = make_sample(table, feedback, datagram_size, now_ns);
	struct remote_receiver *receiver = receiver_table_find_receiver(table, tag);

	if (!receiver) {
		if (table->count == MAX_GROUP_RECEIVERS)
			return nullptr;
		receiver = NEW(struct remote_receiver);
		receiver->tag = tag;
		congestion_init(&receiver->congestion, &sample);
		RB_INSERT(remote_receiver_tree, &table->receivers, receiver);
		table->count++;
	}
	receiver->last_feedback_ns = now_ns;
	if (sample.acked_end > receiver->acked_end)
		add_sample(table, receiver, &sample);
	return receiver;
}

static size_t find_least_congested(const struct receiver_table *table)
{
	size_t best_index = 0;

	for (size_t i = 1; i < table->limiting_count; i++)
		if (congestion_get_score(&table->limiting[i]->congestion) <
		    congestion_get_score(&table->limiting[best_index]->congestion))
			best_index = i;
	return best_index;
}

void receiver_table_update_limiting(struct receiver_table *table, struct remote_receiver *receiver)
{
	double own_score = congestion_get_score(&receiver->congestion);
	double margin = CONGESTION_SCORE_MARGIN;

	if (receiver->survey_state == SURVEY_AWAITED &&
	    receiver->acked_end > table->survey.start_sequence) {
		receiver->survey_state = SURVEY_DONE;
		table->survey.awaited_count--;
		margin = 0;
	}
	if (receiver->reliable_pipe_count > 0 || table->limiting_count == 0 ||
	    own_score < CONGESTION_SCORE_MARGIN)
		receiver->is_exempt = false;
	if (receiver->is_limiting || receiver->is_exempt || receiver->admitted_pipe_count == 0)
		return;
	if (table->limiting_count == MAX_LIMITING_RECEIVERS) {
		size_t index = find_least_congested(table);
		double score = congestion_get_score(&table->limiting[index]->congestion);

		table->survey.is_needed |= receiver->survey_state == SURVEY_NEEDED;
		if (own_score <= score + margin)
			return;
		remove_limiting_receiver(table, index);
	}
	receiver->is_limiting = true;
	table->limiting[table->limiting_count++] = receiver;
	table->has_limiting_changed = true;
}

static uint32_t get_receiver_quota(const struct receiver_table *table,
				   const struct remote_receiver *receiver)
{
	uint64_t window_end =
		receiver->acked_end + congestion_get_send_window(&receiver->congestion);

	return (uint32_t)(window_end - MIN(table->next_sequence, window_end));
}

/* Returns how long the sender waits for the reply to a poll. */
static uint64_t compute_timeout(uint64_t round_trip_ns)
{
	return LIMITING_RECEIVER_TIMEOUT_NS + TIMEOUT_ROUND_TRIPS * round_trip_ns;
}

void receiver_table_prune_limiting(struct receiver_table *table, uint64_t now_ns)
{
	for (size_t index = table->limiting_count; index-- > 0;) {
		const struct remote_receiver *receiver = table->limiting[index];
		uint64_t timeout_ns = compute_timeout(receiver->congestion.round_trip_ns);
		bool has_timed_out = get_receiver_quota(table, receiver) == 0 &&
				     now_ns - receiver->last_feedback_ns > timeout_ns;

		/* Keep the last one: if all time out, the fault is probably at the sender. */
		if (receiver->admitted_pipe_count == 0 ||
		    (has_timed_out && table->limiting_count > 1))
			remove_limiting_receiver(table, index);
	}
}

void receiver_table_exempt_bottlenecks(struct receiver_table *table)
{
	for (size_t index = table->limiting_count; index-- > 0;) {
		struct remote_receiver *receiver = table->limiting[index];

		if (receiver->reliable_pipe_count > 0 ||
		    !receiver_table_is_bottleneck(table, receiver))
			continue;
		receiver->is_exempt = true;
		remove_limiting_receiver(table, index);
	}
}

bool remote_receiver_is_overrun(const struct remote_receiver *receiver)
{
	return receiver->is_exempt && receiver->congestion.loss_rate > OVERRUN_LOSS_RATE;
}

bool receiver_table_start_survey(struct receiver_table *table, uint64_t now_ns)
{
	struct survey *survey = &table->survey;
	struct remote_receiver *receiver;

	/* A paced window builds no queue that a survey could measure. */
	if (!survey->is_needed || receiver_table_get_pacing_interval(table) > 0 ||
	    (survey->deadline_ns > 0 && now_ns < survey->deadline_ns + MIN_SURVEY_INTERVAL_NS))
		return false;
	*survey = (struct survey){
		.start_sequence = table->next_sequence,
		.deadline_ns = now_ns + compute_timeout(receiver_table_get_max_rtt(table))
	};
	RB_FOREACH (receiver, remote_receiver_tree, &table->receivers) {
		if (receiver->survey_state != SURVEY_NEEDED || receiver->admitted_pipe_count == 0)
			continue;
		receiver->survey_state = SURVEY_AWAITED;
		survey->awaited_count++;
	}
	return survey->awaited_count > 0;
}

struct remote_receiver *receiver_table_get_next_awaited(struct receiver_table *table,
							struct remote_receiver *receiver)
{
	do
		receiver = TREE_GET_NEXT(remote_receiver_tree, &table->receivers, receiver);
	while (receiver && receiver->survey_state != SURVEY_AWAITED);
	return receiver;
}

bool receiver_table_poll_survey(struct receiver_table *table, uint64_t now_ns)
{
	struct remote_receiver *receiver = nullptr;

	if (table->survey.awaited_count == 0 || now_ns < table->survey.deadline_ns)
		return table->survey.awaited_count > 0;
	while ((receiver = receiver_table_get_next_awaited(table, receiver)))
		receiver->survey_state = SURVEY_DONE;
	table->survey.awaited_count = 0;
	return false;
}

uint32_t receiver_table_get_send_quota(const struct receiver_table *table)
{
	uint32_t quota = MAX_CONGESTION_WINDOW;

	for (size_t i = 0; i < table->limiting_count; i++)
		quota = MIN(quota, get_receiver_quota(table, table->limiting[i]));
	return quota;
}

uint32_t receiver_table_get_min_window(const struct receiver_table *table)
{
	uint32_t window = MAX_CONGESTION_WINDOW;

	for (size_t i = 0; i < table->limiting_count; i++)
		window = MIN(window, congestion_get_send_window(&table->limiting[i]->congestion));
	return window;
}

uint64_t receiver_table_get_max_rtt(const struct receiver_table *table)
{
	uint64_t max_rtt_ns = 0;

	for (size_t i = 0; i < table->limiting_count; i++)
		max_rtt_ns = MAX(max_rtt_ns, table->limiting[i]->congestion.round_trip_ns);
	return max_rtt_ns;
}

uint64_t receiver_table_get_pacing_interval(const struct receiver_table *table)
{
	uint64_t interval_ns = 0;

	for (size_t i = 0; i < table->limiting_count; i++)
		interval_ns = MAX(interval_ns,
				  congestion_get_pacing_interval(&table->limiting[i]->congestion));
	return interval_ns;
}

unsigned receiver_table_estimate_losses(const struct receiver_table *table, unsigned datagram_count)
{
	double max_loss = 0, total_loss = 0;

	for (size_t i = 0; i < table->limiting_count; i++) {
		double loss = congestion_get_random_loss(&table->limiting[i]->congestion);

		max_loss = MAX(max_loss, loss);
		total_loss += loss;
	}
	double mean = datagram_count * max_loss;

	/* One NACK gets a shared loss repaired for all, with no parity wasted. */
	if (mean < MIN_EXPECTED_LOSSES || table->loss_correlation > SHARED_LOSS_CORRELATION)
		return 0;
	return (unsigned)ceil(mean + sqrt(mean) * DEVIATIONS_PER_LOG * log(total_loss / max_loss));
}

bool receiver_table_is_bottleneck(const struct receiver_table *table,
				  const struct remote_receiver *receiver)
{
	if (!receiver->is_limiting ||
	    get_receiver_quota(table, receiver) > receiver->congestion.window / 2)
		return false;
	/* Its window is half full, while another receiver has acknowledged much more. */
	for (size_t i = 0; i < table->limiting_count; i++)
		if (table->limiting[i]->acked_end >
		    receiver->acked_end + receiver->congestion.window / 4)
			return true;
	return false;
}
