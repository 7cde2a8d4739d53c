#include "group/rx_pipe.h"

#include <string.h>

#include "base/memory.h"

constexpr uint64_t JOIN_WARNING_DELAY_NS = 2 * SECOND;
/* Replaces a longer --timeout while no data or result is outstanding. */
constexpr uint64_t IDLE_SENDER_TIMEOUT_NS = 5 * SECOND;
constexpr uint64_t WAIT_NOTICE_INTERVAL_NS = 5 * SECOND;

static struct udp_address_text format_sender_address(const struct rx_pipe *rx_pipe)
{
	return rx_pipe->group->network->format_address(&rx_pipe->feedback->sender_address);
}

/* Tags are random, so the sum is unique across the pipes of all senders. */
static uint64_t get_route_id(const struct feedback_sender *feedback, uint32_t pipe_number)
{
	return feedback->sender_tag + pipe_number;
}

bool rx_pipe_should_join(const struct feedback_sender *feedback, uint32_t pipe_number,
			 const struct pipe_info *info)
{
	struct port *port = &feedback->batch.group->port;
	struct resume_offset offset = dedup_cache_get_resume_offset(port->dedup_cache, info);

	return switch_can_route(port, info) &&
	       (offset.message_count == 0 ||
		offset.route_id == get_route_id(feedback, pipe_number));
}

void rx_pipe_log_missed(struct log *log, const char *name, const char *reason)
{
	if (strcmp(name, MANIFEST_PIPE_NAME) == 0)
		return;
	log_notice(log, "%s: not received: %s", name,
		   reason[0] != '\0' ? reason : "the pipe started before this receiver joined");
}

static bool is_deferred(const struct rx_pipe *rx_pipe)
{
	return rx_pipe->pass_state >= PASS_STATE_LATE;
}

static void close_pipe(struct rx_pipe *rx_pipe, enum rx_pipe_state new_state)
{
	if (rx_pipe->state == RX_PIPE_JOINING)
		pipe_detach_consumer(rx_pipe->pipe);
	if (rx_pipe->state == RX_PIPE_RECEIVING && !pipe_info_is_manifest(rx_pipe->pipe->info))
		rx_pipe->group->receiving_pipe_count--;
	pipe_detach_producer(rx_pipe->pipe);
	rx_pipe->pipe = nullptr;
	rx_pipe->state = new_state;
	reorder_buffer_clear(&rx_pipe->buffer);
	response_queue_clear(&rx_pipe->responses);
	task_cancel(&rx_pipe->task);
	rx_pipe->group->open_pipe_count--;
	task_wake(rx_pipe->group->owner);
	task_wake(rx_pipe->feedback->batch.flush_task);
}

static bool is_writable(const struct pipe *pipe)
{
	return pipe->state == PIPE_OPEN && !pipe->is_consumer_detached;
}

static bool has_all_blocks(const struct rx_pipe *rx_pipe)
{
	return rx_pipe->offer.state != OFFER_OPEN && rx_pipe->pass_state != PASS_STATE_LATE &&
	       rx_pipe->buffer.complete_end == rx_pipe->offer.next_block;
}

static void deliver_blocks(struct rx_pipe *rx_pipe)
{
	struct pipe *pipe = rx_pipe->pipe;
	struct reorder_buffer *buffer = &rx_pipe->buffer;
	struct block_reader *reader = &rx_pipe->reader;
	struct resume_offset offset = { get_route_id(rx_pipe->feedback, rx_pipe->number), 0 };
	struct block_header header;
	struct slice block;

	while (is_writable(pipe)) {
		bool is_full = pipe_get_free_space(pipe) == 0 && buffer->backlog_cost > 0;

		/* A best-effort pipe drops blocks once the backlog fills half of the window. */
		if (is_full && (!pipe->info->is_best_effort ||
				buffer->backlog_cost < reorder_buffer_get_window(buffer) / 2))
			return;
		enum reorder_result result = reorder_buffer_pop_block(buffer, &block, &header);

		if (result == REORDER_EMPTY)
			return;
		if (result == REORDER_LOSS) {
			block_reader_handle_loss(reader);
			continue;
		}
		block_reader_deliver_block(reader, &block, &header, is_full);
		slice_release(&block);
		offset.message_count = reader->expected.messages;
		if (pipe->written.bytes > 0)
			dedup_cache_set_resume_offset(pipe, offset);
	}
}

