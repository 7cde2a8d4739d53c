#include "group/reorder_buffer.h"

#include "base/memory.h"
#include "base/tree.h"

constexpr uint64_t DEFAULT_RECEIVE_WINDOW = 16 * MIB;
constexpr uint64_t MAX_RECEIVE_WINDOW = GIB;
constexpr uint32_t STALE_RTT_FACTOR = 4;

struct reorder_slot {
	RB_ENTRY(reorder_slot) tree_entry;
	TAILQ_ENTRY(reorder_slot) missing_entry;
	uint32_t block_id;
	struct block_decoder decoder;
	struct block_header header; /* valid once the block is complete */
	uint64_t cost;              /* charged to the memory budget */
	bool is_missing;            /* it is in `missing_slots` */
	struct backoff nack_backoff;
};

static int compare_slots(const struct reorder_slot *a, const struct reorder_slot *b)
{
	return block_get_distance(b->block_id, a->block_id);
}

TREE_GENERATE(reorder_slot_tree, reorder_slot, tree_entry, compare_slots)

void reorder_buffer_init(struct reorder_buffer *buffer, struct feedback_sender *feedback,
			 uint32_t pipe_number, uint32_t first_block)
{
	*buffer = (struct reorder_buffer){ .feedback = feedback,
					   .pipe_number = pipe_number,
					   .next_nack_ns = NEVER };
	buffer->popped_end = buffer->complete_end = buffer->scanned_end = first_block;
	buffer->lost_end = buffer->sent_end = first_block;
	TAILQ_INIT(&buffer->missing_slots);
}

static bool is_complete(const struct reorder_slot *slot)
{
	return slot && block_decoder_count_needed(&slot->decoder) == 0;
}

static void set_slot_cost(struct reorder_buffer *buffer, struct reorder_slot *slot, uint64_t cost)
{
	budget_charge(buffer->feedback->batch.group->memory_budget, &buffer->charged_bytes,
		      buffer->charged_bytes - slot->cost + cost);
	slot->cost = cost;
}

static struct reorder_slot *find_slot(struct reorder_buffer *buffer, uint32_t block_id)
{
	struct reorder_slot key;

	key.block_id = block_id;
	return RB_FIND(reorder_slot_tree, &buffer->slots, &key);
}

static struct reorder_slot *add_slot(struct reorder_buffer *buffer, uint32_t block_id)
{
	struct reorder_slot *slot = NEW(struct reorder_slot);

	slot->block_id = block_id;
	RB_INSERT(reorder_slot_tree, &buffer->slots, slot);
	set_slot_cost(buffer, slot, block_compute_cost(0));
	return slot;
}

static void unmark_missing(struct reorder_buffer *buffer, struct reorder_slot *slot)
{
	if (slot->is_missing)
		TAILQ_REMOVE(&buffer->missing_slots, slot, missing_entry);
	slot->is_missing = false;
}

static void remove_slot(struct reorder_buffer *buffer, struct reorder_slot *slot)
{
	unmark_missing(buffer, slot);
	RB_REMOVE(reorder_slot_tree, &buffer->slots, slot);
	set_slot_cost(buffer, slot, 0);
	block_decoder_clear(&slot->decoder);
	free(slot);
}

void reorder_buffer_clear(struct reorder_buffer *buffer)
{
	struct reorder_slot *slot, *next;

	RB_FOREACH_SAFE (slot, reorder_slot_tree, &buffer->slots, next)
		remove_slot(buffer, slot);
	buffer->backlog_cost = buffer->backlog_message_count = 0;
}

uint64_t reorder_buffer_get_window(const struct reorder_buffer *buffer)
{
	const struct group_state *group = buffer->feedback->batch.group;
	uint64_t configured_bytes = group->config.limits.window_bytes;

	return CLAMP(budget_get_fair_share(group->memory_budget, buffer->charged_bytes), 1,
		     configured_bytes > 0 ? MIN(configured_bytes, MAX_RECEIVE_WINDOW)
					  : DEFAULT_RECEIVE_WINDOW);
}

