#include "group/tx_pipe.h"

#include <inttypes.h>

#include "base/memory.h"
#include "group/eviction.h"
#include "group/pass_planner.h"

/* The time in which waiting receivers can respond. It grows with the group size. */
constexpr uint64_t JOIN_PHASE_NS = 15 * MILLISECOND;
constexpr uint64_t MIN_JOIN_PHASE_NS = 3 * MILLISECOND;
constexpr uint64_t JOIN_PHASE_PER_RECEIVER_NS = 50 * MICROSECOND;
/* A receiver on a busy machine misses the join phase, but can still be repaired from the cache. */
constexpr uint64_t LATE_JOIN_GRACE_NS = 120 * MILLISECOND;
constexpr uint64_t OFFER_INTERVAL_NS = 2 * MILLISECOND;
constexpr uint64_t OFFER_INTERVAL_PER_PIPE_NS = 50 * MICROSECOND;
constexpr uint64_t OFFER_SLOT_NS = 10 * MILLISECOND;
constexpr size_t MIN_SLOTTED_PIPES = 64;
constexpr uint64_t UNACKNOWLEDGED_LINGER_NS = 20 * MILLISECOND;
constexpr uint64_t ABORTED_LINGER_NS = SECOND;
/* A further pass must not slow first passes, so it starts once those are idle this long. */
constexpr uint64_t FIRST_PASS_IDLE_NS = 50 * MILLISECOND;
/* Receivers that have kept nothing say so sooner, and share the first pass with other branches. */
constexpr uint64_t RESUME_GRACE_NS = SECOND;

static void send_local_response(struct tx_pipe *tx_pipe, enum response_kind kind)
{
	pipe_send_response(tx_pipe->receivers.pipe,
			   &(struct response){ .kind = kind,
					       .byte_count = tx_pipe->blocks.sent.bytes,
					       .status = STATUS_NONE });
}

static void enqueue_ready(struct tx_pipe *tx_pipe)
{
	if (tx_pipe->is_queued)
		return;
	tx_pipe->is_queued = true;
	TAILQ_INSERT_TAIL(tx_pipe->ready_queue, tx_pipe, ready_entry);
	task_wake(tx_pipe->receivers.transmitter->batch.flush_task);
}

static void dequeue_ready(struct tx_pipe *tx_pipe)
{
	if (tx_pipe->is_queued)
		TAILQ_REMOVE(tx_pipe->ready_queue, tx_pipe, ready_entry);
	tx_pipe->is_queued = false;
}

/* Whether queued data is discarded. After an abort, only complete messages are still useful. */
static bool is_cancelled(const struct tx_pipe *tx_pipe)
{
	const struct pipe *pipe = tx_pipe->receivers.pipe;

	if (!pipe->is_started)
		return pipe->state == PIPE_ABORTED || pipe->is_producer_detached;
	return pipe->state == PIPE_ABORTED && pipe->info->kind == PIPE_BYTES;
}

static bool can_send(const struct tx_pipe *tx_pipe)
{
	return tx_pipe->receivers.pipe->is_started && tx_pipe->join_phase != JOIN_PHASE_OPEN &&
	       !is_cancelled(tx_pipe);
}

static bool is_resumable(const struct pipe *pipe)
{
	return pipe_is_rewindable(pipe) && pipe->passes.is_resumable;
}

/* Whether the running pass has lost all its receivers. */
static bool is_pass_abandoned(const struct tx_pipe *tx_pipe)
{
	return pipe_is_rewindable(tx_pipe->receivers.pipe) &&
	       tx_pipe->blocks.limits.receiver_count == 0;
}

static bool poll_sendable(struct tx_pipe *tx_pipe)
{
	return can_send(tx_pipe) && !is_pass_abandoned(tx_pipe) &&
	       block_sender_poll_ready(&tx_pipe->blocks, &tx_pipe->task);
}

static enum offer_state get_offer_state(const struct tx_pipe *tx_pipe)
{
	if (is_cancelled(tx_pipe))
		return OFFER_ABORTED;
	if (!can_send(tx_pipe) || !block_sender_is_drained(&tx_pipe->blocks))
		return OFFER_OPEN;
	return tx_pipe->receivers.pipe->state == PIPE_ENDED ? OFFER_ENDED : OFFER_ABORTED;
}

