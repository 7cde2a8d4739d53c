#include "dump/link_tracker.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/tree.h"
#include "dump/link_flow.h"

constexpr uint64_t MAX_EARLY_FRAME_BYTES = 128 << 20;

static int compare_ids(const struct tracked_link *a, const struct tracked_link *b)
{
	return id_compare(&a->id, &b->id);
}

TREE_GENERATE(tracked_link_tree, tracked_link, tree_entry, compare_ids)

void link_tracker_init(struct link_tracker *tracker, struct analysis *analysis)
{
	*tracker = (struct link_tracker){ .analysis = analysis };
	TAILQ_INIT(&tracker->links);
}

static const char *apply_frame(struct tracked_side *side, struct parsed_frame *parsed)
{
	bool was_closed = tracked_link_is_closed(side->link);

	tracked_side_apply_frame(side, parsed);
	if (!was_closed && tracked_link_is_closed(side->link))
		link_flow_update_all(side->link);
	return link_flow_handle_frame(side, parsed);
}

static void apply_first_early_frame(struct link_tracker *tracker, struct tracked_side *side)
{
	struct parsed_frame parsed;

	tracker->early_frame_bytes -= side->early_frames.size_bytes;
	parsed.frame = frame_reorder_pop(&side->early_frames);
	parsed.status = FRAME_STATUS_VALID;
	tracker->early_frame_bytes += side->early_frames.size_bytes;
	parsed_frame_decode(&parsed, &(struct stream_decryptor){}, tracker->analysis);
	apply_frame(side, &parsed);
	parsed_frame_clear(&parsed);
}

/* Applies those up to number `last_sequence`, and then those that follow without a gap. */
static void apply_early_frames(struct link_tracker *tracker, struct tracked_side *side,
			       uint32_t last_sequence)
{
	const struct frame_header *first;

	while ((first = frame_reorder_peek(&side->early_frames)) &&
	       (!sequence_is_before(last_sequence, first->sequence) ||
		!sequence_is_before(side->next_sequence, first->sequence)))
		apply_first_early_frame(tracker, side);
}

static void apply_all_early_frames(struct link_tracker *tracker, struct tracked_side *side)
{
	while (frame_reorder_peek(&side->early_frames))
		apply_first_early_frame(tracker, side);
}

static void destroy_link(struct link_tracker *tracker, struct tracked_link *link)
{
	for (size_t i = 0; i < 2; i++) {
		tracker->early_frame_bytes -= link->sides[i].early_frames.size_bytes;
		frame_reorder_clear(&link->sides[i].early_frames);
		analysis_remove_flows(tracker->analysis, &link->sides[i].label);
		host_label_clear(&link->sides[i].label);
	}
	if (!id_is_nil(&link->id))
		RB_REMOVE(tracked_link_tree, &tracker->by_id, link);
	TAILQ_REMOVE(&tracker->links, link, entry);
	tracker->link_count--;
	free(link->refusal_reason);
	free(link);
}

void link_tracker_end_capture(struct link_tracker *tracker)
{
	struct tracked_link *link;

	TAILQ_FOREACH (link, &tracker->links, entry) {
		tracked_link_advance_time(link);
		apply_all_early_frames(tracker, &link->sides[0]);
		apply_all_early_frames(tracker, &link->sides[1]);
		link_flow_update_all(link);
	}
}

void link_tracker_clear(struct link_tracker *tracker)
{
	struct tracked_link *link, *next;

	TAILQ_FOREACH_SAFE (link, &tracker->links, entry, next)
		destroy_link(tracker, link);
}

static void evict_unused_link(struct link_tracker *tracker)
{
	struct tracked_link *link = TAILQ_FIRST(&tracker->links);

	while (link && link->reference_count > 0)
		link = TAILQ_NEXT(link, entry);
	if (link)
		destroy_link(tracker, link);
}

struct tracked_link *link_tracker_create_link(struct link_tracker *tracker)
{
	struct tracked_link *link = NEW(struct tracked_link);

	if (tracker->link_count >= MAX_TRACKED_LINKS)
		evict_unused_link(tracker);
	link->analysis = tracker->analysis;
	link->sides[0].link = link->sides[1].link = link;
	link->start_ns = link->last_update_ns = tracker->analysis->now_ns;
	link->connection_count = link->reference_count = 1;
	TAILQ_INSERT_TAIL(&tracker->links, link, entry);
	tracker->link_count++;
	return link;
}

