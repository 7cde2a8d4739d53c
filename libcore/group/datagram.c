#include "group/datagram.h"

#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"

constexpr uint16_t DATAGRAM_MAGIC = 0xf6d1; /* the last digit is the version */
constexpr uint8_t TYPE_FLAG_ENCRYPTED = 0x80;
constexpr uint8_t COUNT_FLAG_POLL = 0x80;
constexpr size_t SEQUENCE_WIDTH = 3;
constexpr size_t NONCE_HALF_WIDTH = DATAGRAM_NONCE_SIZE / 2;

const char *datagram_get_type_name(enum datagram_type type)
{
	static const char *const names[] = {
		[DATAGRAM_PIECE] = "PIECE",
		[DATAGRAM_NOTICE] = "NOTICE",
		[DATAGRAM_FEEDBACK] = "FEEDBACK",
	};

	return names[type];
}

size_t datagram_get_header_size(bool is_encrypted)
{
	return DATAGRAM_PREFIX_SIZE + (is_encrypted ? DATAGRAM_NONCE_SIZE : 0);
}

size_t datagram_get_trailer_size(bool is_encrypted)
{
	return is_encrypted ? DATAGRAM_MAC_SIZE : DATAGRAM_CHECKSUM_SIZE;
}

void datagram_encode_header(struct writer *writer, const struct datagram_header *header)
{
	writer_write_u16(writer, DATAGRAM_MAGIC);
	writer_write_u8(writer, header->type | (header->is_encrypted ? TYPE_FLAG_ENCRYPTED : 0));
	writer_write_uint(writer, header->tag, DATAGRAM_TAG_WIDTH);
	if (!header->is_encrypted)
		return;
	writer_write_uint(writer, header->salt, NONCE_HALF_WIDTH);
	writer_write_uint(writer, header->nonce_counter, NONCE_HALF_WIDTH);
}

void datagram_append_checksum(struct writer *writer)
{
	writer_write_u32(writer, checksum_update(0, writer->data, writer->size));
}

enum decode_result datagram_decode_header(struct reader *reader, struct datagram_header *header)
{
	reader_require(reader, reader_read_u16(reader) == DATAGRAM_MAGIC);
	uint8_t type_byte = reader_read_u8(reader);
	enum datagram_type type = type_byte & (TYPE_FLAG_ENCRYPTED - 1U);

	reader_require(reader, type >= DATAGRAM_PIECE && type <= DATAGRAM_FEEDBACK);
	*header = (struct datagram_header){
		.type = type,
		.is_encrypted = type_byte & TYPE_FLAG_ENCRYPTED,
		.tag = reader_read_uint(reader, DATAGRAM_TAG_WIDTH),
	};
	if (header->is_encrypted) {
		header->salt = reader_read_uint(reader, NONCE_HALF_WIDTH);
		header->nonce_counter = reader_read_uint(reader, NONCE_HALF_WIDTH);
	}
	return reader_get_result(reader);
}

enum decode_result datagram_decode_envelope(const uint8_t *data, size_t size,
					    struct datagram_header *header, struct reader *body)
{
	struct reader reader = reader_create(data, size);

	reader_require(&reader, size <= MAX_DATAGRAM_SIZE);
	*body = reader_create(nullptr, 0);
	if (datagram_decode_header(&reader, header) != DECODE_OK)
		return reader_get_result(&reader);
	size_t trailer_size = datagram_get_trailer_size(header->is_encrypted);

	reader_require(&reader, reader.remaining_bytes >= trailer_size);
	if (reader_get_result(&reader) != DECODE_OK || header->is_encrypted)
		return reader_get_result(&reader);
	size_t body_size = reader.remaining_bytes - trailer_size;

	*body = reader_create(reader_consume_bytes(&reader, body_size), body_size);
	reader_require(&reader,
		       reader_read_u32(&reader) == checksum_update(0, data, size - trailer_size));
	return reader_get_result(&reader);
}

