#include "group/remote_sender.h"

#include "base/memory.h"
#include "base/tree.h"
#include "pipe/manifest_table.h"

/* How long a closed pipe, and after that a silent sender, are retained. */
constexpr uint64_t STATE_RETENTION_NS = 3 * SECOND;

static int compare_rx_pipes(const struct rx_pipe *a, const struct rx_pipe *b)
{
	return COMPARE(a->number, b->number);
}

TREE_GENERATE(rx_pipe_tree, rx_pipe, tree_entry, compare_rx_pipes)

static struct rx_pipe *find_rx_pipe(struct remote_sender *sender, uint32_t pipe_number)
{
	struct rx_pipe key;

	key.number = pipe_number;
	return RB_FIND(rx_pipe_tree, &sender->rx_pipes, &key);
}

static void remove_rx_pipe(struct remote_sender *sender, struct rx_pipe *rx_pipe)
{
	RB_REMOVE(rx_pipe_tree, &sender->rx_pipes, rx_pipe);
	rx_pipe_destroy(rx_pipe);
}

static void expire_rx_pipes(struct remote_sender *sender, uint64_t now_ns)
{
	struct rx_pipe *rx_pipe, *next;

	RB_FOREACH_SAFE (rx_pipe, rx_pipe_tree, &sender->rx_pipes, next) {
		if (!rx_pipe->pipe && now_ns - rx_pipe->last_offer_ns >= STATE_RETENTION_NS)
			remove_rx_pipe(sender, rx_pipe);
		else if (now_ns - sender->last_received_ns >= rx_pipe_get_timeout(rx_pipe))
			rx_pipe_detach_sender(rx_pipe, DETACH_TIMED_OUT);
	}
}

static void send_subscription_report(struct remote_sender *sender)
{
	struct record_batch *batch = &sender->feedback.batch;
	const struct local_subscriptions *subscriptions = &batch->group->config.subscriptions;
	struct record record = { RECORD_HOLDING, .holding.subscriber = subscriptions->subscriber };

	sender->report_deadline_ns = NEVER;
	/* A relay has no announcements. Its empty FEEDBACK makes it a known receiver. */
	sender->feedback_state = FEEDBACK_DUE;
	for (size_t i = 0; i < subscriptions->count; i++) {
		const struct slice *bytes = &subscriptions->announcements[i];

		record.holding.announcement = reader_create(bytes->data, bytes->size);
		record_batch_add_record(batch, &record);
	}
}

static void remote_sender_run_task(struct task *task)
{
	struct remote_sender *sender = CONTAINER_OF(task, struct remote_sender, task);
	struct record_batch *batch = &sender->feedback.batch;
	uint64_t now_ns = task_get_time(task);

	if (task_poll_deadline(task, sender->report_deadline_ns))
		send_subscription_report(sender);
	if (sender->feedback_state == FEEDBACK_DUE || batch->size > 0) {
		record_batch_send_datagram(batch);
		sender->feedback_state = FEEDBACK_SENT;
	}
	if (liveness_timer_poll_tick(&sender->liveness_timer, task) == LIVENESS_DUE)
		expire_rx_pipes(sender, now_ns);
	if (RB_EMPTY(&sender->rx_pipes) && now_ns - sender->last_received_ns >= STATE_RETENTION_NS)
		sender->on_expired(sender);
}

struct remote_sender *remote_sender_create(struct group_state *group, uint64_t sender_tag,
					   void (*on_expired)(struct remote_sender *sender))
{
	struct remote_sender *sender = NEW(struct remote_sender);

	sender->on_expired = on_expired;
	sender->report_deadline_ns = NEVER;
	sender->last_received_ns = sender->liveness_timer.last_tick_ns = group->scheduler->now_ns;
	task_init(&sender->task, group->scheduler, remote_sender_run_task);
	feedback_sender_init(&sender->feedback, group, &sender->task, sender_tag);
	task_wake(&sender->task);
	return sender;
}

