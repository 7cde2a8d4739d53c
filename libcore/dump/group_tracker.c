#include "dump/group_tracker.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "base/text.h"
#include "dump/datagram_printer.h"
#include "dump/group_flow.h"

constexpr size_t MAX_TRACKED_GROUPS = 1 << 11;

/* No sender encrypts this many datagrams, and only one random counter in 65536 is lower. */
constexpr uint64_t MAX_PLAUSIBLE_COUNTER = UINT64_C(1) << 32;

static void destroy_group(void *item)
{
	struct tracked_group *group = item;
	struct group_tracker *tracker = CONTAINER_OF(group->shared, struct group_tracker, shared);

	TAILQ_REMOVE(&tracker->groups, group, list_entry);
	tracked_group_clear(group);
	free(group);
}

void group_tracker_init(struct group_tracker *tracker, struct analysis *analysis)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct tracked_group, tag),
						  .destroy_item = destroy_group,
						  .max_count = MAX_TRACKED_GROUPS };

	*tracker = (struct group_tracker){ .shared.analysis = analysis };
	if (analysis->config.key)
		tracker->keyring = keyring_create(analysis->config.key);
	block_pool_init(&tracker->shared.block_pool);
	lru_map_init(&tracker->by_tag, &type);
	TAILQ_INIT(&tracker->groups);
}

void group_tracker_end_capture(struct group_tracker *tracker)
{
	struct tracked_group *group;

	TAILQ_FOREACH (group, &tracker->groups, list_entry)
		group_flow_update_all(group);
}

void group_tracker_clear(struct group_tracker *tracker)
{
	/* In order of creation, so that --extract reports incomplete pipes in capture order. */
	for (struct tracked_group *group; (group = TAILQ_FIRST(&tracker->groups));)
		lru_map_evict(&group->entry);
	keyring_destroy(tracker->keyring);
}

static struct tracked_group *ensure_group(struct group_tracker *tracker, uint64_t tag)
{
	struct tracked_group *group = lru_map_find(&tracker->by_tag, &tag);

	if (group) {
		lru_map_touch(&group->entry);
		return group;
	}
	group = NEW(struct tracked_group);
	group->shared = &tracker->shared;
	group->tag = tag;
	TAILQ_INIT(&group->receivers);
	lru_map_insert(&tracker->by_tag, &group->entry);
	TAILQ_INSERT_TAIL(&tracker->groups, group, list_entry);
	return group;
}

/* Returns the 64-bit index of a sender's datagram, which must have fields or be encrypted. */
static uint64_t unwrap_sequence(const struct tracked_group *group,
				const struct parsed_datagram *parsed)
{
	if (parsed->header.is_encrypted)
		return parsed->header.nonce_counter;

	uint32_t sequence = parsed->header.type == DATAGRAM_PIECE ? parsed->symbol.sequence
								  : parsed->notice.sequence;
	uint64_t end = group->sequence_window.end;

	if (end == 0)
		return (uint64_t)SEQUENCE_MASK + 1 + sequence;
	return end + (uint64_t)(int64_t)datagram_get_sequence_distance((uint32_t)end, sequence);
}

/* Like handle_feedback(), returns false for a duplicate datagram. */
static bool handle_sender_datagram(struct tracked_group *group, struct parsed_datagram *parsed,
				   const struct ip_endpoint_text texts[2])
{
	if (!parsed->has_fields && !parsed->header.is_encrypted)
		return true;

	uint64_t sequence = unwrap_sequence(group, parsed);

	if (!replay_window_test_and_set(&group->sequence_window, sequence))
		return false;
	if (group->datagram_count++ == 0 || sequence < group->first_sequence)
		group->first_sequence = sequence;
	if (!group->destination.address) {
		text_update_if_nonempty(&group->sender.address, texts[0].text);
		text_update_if_nonempty(&group->destination.address, texts[1].text);
	}
	group->is_keyed |= parsed->header.is_encrypted;
	group->is_opaque |= parsed->status >= DATAGRAM_STATUS_NEEDS_KEY;
	if (parsed->has_fields && parsed->header.type == DATAGRAM_PIECE)
		group_flow_handle_symbol(group, parsed, sequence);
	else
		group_flow_handle_records(group, nullptr, parsed->records);
	return true;
}

static bool add_feedback_if_new(struct tracked_receiver *receiver, struct captured_bytes bytes)
{
	/* Omit the trailer: the CRC of data that ends in its own CRC is a constant. */
	uint32_t checksum = checksum_update(0, bytes.data, bytes.size - DATAGRAM_CHECKSUM_SIZE);

	for (size_t i = 0; i < MIN(receiver->recent_count, FEEDBACK_HISTORY_LENGTH); i++)
		if (receiver->recent_checksums[i] == checksum)
			return false;
	receiver->recent_checksums[receiver->recent_count++ % FEEDBACK_HISTORY_LENGTH] = checksum;
	return true;
}

