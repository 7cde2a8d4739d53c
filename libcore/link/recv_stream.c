#include "link/recv_stream.h"

#include <inttypes.h>
#include <stdckdint.h>

#include "base/memory.h"
#include "link/flow_control.h"
#include "link/pass_exchange.h"
#include "pipe/attempt.h"

constexpr uint64_t CREDITS_PER_WINDOW = 4;
constexpr size_t RESPONSE_BATCH_SIZE = 32 << 10;
constexpr size_t MAX_UNDELIVERED_PIPES = 8192;

/* The sink of a delta accepts nothing while it copies kept files, which must not idle the link. */
constexpr uint64_t MIN_DELTA_WINDOW = 32 << 20;

struct recv_stream {
	struct stream base;
	struct extent received; /* including data that was lost */
	struct flow_control flow;
	uint64_t reported_durable_count;   /* in the last CREDIT */
	uint64_t requested_window;         /* in the last WANT */
	uint64_t charged_bytes;            /* to the memory budget */
	struct pass_request *pass_request; /* or nullptr */
	TAILQ_ENTRY(recv_stream) starved_entry;
};

static struct recv_stream *create_stream(struct stream_table *table, uint32_t pipe_number)
{
	const struct handshake *handshake = table->handshake;
	struct recv_stream *stream = NEW(struct recv_stream);

	stream_register(&stream->base, table, STREAM_RECV, pipe_number);
	stream->flow.byte_limit = handshake->is_two_way ? handshake->initial_window : UINT64_MAX;
	stream->base.state = STREAM_ACTIVE;
	table->recv.active_count++;
	return stream;
}

struct pipe *recv_stream_open(struct stream_table *table, uint32_t pipe_number,
			      const struct pipe_info *info, uint8_t flags)
{
	struct stream *base = &create_stream(table, pipe_number)->base;
	struct pipe *pipe = base->pipe = pipe_create(info, &base->task, nullptr);

	if (table->handshake->is_two_way && pipe_info_is_seekable(info) &&
	    (pipe_info_is_resumable(info) || table->handshake->resume_timeout_ns > 0))
		pipe->recovery = PIPE_RECOVERY_SEEK;
	if ((flags & FRAME_REWINDABLE) && table->config->role == ROLE_RELAY &&
	    table->handshake->is_two_way && pipe_info_allows_rewind(info))
		pipe_enable_relayed_rewind(pipe);
	pipe->is_started = flags & FRAME_STARTED;
	pipe->needs_durability = stream_is_redeliverable(base);
	if (pipe->needs_durability && (flags & FRAME_REOPENED))
		pipe->history =
			flags & FRAME_CONTINUED ? PIPE_HISTORY_CONFIRMED : PIPE_HISTORY_UNCONFIRMED;
	return pipe;
}

void recv_stream_open_reverse(const struct stream *forward)
{
	struct stream *base = &create_stream(forward->table, forward->pipe_number)->base;

	base->pipe = pipe_claim_reverse(forward->pipe, &base->task, nullptr);
	/* The consumer may have detached before there was a producer to wake; CLOSE is then due. */
	if (base->pipe->is_consumer_detached)
		task_wake(&base->task);
}

static bool is_active(const struct recv_stream *stream)
{
	return stream->base.state == STREAM_ACTIVE;
}

static void mark_ended(struct recv_stream *stream)
{
	stream->base.table->recv.active_count -= is_active(stream);
	stream->base.state = STREAM_ENDED;
}

static void mark_reopened(struct recv_stream *stream)
{
	stream->base.table->recv.active_count += !is_active(stream);
	stream->base.state = STREAM_ACTIVE;
}

/*
 * A file that waits for a shared sink consumes nothing, so only this retry gets it credit before
 * it has the sink. Otherwise each such file would idle the sink for a round trip.
 */
static void retry_starved_stream(struct stream_table *table)
{
	if (!TAILQ_EMPTY(&table->recv.starved_streams))
		stream_mark_pending(&TAILQ_FIRST(&table->recv.starved_streams)->base);
}

static void set_starved(struct recv_stream *stream, bool is_starved)
{
	struct stream_table *table = stream->base.table;
	bool was_starved = stream->starved_entry.tqe_prev != nullptr;

	if (is_starved && !was_starved) {
		TAILQ_INSERT_TAIL(&table->recv.starved_streams, stream, starved_entry);
	} else if (!is_starved && was_starved) {
		TAILQ_REMOVE(&table->recv.starved_streams, stream, starved_entry);
		stream->starved_entry.tqe_prev = nullptr;
		retry_starved_stream(table);
	}
}