void remote_sender_destroy(struct remote_sender *sender)
{
	struct record_batch *batch = &sender->feedback.batch;
	struct rx_pipe *rx_pipe, *next;

	RB_FOREACH_SAFE (rx_pipe, rx_pipe_tree, &sender->rx_pipes, next)
		remove_rx_pipe(sender, rx_pipe);
	if (sender->feedback_state != FEEDBACK_NONE &&
	    task_get_time(&sender->task) - sender->last_received_ns < STATE_RETENTION_NS) {
		record_batch_add_record(batch, &(struct record){ .type = RECORD_LEAVE });
		record_batch_flush_records(batch);
	}
	record_batch_clear(batch);
	decryptor_clear(&sender->decryptor);
	task_cancel(&sender->task);
	free(sender);
}

static bool should_join(struct remote_sender *sender, const struct offer_record *offer)
{
	struct group_state *group = sender->feedback.batch.group;
	struct manifest_table *manifests = group->port.owner->manifests;

	/* If a pipe of a second sender started concurrently, its other pipes are received too. */
	if (group->config.is_single_sender && group->has_first_sender &&
	    !id_is_equal(&group->first_sender, &offer->info.origin.id) &&
	    !(manifests && manifest_table_has_received(manifests, &offer->info)))
		return false;
	return !group->is_closing &&
	       rx_pipe_should_join(&sender->feedback, offer->pipe_number, &offer->info);
}

static bool can_request_admission(const struct offer_record *offer)
{
	return offer->is_joinable || (offer->is_rewindable && offer->state != OFFER_ABORTED);
}

static bool has_rx_pipe_capacity(const struct group_state *group)
{
	return group->open_pipe_count < MAX_GROUP_RX_PIPES &&
	       group->retained_pipe_count < MAX_RETAINED_RX_PIPES;
}

/* Logs why a subscribed pipe is not joined, but not for each repetition of the OFFER. */
static void report_not_joined(struct remote_sender *sender, const struct offer_record *offer)
{
	struct group_state *group = sender->feedback.batch.group;

	if (!can_request_admission(offer) && offer->pipe_number >= sender->missed_end) {
		rx_pipe_log_missed(group->log, offer->info.name,
				   offer->state == OFFER_ABORTED ? offer->reason : "");
		sender->missed_end = offer->pipe_number + UINT64_C(1);
	} else if (can_request_admission(offer) && group->counters.refused_offer_count++ == 0) {
		log_notice(group->log,
			   "%s: not joined yet: limit of %u open pipes, or %u within %s, reached",
			   offer->info.name, MAX_GROUP_RX_PIPES, MAX_RETAINED_RX_PIPES,
			   units_format_duration(STATE_RETENTION_NS).text);
	}
}

static void handle_offer(struct remote_sender *sender, const struct offer_record *offer)
{
	struct record_batch *batch = &sender->feedback.batch;
	struct rx_pipe *rx_pipe = find_rx_pipe(sender, offer->pipe_number);

	if (rx_pipe && rx_pipe->state != RX_PIPE_REJOINABLE) {
		rx_pipe_handle_offer(rx_pipe, offer);
		return;
	}
	if (rx_pipe)
		remove_rx_pipe(sender, rx_pipe);
	if (should_join(sender, offer)) {
		if (can_request_admission(offer) && has_rx_pipe_capacity(batch->group)) {
			rx_pipe = rx_pipe_create(&sender->feedback, offer);
			RB_INSERT(rx_pipe_tree, &sender->rx_pipes, rx_pipe);
			return;
		}
		report_not_joined(sender, offer);
	}
	struct record pass = { RECORD_PASS, .pass_pipe_number = offer->pipe_number };

	if (offer->is_in_join_phase)
		record_batch_add_record(batch, &pass);
}

/* Returns nullptr if the record that names `receiver_tag` is for another receiver. */
static struct rx_pipe *find_addressed_pipe(struct remote_sender *sender, uint64_t receiver_tag,
					   uint32_t pipe_number)
{
	return receiver_tag == record_batch_get_tag(&sender->feedback.batch)
		       ? find_rx_pipe(sender, pipe_number)
		       : nullptr;
}

static void handle_receipt(struct remote_sender *sender, const struct receipt_record *receipt)
{
	struct rx_pipe *rx_pipe =
		find_addressed_pipe(sender, receipt->receiver_tag, receipt->pipe_number);

	if (rx_pipe)
		rx_pipe_handle_receipt(rx_pipe, receipt);
}

