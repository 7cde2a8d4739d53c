#include "link/pass_exchange.h"

#include "base/memory.h"
#include "pipe/source_prefixes.h"

/* The PREFIX frames for one request, so that a segment does not take a round trip. */
constexpr uint8_t PREFIXES_PER_REQUEST = 16;

/* What SETTLE says. It only ever advances. */
enum settle_state : uint8_t { SETTLE_NONE, SETTLE_PROVISIONAL, SETTLE_FINAL };

struct pass_supply {
	uint64_t start_offset;    /* of the running pass, in the stream */
	uint64_t rewind_position; /* while `is_rewind_requested` */
	uint64_t sent_prefix_size;
	uint8_t prefix_credit;
	bool is_rewind_requested;
	enum settle_state sent_settle;
};

struct pass_request {
	uint64_t rewind_position; /* while `is_rewinding` */
	uint32_t prefix_credit;   /* at least the PREFIX frames that may still arrive */
	bool is_rewinding;        /* REWOUND is awaited */
	bool is_hashing;          /* PREFIX is awaited */
	bool is_idle;             /* as in the last DEMAND */
};

static void send_frame(struct stream *stream, struct frame_header header,
		       const struct writer *fields)
{
	header.pipe_number = stream->pipe_number;
	sequencer_send_frame(stream->table->sequencer, header, fields, nullptr);
}

bool pass_supply_handle_demand(struct pass_supply **supply, struct pipe *pipe,
			       const struct frame *frame)
{
	uint8_t flags = frame->header.flags;

	if (!pipe_is_rewindable(pipe) || ((flags & FRAME_REWIND) && !pipe->is_started))
		return false;
	pipe_set_group_route(pipe, GROUP_ROUTE_REMOTE);
	pipe_set_idle(pipe, flags & FRAME_IDLE);
	if (!*supply)
		*supply = NEW(struct pass_supply);
	if (flags & FRAME_HASH)
		(*supply)->prefix_credit = PREFIXES_PER_REQUEST;
	if (flags & FRAME_REWIND) {
		(*supply)->is_rewind_requested = true;
		(*supply)->rewind_position = frame->header.offset;
	}
	return true;
}

uint64_t pass_supply_get_start_offset(const struct pass_supply *supply)
{
	return supply ? supply->start_offset : 0;
}

static void send_prefixes(struct pass_supply *supply, struct stream *stream)
{
	struct pipe *pipe = stream->pipe;

	while (supply->prefix_credit > 0 && supply->sent_prefix_size < pipe->info->size) {
		struct prefix prefix = { .size = supply->sent_prefix_size };
		enum source_prefix_result result = source_prefixes_poll_next(pipe, &prefix);
		FRAME_FIELDS(fields);

		if (result == SOURCE_PREFIX_PENDING)
			return;
		if (result == SOURCE_PREFIX_FOUND) {
			supply->sent_prefix_size = prefix.size;
			supply->prefix_credit--;
		} else {
			prefix = (struct prefix){};
			supply->prefix_credit = 0;
		}
		codec_encode_prefix(&fields, &prefix);
		send_frame(stream, (struct frame_header){ .type = FRAME_PREFIX }, &fields);
	}
}

/* The positions of a pipe that has skipped kept data are not those of its source. */
static bool can_rewind(const struct pipe *pipe)
{
	return pipe->state != PIPE_ABORTED && !pipe->is_interrupted &&
	       !seek_needs_kept_data(pipe->seek);
}

static enum settle_state get_settle_state(const struct pipe *pipe)
{
	/* ABORT says the same as a final SETTLE, and gives the reason. */
	if (!can_rewind(pipe) && pipe->state != PIPE_ABORTED)
		return SETTLE_FINAL;
	return pipe->passes.is_settled ? SETTLE_PROVISIONAL : SETTLE_NONE;
}

static void send_settle_if_due(struct pass_supply *supply, struct stream *stream)
{
	enum settle_state state = get_settle_state(stream->pipe);
	struct frame_header header = { .type = FRAME_SETTLE,
				       .flags = state == SETTLE_FINAL ? FRAME_FINAL : 0 };

	if (state <= supply->sent_settle)
		return;
	supply->sent_settle = state;
	send_frame(stream, header, nullptr);
}

