#include "group/record.h"

#include "base/memory.h"

enum offer_flag : uint8_t {
	OFFER_FLAG_STARTED = 1,
	OFFER_FLAG_JOIN_PHASE = 2,
	OFFER_FLAG_JOINABLE = 4,
	OFFER_FLAG_PARTIAL = 8,
	OFFER_FLAG_REWINDABLE = 16,
	OFFER_FLAG_RESUMABLE = 32,
};

enum progress_flag : uint8_t {
	PROGRESS_FLAG_ADMITTED = 1,
	PROGRESS_FLAG_BACKLOG = 2,
	PROGRESS_FLAG_NO_COMPRESSION = 4,
	PROGRESS_FLAG_MESSAGE_CREDIT = 8,
	PROGRESS_FLAG_CAN_WAIT = 16,
	PROGRESS_FLAG_ALL_BLOCKS = 32,
	PROGRESS_FLAG_WAITING = 64,
	PROGRESS_FLAG_HOLES = 128,
};

enum defer_flag : uint8_t { DEFER_FLAG_VERIFYING = 1, DEFER_FLAG_KEPT = 2 };

constexpr uint8_t PACERS_FLAG_POLL = 1;
constexpr uint8_t ANSWERS_FLAG_FINAL = 1;

const char *record_get_type_name(enum record_type type)
{
	static const char *const names[] = {
		[RECORD_OFFER] = "OFFER",     [RECORD_RECEIPT] = "RECEIPT",
		[RECORD_PACERS] = "PACERS",   [RECORD_BYE] = "BYE",
		[RECORD_CENSUS] = "CENSUS",   [RECORD_PROGRESS] = "PROGRESS",
		[RECORD_REQUEST] = "REQUEST", [RECORD_ANSWERS] = "ANSWERS",
		[RECORD_PASS] = "PASS",       [RECORD_LEAVE] = "LEAVE",
		[RECORD_HOLDING] = "HOLDING", [RECORD_DEFER] = "DEFER",
	};

	return type < COUNT_OF(names) ? names[type] : nullptr;
}

static void encode_reason(struct writer *writer, const char *reason)
{
	writer_write_text(writer, reason ? reason : "", MAX_RECORD_REASON_LENGTH);
}

static const char *decode_reason(struct reader *reader, struct codec_strings *strings)
{
	reader_read_text(reader, strings->reason, sizeof(strings->reason));
	return strings->reason;
}

static void encode_offer(struct writer *writer, const struct offer_record *offer)
{
	writer_write_u32(writer, offer->pipe_number);
	writer_write_u8(writer, offer->state);
	writer_write_u8(writer, (uint8_t)((offer->is_started ? OFFER_FLAG_STARTED : 0) |
					  (offer->is_in_join_phase ? OFFER_FLAG_JOIN_PHASE : 0) |
					  (offer->is_joinable ? OFFER_FLAG_JOINABLE : 0) |
					  (offer->is_partial ? OFFER_FLAG_PARTIAL : 0) |
					  (offer->is_rewindable ? OFFER_FLAG_REWINDABLE : 0) |
					  (offer->is_resumable ? OFFER_FLAG_RESUMABLE : 0)));
	writer_write_u32(writer, offer->oldest_block);
	writer_write_u32(writer, offer->next_block);
	writer_write_u64(writer, offer->sent.bytes);
	writer_write_u64(writer, offer->sent.messages);
	codec_encode_status(writer, offer->status);
	writer_write_u8(writer, (uint8_t)offer->wait_reason);
	writer_write_uint(writer, offer->blocking_tag, DATAGRAM_TAG_WIDTH);
	codec_encode_base_info(writer, &offer->info);
	encode_reason(writer, offer->reason);
	attribute_list_encode(writer, &offer->info.attributes);
}

static void decode_offer(struct reader *reader, struct offer_record *offer,
			 struct codec_strings *strings)
{
	offer->pipe_number = reader_read_u32(reader);
	offer->state = reader_read_bounded_u8(reader, OFFER_ABORTED);
	uint8_t flags = reader_read_u8(reader);