void recv_stream_destroy(struct stream *base, const char *reason)
{
	struct recv_stream *stream = (struct recv_stream *)base;
	struct stream_table *table = base->table;

	if (table->recv.full_stream == stream)
		table->recv.full_stream = nullptr;
	mark_ended(stream);
	budget_charge(table->config->memory_budget, &stream->charged_bytes, 0);
	set_starved(stream, false);
	retry_starved_stream(table);
	pipe_abort(base->pipe, "%s", reason);
	pipe_set_reader_state(base->pipe, READER_RUNNING);
	pipe_detach_producer(base->pipe);
	stream_unregister(base);
	free(stream->pass_request);
	free(stream);
}

/* Returns the cost of what has been delivered to the pipe and not yet consumed. */
static uint64_t get_backlog(const struct recv_stream *stream)
{
	return pipe_get_backlog_cost(stream->base.pipe);
}

/* Lost bytes count as consumed. */
static uint64_t get_consumed_bytes(const struct recv_stream *stream)
{
	const struct pipe *pipe = stream->base.pipe;

	return stream->received.bytes - (pipe->written.bytes - pipe->consumed.bytes);
}

/* Returns the offset from which the window extends. Holes in the backlog take almost none of it. */
static uint64_t get_window_start(const struct recv_stream *stream)
{
	return MAX(get_consumed_bytes(stream),
		   stream->received.bytes - MIN(get_backlog(stream), stream->received.bytes));
}

/* A two-way link is charged for the credit that it has granted, a one-way link for its backlog. */
static void update_budget_charge(struct recv_stream *stream)
{
	const struct stream_table *table = stream->base.table;
	uint64_t bytes = get_backlog(stream);

	if (table->handshake->is_two_way) {
		if (is_active(stream))
			bytes = stream->flow.byte_limit - get_window_start(stream);
		bytes -= MIN(bytes, PIPE_MIN_CAPACITY);
	}
	budget_charge(table->config->memory_budget, &stream->charged_bytes, bytes);
}

/* Backpressure on a one-way link. */

static bool is_full(const struct recv_stream *stream)
{
	const struct limits *limits = stream->base.table->config->limits;
	const struct pipe *pipe = stream->base.pipe;
	uint64_t window = limits->window_bytes ? limits->window_bytes : pipe->capacity;

	return !pipe->is_consumer_detached &&
	       get_backlog(stream) >= limits_clamp_window(limits, window);
}

static void set_stream_paused(struct recv_stream *stream, bool is_paused)
{
	const struct stream_table *table = stream->base.table;
	uint32_t announced_count = table->handshake->peer.pipe_count;
	bool blocks_other_pipes = announced_count == 0 ||
				  table->recv.opened_count < announced_count ||
				  table->recv.active_count > (size_t)is_active(stream);
	enum reader_state state = blocks_other_pipes ? READER_HEAD_OF_LINE_BLOCKING : READER_PAUSED;

	pipe_set_reader_state(stream->base.pipe, is_paused ? state : READER_RUNNING);
}

static void set_budget_exhausted(struct stream_table *table, bool is_exhausted)
{
	table->recv.is_budget_exhausted = is_exhausted;
	for (struct stream *base = nullptr; (base = stream_table_get_next(table, base));)
		if (base->direction == STREAM_RECV)
			set_stream_paused((struct recv_stream *)base, is_exhausted);
}

static void apply_backpressure(struct recv_stream *stream)
{
	struct stream_table *table = stream->base.table;

	update_budget_charge(stream);
	if (budget_get_available(table->config->memory_budget) == 0)
		set_budget_exhausted(table, true);
	if (is_full(stream)) {
		table->recv.full_stream = stream;
		set_stream_paused(stream, true);
	}
}

