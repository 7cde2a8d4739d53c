/* Repair planning for one block: aggregates NACKs, and selects parity or retransmission. */
#pragma once

#include "group/record.h"

constexpr size_t REPAIR_HISTORY_SIZE = 8;

/* Repairs that were sent with consecutive sequence numbers. */
struct repair_burst {
	uint64_t sequence_end; /* one past the sequence number of the last */
	struct symbol_bitmap retransmits;
	unsigned parity_count;
};

/* Start with all zeroes. */
struct repair_state {
	struct symbol_bitmap pending_retransmits;
	unsigned pending_parity_count;
	unsigned sent_parity_count; /* the next parity index is `source_count` plus this */
	struct repair_burst bursts[REPAIR_HISTORY_SIZE];
	unsigned next_burst;
};

/*
 * Schedules repairs for `nack`, from a receiver that has acknowledged the sequence numbers below
 * `acked_end`. Repairs that are pending or still in flight to it are subtracted, so duplicate and
 * premature NACKs cause no further traffic. Parity is used only if the block `is_shared` by several
 * receivers.
 */
void repair_handle_nack(struct repair_state *repair, const struct request_record *nack,
			unsigned source_count, uint64_t acked_end, bool is_shared);

bool repair_is_pending(const struct repair_state *repair);

/* Removes up to `max_symbols` pending repairs, which the caller sends from `sequence` on. */
struct repair_burst repair_pop_burst(struct repair_state *repair, unsigned max_symbols,
				     uint64_t sequence);