static void handle_defer(struct remote_sender *sender, const struct defer_record *defer)
{
	struct rx_pipe *rx_pipe =
		find_addressed_pipe(sender, defer->receiver_tag, defer->pipe_number);

	if (rx_pipe)
		rx_pipe_handle_defer(rx_pipe, defer);
}

static void handle_poll(struct remote_sender *sender)
{
	if (!sender->is_limiting_receiver)
		return;
	sender->feedback_state = FEEDBACK_DUE;
	task_wake(&sender->task);
}

static void handle_pacers(struct remote_sender *sender, const struct pacers_record *pacers)
{
	uint64_t tag = record_batch_get_tag(&sender->feedback.batch);

	sender->is_limiting_receiver = false;
	for (size_t i = 0; i < pacers->count; i++)
		sender->is_limiting_receiver |= pacers->tags[i] == tag;
	if (pacers->is_poll)
		handle_poll(sender);
}

static void handle_bye(struct remote_sender *sender)
{
	struct rx_pipe *rx_pipe;

	RB_FOREACH (rx_pipe, rx_pipe_tree, &sender->rx_pipes)
		rx_pipe_detach_sender(rx_pipe, DETACH_SENDER_LEFT);
	if (sender->feedback_state == FEEDBACK_SENT)
		sender->feedback_state = FEEDBACK_NONE;
}

static void handle_census(struct remote_sender *sender)
{
	struct group_state *group = sender->feedback.batch.group;

	if (group->is_closing || sender->report_deadline_ns != NEVER)
		return;
	sender->report_deadline_ns =
		task_get_time(&sender->task) +
		group->network->get_random(group->network) % SUBSCRIPTION_REPORT_JITTER_NS;
	task_wake_at(&sender->task, sender->report_deadline_ns);
}

void remote_sender_handle_notice(struct remote_sender *sender,
				 const union udp_address *source_address,
				 const struct notice *notice, struct reader records)
{
	struct codec_strings strings;
	struct record record;

	sender->last_received_ns = task_get_time(&sender->task);
	sender->feedback.sender_address = *source_address;
	sender->feedback.last_notice = *notice;
	feedback_sender_record_sequence(&sender->feedback, notice->sequence);
	while (record_decode(&records, &record, &strings) == DECODE_OK) {
		if (record.type == RECORD_OFFER)
			handle_offer(sender, &record.offer);
		else if (record.type == RECORD_RECEIPT)
			handle_receipt(sender, &record.receipt);
		else if (record.type == RECORD_DEFER)
			handle_defer(sender, &record.defer);
		else if (record.type == RECORD_PACERS)
			handle_pacers(sender, &record.pacers);
		else if (record.type == RECORD_BYE)
			handle_bye(sender);
		else if (record.type == RECORD_CENSUS)
			handle_census(sender);
	}
}

void remote_sender_handle_symbol(struct remote_sender *sender, const struct symbol *symbol)
{
	struct rx_pipe *rx_pipe = find_rx_pipe(sender, symbol->pipe_number);

	sender->last_received_ns = task_get_time(&sender->task);
	feedback_sender_record_sequence(&sender->feedback, symbol->sequence);
	if (symbol->is_poll)
		handle_poll(sender);
	if (rx_pipe)
		rx_pipe_handle_symbol(rx_pipe, symbol);
}

bool remote_sender_has_pipe_from(struct remote_sender *sender, const struct id *origin)
{
	struct rx_pipe *rx_pipe;

	RB_FOREACH (rx_pipe, rx_pipe_tree, &sender->rx_pipes)
		if (rx_pipe->state == RX_PIPE_RECEIVING &&
		    id_is_equal(&rx_pipe->pipe->info->origin.id, origin))
			return true;
	return false;
}

bool remote_sender_has_request(struct remote_sender *sender, const struct pipe_info *reply)
{
	struct rx_pipe *rx_pipe;

	/* A duplicate has no consumer, but stays open until its sender acknowledges that. */
	RB_FOREACH (rx_pipe, rx_pipe_tree, &sender->rx_pipes)
		if (rx_pipe->state == RX_PIPE_RECEIVING && !rx_pipe->pipe->is_consumer_detached &&
		    pipe_info_is_reply_to(reply, rx_pipe->pipe->info))
			return true;
	return false;
}