void recv_stream_update_backpressure(struct stream_table *table)
{
	const struct budget *budget = table->config->memory_budget;
	struct recv_side *side = &table->recv;

	if (side->is_budget_exhausted &&
	    (budget->used_bytes <= budget->max_bytes / 2 || table->stream_count == 0))
		set_budget_exhausted(table, false);
	if (side->full_stream && !side->is_budget_exhausted) {
		set_stream_paused(side->full_stream, is_full(side->full_stream));
		if (!is_full(side->full_stream))
			side->full_stream = nullptr;
	}
	/* Ended pipes need no further input, so waiting for their delivery cannot deadlock. */
	bool is_paused = side->full_stream || side->is_budget_exhausted ||
			 (side->active_count == 0 && table->stream_count >= MAX_UNDELIVERED_PIPES);

	connection_set_paused(table->sequencer->connection, is_paused);
}

/* Incoming frames. Each handler returns false if the frame is invalid. */

static void handle_data_loss(struct recv_stream *stream, struct extent lost)
{
	struct pipe *pipe = stream->base.pipe;

	stream->base.is_inside_message = false;
	if (pipe->state != PIPE_OPEN)
		return;
	if (pipe->info->is_best_effort && lost.messages > 0) {
		pipe_drop_chunk(
			pipe, (struct chunk){ .message_count = lost.messages, .type = CHUNK_GAP });
	} else if (pipe->info->is_best_effort) {
		/* No message ended in the lost range, so the next chunk continues a lost one. */
		stream->base.is_inside_message = true;
		pipe_drop_chunk(pipe, (struct chunk){ .type = CHUNK_MIDDLE });
	} else if (lost.messages > 0) {
		pipe_abort(pipe,
			   "stream is damaged: gap of %" PRIu64 " messages after message %" PRIu64,
			   lost.messages, stream->received.messages);
	} else {
		pipe_abort(pipe, "stream is damaged: %" PRIu64 " bytes lost at offset %" PRIu64,
			   lost.bytes, stream->received.bytes);
	}
}

/* Treats the range from `received` to `position` as lost. Returns false if it is negative. */
[[nodiscard]] static bool skip_to_position(struct recv_stream *stream, struct extent position)
{
	struct extent lost;

	if (ckd_sub(&lost.bytes, position.bytes, stream->received.bytes) ||
	    ckd_sub(&lost.messages, position.messages, stream->received.messages))
		return false;
	if (lost.bytes > 0 || lost.messages > 0)
		handle_data_loss(stream, lost);
	return true;
}

/* Between a rewind and its REWOUND frame, the data is that of the abandoned pass. */
static bool is_writable(const struct pipe *pipe)
{
	return pipe->state == PIPE_OPEN && !pipe->passes.is_rewind_pending;
}

/* Takes ownership of `chunk`. Returns false if its type cannot follow the previous chunk's. */
[[nodiscard]] static bool deliver_chunk(struct stream *base, struct chunk chunk)
{
	struct pipe *pipe = base->pipe;
	bool is_gap = chunk.type == CHUNK_GAP;
	bool is_continuation = chunk.type == CHUNK_MIDDLE || chunk.type == CHUNK_LAST;

	if (!is_writable(pipe) || (is_gap && chunk.message_count == 0)) {
		slice_release(&chunk.slice);
	} else if (!is_gap && is_continuation == base->is_inside_message) {
		base->is_inside_message = !chunk_ends_message(&chunk);
		pipe_write_chunk(pipe, chunk);
	} else if (pipe->info->is_best_effort && (is_gap || is_continuation)) {
		base->is_inside_message = false;
		pipe_drop_chunk(pipe, chunk);
	} else {
		slice_release(&chunk.slice);
		return false;
	}
	return true;
}

/* A sender that has more data queued is saturated, and its requested window shows its rate. */
static uint64_t infer_saturated_rate(const struct recv_stream *stream, uint8_t data_flags)
{
	if (!(data_flags & FRAME_MORE) || (data_flags & FRAME_PACED))
		return 0;
	return bdp_estimator_infer_rate(&stream->base.table->sequencer->bdp, WINDOW_TO_SINK,
					stream->requested_window);
}

static void update_flow_control(struct recv_stream *stream)
{
	if (stream->base.table->handshake->is_two_way)
		stream_mark_pending(&stream->base);
	else
		apply_backpressure(stream);
}

