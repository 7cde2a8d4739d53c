#include "dump/group_flow.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "group/group_config.h"

/* The sender polls a receiver that blocks it, so one that is idle this long is unresponsive. */
constexpr uint64_t RECEIVER_TIMEOUT_NS = SECOND;

/* A shorter gap between two datagrams is attributed to pacing. */
constexpr uint64_t MAX_PACING_GAP_NS = MILLISECOND;

/* Amortises the search for the slowest receiver: each record pays for visiting this many. */
constexpr size_t SEARCH_CREDIT_PER_RECORD = 32;

constexpr size_t MAX_FLOW_RECEIVERS = 1 << 17;

/* The state of one receiver for one pipe. */
struct flow_receiver {
	RB_ENTRY(flow_receiver) tree_entry;
	struct tracked_receiver *receiver;
	struct progress_record progress;
	uint32_t response_count;
	uint64_t first_seen_ns;
	uint32_t unconfirmed_count; /* of its subscribers that have joined */
	bool may_be_restart;        /* it came after the start, and has not confirmed yet */
	bool is_done;
};

struct group_flow {
	struct flow flow;
	struct tracked_group *group;
	struct analysis *analysis;
	struct block_tracker block_tracker;
	RB_HEAD(flow_receiver_tree, flow_receiver) receivers;
	size_t receiver_count;
	const struct flow_receiver *slowest; /* at the last search; nullptr if none was blocking */
	size_t search_credit;
	bool is_rewindable;

	/* From an OFFER since the last new symbol; otherwise WAIT_NONE and nullptr. */
	enum wait_cause reported_cause;
	struct tracked_receiver *blocking_receiver;

	struct symbol highest_symbol; /* of the source symbols */
	uint64_t highest_sequence;
	size_t block_size;
	uint64_t last_symbol_ns; /* including repairs */
};

static int compare_receivers(const struct flow_receiver *a, const struct flow_receiver *b)
{
	return COMPARE(a->receiver->tag, b->receiver->tag);
}

TREE_GENERATE(flow_receiver_tree, flow_receiver, tree_entry, compare_receivers)

static void clear_flow(struct flow *flow)
{
	struct group_flow *pipe = CONTAINER_OF(flow, struct group_flow, flow);
	struct flow_receiver *flow_receiver, *next;

	RB_FOREACH_SAFE (flow_receiver, flow_receiver_tree, &pipe->receivers, next) {
		RB_REMOVE(flow_receiver_tree, &pipe->receivers, flow_receiver);
		pipe->group->shared->flow_receiver_count--;
		free(flow_receiver);
	}
	block_tracker_clear(&pipe->block_tracker);
}

static struct group_flow *find_flow(const struct tracked_group *group, uint32_t pipe_number)
{
	struct flow_key key = { &group->sender, pipe_number };

	return lru_map_find(&group->shared->analysis->flow_map, &key);
}

const char *group_flow_get_name(const struct tracked_group *group, uint32_t pipe_number)
{
	const struct group_flow *pipe = find_flow(group, pipe_number);

	return pipe ? pipe->flow.name : nullptr;
}

static struct group_flow *ensure_flow(struct tracked_group *group, uint32_t pipe_number)
{
	struct group_flow *pipe = find_flow(group, pipe_number);

	if (pipe) {
		lru_map_touch(&pipe->flow.entry);
		return pipe;
	}
	pipe = NEW(struct group_flow);
	pipe->group = group;
	pipe->analysis = group->shared->analysis;
	pipe->block_tracker.pool = &group->shared->block_pool;
	pipe->reported_cause = WAIT_NONE;
	pipe->flow = (struct flow){ .key = { &group->sender, pipe_number },
				    .clear_private = clear_flow,
				    .receiver = &group->destination,
				    .pipe_number = pipe_number,
				    .is_in_group = true };
	analysis_add_flow(pipe->analysis, &pipe->flow);

	return pipe;
}

static struct flow_receiver *ensure_receiver(struct group_flow *pipe,
					     struct tracked_receiver *receiver)
{
	struct flow_receiver key = { .receiver = receiver };
	struct flow_receiver *flow_receiver = RB_FIND(flow_receiver_tree, &pipe->receivers, &key);

	if (flow_receiver || pipe->group->shared->flow_receiver_count >= MAX_FLOW_RECEIVERS)
		return flow_receiver;
	flow_receiver = NEW(struct flow_receiver);
	flow_receiver->receiver = receiver;
	flow_receiver->first_seen_ns = pipe->analysis->now_ns;
	flow_receiver->may_be_restart = !pipe->flow.is_in_join_phase;
	RB_INSERT(flow_receiver_tree, &pipe->receivers, flow_receiver);
	pipe->receiver_count++;
	pipe->group->shared->flow_receiver_count++;
	return flow_receiver;
}

