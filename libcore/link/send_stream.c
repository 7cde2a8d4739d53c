#include "link/send_stream.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "link/recv_stream.h"
#include "link/redelivery_queue.h"

/* A stream that has sent no bulk data for this long returns its credit. */
constexpr uint64_t WINDOW_IDLE_TIMEOUT_NS = 2 * SECOND;
constexpr uint64_t QUEUES_PER_SECOND = 4; /* under --rate, a pipe queues 250 ms of data */
constexpr size_t MAX_HEARTBEAT_ENTRIES = 7;

struct send_stream *send_stream_from_base(struct stream *base)
{
	return (struct send_stream *)base;
}

void send_stream_move_to_queue(struct send_stream *stream, struct send_stream_queue *queue)
{
	if (stream->queue)
		TAILQ_REMOVE(stream->queue, stream, queue_entry);
	stream->queue = queue;
	if (queue)
		TAILQ_INSERT_TAIL(queue, stream, queue_entry);
}

/* Queued data delays an ABORT, and ages in a best-effort pipe, so a low --rate queues little. */
static size_t get_queue_capacity(const struct link_config *config)
{
	size_t capacity = MAX(config->limits->read_size, PIPE_CHUNK_SIZE);
	uint64_t rate = config->rate_limiter->rate;

	return rate > 0 ? CLAMP(rate / QUEUES_PER_SECOND, PIPE_MIN_CAPACITY, capacity) : capacity;
}

static struct send_stream *create_stream(struct stream_table *table, uint32_t pipe_number,
					 struct pipe *pipe)
{
	struct send_stream *stream = NEW(struct send_stream);

	stream_register(&stream->base, table, STREAM_SEND, pipe_number);
	stream->base.pipe = pipe;
	stream->start_position = pipe->dequeued;
	pipe_attach_consumer(pipe, &stream->base.task);
	pipe_set_capacity(pipe, get_queue_capacity(table->config));
	return stream;
}

/* Returns the pipe, which the caller must detach from or attach to a new stream. */
static struct pipe *destroy_stream(struct send_stream *stream)
{
	struct stream *base = &stream->base;
	struct pipe *pipe = base->pipe;
	struct send_stream *next = TAILQ_FIRST(&base->table->send.unopened_streams);

	if (base->state != STREAM_READY && !(base->pipe_number & FRAME_PIPE_PEER_INITIATED)) {
		access_close_pipe(&base->table->access, pipe->info);
		base->table->send.active_count--;
		if (next) {
			send_stream_move_to_queue(next, nullptr);
			stream_mark_pending(&next->base);
		}
	}
	send_stream_move_to_queue(stream, nullptr);
	stream_unregister(base);
	redelivery_queue_destroy(stream->redelivery_queue);
	free(stream->pass_supply);
	free(stream);
	return pipe;
}

/* Skips the join phase if the only possible subscriber is known. */
static void start_if_direct(struct send_stream *stream)
{
	const struct handshake *handshake = stream->base.table->handshake;
	struct pipe *pipe = stream->base.pipe;

	if (!handshake->is_two_way || (handshake->is_direct && pipe->info->expected_count <= 1))
		pipe_start(pipe);
}

void send_stream_create(struct stream_table *table, struct pipe *pipe)
{
	uint32_t pipe_number;

	do
		pipe_number = ++table->send.last_pipe_number & ~FRAME_PIPE_PEER_INITIATED;
	while (pipe_number == 0 || stream_table_has_pipe(table, pipe_number));
	/* The join phase must not time out while OPEN is deferred, or the link is suspended. */
	start_if_direct(create_stream(table, pipe_number, pipe));
}

static void mark_open(struct send_stream *stream, enum stream_state state)
{
	const struct handshake *handshake = stream->base.table->handshake;

	stream->base.state = state;
	stream->flow.byte_limit = handshake->is_two_way ? handshake->peer.window_bytes : UINT64_MAX;
	flow_control_set_message_window(&stream->flow, stream->base.pipe->info->kind,
					handshake->peer.window_messages);
}