	offer->is_started = flags & OFFER_FLAG_STARTED;
	offer->is_in_join_phase = flags & OFFER_FLAG_JOIN_PHASE;
	offer->is_joinable = flags & OFFER_FLAG_JOINABLE;
	offer->is_partial = flags & OFFER_FLAG_PARTIAL;
	offer->is_rewindable = flags & OFFER_FLAG_REWINDABLE;
	offer->is_resumable = flags & OFFER_FLAG_RESUMABLE;
	offer->oldest_block = reader_read_u32(reader);
	offer->next_block = reader_read_u32(reader);
	reader_require(reader, block_get_distance(offer->oldest_block, offer->next_block) >= 0);
	offer->sent.bytes = reader_read_u64(reader);
	offer->sent.messages = reader_read_u64(reader);
	offer->status = codec_decode_status(reader);
	offer->wait_reason = codec_decode_wait_reason(reader);
	offer->blocking_tag = reader_read_uint(reader, DATAGRAM_TAG_WIDTH);
	codec_decode_base_info(reader, &offer->info, strings);
	reader_require(reader, !offer->info.is_duplex);
	reader_require(reader, !offer->is_rewindable || pipe_info_allows_rewind(&offer->info));
	offer->reason = decode_reason(reader, strings);
	attribute_list_decode(reader, &offer->info.attributes);
}

static void encode_receipt(struct writer *writer, const struct receipt_record *receipt)
{
	writer_write_uint(writer, receipt->receiver_tag, DATAGRAM_TAG_WIDTH);
	writer_write_u32(writer, receipt->pipe_number);
	writer_write_u8(writer, receipt->kind);
	writer_write_u32(writer, receipt->first_block);
	writer_write_u32(writer, receipt->response_count);
	encode_reason(writer, receipt->reason);
}

static void decode_receipt(struct reader *reader, struct receipt_record *receipt,
			   struct codec_strings *strings)
{
	receipt->receiver_tag = reader_read_uint(reader, DATAGRAM_TAG_WIDTH);
	receipt->pipe_number = reader_read_u32(reader);
	receipt->kind = reader_read_bounded_u8(reader, RECEIPT_GONE);
	receipt->first_block = reader_read_u32(reader);
	receipt->response_count = reader_read_u32(reader);
	receipt->reason = decode_reason(reader, strings);
}

static void encode_defer(struct writer *writer, const struct defer_record *defer)
{
	writer_write_uint(writer, defer->receiver_tag, DATAGRAM_TAG_WIDTH);
	writer_write_u32(writer, defer->pipe_number);
	writer_write_u32(writer, defer->next_block);
	writer_write_u8(writer, (uint8_t)((defer->is_verifying ? DEFER_FLAG_VERIFYING : 0) |
					  (defer->kept.size > 0 ? DEFER_FLAG_KEPT : 0)));
	if (defer->kept.size > 0)
		codec_encode_prefix(writer, &defer->kept);
}

static void decode_defer(struct reader *reader, struct defer_record *defer)
{
	defer->receiver_tag = reader_read_uint(reader, DATAGRAM_TAG_WIDTH);
	defer->pipe_number = reader_read_u32(reader);
	defer->next_block = reader_read_u32(reader);
	uint8_t flags = reader_read_u8(reader);

	defer->is_verifying = flags & DEFER_FLAG_VERIFYING;
	defer->kept = flags & DEFER_FLAG_KEPT ? codec_decode_prefix(reader) : (struct prefix){};
	reader_require(reader, defer->kept.size <= INT64_MAX);
}

static void encode_pacers(struct writer *writer, const struct pacers_record *pacers)
{
	writer_write_u8(writer, pacers->is_poll ? PACERS_FLAG_POLL : 0);
	writer_write_u8(writer, (uint8_t)pacers->count);
	for (size_t i = 0; i < pacers->count; i++)
		writer_write_uint(writer, pacers->tags[i], DATAGRAM_TAG_WIDTH);
}

static void decode_pacers(struct reader *reader, struct pacers_record *pacers)
{
	pacers->is_poll = reader_read_u8(reader) & PACERS_FLAG_POLL;
	pacers->count = reader_read_bounded_u8(reader, MAX_LIMITING_RECEIVERS);
	for (size_t i = 0; i < pacers->count; i++)
		pacers->tags[i] = reader_read_uint(reader, DATAGRAM_TAG_WIDTH);
}