/*
 * An --expect above 1 is taken as an exact count, so no subscriber is missing once that many have
 * joined. 1 is the default, and implies no such thing.
 */
static bool has_expected_subscribers(const struct tx_pipe *tx_pipe)
{
	uint32_t expected_count = tx_pipe->receivers.pipe->info->expected_count;

	return expected_count > 1 && tx_pipe->receivers.total_joined_count == expected_count;
}

/* Whether acknowledged blocks stay in the cache, for receivers that have not joined yet. */
static bool should_retain_blocks(const struct tx_pipe *tx_pipe)
{
	uint64_t now_ns = task_get_time(&tx_pipe->task);

	return now_ns < tx_pipe->grace_end_ns || tx_pipe->join_phase == JOIN_PHASE_REOPENED ||
	       pipe_info_is_manifest(tx_pipe->receivers.pipe->info) ||
	       (now_ns < tx_pipe->discovery_end_ns && !has_expected_subscribers(tx_pipe));
}

/* Whether a new receiver would be admitted at the first block. */
static bool can_join_from_start(const struct tx_pipe *tx_pipe)
{
	const struct pipe_cache *cache = &tx_pipe->blocks.cache;

	if (is_cancelled(tx_pipe) || tx_pipe->pass_offset > 0 ||
	    cache->oldest_block != tx_pipe->receivers.first_block)
		return false;
	return should_retain_blocks(tx_pipe) ||
	       (cache->total.bytes == 0 && get_offer_state(tx_pipe) == OFFER_OPEN);
}

static bool is_joinable(const struct tx_pipe *tx_pipe)
{
	return can_join_from_start(tx_pipe) || (pipe_info_is_live(tx_pipe->receivers.pipe->info) &&
						get_offer_state(tx_pipe) == OFFER_OPEN);
}

static enum wait_reason get_wait_reason(const struct tx_pipe *tx_pipe)
{
	if (get_offer_state(tx_pipe) != OFFER_OPEN)
		return WAIT_REASON_RESULT;
	if (!can_send(tx_pipe) || is_pass_abandoned(tx_pipe))
		return WAIT_REASON_RECEIVERS;
	if (block_sender_is_blocked(&tx_pipe->blocks))
		return WAIT_REASON_CREDIT;
	return tx_pipe->is_queued ? WAIT_REASON_PATH : WAIT_REASON_SOURCE;
}

static void send_offer(struct tx_pipe *tx_pipe)
{
	const struct pipe *pipe = tx_pipe->receivers.pipe;
	struct record record = {
		.type = RECORD_OFFER,
		.offer = { .pipe_number = tx_pipe->receivers.pipe_number,
			   .state = get_offer_state(tx_pipe),
			   .is_started = pipe->is_started,
			   .is_in_join_phase = tx_pipe->join_phase != JOIN_PHASE_CLOSED,
			   .is_joinable = is_joinable(tx_pipe),
			   .is_partial = pipe->is_partial,
			   .is_rewindable = pipe_is_rewindable(pipe),
			   .is_resumable = is_resumable(pipe),
			   .oldest_block = tx_pipe->blocks.cache.oldest_block,
			   .next_block = tx_pipe->blocks.cache.first_unsent,
			   .sent = tx_pipe->blocks.sent,
			   .status = pipe->status,
			   .info = *pipe->info,
			   .reason = pipe->reason,
			   .wait_reason = get_wait_reason(tx_pipe) },
	};

	if (record.offer.wait_reason == WAIT_REASON_CREDIT)
		record.offer.blocking_tag = tx_pipe->blocks.limits.blocking_tag;
	tx_pipe->last_offer_ns = task_get_time(&tx_pipe->task);
	record_batch_add_record(&tx_pipe->receivers.transmitter->batch, &record);
}

