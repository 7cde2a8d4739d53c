#include "dump/conversation.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "dump/frame_printer.h"
#include "link/frame_batch.h"

constexpr size_t MIN_SCAN_BUFFER_SIZE = 64 << 10;
constexpr unsigned MAX_TAG_RESETS = 16;

void conversation_init(struct conversation *conversation, struct link_tracker *link_tracker,
		       const struct ip_endpoint *endpoints)
{
	*conversation = (struct conversation){ .link_tracker = link_tracker };
	for (size_t i = 0; i < 2; i++) {
		struct tcp_stream *stream = &conversation->streams[i];

		stream->conversation = conversation;
		stream->analysis = link_tracker->analysis;
		stream->tag_resets_left = MAX_TAG_RESETS;
		if (endpoints)
			stream->source_address = ip_endpoint_format(&endpoints[i]);
	}
}

static struct tcp_stream *get_reverse_stream(const struct tcp_stream *stream)
{
	struct tcp_stream *streams = stream->conversation->streams;

	return &streams[stream == &streams[0]];
}

static struct printer *begin_line(const struct tcp_stream *stream, const char *type)
{
	const char *source = stream->source_address.text;

	return analysis_begin_line(stream->analysis, source[0] ? source : nullptr,
				   get_reverse_stream(stream)->source_address.text, type);
}

static void print_byte_count(const struct tcp_stream *stream, const char *type, uint64_t size)
{
	struct printer *printer = begin_line(stream, type);

	if (!printer)
		return;
	printer_add_number(printer, "bytes", size);
	printer_end_line(printer, nullptr, 0);
}

/* Prints the missing or unframed bytes since the last frame, if `is_link_stream`. Resets both. */
static void report_skipped_bytes(struct tcp_stream *stream, bool is_link_stream)
{
	if (is_link_stream && stream->missing_bytes > 0) {
		print_byte_count(stream, "GAP", stream->missing_bytes);
	} else if (is_link_stream && stream->unframed_bytes > 0 && !stream->is_out_of_sync) {
		print_byte_count(stream, "JUNK", stream->unframed_bytes);
		stream->analysis->counts.unframed_bytes +=
			stream->has_frames ? stream->unframed_bytes : 0;
	}
	stream->unframed_bytes = stream->missing_bytes = 0;
}

static void set_side(struct tcp_stream *stream, struct tracked_side *side)
{
	stream->side = side;
	get_reverse_stream(stream)->side = tracked_side_get_peer(side);
	stream->conversation->generation = side->link->connection_count;
}

static void detach_link(struct conversation *conversation)
{
	if (conversation->streams[0].side)
		conversation->streams[0].side->link->reference_count--;
	conversation->streams[0].side = conversation->streams[1].side = nullptr;
}

static void attach_link(struct tcp_stream *stream, const struct parsed_frame *parsed)
{
	struct link_tracker *tracker = stream->conversation->link_tracker;
	struct tcp_stream *peer = get_reverse_stream(stream);

	/* One-way links may follow one another in one stream. */
	if (stream->state == TCP_STREAM_ENDED && parsed_frame_has_type(parsed, FRAME_PREFACE))
		detach_link(stream->conversation);
	if (!stream->side) {
		set_side(stream, &link_tracker_create_link(tracker)->sides[0]);
		text_update_if_nonempty(&stream->side->label.address, stream->source_address.text);
		text_update_if_nonempty(&peer->side->label.address, peer->source_address.text);
	}

	struct tracked_side *side = link_tracker_resolve_side(tracker, stream->side, parsed);

	if (side != stream->side)
		set_side(stream, side);
}