size_t datagram_find_segment_size(const uint8_t *data, size_t size)
{
	struct datagram_header header;
	struct reader body;

	if (size <= DATAGRAM_PREFIX_SIZE)
		return size;
	/* The datagrams of a GSO batch have the same type and tag, and so the same prefix. */
	size_t search_size = MIN(size, MAX_DATAGRAM_SIZE + DATAGRAM_PREFIX_SIZE);

	for (const uint8_t *next = data + 1;
	     (next = memmem(next, search_size - (size_t)(next - data), data, DATAGRAM_PREFIX_SIZE));
	     next++) {
		size_t segment_size = (size_t)(next - data);

		if (datagram_decode_envelope(data, segment_size, &header, &body) == DECODE_OK)
			return segment_size;
	}
	return size;
}

void datagram_encode_symbol(struct writer *writer, const struct symbol *symbol)
{
	writer_write_uint(writer, symbol->sequence, SEQUENCE_WIDTH);
	writer_write_u32(writer, symbol->pipe_number);
	writer_write_u32(writer, symbol->block_id);
	writer_write_u8(writer, (uint8_t)symbol->index);
	writer_write_u8(writer, (uint8_t)((symbol->source_count - 1) |
					  (symbol->is_poll ? COUNT_FLAG_POLL : 0)));
	writer_write_bytes(writer, symbol->data, symbol->size);
}

enum decode_result datagram_decode_symbol(struct reader *reader, struct symbol *symbol)
{
	symbol->sequence = (uint32_t)reader_read_uint(reader, SEQUENCE_WIDTH);
	symbol->pipe_number = reader_read_u32(reader);
	symbol->block_id = reader_read_u32(reader);
	symbol->index = reader_read_u8(reader);
	uint8_t count_byte = reader_read_u8(reader);

	symbol->source_count = (count_byte & (COUNT_FLAG_POLL - 1U)) + 1;
	symbol->is_poll = count_byte & COUNT_FLAG_POLL;
	symbol->size = reader->remaining_bytes;
	symbol->data = reader_consume_bytes(reader, symbol->size);
	reader_require(reader, symbol->size > 0);
	return reader_get_result(reader);
}

void datagram_encode_notice(struct writer *writer, const struct notice *notice)
{
	writer_write_uint(writer, notice->sequence, SEQUENCE_WIDTH);
	writer_write_u16(writer, notice->group_size);
	writer_write_u32(writer, notice->round_trip_us);
	writer_write_u16(writer, notice->keepalive_ms);
}

enum decode_result datagram_decode_notice(struct reader *reader, struct notice *notice)
{
	notice->sequence = (uint32_t)reader_read_uint(reader, SEQUENCE_WIDTH);
	notice->group_size = reader_read_u16(reader);
	notice->round_trip_us = reader_read_u32(reader);
	notice->keepalive_ms = reader_read_u16(reader);
	reader_require(reader, notice->keepalive_ms > 0);
	return reader_get_result(reader);
}

void datagram_encode_feedback(struct writer *writer, const struct feedback *feedback)
{
	writer_write_uint(writer, feedback->sender_tag, DATAGRAM_TAG_WIDTH);
	writer_write_uint(writer, feedback->highest_sequence, SEQUENCE_WIDTH);
	writer_write_uint(writer, feedback->received_count, SEQUENCE_WIDTH);
	writer_write_u32(writer, feedback->ack_delay_us);
	writer_write_u32(writer, feedback->receive_buffer_bytes);
}

enum decode_result datagram_decode_feedback(struct reader *reader, struct feedback *feedback)
{
	feedback->sender_tag = reader_read_uint(reader, DATAGRAM_TAG_WIDTH);
	feedback->highest_sequence = (uint32_t)reader_read_uint(reader, SEQUENCE_WIDTH);
	feedback->received_count = (uint32_t)reader_read_uint(reader, SEQUENCE_WIDTH);
	feedback->ack_delay_us = reader_read_u32(reader);
	feedback->receive_buffer_bytes = reader_read_u32(reader);
	return reader_get_result(reader);
}

int32_t block_get_distance(uint32_t from, uint32_t to)
{
	return (int32_t)(to - from);
}

int32_t datagram_get_sequence_distance(uint32_t from, uint32_t to)
{
	uint32_t distance = (to - from) & SEQUENCE_MASK;

	return (int32_t)(distance > SEQUENCE_MASK / 2 ? distance | ~SEQUENCE_MASK : distance);
}