/* Restarts the backoff of OFFERs, with the first one after `delay_ns`. */
static void schedule_offer(struct tx_pipe *tx_pipe, uint64_t delay_ns)
{
	const struct transmitter *transmitter = tx_pipe->receivers.transmitter;
	/* A repetition is useless before the OFFERs of all pipes can have been answered. */
	uint64_t response_ns = MAX(transmitter->advertised_rtt_ns,
				   transmitter->active_pipe_count * OFFER_INTERVAL_PER_PIPE_NS);

	tx_pipe->offer_backoff.deadline_ns = task_get_time(&tx_pipe->task) + delay_ns;
	tx_pipe->offer_backoff.interval_ns = MAX(MAX(2 * delay_ns, OFFER_INTERVAL_NS), response_ns);
	task_wake_at(&tx_pipe->task, tx_pipe->offer_backoff.deadline_ns);
}

static uint64_t get_offer_deadline(const struct tx_pipe *tx_pipe)
{
	const struct transmitter *transmitter = tx_pipe->receivers.transmitter;

	uint64_t deadline_ns = MIN(tx_pipe->offer_backoff.deadline_ns,
				   tx_pipe->last_offer_ns + GROUP_HEARTBEAT_NS);

	/* The OFFERs of many pipes that wait for a narrow path must not fill that path. */
	if (tx_pipe->is_queued && tx_pipe->join_phase == JOIN_PHASE_CLOSED &&
	    tx_pipe->offered_state == OFFER_OPEN)
		deadline_ns = tx_pipe->last_offer_ns + transmitter_get_heartbeat_ns(transmitter);
	/* Nor must those of the pipes that are open only for late receivers. */
	if (pipe_is_rewindable(tx_pipe->receivers.pipe) && tx_pipe->offered_state == OFFER_ENDED &&
	    tx_pipe->receivers.admitted_count == 0)
		deadline_ns = tx_pipe->last_offer_ns + transmitter_get_heartbeat_ns(transmitter);
	/* On a long path a short delay is harmless, and OFFERs at one time share a datagram. */
	if (transmitter->active_pipe_count >= MIN_SLOTTED_PIPES &&
	    transmitter->advertised_rtt_ns >= 2 * OFFER_SLOT_NS)
		return roundup(deadline_ns, OFFER_SLOT_NS);
	return deadline_ns;
}

static void send_offer_if_due(struct tx_pipe *tx_pipe)
{
	uint64_t now_ns = task_get_time(&tx_pipe->task);
	enum offer_state state = get_offer_state(tx_pipe);
	bool is_started = tx_pipe->receivers.pipe->is_started;

	if (state != tx_pipe->offered_state || is_started != tx_pipe->was_offered_as_started) {
		tx_pipe->offered_state = state;
		tx_pipe->was_offered_as_started = is_started;
		tx_pipe->closed_ns = now_ns;
		schedule_offer(tx_pipe, 0);
	}
	if (get_offer_deadline(tx_pipe) <= now_ns) {
		send_offer(tx_pipe);
		backoff_schedule_retry(&tx_pipe->offer_backoff, now_ns);
	}
	task_wake_at(&tx_pipe->task, get_offer_deadline(tx_pipe));
}

static bool has_join_timed_out(const struct tx_pipe *tx_pipe)
{
	return task_get_time(&tx_pipe->task) - tx_pipe->opened_ns >=
	       tx_pipe->receivers.group->config.limits.timeout_ns;
}

static bool is_response_pending(struct tx_pipe *tx_pipe)
{
	if (tx_pipe->receivers.transmitter->batch.destination)
		return RB_EMPTY(&tx_pipe->receivers.tree);
	return pipe_receivers_has_pending_peer(&tx_pipe->receivers, tx_pipe->opened_ns);
}

static void update_join_phase(struct tx_pipe *tx_pipe)
{
	if (tx_pipe->join_phase == JOIN_PHASE_REOPENED &&
	    (!can_join_from_start(tx_pipe) || has_join_timed_out(tx_pipe) ||
	     !is_response_pending(tx_pipe)))
		tx_pipe->join_phase = JOIN_PHASE_CLOSED;
	if (tx_pipe->join_phase != JOIN_PHASE_OPEN ||
	    (!has_expected_subscribers(tx_pipe) &&
	     !task_poll_deadline(&tx_pipe->task, tx_pipe->join_end_ns)))
		return;
	if (has_join_timed_out(tx_pipe) ||
	    (!is_response_pending(tx_pipe) && !pipe_receivers_has_joining(&tx_pipe->receivers))) {
		tx_pipe->join_phase = JOIN_PHASE_CLOSED;
		send_local_response(tx_pipe, RESPONSE_ALL_QUERIED);
	}
}