static void handle_frame(struct tcp_stream *stream, struct parsed_frame *parsed, size_t wire_size)
{
	struct analysis_counts *counts = &stream->analysis->counts;

	parsed_frame_decode(parsed, &stream->decryptor, stream->analysis);
	bool is_preface = parsed_frame_has_type(parsed, FRAME_PREFACE);

	report_skipped_bytes(stream, stream->has_frames || is_preface);
	attach_link(stream, parsed);
	tracked_link_advance_time(stream->side->link);
	stream->side->sent_bytes += wire_size;
	tracked_side_mark_seen(stream->side);
	stream->has_frames = true;
	stream->is_out_of_sync =
		parsed->status == FRAME_STATUS_TRUNCATED || parsed->status == FRAME_STATUS_CORRUPT;
	if (is_preface) {
		stream->tag_resets_left = 0;
		stream->conversation->is_subflow |= parsed->preface.is_subflow;
	}
	if (is_preface && parsed->preface.is_keyed && parsed->preface.is_two_way)
		stream->state = TCP_STREAM_EXPECTS_TLS;
	else if (parsed_frame_is_end_of_link(parsed))
		stream->state = TCP_STREAM_ENDED;
	else if (is_preface || stream->state == TCP_STREAM_EXPECTS_TLS)
		stream->state = TCP_STREAM_FRAMES;
	stream->scanner.has_tag = stream->state != TCP_STREAM_ENDED;
	counts->frames++;
	counts->truncated_frames += parsed->status == FRAME_STATUS_TRUNCATED;
	counts->corrupt_frames += parsed->status > FRAME_STATUS_TRUNCATED;

	const char *pipe_name =
		link_tracker_handle_frame(stream->conversation->link_tracker, stream->side, parsed);
	const char *type = frame_type_to_string(parsed->frame.header.type);
	struct printer *printer = begin_line(stream, type ? type : "UNKNOWN");

	if (printer)
		frame_printer_print_line(printer, parsed, pipe_name);
}

static void discard_buffer(struct tcp_stream *stream)
{
	struct slice remainder = scanner_pop_remaining(&stream->scanner);

	slice_release(&remainder);
}

static void handle_tls_start(struct tcp_stream *stream, size_t size)
{
	struct printer *printer = begin_line(stream, "TLS");

	if (printer) {
		printer_add_text(printer, "note", "a keyed link: only --trace shows its frames");
		printer_end_line(printer, nullptr, 0);
	}
	stream->analysis->counts.tls_streams++;
	stream->state = TCP_STREAM_TLS;
	stream->side->link->is_opaque = true;
	stream->side->sent_bytes += size + stream->scanner.buffered_bytes;
	discard_buffer(stream);
}

/*
 * A capture that starts inside a frame may first find the frames of a nested link, which is the
 * payload of a pipe. Unframed bytes after those begin with a frame of the outer link, so they are
 * scanned again without the tag.
 */
static void reset_tag_and_rescan(struct tcp_stream *stream, const struct slice *unframed)
{
	struct slice remainder = scanner_pop_remaining(&stream->scanner);

	stream->scanner.has_tag = false;
	stream->tag_resets_left--;
	scanner_append_bytes(&stream->scanner, unframed->data, unframed->size);
	scanner_append_bytes(&stream->scanner, remainder.data, remainder.size);
	slice_release(&remainder);
}

static void handle_unframed_bytes(struct tcp_stream *stream, const struct slice *unframed)
{
	bool is_truncated_header = stream->scanner.is_eof && unframed->size < FRAME_HEADER_SIZE &&
				   unframed->data[0] == frame_magic[0] &&
				   stream->unframed_bytes == 0;

	if (stream->state == TCP_STREAM_EXPECTS_TLS)
		handle_tls_start(stream, unframed->size);
	else if (stream->scanner.has_tag && stream->tag_resets_left > 0 && !stream->is_out_of_sync)
		reset_tag_and_rescan(stream, unframed);
	else if (is_truncated_header && stream->has_frames && !stream->is_out_of_sync)
		stream->analysis->counts.truncated_frames++;
	else
		stream->unframed_bytes += unframed->size;
}

/* Handles the frames in the BATCH `frame`, of `wire_size` bytes. Returns false if it is invalid. */
static bool handle_batch(struct tcp_stream *stream, const struct frame *frame, size_t wire_size)
{
	struct frame_batch batch = {};
	struct parsed_frame parsed;

	if (frame_batch_decode(&batch, frame) != DECODE_OK)
		return false;
	while (!analysis_is_at_frame_limit(stream->analysis) &&
	       frame_batch_pop_frame(&batch, &parsed.frame)) {
		parsed.status = FRAME_STATUS_VALID;
		handle_frame(stream, &parsed, wire_size);
		parsed_frame_clear(&parsed);
		wire_size = 0;
	}
	frame_batch_clear(&batch);
	return true;
}