static bool handle_data(struct recv_stream *stream, const struct frame *frame)
{
	bool has_messages = frame->header.flags & FRAME_MESSAGES;
	struct extent position;
	struct chunk chunk;

	if (has_messages != (stream->base.pipe->info->kind != PIPE_BYTES) ||
	    frame_decode_data(frame, &chunk, &position) != DECODE_OK)
		return false;
	if (position.bytes + chunk.slice.size > stream->flow.byte_limit ||
	    !skip_to_position(stream, position)) {
		slice_release(&chunk.slice);
		return false;
	}
	extent_add_chunk(&position, &chunk);
	stream->received = position;
	stream_diagnose_window(&stream->base, infer_saturated_rate(stream, frame->header.flags));
	if (!deliver_chunk(&stream->base, chunk))
		return false;
	update_flow_control(stream);
	return true;
}

static bool handle_hole(struct recv_stream *stream, const struct frame *frame)
{
	struct pipe *pipe = stream->base.pipe;
	struct extent position;
	struct chunk hole;

	if (pipe->info->kind != PIPE_BYTES ||
	    frame_decode_hole(frame, &hole, &position) != DECODE_OK ||
	    position.bytes + CHUNK_HOLE_COST > stream->flow.byte_limit ||
	    !skip_to_position(stream, position))
		return false;
	stream->received.bytes = position.bytes + hole.hole_size;
	flow_control_apply_hole(&stream->flow, hole.hole_size);
	/* The sender does not extend a CREDIT that crossed this frame, so it needs a new one. */
	stream->base.is_want_pending = true;
	if (is_writable(pipe))
		pipe_write_hole(pipe, hole.hole_size);
	update_flow_control(stream);
	return true;
}

static bool handle_start(struct pipe *pipe, const struct frame *frame)
{
	struct attempt_reference reference;
	struct start_list list;

	if (!pipe->is_started && frame->payload.size > 0 &&
	    attempt_get_reference(pipe->info, &reference)) {
		if (!start_list_decode(&frame->payload, &list))
			return false;
		pipe->start_list = slice_copy(frame->payload.data, frame->payload.size);
	}
	pipe_start(pipe);
	return true;
}

static bool handle_seek(struct pipe *pipe, const struct frame *frame)
{
	struct reader fields = frame_create_reader(frame);
	struct seek seek;

	if (frame_decode_seek(&fields, &seek) != DECODE_OK || !pipe_info_is_seekable(pipe->info) ||
	    pipe->has_seek || seek.prefix.size > pipe->info->size)
		return false;
	pipe_set_seek(pipe, &seek);
	return true;
}

static bool handle_end(struct recv_stream *stream, const struct frame *frame)
{
	struct pipe *pipe = stream->base.pipe;
	struct reader fields = frame_create_reader(frame);
	struct end_frame end;

	if (frame_decode_end(&fields, &end) != DECODE_OK ||
	    !skip_to_position(stream, (struct extent){ frame->header.offset, end.message_count }) ||
	    stream->base.is_inside_message)
		return false;
	if (pipe->passes.is_rewind_pending && pipe->state == PIPE_OPEN)
		return true;
	mark_ended(stream);
	pipe_start(pipe); /* END implies START, which may have been lost */
	if (frame->header.flags & FRAME_PARTIAL)
		pipe->is_partial = true;
	if ((frame->header.flags & FRAME_SKIPPED) && !seek_needs_kept_data(pipe->seek))
		pipe_abort(pipe, "stream is damaged: the SEEK frame was lost");
	pipe_end(pipe, end.status);
	return true;
}

static bool handle_abort(struct recv_stream *stream, const struct frame *frame)
{
	struct reader fields = frame_create_reader(frame);
	struct codec_strings strings;

	if (frame_decode_reason(&fields, &strings) != DECODE_OK)
		return false;
	mark_ended(stream);
	stream->base.pipe->is_abort_final = frame->header.flags & FRAME_FINAL;
	pipe_abort(stream->base.pipe, "%s", strings.reason);
	return true;
}

static bool handle_want(struct recv_stream *stream, const struct frame *frame)
{
	const struct handshake *handshake = stream->base.table->handshake;
	uint64_t offset = frame->header.offset;
	struct reader fields = frame_create_reader(frame);
	struct want_frame want;

	if (frame_decode_want(&fields, &want) != DECODE_OK || !handshake->is_two_way ||
	    offset < stream->received.bytes || offset > stream->flow.byte_limit)
		return false;
	if (want.window_bytes == 0)
		flow_control_return_credit(&stream->flow, offset, handshake->initial_window);
	stream->flow.serial = want.serial;
	stream->requested_window = want.window_bytes;
	stream->base.is_want_pending = true;
	stream_mark_pending(&stream->base);
	return true;
}

