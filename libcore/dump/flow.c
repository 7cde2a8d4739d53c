#include "dump/flow.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "os/file_metadata.h"

struct label_text host_label_format(const struct host_label *label)
{
	const char *name = label->node_name, *address = label->address ? label->address : "-";
	struct label_text out;

	if (name && label->address)
		snprintf(out.text, sizeof(out.text), "%s (%s)", name, address);
	else
		strlcpy(out.text, name ? name : address, sizeof(out.text));
	return out;
}

void host_label_clear(struct host_label *label)
{
	free(label->address);
	free(label->node_name);
}

struct label_text flow_format_name(const struct flow *flow)
{
	const char *suffix = flow->is_reverse ? " (back)" : "";
	struct label_text out;

	if (flow->name)
		snprintf(out.text, sizeof(out.text), "%s%s", flow->name, suffix);
	else
		snprintf(out.text, sizeof(out.text), "#%" PRIu32 "%s", flow->pipe_number, suffix);
	return out;
}

void flow_set_info(struct flow *flow, const struct pipe_info *info)
{
	text_update_if_nonempty(&flow->name, info->name);
	flow->uuid = info->uuid;
	flow->kind = info->kind;
	flow->file_metadata = file_metadata_get(info);
	flow->is_directory = pipe_info_is_directory(info);
	flow->unsupported_attribute = attribute_list_find_unsupported(&info->attributes);
	flow->is_best_effort = info->is_best_effort;
	flow->has_info = true;
}

void flow_advance_position(struct flow *flow, struct extent position)
{
	if (!flow->has_position)
		flow->start_offset = position.bytes;
	flow->has_position = true;
	flow->position.bytes = MAX(flow->position.bytes, position.bytes);
	flow->position.messages = MAX(flow->position.messages, position.messages);
}

void flow_add_chunk(struct flow *flow, struct extent position, const struct chunk *chunk)
{
	uint64_t captured_bytes = flow->captured_ranges.total_bytes;
	struct extent end = position;

	extent_add_chunk(&end, chunk);
	flow_advance_position(flow, position);
	flow->start_offset = MIN(flow->start_offset, position.bytes);
	range_set_add_range(&flow->captured_ranges,
			    (struct byte_range){ position.bytes, end.bytes }, flow->range_budget);
	/* A repeated chunk adds nothing to the ranges, so it is counted once. */
	if (chunk->type == CHUNK_HOLE && flow->captured_ranges.total_bytes > captured_bytes)
		flow->hole_bytes += flow->captured_ranges.total_bytes - captured_bytes;
	flow_advance_position(flow, end);
}

void flow_mark_ended(struct flow *flow, struct extent size, int exit_status)
{
	flow_advance_position(flow, size);
	flow->has_ended = true;
	flow->exit_status = exit_status;
}

void flow_mark_failed(struct flow *flow, const char *subscriber_name, const char *reason)
{
	if (flow->reason)
		return;
	flow->reason = subscriber_name && subscriber_name[0]
			       ? text_format("%s: %s", subscriber_name, reason)
			       : text_copy(reason);
}

void flow_mark_aborted(struct flow *flow, const char *reason)
{
	flow->is_aborted = true;
	flow_mark_failed(flow, nullptr, reason);
}

void flow_clear_superseded_failure(struct flow *flow)
{
	if (flow->is_aborted || flow->confirmed_count < flow->joined_count)
		return;
	free(flow->reason);
	flow->reason = nullptr;
}

void flow_add_response(struct flow *flow, const struct response *response)
{
	/* A subscriber joins an attempt with the one confirmation that precedes START. */
	flow->joined_count += response_is_join(response) ||
			      (response->kind == RESPONSE_CONFIRM && flow->is_in_join_phase);
	if (response->kind == RESPONSE_REPLACED) {
		flow->joined_count -= flow->joined_count > 0;
		flow->confirmed_count -= flow->confirmed_count > 0 && response->status == 0;
	}
	flow->declined_count += response->kind == RESPONSE_DECLINE;
	flow->confirmed_count += response->kind == RESPONSE_COMPLETE;
	if (response->kind == RESPONSE_COMPLETE)
		flow_mark_ended(flow, (struct extent){ response->byte_count, 0 },
				flow->exit_status);
	if (response->kind == RESPONSE_FAILED)
		flow_mark_failed(flow, response->subscriber.name, response->reason);
}

