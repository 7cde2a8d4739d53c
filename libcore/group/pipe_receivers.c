#include "group/pipe_receivers.h"

#include "base/memory.h"
#include "base/tree.h"

static int compare_receivers(const struct pipe_receiver *a, const struct pipe_receiver *b)
{
	return COMPARE(a->remote->tag, b->remote->tag);
}

TREE_GENERATE(pipe_receiver_tree, pipe_receiver, tree_entry, compare_receivers)

bool pipe_receiver_is_admitted(const struct pipe_receiver *receiver)
{
	return receiver->state >= RECEIVER_JOINING && receiver->state <= RECEIVER_STALLED;
}

bool pipe_receiver_is_flow_controlling(const struct pipe_receiver *receiver)
{
	return receiver->state == RECEIVER_JOINING || receiver->state == RECEIVER_ACTIVE;
}

static void send_response(struct pipe_receivers *receivers, const struct pipe_receiver *receiver,
			  const struct response *response, enum response_author author)
{
	if (pipe_is_rewindable(receivers->pipe))
		machine_tracker_forward_response(&receivers->machines, receiver->remote, response,
						 author);
	else
		pipe_send_response(receivers->pipe, response);
}

static void fail_subscribers(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
			     const char *reason)
{
	struct response response = { .kind = RESPONSE_FAILED,
				     .byte_count = receiver->progress.consumed_bytes,
				     .status = STATUS_NONE,
				     .reason = reason };

	for (const struct tracked_subscriber *subscriber = nullptr;
	     (subscriber = result_tracker_fail_next_pending(&receiver->results, subscriber));) {
		response.subscriber = (struct node){ subscriber->id, subscriber->name };
		send_response(receivers, receiver, &response, RESPONSE_AUTHOR_SENDER);
	}
}

/* A manifest is too small to need congestion control of its own. */
static bool is_reliable(const struct pipe_receivers *receivers)
{
	const struct pipe_info *info = receivers->pipe->info;

	return !info->is_best_effort && !pipe_info_is_manifest(info);
}

static void start_congestion_control(const struct pipe_receivers *receivers,
				     struct remote_receiver *remote)
{
	remote->admitted_pipe_count++;
	remote->reliable_pipe_count += is_reliable(receivers);
}

static void stop_congestion_control(const struct pipe_receivers *receivers,
				    struct remote_receiver *remote)
{
	remote->admitted_pipe_count--;
	remote->reliable_pipe_count -= is_reliable(receivers);
}

/* Ends the admission of `receiver`. The caller sets its new state. */
static void deactivate_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
				const char *reason)
{
	fail_subscribers(receivers, receiver, reason);
	receivers->subscriber_count -= result_tracker_count_joined(&receiver->results);
	result_tracker_clear(&receiver->results);
	late_admission_destroy(receiver->late);
	receiver->late = nullptr;
	if (receiver->state != RECEIVER_DEFERRED)
		stop_congestion_control(receivers, receiver->remote);
	receivers->admitted_count--;
}

void pipe_receivers_evict_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
				   const char *reason)
{
	deactivate_receiver(receivers, receiver, reason);
	receiver->state = RECEIVER_EVICTED;
	receiver->eviction_reason = text_format("evicted by the sender: %s", reason);
	pipe_receivers_send_receipt(receivers, receiver);
}

void pipe_receivers_remove_receiver(struct pipe_receivers *receivers,
				    struct pipe_receiver *receiver)
{
	if (pipe_receiver_is_admitted(receiver))
		deactivate_receiver(receivers, receiver, "pipe closed before confirmation");
	RB_REMOVE(pipe_receiver_tree, &receivers->tree, receiver);
	receiver->remote->reference_count--;
	free(receiver->eviction_reason);
	free(receiver);
}

void pipe_receivers_clear(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver, *next;

	RB_FOREACH_SAFE (receiver, pipe_receiver_tree, &receivers->tree, next)
		pipe_receivers_remove_receiver(receivers, receiver);
	machine_tracker_clear(&receivers->machines);
}

struct pipe_receiver *pipe_receivers_get_next(struct pipe_receivers *receivers,
					      struct pipe_receiver *receiver)
{
	return TREE_GET_NEXT(pipe_receiver_tree, &receivers->tree, receiver);
}

static struct pipe_receiver *find_receiver(struct pipe_receivers *receivers,
					   struct remote_receiver *remote)
{
	return RB_FIND(pipe_receiver_tree, &receivers->tree,
		       &(struct pipe_receiver){ .remote = remote });
}

struct pipe_receiver *pipe_receivers_find_or_add(struct pipe_receivers *receivers,
						 struct remote_receiver *remote)
{
	struct pipe_receiver *receiver = find_receiver(receivers, remote);

