#include "dump/link_flow.h"

#include <stdckdint.h>

#include "base/memory.h"
#include "base/text.h"
#include "link/flow_control.h"

struct link_flow {
	struct flow flow;
	struct tracked_side *sender;
	struct flow_control flow_control;
	bool has_serial; /* false until an OPEN or a WANT is captured */
	bool has_more_data;

	/* Since the last REWOUND, offsets in the stream exceed positions in the pipe. */
	uint64_t repeated_bytes;
	uint64_t pass_offset;   /* of that frame */
	uint64_t stream_offset; /* the highest, once `repeated_bytes` is positive */
	bool has_replacement;   /* a RESPONSE_REPLACED */

	/* The totals of `sender` at the last account_wait_time(). */
	struct wait_stats link_wait_stats;
	uint64_t link_retransmit_count;
};

/* Any frame creates the flow, since the capture may lack the OPEN. */
static struct link_flow *ensure_flow(struct tracked_side *sender, uint32_t pipe_id)
{
	struct analysis *analysis = sender->link->analysis;
	struct flow_key key = { &sender->label, pipe_id };
	struct link_flow *pipe = lru_map_find(&analysis->flow_map, &key);

	if (pipe) {
		lru_map_touch(&pipe->flow.entry);
		return pipe;
	}
	pipe = NEW(struct link_flow);
	pipe->sender = sender;
	pipe->flow_control.byte_limit = UINT64_MAX;
	pipe->link_wait_stats = sender->wait_stats;
	pipe->link_retransmit_count = sender->retransmit_count;
	pipe->flow = (struct flow){
		.key = key,
		.receiver = &tracked_side_get_peer(sender)->label,
		.pipe_number = pipe_id & ~FRAME_PIPE_PEER_INITIATED,
		.is_reverse = pipe_id & FRAME_PIPE_PEER_INITIATED,
		.has_reverse_path = !sender->link->is_one_way,
	};
	sender->seen_pipe_count += !pipe->flow.is_reverse;
	analysis_add_flow(analysis, &pipe->flow);
	return pipe;
}

/* Returns the flow that `side` receives, given the pipe `id` in the frames of `side`. */
static struct link_flow *ensure_inbound_flow(struct tracked_side *side, uint32_t id)
{
	return ensure_flow(tracked_side_get_peer(side), id ^ FRAME_PIPE_PEER_INITIATED);
}

/* Returns the position to which flow control applies. */
static struct extent get_stream_position(const struct link_flow *pipe)
{
	return pipe->repeated_bytes > 0 ? (struct extent){ pipe->stream_offset, 0 }
					: pipe->flow.position;
}

/* Records that the sender has reached `offset` in the stream. */
static void advance_stream(struct link_flow *pipe, uint64_t offset)
{
	pipe->stream_offset = MAX(pipe->stream_offset, offset);
	if (offset >= pipe->pass_offset)
		flow_advance_position(&pipe->flow,
				      (struct extent){ offset - pipe->repeated_bytes, 0 });
}

/* Whether `link_cause`, which blocks the whole link, overrides the flow's own wait cause. */
static bool should_use_link_cause(const struct link_flow *pipe, enum wait_cause link_cause,
				  bool is_data_next)
{
	enum wait_cause flow_cause = pipe->flow.wait_cause;

	if (link_cause == WAIT_NETWORK)
		return is_data_next && flow_cause == WAIT_SOURCE;
	return flow_cause != WAIT_NONE && link_cause != WAIT_NONE;
}

/* Attributes the time since the flow's last frame. Call it before every change to the flow. */
static void account_wait_time(struct link_flow *pipe, bool is_data_next)
{
	struct flow *flow = &pipe->flow;
	const struct tracked_side *sender = pipe->sender;
	uint64_t now_ns = sender->link->last_update_ns;

	for (enum wait_cause cause = 0; cause < WAIT_NONE; cause++) {
		uint64_t link_wait_ns = sender->wait_stats.duration_ns[cause] -
					pipe->link_wait_stats.duration_ns[cause];

		if (link_wait_ns > 0 && should_use_link_cause(pipe, cause, is_data_next))
			flow_add_wait_time(flow, cause,
					   MIN(flow->last_update_ns + link_wait_ns, now_ns));
	}
	flow_add_wait_time(flow, flow->wait_cause, now_ns);
	if (flow->wait_cause != WAIT_NONE)
		flow->repair_count += sender->retransmit_count - pipe->link_retransmit_count;
	pipe->link_wait_stats = sender->wait_stats;
	pipe->link_retransmit_count = sender->retransmit_count;
}

