#include "dump/datagram_printer.h"

#include <inttypes.h>

#include "base/units.h"
#include "dump/group_flow.h"
#include "dump/pipe_printer.h"
#include "route/announcement.h"

static void print_tag(struct printer *printer, const char *key, uint64_t tag)
{
	char text[sizeof("0123456789abcdef")];

	snprintf(text, sizeof(text), "%012" PRIx64, tag);
	printer_add_text(printer, key, text);
}

static void print_pipe(struct printer *printer, struct tracked_group *group, uint32_t pipe_number)
{
	printer_add_pipe(printer, group ? group_flow_get_name(group, pipe_number) : nullptr,
			 pipe_number);
}

static void print_offer(struct printer *printer, const struct offer_record *offer)
{
	static const char *const state_names[] = {
		[OFFER_OPEN] = "open",
		[OFFER_ENDED] = "ended",
		[OFFER_ABORTED] = "aborted",
	};

	printer_add_pipe(printer, offer->info.name, offer->pipe_number);
	printer_add_text(printer, "state", state_names[offer->state]);
	printer_add_number(printer, "bytes", offer->sent.bytes);
	printer_add_nonzero(printer, "messages", offer->sent.messages);
	printer_add_number(printer, "oldest_block", offer->oldest_block);
	printer_add_number(printer, "next_block", offer->next_block);
	printer_add_exit_status(printer, offer->status);
	printer_add_text(printer, "reason", offer->reason);
	printer_add_text(printer, "awaits",
			 wait_cause_get_name(wait_cause_from_reason(offer->wait_reason)));
	if (offer->blocking_tag)
		print_tag(printer, "listener", offer->blocking_tag);
	pipe_printer_print_info(printer, &offer->info);
	printer_add_flag(printer, "started", offer->is_started);
	printer_add_flag(printer, "calling", offer->is_in_join_phase);
	printer_add_flag(printer, "joinable", offer->is_joinable);
	printer_add_flag(printer, "partial", offer->is_partial);
	printer_add_flag(printer, "rewindable", offer->is_rewindable);
	printer_add_flag(printer, "resumable", offer->is_resumable);
}

static void print_receipt(struct printer *printer, const struct receipt_record *receipt)
{
	static const char *const kind_names[] = {
		[RECEIPT_ADMITTED] = "admitted",
		[RECEIPT_POLLED] = "polled",
		[RECEIPT_REFUSED] = "refused",
		[RECEIPT_GONE] = "gone",
	};

	print_tag(printer, "listener", receipt->receiver_tag);
	printer_add_flag(printer, kind_names[receipt->kind], true);
	printer_add_number(printer, "first_block", receipt->first_block);
	printer_add_number(printer, "answers", receipt->response_count);
	printer_add_text(printer, "reason", receipt->reason);
}

static void print_progress(struct printer *printer, const struct progress_record *progress)
{
	printer_add_number(printer, "next_block", progress->next_block);
	printer_add_number(printer, "room", progress->credit_bytes);
	printer_add_number(printer, "taken", progress->consumed_bytes);
	if (progress->has_message_credit)
		printer_add_number(printer, "message_room", progress->message_credit);
	if (progress->is_waiting)
		printer_add_number(printer, "resume_offset", progress->resume_offset);
	printer_add_flag(printer, "admitted", progress->is_admitted);
	printer_add_flag(printer, "backlog", progress->has_backlog);
	printer_add_flag(printer, "no_compress", progress->forbids_compression);
	printer_add_flag(printer, "can_wait", progress->can_wait);
	printer_add_flag(printer, "all_blocks", progress->has_all_blocks);
}

static void print_responses(struct printer *printer, const struct answers_record *responses)
{
	struct reader in = responses->list;
	struct codec_strings strings;
	struct response response;

	printer_add_number(printer, "first", responses->first_index);
	printer_add_flag(printer, "final", responses->is_final);
	while (codec_decode_response(&in, &response, &strings) == DECODE_OK) {
		printer_begin_item(printer, "records", "ANSWER");
		pipe_printer_print_response(printer, &response);
	}
}

static void print_subscription(struct printer *printer, const struct holding_record *subscription)
{
	struct reader in = subscription->announcement;
	struct announcement_storage storage;
	struct announcement announcement;

	printer_add_text(printer, "holder", id_format(&subscription->subscriber).text);
	if (announcement_decode(&in, &announcement, &storage) == DECODE_OK &&
	    announcement.type == ANNOUNCE_HOLD)
		printer_add_text(printer, "holds", announcement.subscription.text);
}

static void print_record(struct printer *printer, const struct record *record,
			 struct tracked_group *group)
{
	const char *name = record_get_type_name(record->type);
	uint32_t pipe_number;

