#include "group/block_sender.h"

#include "base/memory.h"

/* A busy pipe waits this long for a block to fill. The first data after a pause never waits. */
constexpr uint64_t COALESCE_DELAY_NS = MILLISECOND;
constexpr uint64_t DEFAULT_QUEUE_BYTES = 768 * KIB;
constexpr uint64_t MIN_BLOCKS_PER_CACHE = 8;
constexpr unsigned BLOCK_END_SYMBOLS = 16;

static size_t get_max_payload_size(const struct block_sender *sender)
{
	size_t symbol_size = sender->builder.symbol_size;
	uint64_t symbol_count =
		sender->receivers->group->config.cache_size / MIN_BLOCKS_PER_CACHE / symbol_size;

	return CLAMP(symbol_count, 1, MAX_SOURCE_SYMBOLS) * symbol_size - BLOCK_HEADER_SIZE;
}

void block_sender_init(struct block_sender *sender, struct pipe_receivers *receivers)
{
	struct group_state *group = receivers->group;
	struct pipe *pipe = receivers->pipe;
	uint64_t queue_bytes = group->config.limits.max_queue_bytes;
	bool is_manifest = pipe_info_is_manifest(pipe->info);

	sender->receivers = receivers;
	sender->builder.pipe = pipe;
	sender->builder.compressor = &group->compressor;
	sender->builder.symbol_size = receivers->transmitter->symbol_size;
	pipe_cache_init(&sender->cache, is_manifest ? &group->manifest_cache : &group->repair_cache,
			receivers->first_block, pipe->info->is_best_effort);
	receivers->cache = &sender->cache;
	pipe_set_capacity(pipe, queue_bytes > 0 ? queue_bytes : DEFAULT_QUEUE_BYTES);
	block_sender_update_limits(sender);
}

static void pin_unacked_blocks(struct block_sender *sender)
{
	uint32_t first_unsent = sender->cache.first_unsent;
	bool is_needed = sender->limits.receiver_count > 0 && !sender->cache.is_best_effort &&
			 block_get_distance(first_unsent, sender->limits.first_unacked) < 0;

	pipe_cache_pin_from(&sender->cache,
			    is_needed ? sender->limits.first_unacked : first_unsent);
}

static void mark_forwarded(struct block_sender *sender)
{
	struct pipe *pipe = sender->builder.pipe;
	uint64_t end = pipe->dequeued.bytes;

	pipe_mark_forwarded(pipe, end - MIN(sender->limits.min_consumed_bytes, end));
}

void block_sender_update_limits(struct block_sender *sender)
{
	sender->limits = pipe_receivers_compute_limits(sender->receivers);
	mark_forwarded(sender);
	pin_unacked_blocks(sender);
	/* An overrun receiver gets no repairs, and skips a block only once that is evicted. */
	if (sender->limits.has_overrun_receiver)
		pipe_cache_evict_before(&sender->cache, sender->limits.first_unacked);
}

static uint64_t get_message_credit(const struct block_sender *sender)
{
	uint64_t limit = sender->limits.max_total.messages;

	return limit - MIN(sender->cache.total.messages, limit);
}

static bool can_add_block(const struct block_sender *sender)
{
	const struct pipe_cache *cache = &sender->cache;

	return cache->total.bytes < sender->limits.max_total.bytes &&
	       get_message_credit(sender) > 0 &&
	       cache->next_block - cache->first_pinned < MAX_BLOCKS_IN_FLIGHT &&
	       (cache->pinned_cost == 0 ||
		pipe_cache_get_pin_quota(cache) >= get_max_payload_size(sender));
}

bool block_sender_is_blocked(const struct block_sender *sender)
{
	return !sender->current_block && chunk_queue_peek(&sender->builder.pipe->queue) &&
	       !can_add_block(sender);
}