static void end_or_abort_pipe(struct rx_pipe *rx_pipe)
{
	struct pipe *pipe = rx_pipe->pipe;
	bool is_delivered = rx_pipe->buffer.backlog_cost == 0;
	bool awaits_blocks = rx_pipe->attachment == SENDER_ATTACHED && !has_all_blocks(rx_pipe);

	if (rx_pipe->offer.state == OFFER_ENDED && has_all_blocks(rx_pipe)) {
		if (is_delivered)
			block_reader_end_pipe(&rx_pipe->reader, rx_pipe->offer.sent,
					      rx_pipe->offer.status);
	} else if (rx_pipe->abort_reason && (pipe->info->kind == PIPE_BYTES || !pipe->is_started ||
					     (is_delivered && !awaits_blocks))) {
		pipe_abort(pipe, "%s", rx_pipe->abort_reason);
	}
}

static void collect_responses(struct rx_pipe *rx_pipe)
{
	struct pipe *pipe = rx_pipe->pipe;
	bool is_acknowledged = pipe_info_is_acknowledged(pipe->info);
	bool is_attached = rx_pipe->attachment == SENDER_ATTACHED;

	for (; pipe_peek_response(pipe); pipe_pop_response(pipe)) {
		struct response response = *pipe_peek_response(pipe);

		/* Unlike the seek of a link, this one is unknown to the origin. */
		response.byte_count += pipe_get_skipped_bytes(pipe);
		if (is_acknowledged && is_attached)
			response_queue_push(&rx_pipe->responses, &response);
	}
	if (pipe->is_consumer_detached ||
	    (!is_acknowledged && (pipe->state != PIPE_OPEN || has_all_blocks(rx_pipe))))
		response_queue_close(&rx_pipe->responses);
	if (is_attached && response_queue_is_complete(&rx_pipe->responses))
		rx_pipe->attachment = SENDER_DETACHED;
}

/* Closes a pipe whose sender is detached, and logs the outcomes that the sink does not report. */
static void close_detached_pipe(struct rx_pipe *rx_pipe)
{
	const struct pipe *pipe = rx_pipe->pipe;
	struct log *log = rx_pipe->group->log;
	bool can_rejoin = rx_pipe->group->config.should_rejoin && pipe_info_is_live(pipe->info) &&
			  rx_pipe->reader.state == BLOCK_READER_FAILED_AT_GAP;

	/* While the sink still has the old pipe, the switch rejects a new one as a duplicate. */
	if (can_rejoin && !pipe->is_consumer_detached)
		return;
	if (pipe->state == PIPE_ABORTED && !pipe->is_started)
		rx_pipe_log_missed(log, pipe->info->name, pipe->reason);
	else if (pipe->state == PIPE_ENDED && pipe_info_is_acknowledged(pipe->info) &&
		 rx_pipe->attachment == SENDER_DETACHED_UNCONFIRMED)
		log_notice(log, "%s: complete, but the sender may report a failure: %s",
			   pipe->info->name, rx_pipe->abort_reason);
	close_pipe(rx_pipe, can_rejoin ? RX_PIPE_REJOINABLE : RX_PIPE_CLOSED);
}

