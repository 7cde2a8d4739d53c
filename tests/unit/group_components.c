/* Modules of the group engine in isolation: FEC, the repair cache, NACKs, and the receive path. */
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "group/block.h"
#include "group/block_decoder.h"
#include "group/block_reader.h"
#include "group/group_state.h"
#include "group/receiver_table.h"
#include "group/reorder_buffer.h"
#include "net/udp_coalesce.h"
#include "support/test.h"

static void shuffle_symbols(struct random *random, struct symbol *symbols, size_t count)
{
	for (size_t i = count; i > 1; i--) {
		size_t other_index = random_get_below(random, i);
		struct symbol symbol = symbols[i - 1];

		symbols[i - 1] = symbols[other_index];
		symbols[other_index] = symbol;
	}
}

static void block_decodes_from_any_sufficient_symbols_in_any_order(struct random *random)
{
	unsigned count = (unsigned)random_get_between(random, 1, MAX_SOURCE_SYMBOLS);
	unsigned parity_count = (unsigned)random_get_size(random, MAX_SOURCE_SYMBOLS);
	size_t symbol_size = random_get_size(random, 1500),
	       last_size = random_get_size(random, symbol_size);
	struct fec_block fec_block = { memory_allocate_zeroed(count + parity_count, symbol_size),
				       symbol_size, count };
	size_t size = (count - 1) * symbol_size + last_size;
	struct parity_symbol parity[MAX_SOURCE_SYMBOLS];
	struct symbol symbols[MAX_ENCODING_SYMBOLS];
	struct block_decoder decoder = {};

	random_fill_bytes(random, fec_block.data, size);
	for (unsigned i = 0; i < count + parity_count; i++)
		symbols[i] = (struct symbol){
			.index = i < count ? i : MAX_ENCODING_SYMBOLS - 1 - (i - count),
			.source_count = count,
			.data = fec_block.data + i * symbol_size,
			.size = i == count - 1 ? last_size : symbol_size
		};
	for (unsigned i = 0; i < parity_count; i++)
		parity[i] = (struct parity_symbol){ symbols[count + i].index,
						    fec_block.data + (count + i) * symbol_size };
	fec_encode_parity(&fec_block, parity, parity_count);
	shuffle_symbols(random, symbols, count + parity_count);
	for (unsigned i = 0; i < count; i++) {
		assert_int_equal(block_decoder_add_symbol(&decoder, &symbols[i]),
				 i + 1 < count ? BLOCK_DECODER_ACCEPTED : BLOCK_DECODER_COMPLETE);
		assert_int_equal(block_decoder_add_symbol(&decoder, &symbols[i]),
				 BLOCK_DECODER_REDUNDANT);
	}
	assert_true(decoder.block.size >= size);
	assert_memory_equal(decoder.block.data, fec_block.data, size);
	block_decoder_clear(&decoder);
	free(fec_block.data);
}

/* Computed from vpipe-datagram(5): 1/3 is 0xf4 and 1/2 is 0x8e in this field. */
TEST(parity_matches_documented_test_vector)
{
	uint8_t data[] = { 1, 0, 1, 0, 1, 1 }, parity[3];

	fec_encode_parity(&(struct fec_block){ data, 3, 2 }, &(struct parity_symbol){ 2, parity },
			  1);
	assert_memory_equal(parity, ((uint8_t[]){ 0x8e, 0xf4, 0x8e ^ 0xf4 }), sizeof(parity));
}

static void add_block(struct pipe_cache *pipe_cache, uint64_t now_ns)
{
	pipe_cache_add_block(pipe_cache, &(struct encoded_block){ slice_allocate(1000), 1000, 0 },
			     now_ns);
}

