#include "dump/frame_printer.h"

#include "dump/control_printer.h"
#include "dump/pipe_printer.h"
#include "pipe/attempt.h"

static void print_preface(struct printer *printer, const struct preface *preface)
{
	printer_add_number(printer, "version", preface->version);
	printer_add_flag(printer, preface->is_two_way ? "two_way" : "one_way", true);
	printer_add_flag(printer, "dials", preface->is_initiator);
	printer_add_flag(printer, "keyed", preface->is_keyed);
	printer_add_flag(printer, "authorized_keys", preface->has_authorized_keys);
	printer_add_flag(printer, "shares_stderr", preface->shares_stderr);
	printer_add_id(printer, preface->is_subflow ? "joins" : "resumes",
		       &preface->resume_link_id);
}

static void print_hello(struct printer *printer, const struct hello *hello)
{
	static const char *const role_names[] = {
		[ROLE_SENDER] = "sender",
		[ROLE_RECEIVER] = "receiver",
		[ROLE_RELAY] = "relay",
		[ROLE_OBSERVER] = "observer",
	};

	printer_add_text(printer, "node", hello->node.name);
	printer_add_id(printer, "id", &hello->node.id);
	printer_add_text(printer, "role", role_names[hello->role]);
	printer_add_number(printer, "window", hello->window_bytes);
	printer_add_nonzero(printer, "window_messages", hello->window_messages);
	printer_add_nonzero(printer, "pipes", hello->pipe_count);
	printer_add_duration(printer, "timeout", hello->timeout_ns);
	printer_add_flag(printer, "no_compress", !hello->allows_compression);
	printer_add_nonzero(printer, "forwarding", hello->forwarding.operand_checksum);
	if (forwarding_has_patterns(&hello->forwarding))
		printer_add_text(printer, "connect", hello->forwarding.connect_patterns);
	printer_add_nonzero(printer, "reorder", hello->reorder_bytes);
	if (hello->resume_timeout_ns > 0 || hello->reorder_bytes > 0)
		printer_add_id(printer, "link", &hello->link_id);
	if (hello->resume_timeout_ns == 0)
		return;
	printer_add_duration(printer, "resume", hello->resume_timeout_ns);
	printer_add_number(printer, "connection", hello->generation);
	printer_add_number(printer, "received", hello->received_frame_count);
}

/* Prints which messages `chunk` contains. It begins in message `first_index`. */
static void print_messages(struct printer *printer, const struct chunk *chunk, uint64_t first_index)
{
	static const char *const part_names[] = {
		[CHUNK_FIRST] = "first",
		[CHUNK_MIDDLE] = "middle",
		[CHUNK_LAST] = "last",
	};

	printer_add_number(printer, "message", first_index);
	if (chunk->type == CHUNK_COMPLETE)
		printer_add_number(printer, "messages", chunk->message_count);
	else if (chunk->type == CHUNK_GAP)
		printer_add_number(printer, "gap", chunk->message_count);
	else
		printer_add_text(printer, "part", part_names[chunk->type]);
}

static void print_data(struct printer *printer, const struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;

	printer_add_number(printer, "offset", header->offset);
	printer_add_number(printer, "bytes", parsed->data.chunk.slice.size);
	if (header->flags & FRAME_MESSAGES)
		print_messages(printer, &parsed->data.chunk, parsed->data.position.messages);
	if (header->flags & FRAME_DEFLATED)
		printer_add_number(printer, "deflated", header->length);
	printer_add_flag(printer, "more", header->flags & FRAME_MORE);
	printer_add_flag(printer, "paced", header->flags & FRAME_PACED);
}

static void print_start_list(struct printer *printer, const struct slice *payload)
{
	struct start_list list;

	if (!start_list_decode(payload, &list))
		return;
	printer_add_number(printer, "first_message", list.first_message_index);
	printer_add_number(printer, "subscribers", list.entry_count);
}