	if (receiver)
		return receiver;
	receiver = NEW(struct pipe_receiver);
	receiver->remote = remote;
	remote->reference_count++;
	RB_INSERT(pipe_receiver_tree, &receivers->tree, receiver);
	return receiver;
}

void pipe_receivers_admit_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
				   uint32_t first_block)
{
	bool is_acknowledged = pipe_info_is_acknowledged(receivers->pipe->info);

	receiver->state = is_acknowledged ? RECEIVER_JOINING : RECEIVER_ACTIVE;
	receiver->first_block = first_block;
	receiver->progress = (struct progress_record){ .next_block = first_block };
	receiver->response_count = 0;
	receiver->last_progress_ns = receiver->period_start_ns =
		receivers->group->scheduler->now_ns;
	start_congestion_control(receivers, receiver->remote);
	receivers->admitted_count++;
}

static void send_receipt(struct pipe_receivers *receivers, const struct pipe_receiver *receiver,
			 enum receipt_kind kind)
{
	struct record record = {
		.type = RECORD_RECEIPT,
		.receipt = { .receiver_tag = receiver->remote->tag,
			     .pipe_number = receivers->pipe_number,
			     .kind = kind,
			     .first_block = receiver->first_block,
			     .response_count = receiver->response_count,
			     .reason = receiver->eviction_reason },
	};

	record_batch_add_record(&receivers->transmitter->batch, &record);
}

void pipe_receivers_send_receipt(struct pipe_receivers *receivers,
				 const struct pipe_receiver *receiver)
{
	send_receipt(receivers, receiver,
		     pipe_receiver_is_admitted(receiver) ? RECEIPT_ADMITTED : RECEIPT_REFUSED);
}

void pipe_receivers_admit_to_pass(struct pipe_receivers *receivers, struct pipe_receiver *receiver)
{
	late_admission_destroy(receiver->late);
	receiver->late = nullptr;
	receiver->state = RECEIVER_ACTIVE;
	receiver->first_block = receivers->first_block;
	receiver->last_progress_ns = receivers->group->scheduler->now_ns;
	start_congestion_control(receivers, receiver->remote);
	receiver->progress.next_block = receivers->first_block;
	receiver->progress.is_waiting = false;
	pipe_receivers_send_receipt(receivers, receiver);
}

static void send_defer(struct pipe_receivers *receivers, const struct pipe_receiver *receiver)
{
	struct record record = { RECORD_DEFER,
				 .defer = { .receiver_tag = receiver->remote->tag,
					    .pipe_number = receivers->pipe_number,
					    .next_block = receivers->cache->next_block } };

	if (receiver->late) {
		record.defer.is_verifying = receiver->late->state != LATE_VERIFIED;
		record.defer.kept = receiver->late->kept;
	}
	if (!receiver->progress.has_all_blocks)
		record_batch_add_record(&receivers->transmitter->batch, &record);
}

static void mark_deferred(const struct pipe_receivers *receivers, struct pipe_receiver *receiver)
{
	receiver->state = RECEIVER_DEFERRED;
	stop_congestion_control(receivers, receiver->remote);
}

void pipe_receivers_defer_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver)
{
	mark_deferred(receivers, receiver);
	send_defer(receivers, receiver);
}

void pipe_receivers_admit_late(struct pipe_receivers *receivers, struct pipe_receiver *receiver)
{
	pipe_receivers_admit_receiver(receivers, receiver, receivers->cache->next_block);
	receiver->late = late_admission_create(receivers->group->scheduler->now_ns);
	mark_deferred(receivers, receiver);
}

void pipe_receivers_set_silent(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
			       bool is_silent)
{
	const struct tracked_subscriber *subscriber = nullptr;

	if (receiver->is_silent == is_silent)
		return;
	receiver->is_silent = is_silent;
	while ((subscriber = result_tracker_get_next(&receiver->results, subscriber)))
		if (subscriber->state == SUBSCRIBER_JOINED)
			machine_tracker_report_liveness(
				&receivers->machines, receiver->remote,
				(struct node){ subscriber->id, subscriber->name }, is_silent);
}

static void verify_receiver(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
			    struct task *task)
{
	struct late_admission *late = receiver->late;
	const struct tracked_subscriber *subscriber = RB_ROOT(&receiver->results.subscribers);

	receiver->last_progress_ns =
		MAX(receiver->last_progress_ns, late->verifier.last_progress_ns);
	if (!late_admission_poll(late, receivers->pipe, task,
				 receivers->group->config.limits.timeout_ns))
		return;
	send_defer(receivers, receiver);
	if (subscriber && late->kept.size > 0)
		log_event(receivers->group->log,
			  "%s: receiver %s has kept %s, which matches the source",
			  receivers->pipe->info->name, subscriber->name,
			  units_format_size(late->kept.size).text);
}