	printer_begin_item(printer, "records", name ? name : "UNKNOWN");
	if (record->type != RECORD_OFFER && record_get_pipe_number(record, &pipe_number))
		print_pipe(printer, group, pipe_number);
	switch (record->type) {
	case RECORD_OFFER:
		print_offer(printer, &record->offer);
		break;
	case RECORD_RECEIPT:
		print_receipt(printer, &record->receipt);
		break;
	case RECORD_DEFER:
		print_tag(printer, "listener", record->defer.receiver_tag);
		printer_add_number(printer, "next_block", record->defer.next_block);
		printer_add_nonzero(printer, "kept", record->defer.kept.size);
		printer_add_flag(printer, "verifying", record->defer.is_verifying);
		break;
	case RECORD_PACERS:
		printer_add_number(printer, "count", record->pacers.count);
		printer_add_flag(printer, "poll", record->pacers.is_poll);
		break;
	case RECORD_PROGRESS:
		print_progress(printer, &record->progress);
		break;
	case RECORD_REQUEST:
		printer_add_number(printer, "block", record->request.block_id);
		printer_add_number(printer, "needed", record->request.needed_count);
		printer_add_number(printer, "missing",
				   symbol_bitmap_count_bits(record->request.missing));
		break;
	case RECORD_ANSWERS:
		print_responses(printer, &record->answers);
		break;
	case RECORD_HOLDING:
		print_subscription(printer, &record->holding);
		break;
	case RECORD_PASS:
	case RECORD_BYE:
	case RECORD_CENSUS:
	case RECORD_LEAVE:
		break;
	default:
		printer_add_number(printer, "code", record->type);
	}
}

static void print_symbol(struct printer *printer, const struct parsed_datagram *parsed)
{
	const struct symbol *symbol = &parsed->symbol;
	bool is_parity = symbol->index >= symbol->source_count;

	printer_add_number(printer, "block", symbol->block_id);
	printer_add_number(printer, "index", symbol->index);
	printer_add_number(printer, "of", symbol->source_count);
	if (parsed->status == DATAGRAM_STATUS_VALID)
		printer_add_number(printer, "bytes", symbol->size);
	printer_add_number(printer, "seq", symbol->sequence);
	printer_add_flag(printer, "parity", is_parity);
	printer_add_flag(printer, "again", parsed->is_repair && !is_parity);
	printer_add_flag(printer, "poll", symbol->is_poll);
}

static void print_fields(struct printer *printer, const struct parsed_datagram *parsed,
			 struct tracked_group *group)
{
	const struct notice *notice = &parsed->notice;

	switch (parsed->header.type) {
	case DATAGRAM_PIECE:
		print_pipe(printer, group, parsed->symbol.pipe_number);
		print_symbol(printer, parsed);
		break;
	case DATAGRAM_NOTICE:
		print_tag(printer, "sender", parsed->header.tag);
		printer_add_number(printer, "seq", notice->sequence);
		printer_add_number(printer, "crowd", notice->group_size);
		printer_add_duration(printer, "round_trip", notice->round_trip_us * MICROSECOND);
		printer_add_duration(printer, "keepalive", notice->keepalive_ms * MILLISECOND);
		break;
	case DATAGRAM_FEEDBACK:
		print_tag(printer, "listener", parsed->header.tag);
		printer_add_number(printer, "seen", parsed->feedback.highest_sequence);
		printer_add_number(printer, "received", parsed->feedback.received_count);
		printer_add_duration(printer, "held", parsed->feedback.ack_delay_us * MICROSECOND);
		printer_add_number(printer, "buffer", parsed->feedback.receive_buffer_bytes);
		break;
	}
}

void datagram_printer_print_line(struct printer *printer, const struct parsed_datagram *parsed,
				 struct tracked_group *group)
{
	static const char *const status_names[] = {
		[DATAGRAM_STATUS_TRUNCATED] = "cut",
		[DATAGRAM_STATUS_CORRUPT] = "damaged",
		[DATAGRAM_STATUS_INVALID] = "invalid",
		[DATAGRAM_STATUS_NEEDS_KEY] = "needs_key",
		[DATAGRAM_STATUS_WRONG_KEY] = "wrong_key",
	};
	struct reader records = parsed->records, payload = parsed->body;
	struct codec_strings strings;
	struct record record;

	if (parsed->has_fields)
		print_fields(printer, parsed, group);
	printer_add_flag(printer, "keyed", parsed->header.is_encrypted);
	if (parsed->status != DATAGRAM_STATUS_VALID) {
		printer_add_number(printer, "length", parsed->size);
		printer_add_flag(printer, status_names[parsed->status], true);
	}
	while (records.remaining_bytes > 0 &&
	       record_decode(&records, &record, &strings) == DECODE_OK)
		print_record(printer, &record, group);
	if (parsed->has_fields && parsed->header.type == DATAGRAM_PIECE)
		payload = reader_create(parsed->symbol.data, parsed->symbol.size);
	printer_end_line(printer, payload.cursor, payload.remaining_bytes);
}