static enum wait_cause get_wait_cause(const struct link_flow *pipe)
{
	const struct flow *flow = &pipe->flow;
	struct extent credit =
		flow_control_get_credit(&pipe->flow_control, get_stream_position(pipe));

	if (flow_has_final_result(flow))
		return WAIT_NONE;
	if (flow->is_in_join_phase)
		return WAIT_JOIN;
	if (flow->has_ended)
		return WAIT_RESULT;
	if (credit.bytes == 0 || credit.messages == 0)
		return WAIT_SINK;
	return pipe->has_more_data ? WAIT_NETWORK : WAIT_SOURCE;
}

/*
 * With over half of its window in flight, a sender may wait for credit before it has used all of
 * it. That is evident only afterwards, when a CREDIT ends the wait.
 */
static void infer_credit_wait(struct link_flow *pipe)
{
	struct flow *flow = &pipe->flow;

	if ((flow->wait_cause == WAIT_NETWORK || flow->wait_cause == WAIT_SOURCE) &&
	    get_stream_position(pipe).bytes > flow_control_get_update_offset(&pipe->flow_control))
		flow_set_wait_cause(flow, WAIT_SINK);
}

static void set_message_window(struct link_flow *pipe)
{
	flow_control_set_message_window(&pipe->flow_control, pipe->flow.kind,
					tracked_side_get_peer(pipe->sender)->window_messages);
}

static void set_pipe_info(struct link_flow *pipe, const struct pipe_info *info)
{
	uint32_t window = tracked_side_get_peer(pipe->sender)->window_bytes;

	flow_set_info(&pipe->flow, info);
	if (pipe->flow.is_reverse)
		pipe->flow.kind = PIPE_BYTES;
	pipe->flow.has_position = true;
	pipe->flow.start_offset = 0;
	if (window > 0 && !pipe->has_serial) {
		pipe->flow_control = (struct flow_control){ .byte_limit = window };
		set_message_window(pipe);
	}
	pipe->has_serial = true;
}

static void handle_open(struct link_flow *pipe, const struct parsed_frame *parsed)
{
	if (pipe->flow.has_info || pipe->flow.is_reverse)
		return;
	set_pipe_info(pipe, &parsed->info);
	pipe->flow.is_in_join_phase = !(parsed->frame.header.flags & FRAME_STARTED);
	if (!parsed->info.is_duplex)
		return;

	struct link_flow *reverse = ensure_inbound_flow(pipe->sender, pipe->flow.key.pipe_id);

	set_pipe_info(reverse, &parsed->info);
	flow_set_wait_cause(&reverse->flow, reverse->flow.wait_cause);
}

static void handle_want(struct link_flow *pipe, const struct parsed_frame *parsed)
{
	uint64_t offset = parsed->frame.header.offset;
	uint32_t window = tracked_side_get_peer(pipe->sender)->window_bytes;

	advance_stream(pipe, offset);
	pipe->flow_control.serial = parsed->want.serial;
	pipe->has_serial = true;
	if (parsed->want.window_bytes == 0 && window > 0)
		flow_control_return_credit(&pipe->flow_control, offset, window);
}

static void handle_credit(struct link_flow *pipe, const struct credit *credit, uint64_t offset)
{
	if (!pipe->has_serial)
		pipe->flow_control = (struct flow_control){ UINT64_MAX, .serial = credit->serial };
	set_message_window(pipe);
	flow_control_apply_credit(&pipe->flow_control, credit, offset);
}