/*
 * A receiver that is missing from a follow-up pipe can get it in a further pass. Behind a relay,
 * the origin makes that decision.
 */
static void update_start(struct tx_pipe *tx_pipe)
{
	struct pipe *pipe = tx_pipe->receivers.pipe;

	if (tx_pipe->is_follow_up && !pipe_is_relayed_rewindable(pipe) &&
	    tx_pipe->join_phase != JOIN_PHASE_OPEN && tx_pipe->receivers.subscriber_count > 0 &&
	    !is_cancelled(tx_pipe))
		pipe_start(pipe);
	if (pipe->is_started && !pipe_info_is_manifest(pipe->info))
		tx_pipe->receivers.transmitter->has_started_pipe = true;
}

/* Starts a pass for the receivers that are ready. */
static void start_pass(struct tx_pipe *tx_pipe, const struct pass_demand *demand)
{
	struct pipe_receivers *receivers = &tx_pipe->receivers;
	struct pipe *pipe = receivers->pipe;

	/* The unused id keeps a receiver from taking the new blocks for the rest of its pass. */
	receivers->first_block = tx_pipe->blocks.cache.next_block + 1;
	if (demand->min_offset > 0 || pipe->dequeued.bytes > 0)
		pipe_rewind(pipe, demand->min_offset);
	tx_pipe->pass_offset = pipe->dequeued.bytes;
	tx_pipe->grace_end_ns = task_get_time(&tx_pipe->task) + LATE_JOIN_GRACE_NS;
	pipe_cache_clear(&tx_pipe->blocks.cache);
	tx_pipe->blocks = (struct block_sender){ .sent = pipe->dequeued };
	block_sender_init(&tx_pipe->blocks, receivers);
	pass_planner_admit_ready(receivers);
	schedule_offer(tx_pipe, 0);
	log_event(receivers->group->log,
		  "%s: pass %" PRIu32 " starts at offset %s, for %zu receiver%s", pipe->info->name,
		  receivers->pass_index + 1, units_format_size(tx_pipe->pass_offset).text,
		  demand->ready_count, demand->ready_count == 1 ? "" : "s");
}

static void set_unsettled(struct tx_pipe *tx_pipe, bool is_unsettled)
{
	struct transmitter *transmitter = tx_pipe->receivers.transmitter;
	struct pass_origin *origin = tx_pipe->receivers.origin;

	if (!origin || tx_pipe->is_unsettled == is_unsettled)
		return;
	tx_pipe->is_unsettled = is_unsettled;
	if (is_unsettled) {
		origin->unsettled_pipe_count++;
	} else if (--origin->unsettled_pipe_count == 0) {
		transmitter->has_settled_origin = true;
		task_wake(transmitter->batch.flush_task);
	}
}

/* Starts the first pass of a resumable pipe after the data that all its receivers have kept. */
static void update_resumption(struct tx_pipe *tx_pipe, const struct pass_demand *demand)
{
	const struct group_state *group = tx_pipe->receivers.group;
	struct pipe *pipe = tx_pipe->receivers.pipe;

	tx_pipe->resume_start_ns = MIN(tx_pipe->resume_start_ns, task_get_time(&tx_pipe->task));
	uint64_t deadline_ns =
		compute_deadline(MAX(demand->last_verified_ns, tx_pipe->resume_start_ns),
				 group->config.limits.timeout_ns);

	tx_pipe->is_resuming = demand->active_count == 0 && demand->verifying_count > 0 &&
			       !task_poll_deadline(&tx_pipe->task, deadline_ns);
	pipe_set_verifying(pipe, tx_pipe->is_resuming);
	if (tx_pipe->is_resuming || demand->active_count > 0 || demand->ready_count == 0)
		return;
	start_pass(tx_pipe, demand);
	if (tx_pipe->pass_offset > 0)
		log_notice(group->log,
			   "%s: continuing after %s that was kept, and matches the source",
			   pipe->info->name, units_format_size(tx_pipe->pass_offset).text);
}

