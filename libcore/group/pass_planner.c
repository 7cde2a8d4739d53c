#include "group/pass_planner.h"

#include "base/memory.h"
#include "group/eviction.h"

/* With the period of the check, the other receivers pause for less than three seconds. */
constexpr uint64_t STALL_TIMEOUT_NS = 2 * SECOND;
constexpr uint64_t KEEPALIVES_PER_STALL_TIMEOUT = 2;
/* Receivers that come together share a pass, unless one has much kept data to verify. */
constexpr uint64_t LATE_JOIN_DELAY_NS = SECOND;

static uint64_t get_stall_timeout(const struct pipe_receivers *receivers)
{
	uint64_t keepalive_ns = transmitter_get_keepalive_ns(receivers->transmitter);

	return MIN(MAX(STALL_TIMEOUT_NS, KEEPALIVES_PER_STALL_TIMEOUT * keepalive_ns),
		   receivers->group->config.limits.timeout_ns);
}

/* Feedback about other pipes shows that a receiver is alive, but not that it still has this one. */
static bool is_silent(const struct pipe_receivers *receivers, const struct pipe_receiver *receiver)
{
	uint64_t feedback_ns = MAX(receiver->last_feedback_ns, receiver->remote->last_feedback_ns);

	return receiver->remote->has_left ||
	       pipe_receivers_get_elapsed_ns(receivers, feedback_ns) >=
		       get_stall_timeout(receivers) ||
	       pipe_receivers_get_elapsed_ns(receivers, receiver->last_feedback_ns) >=
		       receivers->group->config.limits.timeout_ns;
}

static bool is_ready(const struct pipe_receivers *receivers, const struct pipe_receiver *receiver)
{
	return receiver->state == RECEIVER_DEFERRED && receiver->progress.is_waiting &&
	       !receiver->remote->has_left &&
	       pipe_receivers_get_elapsed_ns(receivers, receiver->last_feedback_ns) <
		       get_stall_timeout(receivers);
}

static bool needs_running_pass(const struct pipe_receiver *receiver)
{
	return pipe_receiver_is_flow_controlling(receiver) && !receiver->progress.has_all_blocks;
}

/* Whether deferring the stalled receivers would unblock another. False if all have stalled. */
static bool has_blocked_receiver(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver = nullptr;

	/* This relay, or one upstream, may have other branches. */
	if (pipe_is_relayed_rewindable(receivers->pipe))
		return true;
	while ((receiver = pipe_receivers_get_next(receivers, receiver))) {
		bool is_progressing =
			pipe_receivers_get_elapsed_ns(receivers, receiver->last_progress_ns) <
			get_stall_timeout(receivers) / 2;

		/* The unacknowledged blocks of this pipe take cache space from its next pipes. */
		if (receiver->state == RECEIVER_FINISHED && receivers->pass_index == 0)
			return true;
		if (is_ready(receivers, receiver) ||
		    (needs_running_pass(receiver) && is_progressing))
			return true;
	}
	return false;
}

static bool is_stalled(const struct pipe_receivers *receivers, const struct pipe_receiver *receiver)
{
	const struct progress_record *progress = &receiver->progress;

	/* --min-rate evicts it instead. */
	if (receivers->group->config.min_rate > 0)
		return false;
	/* A path that carries no data at all must lead to eviction, and not to endless passes. */
	if (receivers->pass_index > 0 && progress->next_block == receiver->first_block)
		return false;
	return pipe_receivers_get_elapsed_ns(receivers, receiver->last_progress_ns) >=
	       get_stall_timeout(receivers);
}

static void defer_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver)
{
	/* A receiver that has died makes its last progress before it sends its last feedback. */
	bool is_responding = pipe_receivers_get_elapsed_ns(receivers, receiver->last_feedback_ns) <
			     get_stall_timeout(receivers) / 2;
	const struct tracked_subscriber *subscriber = RB_ROOT(&receiver->results.subscribers);

	if (subscriber && !receiver->remote->was_deferred)
		log_notice(receivers->group->log,
			   "%s: receiver %s %s at offset %s; it can continue in a further pass",
			   receivers->pipe->info->name, subscriber->name,
			   is_responding ? "stalled" : "stopped responding",
			   units_format_size(receiver->progress.consumed_bytes).text);
	receiver->remote->was_deferred = true;
	pipe_receivers_defer_receiver(receivers, receiver);
}