TEST(cache_evicts_best_effort_then_lru_and_never_pinned_blocks)
{
	struct pipe_cache pinned, resent, idle, best_effort,
		*pipe_caches[] = { &pinned, &resent, &idle, &best_effort };
	struct repair_cache cache;

	repair_cache_init(&cache, COUNT_OF(pipe_caches) * block_compute_cost(1000));
	for (size_t i = 0; i < COUNT_OF(pipe_caches); i++) {
		pipe_cache_init(pipe_caches[i], &cache, UINT32_MAX, pipe_caches[i] == &best_effort);
		add_block(pipe_caches[i], i);
		pipe_cache_pin_from(pipe_caches[i], pipe_caches[i] == &pinned ? UINT32_MAX : 0);
	}
	pipe_cache_find_block(&resent, UINT32_MAX)->last_sent_ns = 9;
	for (size_t remaining_count = COUNT_OF(pipe_caches) - 1; remaining_count > 0;
	     remaining_count--) {
		add_block(&pinned, 10);
		for (size_t i = 0; i < COUNT_OF(pipe_caches); i++)
			assert_int_equal(pipe_cache_find_block(pipe_caches[i], UINT32_MAX) !=
						 nullptr,
					 i < remaining_count);
		assert_int_equal(cache.used_bytes, cache.pin_budget.max_bytes);
	}
	assert_int_equal(pipe_cache_get_pin_quota(&pinned), 0);
	for (size_t i = 0; i < COUNT_OF(pipe_caches); i++)
		pipe_cache_clear(pipe_caches[i]);
	assert_int_equal(cache.used_bytes, 0);
}

static void send_nack(struct repair_state *repair, unsigned needed_count, uint64_t acked_end)
{
	struct request_record request = { .needed_count = needed_count,
					  .missing = symbol_bitmap_make_prefix(needed_count) };

	repair_handle_nack(repair, &request, MAX_SOURCE_SYMBOLS, acked_end, true);
}

TEST(in_flight_repairs_satisfy_later_nacks)
{
	struct repair_state repair = {};

	send_nack(&repair, 3, 100);
	send_nack(&repair, 5, 100);
	assert_int_equal(repair_pop_burst(&repair, MAX_SOURCE_SYMBOLS, 100).parity_count, 5);
	send_nack(&repair, 5, 100);
	assert_false(repair_is_pending(&repair));
	send_nack(&repair, 2, 105);
	assert_int_equal(repair_pop_burst(&repair, MAX_SOURCE_SYMBOLS, 200).parity_count, 2);
}

TEST(symbols_are_retransmitted_when_parity_is_exhausted)
{
	struct repair_state repair = { .sent_parity_count =
					       MAX_ENCODING_SYMBOLS - MAX_SOURCE_SYMBOLS - 1 };

	send_nack(&repair, 2, 0);
	assert_int_equal(repair.pending_parity_count, 0);
	assert_int_equal(symbol_bitmap_count_bits(repair.pending_retransmits), 2);
}

TEST(full_receiver_table_admits_receiver_only_after_eviction)
{
	struct receiver_table table = {};
	struct feedback feedback = {};

	for (uint64_t tag = 0; tag < MAX_GROUP_RECEIVERS; tag++)
		assert_non_null(receiver_table_handle_feedback(&table, tag, &feedback,
							       DEFAULT_DATAGRAM_SIZE, tag));
	assert_null(receiver_table_handle_feedback(&table, UINT32_MAX, &feedback,
						   DEFAULT_DATAGRAM_SIZE, 0));
	receiver_table_evict_idle(&table, 1);
	assert_non_null(receiver_table_handle_feedback(&table, UINT32_MAX, &feedback,
						       DEFAULT_DATAGRAM_SIZE, 0));
	receiver_table_clear(&table);
}

/* Returns the read delay after 20 ms of one datagram per `interval_ns`. */
static uint64_t measure_read_delay(struct udp_coalesce *coalesce, uint64_t interval_ns,
				   uint64_t *now_ns)
{
	for (uint64_t end_ns = *now_ns + 20 * MILLISECOND; *now_ns < end_ns; *now_ns += interval_ns)
		udp_coalesce_update_delay(coalesce, 1, *now_ns);
	return udp_coalesce_update_delay(coalesce, 1, *now_ns);
}

TEST(reads_are_delayed_only_at_high_rate_with_large_buffer)
{
	struct udp_coalesce large = { .buffer_bytes = 4 * MIB },
			    small = { .buffer_bytes = 208 * KIB };
	uint64_t now_ns = HOUR;

	assert_int_equal(measure_read_delay(&large, MILLISECOND, &now_ns), 0);
	assert_int_equal(measure_read_delay(&large, 50 * MICROSECOND, &now_ns), 2 * MILLISECOND);
	assert_int_equal(measure_read_delay(&large, 4 * MICROSECOND, &now_ns), 1024 * MICROSECOND);
	assert_int_equal(udp_coalesce_update_delay(&large, 1, now_ns + SECOND), 0);
	assert_int_equal(measure_read_delay(&small, 4 * MICROSECOND, &now_ns), 0);
}