bool block_sender_poll_ready(struct block_sender *sender, struct task *task)
{
	const struct pipe *pipe = sender->builder.pipe;

	if (sender->current_block || !TAILQ_EMPTY(&sender->cache.repair_queue))
		return true;
	if (!chunk_queue_peek(&pipe->queue) || !can_add_block(sender))
		return false;
	return pipe_get_queued_bytes(pipe) >= get_max_payload_size(sender) ||
	       pipe->state != PIPE_OPEN ||
	       pipe->written.messages - pipe->dequeued.messages >= get_message_credit(sender) ||
	       pipe_get_free_space(pipe) == 0 ||
	       task_poll_deadline(task, sender->last_block_ns + COALESCE_DELAY_NS);
}

bool block_sender_is_drained(const struct block_sender *sender)
{
	return !sender->current_block && pipe_is_drained(sender->builder.pipe);
}

static unsigned count_source_symbols(const struct block_sender *sender,
				     const struct cached_block *block)
{
	return (unsigned)howmany(block->size, sender->builder.symbol_size);
}

bool block_sender_is_near_block_end(const struct block_sender *sender)
{
	return sender->current_block &&
	       count_source_symbols(sender, sender->current_block) - sender->next_symbol <=
		       BLOCK_END_SYMBOLS;
}

/* Sends a symbol of `block`, and returns its size. `parity` is nullptr for a source symbol. */
static size_t send_symbol(struct block_sender *sender, struct cached_block *block, unsigned index,
			  const uint8_t *parity)
{
	size_t symbol_size = sender->builder.symbol_size;
	size_t offset = index * symbol_size;
	struct symbol symbol = {
		.pipe_number = sender->receivers->pipe_number,
		.block_id = block->id,
		.index = index,
		.source_count = count_source_symbols(sender, block),
		.data = parity ? parity : block->bytes.data + offset,
		.size = parity ? symbol_size : MIN(symbol_size, block->size - offset),
	};

	block->last_sent_ns = sender->receivers->group->scheduler->now_ns;
	transmitter_send_symbol(sender->receivers->transmitter, &symbol);
	return symbol.size;
}

static size_t send_parity(struct block_sender *sender, struct cached_block *block,
			  unsigned parity_count)
{
	struct fec_block fec_block = { block->bytes.data, sender->builder.symbol_size,
				       count_source_symbols(sender, block) };
	unsigned first_index =
		fec_block.source_count + block->repair.sent_parity_count - parity_count;
	uint8_t *buffer = memory_reallocate(nullptr, parity_count, fec_block.symbol_size);
	struct parity_symbol symbols[MAX_SOURCE_SYMBOLS];

	for (unsigned i = 0; i < parity_count; i++)
		symbols[i] = (struct parity_symbol){ first_index + i,
						     buffer + i * fec_block.symbol_size };
	fec_encode_parity(&fec_block, symbols, parity_count);
	for (unsigned i = 0; i < parity_count; i++)
		send_symbol(sender, block, symbols[i].index, symbols[i].data);
	free(buffer);
	return parity_count * fec_block.symbol_size;
}

static unsigned send_repairs(struct block_sender *sender, struct cached_block *block,
			     unsigned max_symbols)
{
	uint64_t sequence = sender->receivers->transmitter->receiver_table.next_sequence;
	struct repair_burst burst =
		repair_pop_burst(&block->repair, MIN(max_symbols, MAX_SOURCE_SYMBOLS), sequence);
	uint64_t *repair_bytes = &sender->receivers->group->counters.repair_bytes;

	if (!repair_is_pending(&block->repair))
		TAILQ_REMOVE(&sender->cache.repair_queue, block, repair_entry);
	if (burst.parity_count > 0)
		*repair_bytes += send_parity(sender, block, burst.parity_count);
	while (symbol_bitmap_count_bits(burst.retransmits) > 0)
		*repair_bytes += send_symbol(sender, block,
					     symbol_bitmap_pop_lowest(&burst.retransmits), nullptr);
	return (unsigned)(burst.sequence_end - sequence);
}