static void encode_progress(struct writer *writer, const struct progress_record *progress)
{
	uint8_t flags = (progress->is_admitted ? PROGRESS_FLAG_ADMITTED : 0) |
			(progress->supports_holes ? PROGRESS_FLAG_HOLES : 0) |
			(progress->has_backlog ? PROGRESS_FLAG_BACKLOG : 0) |
			(progress->forbids_compression ? PROGRESS_FLAG_NO_COMPRESSION : 0) |
			(progress->has_message_credit ? PROGRESS_FLAG_MESSAGE_CREDIT : 0) |
			(progress->can_wait ? PROGRESS_FLAG_CAN_WAIT : 0) |
			(progress->has_all_blocks ? PROGRESS_FLAG_ALL_BLOCKS : 0) |
			(progress->is_waiting ? PROGRESS_FLAG_WAITING : 0);

	writer_write_u32(writer, progress->pipe_number);
	writer_write_u8(writer, flags);
	writer_write_u32(writer, progress->next_block);
	writer_write_u32(writer, progress->credit_bytes);
	writer_write_u64(writer, progress->consumed_bytes);
	if (progress->has_message_credit)
		writer_write_u32(writer, progress->message_credit);
	if (progress->is_waiting)
		writer_write_u64(writer, progress->resume_offset);
}

static void decode_progress(struct reader *reader, struct progress_record *progress)
{
	progress->pipe_number = reader_read_u32(reader);
	uint8_t flags = reader_read_u8(reader);

	progress->is_admitted = flags & PROGRESS_FLAG_ADMITTED;
	progress->has_backlog = flags & PROGRESS_FLAG_BACKLOG;
	progress->forbids_compression = flags & PROGRESS_FLAG_NO_COMPRESSION;
	progress->supports_holes = flags & PROGRESS_FLAG_HOLES;
	progress->next_block = reader_read_u32(reader);
	progress->credit_bytes = reader_read_u32(reader);
	progress->consumed_bytes = reader_read_u64(reader);
	progress->has_message_credit = flags & PROGRESS_FLAG_MESSAGE_CREDIT;
	progress->message_credit = progress->has_message_credit ? reader_read_u32(reader) : 0;
	progress->can_wait = flags & PROGRESS_FLAG_CAN_WAIT;
	progress->has_all_blocks = flags & PROGRESS_FLAG_ALL_BLOCKS;
	progress->is_waiting = flags & PROGRESS_FLAG_WAITING;
	progress->resume_offset = progress->is_waiting ? reader_read_u64(reader) : 0;
}

static void encode_request(struct writer *writer, const struct request_record *request)
{
	writer_write_u32(writer, request->pipe_number);
	writer_write_u32(writer, request->block_id);
	writer_write_u8(writer, (uint8_t)request->needed_count);
	writer_write_u64(writer, request->missing.words[1]);
	writer_write_u64(writer, request->missing.words[0]);
}

static void decode_request(struct reader *reader, struct request_record *request)
{
	request->pipe_number = reader_read_u32(reader);
	request->block_id = reader_read_u32(reader);
	request->needed_count = reader_read_u8(reader);
	request->missing.words[1] = reader_read_u64(reader);
	request->missing.words[0] = reader_read_u64(reader);
	reader_require(reader, request->needed_count > 0);
	reader_require(reader, request->needed_count <= symbol_bitmap_count_bits(request->missing));
}

static void encode_answers(struct writer *writer, const struct answers_record *answers)
{
	writer_write_u32(writer, answers->pipe_number);
	writer_write_u32(writer, answers->first_index);
	writer_write_u8(writer, answers->is_final ? ANSWERS_FLAG_FINAL : 0);
	writer_write_bytes(writer, answers->list.cursor, answers->list.remaining_bytes);
}

static void decode_answers(struct reader *reader, struct answers_record *answers,
			   struct codec_strings *strings)
{
	struct response response;

	answers->pipe_number = reader_read_u32(reader);
	answers->first_index = reader_read_u32(reader);
	answers->is_final = reader_read_u8(reader) & ANSWERS_FLAG_FINAL;
	answers->list = *reader;
	while (reader->remaining_bytes > 0 && reader_get_result(reader) == DECODE_OK)
		codec_decode_response(reader, &response, strings);
}

static void encode_holding(struct writer *writer, const struct holding_record *holding)
{
	writer_write_id(writer, &holding->subscriber);
	writer_write_bytes(writer, holding->announcement.cursor,
			   holding->announcement.remaining_bytes);
}