/* Whether a relay may continue the pipe on its other branches, and serve this one later. */
static bool poll_idle(struct tx_pipe *tx_pipe)
{
	return is_pass_abandoned(tx_pipe) &&
	       (!tx_pipe->is_resuming ||
		task_poll_deadline(&tx_pipe->task,
				   compute_deadline(tx_pipe->resume_start_ns, RESUME_GRACE_NS)));
}

static void update_passes(struct tx_pipe *tx_pipe)
{
	struct pipe_receivers *receivers = &tx_pipe->receivers;
	struct pass_demand demand = pass_planner_measure_demand(receivers);
	struct task *task = &tx_pipe->task;
	uint64_t start_ns = MAX(receivers->origin->first_pass_ns + FIRST_PASS_IDLE_NS,
				demand.earliest_start_ns);

	if (!can_send(tx_pipe)) {
		set_unsettled(tx_pipe, !is_cancelled(tx_pipe));
		return;
	}
	pipe_receivers_verify_late(receivers, task);
	if (tx_pipe->is_resuming) {
		update_resumption(tx_pipe, &demand);
	} else if (demand.active_count == 0 && demand.ready_count > 0 &&
		   task_poll_deadline(task, start_ns)) {
		receivers->pass_index++;
		start_pass(tx_pipe, &demand);
	}
	set_unsettled(tx_pipe,
		      demand.has_live_receiver || !pass_planner_poll_settled(receivers, task));
}

/* A window update may be lost, so a blocked pipe polls for one, like the TCP persist timer. */
static void poll_receivers_if_blocked(struct tx_pipe *tx_pipe)
{
	struct pipe *pipe = tx_pipe->receivers.pipe;
	struct backoff *backoff = &tx_pipe->poll_backoff;
	bool is_blocked = can_send(tx_pipe) && block_sender_is_blocked(&tx_pipe->blocks);
	bool lacks_subscribers =
		tx_pipe->join_phase != JOIN_PHASE_OPEN &&
		(!pipe->is_started || (is_pass_abandoned(tx_pipe) && !pipe_is_drained(pipe)));

	pipe_set_blocked(pipe, is_blocked || lacks_subscribers);
	if (!is_blocked) {
		*backoff = (struct backoff){};
		return;
	}
	if (!backoff_is_running(backoff)) {
		backoff->interval_ns =
			transmitter_get_retry_interval(tx_pipe->receivers.transmitter);
		backoff->deadline_ns = task_get_time(&tx_pipe->task) + backoff->interval_ns / 2;
	}
	if (backoff_poll_retry(backoff, &tx_pipe->task))
		pipe_receivers_poll_blocking(&tx_pipe->receivers);
}

/* Returns whether the pipe is finished. If it waits only for a linger time, arms the task. */
static bool poll_finished(struct tx_pipe *tx_pipe)
{
	const struct pipe_info *info = tx_pipe->receivers.pipe->info;
	struct task *task = &tx_pipe->task;
	bool is_delivered =
		tx_pipe->offered_state != OFFER_OPEN && tx_pipe->blocks.limits.receiver_count == 0;

	if (is_cancelled(tx_pipe))
		return tx_pipe->receivers.admitted_count == 0 ||
		       task_poll_deadline(task, tx_pipe->closed_ns + ABORTED_LINGER_NS);
	if (!can_send(tx_pipe) || tx_pipe->join_phase == JOIN_PHASE_REOPENED)
		return false;
	/* A manifest ends after its listed pipes, which have already waited for late receivers. */
	if (pipe_info_is_manifest(info))
		return is_delivered;
	if (!task_poll_deadline(task, has_expected_subscribers(tx_pipe) ? tx_pipe->join_end_ns
									: tx_pipe->grace_end_ns))
		return false;
	/* A receiver that restarts needs all pipes of the sender again. */
	if (pipe_is_rewindable(tx_pipe->receivers.pipe))
		return tx_pipe->receivers.origin->unsettled_pipe_count == 0;
	if (pipe_info_is_acknowledged(info))
		return tx_pipe->receivers.admitted_count == 0;
	return is_delivered &&
	       task_poll_deadline(task, tx_pipe->closed_ns + UNACKNOWLEDGED_LINGER_NS);
}

