#include "base/reader.h"

#include <string.h>

struct reader reader_create(const uint8_t *data, size_t size)
{
	return (struct reader){ .cursor = data, .remaining_bytes = size };
}

const uint8_t *reader_consume_bytes(struct reader *reader, size_t size)
{
	const uint8_t *start = reader->cursor;

	if (reader->result == DECODE_OK && size > reader->remaining_bytes)
		reader->result = DECODE_INCOMPLETE;
	if (reader->result != DECODE_OK)
		return nullptr;
	if (size > 0) {
		reader->cursor += size;
		reader->remaining_bytes -= size;
	}
	return start;
}

struct reader reader_read_body(struct reader *reader, size_t length_width, size_t max_size)
{
	uint64_t size = reader_read_uint(reader, length_width);

	reader_require(reader, size <= max_size);
	const uint8_t *data = reader_consume_bytes(reader, size);

	if (reader->result != DECODE_OK)
		return (struct reader){ .result = reader->result };
	return reader_create(data, size);
}

uint64_t reader_read_uint(struct reader *reader, size_t width)
{
	const uint8_t *bytes = reader_consume_bytes(reader, width);
	uint64_t value = 0;

	for (size_t i = 0; bytes && i < width; i++)
		value = value << 8 | bytes[i];
	return value;
}

uint8_t reader_read_u8(struct reader *reader)
{
	return (uint8_t)reader_read_uint(reader, sizeof(uint8_t));
}

uint16_t reader_read_u16(struct reader *reader)
{
	return (uint16_t)reader_read_uint(reader, sizeof(uint16_t));
}

uint32_t reader_read_u32(struct reader *reader)
{
	return (uint32_t)reader_read_uint(reader, sizeof(uint32_t));
}

uint64_t reader_read_u64(struct reader *reader)
{
	return reader_read_uint(reader, sizeof(uint64_t));
}

uint8_t reader_read_bounded_u8(struct reader *reader, uint8_t max_value)
{
	uint8_t value = reader_read_u8(reader);

	reader_require(reader, value <= max_value);
	return value <= max_value ? value : 0;
}

void reader_read_bytes(struct reader *reader, uint8_t *out, size_t size)
{
	const uint8_t *bytes = reader_consume_bytes(reader, size);

	if (bytes)
		memcpy(out, bytes, size);
	else
		memset(out, 0, size);
}

struct id reader_read_id(struct reader *reader)
{
	struct id id;

	reader_read_bytes(reader, id.bytes, sizeof(id.bytes));
	return id;
}

void reader_read_text(struct reader *reader, char *out, size_t capacity)
{
	struct reader text = reader_read_body(reader, sizeof(uint16_t), capacity - 1);

	if (text.remaining_bytes > 0)
		memcpy(out, text.cursor, text.remaining_bytes);
	out[text.remaining_bytes] = '\0';
	reader_require(reader, strlen(out) == text.remaining_bytes);
}

void reader_require(struct reader *reader, bool condition)
{
	if (reader->result == DECODE_OK && !condition)
		reader->result = DECODE_INVALID;
}

enum decode_result reader_get_result(const struct reader *reader)
{
	return reader->result;
}
