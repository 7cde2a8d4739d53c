#include "dump/tcp_reassembly.h"

#include <string.h>

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

constexpr uint64_t REORDER_TIMEOUT_NS = 200 * MILLISECOND;

struct queued_segment {
	RB_ENTRY(queued_segment) entry;
	uint64_t offset;
	struct captured_bytes bytes;
	uint8_t data[];
};

static int compare_segments(const struct queued_segment *a, const struct queued_segment *b)
{
	if (a->offset != b->offset)
		return COMPARE(a->offset, b->offset);
	return COMPARE(b->bytes.size, a->bytes.size); /* the longest first */
}

TREE_GENERATE(out_of_order_tree, queued_segment, entry, compare_segments)

void tcp_reassembly_set_first_sequence(struct tcp_reassembly *reassembly, uint32_t sequence)
{
	if (!reassembly->has_first_sequence)
		reassembly->first_sequence = sequence;
	reassembly->has_first_sequence = true;
}

/* Returns the offset for `sequence` that is nearest to `next_offset`; negative before the start. */
static int64_t unwrap_sequence(const struct tcp_reassembly *reassembly, uint32_t sequence)
{
	uint32_t next_sequence = reassembly->first_sequence + (uint32_t)reassembly->next_offset;

	return (int64_t)reassembly->next_offset + (int32_t)(sequence - next_sequence);
}

/* Delivers the part of `bytes` from `next_offset` on. `offset` must not exceed `next_offset`. */
static void deliver_new_bytes(struct tcp_reassembly *reassembly, int64_t offset,
			      struct captured_bytes bytes)
{
	size_t duplicate_size = (size_t)((int64_t)reassembly->next_offset - offset);

	if (duplicate_size >= captured_bytes_get_length(&bytes))
		return;
	bytes = captured_bytes_skip_prefix(bytes, duplicate_size);
	reassembly->next_offset += captured_bytes_get_length(&bytes);
	reassembly->deliver_bytes(reassembly, bytes);
}

static size_t get_segment_size(const struct captured_bytes *bytes)
{
	return sizeof(struct queued_segment) + bytes->size;
}

static void deliver_queued_segments(struct tcp_reassembly *reassembly)
{
	struct queued_segment *segment;

	while ((segment = RB_MIN(out_of_order_tree, &reassembly->out_of_order)) &&
	       segment->offset <= reassembly->next_offset) {
		RB_REMOVE(out_of_order_tree, &reassembly->out_of_order, segment);
		budget_charge(reassembly->budget, &reassembly->charged_bytes,
			      reassembly->charged_bytes - get_segment_size(&segment->bytes));
		deliver_new_bytes(reassembly, (int64_t)segment->offset, segment->bytes);
		reassembly->hole_deadline_ns = 0;
		free(segment);
	}
}

static void skip_hole(struct tcp_reassembly *reassembly)
{
	uint64_t end = RB_MIN(out_of_order_tree, &reassembly->out_of_order)->offset;
	struct captured_bytes hole = { .missing_size = end - reassembly->next_offset };

	reassembly->hole_count++;
	deliver_new_bytes(reassembly, (int64_t)reassembly->next_offset, hole);
	deliver_queued_segments(reassembly);
}

static void queue_segment(struct tcp_reassembly *reassembly, uint64_t offset,
			  struct captured_bytes bytes)
{
	struct queued_segment *segment = memory_reallocate(nullptr, 1, get_segment_size(&bytes));

	segment->offset = offset;
	segment->bytes = (struct captured_bytes){ segment->data, bytes.size, bytes.missing_size };
	memcpy(segment->data, bytes.data, bytes.size);
	if (RB_INSERT(out_of_order_tree, &reassembly->out_of_order, segment)) {
		reassembly->retransmit_count++;
		free(segment);
		return;
	}
	budget_charge(reassembly->budget, &reassembly->charged_bytes,
		      reassembly->charged_bytes + get_segment_size(&bytes));
	while (reassembly->charged_bytes >
	       budget_get_fair_share(reassembly->budget, reassembly->charged_bytes))
		skip_hole(reassembly);
}

void tcp_reassembly_add_segment(struct tcp_reassembly *reassembly, uint32_t sequence,
				struct captured_bytes bytes)
{
	tcp_reassembly_set_first_sequence(reassembly, sequence);

	int64_t offset = unwrap_sequence(reassembly, sequence);
	int64_t end = offset + (int64_t)captured_bytes_get_length(&bytes);

	if (end == offset)
		return;
	if (end <= (int64_t)reassembly->next_offset) {
		/* A segment of one duplicate byte is a keep-alive. */
		reassembly->retransmit_count += end - offset > 1;
		return;
	}
	reassembly->max_offset = MAX(reassembly->max_offset, (uint64_t)end);
	if (offset > (int64_t)reassembly->next_offset) {
		queue_segment(reassembly, (uint64_t)offset, bytes);
		return;
	}
	deliver_new_bytes(reassembly, offset, bytes);
	deliver_queued_segments(reassembly);
}

void tcp_reassembly_handle_ack(struct tcp_reassembly *reassembly, uint32_t sequence,
			       uint64_t now_ns)
{
	int64_t offset = unwrap_sequence(reassembly, sequence);

	if (!reassembly->has_first_sequence)
		return;
	if (offset > (int64_t)reassembly->acked_offset)
		reassembly->acked_offset = (uint64_t)offset;
	if (RB_EMPTY(&reassembly->out_of_order) ||
	    reassembly->acked_offset <= reassembly->next_offset)
		return;
	if (reassembly->hole_deadline_ns == 0)
		reassembly->hole_deadline_ns = compute_deadline(now_ns, REORDER_TIMEOUT_NS);
	if (now_ns >= reassembly->hole_deadline_ns)
		skip_hole(reassembly);
}

void tcp_reassembly_flush_segments(struct tcp_reassembly *reassembly)
{
	while (!RB_EMPTY(&reassembly->out_of_order))
		skip_hole(reassembly);
}