bool pass_supply_send_due(struct pass_supply *supply, struct stream *stream, uint64_t offset)
{
	struct pipe *pipe = stream->pipe;
	FRAME_FIELDS(fields);

	/* Only a DEMAND shows that the peer knows these frames. */
	if (!supply)
		return false;
	send_prefixes(supply, stream);
	send_settle_if_due(supply, stream);
	if (!supply->is_rewind_requested || !can_rewind(pipe))
		return false;
	supply->is_rewind_requested = false;
	supply->start_offset = offset;
	pipe_rewind(pipe, supply->rewind_position);
	frame_encode_rewound(&fields, pipe->dequeued.bytes);
	send_frame(stream, (struct frame_header){ .type = FRAME_REWOUND, .offset = offset },
		   &fields);
	return true;
}

static bool handle_rewound(struct pass_request *request, struct pipe *pipe, struct reader *fields)
{
	uint64_t position;

	if (frame_decode_rewound(fields, &position) != DECODE_OK || !request->is_rewinding ||
	    position > request->rewind_position)
		return false;
	request->is_rewinding = false;
	/* If the consumer has meanwhile rewound further back, the request is repeated. */
	if (pipe->state == PIPE_OPEN && position <= pipe->written.bytes)
		pipe_complete_rewind(pipe, position);
	return true;
}

static bool handle_prefix(struct pass_request *request, struct pipe *pipe, struct reader *fields)
{
	struct prefix prefix = codec_decode_prefix(fields);
	uint64_t longest_size = source_prefixes_get_longest(pipe).size;

	if (reader_get_result(fields) != DECODE_OK || request->prefix_credit == 0 ||
	    (prefix.size > 0 &&
	     (prefix.size <= longest_size ||
	      prefix.size != prefix_get_segment_end(longest_size, pipe->info->size))))
		return false;
	request->is_hashing = false;
	request->prefix_credit--;
	source_prefixes_append(pipe, prefix.size > 0 ? &prefix : nullptr);
	return true;
}

bool pass_request_handle_frame(struct pass_request *request, struct pipe *pipe,
			       const struct frame *frame)
{
	struct reader fields = frame_create_reader(frame);

	if (!request)
		return false;
	if (frame->header.type == FRAME_REWOUND)
		return handle_rewound(request, pipe, &fields);
	if (frame->header.type == FRAME_PREFIX)
		return handle_prefix(request, pipe, &fields);
	pipe_settle(pipe);
	if (frame->header.flags & FRAME_FINAL)
		pipe_interrupt(pipe);
	if (pipe->is_interrupted && pipe->passes.is_rewind_pending)
		pipe_abort(pipe, "%s", PIPE_NO_FURTHER_PASS);
	return true;
}

static bool send_demand_if_due(struct pass_request *request, struct stream *stream, bool is_first)
{
	const struct pipe *pipe = stream->pipe;
	bool should_rewind = pipe->passes.is_rewind_pending && pipe->state == PIPE_OPEN &&
			     !request->is_rewinding;
	bool should_hash = source_prefixes_is_requested(pipe) && !request->is_hashing;
	struct frame_header header = { .type = FRAME_DEMAND,
				       .flags = (pipe->passes.is_idle ? FRAME_IDLE : 0) |
						(should_rewind ? FRAME_REWIND : 0) |
						(should_hash ? FRAME_HASH : 0) };

	if (!is_first && !should_rewind && !should_hash && pipe->passes.is_idle == request->is_idle)
		return false;
	if (should_rewind)
		header.offset = request->rewind_position = pipe->written.bytes;
	request->is_idle = pipe->passes.is_idle;
	request->is_rewinding |= should_rewind;
	request->is_hashing |= should_hash;
	if (should_hash)
		request->prefix_credit += PREFIXES_PER_REQUEST;
	send_frame(stream, header, nullptr);
	return should_rewind;
}

bool pass_request_send_due(struct pass_request **request, struct stream *stream)
{
	bool is_first = !*request;

	if (stream->pipe->passes.route == GROUP_ROUTE_NONE)
		return false;
	if (is_first)
		*request = NEW(struct pass_request);
	return send_demand_if_due(*request, stream, is_first);
}
