#include "link/frame.h"

#include <stdckdint.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"
#include "pipe/compressor.h"

constexpr size_t LENGTH_WIDTH = 3;
constexpr size_t CHECKSUMMED_SIZE = FRAME_HEADER_SIZE - sizeof(uint32_t);

enum preface_flag : uint8_t {
	PREFACE_TWO_WAY = 1,
	PREFACE_KEYED = 2,
	PREFACE_INITIATOR = 4,
	PREFACE_SHARES_STDERR = 8,
	PREFACE_SUBFLOW = 16,
	PREFACE_AUTHORIZED_KEYS = 32
};
enum hello_flag : uint8_t {
	HELLO_COMPRESSION = 1,
	HELLO_PROOF = 2,
	HELLO_MANIFESTS = 4,
	HELLO_PARALLEL = 8,
	HELLO_FORWARDING = 16,
	HELLO_HOLES = 32,
	HELLO_BATCHES = 64
};

/* The first byte cannot occur in UTF-8, so a login banner never looks like a frame. */
const uint8_t frame_magic[FRAME_MAGIC_SIZE] = { 0xf7, 'V', 'P' };

const char *frame_type_to_string(enum frame_type type)
{
	static const char *const names[] = {
		[FRAME_PREFACE] = "PREFACE", [FRAME_HELLO] = "HELLO",
		[FRAME_ACK] = "ACK",         [FRAME_REFUSE] = "REFUSE",
		[FRAME_BYE] = "BYE",         [FRAME_LOST] = "LOST",
		[FRAME_OPEN] = "OPEN",       [FRAME_START] = "START",
		[FRAME_DATA] = "DATA",       [FRAME_END] = "END",
		[FRAME_ABORT] = "ABORT",     [FRAME_WANT] = "WANT",
		[FRAME_CREDIT] = "CREDIT",   [FRAME_ANSWER] = "ANSWER",
		[FRAME_CLOSE] = "CLOSE",     [FRAME_ENCRYPTED] = "ENCRYPTED",
		[FRAME_SEEK] = "SEEK",       [FRAME_HOLE] = "HOLE",
		[FRAME_BATCH] = "BATCH",     [FRAME_REWOUND] = "REWOUND",
		[FRAME_PREFIX] = "PREFIX",   [FRAME_SETTLE] = "SETTLE",
		[FRAME_DEMAND] = "DEMAND",
	};

	return type < COUNT_OF(names) ? names[type] : nullptr;
}

bool frame_is_sequenced(enum frame_type type)
{
	return type >= FRAME_BYE;
}

void frame_describe_payload(struct frame_header *header, const struct writer *fields,
			    const struct slice *body)
{
	header->length = (uint32_t)(fields->size + body->size);
	header->payload_checksum =
		fields->size == 0 ? slice_get_checksum(body)
				  : checksum_update(checksum_update(0, fields->data, fields->size),
						    body->data, body->size);
}

void frame_encode_header(struct writer *writer, const struct frame_header *header)
{
	const uint8_t *start = writer->data + writer->size;

	writer_write_bytes(writer, frame_magic, sizeof(frame_magic));
	writer_write_u8(writer, header->type);
	writer_write_u32(writer, header->tag);
	writer_write_u8(writer, header->flags);
	writer_write_uint(writer, header->length, LENGTH_WIDTH);
	writer_write_u32(writer, header->sequence);
	writer_write_u32(writer, header->pipe_number);
	writer_write_u64(writer, header->offset);
	writer_write_u32(writer, header->payload_checksum);
	if (!writer->has_overflowed)
		writer_write_u32(writer, checksum_update(0, start, CHECKSUMMED_SIZE));
}

enum decode_result frame_decode_header(struct reader *reader, struct frame_header *header)
{
	const uint8_t *start = reader->cursor;

	for (size_t i = 0; i < sizeof(frame_magic); i++)
		reader_require(reader, reader_read_u8(reader) == frame_magic[i]);
	header->type = reader_read_u8(reader);
	header->tag = reader_read_u32(reader);
	header->flags = reader_read_u8(reader);
	header->length = (uint32_t)reader_read_uint(reader, LENGTH_WIDTH);
	header->sequence = reader_read_u32(reader);
	header->pipe_number = reader_read_u32(reader);
	header->offset = reader_read_u64(reader);
	header->payload_checksum = reader_read_u32(reader);
	uint32_t checksum = reader_read_u32(reader);

	if (reader_get_result(reader) == DECODE_OK)
		reader_require(reader, checksum == checksum_update(0, start, CHECKSUMMED_SIZE));
	reader_require(reader, header->length <= FRAME_MAX_PAYLOAD_SIZE);
	return reader_get_result(reader);
}