void send_stream_open_reverse(struct stream_table *table, uint32_t pipe_number,
			      struct pipe *forward)
{
	mark_open(create_stream(table, pipe_number, pipe_create_reverse(forward)), STREAM_ACTIVE);
}

void send_stream_abort(struct send_stream *stream, const char *reason)
{
	pipe_reject(destroy_stream(stream), "%s", reason);
}

static bool has_ended(const struct send_stream *stream)
{
	return stream->base.state == STREAM_CANCELLED || stream->base.state == STREAM_ENDED;
}

static void reopen_live_pipe(struct send_stream *stream)
{
	struct stream_table *table = stream->base.table;
	uint32_t pipe_number = stream->base.pipe_number;
	bool is_inside_message = stream->is_inside_message;
	struct pipe *pipe = destroy_stream(stream);

	log_notice(table->config->log,
		   "%s: continuing the live pipe; messages in transit may be lost",
		   pipe->info->name);
	pipe->is_partial = true;
	stream = create_stream(table, pipe_number, pipe);
	stream->is_inside_message = is_inside_message;
	stream->is_live_reopened = true;
}

void send_stream_restart(struct send_stream *stream, const char *reason)
{
	struct stream_table *table = stream->base.table;
	struct pipe *pipe = stream->base.pipe;
	uint32_t pipe_number = stream->base.pipe_number;
	uint64_t unconfirmed_count = pipe->dequeued.messages - pipe->durable_message_count;

	if (stream->base.state == STREAM_READY)
		return;
	if (table->handshake->peer.role == ROLE_RELAY && pipe_info_is_live(pipe->info) &&
	    !has_ended(stream)) {
		reopen_live_pipe(stream);
		return;
	}
	if (!stream->redelivery_queue) {
		send_stream_abort(stream, reason);
		return;
	}
	if (!redelivery_queue_requeue_all(stream->redelivery_queue, pipe)) {
		const char *cause =
			stream->has_irrevocable_messages
				? "the sink was a command, or the receiver is vpipe 0.1.0"
				: "they exceeded --memory, or one exceeded 8M";

		pipe_reject(destroy_stream(stream),
			    "%s; %" PRIu64 " unconfirmed messages cannot be redelivered (%s)",
			    reason, unconfirmed_count, cause);
		return;
	}
	if (unconfirmed_count > 0)
		log_notice(table->config->log,
			   "%s: redelivering %" PRIu64
			   " unconfirmed messages; some may be duplicates",
			   pipe->info->name, unconfirmed_count);
	pipe->history =
		pipe->durable_message_count > 0 ? PIPE_HISTORY_CONFIRMED : PIPE_HISTORY_UNCONFIRMED;
	create_stream(table, pipe_number, destroy_stream(stream));
}

/* Outgoing frames. */

/* Returns the bytes and messages that have been sent on `stream`. */
static struct extent get_position(const struct send_stream *stream)
{
	const struct extent *dequeued = &stream->base.pipe->dequeued;

	return (struct extent){ dequeued->bytes - stream->start_position.bytes,
				dequeued->messages - stream->start_position.messages };
}

static void send_frame(struct send_stream *stream, enum frame_type type, uint8_t flags,
		       const struct writer *fields)
{
	struct frame_header header = { .type = type,
				       .flags = flags,
				       .pipe_number = stream->base.pipe_number,
				       .offset = get_position(stream).bytes };

	sequencer_send_frame(stream->base.table->sequencer, header, fields, nullptr);
}

static uint8_t get_open_flags(const struct pipe *pipe)
{
	return (pipe->is_started ? FRAME_STARTED : 0) |
	       (pipe->history != PIPE_HISTORY_NONE ? FRAME_REOPENED : 0) |
	       (pipe->history == PIPE_HISTORY_CONFIRMED ? FRAME_CONTINUED : 0) |
	       (pipe_is_rewindable(pipe) ? FRAME_REWINDABLE : 0);
}

void send_stream_defer_open(struct send_stream *stream, struct send_stream_queue *queue)
{
	if (!stream->queue)
		send_stream_move_to_queue(stream, queue);
}

