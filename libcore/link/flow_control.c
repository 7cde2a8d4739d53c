#include "link/flow_control.h"

#include <stdckdint.h>

#include "base/memory.h"

void flow_control_set_message_window(struct flow_control *flow, enum pipe_kind kind,
				     uint32_t window_messages)
{
	flow->window_messages = kind == PIPE_BYTES ? 0 : window_messages;
}

void flow_control_apply_credit(struct flow_control *flow, const struct credit *credit,
			       uint64_t consumed_bytes)
{
	if (credit->serial == flow->serial &&
	    (credit->byte_limit > flow->byte_limit || flow->byte_limit == UINT64_MAX))
		flow->byte_limit = credit->byte_limit;
	flow->consumed = (struct extent){ consumed_bytes, credit->consumed_message_count };
}

void flow_control_return_credit(struct flow_control *flow, uint64_t offset, uint32_t initial_window)
{
	uint64_t limit;

	if (!ckd_add(&limit, offset, initial_window))
		flow->byte_limit = MIN(flow->byte_limit, limit);
}

void flow_control_apply_hole(struct flow_control *flow, uint64_t size)
{
	if (ckd_add(&flow->byte_limit, flow->byte_limit, size - CHUNK_HOLE_COST))
		flow->byte_limit = UINT64_MAX;
}

struct extent flow_control_get_credit(const struct flow_control *flow, struct extent position)
{
	uint64_t message_limit;

	if (flow->window_messages == 0 ||
	    ckd_add(&message_limit, flow->consumed.messages, flow->window_messages))
		message_limit = UINT64_MAX;
	return (struct extent){ flow->byte_limit - MIN(position.bytes, flow->byte_limit),
				message_limit - MIN(position.messages, message_limit) };
}

uint64_t flow_control_get_update_offset(const struct flow_control *flow)
{
	uint64_t start = MIN(flow->consumed.bytes, flow->byte_limit);

	return start + (flow->byte_limit - start) / 2;
}