bool recv_stream_handle_frame(struct stream *base, const struct frame *frame)
{
	struct recv_stream *stream = (struct recv_stream *)base;
	enum frame_type type = frame->header.type;

	if (type == FRAME_START)
		return handle_start(base->pipe, frame);
	if (type == FRAME_REWOUND || type == FRAME_PREFIX || type == FRAME_SETTLE) {
		stream_mark_pending(base);
		return pass_request_handle_frame(stream->pass_request, base->pipe, frame);
	}
	/* After frame loss, the peer aborts a pipe without knowing whether its END arrived. */
	if (!is_active(stream))
		return type == FRAME_ABORT;
	switch (type) {
	case FRAME_DATA:
		return handle_data(stream, frame);
	case FRAME_HOLE:
		return handle_hole(stream, frame);
	case FRAME_SEEK:
		return handle_seek(stream->base.pipe, frame);
	case FRAME_END:
		return handle_end(stream, frame);
	case FRAME_ABORT:
		return handle_abort(stream, frame);
	default:
		return handle_want(stream, frame);
	}
}

/* Outgoing frames. */

static void send_frame(struct recv_stream *stream, enum frame_type type,
		       const struct writer *fields)
{
	struct frame_header header = { .type = type,
				       .pipe_number = stream->base.pipe_number,
				       .offset = get_consumed_bytes(stream) };

	sequencer_send_frame(stream->base.table->sequencer, header, fields, nullptr);
}

/* Returns the window that the stream would get from an unlimited memory budget. */
static uint64_t compute_full_window(const struct recv_stream *stream)
{
	const struct limits *limits = stream->base.table->config->limits;
	uint64_t size = stream->base.pipe->info->size, window_start = get_window_start(stream);
	uint64_t window = stream->base.pipe->is_verifying ? 0 : stream->requested_window;

	if (window > 0 && limits->window_bytes > 0)
		window = limits->window_bytes;
	else if (window > 0 && stream->base.pipe->seek->is_delta)
		window = MAX(window, MIN_DELTA_WINDOW);
	/* Credit beyond the end of a file would take the budget from the files that follow it. */
	if (size > window_start && stream->received.bytes == stream->base.pipe->written.bytes)
		window = MIN(window, size - window_start);
	return limits_clamp_window(limits, window);
}

static uint64_t compute_window(const struct recv_stream *stream)
{
	const struct stream_table *table = stream->base.table;
	uint64_t fair_share =
		budget_get_fair_share(table->config->memory_budget, stream->charged_bytes);
	uint64_t window = compute_full_window(stream);

	return MAX(MIN(window, fair_share + PIPE_MIN_CAPACITY), table->handshake->initial_window);
}

/* `added_bytes` is the new credit that a CREDIT frame for `window` would grant. */
static bool should_send_credit(const struct recv_stream *stream, uint64_t window,
			       uint64_t added_bytes)
{
	const struct stream_table *table = stream->base.table;
	const struct pipe *pipe = stream->base.pipe;
	uint64_t message_window = table->config->limits->window_messages;
	uint64_t new_message_count = pipe->consumed.messages - stream->flow.consumed.messages;

	/* A resumable sender would redeliver unreported messages to a restarted receiver. */
	if (pipe->needs_durability && pipe->durable_message_count > stream->reported_durable_count)
		return true;
	if (new_message_count > 0 &&
	    (table->handshake->resume_timeout_ns > 0 ||
	     (message_window > 0 && new_message_count >= message_window / CREDITS_PER_WINDOW)))
		return true;
	if (!is_active(stream))
		return false;
	/* The sender may be waiting for this update, even if the window has shrunk meanwhile. */
	if (get_consumed_bytes(stream) > flow_control_get_update_offset(&stream->flow))
		return true;
	/* Consuming a hole opens no window, but the sender must see the sink's progress. */
	if (pipe->hole_bytes > 0 &&
	    get_consumed_bytes(stream) - stream->flow.consumed.bytes >=
		    CLAMP(window / CREDITS_PER_WINDOW, PIPE_CHUNK_SIZE, PIPE_HOLE_PROGRESS_BYTES))
		return true;
	bool completes_file = stream->flow.byte_limit < pipe->info->size &&
			      stream->flow.byte_limit + added_bytes >= pipe->info->size;

	return stream->base.is_want_pending || completes_file ||
	       (added_bytes > 0 && added_bytes >= window / CREDITS_PER_WINDOW);
}

