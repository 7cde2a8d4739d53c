#include "group/sender.h"

#include "base/memory.h"
#include "base/tree.h"

/* Pipes that open within this time share one join phase. */
constexpr uint64_t SHARED_JOIN_PHASE_NS = 500 * MILLISECOND;
constexpr uint64_t RECEIVER_RETENTION_NS = 2 * SECOND;
constexpr unsigned MAX_SYMBOLS_PER_RUN = 256;
constexpr unsigned BYE_REPEAT_COUNT = 3;

/*
 * Discovery: a receiver is unknown until one round trip after the first OFFER, and by then
 * thousands of small pipes can have finished. So a new sender suspends those pipes instead of
 * closing them, for as long as it has other work, and offers them again when a new receiver
 * responds.
 */
constexpr uint64_t MAX_DISCOVERY_NS = SECOND;
/* Applies from MAX_GROUP_TX_PIPES suspended pipes on, which take about as long to send. */
constexpr uint64_t MIN_DISCOVERY_NS = 250 * MILLISECOND;
/* A source has at most 4096 files without a result, and must not stall. */
constexpr size_t MAX_SUSPENDED_PIPES = 3 * MAX_GROUP_TX_PIPES;

struct queued_pipe {
	STAILQ_ENTRY(queued_pipe) entry;
	struct pipe *pipe;
};

static int compare_tx_pipes(const struct tx_pipe *a, const struct tx_pipe *b)
{
	return COMPARE(a->receivers.pipe_number, b->receivers.pipe_number);
}

TREE_GENERATE(tx_pipe_tree, tx_pipe, tree_entry, compare_tx_pipes)

static struct pipe *pop_pending_pipe(struct group_sender *sender)
{
	struct queued_pipe *queued = STAILQ_FIRST(&sender->pending_pipes);
	struct pipe *pipe = queued->pipe;

	STAILQ_REMOVE_HEAD(&sender->pending_pipes, entry);
	free(queued);
	pipe_set_join_postponed(pipe, false);
	return pipe;
}

/* A manifest stays open until its pipes have finished, so it must not count toward their limit. */
static bool is_manifest(const struct tx_pipe *tx_pipe)
{
	return pipe_info_is_manifest(tx_pipe->receivers.pipe->info);
}

static void open_pending_pipes(struct group_sender *sender)
{
	uint64_t now_ns = task_get_time(&sender->task);

	while (!STAILQ_EMPTY(&sender->pending_pipes) &&
	       sender->transmitter.active_pipe_count < MAX_GROUP_TX_PIPES) {
		if (sender->transmitter.active_pipe_count == 0 ||
		    now_ns - sender->join_start_ns >= SHARED_JOIN_PHASE_NS)
			sender->join_start_ns = now_ns;
		struct tx_pipe *tx_pipe = tx_pipe_create(
			pop_pending_pipe(sender), sender->next_pipe_number++, &sender->transmitter,
			&sender->ready_queue, sender->join_start_ns,
			sender->created_ns + MAX_DISCOVERY_NS);

		RB_INSERT(tx_pipe_tree, &sender->tx_pipes, tx_pipe);
		sender->transmitter.active_pipe_count += !is_manifest(tx_pipe);
	}
}

/*
 * The wait behind pipes that are being sent is no wait for receivers. While none has started, the
 * queued pipes time out together with the open ones.
 */
static void postpone_pending_joins(struct group_sender *sender)
{
	struct queued_pipe *queued;

	if (sender->is_postponing || !sender->transmitter.has_started_pipe)
		return;
	sender->is_postponing = true;
	STAILQ_FOREACH (queued, &sender->pending_pipes, entry)
		pipe_set_join_postponed(queued->pipe, true);
}

static void wake_settled_pipes(struct group_sender *sender)
{
	struct tx_pipe *tx_pipe;

	if (sender->transmitter.has_settled_origin)
		RB_FOREACH (tx_pipe, tx_pipe_tree, &sender->tx_pipes)
			tx_pipe_wake_if_rewindable(tx_pipe);
	sender->transmitter.has_settled_origin = false;
}

static void close_tx_pipe(struct group_sender *sender, struct tx_pipe *tx_pipe)
{
	RB_REMOVE(tx_pipe_tree, &sender->tx_pipes, tx_pipe);
	if (tx_pipe->state == TX_PIPE_SUSPENDED)
		sender->suspended_count--;
	else if (!is_manifest(tx_pipe))
		sender->transmitter.active_pipe_count--;
	tx_pipe_destroy(tx_pipe);
}

static void resume_tx_pipe(struct group_sender *sender, struct tx_pipe *tx_pipe)
{
	if (tx_pipe->state != TX_PIPE_SUSPENDED)
		return;
	tx_pipe_resume(tx_pipe);
	sender->transmitter.active_pipe_count++;
	sender->suspended_count--;
}