static bool handle_feedback(struct group_tracker *tracker, struct tracked_group *group,
			    const struct parsed_datagram *parsed, struct captured_bytes bytes)
{
	struct tracked_receiver *receiver =
		group ? tracked_group_ensure_receiver(group, parsed->header.tag) : nullptr;

	if (!receiver)
		return add_feedback_if_new(&tracker->unknown_receiver, bytes);
	if (!add_feedback_if_new(receiver, bytes))
		return false;
	text_update_if_nonempty(&receiver->label.address, tracker->endpoint_texts[0].text);
	if (!group->sender.address)
		text_update_if_nonempty(&group->sender.address, tracker->endpoint_texts[1].text);
	tracked_receiver_update_counts(receiver, &parsed->feedback);
	group_flow_handle_records(group, receiver, parsed->records);
	receiver->last_seen_ns = tracker->shared.analysis->now_ns;
	return true;
}

static void format_endpoints(struct group_tracker *tracker, const struct transport_segment *packet)
{
	const struct ip_endpoint *endpoints[] = { &packet->source, &packet->destination };

	for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
		if (ip_endpoint_compare(&tracker->endpoints[i], endpoints[i]) == 0)
			continue;
		tracker->endpoints[i] = *endpoints[i];
		tracker->endpoint_texts[i] = ip_endpoint_format(endpoints[i]);
	}
}

/*
 * Tells a vpipe datagram from other traffic with a similar header. One that cannot be verified is
 * accepted if its nonce counter is plausible, its sender is known, or it is truncated multicast.
 */
static bool is_group_datagram(struct group_tracker *tracker, const struct parsed_datagram *parsed,
			      const struct transport_segment *packet, uint64_t sender_tag)
{
	return parsed->status == DATAGRAM_STATUS_VALID ||
	       parsed->status == DATAGRAM_STATUS_INVALID ||
	       (parsed->header.is_encrypted &&
		parsed->header.nonce_counter < MAX_PLAUSIBLE_COUNTER) ||
	       lru_map_find(&tracker->by_tag, &sender_tag) ||
	       (parsed->status == DATAGRAM_STATUS_TRUNCATED && parsed->has_fields &&
		ip_endpoint_is_multicast(&packet->destination));
}

static void handle_datagram(struct group_tracker *tracker, const struct transport_segment *packet,
			    struct captured_bytes bytes)
{
	struct analysis *analysis = tracker->shared.analysis;
	struct analysis_counts *counts = &analysis->counts;
	const struct ip_endpoint_text *texts = tracker->endpoint_texts;
	struct parsed_datagram parsed;

	if (!parsed_datagram_decode(&parsed, bytes, tracker->keyring))
		return;

	bool is_feedback = parsed.header.type == DATAGRAM_FEEDBACK;
	uint64_t sender_tag =
		is_feedback && parsed.has_fields ? parsed.feedback.sender_tag : parsed.header.tag;

	if (!is_group_datagram(tracker, &parsed, packet, sender_tag))
		return;

	struct tracked_group *group =
		is_feedback && !parsed.has_fields ? nullptr : ensure_group(tracker, sender_tag);

	format_endpoints(tracker, packet);
	if (is_feedback ? !handle_feedback(tracker, group, &parsed, bytes)
			: !handle_sender_datagram(group, &parsed, texts))
		return;
	counts->frames++;
	counts->truncated_frames += parsed.status == DATAGRAM_STATUS_TRUNCATED;
	counts->corrupt_frames += parsed.status == DATAGRAM_STATUS_CORRUPT ||
				  parsed.status == DATAGRAM_STATUS_INVALID;
	counts->undecrypted_datagrams += parsed.status >= DATAGRAM_STATUS_NEEDS_KEY;

	struct printer *printer = analysis_begin_line(analysis, texts[0].text, texts[1].text,
						      datagram_get_type_name(parsed.header.type));

	if (printer)
		datagram_printer_print_line(printer, &parsed, group);
}

void group_tracker_handle_packet(struct group_tracker *tracker,
				 const struct transport_segment *packet)
{
	struct captured_bytes unread = packet->payload;
	struct reader in = reader_create(unread.data, unread.size);
	struct datagram_header header;

	if (datagram_decode_header(&in, &header) != DECODE_OK)
		return;

	size_t segment_size = datagram_find_segment_size(unread.data, unread.size);

	if (segment_size == unread.size)
		segment_size = captured_bytes_get_length(&unread);
	while (unread.size > 0 && !analysis_is_at_frame_limit(tracker->shared.analysis)) {
		struct captured_bytes bytes = captured_bytes_get_prefix(unread, segment_size);

		handle_datagram(tracker, packet, bytes);
		unread = captured_bytes_skip_prefix(unread, captured_bytes_get_length(&bytes));
	}
}
