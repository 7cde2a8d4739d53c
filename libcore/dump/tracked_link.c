#include "dump/tracked_link.h"

#include <stdckdint.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

/* An acknowledgement that takes longer than this is not explained by the round-trip time. */
constexpr uint64_t ACK_TIMEOUT_NS = 500 * MILLISECOND;

void tracked_side_mark_seen(struct tracked_side *side)
{
	side->is_seen = true;
	side->last_seen_ns = side->link->analysis->now_ns;
}

struct tracked_side *tracked_side_get_peer(const struct tracked_side *side)
{
	return &side->link->sides[side == &side->link->sides[0]];
}

bool tracked_link_has_flows(const struct tracked_link *link)
{
	return analysis_get_next_flow(link->analysis, &link->sides[0].label, nullptr) ||
	       analysis_get_next_flow(link->analysis, &link->sides[1].label, nullptr);
}

bool tracked_link_is_closed(const struct tracked_link *link)
{
	bool can_resume = link->is_resumable || !link->has_hello;

	if (link->is_one_way && (link->sides[0].has_sent_bye || link->sides[1].has_sent_bye))
		return true;
	return link->refusal_reason ||
	       (link->sides[0].has_sent_bye && link->sides[1].has_sent_bye) ||
	       (link->is_disconnected && (!can_resume || link->analysis->is_raw));
}

enum wait_cause tracked_side_get_wait_cause(const struct tracked_side *side)
{
	const struct tracked_link *link = side->link;
	uint64_t now_ns = link->analysis->now_ns;

	if (tracked_link_is_closed(link))
		return WAIT_NONE;
	if (link->is_disconnected)
		return WAIT_RESUME;
	if (side->tcp.has_zero_window)
		return WAIT_PEER;
	if ((side->is_awaiting_ack || side->is_awaiting_reply) &&
	    tracked_side_get_peer(side)->is_seen && !side->tcp.has_unacked_data &&
	    now_ns - side->request_ns > ACK_TIMEOUT_NS)
		return WAIT_PEER;
	if (side->tcp.has_unacked_data && now_ns - side->tcp.last_ack_ns > ACK_TIMEOUT_NS)
		return WAIT_NETWORK;
	return side->tcp.is_inside_frame ? WAIT_NETWORK : WAIT_NONE;
}

void tracked_link_advance_time(struct tracked_link *link)
{
	uint64_t now_ns = link->analysis->now_ns;

	if (now_ns == link->last_update_ns || tracked_link_is_closed(link))
		return;
	for (size_t i = 0; i < 2; i++) {
		enum wait_cause cause = tracked_side_get_wait_cause(&link->sides[i]);

		if (cause != WAIT_NONE)
			link->sides[i].wait_stats.duration_ns[cause] +=
				now_ns - link->last_update_ns;
	}
	link->last_update_ns = now_ns;
}

bool sequence_is_before(uint32_t sequence, uint32_t other)
{
	return (int32_t)(sequence - other) < 0;
}

uint64_t tracked_link_get_rtt_ns(const struct tracked_link *link)
{
	return link->sides[0].min_probe_duration_ns + link->sides[1].min_probe_duration_ns;
}

static void end_probe(struct tracked_side *side, uint32_t acked_count)
{
	uint64_t duration_ns = MAX(side->link->analysis->now_ns - side->probe_ns, 1);

	if (!side->has_probe || sequence_is_before(acked_count, side->probe_sequence))
		return;
	side->has_probe = false;
	if (side->min_probe_duration_ns == 0 || duration_ns < side->min_probe_duration_ns)
		side->min_probe_duration_ns = duration_ns;
}

static void track_sequence(struct tracked_side *side, struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;
	struct tracked_side *peer = tracked_side_get_peer(side);
	bool is_sequenced = frame_is_sequenced(header->type);

	if (!side->is_awaiting_ack && !side->is_awaiting_reply)
		side->request_ns = side->link->last_update_ns;
	side->is_awaiting_reply |= header->type == FRAME_WANT;
	peer->is_awaiting_reply = false;
	peer->request_ns = side->link->last_update_ns;
	if (header->flags & FRAME_ACK_NOW) {
		side->is_awaiting_ack = true;
		side->expected_ack = header->sequence + is_sequenced;
	}
	if ((header->flags & FRAME_ACK_NOW) && is_sequenced && !side->has_probe) {
		side->has_probe = true;
		side->probe_sequence = side->expected_ack;
		side->probe_ns = side->link->analysis->now_ns;
	}
	if (!is_sequenced)
		return;
	parsed->is_retransmit =
		side->has_sequence && sequence_is_before(header->sequence, side->next_sequence);
	side->retransmit_count += parsed->is_retransmit;
	if (parsed->is_retransmit || parsed->status != FRAME_STATUS_VALID)
		return;
	side->has_sequence = true;
	side->next_sequence = header->sequence + 1;
}

static void handle_bye(struct tracked_side *side, uint64_t pipe_count)
{
	uint64_t *total = &side->link->analysis->counts.uncaptured_pipes;

	if (side->is_seen_from_start && !side->has_sent_bye && pipe_count > side->seen_pipe_count &&
	    ckd_add(total, *total, pipe_count - side->seen_pipe_count))
		*total = UINT64_MAX;
	side->has_sent_bye = true;
}

void tracked_side_apply_frame(struct tracked_side *side, struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;
	struct tracked_side *peer = tracked_side_get_peer(side);
	struct tracked_link *link = side->link;

	link->frame_count++;
	track_sequence(side, parsed);
	if (parsed->status != FRAME_STATUS_VALID)
		return;
	switch (header->type) {
	case FRAME_PREFACE:
		link->is_one_way |= !parsed->preface.is_two_way;
		link->is_keyed |= parsed->preface.is_keyed;
		link->is_resumable |=
			!id_is_nil(&parsed->preface.resume_link_id) && !parsed->preface.is_subflow;
		break;
	case FRAME_ENCRYPTED:
		link->is_one_way = link->is_keyed = link->is_opaque = true;
		side->has_sent_bye |= parsed_frame_is_end_of_link(parsed);
		break;
	case FRAME_HELLO:
		text_update_if_nonempty(&side->label.node_name, parsed->hello.node.name);
		side->window_bytes = parsed->hello.window_bytes;
		side->window_messages = parsed->hello.window_messages;
		side->is_seen_from_start |=
			parsed->hello.generation <= 1 && link->subflow_count == 0;
		link->has_hello = true;
		link->is_resumable |= parsed->hello.resume_timeout_ns > 0;
		link->is_parallel |= parsed->hello.reorder_bytes > 0;
		break;
	case FRAME_ACK:
		peer->is_awaiting_ack &=
			sequence_is_before((uint32_t)header->offset, peer->expected_ack);
		end_probe(peer, (uint32_t)header->offset);
		break;
	case FRAME_REFUSE:
		text_update_if_nonempty(&link->refusal_reason, parsed->strings.reason);
		break;
	case FRAME_BYE:
		handle_bye(side, header->offset);
		break;
	default:
		break;
	}
}