static void await_new_receiver(struct group_sender *sender)
{
	struct tx_pipe *tx_pipe;

	sender->has_new_receiver = false;
	RB_FOREACH (tx_pipe, tx_pipe_tree, &sender->tx_pipes) {
		resume_tx_pipe(sender, tx_pipe);
		tx_pipe_await_new_peer(tx_pipe);
	}
}

static uint64_t compute_discovery_end(const struct group_sender *sender)
{
	const struct repair_cache *cache = &sender->transmitter.batch.group->repair_cache;
	bool is_at_limit = sender->suspended_count >= MAX_SUSPENDED_PIPES ||
			   cache->used_bytes > cache->pin_budget.max_bytes / 2;

	if (sender->transmitter.active_pipe_count > 0 && !is_at_limit)
		return sender->created_ns + MAX_DISCOVERY_NS;
	return sender->created_ns +
	       (sender->suspended_count >= MAX_GROUP_TX_PIPES ? MIN_DISCOVERY_NS : 0);
}

static void end_discovery(struct group_sender *sender)
{
	struct tx_pipe *tx_pipe, *next;

	sender->is_discovering = false;
	RB_FOREACH_SAFE (tx_pipe, tx_pipe_tree, &sender->tx_pipes, next)
		if (tx_pipe->state == TX_PIPE_SUSPENDED)
			close_tx_pipe(sender, tx_pipe);
	task_wake(sender->group_task);
}

static void close_finished_pipes(struct group_sender *sender)
{
	struct tx_pipe *tx_pipe, *next;

	TAILQ_FOREACH_SAFE (tx_pipe, &sender->ready_queue, ready_entry, next) {
		if (tx_pipe->state != TX_PIPE_FINISHED)
			continue;
		if (sender->is_discovering && !is_manifest(tx_pipe) &&
		    tx_pipe_can_serve_new_peer(tx_pipe)) {
			tx_pipe_suspend(tx_pipe);
			sender->transmitter.active_pipe_count--;
			sender->suspended_count++;
		} else {
			close_tx_pipe(sender, tx_pipe);
			task_wake(sender->group_task);
		}
	}
}

static void send_round_robin(struct group_sender *sender)
{
	unsigned remaining_count = MAX_SYMBOLS_PER_RUN;

	while (remaining_count > 0 && !TAILQ_EMPTY(&sender->ready_queue)) {
		struct tx_pipe *tx_pipe = TAILQ_FIRST(&sender->ready_queue);
		unsigned quota = transmitter_poll_quota(&sender->transmitter);

		if (quota == 0)
			return;
		remaining_count -= tx_pipe_send_symbols(tx_pipe, MIN(quota, remaining_count));
	}
	/* A timer yields to the event loop, so that FEEDBACK is read between runs. */
	if (!TAILQ_EMPTY(&sender->ready_queue))
		task_wake_at(&sender->task, task_get_time(&sender->task));
}

static void sender_run_task(struct task *task)
{
	struct group_sender *sender = CONTAINER_OF(task, struct group_sender, task);
	struct receiver_table *table = &sender->transmitter.receiver_table;
	uint64_t now_ns = task_get_time(task);

	if (sender->has_new_receiver)
		await_new_receiver(sender);
	close_finished_pipes(sender);
	open_pending_pipes(sender);
	postpone_pending_joins(sender);
	wake_settled_pipes(sender);
	if (sender->suspended_count > 0 && task_poll_deadline(task, compute_discovery_end(sender)))
		end_discovery(sender);
	record_batch_flush_records(&sender->transmitter.batch);
	send_round_robin(sender);
	if (now_ns - sender->last_eviction_ns >= RECEIVER_RETENTION_NS) {
		receiver_table_prune_limiting(table, now_ns);
		receiver_table_evict_idle(table, now_ns - RECEIVER_RETENTION_NS);
		sender->last_eviction_ns = now_ns;
	}
	transmitter_flush_output(&sender->transmitter);
}

struct group_sender *sender_create(struct group_state *group, const union udp_address *destination,
				   struct task *group_task)
{
	struct group_sender *sender = NEW(struct group_sender);

	sender->group_task = group_task;
	sender->created_ns = group->scheduler->now_ns;
	sender->is_discovering = !destination;
	task_init(&sender->task, group->scheduler, sender_run_task);
	transmitter_init(&sender->transmitter, group, &sender->task, destination);
	TAILQ_INIT(&sender->ready_queue);
	STAILQ_INIT(&sender->pending_pipes);
	return sender;
}

void sender_destroy(struct group_sender *sender)
{
	struct record_batch *batch = &sender->transmitter.batch;
	struct tx_pipe *tx_pipe, *next;

	RB_FOREACH_SAFE (tx_pipe, tx_pipe_tree, &sender->tx_pipes, next)
		close_tx_pipe(sender, tx_pipe);
	while (!STAILQ_EMPTY(&sender->pending_pipes))
		pipe_reject(pop_pending_pipe(sender), "sender exited before offering the pipe");
	for (unsigned i = 0; i < BYE_REPEAT_COUNT; i++) {
		record_batch_add_record(batch, &(struct record){ .type = RECORD_BYE });
		record_batch_flush_records(batch);
	}
	transmitter_clear(&sender->transmitter);
	task_cancel(&sender->task);
	free(sender);
}