void pass_planner_defer_stalled(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver = nullptr;
	bool should_defer_stalled = has_blocked_receiver(receivers);

	while ((receiver = pipe_receivers_get_next(receivers, receiver))) {
		if (!needs_running_pass(receiver) || !receiver->progress.can_wait)
			continue;
		if (is_silent(receivers, receiver) ||
		    (should_defer_stalled && is_stalled(receivers, receiver)))
			defer_receiver(receivers, receiver);
	}
}

void pass_planner_report_liveness(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver = nullptr;

	while ((receiver = pipe_receivers_get_next(receivers, receiver)))
		if (pipe_receiver_is_admitted(receiver))
			pipe_receivers_set_silent(receivers, receiver,
						  is_silent(receivers, receiver));
}

static void add_late_demand(struct pass_demand *demand, const struct pipe_receivers *receivers,
			    const struct pipe_receiver *receiver)
{
	const struct late_admission *late = receiver->late;

	demand->earliest_start_ns =
		MAX(demand->earliest_start_ns, late->admitted_ns + LATE_JOIN_DELAY_NS);
	if (is_silent(receivers, receiver))
		return;
	demand->verifying_count++;
	demand->last_verified_ns = MAX(demand->last_verified_ns, late->verifier.last_progress_ns);
}

struct pass_demand pass_planner_measure_demand(struct pipe_receivers *receivers)
{
	struct pass_origin *origin = receivers->origin;
	struct pass_demand demand = { .min_offset = UINT64_MAX };
	struct pipe_receiver *receiver = nullptr;

	while ((receiver = pipe_receivers_get_next(receivers, receiver))) {
		/* After an interrupt, no further pass starts. */
		if (!pipe_receiver_is_admitted(receiver) ||
		    (receivers->pipe->is_interrupted && receiver->state == RECEIVER_DEFERRED &&
		     !receiver->progress.has_all_blocks))
			continue;
		origin->last_demand_ns = MAX(origin->last_demand_ns, receiver->last_feedback_ns);
		demand.active_count += needs_running_pass(receiver);
		/* One that cannot wait counts until it is evicted. */
		demand.has_live_receiver |=
			!receiver->progress.can_wait || !is_silent(receivers, receiver);
		if (is_ready(receivers, receiver)) {
			demand.ready_count++;
			demand.min_offset =
				MIN(demand.min_offset, receiver->progress.resume_offset);
		} else if (receiver->late) {
			add_late_demand(&demand, receivers, receiver);
		}
	}
	return demand;
}

void pass_planner_admit_ready(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver = nullptr;

	while ((receiver = pipe_receivers_get_next(receivers, receiver))) {
		if (is_ready(receivers, receiver))
			pipe_receivers_admit_to_pass(receivers, receiver);
		else if (pipe_receiver_is_flow_controlling(receiver))
			pipe_receivers_defer_receiver(receivers, receiver);
	}
}

bool pass_planner_poll_settled(struct pipe_receivers *receivers, struct task *task)
{
	struct pass_origin *origin = receivers->origin;
	const struct pipe *pipe = receivers->pipe;
	const uint32_t *counts = receivers->machines.state_counts;
	uint64_t timeout_ns = receivers->group->config.limits.timeout_ns;
	uint64_t idle_ns = origin->last_demand_ns;
	bool is_relayed = pipe_is_relayed_rewindable(pipe);
	/* Only the origin knows how many machines have confirmed elsewhere. */
	uint32_t expected_count = MAX(is_relayed ? 0 : pipe->info->expected_count,
				      counts[SUBSCRIBER_CONFIRMED] + counts[SUBSCRIBER_JOINED]);

	if (is_relayed && !pipe->passes.is_settled && !pipe->is_interrupted)
		return false;
	if (pipe->is_interrupted || counts[SUBSCRIBER_CONFIRMED] == expected_count ||
	    task_poll_deadline(task, compute_deadline(idle_ns, timeout_ns)))
		return true;
	if (origin->last_wait_notice_ns <= idle_ns &&
	    task_poll_deadline(task, idle_ns + MACHINE_WAIT_NOTICE_DELAY_NS)) {
		origin->last_wait_notice_ns = task_get_time(task);
		machine_tracker_log_wait(receivers->group->log, pipe->info->name,
					 counts[SUBSCRIBER_CONFIRMED], expected_count, timeout_ns);
	}
	return false;
}

void pass_planner_evict_silent(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver = nullptr;

	while ((receiver = pipe_receivers_get_next(receivers, receiver)))
		if (pipe_receiver_is_admitted(receiver))
			eviction_enforce_timeout(receivers, receiver);
}