static void decode_holding(struct reader *reader, struct holding_record *holding)
{
	holding->subscriber = reader_read_id(reader);
	reader_require(reader, !id_is_nil(&holding->subscriber));
	holding->announcement = *reader;
}

static void encode_fields(struct writer *writer, const struct record *record)
{
	switch (record->type) {
	case RECORD_OFFER:
		encode_offer(writer, &record->offer);
		break;
	case RECORD_RECEIPT:
		encode_receipt(writer, &record->receipt);
		break;
	case RECORD_DEFER:
		encode_defer(writer, &record->defer);
		break;
	case RECORD_PACERS:
		encode_pacers(writer, &record->pacers);
		break;
	case RECORD_PROGRESS:
		encode_progress(writer, &record->progress);
		break;
	case RECORD_REQUEST:
		encode_request(writer, &record->request);
		break;
	case RECORD_ANSWERS:
		encode_answers(writer, &record->answers);
		break;
	case RECORD_PASS:
		writer_write_u32(writer, record->pass_pipe_number);
		break;
	case RECORD_HOLDING:
		encode_holding(writer, &record->holding);
		break;
	default:
		break;
	}
}

void record_encode(struct writer *writer, const struct record *record)
{
	uint8_t buffer[MAX_RECORD_SIZE - RECORD_HEADER_SIZE];
	struct writer fields = writer_create(buffer, sizeof(buffer));

	encode_fields(&fields, record);
	writer->has_overflowed |= fields.has_overflowed;
	writer_write_u8(writer, record->type);
	writer_write_u16(writer, (uint16_t)fields.size);
	writer_write_bytes(writer, fields.data, fields.size);
}

static void decode_fields(struct reader *reader, struct record *record,
			  struct codec_strings *strings)
{
	switch (record->type) {
	case RECORD_OFFER:
		decode_offer(reader, &record->offer, strings);
		break;
	case RECORD_RECEIPT:
		decode_receipt(reader, &record->receipt, strings);
		break;
	case RECORD_DEFER:
		decode_defer(reader, &record->defer);
		break;
	case RECORD_PACERS:
		decode_pacers(reader, &record->pacers);
		break;
	case RECORD_PROGRESS:
		decode_progress(reader, &record->progress);
		break;
	case RECORD_REQUEST:
		decode_request(reader, &record->request);
		break;
	case RECORD_ANSWERS:
		decode_answers(reader, &record->answers, strings);
		break;
	case RECORD_PASS:
		record->pass_pipe_number = reader_read_u32(reader);
		break;
	case RECORD_HOLDING:
		decode_holding(reader, &record->holding);
		break;
	default:
		break;
	}
}

enum decode_result record_decode(struct reader *reader, struct record *record,
				 struct codec_strings *strings)
{
	record->type = reader_read_u8(reader);
	struct reader fields = reader_read_body(reader, sizeof(uint16_t), UINT16_MAX);

	if (reader_get_result(reader) != DECODE_OK)
		return reader_get_result(reader);
	decode_fields(&fields, record, strings);
	reader_require(reader, reader_get_result(&fields) == DECODE_OK);
	return reader_get_result(reader);
}

bool record_validate_all(struct reader reader)
{
	struct codec_strings strings;
	struct record record;

	while (reader.remaining_bytes > 0)
		if (record_decode(&reader, &record, &strings) != DECODE_OK)
			return false;
	return reader_get_result(&reader) == DECODE_OK;
}

bool record_get_pipe_number(const struct record *record, uint32_t *pipe_number)
{
	switch (record->type) {
	case RECORD_OFFER:
		*pipe_number = record->offer.pipe_number;
		return true;
	case RECORD_RECEIPT:
		*pipe_number = record->receipt.pipe_number;
		return true;
	case RECORD_DEFER:
		*pipe_number = record->defer.pipe_number;
		return true;
	case RECORD_PROGRESS:
		*pipe_number = record->progress.pipe_number;
		return true;
	case RECORD_REQUEST:
		*pipe_number = record->request.pipe_number;
		return true;
	case RECORD_ANSWERS:
		*pipe_number = record->answers.pipe_number;
		return true;
	case RECORD_PASS:
		*pipe_number = record->pass_pipe_number;
		return true;
	default:
		return false;
	}
}