static void handle_responses(struct link_flow *pipe, const struct parsed_frame *parsed)
{
	struct reader in = frame_create_reader(&parsed->frame);
	struct codec_strings strings;
	struct response response;

	while (!parsed->is_retransmit &&
	       codec_decode_response(&in, &response, &strings) == DECODE_OK) {
		flow_add_response(&pipe->flow, &response);
		pipe->has_replacement |= response.kind == RESPONSE_REPLACED;
	}
	if (pipe->has_replacement)
		flow_clear_superseded_failure(&pipe->flow);
}

static void handle_chunk(struct link_flow *pipe, const struct parsed_frame *parsed)
{
	struct extent position = parsed->data.position;

	/* A retransmission from an earlier pass. */
	if (position.bytes < pipe->pass_offset)
		return;
	pipe->stream_offset =
		MAX(pipe->stream_offset, position.bytes + chunk_get_size(&parsed->data.chunk));
	position.bytes -= pipe->repeated_bytes;
	analysis_add_chunk(pipe->sender->link->analysis, &pipe->flow, position,
			   &parsed->data.chunk);
}

static void handle_rewound(struct link_flow *pipe, const struct parsed_frame *parsed)
{
	uint64_t offset = parsed->frame.header.offset;

	if (parsed->is_retransmit || offset < parsed->rewound_position)
		return;
	pipe->repeated_bytes = offset - parsed->rewound_position;
	pipe->pass_offset = pipe->stream_offset = offset;
}

static void handle_end(struct link_flow *pipe, const struct parsed_frame *parsed)
{
	struct flow *flow = &pipe->flow;
	struct analysis *analysis = pipe->sender->link->analysis;
	struct extent size = { parsed->frame.header.offset, parsed->end.message_count };

	if (size.bytes < pipe->pass_offset)
		return;
	/* Without a REWOUND that the capture lacks, the data is at wrong positions. */
	flow->has_skipped |= (parsed->frame.header.flags & FRAME_SKIPPED) ||
			     parsed->end.repeated_bytes != pipe->repeated_bytes;
	size.bytes -= pipe->repeated_bytes;
	analysis_end_flow(analysis, flow, size, parsed->end.status);
	if (analysis->is_raw && flow_get_missing_bytes(flow) > 0 && !flow->is_best_effort)
		flow_mark_failed(flow, nullptr, "the stream is damaged");
}

static void handle_valid_frame(struct link_flow *pipe, const struct parsed_frame *parsed)
{
	switch (parsed->frame.header.type) {
	case FRAME_OPEN:
		handle_open(pipe, parsed);
		break;
	case FRAME_START:
		pipe->flow.is_in_join_phase = false;
		break;
	case FRAME_HOLE:
		if (!parsed->is_retransmit)
			flow_control_apply_hole(&pipe->flow_control, parsed->data.chunk.hole_size);
		[[fallthrough]];
	case FRAME_DATA:
		handle_chunk(pipe, parsed);
		break;
	case FRAME_REWOUND:
		handle_rewound(pipe, parsed);
		break;
	case FRAME_END:
		handle_end(pipe, parsed);
		break;
	case FRAME_ABORT:
		flow_mark_aborted(&pipe->flow, parsed->strings.reason);
		break;
	case FRAME_SEEK:
		pipe->flow.skipped_bytes = seek_get_skipped_bytes(&parsed->seek);
		pipe->flow.has_skipped |= seek_needs_kept_data(&parsed->seek);
		break;
	case FRAME_WANT:
		handle_want(pipe, parsed);
		break;
	case FRAME_CREDIT:
		handle_credit(pipe, &parsed->credit, parsed->frame.header.offset);
		break;
	case FRAME_ANSWER:
		handle_responses(pipe, parsed);
		break;
	case FRAME_CLOSE:
		pipe->flow.is_closed = true;
		break;
	default:
		break;
	}
}

/* With a short snap length only the header is captured, and it still gives the pipe's position. */
static void handle_header_only(struct link_flow *pipe, const struct frame_header *header)
{
	uint64_t end_offset;

	if (header->type != FRAME_DATA)
		return;
	advance_stream(pipe, header->offset);
	if (!(header->flags & (FRAME_DEFLATED | FRAME_MESSAGES)) &&
	    !ckd_add(&end_offset, header->offset, header->length))
		advance_stream(pipe, end_offset);
}