/* Allows twice the window, which may have shrunk since it was advertised; a block may overshoot. */
static bool is_in_window(const struct reorder_buffer *buffer, uint32_t block_id)
{
	uint64_t window = reorder_buffer_get_window(buffer);

	if (block_id == buffer->complete_end)
		return buffer->backlog_cost < window;
	return block_id - buffer->complete_end < MAX_BLOCKS_IN_FLIGHT &&
	       buffer->charged_bytes < 2 * window;
}

/* A symbol of a block that is already allocated needs no space in the window. */
static bool can_accept_symbol(const struct reorder_buffer *buffer, const struct reorder_slot *slot,
			      uint32_t block_id)
{
	return (slot && slot->decoder.symbol_size > 0) || is_in_window(buffer, block_id);
}

static void advance_cursor(uint32_t *cursor, uint32_t block_id)
{
	if (block_get_distance(*cursor, block_id) > 0)
		*cursor = block_id;
}

static void advance_complete_end(struct reorder_buffer *buffer)
{
	for (struct reorder_slot *slot; is_complete(slot = find_slot(buffer, buffer->complete_end));
	     buffer->complete_end++) {
		buffer->backlog_cost += slot->cost;
		buffer->backlog_message_count += slot->header.message_count;
		buffer->completed_cost += slot->cost;
	}
	advance_cursor(&buffer->scanned_end, buffer->complete_end);
	advance_cursor(&buffer->sent_end, buffer->complete_end);
	/* Block ids wrap, so a cursor that lagged by 2^31 would appear to be ahead. */
	advance_cursor(&buffer->lost_end, buffer->complete_end);
}

static void complete_block(struct reorder_buffer *buffer, struct reorder_slot *slot)
{
	struct group_counters *counters = &buffer->feedback->batch.group->counters;

	if (block_decode_header(&slot->decoder.block, &slot->header) != DECODE_OK) {
		/* Some symbol is corrupt or forged, so all of them are requested again. */
		counters->invalid_count++;
		block_decoder_clear(&slot->decoder);
		set_slot_cost(buffer, slot, block_compute_cost(0));
		return;
	}
	counters->recovered_count += slot->decoder.recovered_count;
	unmark_missing(buffer, slot);
	advance_complete_end(buffer);
}

void reorder_buffer_add_symbol(struct reorder_buffer *buffer, const struct symbol *symbol)
{
	if (block_get_distance(buffer->complete_end, symbol->block_id) < 0)
		return;
	struct reorder_slot *slot = find_slot(buffer, symbol->block_id);

	if (!can_accept_symbol(buffer, slot, symbol->block_id))
		return;
	if (!slot)
		slot = add_slot(buffer, symbol->block_id);
	enum block_decoder_result result = block_decoder_add_symbol(&slot->decoder, symbol);

	advance_cursor(&buffer->sent_end,
		       symbol->block_id + (symbol->index + 1 >= symbol->source_count));
	set_slot_cost(buffer, slot, block_compute_cost(block_decoder_get_size(&slot->decoder)));
	if (result == BLOCK_DECODER_MISMATCH)
		buffer->feedback->batch.group->counters.invalid_count++;
	else if (result == BLOCK_DECODER_COMPLETE)
		complete_block(buffer, slot);
}

void reorder_buffer_update_range(struct reorder_buffer *buffer, uint32_t lost_end,
				 uint32_t sent_end)
{
	advance_cursor(&buffer->lost_end, lost_end);
	advance_cursor(&buffer->sent_end, sent_end);
}

static void start_nack_timer(struct reorder_buffer *buffer, struct reorder_slot *slot)
{
	slot->nack_backoff = feedback_sender_make_backoff(
		buffer->feedback, feedback_sender_draw_nack_delay(buffer->feedback));
	buffer->next_nack_ns = MIN(buffer->next_nack_ns, slot->nack_backoff.deadline_ns);
}

/* A timer that was set behind a long queue would stall the pipe after that queue has gone. */
static void restart_stale_nack_timers(struct reorder_buffer *buffer)
{
	uint32_t round_trip_us = buffer->feedback->last_notice.round_trip_us;
	struct reorder_slot *slot;

	if (buffer->nack_rtt_us / STALE_RTT_FACTOR <= round_trip_us) {
		buffer->nack_rtt_us = MAX(buffer->nack_rtt_us, round_trip_us);
		return;
	}
	buffer->nack_rtt_us = round_trip_us;
	TAILQ_FOREACH (slot, &buffer->missing_slots, missing_entry)
		start_nack_timer(buffer, slot);
}