static void update_pass_status(struct rx_pipe *rx_pipe)
{
	bool is_complete = rx_pipe->offer.state == OFFER_ENDED && has_all_blocks(rx_pipe);
	bool has_offset = rx_pipe->pass_state != PASS_STATE_LATE || rx_pipe->pipe->has_seek;
	bool is_waiting = is_deferred(rx_pipe) && has_offset && !is_complete &&
			  is_writable(rx_pipe->pipe) && rx_pipe->buffer.backlog_cost == 0;

	rx_pipe->pipe->passes.is_awaited = is_deferred(rx_pipe) && !is_complete;
	progress_timer_set_pass_status(
		&rx_pipe->progress_timer,
		(struct pass_status){ .can_wait = true,
				      .has_all_blocks = is_complete,
				      .is_waiting = is_waiting,
				      .resume_offset =
					      is_waiting ? rx_pipe->reader.expected.bytes : 0 });
}

static void run_receiving(struct rx_pipe *rx_pipe)
{
	struct group_state *group = rx_pipe->group;
	struct reorder_buffer *buffer = &rx_pipe->buffer;
	struct pipe *pipe = rx_pipe->pipe;
	struct task *task = &rx_pipe->task;

	if (!group->has_first_sender && pipe->is_started && !pipe_info_is_manifest(pipe->info)) {
		group->has_first_sender = true;
		group->first_sender = pipe->info->origin.id;
		task_wake(group->owner);
	}
	deliver_blocks(rx_pipe);
	if (is_writable(pipe))
		end_or_abort_pipe(rx_pipe);
	collect_responses(rx_pipe);
	if (!is_writable(pipe))
		reorder_buffer_clear(buffer);
	if (rx_pipe->attachment == SENDER_ATTACHED) {
		if (is_writable(pipe) && !is_deferred(rx_pipe))
			task_wake_at(task, reorder_buffer_send_nacks(buffer));
		if (rx_pipe->pass_state != PASS_STATE_NOT_REWINDABLE)
			update_pass_status(rx_pipe);
		progress_timer_send_if_due(&rx_pipe->progress_timer, pipe, task);
		response_queue_send_due(&rx_pipe->responses, rx_pipe->feedback, rx_pipe->number,
					task);
	} else if (!is_writable(pipe)) {
		close_detached_pipe(rx_pipe);
	}
}

static void run_joining(struct rx_pipe *rx_pipe)
{
	const struct pipe_info *info = rx_pipe->pipe->info;

	if (rx_pipe->attachment != SENDER_ATTACHED) {
		rx_pipe_log_missed(rx_pipe->group->log, info->name, rx_pipe->abort_reason);
		close_pipe(rx_pipe, RX_PIPE_CLOSED);
		return;
	}
	progress_timer_send_if_due(&rx_pipe->progress_timer, rx_pipe->pipe, &rx_pipe->task);
	if (rx_pipe->last_offer_ns < rx_pipe->join_warning_ns || pipe_info_is_manifest(info))
		return;
	log_notice(rx_pipe->group->log,
		   "%s: sender %s (at %s) does not respond; check for a firewall blocking UDP",
		   info->name, info->origin.name, format_sender_address(rx_pipe).text);
	rx_pipe->join_warning_ns = NEVER;
}

static void rx_pipe_run_task(struct task *task)
{
	struct rx_pipe *rx_pipe = CONTAINER_OF(task, struct rx_pipe, task);

	if (rx_pipe->state == RX_PIPE_RECEIVING)
		run_receiving(rx_pipe);
	else
		run_joining(rx_pipe);
}

struct rx_pipe *rx_pipe_create(struct feedback_sender *feedback, const struct offer_record *offer)
{
	struct group_state *group = feedback->batch.group;
	struct rx_pipe *rx_pipe = NEW(struct rx_pipe);