struct reader frame_create_reader(const struct frame *frame)
{
	return reader_create(frame->payload.data, frame->payload.size);
}

bool preface_starts_encrypted_stream(const struct preface *preface)
{
	return preface->is_keyed && !preface->is_two_way;
}

void frame_encode_preface(struct writer *writer, const struct preface *preface)
{
	writer_write_u8(writer, preface->version);
	writer_write_u8(writer,
			(uint8_t)((preface->is_two_way ? PREFACE_TWO_WAY : 0) |
				  (preface->is_keyed ? PREFACE_KEYED : 0) |
				  (preface->is_initiator ? PREFACE_INITIATOR : 0) |
				  (preface->shares_stderr ? PREFACE_SHARES_STDERR : 0) |
				  (preface->is_subflow ? PREFACE_SUBFLOW : 0) |
				  (preface->has_authorized_keys ? PREFACE_AUTHORIZED_KEYS : 0)));
	writer_write_id(writer, &preface->resume_link_id);
	if (preface->version == FRAME_VERSION_ENCRYPTED)
		writer_write_bytes(writer, preface->salt.bytes, sizeof(preface->salt.bytes));
}

enum decode_result frame_decode_preface(struct reader *reader, struct preface *preface)
{
	preface->version = reader_read_u8(reader);
	uint8_t flags = reader_read_u8(reader);

	preface->is_two_way = flags & PREFACE_TWO_WAY;
	preface->is_keyed = flags & PREFACE_KEYED;
	preface->is_initiator = flags & PREFACE_INITIATOR;
	preface->shares_stderr = flags & PREFACE_SHARES_STDERR;
	preface->is_subflow = flags & PREFACE_SUBFLOW;
	preface->has_authorized_keys = flags & PREFACE_AUTHORIZED_KEYS;
	preface->resume_link_id = reader_read_id(reader);
	reader_require(reader, (preface->version == FRAME_VERSION_ENCRYPTED) ==
				       preface_starts_encrypted_stream(preface));
	if (preface->version == FRAME_VERSION_ENCRYPTED)
		reader_read_bytes(reader, preface->salt.bytes, sizeof(preface->salt.bytes));
	return reader_get_result(reader);
}

/* A duration is encoded in milliseconds, rounded up; UINT32_MAX stands for NEVER. */
static void encode_duration(struct writer *writer, uint64_t duration_ns)
{
	uint64_t milliseconds = duration_ns / MILLISECOND + (duration_ns % MILLISECOND > 0);

	writer_write_u32(writer, (uint32_t)MIN(milliseconds, UINT32_MAX));
}

static uint64_t decode_duration(struct reader *reader)
{
	uint32_t milliseconds = reader_read_u32(reader);

	return milliseconds == UINT32_MAX ? NEVER : milliseconds * MILLISECOND;
}

static void encode_forwarding(struct writer *writer, const struct forwarding *forwarding)
{
	writer_write_u32(writer, forwarding->operand_checksum);
	writer_write_text(writer, forwarding->connect_patterns ? forwarding->connect_patterns : "",
			  MAX_CONNECT_PATTERNS_LENGTH);
}

static struct forwarding decode_forwarding(struct reader *reader, struct codec_strings *strings)
{
	static_assert(sizeof(strings->reason) == MAX_CONNECT_PATTERNS_LENGTH + 1);
	struct forwarding forwarding = { reader_read_u32(reader), strings->reason };

	reader_read_text(reader, strings->reason, sizeof(strings->reason));
	reader_require(reader, forwarding.operand_checksum != 0);
	return forwarding;
}

void frame_encode_hello(struct writer *writer, const struct hello *hello)
{
	const struct forwarding *forwarding = &hello->forwarding;

	codec_encode_node(writer, &hello->node);
	writer_write_u8(writer, hello->role);
	writer_write_u8(writer, (uint8_t)((hello->allows_compression ? HELLO_COMPRESSION : 0) |
					  (hello->supports_manifests ? HELLO_MANIFESTS : 0) |
					  (hello->supports_holes ? HELLO_HOLES : 0) |
					  (hello->supports_batches ? HELLO_BATCHES : 0) |
					  (hello->reorder_bytes > 0 ? HELLO_PARALLEL : 0) |
					  (forwarding->operand_checksum ? HELLO_FORWARDING : 0) |
					  (hello->has_proof ? HELLO_PROOF : 0)));
	writer_write_u32(writer, hello->window_bytes);
	writer_write_u32(writer, hello->window_messages);
	writer_write_u32(writer, hello->pipe_count);
	encode_duration(writer, hello->timeout_ns);
	writer_write_id(writer, &hello->link_id);
	encode_duration(writer, hello->resume_timeout_ns);
	writer_write_u32(writer, hello->generation);
	writer_write_u64(writer, hello->received_frame_count);
	writer_write_bytes(writer, hello->proof.bytes, KEY_SIZE);
	if (hello->reorder_bytes > 0)
		writer_write_u32(writer, hello->reorder_bytes);
	if (forwarding->operand_checksum)
		encode_forwarding(writer, forwarding);
}