static void send_credit_if_due(struct recv_stream *stream)
{
	const struct pipe *pipe = stream->base.pipe;
	struct flow_control *flow = &stream->flow;
	uint64_t window = compute_window(stream), consumed_bytes = get_consumed_bytes(stream);
	struct credit credit = {
		.serial = flow->serial,
		.byte_limit = MAX(flow->byte_limit, get_window_start(stream) + window),
		.consumed_message_count = pipe->consumed.messages,
		.durable_message_count = pipe->durable_message_count,
		.reports_durability = pipe->needs_durability && pipe->reports_durability,
	};
	FRAME_FIELDS(fields);

	if (!should_send_credit(stream, window, credit.byte_limit - flow->byte_limit))
		return;
	flow_control_apply_credit(flow, &credit, consumed_bytes);
	stream->reported_durable_count = pipe->durable_message_count;
	stream->base.is_want_pending = false;
	/* An ACK in the same write costs nothing, and frees the peer's retransmit queue sooner. */
	stream->base.table->sequencer->is_ack_pending = true;
	frame_encode_credit(&fields, &credit);
	send_frame(stream, FRAME_CREDIT, &fields);
}

static bool should_send_response(const struct stream *base, enum response_kind kind)
{
	/* A sink may succeed with a part of a live pipe, but on a link COMPLETE means all of it. */
	if (kind == RESPONSE_COMPLETE)
		return pipe_has_reached_end(base->pipe);
	/* A sender that skipped the join phase needs only the result. */
	return !base->table->handshake->is_direct || !base->pipe->is_started ||
	       (kind != RESPONSE_JOIN && kind != RESPONSE_ALL_QUERIED);
}

static void send_responses(struct recv_stream *stream)
{
	struct pipe *pipe = stream->base.pipe;
	uint8_t buffer[RESPONSE_BATCH_SIZE + FRAME_MAX_FIELDS_SIZE];
	struct writer fields = writer_create(buffer, sizeof(buffer));
	const struct response *response;

	while (fields.size < RESPONSE_BATCH_SIZE && (response = pipe_peek_response(pipe))) {
		if (should_send_response(&stream->base, response->kind))
			codec_encode_response(&fields, response);
		pipe_pop_response(pipe);
	}
	if (fields.size > 0)
		send_frame(stream, FRAME_ANSWER, &fields);
}

static void discard_responses(struct recv_stream *stream)
{
	struct stream_table *table = stream->base.table;
	struct pipe *pipe = stream->base.pipe;
	bool expects_more_data =
		!table->handshake->is_two_way && is_active(stream) && pipe->state == PIPE_OPEN;

	for (; pipe_peek_response(pipe); pipe_pop_response(pipe))
		if (expects_more_data && pipe_peek_response(pipe)->kind == RESPONSE_FAILED)
			table->recv.has_failed_sink = true;
}

void recv_stream_send_pending(struct stream *base)
{
	struct recv_stream *stream = (struct recv_stream *)base;
	const struct stream_table *table = base->table;
	struct pipe *pipe = base->pipe;
	/* Without a result or CLOSE, the sender keeps the pipe open for a restarted receiver. */
	bool awaits_redelivery =
		table->interrupt_reason && is_active(stream) && stream_is_redeliverable(base);
	bool should_respond = table->handshake->is_two_way && !awaits_redelivery;

	if (table->handshake->is_two_way && (!pipe->is_consumer_detached || awaits_redelivery))
		send_credit_if_due(stream);
	update_budget_charge(stream);
	set_starved(stream, is_active(stream) && pipe->info->size != SIZE_UNKNOWN &&
				    compute_window(stream) < compute_full_window(stream));
	/* The first DEMAND must precede the RESPONSE_ALL_QUERIED that lets the pipe start. */
	if (!pipe->is_consumer_detached && pass_request_send_due(&stream->pass_request, base))
		mark_reopened(stream);
	if (should_respond)
		send_responses(stream);
	else
		discard_responses(stream);
	if (pipe_peek_response(pipe)) {
		stream_mark_pending(base);
	} else if (pipe->is_consumer_detached) {
		if (should_respond)
			send_frame(stream, FRAME_CLOSE, nullptr);
		recv_stream_destroy(base, "receiver closed the pipe");
	}
}