	rx_pipe->number = offer->pipe_number;
	rx_pipe->group = group;
	rx_pipe->feedback = feedback;
	task_init(&rx_pipe->task, group->scheduler, rx_pipe_run_task);
	rx_pipe->pipe = pipe_create(&offer->info, &rx_pipe->task, group->memory_budget);
	rx_pipe->offer.next_block = offer->next_block;
	reorder_buffer_init(&rx_pipe->buffer, feedback, rx_pipe->number, offer->next_block);
	response_queue_init(&rx_pipe->responses);
	progress_timer_init(&rx_pipe->progress_timer, &rx_pipe->buffer);
	if (offer->is_rewindable) {
		rx_pipe->pipe->recovery = PIPE_RECOVERY_PASS;
		rx_pipe->pipe->passes.is_resumable = offer->is_resumable;
		rx_pipe->pass_state = PASS_STATE_SERVED;
		progress_timer_set_pass_status(&rx_pipe->progress_timer,
					       (struct pass_status){ .can_wait = true });
	}
	rx_pipe->join_warning_ns = group->scheduler->now_ns + JOIN_WARNING_DELAY_NS;
	group->open_pipe_count++;
	group->retained_pipe_count++;
	task_wake(group->owner);
	rx_pipe_handle_offer(rx_pipe, offer);
	return rx_pipe;
}

void rx_pipe_destroy(struct rx_pipe *rx_pipe)
{
	if (rx_pipe->pipe) {
		pipe_abort(rx_pipe->pipe, "receiver left the group before end of data");
		close_pipe(rx_pipe, RX_PIPE_CLOSED);
	}
	rx_pipe->group->retained_pipe_count--;
	free(rx_pipe->abort_reason);
	free(rx_pipe);
}

void rx_pipe_handle_offer(struct rx_pipe *rx_pipe, const struct offer_record *offer)
{
	rx_pipe->last_offer_ns = task_get_time(&rx_pipe->task);
	if (!rx_pipe->pipe)
		return;
	rx_pipe->pipe->is_partial |= offer->is_partial;
	if (offer->is_started)
		pipe_start(rx_pipe->pipe);
	/* A further pass repairs any block of a rewindable pipe, so none counts as lost. */
	if (rx_pipe->state == RX_PIPE_RECEIVING && !is_deferred(rx_pipe))
		reorder_buffer_update_range(&rx_pipe->buffer,
					    rx_pipe->pass_state == PASS_STATE_SERVED
						    ? rx_pipe->buffer.complete_end
						    : offer->oldest_block,
					    offer->next_block);
	task_wake(&rx_pipe->task);
	/* A further pass can fail after the one that this receiver has missed has ended. */
	if (rx_pipe->pass_state != PASS_STATE_NOT_REWINDABLE && offer->state == OFFER_ABORTED &&
	    !rx_pipe->abort_reason)
		rx_pipe->abort_reason = text_copy(offer->reason);
	/* OFFERs can be reordered: keep the first final state, and the highest `next_block`. */
	if (rx_pipe->offer.state != OFFER_OPEN ||
	    block_get_distance(rx_pipe->offer.next_block, offer->next_block) < 0)
		return;
	rx_pipe->offer.state = offer->state;
	rx_pipe->offer.next_block = offer->next_block;
	rx_pipe->offer.sent = offer->sent;
	rx_pipe->offer.status = offer->status;
	if (offer->state == OFFER_ABORTED && !rx_pipe->abort_reason)
		rx_pipe->abort_reason = text_copy(offer->reason);
}

static void start_pass(struct rx_pipe *rx_pipe, uint32_t first_block)
{
	struct reorder_buffer *buffer = &rx_pipe->buffer;

	if (rx_pipe->pass_state != PASS_STATE_NOT_REWINDABLE) {
		rx_pipe->pass_state = PASS_STATE_SERVED;
		/* The OFFERs so far describe an earlier pass. */
		if (block_get_distance(rx_pipe->offer.next_block, first_block) > 0) {
			rx_pipe->offer.state = OFFER_OPEN;
			rx_pipe->offer.next_block = first_block;
		}
	}
	rx_pipe->first_block = first_block;
	progress_timer_set_admitted(&rx_pipe->progress_timer, first_block);
	reorder_buffer_clear(buffer);
	reorder_buffer_init(buffer, rx_pipe->feedback, rx_pipe->number, first_block);
	reorder_buffer_update_range(buffer, first_block, rx_pipe->offer.next_block);
}