/* Discards the rest of the message at which a live pipe broke. Returns false until it has ended. */
static bool skip_to_next_message(struct send_stream *stream)
{
	struct pipe *pipe = stream->base.pipe;

	for (struct chunk chunk;
	     stream->is_inside_message && pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk);) {
		stream->is_inside_message = !chunk_ends_message(&chunk);
		slice_release(&chunk.slice);
	}
	stream->start_position = pipe->dequeued;
	return !stream->is_inside_message || pipe->state != PIPE_OPEN;
}

/* Only a peer with --resume keeps data, but any may be behind a relay. */
static void mark_seekable(const struct handshake *handshake, struct pipe_info *info,
			  uint8_t storage[ATTRIBUTE_LIST_MAX_SIZE])
{
	bool is_resumable = handshake->resume_timeout_ns > 0;

	if (!handshake->is_two_way || (!is_resumable && handshake->is_direct))
		return;
	attribute_list_relocate(&info->attributes, storage);
	attribute_list_add_seekable(&info->attributes, is_resumable);
}

static void send_open(struct send_stream *stream)
{
	const struct handshake *handshake = stream->base.table->handshake;
	struct pipe_info info = *stream->base.pipe->info;
	struct send_side *side = &stream->base.table->send;
	struct pipe *pipe = stream->base.pipe;
	uint8_t attributes[ATTRIBUTE_LIST_MAX_SIZE];
	FRAME_FIELDS(fields);

	if (pipe->is_seekable)
		mark_seekable(handshake, &info, attributes);
	if (handshake->peer.role != ROLE_RELAY || !handshake->is_two_way)
		pipe_disable_rewind(pipe);
	start_if_direct(stream);
	mark_open(stream, pipe->is_started ? STREAM_ACTIVE : STREAM_JOINING);
	/* Subscribers and further relays would decline the old UUID. The link's id is new. */
	if (stream->is_live_reopened)
		for (size_t i = ID_SIZE / 2; i < ID_SIZE; i++)
			info.uuid.bytes[i] ^= handshake->link_id.bytes[i];
	access_open_pipe(&stream->base.table->access, &info);
	codec_encode_info(&fields, &info);
	send_frame(stream, FRAME_OPEN, get_open_flags(pipe), &fields);
	/* Frames arrive in order, so the manifest need not wait a round trip for the result. */
	manifest_table_release_pipe(pipe);
	send_stream_move_to_queue(stream, nullptr);
	side->opened_count++;
	side->active_count++;
	if (pipe->reverse)
		recv_stream_open_reverse(&stream->base);
	if (stream_is_redeliverable(&stream->base))
		stream->redelivery_queue = redelivery_queue_create(pipe, &side->redelivery_budget);
}

static void send_start(struct send_stream *stream)
{
	struct slice *start_list = &stream->base.pipe->start_list;
	struct frame_header header = { .type = FRAME_START,
				       .pipe_number = stream->base.pipe_number,
				       .offset = get_position(stream).bytes };

	access_filter_start_list(&stream->base.table->access, start_list);
	sequencer_send_frame(stream->base.table->sequencer, header, nullptr, start_list);
	slice_release(start_list);
}

/* SEEK overtakes queued data, for which a subscriber that waits for it grants no credit. */
static void send_seek_if_due(struct send_stream *stream)
{
	const struct pipe *pipe = stream->base.pipe;

	if (!pipe->has_seek || stream->has_sent_seek || has_ended(stream) ||
	    (!stream->has_kept_reports && !seek_needs_kept_data(pipe->seek)))
		return;
	FRAME_FIELDS(fields);

	frame_encode_seek(&fields, pipe->seek);
	send_frame(stream, FRAME_SEEK, 0, &fields);
	stream->has_sent_seek = true;
}

static void update_passes(struct send_stream *stream)
{
	uint64_t offset = get_position(stream).bytes;

	if (!pass_supply_send_due(stream->pass_supply, &stream->base, offset))
		return;
	stream->start_position.bytes = stream->base.pipe->dequeued.bytes - offset;
	stream->base.state = STREAM_ACTIVE;
	send_stream_move_to_queue(stream, nullptr);
}

