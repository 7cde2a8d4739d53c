#include "group/eviction.h"

#include "base/memory.h"

/* How long an unacknowledged pipe waits for a receiver that is silent or makes no progress. */
constexpr uint64_t UNACKNOWLEDGED_TIMEOUT_NS = 2 * SECOND;
constexpr uint64_t RATE_PERIOD_NS = 2 * SECOND;
constexpr double EVICTION_LOSS_RATE = 0.5;

/* Whether the sink of `receiver`, or the path to it, limits the rate of the pipe. */
static bool is_bottleneck(const struct pipe_receivers *receivers,
			  const struct pipe_receiver *receiver)
{
	const struct receiver_table *table = &receivers->transmitter->receiver_table;

	if (receiver->state == RECEIVER_DEFERRED)
		return false;
	return receiver->progress.has_backlog ||
	       (receiver->progress.next_block != receivers->cache->next_block &&
		receiver_table_is_bottleneck(table, receiver->remote));
}

/*
 * The value persists until the next bottleneck, so that the progress display is readable. A
 * receiver without feedback for `max_silence_ns` is preferred, since its progress is out of date.
 */
static void update_limiting_subscriber(struct pipe_receivers *receivers, uint64_t max_silence_ns)
{
	struct pipe_receiver *receiver = nullptr, *slowest = nullptr;
	bool is_silent = false;

	while (!is_silent && (receiver = pipe_receivers_get_next(receivers, receiver))) {
		if (!pipe_receiver_is_admitted(receiver) ||
		    RB_EMPTY(&receiver->results.subscribers))
			continue;
		is_silent = pipe_receivers_get_elapsed_ns(receivers,
							  receiver->remote->last_feedback_ns) >=
			    max_silence_ns;
		if (is_silent || (is_bottleneck(receivers, receiver) &&
				  (!slowest || receiver->progress.consumed_bytes <
						       slowest->progress.consumed_bytes)))
			slowest = receiver;
	}
	if (slowest)
		receivers->pipe->limiting_subscriber = RB_ROOT(&slowest->results.subscribers)->id;
	receivers->pipe->is_subscriber_silent = is_silent;
}

static void restart_rate_period(struct pipe_receivers *receivers, struct pipe_receiver *receiver)
{
	receiver->period_start_ns = receivers->group->scheduler->now_ns;
	receiver->period_start_bytes = receiver->progress.consumed_bytes;
	receiver->bottleneck_score = 0;
}

void eviction_restart_periods(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver = nullptr;

	while ((receiver = pipe_receivers_get_next(receivers, receiver))) {
		restart_rate_period(receivers, receiver);
		if (pipe_info_is_acknowledged(receivers->pipe->info))
			receiver->last_feedback_ns = receiver->period_start_ns;
	}
}

/* Applies only to a bottleneck: a slow source or another receiver also causes a low rate. */
static bool is_below_min_rate(const struct pipe_receivers *receivers,
			      const struct pipe_receiver *receiver)
{
	uint64_t period_ns = pipe_receivers_get_elapsed_ns(receivers, receiver->period_start_ns);
	uint64_t bytes = receiver->progress.consumed_bytes - receiver->period_start_bytes;

	return period_ns >= RATE_PERIOD_NS && receiver->bottleneck_score > 0 &&
	       bytes / (period_ns / MILLISECOND) * (SECOND / MILLISECOND) <
		       receivers->group->config.min_rate;
}

static bool has_timed_out(const struct pipe_receivers *receivers,
			  const struct pipe_receiver *receiver)
{
	return pipe_receivers_get_elapsed_ns(receivers, receiver->remote->last_feedback_ns) >=
	       receivers->group->config.limits.timeout_ns;
}

/* Whether the pipe is drained, and stays open for the result of a responsive receiver. */
static bool is_awaiting_result(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver = nullptr;

	if (!pipe_info_is_acknowledged(receivers->pipe->info) || !pipe_is_drained(receivers->pipe))
		return false;
	while ((receiver = pipe_receivers_get_next(receivers, receiver)))
		if (pipe_receiver_is_admitted(receiver) && !has_timed_out(receivers, receiver))
			return true;
	return false;
}

/* A receiver that has every block may still send its result, however long it has been silent. */
static bool can_still_confirm(const struct pipe_receivers *receivers,
			      const struct pipe_receiver *receiver)
{
	return pipe_receiver_is_admitted(receiver) && !receiver->remote->has_left &&
	       !receiver->progress.can_wait && has_timed_out(receivers, receiver) &&
	       receiver->progress.next_block == receivers->cache->next_block;
}

/* Returns a reason for free() if `receiver` has been silent for too long, or else nullptr. */
static char *format_timeout_reason(const struct pipe_receivers *receivers,
				   const struct pipe_receiver *receiver)
{
	uint64_t timeout_ns = receivers->group->config.limits.timeout_ns;

	if (has_timed_out(receivers, receiver))
		return text_format("receiver timed out after %s (--timeout)",
				   units_format_duration(timeout_ns).text);
	/* A receiver that has timed out on one pipe may still send feedback for others. */
	if (pipe_info_is_acknowledged(receivers->pipe->info) &&
	    pipe_receivers_get_elapsed_ns(receivers, receiver->last_feedback_ns) / 2 >= timeout_ns)
		return text_copy("receiver no longer reports on the pipe (--timeout)");
	return nullptr;
}