TEST(leading_gap_is_counted_by_initial_receivers)
{
	struct pipe *pipe =
		pipe_create(&(struct pipe_info){ .kind = PIPE_LINES, .is_best_effort = true },
			    nullptr, nullptr);
	struct block_reader block_reader;

	block_reader_init(&block_reader, pipe, (struct extent){}, 0);
	block_reader_end_pipe(&block_reader, (struct extent){ .messages = 44 }, STATUS_NONE);
	assert_int_equal(pipe->written.messages, 44);
	assert_int_equal(pipe->state, PIPE_ENDED);
	pipe_detach_producer(pipe);
	pipe_detach_consumer(pipe);
}

/* A relay would forward the wrapped count, and the next link would fail. */
TEST(gaps_cannot_overflow_message_count)
{
	struct pipe_info info = { .name = "", .kind = PIPE_LINES, .is_best_effort = true };
	struct pipe *pipe = pipe_create(&info, nullptr, nullptr);
	uint8_t bytes[BLOCK_HEADER_SIZE + 1] = { [BLOCK_HEADER_SIZE] = '\n' };
	struct slice block = slice_copy(bytes, sizeof(bytes));
	struct block_header header = { .stored_size = 1,
				       .uncompressed_size = 1,
				       .message_count = 1,
				       .position.messages = UINT64_MAX };
	struct block_reader block_reader;

	block_reader_init(&block_reader, pipe, (struct extent){}, 0);
	block_reader_deliver_block(&block_reader, &block, &header, false);
	assert_int_equal(pipe->state, PIPE_ABORTED);
	assert_int_equal(pipe->queue.chunk_count, 0);
	slice_release(&block);
	pipe_detach_producer(pipe);
	pipe_detach_consumer(pipe);
}

/* The last symbol of a block may be short, so it does not determine the size of the block. */
TEST(blocks_received_last_symbol_first_stay_within_window)
{
	static const uint8_t data[MIN_DATAGRAM_SIZE];
	struct budget memory = { .max_bytes = 2 * MIB };
	struct group_state group_state = { .memory_budget = &memory };
	struct feedback_sender feedback_sender = { .batch.group = &group_state };
	struct symbol last = { .index = MAX_SOURCE_SYMBOLS - 1,
			       .source_count = MAX_SOURCE_SYMBOLS,
			       .data = data,
			       .size = 1 };
	struct symbol first = { .source_count = MAX_SOURCE_SYMBOLS,
				.data = data,
				.size = sizeof(data) };
	struct reorder_buffer reorder_buffer;

	reorder_buffer_init(&reorder_buffer, &feedback_sender, 0, 0);
	for (last.block_id = 0; last.block_id < 1000; last.block_id++)
		reorder_buffer_add_symbol(&reorder_buffer, &last);
	for (first.block_id = 0; first.block_id < 1000; first.block_id++)
		reorder_buffer_add_symbol(&reorder_buffer, &first);
	assert_in_range(memory.used_bytes, MIB,
			memory.max_bytes + block_compute_cost(MAX_SOURCE_SYMBOLS * sizeof(data)));
	reorder_buffer_clear(&reorder_buffer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(block_decodes_from_any_sufficient_symbols_in_any_order, 300),
		cmocka_unit_test(parity_matches_documented_test_vector),
		cmocka_unit_test(cache_evicts_best_effort_then_lru_and_never_pinned_blocks),
		cmocka_unit_test(full_receiver_table_admits_receiver_only_after_eviction),
		cmocka_unit_test(in_flight_repairs_satisfy_later_nacks),
		cmocka_unit_test(symbols_are_retransmitted_when_parity_is_exhausted),
		cmocka_unit_test(reads_are_delayed_only_at_high_rate_with_large_buffer),
		cmocka_unit_test(leading_gap_is_counted_by_initial_receivers),
		cmocka_unit_test(gaps_cannot_overflow_message_count),
		cmocka_unit_test(blocks_received_last_symbol_first_stay_within_window),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