bool send_stream_send_opening(struct send_stream *stream)
{
	struct stream *base = &stream->base;

	if (base->state == STREAM_READY && base->table->send.active_count >= LINK_MAX_OPEN_PIPES) {
		send_stream_defer_open(stream, &base->table->send.unopened_streams);
		return false;
	}
	if (base->state == STREAM_READY && stream->is_live_reopened &&
	    !skip_to_next_message(stream))
		return false;
	if (base->state == STREAM_READY)
		send_open(stream);
	if (base->pipe->is_started &&
	    (base->state == STREAM_JOINING || base->state == STREAM_CANCELLED)) {
		send_start(stream);
		base->state = base->state == STREAM_JOINING ? STREAM_ACTIVE : STREAM_ENDED;
	}
	send_seek_if_due(stream);
	update_passes(stream);
	return !has_ended(stream);
}

static struct extent get_credit(const struct send_stream *stream)
{
	return flow_control_get_credit(&stream->flow, get_position(stream));
}

/* Whether `chunk` is sent as a HOLE frame, given credit. Any other hole is sent as zeroes. */
static bool is_sent_as_hole(const struct send_stream *stream, const struct chunk *chunk)
{
	return chunk->hole_size >= CHUNK_HOLE_COST &&
	       stream->base.table->handshake->peer.supports_holes;
}

bool send_stream_can_send(const struct send_stream *stream)
{
	const struct chunk *next = chunk_queue_peek(&stream->base.pipe->queue);

	if (!next || has_ended(stream) ||
	    (stream->redelivery_queue && redelivery_queue_needs_flush(stream->redelivery_queue)))
		return false;
	/*
	 * Silly window avoidance: splitting chunks to fit the remaining credit would make frames
	 * ever smaller. With more than half of the window in flight, wait for the CREDIT that must
	 * follow.
	 */
	uint64_t half_window =
		flow_control_get_update_offset(&stream->flow) - stream->flow.consumed.bytes;
	struct extent credit = get_credit(stream);
	uint64_t cost = is_sent_as_hole(stream, next) ? CHUNK_HOLE_COST : chunk_get_size(next);

	return cost == 0 || (credit.bytes >= CLAMP(half_window, 1, cost) && credit.messages > 0);
}

static void send_chunk(struct send_stream *stream, struct extent position,
		       const struct chunk *chunk)
{
	struct stream_table *table = stream->base.table;
	const struct pipe *pipe = stream->base.pipe;
	struct frame_header header = { .type = FRAME_DATA,
				       .pipe_number = stream->base.pipe_number,
				       .offset = position.bytes,
				       .pipe_kind = pipe->info->kind };
	struct slice compressed = {};
	FRAME_FIELDS(fields);

	if (pipe->info->kind != PIPE_BYTES)
		header.flags |= FRAME_MESSAGES;
	/* A source that has filled the queue while the link was saturated is waiting too. */
	if (pipe->queue.size > 0 ||
	    (table->sequencer->bdp.is_saturated && pipe->state == PIPE_OPEN &&
	     chunk->slice.size >= pipe->capacity))
		header.flags |= FRAME_MORE;
	if (rate_limiter_is_limiting(table->config->rate_limiter))
		header.flags |= FRAME_PACED;
	if (table->config->allows_compression && table->handshake->peer.allows_compression &&
	    compressor_deflate(&table->send.compressor, &stream->compress_backoff,
			       pipe->info->compression_level, &chunk->slice, &compressed))
		header.flags |= FRAME_DEFLATED;
	frame_encode_data_fields(&fields, header.flags, chunk, position.messages);
	sequencer_send_frame(table->sequencer, header, &fields,
			     compressed.size > 0 ? &compressed : &chunk->slice);
	slice_release(&compressed);
}