enum decode_result frame_decode_hello(struct reader *reader, struct hello *hello,
				      struct codec_strings *strings)
{
	hello->node = codec_decode_node(reader, strings);
	hello->claimed_id = hello->node.id;
	hello->role = reader_read_bounded_u8(reader, ROLE_OBSERVER);
	uint8_t flags = reader_read_u8(reader);

	hello->allows_compression = flags & HELLO_COMPRESSION;
	hello->supports_manifests = flags & HELLO_MANIFESTS;
	hello->supports_holes = flags & HELLO_HOLES;
	hello->supports_batches = flags & HELLO_BATCHES;
	hello->has_proof = flags & HELLO_PROOF;
	hello->window_bytes = reader_read_u32(reader);
	hello->window_messages = reader_read_u32(reader);
	hello->pipe_count = reader_read_u32(reader);
	hello->timeout_ns = decode_duration(reader);
	hello->link_id = reader_read_id(reader);
	hello->resume_timeout_ns = decode_duration(reader);
	hello->generation = reader_read_u32(reader);
	hello->received_frame_count = reader_read_u64(reader);
	reader_read_bytes(reader, hello->proof.bytes, KEY_SIZE);
	hello->reorder_bytes = flags & HELLO_PARALLEL ? reader_read_u32(reader) : 0;
	reader_require(reader, !(flags & HELLO_PARALLEL) || hello->reorder_bytes > 0);
	hello->forwarding = flags & HELLO_FORWARDING ? decode_forwarding(reader, strings)
						     : (struct forwarding){};
	reader_require(reader, hello->window_bytes > 0);
	return reader_get_result(reader);
}

void frame_encode_data_fields(struct writer *writer, uint8_t flags, const struct chunk *chunk,
			      uint64_t first_message)
{
	if (flags & FRAME_MESSAGES) {
		writer_write_u8(writer, (uint8_t)chunk->type);
		writer_write_u64(writer, first_message);
		writer_write_u64(writer, chunk->message_count);
	}
	if (flags & FRAME_DEFLATED)
		writer_write_u32(writer, (uint32_t)chunk->slice.size);
}

enum decode_result frame_decode_data(const struct frame *frame, struct chunk *chunk,
				     struct extent *position)
{
	struct reader reader = frame_create_reader(frame);
	bool has_messages = frame->header.flags & FRAME_MESSAGES;
	bool is_deflated = frame->header.flags & FRAME_DEFLATED;

	*position = (struct extent){ .bytes = frame->header.offset };
	*chunk = (struct chunk){ .type = CHUNK_COMPLETE };
	if (has_messages) {
		chunk->type = reader_read_u8(&reader);
		position->messages = reader_read_u64(&reader);
		chunk->message_count = reader_read_u64(&reader);
	}
	size_t size = is_deflated ? reader_read_u32(&reader) : reader.remaining_bytes;
	struct extent length = { size, chunk->message_count }, end;

	reader_require(&reader, has_messages ? chunk_is_valid(chunk->type, length) : size > 0);
	reader_require(&reader, size <= FRAME_MAX_DATA_SIZE);
	reader_require(&reader, !ckd_add(&end.bytes, position->bytes, length.bytes));
	reader_require(&reader, !ckd_add(&end.messages, position->messages, length.messages));
	if (reader_get_result(&reader) != DECODE_OK)
		return reader_get_result(&reader);

	size_t fields_size = frame->payload.size - reader.remaining_bytes;
	struct slice bytes = slice_share(&frame->payload, fields_size, reader.remaining_bytes);

	if (!is_deflated) {
		chunk->slice = bytes;
		return DECODE_OK;
	}
	reader_require(&reader, compressor_inflate(&bytes, size, &chunk->slice));
	slice_release(&bytes);
	return reader_get_result(&reader);
}

void frame_encode_hole(struct writer *writer, uint64_t size)
{
	writer_write_u64(writer, size);
}

