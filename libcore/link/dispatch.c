#include "link/dispatch.h"

#include <inttypes.h>
#include <stdckdint.h>

#include "link/recv_stream.h"
#include "link/send_stream.h"

/* Both directions of the pipes of both peers. */
constexpr uint32_t MAX_STREAM_COUNT = 4 * LINK_MAX_OPEN_PIPES;

static const char FRAME_LOSS_REASON[] =
	"frames were lost on a damaged link (--resume retransmits them)";

/* The peer's state of the pipe is unknown, so both directions are closed at both peers. */
static void abort_pipe(struct stream_table *table, uint32_t pipe_number)
{
	struct stream *send_stream = stream_table_find(table, STREAM_SEND, pipe_number);
	struct stream *recv_stream = stream_table_find(table, STREAM_RECV, pipe_number);
	struct frame_header header = { .type = FRAME_ABORT, .pipe_number = pipe_number };
	FRAME_FIELDS(fields);

	if (send_stream)
		send_stream_abort(send_stream_from_base(send_stream), FRAME_LOSS_REASON);
	if (recv_stream)
		recv_stream_destroy(recv_stream, FRAME_LOSS_REASON);
	sequencer_send_reason(table->sequencer, header, FRAME_LOSS_REASON);
	codec_encode_response(&fields, &(struct response){ .kind = RESPONSE_FAILED,
							   .status = STATUS_NONE,
							   .reason = FRAME_LOSS_REASON });
	header.type = FRAME_ANSWER;
	sequencer_send_frame(table->sequencer, header, &fields, nullptr);
	header.type = FRAME_CLOSE;
	sequencer_send_frame(table->sequencer, header, nullptr, nullptr);
}

static void handle_lost_frame(struct stream_table *table, struct frame_header header)
{
	struct stream *stream = stream_table_find(table, STREAM_SEND, header.pipe_number);

	/* Recovery sends more frames than were lost, so repeated LOST frames could amplify it. */
	if (header.type < FRAME_OPEN || !sequencer_can_send(table->sequencer))
		connection_set_error(table->sequencer->connection, CONNECTION_LOST,
				     FRAME_LOSS_REASON);
	else if (header.type == FRAME_DATA && stream && stream->pipe->info->is_best_effort)
		send_stream_send_position(send_stream_from_base(stream));
	else
		abort_pipe(table, header.pipe_number);
}

/* Each of the following handlers returns false if the frame is invalid. */

static bool handle_loss_report(struct stream_table *table, const struct frame *frame)
{
	struct sequencer *sequencer = table->sequencer;
	struct reader fields = frame_create_reader(frame);
	uint64_t first = frame->header.offset, end;

	if (ckd_add(&end, first, reader_read_u32(&fields)) || end > sequencer->sent_count ||
	    reader_get_result(&fields) != DECODE_OK || table->handshake->resume_timeout_ns > 0)
		return false;
	for (uint64_t sequence = first; sequence < end; sequence++) {
		if (!sequencer_handle_ack(sequencer, sequence))
			return false;
		handle_lost_frame(table, sequencer_get_oldest_header(sequencer));
	}
	return sequencer_handle_ack(sequencer, end);
}

static bool handle_open(struct stream_table *table, struct port *port, const struct frame *frame)
{
	uint32_t pipe_number = frame->header.pipe_number ^ FRAME_PIPE_PEER_INITIATED;
	struct reader fields = frame_create_reader(frame);
	struct codec_strings strings;
	struct pipe_info info;

	if (table->stream_count >= MAX_STREAM_COUNT ||
	    table->recv.active_count >= 2 * LINK_MAX_OPEN_PIPES)
		connection_set_error(table->sequencer->connection, CONNECTION_REJECTED,
				     "peer has more than %" PRIu32 " pipes open",
				     LINK_MAX_OPEN_PIPES);
	if (codec_decode_info(&fields, &info, &strings) != DECODE_OK ||
	    !(pipe_number & FRAME_PIPE_PEER_INITIATED) ||
	    stream_table_has_pipe(table, pipe_number) ||
	    (info.is_duplex && !table->handshake->is_two_way))
		return false;
	table->recv.opened_count++;
	if (table->interrupt_reason)
		return true;
	access_bind_origin(&table->access, &info);
	struct pipe *pipe = recv_stream_open(table, pipe_number, &info, frame->header.flags);

	if (info.is_duplex)
		send_stream_open_reverse(table, pipe_number, pipe);
	if (access_admit_pipe(&table->access, RIGHT_SEND, pipe))
		switch_offer_pipe(port, pipe);
	return true;
}

