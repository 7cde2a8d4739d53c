#include "dump/analysis.h"

#include "base/memory.h"
#include "base/tree.h"
#include "dump/extractor.h"

constexpr uint64_t MAX_TIME_SERIES_BYTES = 8 << 20;
constexpr uint64_t MAX_RANGE_SET_BYTES = 4 << 20;

static int compare_flow_keys(const void *first, const void *second)
{
	const struct flow_key *a = first, *b = second;

	return a->sender == b->sender ? COMPARE(a->pipe_id, b->pipe_id)
				      : COMPARE((uintptr_t)a->sender, (uintptr_t)b->sender);
}

static void destroy_flow(void *item)
{
	struct flow *flow = item;
	struct analysis *analysis = CONTAINER_OF(flow->entry.map, struct analysis, flow_map);

	if (analysis->config.extractor)
		extractor_detach_flow(analysis->config.extractor, flow);
	TAILQ_REMOVE(&analysis->flows, flow, list_entry);
	flow_clear(flow);
	free(flow);
}

void analysis_init(struct analysis *analysis, const struct dissector_config *config)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct flow, key), compare_flow_keys,
						  destroy_flow, MAX_TRACKED_FLOWS };

	*analysis = (struct analysis){ .config = *config,
				       .sample_budget.max_bytes = MAX_TIME_SERIES_BYTES,
				       .range_budget.max_bytes = MAX_RANGE_SET_BYTES };
	lru_map_init(&analysis->flow_map, &type);
	TAILQ_INIT(&analysis->flows);
}

void analysis_set_time(struct analysis *analysis, uint64_t time_ns)
{
	if (analysis->counts.packets == 0)
		analysis->start_ns = time_ns;
	analysis->packet_ns = time_ns;
	analysis->now_ns = MAX(analysis->now_ns, time_ns);
}

bool analysis_is_at_frame_limit(const struct analysis *analysis)
{
	uint64_t limit = analysis->config.max_frame_count;

	return limit > 0 && analysis->counts.frames >= limit;
}

struct printer *analysis_begin_line(struct analysis *analysis, const char *source,
				    const char *destination, const char *type)
{
	struct printer *printer = analysis->config.printer;

	if (printer)
		printer_begin_line(printer, analysis->packet_ns, source, destination, type);
	return printer;
}

void analysis_add_flow(struct analysis *analysis, struct flow *flow)
{
	analysis->counts.evicted_pipes += analysis->flow_map.count == MAX_TRACKED_FLOWS;
	lru_map_insert(&analysis->flow_map, &flow->entry);
	flow->range_budget = &analysis->range_budget;
	flow->exit_status = STATUS_NONE;
	flow->start_ns = flow->last_update_ns = analysis->now_ns;
	flow->time_series.budget =
		analysis->config.has_time_series ? &analysis->sample_budget : nullptr;
	TAILQ_INSERT_TAIL(&analysis->flows, flow, list_entry);
}

struct flow *analysis_get_next_flow(const struct analysis *analysis,
				    const struct host_label *sender, struct flow *previous)
{
	struct flow_key first_key = { sender, 0 };
	struct flow *flow = previous ? lru_map_get_next(&previous->entry)
				     : lru_map_find_lower_bound(&analysis->flow_map, &first_key);

	return flow && flow->key.sender == sender ? flow : nullptr;
}

void analysis_remove_flows(struct analysis *analysis, const struct host_label *sender)
{
	for (struct flow *flow; (flow = analysis_get_next_flow(analysis, sender, nullptr));)
		lru_map_evict(&flow->entry);
}

void analysis_add_chunk(struct analysis *analysis, struct flow *flow, struct extent position,
			const struct chunk *chunk)
{
	flow_add_chunk(flow, position, chunk);
	if (analysis->config.extractor)
		extractor_write_chunk(analysis->config.extractor, flow, position, chunk);
}

void analysis_end_flow(struct analysis *analysis, struct flow *flow, struct extent size,
		       int exit_status)
{
	flow_mark_ended(flow, size, exit_status);
	if (analysis->config.extractor)
		extractor_end_flow(analysis->config.extractor, flow, size.bytes);
}