static void print_credit(struct printer *printer, const struct parsed_frame *parsed)
{
	printer_add_number(printer, "taken", parsed->frame.header.offset);
	printer_add_number(printer, "limit", parsed->credit.byte_limit);
	printer_add_nonzero(printer, "messages", parsed->credit.consumed_message_count);
	if (parsed->credit.reports_durability)
		printer_add_number(printer, "durable", parsed->credit.durable_message_count);
}

static void print_encrypted_record(struct printer *printer, const struct parsed_frame *parsed)
{
	static const char *const error_names[] = {
		[RECORD_NEEDS_KEY] = "needs_key",
		[RECORD_NEEDS_PREFACE] = "needs_preface",
		[RECORD_WRONG_KEY] = "wrong_key",
	};
	const struct frame_header *header = &parsed->frame.header;

	printer_add_number(printer, "record", header->offset);
	printer_add_number(printer, "length", header->length);
	printer_add_flag(printer, "last", header->flags & FRAME_LAST_RECORD);
	printer_add_flag(printer, error_names[parsed->record_error], true);
}

static void print_open(struct printer *printer, const struct parsed_frame *parsed)
{
	uint8_t flags = parsed->frame.header.flags;

	pipe_printer_print_info(printer, &parsed->info);
	printer_add_flag(printer, "started", flags & FRAME_STARTED);
	printer_add_flag(printer, "reopened", flags & FRAME_REOPENED);
	printer_add_flag(printer, "continued", flags & FRAME_CONTINUED);
	printer_add_flag(printer, "rewindable", flags & FRAME_REWINDABLE);
}

static void print_pass_frame(struct printer *printer, const struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;

	if (header->type == FRAME_REWOUND) {
		printer_add_number(printer, "offset", header->offset);
		printer_add_number(printer, "position", parsed->rewound_position);
	} else if (header->type == FRAME_PREFIX) {
		printer_add_number(printer, "bytes", parsed->prefix.size);
	} else if (header->type == FRAME_SETTLE) {
		printer_add_flag(printer, "final", header->flags & FRAME_FINAL);
	} else {
		printer_add_flag(printer, "idle", header->flags & FRAME_IDLE);
		printer_add_flag(printer, "hash", header->flags & FRAME_HASH);
		if (header->flags & FRAME_REWIND)
			printer_add_number(printer, "rewind", header->offset);
	}
}

static void print_fields(struct printer *printer, const struct parsed_frame *parsed)
{
	const struct frame_header *header = &parsed->frame.header;

	switch (header->type) {
	case FRAME_PREFACE:
		print_preface(printer, &parsed->preface);
		break;
	case FRAME_HELLO:
		print_hello(printer, &parsed->hello);
		break;
	case FRAME_ACK:
		printer_add_number(printer, "received", header->offset);
		printer_add_nonzero(printer, "on_connection", header->pipe_number);
		break;
	case FRAME_REFUSE:
		printer_add_text(printer, "reason", parsed->strings.reason);
		break;
	case FRAME_ENCRYPTED:
		print_encrypted_record(printer, parsed);
		break;
	case FRAME_BYE:
		printer_add_number(printer, "pipes", header->offset);
		printer_add_text(printer, "reason", parsed->strings.reason);
		break;
	case FRAME_LOST:
		printer_add_number(printer, "first", header->offset);
		printer_add_number(printer, "count", parsed->lost_count);
		break;
	case FRAME_OPEN:
		print_open(printer, parsed);
		break;
	case FRAME_HOLE:
		printer_add_number(printer, "offset", parsed->frame.header.offset);
		printer_add_number(printer, "bytes", parsed->data.chunk.hole_size);
		break;
	case FRAME_DATA:
		print_data(printer, parsed);
		break;
	case FRAME_END:
		printer_add_number(printer, "bytes", header->offset);
		printer_add_nonzero(printer, "messages", parsed->end.message_count);
		printer_add_nonzero(printer, "repeated", parsed->end.repeated_bytes);
		printer_add_exit_status(printer, parsed->end.status);
		printer_add_flag(printer, "partial", header->flags & FRAME_PARTIAL);
		printer_add_flag(printer, "skipped", header->flags & FRAME_SKIPPED);
		break;
	case FRAME_ABORT:
		printer_add_number(printer, "offset", header->offset);
		printer_add_flag(printer, "final", header->flags & FRAME_FINAL);
		printer_add_text(printer, "reason", parsed->strings.reason);
		break;
	case FRAME_SEEK:
		printer_add_number(printer, "position", parsed->seek.position);
		printer_add_number(printer, "source_offset", parsed->seek.prefix.size);
		printer_add_flag(printer, "delta", parsed->seek.is_delta);
		break;
	case FRAME_REWOUND:
	case FRAME_PREFIX:
	case FRAME_SETTLE:
	case FRAME_DEMAND:
		print_pass_frame(printer, parsed);
		break;
	case FRAME_WANT:
		printer_add_number(printer, "offset", header->offset);
		printer_add_number(printer, "window", parsed->want.window_bytes);
		break;
	case FRAME_CREDIT:
		print_credit(printer, parsed);
		break;
	case FRAME_START:
		print_start_list(printer, &parsed->frame.payload);
		break;
	case FRAME_ANSWER:
	case FRAME_CLOSE:
		break;
	default:
		printer_add_number(printer, "code", header->type);
		printer_add_number(printer, "length", header->length);
		printer_add_flag(printer, "ignorable", header->flags & FRAME_IGNORABLE);
	}
}