/* Returns why `flow_receiver` blocks the sender, or WAIT_NONE. */
static enum wait_cause get_receiver_wait_cause(const struct group_flow *pipe,
					       const struct flow_receiver *flow_receiver)
{
	const struct progress_record *progress = &flow_receiver->progress;
	uint64_t idle_ns = pipe->analysis->now_ns - flow_receiver->receiver->last_seen_ns;
	int64_t lag_blocks =
		block_get_distance(progress->next_block, pipe->highest_symbol.block_id + 1);
	bool has_credit = (lag_blocks + 1) * (int64_t)block_compute_cost(pipe->block_size) <=
			  progress->credit_bytes;

	if (flow_receiver->is_done || !progress->is_admitted ||
	    (has_credit && !pipe->flow.has_ended))
		return WAIT_NONE;
	if (idle_ns > RECEIVER_TIMEOUT_NS && lag_blocks > 0)
		return WAIT_PEER;
	if (progress->has_backlog)
		return WAIT_SINK;
	if (lag_blocks > 0 && pipe->block_size > 0)
		return WAIT_REPAIR;
	return pipe->flow.has_ended ? WAIT_RESULT : WAIT_SINK;
}

static const struct flow_receiver *select_slowest_receiver(struct group_flow *pipe)
{
	struct flow_receiver *flow_receiver;

	if (pipe->blocking_receiver)
		return RB_FIND(flow_receiver_tree, &pipe->receivers,
			       &(struct flow_receiver){ .receiver = pipe->blocking_receiver });
	pipe->search_credit += SEARCH_CREDIT_PER_RECORD;
	if (pipe->search_credit < pipe->receiver_count)
		return pipe->slowest;
	pipe->search_credit = 0;
	pipe->slowest = nullptr;
	RB_FOREACH (flow_receiver, flow_receiver_tree, &pipe->receivers)
		if (get_receiver_wait_cause(pipe, flow_receiver) != WAIT_NONE &&
		    (!pipe->slowest || flow_receiver->progress.consumed_bytes <
					       pipe->slowest->progress.consumed_bytes))
			pipe->slowest = flow_receiver;
	return pipe->slowest;
}

/* Returns the current wait cause, and stores the receiver responsible in `blocking_hosts`. */
static enum wait_cause update_wait_cause(struct group_flow *pipe, bool is_pause)
{
	struct flow *flow = &pipe->flow;
	const struct symbol *highest = &pipe->highest_symbol;
	bool has_report = pipe->reported_cause != WAIT_NONE;

	if (flow_has_final_result(flow))
		return WAIT_NONE;
	if (flow->is_in_join_phase)
		return WAIT_JOIN;
	if (!flow->has_ended && has_report && pipe->reported_cause != WAIT_SINK)
		return pipe->reported_cause;
	if (!flow->has_ended && !has_report && highest->index + 1 < highest->source_count)
		return WAIT_NETWORK;

	const struct flow_receiver *slowest = is_pause ? select_slowest_receiver(pipe) : nullptr;
	enum wait_cause cause = slowest ? get_receiver_wait_cause(pipe, slowest) : WAIT_NONE;

	if (cause != WAIT_NONE) {
		flow->blocking_hosts[cause] = &slowest->receiver->label;
		return cause;
	}
	if (flow->has_ended)
		return WAIT_RESULT;
	if (pipe->blocking_receiver)
		flow->blocking_hosts[WAIT_SINK] = &pipe->blocking_receiver->label;
	if (has_report)
		return WAIT_SINK;
	/* A slow source produces blocks of one symbol. */
	return highest->source_count > 1 ? WAIT_NETWORK : WAIT_SOURCE;
}

/* Attributes the time since the flow's last datagram. Call it before every change to the flow. */
static void account_wait_time(struct group_flow *pipe, bool is_repair_next)
{
	struct flow *flow = &pipe->flow;
	uint64_t now_ns = pipe->analysis->now_ns;
	enum wait_cause cause =
		update_wait_cause(pipe, now_ns - pipe->last_symbol_ns > MAX_PACING_GAP_NS);

	if (is_repair_next && (cause == WAIT_NETWORK || cause == WAIT_RESULT))
		cause = WAIT_REPAIR;
	flow_set_wait_cause(flow, cause);
	flow_add_wait_time(flow, cause, now_ns);
}