static void detect_missing_blocks(struct reorder_buffer *buffer)
{
	for (; block_get_distance(buffer->scanned_end, buffer->sent_end) > 0;
	     buffer->scanned_end++) {
		struct reorder_slot *slot = find_slot(buffer, buffer->scanned_end);

		if (is_complete(slot))
			continue;
		if (!slot && !is_in_window(buffer, buffer->scanned_end))
			return;
		if (!slot)
			slot = add_slot(buffer, buffer->scanned_end);
		slot->is_missing = true;
		TAILQ_INSERT_TAIL(&buffer->missing_slots, slot, missing_entry);
		start_nack_timer(buffer, slot);
	}
}

static void send_nack(struct reorder_buffer *buffer, struct reorder_slot *slot, uint64_t now_ns)
{
	struct record record = {
		.type = RECORD_REQUEST,
		.request = { .pipe_number = buffer->pipe_number,
			     .block_id = slot->block_id,
			     .needed_count = block_decoder_count_needed(&slot->decoder),
			     .missing = block_decoder_get_missing(&slot->decoder) },
	};

	if (block_get_distance(buffer->lost_end, slot->block_id) >= 0 &&
	    can_accept_symbol(buffer, slot, slot->block_id))
		record_batch_add_record(&buffer->feedback->batch, &record);
	/* The first missing block stalls the pipe, so it has no backoff while datagrams arrive. */
	if (slot->block_id == buffer->complete_end &&
	    now_ns - buffer->feedback->highest_received_ns < GROUP_HEARTBEAT_NS)
		slot->nack_backoff = feedback_sender_make_backoff(buffer->feedback, 0);
	backoff_schedule_retry(&slot->nack_backoff,
			       now_ns + feedback_sender_draw_nack_delay(buffer->feedback));
}

uint64_t reorder_buffer_send_nacks(struct reorder_buffer *buffer)
{
	uint64_t now_ns = buffer->feedback->batch.group->scheduler->now_ns;
	struct reorder_slot *slot;

	restart_stale_nack_timers(buffer);
	detect_missing_blocks(buffer);
	if (buffer->next_nack_ns > now_ns)
		return buffer->next_nack_ns;
	buffer->next_nack_ns = NEVER;
	TAILQ_FOREACH (slot, &buffer->missing_slots, missing_entry) {
		if (slot->nack_backoff.deadline_ns <= now_ns)
			send_nack(buffer, slot, now_ns);
		buffer->next_nack_ns = MIN(buffer->next_nack_ns, slot->nack_backoff.deadline_ns);
	}
	return buffer->next_nack_ns;
}

/* Advances to the next complete block, or else to the first that can be repaired. */
static void skip_lost_blocks(struct reorder_buffer *buffer)
{
	struct reorder_slot *slot, *next;

	buffer->complete_end = buffer->lost_end;
	RB_FOREACH_SAFE (slot, reorder_slot_tree, &buffer->slots, next) {
		if (block_get_distance(slot->block_id, buffer->lost_end) <= 0)
			break;
		if (is_complete(slot)) {
			buffer->complete_end = slot->block_id;
			break;
		}
		remove_slot(buffer, slot);
	}
	buffer->popped_end = buffer->complete_end;
	advance_complete_end(buffer);
}

enum reorder_result reorder_buffer_pop_block(struct reorder_buffer *buffer, struct slice *block,
					     struct block_header *header)
{
	if (buffer->popped_end == buffer->complete_end) {
		if (block_get_distance(buffer->complete_end, buffer->lost_end) <= 0)
			return REORDER_EMPTY;
		skip_lost_blocks(buffer);
		return REORDER_LOSS;
	}
	struct reorder_slot *slot = find_slot(buffer, buffer->popped_end++);

	*block = slice_share(&slot->decoder.block, 0, slot->decoder.block.size);
	*header = slot->header;
	buffer->backlog_cost -= slot->cost;
	buffer->backlog_message_count -= slot->header.message_count;
	remove_slot(buffer, slot);
	return REORDER_BLOCK;
}