/* The result is a power of 2, so that a slower hop splits a frame without leaving a small rest. */
static size_t get_max_data_size(const struct stream_table *table)
{
	size_t size = FRAME_MAX_DATA_SIZE;

	if (table->handshake->peer.role != ROLE_RELAY)
		return size;
	uint64_t limit = bdp_estimator_get_limit(&table->sequencer->bdp, FRAME_SIZE_TO_RELAY);

	while (size > limit)
		size /= 2;
	return size;
}

/* Sends the next chunk as a HOLE frame if it is one, and returns whether it did. */
static bool try_send_hole(struct send_stream *stream)
{
	struct pipe *pipe = stream->base.pipe;
	const struct chunk *next = chunk_queue_peek(&pipe->queue);
	struct chunk hole;

	if (!next || !is_sent_as_hole(stream, next) || get_credit(stream).bytes < CHUNK_HOLE_COST)
		return false;
	FRAME_FIELDS(fields);

	frame_encode_hole(&fields, next->hole_size);
	send_frame(stream, FRAME_HOLE, 0, &fields);
	flow_control_apply_hole(&stream->flow, next->hole_size);
	return pipe_pop_hole(pipe, UINT64_MAX, &hole);
}

static void send_next_chunk(struct send_stream *stream, size_t max_bytes)
{
	struct pipe *pipe = stream->base.pipe;
	struct extent position = get_position(stream), limit = get_credit(stream);
	struct chunk chunk;

	limit.bytes = MIN(limit.bytes, MIN(max_bytes, get_max_data_size(stream->base.table)));
	if (!pipe_pop_chunk(pipe, limit, &chunk))
		return;
	send_chunk(stream, position, &chunk);
	stream->is_inside_message = !chunk_ends_message(&chunk);
	if (stream->redelivery_queue)
		redelivery_queue_push(stream->redelivery_queue, &chunk);
	slice_release(&chunk.slice);
}

void send_stream_send_data(struct send_stream *stream, size_t max_bytes)
{
	struct pipe *pipe = stream->base.pipe;

	send_seek_if_due(stream);
	if (!try_send_hole(stream))
		send_next_chunk(stream, max_bytes);
	if (!stream->base.table->handshake->is_two_way)
		pipe_mark_consumed(pipe, pipe->dequeued);
}

void send_stream_send_position(struct send_stream *stream)
{
	if (!has_ended(stream))
		send_chunk(stream, get_position(stream), &(struct chunk){ .type = CHUNK_GAP });
}

static void send_want(struct send_stream *stream, uint64_t window)
{
	FRAME_FIELDS(fields);

	stream->requested_window = window;
	frame_encode_want(&fields, &(struct want_frame){ stream->flow.serial, window });
	send_frame(stream, FRAME_WANT, 0, &fields);
}

/* Requests a window that fills the path while the stream is busy, and returns it when idle. */
static void adjust_window(struct send_stream *stream)
{
	const struct stream_table *table = stream->base.table;
	const struct hello *peer = &table->handshake->peer;
	const struct pipe *pipe = stream->base.pipe;
	enum bdp_limit limit = peer->role == ROLE_RELAY ? WINDOW_TO_RELAY : WINDOW_TO_SINK;
	uint64_t window = bdp_estimator_get_limit(&table->sequencer->bdp, limit);
	/* In the states that allow DATA, `queue` is set only for a bulk stream. */
	bool needs_credit = pipe_get_queued_bytes(pipe) > get_credit(stream).bytes ||
			    (stream->queue && pipe->state == PIPE_OPEN &&
			     pipe->info->size > stream->flow.byte_limit);

	if (needs_credit && window > stream->requested_window + stream->requested_window / 4) {
		stream->last_bulk_ns = task_get_time(&stream->base.task);
		send_want(stream, window);
	} else if (stream->requested_window > 0 && pipe->queue.size == 0 &&
		   pipe->state == PIPE_OPEN &&
		   task_poll_deadline(&stream->base.task,
				      stream->last_bulk_ns + WINDOW_IDLE_TIMEOUT_NS)) {
		stream->flow.serial++;
		flow_control_return_credit(&stream->flow, get_position(stream).bytes,
					   peer->window_bytes);
		send_want(stream, 0);
	}
}