enum decode_result frame_decode_hole(const struct frame *frame, struct chunk *chunk,
				     struct extent *position)
{
	struct reader reader = frame_create_reader(frame);
	int64_t end;

	*position = (struct extent){ .bytes = frame->header.offset };
	*chunk = (struct chunk){ .type = CHUNK_HOLE, .hole_size = reader_read_u64(&reader) };
	reader_require(&reader, chunk->hole_size >= CHUNK_HOLE_COST);
	reader_require(&reader, !ckd_add(&end, position->bytes, chunk->hole_size));
	return reader_get_result(&reader);
}

void frame_encode_end(struct writer *writer, const struct end_frame *end)
{
	writer_write_u64(writer, end->message_count);
	codec_encode_status(writer, end->status);
	if (end->repeated_bytes > 0)
		writer_write_u64(writer, end->repeated_bytes);
}

enum decode_result frame_decode_end(struct reader *reader, struct end_frame *end)
{
	end->message_count = reader_read_u64(reader);
	end->status = codec_decode_status(reader);
	end->repeated_bytes =
		reader->remaining_bytes >= sizeof(uint64_t) ? reader_read_u64(reader) : 0;
	return reader_get_result(reader);
}

void frame_encode_rewound(struct writer *writer, uint64_t position)
{
	writer_write_u64(writer, position);
}

enum decode_result frame_decode_rewound(struct reader *reader, uint64_t *position)
{
	*position = reader_read_u64(reader);
	return reader_get_result(reader);
}

void frame_encode_seek(struct writer *writer, const struct seek *seek)
{
	writer_write_u64(writer, seek->position);
	codec_encode_prefix(writer, &seek->prefix);
	writer_write_u8(writer, seek->is_delta);
}

enum decode_result frame_decode_seek(struct reader *reader, struct seek *seek)
{
	seek->position = reader_read_u64(reader);
	seek->prefix = codec_decode_prefix(reader);
	seek->is_delta = reader_read_bounded_u8(reader, 1);
	reader_require(reader, seek->is_delta
				       ? seek->prefix.size == 0
				       : seek->position == 0 || seek->position < seek->prefix.size);
	return reader_get_result(reader);
}

void frame_encode_want(struct writer *writer, const struct want_frame *want)
{
	writer_write_u32(writer, want->serial);
	writer_write_u64(writer, want->window_bytes);
}

enum decode_result frame_decode_want(struct reader *reader, struct want_frame *want)
{
	want->serial = reader_read_u32(reader);
	want->window_bytes = reader_read_u64(reader);
	return reader_get_result(reader);
}

void frame_encode_credit(struct writer *writer, const struct credit *credit)
{
	writer_write_u32(writer, credit->serial);
	writer_write_u64(writer, credit->byte_limit);
	writer_write_u64(writer, credit->consumed_message_count);
	if (credit->reports_durability)
		writer_write_u64(writer, credit->durable_message_count);
}

enum decode_result frame_decode_credit(struct reader *reader, struct credit *credit)
{
	credit->serial = reader_read_u32(reader);
	credit->byte_limit = reader_read_u64(reader);
	credit->consumed_message_count = reader_read_u64(reader);
	credit->reports_durability = reader->remaining_bytes > 0;
	credit->durable_message_count = credit->reports_durability ? reader_read_u64(reader) : 0;
	reader_require(reader, credit->durable_message_count <= credit->consumed_message_count);
	return reader_get_result(reader);
}

void frame_encode_heartbeat_entry(struct writer *writer, const struct heartbeat_entry *entry)
{
	writer_write_u32(writer, entry->pipe_number);
	writer_write_u8(writer, (uint8_t)entry->wait_reason);
	writer_write_u64(writer, entry->offset);
	writer_write_text(writer, entry->name, MAX_NAME_LENGTH);
}

enum decode_result frame_decode_heartbeat_entry(struct reader *reader,
						struct heartbeat_entry *entry,
						struct codec_strings *strings)
{
	entry->pipe_number = reader_read_u32(reader);
	entry->wait_reason = codec_decode_wait_reason(reader);
	entry->offset = reader_read_u64(reader);
	entry->name = strings->name;
	reader_read_text(reader, strings->name, sizeof(strings->name));
	return reader_get_result(reader);
}

void frame_encode_reason(struct writer *writer, const char *reason)
{
	writer_write_text(writer, reason, MAX_REASON_LENGTH);
}

enum decode_result frame_decode_reason(struct reader *reader, struct codec_strings *strings)
{
	reader_read_text(reader, strings->reason, sizeof(strings->reason));
	return reader_get_result(reader);
}