/* Consumes `parsed->frame`, which the scanner or end_streaming_crc() has produced. */
static void handle_scan_result(struct tcp_stream *stream, enum scan_result result,
			       struct parsed_frame *parsed)
{
	static const enum frame_status statuses[] = {
		[SCAN_FRAME] = FRAME_STATUS_VALID,
		[SCAN_CORRUPT] = FRAME_STATUS_CORRUPT,
		[SCAN_TRUNCATED] = FRAME_STATUS_TRUNCATED,
	};

	if (result == SCAN_UNFRAMED) {
		handle_unframed_bytes(stream, &parsed->frame.payload);
		slice_release(&parsed->frame.payload);
		return;
	}
	size_t wire_size = FRAME_HEADER_SIZE + parsed->frame.header.length;

	parsed->status = statuses[result];
	if (parsed_frame_has_type(parsed, FRAME_BATCH) &&
	    !handle_batch(stream, &parsed->frame, wire_size))
		parsed->status = FRAME_STATUS_INVALID;
	if (!parsed_frame_has_type(parsed, FRAME_BATCH))
		handle_frame(stream, parsed, wire_size);
	stream->has_corruption |= result == SCAN_CORRUPT;
	if (result == SCAN_CORRUPT && stream->tag_resets_left > 0)
		stream->scanner.has_tag = false;
	parsed_frame_clear(parsed);
}

static void scan_frames(struct tcp_stream *stream)
{
	struct parsed_frame parsed;
	enum scan_result result;

	while (!analysis_is_at_frame_limit(stream->analysis) &&
	       (result = scanner_next_frame(&stream->scanner, &parsed.frame)) != SCAN_INCOMPLETE)
		handle_scan_result(stream, result, &parsed);
}

/* Returns true, having consumed the header, if `data` starts a frame to checksum in place. */
static bool begin_streaming_crc(struct tcp_stream *stream, const uint8_t *data, size_t size)
{
	const struct scanner *scanner = &stream->scanner;
	struct frame_header *header = &stream->crc_header;
	struct reader in = reader_create(data, size);

	if (scanner->buffered_bytes > 0 || !scanner->has_tag ||
	    frame_decode_header(&in, header) != DECODE_OK || header->tag != scanner->tag)
		return false;
	/* The payload of any other frame has to be decoded. */
	if (header->type != FRAME_DATA || header->flags & (FRAME_DEFLATED | FRAME_MESSAGES) ||
	    header->length <= STREAMING_CRC_TAIL_SIZE)
		return false;
	stream->crc_remaining_bytes = header->length;
	stream->crc = 0;
	return true;
}

/* Handles the frame, complete or not. A valid one gets an uninitialised payload of its size. */
static void end_streaming_crc(struct tcp_stream *stream)
{
	enum scan_result result = SCAN_FRAME;
	struct parsed_frame parsed;

	parsed.frame = (struct frame){ .header = stream->crc_header };
	if (stream->crc_remaining_bytes > 0) {
		result = SCAN_TRUNCATED;
	} else if (stream->crc != stream->crc_header.payload_checksum) {
		result = SCAN_CORRUPT;
	} else {
		discard_buffer(stream);
		parsed.frame.payload = slice_allocate(stream->crc_header.length);
	}
	stream->crc_remaining_bytes = 0;
	handle_scan_result(stream, result, &parsed);
}

/* Returns how many of the `size` bytes belong to the frame. */
static size_t update_streaming_crc(struct tcp_stream *stream, const uint8_t *data, size_t size)
{
	size_t remaining = stream->crc_remaining_bytes, length = MIN(size, remaining);
	size_t tail_offset = MIN(length, remaining - MIN(remaining, STREAMING_CRC_TAIL_SIZE));

	stream->crc = checksum_update(stream->crc, data, length);
	stream->crc_remaining_bytes -= (uint32_t)length;
	scanner_append_bytes(&stream->scanner, data + tail_offset, length - tail_offset);
	if (length == remaining)
		end_streaming_crc(stream);
	return length;
}