static void print_invalid_frame(struct printer *printer, const struct parsed_frame *parsed)
{
	printer_add_number(printer, "offset", parsed->frame.header.offset);
	printer_add_number(printer, "length", parsed->frame.header.length);
	printer_add_flag(printer, "cut", parsed->status == FRAME_STATUS_TRUNCATED);
	printer_add_flag(printer, "damaged", parsed->status == FRAME_STATUS_CORRUPT);
	printer_add_flag(printer, "invalid", parsed->status == FRAME_STATUS_INVALID);
}

static void print_list_items(struct printer *printer, const struct parsed_frame *parsed)
{
	struct reader in = frame_create_reader(&parsed->frame);
	struct codec_strings strings;
	struct heartbeat_entry entry;
	struct response response;

	while (parsed_frame_has_type(parsed, FRAME_ANSWER) &&
	       codec_decode_response(&in, &response, &strings) == DECODE_OK) {
		printer_begin_item(printer, "answers", nullptr);
		pipe_printer_print_response(printer, &response);
	}
	while (parsed_frame_has_type(parsed, FRAME_ACK) &&
	       frame_decode_heartbeat_entry(&in, &entry, &strings) == DECODE_OK) {
		printer_begin_item(printer, "waiting", nullptr);
		printer_add_pipe(printer, entry.name,
				 entry.pipe_number & ~FRAME_PIPE_PEER_INITIATED);
		printer_add_number(printer, "offset", entry.offset);
		printer_add_text(printer, "awaits",
				 wait_cause_get_name(wait_cause_from_reason(entry.wait_reason)));
	}
}

void frame_printer_print_line(struct printer *printer, const struct parsed_frame *parsed,
			      const char *pipe_name)
{
	const struct frame_header *header = &parsed->frame.header;
	const struct slice *payload = &parsed->frame.payload;

	if (parsed_frame_has_pipe(parsed))
		printer_add_pipe(printer, pipe_name,
				 header->pipe_number & ~FRAME_PIPE_PEER_INITIATED);
	if (parsed->status == FRAME_STATUS_VALID)
		print_fields(printer, parsed);
	else
		print_invalid_frame(printer, parsed);
	if (frame_is_sequenced(header->type))
		printer_add_number(printer, "seq", header->sequence);
	printer_add_flag(printer, "ack_now", header->flags & FRAME_ACK_NOW);
	printer_add_flag(printer, "again", parsed->is_retransmit);
	print_list_items(printer, parsed);
	control_printer_print_messages(printer, parsed, pipe_name);
	if (parsed_frame_has_type(parsed, FRAME_DATA))
		payload = &parsed->data.chunk.slice;
	/* A HELLO contains the link's resume secret, which must not leak into a bug report. */
	printer_end_line(printer, payload->data, header->type == FRAME_HELLO ? 0 : payload->size);
}