/* A best-effort pipe exempts its slow receivers before it would drop messages for all. */
static void exempt_bottlenecks_if_backlogged(struct tx_pipe *tx_pipe)
{
	const struct pipe *pipe = tx_pipe->receivers.pipe;
	struct transmitter *transmitter = tx_pipe->receivers.transmitter;

	if (!pipe->info->is_best_effort || !tx_pipe->is_queued ||
	    pipe->queue.size < pipe_get_free_space(pipe))
		return;
	receiver_table_exempt_bottlenecks(&transmitter->receiver_table);
	task_wake(transmitter->batch.flush_task);
}

static void tx_pipe_run_task(struct task *task)
{
	struct tx_pipe *tx_pipe = CONTAINER_OF(task, struct tx_pipe, task);
	const struct pipe_info *info = tx_pipe->receivers.pipe->info;

	if (tx_pipe->state == TX_PIPE_SUSPENDED)
		return;
	bool is_rewindable = pipe_is_rewindable(tx_pipe->receivers.pipe);
	enum liveness_result tick = liveness_timer_poll_tick(&tx_pipe->liveness_timer, task);

	if (tick == LIVENESS_LATE)
		eviction_restart_periods(&tx_pipe->receivers);
	else if (tick == LIVENESS_DUE || tx_pipe->needs_eviction_check)
		eviction_check_receivers(&tx_pipe->receivers);
	tx_pipe->needs_eviction_check = false;
	if (tick == LIVENESS_DUE && is_rewindable)
		pass_planner_report_liveness(&tx_pipe->receivers);
	if (tick == LIVENESS_DUE && is_rewindable &&
	    (tx_pipe->receivers.pipe->is_started || tx_pipe->is_follow_up))
		pass_planner_defer_stalled(&tx_pipe->receivers);
	update_join_phase(tx_pipe);
	update_start(tx_pipe);
	if (is_rewindable)
		update_passes(tx_pipe);
	block_sender_update_limits(&tx_pipe->blocks);
	pipe_set_idle(tx_pipe->receivers.pipe, poll_idle(tx_pipe));
	/* No receiver can request the unpinned blocks of such a pipe any more. */
	if (pipe_info_is_acknowledged(info) && !info->is_best_effort &&
	    !should_retain_blocks(tx_pipe))
		pipe_cache_evict_unpinned(&tx_pipe->blocks.cache);
	send_offer_if_due(tx_pipe);
	poll_receivers_if_blocked(tx_pipe);
	exempt_bottlenecks_if_backlogged(tx_pipe);
	tx_pipe->state = poll_finished(tx_pipe) ? TX_PIPE_FINISHED : TX_PIPE_ACTIVE;
	if (tx_pipe->state == TX_PIPE_FINISHED || poll_sendable(tx_pipe))
		enqueue_ready(tx_pipe);
}

struct tx_pipe *tx_pipe_create(struct pipe *pipe, uint32_t pipe_number,
			       struct transmitter *transmitter, struct tx_pipe_queue *ready_queue,
			       uint64_t join_start_ns, uint64_t discovery_end_ns)
{
	struct tx_pipe *tx_pipe = NEW(struct tx_pipe);
	struct group_state *group = transmitter->batch.group;
	uint64_t now_ns = group->scheduler->now_ns;

	transmitter->expected_receiver_count =
		MAX(transmitter->expected_receiver_count, pipe->info->expected_count);
	tx_pipe->receivers =
		(struct pipe_receivers){ .pipe = pipe,
					 .pipe_number = pipe_number,
					 .group = group,
					 .transmitter = transmitter,
					 .first_block = group->config.first_block,
					 .machines = { .pipe = pipe,
						       .batch = &transmitter->batch } };
	tx_pipe->ready_queue = ready_queue;
	tx_pipe->is_follow_up = pipe_is_rewindable(pipe) && transmitter->has_started_pipe;
	tx_pipe->is_resuming = is_resumable(pipe);
	tx_pipe->resume_start_ns = NEVER;
	if (pipe_is_rewindable(pipe))
		tx_pipe->receivers.origin =
			pass_origin_acquire(group, transmitter, &pipe->info->origin.id);
	set_unsettled(tx_pipe, true);
	tx_pipe->opened_ns = tx_pipe->liveness_timer.last_tick_ns = now_ns;
	if (!transmitter->batch.destination) {
		uint32_t group_size = transmitter_get_group_size(transmitter);
		uint64_t start_ns = join_start_ns + group_size * JOIN_PHASE_PER_RECEIVER_NS;

		tx_pipe->join_end_ns = MAX(start_ns + JOIN_PHASE_NS, now_ns + MIN_JOIN_PHASE_NS);
		tx_pipe->grace_end_ns = start_ns + LATE_JOIN_GRACE_NS;
		tx_pipe->discovery_end_ns = discovery_end_ns;
		peer_table_record_probe(&group->peers, now_ns);
	}
	task_init(&tx_pipe->task, group->scheduler, tx_pipe_run_task);
	block_sender_init(&tx_pipe->blocks, &tx_pipe->receivers);
	schedule_offer(tx_pipe, 0);
	pipe_attach_consumer(pipe, &tx_pipe->task);
	return tx_pipe;
}

