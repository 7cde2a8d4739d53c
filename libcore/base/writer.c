#include "base/writer.h"

#include <endian.h>
#include <string.h>

struct writer writer_create(uint8_t *buffer, size_t capacity)
{
	return (struct writer){ .data = buffer, .capacity = capacity };
}

void writer_write_bytes(struct writer *writer, const uint8_t *data, size_t size)
{
	if (size > writer->capacity - writer->size)
		writer->has_overflowed = true;
	if (writer->has_overflowed || size == 0)
		return;
	memcpy(writer->data + writer->size, data, size);
	writer->size += size;
}

void writer_write_uint(struct writer *writer, uint64_t value, size_t width)
{
	uint64_t big_endian = htobe64(value);

	writer_write_bytes(writer, (const uint8_t *)&big_endian + sizeof(big_endian) - width,
			   width);
}

void writer_write_u8(struct writer *writer, uint8_t value)
{
	writer_write_uint(writer, value, sizeof(value));
}

void writer_write_u16(struct writer *writer, uint16_t value)
{
	writer_write_uint(writer, value, sizeof(value));
}

void writer_write_u32(struct writer *writer, uint32_t value)
{
	writer_write_uint(writer, value, sizeof(value));
}

void writer_write_u64(struct writer *writer, uint64_t value)
{
	writer_write_uint(writer, value, sizeof(value));
}

void writer_write_id(struct writer *writer, const struct id *id)
{
	writer_write_bytes(writer, id->bytes, sizeof(id->bytes));
}

void writer_write_text(struct writer *writer, const char *text, size_t max_length)
{
	size_t size = strnlen(text, max_length);

	writer_write_u16(writer, (uint16_t)size);
	writer_write_bytes(writer, (const uint8_t *)text, size);
}