/* On a lossy medium, proactive parity after each block saves NACKs and a round trip. */
static void schedule_proactive_parity(struct block_sender *sender, struct cached_block *block)
{
	if (sender->receivers->admitted_count < 2)
		return;
	block->repair.pending_parity_count =
		receiver_table_estimate_losses(&sender->receivers->transmitter->receiver_table,
					       count_source_symbols(sender, block));
	if (repair_is_pending(&block->repair))
		TAILQ_INSERT_TAIL(&sender->cache.repair_queue, block, repair_entry);
}

static void build_next_block(struct block_sender *sender)
{
	const struct group_state *group = sender->receivers->group;
	struct pipe *pipe = sender->builder.pipe;
	size_t min_size = sender->builder.symbol_size - BLOCK_HEADER_SIZE;
	uint64_t pin_quota = pipe_cache_get_pin_quota(&sender->cache);
	/* A block may exceed a receive window by at most the minimum capacity of a pipe. */
	uint64_t credit_bytes =
		MAX(sender->limits.max_total.bytes - sender->cache.total.bytes, PIPE_MIN_CAPACITY);
	size_t max_size = MIN(get_max_payload_size(sender), credit_bytes);
	struct extent limit = { CLAMP(pin_quota, min_size, max_size), get_message_credit(sender) };
	bool forbids_compression =
		sender->limits.forbids_compression || group->config.forbids_compression;
	uint8_t level = forbids_compression ? 0 : pipe->info->compression_level;
	struct encoded_block encoded;

	sender->last_block_ns = group->scheduler->now_ns;
	sender->next_symbol = 0;
	sender->builder.allows_holes = !sender->limits.forbids_holes;
	if (block_builder_build_block(&sender->builder, limit, level, &encoded))
		sender->current_block =
			pipe_cache_add_block(&sender->cache, &encoded, sender->last_block_ns);
	else
		sender->sent = pipe->dequeued;
	mark_forwarded(sender);
}

unsigned block_sender_send_symbols(struct block_sender *sender, unsigned max_symbols)
{
	if (!TAILQ_EMPTY(&sender->cache.repair_queue))
		return send_repairs(sender, TAILQ_FIRST(&sender->cache.repair_queue), max_symbols);
	if (!sender->current_block)
		build_next_block(sender);

	struct cached_block *block = sender->current_block;

	if (!block)
		return 0;

	unsigned remaining_count = count_source_symbols(sender, block) - sender->next_symbol;
	unsigned count = MIN(remaining_count, max_symbols);

	for (unsigned i = 0; i < count; i++)
		sender->receivers->group->counters.data_bytes +=
			send_symbol(sender, block, sender->next_symbol++, nullptr);
	if (count == remaining_count) {
		schedule_proactive_parity(sender, block);
		sender->current_block = nullptr;
		sender->cache.first_unsent++;
		sender->sent = sender->builder.pipe->dequeued;
		pin_unacked_blocks(sender);
	}
	return count;
}

bool block_sender_handle_nack(struct block_sender *sender, const struct request_record *nack,
			      const struct remote_receiver *remote)
{
	struct cached_block *block = pipe_cache_find_block(&sender->cache, nack->block_id);

	sender->receivers->group->counters.nack_count++;
	if (!block || block == sender->current_block ||
	    (sender->cache.is_best_effort && remote_receiver_is_overrun(remote)))
		return block != nullptr;
	bool was_pending = repair_is_pending(&block->repair);

	repair_handle_nack(&block->repair, nack, count_source_symbols(sender, block),
			   remote->acked_end, sender->receivers->admitted_count > 1);
	if (!was_pending && repair_is_pending(&block->repair))
		TAILQ_INSERT_TAIL(&sender->cache.repair_queue, block, repair_entry);
	return true;
}