void tx_pipe_destroy(struct tx_pipe *tx_pipe)
{
	struct pipe *pipe = tx_pipe->receivers.pipe;

	dequeue_ready(tx_pipe);
	if (is_cancelled(tx_pipe))
		send_offer(tx_pipe);
	if (!pipe_info_is_acknowledged(pipe->info) && tx_pipe->state != TX_PIPE_ACTIVE &&
	    tx_pipe->offered_state == OFFER_ENDED)
		send_local_response(tx_pipe, RESPONSE_SENT);
	if (pipe_is_rewindable(pipe))
		pass_planner_evict_silent(&tx_pipe->receivers);
	set_unsettled(tx_pipe, false);
	pipe_receivers_clear(&tx_pipe->receivers);
	pass_origin_release(tx_pipe->receivers.origin);
	pipe_cache_clear(&tx_pipe->blocks.cache);
	pipe_detach_consumer(pipe);
	task_cancel(&tx_pipe->task);
	free(tx_pipe);
}

unsigned tx_pipe_send_symbols(struct tx_pipe *tx_pipe, unsigned max_symbols)
{
	unsigned sent_count = 0;

	dequeue_ready(tx_pipe);
	if (poll_sendable(tx_pipe)) {
		sent_count = block_sender_send_symbols(&tx_pipe->blocks, max_symbols);
		if (pipe_is_rewindable(tx_pipe->receivers.pipe) &&
		    tx_pipe->receivers.pass_index == 0)
			tx_pipe->receivers.origin->first_pass_ns = task_get_time(&tx_pipe->task);
		/* If the data pauses here, this OFFER lets the receivers detect a tail loss. */
		schedule_offer(tx_pipe, 2 * OFFER_INTERVAL_NS);
	}
	if (!poll_sendable(tx_pipe)) {
		task_wake(&tx_pipe->task);
	} else if (block_sender_is_near_block_end(&tx_pipe->blocks)) {
		/* Otherwise a small pipe would wait a whole round for each of its symbols. */
		tx_pipe->is_queued = true;
		TAILQ_INSERT_HEAD(tx_pipe->ready_queue, tx_pipe, ready_entry);
	} else {
		enqueue_ready(tx_pipe);
	}
	return sent_count;
}

/* Whether the inactive receiver that sent `progress` is admitted. */
static bool can_admit(const struct tx_pipe *tx_pipe, const struct progress_record *progress)
{
	/* Only the admission of a late receiver verifies the data that it has kept. */
	if (!progress->is_admitted)
		return is_joinable(tx_pipe) && !(tx_pipe->is_resuming && progress->can_wait);
	/* An unacknowledged pipe removes a silent receiver, which may return and continue. */
	return !pipe_info_is_acknowledged(tx_pipe->receivers.pipe->info) &&
	       block_get_distance(progress->next_block, tx_pipe->blocks.cache.next_block) >= 0;
}