static void send_end(struct send_stream *stream)
{
	struct stream_table *table = stream->base.table;
	const struct connection *connection = table->sequencer->connection;
	const struct pipe *pipe = stream->base.pipe;
	FRAME_FIELDS(fields);

	send_seek_if_due(stream);
	stream->base.state = stream->base.state == STREAM_JOINING ? STREAM_CANCELLED : STREAM_ENDED;
	if (pipe->state == PIPE_ABORTED || !pipe->is_started) {
		frame_encode_reason(&fields, pipe->reason ? pipe->reason : PIPE_CLOSED_EARLY);
		send_frame(stream, FRAME_ABORT, pipe->is_abort_final ? FRAME_FINAL : 0, &fields);
	} else {
		struct end_frame end = { get_position(stream).messages, .status = pipe->status };

		if (pipe_is_rewindable(pipe))
			end.repeated_bytes = -stream->start_position.bytes;
		stream->has_sent_end = stream->has_sent_seek = true;
		frame_encode_end(&fields, &end);
		send_frame(stream, FRAME_END,
			   (pipe->is_partial ? FRAME_PARTIAL : 0) |
				   (seek_needs_kept_data(pipe->seek) ? FRAME_SKIPPED : 0),
			   &fields);
	}
	stream->flush_offset = connection->written_bytes + connection->output.size;
	send_stream_move_to_queue(
		stream, table->handshake->is_two_way ? nullptr : &table->send.flushing_streams);
}

static bool should_send_end(const struct send_stream *stream)
{
	const struct pipe *pipe = stream->base.pipe;
	uint64_t rate = stream->base.table->config->rate_limiter->rate;

	/* END waits for START, so that a pipe whose join phase fails can still send ABORT. */
	if (!pipe->is_started)
		return pipe->state == PIPE_ABORTED || pipe->is_producer_detached;
	if (pipe->state != PIPE_ABORTED)
		return pipe_is_drained(pipe);
	/*
	 * Data queued before an abort is still sent, but a byte pipe does not wait for credit, nor
	 * over a second for --rate. An interrupted message pipe waits only for credit.
	 */
	bool can_discard = pipe->info->kind == PIPE_BYTES || pipe->is_producer_detached;

	if (rate > 0 && pipe_get_queued_bytes(pipe) > rate && (can_discard || pipe->is_interrupted))
		return true;
	return pipe_is_drained(pipe) || (can_discard && !send_stream_can_send(stream));
}

void send_stream_send_control(struct send_stream *stream)
{
	struct pipe *pipe = stream->base.pipe;

	if (should_send_end(stream))
		send_end(stream);
	else if (stream->base.table->handshake->is_two_way)
		adjust_window(stream);
	pipe_set_blocked(pipe, pipe->queue.size > 0 && !send_stream_can_send(stream));
}

void send_stream_complete_flushed(struct stream_table *table)
{
	struct send_stream *stream, *next;

	TAILQ_FOREACH_SAFE (stream, &table->send.flushing_streams, queue_entry, next) {
		if (stream->flush_offset > table->sequencer->connection->written_bytes)
			break;
		struct pipe *pipe = destroy_stream(stream);

		pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_SENT,
							     .byte_count = pipe->dequeued.bytes,
							     .status = STATUS_NONE });
		pipe_detach_consumer(pipe);
	}
}

static enum wait_reason get_wait_reason(const struct send_stream *stream)
{
	if (has_ended(stream))
		return WAIT_REASON_RESULT;
	if (stream->base.state == STREAM_JOINING)
		return WAIT_REASON_RECEIVERS;
	if (stream->base.pipe->queue.size == 0)
		return WAIT_REASON_SOURCE;
	return send_stream_can_send(stream) ? WAIT_REASON_PATH : WAIT_REASON_CREDIT;
}