static bool handle_stream_frame(struct stream_table *table, const struct frame *frame,
				enum stream_direction direction)
{
	uint32_t pipe_number = frame->header.pipe_number ^ FRAME_PIPE_PEER_INITIATED;
	struct stream *stream = stream_table_find(table, direction, pipe_number);

	/* The frame crossed a CLOSE, or the OPEN of its pipe was lost. */
	if (!stream)
		return true;
	if (direction == STREAM_SEND)
		return send_stream_handle_frame(send_stream_from_base(stream), frame);
	return table->interrupt_reason || recv_stream_handle_frame(stream, frame);
}

static bool handle_frame(struct stream_table *table, struct port *port, const struct frame *frame)
{
	bool is_two_way = table->handshake->is_two_way;

	switch (frame->header.type) {
	case FRAME_ACK:
		return !is_two_way || sequencer_handle_ack(table->sequencer, frame->header.offset);
	case FRAME_LOST:
		return is_two_way && handle_loss_report(table, frame);
	case FRAME_OPEN:
		return handle_open(table, port, frame);
	case FRAME_START:
	case FRAME_DATA:
	case FRAME_HOLE:
	case FRAME_END:
	case FRAME_ABORT:
	case FRAME_WANT:
	case FRAME_SEEK:
	case FRAME_REWOUND:
	case FRAME_PREFIX:
	case FRAME_SETTLE:
		return handle_stream_frame(table, frame, STREAM_RECV);
	case FRAME_CREDIT:
	case FRAME_ANSWER:
	case FRAME_CLOSE:
	case FRAME_DEMAND:
		return handle_stream_frame(table, frame, STREAM_SEND);
	default:
		return !frame_type_to_string(frame->header.type) &&
		       (frame->header.flags & FRAME_IGNORABLE);
	}
}

static bool decode_bye(const struct frame *frame, struct bye *bye)
{
	struct reader fields = frame_create_reader(frame);

	bye->opened_pipe_count = frame->header.offset;
	return frame_decode_reason(&fields, &bye->strings) == DECODE_OK;
}

static void reject_frame(struct connection *connection, enum frame_type type)
{
	if (frame_type_to_string(type))
		connection_set_error(connection, CONNECTION_REJECTED,
				     "peer sent an invalid %s frame", frame_type_to_string(type));
	else
		connection_set_error(connection, CONNECTION_REJECTED,
				     "peer sent unknown frame type %u (upgrade the local vpipe)",
				     type);
}

bool dispatch_frames(struct stream_table *table, struct port *port, struct bye *bye)
{
	struct connection *connection = table->sequencer->connection;
	bool has_bye = false;

	while (!has_bye && connection->error == CONNECTION_OK) {
		if (!table->handshake->is_two_way)
			recv_stream_update_backpressure(table);
		if (connection->is_paused)
			break;
		struct frame frame;
		struct frame_header *header = &frame.header;
		enum scan_result result = sequencer_next_frame(table->sequencer, &frame);

		if (result == SCAN_INCOMPLETE)
			break;
		/* A valid header proves the loss, with no wait for the next frame or heartbeat. */
		if (result == SCAN_CORRUPT) {
			header->sequence += frame_is_sequenced(header->type);
			header->type = FRAME_ACK;
			header->flags = 0;
		}
		if (result == SCAN_CORRUPT ||
		    (result == SCAN_FRAME && connection->error == CONNECTION_OK))
			sequencer_record_received(table->sequencer, header);
		if (result == SCAN_FRAME && connection->error == CONNECTION_OK) {
			has_bye = header->type == FRAME_BYE && decode_bye(&frame, bye);
			if (!has_bye && !handle_frame(table, port, &frame))
				reject_frame(connection, header->type);
		}
		slice_release(&frame.payload);
	}
	return has_bye;
}
