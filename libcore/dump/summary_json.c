#include "dump/summary.h"

#include "base/json.h"
#include "base/memory.h"
#include "dump/diagnosis.h"

static void set_count(json_t *object, const char *key, uint64_t count)
{
	json_set_member(object, key, json_from_count(count));
}

static void set_text(json_t *object, const char *key, const char *text)
{
	json_set_member(object, key, text ? json_from_text(text) : json_null());
}

/* Takes ownership of `diagnosis`. */
static void set_wait_stats(json_t *object, const struct wait_stats *wait_stats, char *diagnosis)
{
	json_t *seconds = json_create_object();

	for (enum wait_cause cause = 0; cause < WAIT_NONE; cause++)
		json_set_member(seconds, wait_cause_get_name(cause),
				json_from_duration(wait_stats->duration_ns[cause]));
	json_set_member(object, "waits", seconds);
	set_text(object, "diagnosis", diagnosis);
	free(diagnosis);
}

static void set_host_label(json_t *object, const struct host_label *label)
{
	set_text(object, "node", label->node_name);
	set_text(object, "address", label->address);
}

static json_t *encode_host(const struct host_label *label)
{
	json_t *object = json_create_object();

	set_host_label(object, label);
	return object;
}

static json_t *encode_pipe(const struct flow *flow)
{
	json_t *object = json_create_object();

	set_text(object, "name", flow->name);
	set_count(object, "bytes", flow_get_byte_count(flow));
	set_text(object, "result", flow_get_result_name(flow));
	set_text(object, "reason", flow_get_failure_reason(flow));
	json_set_member(object, "status",
			flow->exit_status == STATUS_NONE ? json_null()
							 : json_integer(flow->exit_status));
	set_count(object, "pipe", flow->pipe_number);
	set_text(object, "uuid", flow->has_info ? id_format(&flow->uuid).text : nullptr);
	set_text(object, "kind", flow->has_info ? pipe_kind_to_string(flow->kind) : nullptr);
	json_set_member(object, "back", json_boolean(flow->is_reverse));
	json_set_member(object, "from", encode_host(flow->key.sender));
	json_set_member(object, "to", encode_host(flow->receiver));
	set_count(object, "first_byte", flow->start_offset);
	set_count(object, "missing", flow_get_missing_bytes(flow));
	if (flow->has_skipped)
		set_count(object, "skipped", flow->skipped_bytes);
	if (flow->hole_bytes > 0)
		set_count(object, "hole_bytes", flow->hole_bytes);
	set_count(object, "messages", flow->position.messages);
	set_count(object, "confirmed", flow->confirmed_count);
	set_count(object, "repairs", flow->repair_count);
	json_set_member(object, "seconds", json_from_duration(flow_get_duration_ns(flow)));
	set_count(object, "rate", flow_get_rate(flow));
	set_text(object, "waited_most_for",
		 wait_cause_get_name(wait_stats_find_longest(&flow->wait_stats, nullptr)));
	set_text(object, "waiting_for", wait_cause_get_name(flow->wait_cause));
	set_wait_stats(object, &flow->wait_stats, diagnosis_describe_flow(flow));
	return object;
}

static json_t *encode_link(const struct tracked_link *link)
{
	json_t *object = json_create_object();

	json_set_member(object, "keyed", json_boolean(link->is_keyed));
	json_set_member(object, "one_way", json_boolean(link->is_one_way));
	set_count(object, "connections", link->connection_count + link->subflow_count);
	set_count(object, "frames", link->frame_count);
	set_text(object, "refusal", link->refusal_reason);
	for (size_t i = 0; i < 2; i++) {
		const struct tracked_side *side = &link->sides[i ^ link->initiator_index];
		json_t *side_object = json_append_object(object, "ends");

		set_host_label(side_object, &side->label);
		set_count(side_object, "bytes", side->sent_bytes);
		set_count(side_object, "repeats", side->retransmit_count);
		set_wait_stats(side_object, &side->wait_stats, diagnosis_describe_side(side));
	}
	return object;
}

static json_t *encode_group(const struct tracked_group *group)
{
	json_t *object = json_create_object();
	const struct tracked_receiver *receiver;

	set_text(object, "address", group->destination.address);
	json_set_member(object, "sender", encode_host(&group->sender));
	json_set_member(object, "keyed", json_boolean(group->is_keyed));
	set_count(object, "datagrams", group->datagram_count);
	set_count(object, "parity", group->parity_count);
	set_count(object, "resent", group->retransmit_count);
	set_count(object, "missing", tracked_group_count_missing(group));
	json_set_member(object, "receivers", json_array());
	TAILQ_FOREACH (receiver, &group->receivers, entry) {
		if (!receiver->has_counts)
			continue;
		json_t *receiver_object = json_append_object(object, "receivers");

		set_host_label(receiver_object, &receiver->label);
		set_count(receiver_object, "datagrams", receiver->expected_count);
		set_count(receiver_object, "lost", tracked_receiver_count_lost(receiver));
		set_count(receiver_object, "requests", receiver->nack_count);
		set_count(receiver_object, "repairs", receiver->repair_count);
	}
	return object;
}

static json_t *encode_totals(const struct analysis *analysis)
{
	const struct analysis_counts *counts = &analysis->counts;
	json_t *object = json_create_object();

	set_count(object, "packets", counts->packets);
	set_count(object, "tcp_segments", counts->tcp_segments);
	set_count(object, "udp_datagrams", counts->udp_datagrams);
	set_count(object, "frames", counts->frames);
	json_set_member(object, "seconds",
			json_from_duration(analysis->now_ns - analysis->start_ns));
	set_count(object, "tcp_connections", counts->tcp_connections);
	set_count(object, "tcp_repeats", counts->tcp_retransmits);
	set_count(object, "tcp_holes", counts->tcp_holes);
	set_count(object, "cut_packets", counts->truncated_packets);
	set_count(object, "invalid_packets", counts->invalid_packets);
	set_count(object, "abandoned_packets", counts->incomplete_packets);
	set_count(object, "undecodable_packets", counts->undecodable_packets);
	set_count(object, "cut_frames", counts->truncated_frames);
	set_count(object, "damaged_frames", counts->corrupt_frames);
	set_count(object, "sealed_frames", counts->undecrypted_datagrams);
	set_count(object, "forgotten_pipes", counts->evicted_pipes);
	return object;
}

/* The arrays are written item by item, since the whole tree would exceed the memory limit. */
void summary_print_json(const struct dissector *dissector, FILE *out)
{
	const struct flow *flow;
	const struct tracked_group *group;
	const struct tracked_link *link;

	fputs("{", out);
	json_write_value(encode_totals(&dissector->analysis), JSON_EMBED, "", out);
	fputs(",\"links\":[", out);
	TAILQ_FOREACH (link, &dissector->link_tracker.links, entry)
		json_write_value(encode_link(link), 0, TAILQ_NEXT(link, entry) ? "," : "", out);
	fputs("],\"groups\":[", out);
	TAILQ_FOREACH (group, &dissector->group_tracker.groups, list_entry)
		json_write_value(encode_group(group), 0, TAILQ_NEXT(group, list_entry) ? "," : "",
				 out);
	fputs("],\"pipes\":[", out);
	TAILQ_FOREACH (flow, &dissector->analysis.flows, list_entry)
		json_write_value(encode_pipe(flow), 0, TAILQ_NEXT(flow, list_entry) ? "," : "",
				 out);
	fputs("]}\n", out);
}