/* Scans the buffered bytes as if at end of file. */
static void flush_partial_frame(struct tcp_stream *stream)
{
	if (stream->crc_remaining_bytes > 0 && !analysis_is_at_frame_limit(stream->analysis))
		end_streaming_crc(stream);
	scanner_set_eof(&stream->scanner);
	scan_frames(stream);
	stream->scanner.is_eof = false;
}

/* After corruption, or with an untrusted tag, a whole frame may have to be scanned again. */
static bool can_use_streaming_crc(const struct tcp_stream *stream)
{
	const struct dissector_config *config = &stream->analysis->config;
	bool needs_payload =
		config->extractor || (config->printer && config->printer->should_print_payload);

	return !needs_payload && !stream->analysis->is_raw && stream->tag_resets_left == 0 &&
	       !stream->has_corruption && !frame_cipher_is_active(&stream->decryptor.cipher);
}

/* Consumes bytes up to the end of the current frame at most, and returns their count. */
static size_t consume_frame_bytes(struct tcp_stream *stream, const uint8_t *data, size_t size)
{
	struct scanner *scanner = &stream->scanner;

	if (stream->crc_remaining_bytes > 0)
		return update_streaming_crc(stream, data, size);
	if (can_use_streaming_crc(stream) && begin_streaming_crc(stream, data, size))
		return FRAME_HEADER_SIZE;
	if (scanner->frame_size > scanner->buffered_bytes)
		size = MIN(size, scanner->frame_size - scanner->buffered_bytes);
	scanner_append_bytes(scanner, data, size);
	return size;
}

void tcp_stream_add_bytes(struct tcp_stream *stream, struct captured_bytes bytes)
{
	while (bytes.size > 0 && stream->state != TCP_STREAM_TLS &&
	       !analysis_is_at_frame_limit(stream->analysis)) {
		size_t consumed_bytes = consume_frame_bytes(stream, bytes.data, bytes.size);

		stream->byte_count += consumed_bytes;
		bytes.data += consumed_bytes;
		bytes.size -= consumed_bytes;
		if (stream->crc_remaining_bytes == 0)
			scan_frames(stream);
	}
	if (stream->state == TCP_STREAM_TLS) {
		stream->side->sent_bytes += captured_bytes_get_length(&bytes);
	} else if (bytes.missing_size > 0) {
		flush_partial_frame(stream);
		stream->missing_bytes += bytes.missing_size;
		stream->is_out_of_sync = true;
	}
}

bool tcp_stream_is_inside_frame(const struct tcp_stream *stream)
{
	return stream->scanner.buffered_bytes > 0 || stream->crc_remaining_bytes > 0;
}

struct tracked_link *conversation_get_link(const struct conversation *conversation)
{
	const struct tracked_side *side = conversation->streams[0].side;

	if (!side || conversation->is_subflow)
		return nullptr;
	return side->link->connection_count == conversation->generation ? side->link : nullptr;
}

size_t conversation_get_buffer_size(const struct conversation *conversation)
{
	size_t size = 0;

	for (size_t i = 0; i < 2; i++) {
		const struct scanner *scanner = &conversation->streams[i].scanner;

		if (scanner->buffered_bytes > 0)
			size += MAX(scanner->buffer.size, MIN_SCAN_BUFFER_SIZE);
	}
	return size;
}

static void flush_streams(struct conversation *conversation)
{
	for (size_t i = 0; i < 2; i++) {
		struct tcp_stream *stream = &conversation->streams[i];

		flush_partial_frame(stream);
		report_skipped_bytes(stream, stream->has_frames &&
						     !analysis_is_at_frame_limit(stream->analysis));
	}
}

void conversation_handle_close(struct conversation *conversation)
{
	flush_streams(conversation);
	if (conversation_get_link(conversation))
		link_tracker_handle_disconnect(conversation_get_link(conversation));
}

void conversation_clear(struct conversation *conversation)
{
	flush_streams(conversation);
	detach_link(conversation);
	for (size_t i = 0; i < COUNT_OF(conversation->streams); i++) {
		scanner_clear(&conversation->streams[i].scanner);
		stream_decryptor_clear(&conversation->streams[i].decryptor);
	}
}