static bool is_repair(const struct group_flow *pipe, const struct symbol *symbol, uint64_t sequence)
{
	int32_t distance = block_get_distance(pipe->highest_symbol.block_id, symbol->block_id);

	if (symbol->index >= symbol->source_count)
		return true;
	return pipe->highest_symbol.source_count > 0 && sequence > pipe->highest_sequence &&
	       (distance < 0 || (distance == 0 && symbol->index <= pipe->highest_symbol.index));
}

static void decode_symbol(struct group_flow *pipe, const struct symbol *symbol)
{
	struct extent position;
	struct chunk chunk;
	enum decode_result result =
		block_tracker_add_symbol(&pipe->block_tracker, symbol, &chunk, &position);

	pipe->analysis->counts.corrupt_frames += result == DECODE_INVALID;
	if (result != DECODE_OK)
		return;
	analysis_add_chunk(pipe->analysis, &pipe->flow, position, &chunk);
	slice_release(&chunk.slice);
}

void group_flow_handle_symbol(struct tracked_group *group, struct parsed_datagram *parsed,
			      uint64_t sequence)
{
	const struct symbol *symbol = &parsed->symbol;
	struct group_flow *pipe = ensure_flow(group, symbol->pipe_number);

	parsed->is_repair = is_repair(pipe, symbol, sequence);
	account_wait_time(pipe, parsed->is_repair);
	pipe->flow.is_in_join_phase = false;
	pipe->last_symbol_ns = pipe->analysis->now_ns;
	pipe->flow.repair_count += parsed->is_repair;
	group->parity_count += symbol->index >= symbol->source_count;
	group->retransmit_count += parsed->is_repair && symbol->index < symbol->source_count;
	if (!parsed->is_repair && sequence > pipe->highest_sequence) {
		pipe->highest_symbol = *symbol;
		pipe->highest_sequence = sequence;
		pipe->reported_cause = WAIT_NONE;
		pipe->blocking_receiver = nullptr;
		if (symbol->index == 0)
			pipe->block_size = symbol->source_count * parsed->size;
	}
	if (parsed->status == DATAGRAM_STATUS_VALID)
		decode_symbol(pipe, symbol);
}

static void set_reported_cause(struct group_flow *pipe, const struct offer_record *offer)
{
	enum wait_cause cause = wait_cause_from_reason(offer->wait_reason);
	uint64_t tag = offer->blocking_tag;

	pipe->reported_cause = cause == WAIT_RESULT ? WAIT_NONE : cause;
	pipe->blocking_receiver = tag ? tracked_group_ensure_receiver(pipe->group, tag) : nullptr;
}

static void handle_offer(struct group_flow *pipe, const struct offer_record *offer)
{
	struct flow *flow = &pipe->flow;

	flow_set_info(flow, &offer->info);
	pipe->is_rewindable = offer->is_rewindable;
	if (!pipe->group->sender.node_name)
		text_update_if_nonempty(&pipe->group->sender.node_name, offer->info.origin.name);
	flow->has_reverse_path = pipe_info_is_acknowledged(&offer->info);
	flow->is_in_join_phase = !offer->is_started && !flow->position.bytes;
	flow_advance_position(flow, offer->sent);
	if (block_get_distance(pipe->highest_symbol.block_id, offer->next_block) > 0 &&
	    pipe->highest_symbol.source_count > 0) {
		pipe->highest_symbol.block_id = offer->next_block - 1;
		pipe->highest_symbol.index = MAX_SOURCE_SYMBOLS;
	}
	if (offer->state == OFFER_ENDED)
		analysis_end_flow(pipe->analysis, flow, offer->sent, offer->status);
	if (offer->state == OFFER_ABORTED)
		flow_mark_aborted(flow, offer->reason);
}

static void handle_receipt(struct group_flow *pipe, const struct receipt_record *receipt)
{
	struct tracked_receiver *receiver =
		tracked_group_ensure_receiver(pipe->group, receipt->receiver_tag);
	struct flow_receiver *flow_receiver = receiver ? ensure_receiver(pipe, receiver) : nullptr;

	if (!flow_receiver || receipt->kind != RECEIPT_REFUSED)
		return;
	if (!flow_receiver->is_done && flow_receiver->response_count > 0 && receipt->reason[0] &&
	    pipe->flow.has_reverse_path)
		flow_mark_failed(&pipe->flow, receiver->label.node_name, receipt->reason);
	flow_receiver->is_done = true;
}