void eviction_enforce_timeout(struct pipe_receivers *receivers, struct pipe_receiver *receiver)
{
	char *reason = format_timeout_reason(receivers, receiver);

	if (reason)
		pipe_receivers_evict_receiver(receivers, receiver, reason);
	free(reason);
}

/* Returns why `receiver` must be evicted, for free(), or nullptr if it stays. */
static char *format_eviction_reason(const struct pipe_receivers *receivers,
				    const struct pipe_receiver *receiver)
{
	const struct group_config *config = &receivers->group->config;
	const struct limits *limits = &config->limits;
	uint64_t stalled_ns = pipe_receivers_get_elapsed_ns(receivers, receiver->last_progress_ns);

	if (receiver->remote->has_left)
		return text_copy("receiver left the group without confirming the pipe");
	/* A receiver with `can_wait` blocks no other, so it may return while the pipe is open. */
	char *reason =
		receiver->progress.can_wait ? nullptr : format_timeout_reason(receivers, receiver);

	if (reason || receivers->cache->is_best_effort)
		return reason;
	if (receiver->progress.has_backlog && stalled_ns >= limits->block_out_timeout_ns &&
	    !(config->spares_deferred && receiver->state == RECEIVER_DEFERRED))
		return text_format("sink blocked for %s (--block-timeout)",
				   units_format_duration(limits->block_out_timeout_ns).text);
	/* A receiver that sends FEEDBACK but gets no full-size datagrams never catches up. */
	if (receiver->state != RECEIVER_DEFERRED && !receiver->progress.has_backlog &&
	    stalled_ns >= limits->timeout_ns &&
	    receiver->remote->congestion.loss_rate > EVICTION_LOSS_RATE)
		return text_copy("receiver loses most datagrams (try a smaller --datagram)");
	if (is_below_min_rate(receivers, receiver))
		return text_format("receiver was slower than %s/s (--min-rate)",
				   units_format_size(config->min_rate).text);
	return nullptr;
}

static void check_admitted_receiver(struct pipe_receivers *receivers,
				    struct pipe_receiver *receiver, uint64_t keepalive_ns)
{
	const struct progress_record *progress = &receiver->progress;

	/* A receiver that has caught up, or awaits the start with kept data, is not stalled. */
	if (!receivers->pipe->is_started ||
	    (!progress->has_backlog && progress->next_block == receivers->cache->first_unsent))
		receiver->last_progress_ns = receivers->group->scheduler->now_ns;
	if (!pipe_info_is_acknowledged(receivers->pipe->info) &&
	    pipe_receivers_get_elapsed_ns(receivers, receiver->last_progress_ns) >=
		    UNACKNOWLEDGED_TIMEOUT_NS + keepalive_ns) {
		receiver->state = RECEIVER_STALLED;
		return;
	}
	receiver->bottleneck_score += is_bottleneck(receivers, receiver) ? 1 : -1;
	char *reason = format_eviction_reason(receivers, receiver);

	if (reason)
		pipe_receivers_evict_receiver(receivers, receiver, reason);
	else if (pipe_receivers_get_elapsed_ns(receivers, receiver->period_start_ns) >=
		 RATE_PERIOD_NS)
		restart_rate_period(receivers, receiver);
	free(reason);
}

void eviction_check_receivers(struct pipe_receivers *receivers)
{
	uint64_t keepalive_ns = transmitter_get_keepalive_ns(receivers->transmitter);
	uint64_t timeout_ns = UNACKNOWLEDGED_TIMEOUT_NS + 2 * keepalive_ns;
	bool is_acknowledged = pipe_info_is_acknowledged(receivers->pipe->info);
	bool is_result_pending = is_awaiting_result(receivers);
	struct pipe_receiver *receiver, *next = pipe_receivers_get_next(receivers, nullptr);

	while ((receiver = next)) {
		const struct remote_receiver *remote = receiver->remote;
		uint64_t last_feedback_ns =
			is_acknowledged ? remote->last_feedback_ns : receiver->last_feedback_ns;
		bool is_absent =
			remote->has_left ||
			pipe_receivers_get_elapsed_ns(receivers, last_feedback_ns) >= timeout_ns;

		next = pipe_receivers_get_next(receivers, receiver);
		if (is_result_pending && can_still_confirm(receivers, receiver)) {
			receiver->last_feedback_ns = receivers->group->scheduler->now_ns;
			continue;
		}
		if (pipe_receiver_is_admitted(receiver) && (is_acknowledged || !is_absent))
			check_admitted_receiver(receivers, receiver, keepalive_ns);
		else if (is_absent && (receiver->state != RECEIVER_EVICTED || remote->has_left))
			pipe_receivers_remove_receiver(receivers, receiver);
	}
	update_limiting_subscriber(receivers, timeout_ns);
}