void pipe_receivers_verify_late(struct pipe_receivers *receivers, struct task *task)
{
	struct pipe_receiver *receiver;

	RB_FOREACH (receiver, pipe_receiver_tree, &receivers->tree)
		if (receiver->late)
			verify_receiver(receivers, receiver, task);
}

/* The block ids of a receiver that is outside the running pass are meaningless. */
static void handle_deferred_progress(struct pipe_receivers *receivers,
				     struct pipe_receiver *receiver,
				     const struct progress_record *progress)
{
	if (progress->consumed_bytes < receiver->progress.consumed_bytes)
		return;
	if (!progress->has_backlog || progress->consumed_bytes > receiver->progress.consumed_bytes)
		receiver->last_progress_ns = receivers->group->scheduler->now_ns;
	receiver->progress = *progress;
	send_defer(receivers, receiver);
}

void pipe_receivers_handle_progress(struct pipe_receivers *receivers,
				    struct pipe_receiver *receiver,
				    const struct progress_record *progress)
{
	struct progress_record *stored = &receiver->progress;
	uint32_t next_block = progress->is_admitted ? progress->next_block : stored->next_block;
	uint32_t acked_count = next_block - stored->next_block;

	if (receiver->state == RECEIVER_DEFERRED) {
		handle_deferred_progress(receivers, receiver, progress);
		return;
	}
	/* Ignore a record that was reordered, or that acknowledges an unsent block. */
	if (acked_count > receivers->cache->next_block - stored->next_block ||
	    progress->consumed_bytes < stored->consumed_bytes)
		return;
	/* A receiver whose sink is blocked still acknowledges thousands of holes. */
	bool is_behind = progress->has_backlog &&
			 pipe_has_hole_backlog(receivers->pipe, receivers->pipe->dequeued.bytes,
					       progress->consumed_bytes);

	if ((acked_count > 0 && !is_behind) || progress->consumed_bytes > stored->consumed_bytes) {
		receiver->last_progress_ns = receivers->group->scheduler->now_ns;
		if (receiver->state == RECEIVER_STALLED)
			receiver->state = RECEIVER_ACTIVE;
	}
	*stored = *progress;
	stored->next_block = next_block;
}

static void forward_response(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
			     const struct response *response)
{
	struct result_tracker *results = &receiver->results;
	uint32_t old_count = result_tracker_count_joined(results);

	result_tracker_add_response(results, receivers->pipe->info, response);
	uint32_t new_count = result_tracker_count_joined(results);

	receivers->subscriber_count = receivers->subscriber_count - old_count + new_count;
	receivers->total_joined_count += new_count > old_count;
	/* Each receiver has a seek of its own, so the origin must not negotiate one for all. */
	if (response->kind != RESPONSE_KEPT)
		send_response(receivers, receiver, response, RESPONSE_AUTHOR_SUBSCRIBER);
	else if (response_is_join(response))
		send_response(receivers, receiver,
			      &(struct response){ .kind = RESPONSE_JOIN,
						  .subscriber = response->subscriber,
						  .status = STATUS_NONE },
			      RESPONSE_AUTHOR_SUBSCRIBER);
}

static void handle_response(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
			    const struct response *response)
{
	if (receiver->late &&
	    (response->kind == RESPONSE_ALL_QUERIED || !id_is_nil(&response->subscriber.id)))
		late_admission_handle_response(receiver->late, receivers->pipe, response,
					       receivers->group->scheduler->now_ns);
	if (response->kind == RESPONSE_ALL_QUERIED) {
		if (receiver->state == RECEIVER_JOINING)
			receiver->state = RECEIVER_ACTIVE;
	} else if (id_is_nil(&response->subscriber.id)) {
		/* A route failure affects only the subscribers behind this receiver. */
		if (response->kind == RESPONSE_FAILED)
			fail_subscribers(receivers, receiver, response->reason);
	} else if (receivers->subscriber_count > MAX_GROUP_SUBSCRIBERS) {
		pipe_receivers_evict_receiver(receivers, receiver,
					      "pipe exceeds the limit on subscribers");
	} else if (response->kind != RESPONSE_SENT && !response_is_from_group_sender(response)) {
		forward_response(receivers, receiver, response);
	}
}