void sender_add_pipe(struct group_sender *sender, struct pipe *pipe)
{
	struct queued_pipe *queued = NEW(struct queued_pipe);

	queued->pipe = pipe;
	STAILQ_INSERT_TAIL(&sender->pending_pipes, queued, entry);
	pipe_attach_consumer(pipe, &sender->task);
	if (pipe_is_rewindable(pipe))
		pipe_set_group_route(pipe, GROUP_ROUTE_LOCAL);
	pipe_set_join_postponed(pipe, sender->is_postponing);
}

bool sender_is_idle(const struct group_sender *sender)
{
	return RB_EMPTY(&sender->tx_pipes) && STAILQ_EMPTY(&sender->pending_pipes);
}

/* Replies to a record for a pipe that is closed, or from a receiver over MAX_GROUP_RECEIVERS. */
static void send_refusal(struct group_sender *sender, struct receipt_record receipt)
{
	char *reason = nullptr;

	if (receipt.kind == RECEIPT_REFUSED)
		receipt.reason = reason =
			text_format("sender is at its limit of %u receivers", MAX_GROUP_RECEIVERS);
	record_batch_add_record(&sender->transmitter.batch,
				&(struct record){ RECORD_RECEIPT, .receipt = receipt });
	free(reason);
}

static void handle_leave(struct group_sender *sender, struct remote_receiver *remote)
{
	struct tx_pipe *tx_pipe;

	remote->has_left = true;
	if (remote->admitted_pipe_count == 0)
		return;
	RB_FOREACH (tx_pipe, tx_pipe_tree, &sender->tx_pipes)
		tx_pipe_request_eviction_check(tx_pipe);
}

static void handle_record(struct group_sender *sender, uint64_t tag, struct remote_receiver *remote,
			  const struct record *record)
{
	struct tx_pipe key;

	if (record->type == RECORD_LEAVE && remote)
		handle_leave(sender, remote);
	if (record->type < RECORD_PROGRESS ||
	    !record_get_pipe_number(record, &key.receivers.pipe_number))
		return;
	struct tx_pipe *tx_pipe = RB_FIND(tx_pipe_tree, &sender->tx_pipes, &key);

	if (tx_pipe && remote) {
		resume_tx_pipe(sender, tx_pipe);
		tx_pipe_handle_record(tx_pipe, remote, record);
	} else if (record->type == RECORD_PROGRESS || record->type == RECORD_ANSWERS) {
		send_refusal(sender, (struct receipt_record){
					     .receiver_tag = tag,
					     .pipe_number = key.receivers.pipe_number,
					     .kind = tx_pipe ? RECEIPT_REFUSED : RECEIPT_GONE });
	}
}

static void update_peer(struct group_sender *sender, const union udp_address *address,
			const struct remote_receiver *remote)
{
	struct peer_table *peers = &sender->transmitter.batch.group->peers;

	if (remote->has_left) {
		peer_table_remove_address(peers, address);
		return;
	}
	struct peer *peer = peer_table_record_feedback(peers, address);

	if (!peer)
		return;
	sender->has_new_receiver |= peer->tag != remote->tag;
	peer->tag = remote->tag;
	if (remote->congestion.round_trip_ns > 0)
		peer->round_trip_ns = remote->congestion.round_trip_ns;
}

void sender_handle_feedback(struct group_sender *sender, const union udp_address *source_address,
			    uint64_t tag, const struct feedback *feedback, struct reader records)
{
	struct receiver_table *table = &sender->transmitter.receiver_table;
	const struct group_state *group = sender->transmitter.batch.group;
	struct remote_receiver *remote = receiver_table_handle_feedback(
		table, tag, feedback, group->config.datagram_size, group->scheduler->now_ns);
	struct codec_strings strings;
	struct record record;

	if (remote && remote->first_feedback_ns == 0) {
		static_assert(offsetof(struct sockaddr_in, sin_port) ==
			      offsetof(struct sockaddr_in6, sin6_port));
		remote->first_feedback_ns = remote->last_feedback_ns;
		remote->host = *source_address;
		remote->host.v4.sin_port = 0;
	}
	while (record_decode(&records, &record, &strings) == DECODE_OK)
		handle_record(sender, tag, remote, &record);
	if (remote)
		receiver_table_update_limiting(table, remote);
	/* The destination of a reply pipe is a sender, which does not listen to the group. */
	if (remote && !sender->transmitter.batch.destination)
		update_peer(sender, source_address, remote);
	task_wake(&sender->task);
}