/* Discounts the unconfirmed receivers of which `successor`, which has confirmed, is a restart. */
static void replace_predecessors(struct group_flow *pipe, const struct flow_receiver *successor)
{
	const char *node_name = successor->receiver->label.node_name;
	struct flow *flow = &pipe->flow;
	struct flow_receiver *other;

	RB_FOREACH (other, flow_receiver_tree, &pipe->receivers) {
		const struct tracked_receiver *receiver = other->receiver;

		if (other->unconfirmed_count != 1 || !receiver->label.node_name ||
		    receiver->last_seen_ns >= successor->first_seen_ns ||
		    strcmp(receiver->label.node_name, node_name) != 0)
			continue;
		other->unconfirmed_count = 0;
		other->is_done = true;
		flow->joined_count--;
	}
	flow_clear_superseded_failure(flow);
}

/* Responses are retransmitted until they are acknowledged, so their index identifies new ones. */
static void handle_responses(struct group_flow *pipe, struct flow_receiver *flow_receiver,
			     const struct answers_record *responses)
{
	char **node_name = &flow_receiver->receiver->label.node_name;
	struct reader in = responses->list;
	struct codec_strings strings;
	struct response response;

	for (uint32_t i = responses->first_index;
	     codec_decode_response(&in, &response, &strings) == DECODE_OK; i++) {
		if (i < flow_receiver->response_count)
			continue;
		flow_receiver->response_count = i + 1;
		if (!*node_name)
			text_update_if_nonempty(node_name, response.subscriber.name);
		flow_add_response(&pipe->flow, &response);
		flow_receiver->unconfirmed_count += response_is_join(&response);
		if (response.kind != RESPONSE_COMPLETE || flow_receiver->unconfirmed_count == 0)
			continue;
		flow_receiver->unconfirmed_count--;
		/* The search is linear, so it runs once for each receiver, and in a real group. */
		if (pipe->is_rewindable && *node_name && flow_receiver->may_be_restart &&
		    pipe->receiver_count <= MAX_GROUP_RECEIVERS)
			replace_predecessors(pipe, flow_receiver);
		flow_receiver->may_be_restart = false;
	}
	flow_receiver->is_done |= responses->is_final;
}

static void handle_receiver_record(struct group_flow *pipe, struct tracked_receiver *receiver,
				   const struct record *record)
{
	struct flow_receiver *flow_receiver = ensure_receiver(pipe, receiver);

	if (record->type == RECORD_REQUEST) {
		receiver->nack_count++;
		receiver->repair_count += record->request.needed_count;
	} else if (flow_receiver && record->type == RECORD_PROGRESS) {
		flow_receiver->progress = record->progress;
	} else if (flow_receiver && record->type == RECORD_ANSWERS) {
		handle_responses(pipe, flow_receiver, &record->answers);
	}
}

void group_flow_handle_records(struct tracked_group *group, struct tracked_receiver *receiver,
			       struct reader records)
{
	struct codec_strings strings;
	struct record record;

	while (records.remaining_bytes > 0 &&
	       record_decode(&records, &record, &strings) == DECODE_OK) {
		uint32_t pipe_number;

		if (!receiver && record.type == RECORD_BYE && !group->has_sent_bye) {
			group->has_sent_bye = true;
			group_flow_update_all(group);
		}
		group->is_subscription_query |= !receiver && record.type == RECORD_CENSUS;
		if (!record_get_pipe_number(&record, &pipe_number))
			continue;

		struct group_flow *pipe = ensure_flow(group, pipe_number);

		/* An OFFER explains the gap that precedes it. */
		if (!receiver && record.type == RECORD_OFFER)
			set_reported_cause(pipe, &record.offer);
		account_wait_time(pipe, false);
		if (receiver)
			handle_receiver_record(pipe, receiver, &record);
		else if (record.type == RECORD_OFFER)
			handle_offer(pipe, &record.offer);
		else if (record.type == RECORD_RECEIPT)
			handle_receipt(pipe, &record.receipt);
	}
}

void group_flow_update_all(struct tracked_group *group)
{
	struct flow *flow = nullptr;

	while ((flow = analysis_get_next_flow(group->shared->analysis, &group->sender, flow))) {
		struct group_flow *pipe = CONTAINER_OF(flow, struct group_flow, flow);

		pipe->search_credit = pipe->receiver_count;
		account_wait_time(pipe, false);
		flow->is_closed = group->has_sent_bye;
		flow_set_wait_cause(flow, update_wait_cause(pipe, true));
	}
}