/* Encodes up to `count` streams that are idle, or that are not. Returns the unused count. */
static size_t encode_heartbeat_entries(struct stream_table *table, struct writer *fields,
				       size_t count, bool is_idle)
{
	for (struct stream *base = nullptr;
	     count > 0 && (base = stream_table_get_next(table, base));) {
		if (base->direction != STREAM_SEND || base->state == STREAM_READY)
			continue;
		const struct send_stream *stream = send_stream_from_base(base);
		struct heartbeat_entry entry = { .pipe_number = base->pipe_number,
						 .wait_reason = get_wait_reason(stream),
						 .offset = get_position(stream).bytes,
						 .name = base->pipe->info->name };

		if ((entry.wait_reason == WAIT_REASON_SOURCE) == is_idle) {
			frame_encode_heartbeat_entry(fields, &entry);
			count--;
		}
	}
	return count;
}

void send_stream_encode_heartbeat(struct stream_table *table, struct writer *fields)
{
	size_t unused_count = encode_heartbeat_entries(table, fields, MAX_HEARTBEAT_ENTRIES, false);

	encode_heartbeat_entries(table, fields, unused_count, true);
}

/* Incoming frames. Each handler returns false if the frame is invalid. */

static bool handle_credit(struct send_stream *stream, const struct frame *frame)
{
	struct pipe *pipe = stream->base.pipe;
	struct extent start = stream->start_position, sent = get_position(stream);
	struct reader reader = frame_create_reader(frame);
	struct credit credit;

	if (frame_decode_credit(&reader, &credit) != DECODE_OK ||
	    frame->header.offset > sent.bytes || credit.consumed_message_count > sent.messages)
		return false;
	struct extent consumed = { start.bytes + frame->header.offset,
				   start.messages + credit.consumed_message_count };

	flow_control_apply_credit(&stream->flow, &credit, frame->header.offset);
	if (frame->header.offset >= pass_supply_get_start_offset(stream->pass_supply))
		pipe_mark_consumed(pipe, consumed);
	if (credit.reports_durability)
		pipe_confirm_durable(pipe, start.messages + credit.durable_message_count);
	stream->has_irrevocable_messages =
		!credit.reports_durability && credit.consumed_message_count > 0;
	/* Without a durability report no flush will follow, so consumed messages are released. */
	uint64_t retained_from =
		credit.reports_durability ? pipe->durable_message_count : consumed.messages;

	if (stream->redelivery_queue)
		redelivery_queue_release_messages(stream->redelivery_queue, consumed,
						  retained_from);
	stream_mark_pending(&stream->base);
	return true;
}

static bool handle_responses(struct send_stream *stream, const struct frame *frame)
{
	struct reader reader = frame_create_reader(frame);
	struct codec_strings strings;
	struct response response;

	while (reader.remaining_bytes > 0) {
		if (codec_decode_response(&reader, &response, &strings) != DECODE_OK)
			return false;
		/* A subscriber cannot have completed a pipe that is unfinished or aborted. */
		if (response.kind == RESPONSE_COMPLETE && !stream->has_sent_end)
			return false;
		/* These decide who counts, so only a relay with a group may send them. */
		if (response_is_from_group_sender(&response) &&
		    !pipe_is_rewindable(stream->base.pipe))
			return false;
		if (response.kind == RESPONSE_KEPT && !stream->has_kept_reports) {
			stream->has_kept_reports = true;
			stream_mark_pending(&stream->base);
		}
		access_bind_subscriber(&stream->base.table->access, &response);
		pipe_send_response(stream->base.pipe, &response);
	}
	return true;
}

bool send_stream_handle_frame(struct send_stream *stream, const struct frame *frame)
{
	if (stream->base.state == STREAM_READY)
		return false;
	if (frame->header.type == FRAME_CREDIT)
		return handle_credit(stream, frame);
	if (frame->header.type == FRAME_ANSWER)
		return handle_responses(stream, frame);
	if (frame->header.type == FRAME_DEMAND) {
		stream_mark_pending(&stream->base);
		return pass_supply_handle_demand(&stream->pass_supply, stream->base.pipe, frame);
	}
	pipe_detach_consumer(destroy_stream(stream));
	return true;
}