static uint32_t select_first_block(struct tx_pipe *tx_pipe, const struct progress_record *progress)
{
	struct pipe_cache *cache = &tx_pipe->blocks.cache;

	if (!progress->is_admitted && can_join_from_start(tx_pipe))
		return cache->oldest_block;
	if (progress->is_admitted || pipe_cache_find_block(cache, progress->next_block))
		return progress->next_block;
	return cache->first_unsent;
}

static void handle_progress(struct tx_pipe *tx_pipe, struct pipe_receiver *receiver,
			    const struct progress_record *progress)
{
	struct pipe_receivers *receivers = &tx_pipe->receivers;
	bool is_candidate = receiver->state == RECEIVER_INACTIVE;

	if (is_candidate && can_admit(tx_pipe, progress))
		pipe_receivers_admit_receiver(receivers, receiver,
					      select_first_block(tx_pipe, progress));
	else if (is_candidate && progress->can_wait && !progress->is_admitted &&
		 !is_cancelled(tx_pipe))
		pipe_receivers_admit_late(receivers, receiver);
	if (receiver->state == RECEIVER_DEFERRED) {
		pipe_receivers_handle_progress(receivers, receiver, progress);
		return;
	}
	if (!pipe_receiver_is_admitted(receiver) || !progress->is_admitted || progress->is_waiting)
		pipe_receivers_send_receipt(receivers, receiver);
	if (!pipe_receiver_is_admitted(receiver))
		return;
	pipe_receivers_handle_progress(receivers, receiver, progress);
	/* The sender may run before this task, and must not evict the blocks of a new receiver. */
	if (block_get_distance(receivers->cache->first_pinned, receiver->progress.next_block) < 0)
		block_sender_update_limits(&tx_pipe->blocks);
}

void tx_pipe_handle_record(struct tx_pipe *tx_pipe, struct remote_receiver *remote,
			   const struct record *record)
{
	struct pipe_receiver *receiver = pipe_receivers_find_or_add(&tx_pipe->receivers, remote);

	receiver->last_feedback_ns = task_get_time(&tx_pipe->task);
	if (record->type == RECORD_PROGRESS) {
		struct progress_record progress = record->progress;

		progress.can_wait &= pipe_is_rewindable(tx_pipe->receivers.pipe);
		handle_progress(tx_pipe, receiver, &progress);
	} else if (record->type == RECORD_ANSWERS) {
		pipe_receivers_handle_answers(&tx_pipe->receivers, receiver, &record->answers);
	} else if (record->type == RECORD_REQUEST && pipe_receiver_is_admitted(receiver) &&
		   receiver->state != RECEIVER_DEFERRED &&
		   !block_sender_handle_nack(&tx_pipe->blocks, &record->request, remote)) {
		schedule_offer(tx_pipe, 0);
	}
	tx_pipe_resume(tx_pipe);
}

bool tx_pipe_can_serve_new_peer(const struct tx_pipe *tx_pipe)
{
	return tx_pipe->offered_state == OFFER_ENDED && !has_expected_subscribers(tx_pipe) &&
	       can_join_from_start(tx_pipe);
}

void tx_pipe_suspend(struct tx_pipe *tx_pipe)
{
	tx_pipe->state = TX_PIPE_SUSPENDED;
	dequeue_ready(tx_pipe);
	task_cancel(&tx_pipe->task);
}

void tx_pipe_resume(struct tx_pipe *tx_pipe)
{
	tx_pipe->state = TX_PIPE_ACTIVE;
	task_wake(&tx_pipe->task);
}

void tx_pipe_await_new_peer(struct tx_pipe *tx_pipe)
{
	if (tx_pipe->join_phase != JOIN_PHASE_CLOSED || !can_join_from_start(tx_pipe) ||
	    !is_response_pending(tx_pipe))
		return;
	tx_pipe->join_phase = JOIN_PHASE_REOPENED;
	tx_pipe->state = TX_PIPE_ACTIVE;
	schedule_offer(tx_pipe, 0);
}

void tx_pipe_wake_if_rewindable(struct tx_pipe *tx_pipe)
{
	if (pipe_is_rewindable(tx_pipe->receivers.pipe))
		task_wake(&tx_pipe->task);
}

void tx_pipe_request_eviction_check(struct tx_pipe *tx_pipe)
{
	tx_pipe->needs_eviction_check = true;
	task_wake(&tx_pipe->task);
}