static void handle_admission(struct rx_pipe *rx_pipe, uint32_t first_block)
{
	struct group_state *group = rx_pipe->group;
	struct pipe *pipe = rx_pipe->pipe;
	struct resume_offset offset =
		dedup_cache_get_resume_offset(group->port.dedup_cache, pipe->info);

	group->receiving_pipe_count += !pipe_info_is_manifest(pipe->info);
	rx_pipe->state = RX_PIPE_RECEIVING;
	task_wake(group->owner);
	start_pass(rx_pipe, first_block);
	block_reader_init(&rx_pipe->reader, pipe, rx_pipe->offer.sent, offset.message_count);
	rx_pipe->reader.allows_overlap = rx_pipe->pass_state != PASS_STATE_NOT_REWINDABLE;
	/* A pipe of another sender may have taken the subscription since the join request. */
	if (rx_pipe_should_join(rx_pipe->feedback, rx_pipe->number, pipe->info))
		switch_offer_pipe(&group->port, pipe);
	else
		pipe_detach_consumer(pipe);
}

void rx_pipe_detach_sender(struct rx_pipe *rx_pipe, enum detach_reason reason)
{
	static const char *const descriptions[] = {
		[DETACH_TIMED_OUT] = "timed out after ",
		[DETACH_SENDER_LEFT] = "left the group before the pipe ended",
		[DETACH_REFUSED] = "no longer sends the pipe to this receiver",
		[DETACH_EVICTED] = "evicted this receiver",
	};
	struct reorder_buffer *buffer = &rx_pipe->buffer;

	if (rx_pipe->attachment != SENDER_ATTACHED)
		return;
	/* A sender that closes the pipe after the results has them: only its RECEIPT was lost. */
	if (rx_pipe->responses.is_closed &&
	    (reason == DETACH_SENDER_LEFT || reason == DETACH_REFUSED))
		rx_pipe->attachment = SENDER_DETACHED;
	else
		rx_pipe->attachment = SENDER_DETACHED_UNCONFIRMED;
	if (rx_pipe->pipe->info->is_best_effort)
		reorder_buffer_update_range(buffer, buffer->sent_end, buffer->sent_end);
	if (!rx_pipe->abort_reason)
		rx_pipe->abort_reason = text_format(
			"sender %s (at %s) %s%s", rx_pipe->pipe->info->origin.name,
			format_sender_address(rx_pipe).text, descriptions[reason],
			reason == DETACH_TIMED_OUT
				? units_format_duration(rx_pipe_get_timeout(rx_pipe)).text
				: "");
	task_wake(&rx_pipe->task);
}

/* With a `reason`, the sender counts this receiver as failed, so the sink must not commit. */
static void handle_refusal(struct rx_pipe *rx_pipe, const char *reason)
{
	bool is_evicted = reason[0] != '\0';

	if (rx_pipe->state == RX_PIPE_JOINING && !rx_pipe->abort_reason)
		rx_pipe->abort_reason = text_copy(reason);
	else if (rx_pipe->state == RX_PIPE_RECEIVING && is_evicted)
		pipe_cancel(rx_pipe->pipe, "%s", reason);
	rx_pipe_detach_sender(rx_pipe, is_evicted ? DETACH_EVICTED : DETACH_REFUSED);
}

void rx_pipe_handle_receipt(struct rx_pipe *rx_pipe, const struct receipt_record *receipt)
{
	if (rx_pipe->attachment != SENDER_ATTACHED)
		return;
	task_wake(&rx_pipe->task);
	response_queue_handle_ack(&rx_pipe->responses, receipt->response_count);
	if (receipt->kind >= RECEIPT_REFUSED)
		handle_refusal(rx_pipe, receipt->reason);
	else if (rx_pipe->state == RX_PIPE_JOINING)
		handle_admission(rx_pipe, receipt->first_block);
	else if (rx_pipe->pass_state != PASS_STATE_NOT_REWINDABLE && !has_all_blocks(rx_pipe) &&
		 block_get_distance(rx_pipe->first_block, receipt->first_block) > 0)
		start_pass(rx_pipe, receipt->first_block);
	else if (receipt->kind == RECEIPT_POLLED)
		progress_timer_expire(&rx_pipe->progress_timer);
}