void flow_add_wait_time(struct flow *flow, enum wait_cause cause, uint64_t now_ns)
{
	if (cause == WAIT_NONE || now_ns <= flow->last_update_ns)
		return;
	flow->wait_stats.duration_ns[cause] += now_ns - flow->last_update_ns;
	flow->last_update_ns = now_ns;
}

void flow_set_wait_cause(struct flow *flow, enum wait_cause cause)
{
	flow->wait_cause = cause;
	if (flow->time_series.budget)
		time_series_add_sample(
			&flow->time_series,
			&(struct time_sample){ flow->last_update_ns, flow_get_byte_count(flow),
					       flow->repair_count, flow->wait_stats });
}

bool flow_has_final_result(const struct flow *flow)
{
	if (flow->is_closed || (flow->reason && flow->joined_count <= 1))
		return true;
	return flow->has_ended &&
	       (!flow->has_reverse_path || flow->confirmed_count >= MAX(flow->joined_count, 1));
}

enum flow_result flow_get_result(const struct flow *flow)
{
	if (flow->reason)
		return FLOW_RESULT_FAILED;
	if (flow->is_closed && flow->declined_count > 0 &&
	    flow->joined_count + flow->confirmed_count == 0)
		return FLOW_RESULT_DECLINED;
	/* A receiver closes a manifest as soon as it has the pipes that it subscribes to. */
	if (flow->is_closed && !flow->has_ended && flow->name &&
	    strcmp(flow->name, MANIFEST_PIPE_NAME) == 0)
		return FLOW_RESULT_DECLINED;
	if (!flow->has_ended)
		return flow->is_closed ? FLOW_RESULT_FAILED : FLOW_RESULT_UNFINISHED;
	if (flow->confirmed_count >= MAX(flow->joined_count, 1))
		return FLOW_RESULT_COMPLETE;
	if (!flow->has_reverse_path && flow->start_offset == 0 && flow_get_missing_bytes(flow) == 0)
		return FLOW_RESULT_COMPLETE;
	return FLOW_RESULT_UNCONFIRMED;
}

const char *flow_get_result_name(const struct flow *flow)
{
	static const char *const names[] = {
		[FLOW_RESULT_UNFINISHED] = "unfinished", [FLOW_RESULT_UNCONFIRMED] = "unconfirmed",
		[FLOW_RESULT_COMPLETE] = "complete",     [FLOW_RESULT_FAILED] = "failed",
		[FLOW_RESULT_DECLINED] = "declined",
	};

	return names[flow_get_result(flow)];
}

const char *flow_get_failure_reason(const struct flow *flow)
{
	if (flow_get_result(flow) != FLOW_RESULT_FAILED)
		return nullptr;
	return flow->reason ? flow->reason : "the pipe was closed before end of data";
}

uint64_t flow_get_byte_count(const struct flow *flow)
{
	return flow->position.bytes - flow->start_offset;
}

uint64_t flow_get_missing_bytes(const struct flow *flow)
{
	uint64_t byte_count = flow_get_byte_count(flow);

	return byte_count - MIN(flow->captured_ranges.total_bytes, byte_count);
}

uint64_t flow_get_duration_ns(const struct flow *flow)
{
	return flow->last_update_ns - flow->start_ns;
}

uint64_t flow_get_rate(const struct flow *flow)
{
	uint64_t duration_ns = flow_get_duration_ns(flow);

	if (duration_ns == 0)
		return 0;
	return (uint64_t)MIN((double)flow_get_byte_count(flow) * SECOND / (double)duration_ns,
			     0x1p62);
}

void flow_clear(struct flow *flow)
{
	if (flow->clear_private)
		flow->clear_private(flow);
	time_series_clear(&flow->time_series);
	range_set_clear(&flow->captured_ranges, flow->range_budget);
	free(flow->name);
	free(flow->reason);
}
