#include "group/repair.h"

#include "base/memory.h"

/* Returns the repairs that are pending, or in flight to a receiver that is at `acked_end`. */
static struct repair_burst get_outstanding_repairs(const struct repair_state *repair,
						   uint64_t acked_end)
{
	struct repair_burst outstanding = { .retransmits = repair->pending_retransmits,
					    .parity_count = repair->pending_parity_count };

	for (size_t i = 0; i < REPAIR_HISTORY_SIZE; i++) {
		const struct repair_burst *burst = &repair->bursts[i];

		if (burst->sequence_end <= acked_end)
			continue;
		outstanding.parity_count +=
			(unsigned)MIN(burst->parity_count, burst->sequence_end - acked_end);
		outstanding.retransmits =
			symbol_bitmap_or(outstanding.retransmits, burst->retransmits);
	}
	return outstanding;
}

void repair_handle_nack(struct repair_state *repair, const struct request_record *nack,
			unsigned source_count, uint64_t acked_end, bool is_shared)
{
	struct repair_burst outstanding = get_outstanding_repairs(repair, acked_end);
	struct symbol_bitmap missing =
		symbol_bitmap_and(nack->missing, symbol_bitmap_make_prefix(source_count));
	unsigned needed_count = MIN(nack->needed_count, symbol_bitmap_count_bits(missing));
	unsigned covered_count =
		outstanding.parity_count +
		symbol_bitmap_count_bits(symbol_bitmap_and(missing, outstanding.retransmits));

	if (needed_count <= covered_count)
		return;
	unsigned deficit_count = needed_count - covered_count;
	unsigned unused_parity_count = MAX_ENCODING_SYMBOLS - source_count -
				       repair->sent_parity_count - repair->pending_parity_count;

	/* Decoding time grows with the number of erasures, so heavy loss is retransmitted. */
	if (is_shared && needed_count <= source_count / 2 && deficit_count <= unused_parity_count) {
		repair->pending_parity_count += deficit_count;
		return;
	}
	missing = symbol_bitmap_and_not(missing, outstanding.retransmits);
	for (; deficit_count > 0; deficit_count--)
		symbol_bitmap_set_bit(&repair->pending_retransmits,
				      symbol_bitmap_pop_lowest(&missing));
}

bool repair_is_pending(const struct repair_state *repair)
{
	return repair->pending_parity_count > 0 ||
	       symbol_bitmap_count_bits(repair->pending_retransmits) > 0;
}

struct repair_burst repair_pop_burst(struct repair_state *repair, unsigned max_symbols,
				     uint64_t sequence)
{
	unsigned parity_count = MIN(repair->pending_parity_count, max_symbols);
	unsigned retransmit_count = MIN(symbol_bitmap_count_bits(repair->pending_retransmits),
					max_symbols - parity_count);
	struct repair_burst burst = { .sequence_end = sequence + parity_count + retransmit_count,
				      .parity_count = parity_count };

	for (unsigned i = 0; i < retransmit_count; i++)
		symbol_bitmap_set_bit(&burst.retransmits,
				      symbol_bitmap_pop_lowest(&repair->pending_retransmits));
	repair->pending_parity_count -= parity_count;
	repair->sent_parity_count += parity_count;
	repair->bursts[repair->next_burst++ % REPAIR_HISTORY_SIZE] = burst;
	return burst;
}