static void log_wait(const struct rx_pipe *rx_pipe)
{
	struct group_state *group = rx_pipe->group;
	const struct pipe *pipe = rx_pipe->pipe;
	uint64_t now_ns = group->scheduler->now_ns;

	/* A resumable pipe defers every receiver until its first pass. */
	if (now_ns < group->next_wait_notice_ns || (pipe->passes.is_resumable && !pipe->is_started))
		return;
	group->next_wait_notice_ns = now_ns + WAIT_NOTICE_INTERVAL_NS;
	if (rx_pipe->pass_state == PASS_STATE_LATE)
		log_notice(group->log,
			   "%s: waiting for a further pass from %s: the pipe started before this "
			   "receiver joined",
			   pipe->info->name, pipe->info->origin.name);
	else
		log_notice(group->log,
			   "%s: waiting for a further pass from %s: this receiver stalled at "
			   "offset %s",
			   pipe->info->name, pipe->info->origin.name,
			   units_format_size(rx_pipe->reader.expected.bytes).text);
}

static void defer_pipe(struct rx_pipe *rx_pipe, uint32_t next_block)
{
	bool is_late = rx_pipe->state == RX_PIPE_JOINING;

	if (is_late) {
		/* At a receiver that is on time, verification would delay the others. */
		rx_pipe->pipe->recovery = PIPE_RECOVERY_LATE_PASS;
		handle_admission(rx_pipe, next_block);
	}
	rx_pipe->pass_state = is_late ? PASS_STATE_LATE : PASS_STATE_DEFERRED;
	log_wait(rx_pipe);
}

void rx_pipe_handle_defer(struct rx_pipe *rx_pipe, const struct defer_record *defer)
{
	bool is_stale = rx_pipe->state == RX_PIPE_RECEIVING &&
			(has_all_blocks(rx_pipe) ||
			 block_get_distance(rx_pipe->first_block, defer->next_block) < 0);

	if (!rx_pipe->pipe || rx_pipe->attachment != SENDER_ATTACHED ||
	    rx_pipe->pass_state == PASS_STATE_NOT_REWINDABLE || is_stale ||
	    defer->kept.size > rx_pipe->pipe->info->size)
		return;
	if (rx_pipe->pass_state == PASS_STATE_SERVED)
		defer_pipe(rx_pipe, defer->next_block);
	if (rx_pipe->pass_state == PASS_STATE_LATE && !defer->is_verifying &&
	    !rx_pipe->pipe->has_seek)
		block_reader_skip_prefix(&rx_pipe->reader, &defer->kept);
	task_wake(&rx_pipe->task);
}

void rx_pipe_handle_symbol(struct rx_pipe *rx_pipe, const struct symbol *symbol)
{
	if (rx_pipe->state != RX_PIPE_RECEIVING || is_deferred(rx_pipe) ||
	    !is_writable(rx_pipe->pipe))
		return;
	pipe_start(rx_pipe->pipe);
	reorder_buffer_add_symbol(&rx_pipe->buffer, symbol);
	task_wake(&rx_pipe->task);
}

uint64_t rx_pipe_get_timeout(const struct rx_pipe *rx_pipe)
{
	uint64_t timeout_ns = MAX(rx_pipe->group->config.limits.timeout_ns, 2 * GROUP_HEARTBEAT_NS);

	if (rx_pipe->state == RX_PIPE_RECEIVING &&
	    (!rx_pipe->responses.is_closed || pipe_info_is_acknowledged(rx_pipe->pipe->info)))
		return timeout_ns;
	return MIN(timeout_ns, IDLE_SENDER_TIMEOUT_NS);
}