void pipe_receivers_handle_answers(struct pipe_receivers *receivers, struct pipe_receiver *receiver,
				   const struct answers_record *answers)
{
	bool is_acknowledged = pipe_info_is_acknowledged(receivers->pipe->info);
	struct reader list = answers->list;
	struct codec_strings strings;
	struct response response;
	uint32_t index = answers->first_index;

	for (; list.remaining_bytes > 0 && pipe_receiver_is_admitted(receiver); index++) {
		codec_decode_response(&list, &response, &strings);
		if (index != receiver->response_count)
			continue;
		receiver->response_count++;
		if (is_acknowledged)
			handle_response(receivers, receiver, &response);
	}
	if (answers->is_final && index == receiver->response_count &&
	    pipe_receiver_is_admitted(receiver)) {
		receiver->response_count++;
		deactivate_receiver(receivers, receiver,
				    "receiver closed the pipe without confirming it");
		receiver->state = is_acknowledged ? RECEIVER_FINISHED : RECEIVER_INACTIVE;
	}
	pipe_receivers_send_receipt(receivers, receiver);
}

/* Returns the `total` of the cache at which the window of `receiver` is full. */
static struct extent get_window_end(struct pipe_cache *cache, const struct pipe_receiver *receiver)
{
	const struct progress_record *progress = &receiver->progress;
	struct extent end = pipe_cache_get_offset(cache, progress->next_block);

	end.bytes += progress->credit_bytes;
	end.messages =
		progress->has_message_credit ? end.messages + progress->message_credit : UINT64_MAX;
	return end;
}

struct flow_control_limits pipe_receivers_compute_limits(struct pipe_receivers *receivers)
{
	struct pipe_cache *cache = receivers->cache;
	struct flow_control_limits limits = { .first_unacked = cache->next_block,
					      .max_total = EXTENT_UNLIMITED,
					      .min_consumed_bytes = UINT64_MAX };
	struct extent *max_total = &limits.max_total;
	struct pipe_receiver *receiver;

	RB_FOREACH (receiver, pipe_receiver_tree, &receivers->tree) {
		bool is_overrun = cache->is_best_effort && pipe_receiver_is_admitted(receiver) &&
				  remote_receiver_is_overrun(receiver->remote);

		limits.has_overrun_receiver |= is_overrun;
		if (!pipe_receiver_is_flow_controlling(receiver))
			continue;
		if (!is_overrun &&
		    block_get_distance(limits.first_unacked, receiver->progress.next_block) < 0)
			limits.first_unacked = receiver->progress.next_block;
		limits.receiver_count++;
		limits.min_consumed_bytes =
			MIN(limits.min_consumed_bytes, receiver->progress.consumed_bytes);
		limits.forbids_compression |= receiver->progress.forbids_compression;
		limits.forbids_holes |= !receiver->progress.supports_holes;
		if (cache->is_best_effort)
			continue;
		struct extent end = get_window_end(cache, receiver);

		if (end.messages <= cache->total.messages ||
		    (end.bytes < max_total->bytes && max_total->messages > cache->total.messages))
			limits.blocking_tag = receiver->remote->tag;
		max_total->bytes = MIN(max_total->bytes, end.bytes);
		max_total->messages = MIN(max_total->messages, end.messages);
	}
	return limits;
}

void pipe_receivers_poll_blocking(struct pipe_receivers *receivers)
{
	struct pipe_cache *cache = receivers->cache;
	uint32_t midpoint_block =
		cache->first_pinned + (cache->next_block - cache->first_pinned + 1) / 2;
	struct pipe_receiver *receiver;

	RB_FOREACH (receiver, pipe_receiver_tree, &receivers->tree) {
		struct extent end = get_window_end(cache, receiver);

		if (pipe_receiver_is_flow_controlling(receiver) &&
		    (block_get_distance(midpoint_block, receiver->progress.next_block) < 0 ||
		     end.bytes <= cache->total.bytes || end.messages <= cache->total.messages))
			send_receipt(receivers, receiver, RECEIPT_POLLED);
	}
}

bool pipe_receivers_has_joining(struct pipe_receivers *receivers)
{
	struct pipe_receiver *receiver;

	RB_FOREACH (receiver, pipe_receiver_tree, &receivers->tree)
		if (receiver->state == RECEIVER_JOINING)
			return true;
	return false;
}

bool pipe_receivers_has_pending_peer(struct pipe_receivers *receivers, uint64_t offered_ns)
{
	struct receiver_table *table = &receivers->transmitter->receiver_table;
	const struct peer_table *peers = &receivers->group->peers;
	uint64_t now_ns = receivers->group->scheduler->now_ns;

	for (struct peer *peer = nullptr; (peer = peer_table_get_next(peers, peer));) {
		struct remote_receiver *remote = receiver_table_find_receiver(table, peer->tag);
		bool has_responded = remote && find_receiver(receivers, remote);

		if (!has_responded && now_ns < peer_compute_deadline(peer, offered_ns))
			return true;
	}
	return false;
}