/* Adds `new_link`, which has only the handshake of a connection, to the `link` that it resumes. */
static void merge_resumed_link(struct tracked_link *link, const struct tracked_link *new_link)
{
	link->is_disconnected = true;
	tracked_link_advance_time(link);
	for (size_t i = 0; i < 2; i++) {
		struct tracked_side *side = &link->sides[i ^ link->initiator_index];
		const struct tracked_side *new_side =
			&new_link->sides[i ^ new_link->initiator_index];

		text_update_if_nonempty(&side->label.address, new_side->label.address);
		side->sent_bytes += new_side->sent_bytes;
		side->tcp = (struct tcp_send_state){};
		side->is_awaiting_ack = side->is_awaiting_reply = false;
	}
	link->frame_count += new_link->frame_count;
	link->connection_count++;
	link->reference_count++;
	link->is_disconnected = false;
}

/* The same, for a connection that is added to `link`. */
static void merge_subflow(struct tracked_link *link, const struct tracked_link *new_link)
{
	for (size_t i = 0; i < 2; i++)
		link->sides[i ^ link->initiator_index].sent_bytes +=
			new_link->sides[i ^ new_link->initiator_index].sent_bytes;
	link->frame_count += new_link->frame_count;
	link->subflow_count++;
	link->reference_count++;
}

struct tracked_side *link_tracker_resolve_side(struct link_tracker *tracker,
					       struct tracked_side *side,
					       const struct parsed_frame *parsed)
{
	struct tracked_link *link = side->link;
	size_t index = (size_t)(side - link->sides);
	bool is_preface = parsed_frame_has_type(parsed, FRAME_PREFACE);

	if (!(is_preface || parsed_frame_has_type(parsed, FRAME_HELLO)) || !id_is_nil(&link->id) ||
	    tracked_link_has_flows(link) || link->reference_count > 1)
		return side;
	if (is_preface) {
		link->initiator_index = parsed->preface.is_initiator ? index : !index;
		link->id = parsed->preface.resume_link_id;
	} else if (parsed->hello.resume_timeout_ns > 0 || parsed->hello.reorder_bytes > 0) {
		link->id = parsed->hello.link_id;
	}
	if (id_is_nil(&link->id))
		return side;

	struct tracked_link *existing = RB_INSERT(tracked_link_tree, &tracker->by_id, link);
	bool is_subflow = is_preface && parsed->preface.is_subflow;

	if (!existing) {
		link->subflow_count += is_subflow;
		return side;
	}
	side = &existing->sides[index ^ link->initiator_index ^ existing->initiator_index];
	link->id = (struct id){};
	(is_subflow ? merge_subflow : merge_resumed_link)(existing, link);
	destroy_link(tracker, link);
	return side;
}

void link_tracker_handle_disconnect(struct tracked_link *link)
{
	bool was_closed = tracked_link_is_closed(link);

	tracked_link_advance_time(link);
	link->is_disconnected = true;
	if (!was_closed && tracked_link_is_closed(link))
		link_flow_update_all(link);
}

const char *link_tracker_handle_frame(struct link_tracker *tracker, struct tracked_side *side,
				      struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;

	if (!side->link->is_parallel || parsed->status != FRAME_STATUS_VALID)
		return apply_frame(side, parsed);
	/* What the peer acknowledges has passed the capture point, whether captured or not. */
	if (header->type == FRAME_ACK)
		apply_early_frames(tracker, tracked_side_get_peer(side), (uint32_t)header->offset);
	if (frame_is_sequenced(header->type) && (side->has_sequence || side->is_seen_from_start) &&
	    sequence_is_before(side->next_sequence, header->sequence)) {
		tracker->early_frame_bytes -= side->early_frames.size_bytes;
		frame_reorder_insert(&side->early_frames, &parsed->frame);
		tracker->early_frame_bytes += side->early_frames.size_bytes;
		if (tracker->early_frame_bytes > MAX_EARLY_FRAME_BYTES)
			apply_all_early_frames(tracker, side);
	} else {
		apply_frame(side, parsed);
		apply_early_frames(tracker, side, side->next_sequence);
	}
	return link_flow_find_name(side, parsed);
}