static void handle_heartbeat_entry(struct tracked_side *side, const struct heartbeat_entry *entry)
{
	struct link_flow *pipe = ensure_flow(side, entry->pipe_number);
	struct flow *flow = &pipe->flow;
	enum wait_cause cause = wait_cause_from_reason(entry->wait_reason);

	if (cause == WAIT_SINK)
		infer_credit_wait(pipe);
	account_wait_time(pipe, false);
	text_update_if_nonempty(&flow->name, entry->name);
	advance_stream(pipe, entry->offset);
	flow->has_ended |= cause == WAIT_RESULT;
	flow->is_in_join_phase = cause == WAIT_JOIN;
	pipe->has_more_data = cause == WAIT_SINK || cause == WAIT_NETWORK;
	if (cause == WAIT_SINK && get_wait_cause(pipe) != WAIT_SINK)
		pipe->flow_control.byte_limit = entry->offset;
	flow_set_wait_cause(flow, get_wait_cause(pipe));
}

static void handle_heartbeat(struct tracked_side *side, const struct frame *frame)
{
	struct reader in = frame_create_reader(frame);
	struct codec_strings strings;
	struct heartbeat_entry entry;

	while (frame_decode_heartbeat_entry(&in, &entry, &strings) == DECODE_OK)
		handle_heartbeat_entry(side, &entry);
}

static bool is_from_data_sender(const struct frame_header *header)
{
	return header->type < FRAME_CREDIT;
}

const char *link_flow_handle_frame(struct tracked_side *side, const struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;

	if (parsed_frame_has_type(parsed, FRAME_ACK))
		handle_heartbeat(side, &parsed->frame);
	if (!parsed_frame_has_pipe(parsed))
		return nullptr;

	struct link_flow *pipe = is_from_data_sender(header)
					 ? ensure_flow(side, header->pipe_number)
					 : ensure_inbound_flow(side, header->pipe_number);

	if (header->type == FRAME_CREDIT) {
		infer_credit_wait(pipe);
		pipe->flow_control.consumed.bytes = header->offset;
	}
	account_wait_time(pipe, header->type == FRAME_DATA || header->type == FRAME_HOLE);
	if (header->type == FRAME_DATA) {
		pipe->has_more_data = header->flags & FRAME_MORE;
		pipe->flow.data_frame_count++;
		pipe->flow.paced_frame_count += (header->flags & FRAME_PACED) != 0;
	}
	if (parsed->status == FRAME_STATUS_VALID)
		handle_valid_frame(pipe, parsed);
	else
		handle_header_only(pipe, header);
	flow_set_wait_cause(&pipe->flow, get_wait_cause(pipe));
	pipe->flow.connection_rtt_ns =
		side->link->subflow_count == 0 ? tracked_link_get_rtt_ns(side->link) : 0;
	return pipe->flow.name;
}

const char *link_flow_find_name(const struct tracked_side *side, const struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;
	struct flow_key key = { &side->label, header->pipe_number };

	if (!parsed_frame_has_pipe(parsed))
		return nullptr;
	if (!is_from_data_sender(header))
		key = (struct flow_key){ &tracked_side_get_peer(side)->label,
					 header->pipe_number ^ FRAME_PIPE_PEER_INITIATED };
	const struct link_flow *pipe = lru_map_find(&side->link->analysis->flow_map, &key);

	return pipe ? pipe->flow.name : nullptr;
}

void link_flow_update_all(struct tracked_link *link)
{
	for (struct tracked_side *side = link->sides; side < link->sides + 2; side++) {
		enum wait_cause link_cause = tracked_side_get_wait_cause(side);
		struct flow *flow = nullptr;

		while ((flow = analysis_get_next_flow(link->analysis, &side->label, flow))) {
			struct link_flow *pipe = CONTAINER_OF(flow, struct link_flow, flow);
			bool is_link_wait = should_use_link_cause(pipe, link_cause, true);

			account_wait_time(pipe, true);
			flow->is_closed |= tracked_link_is_closed(link);
			flow_set_wait_cause(flow, is_link_wait ? link_cause : get_wait_cause(pipe));
		}
	}
}
