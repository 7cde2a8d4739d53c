/* The bounded writer: encodes into a fixed buffer, and latches an overflow. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/id.h"

struct writer {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool has_overflowed;
};

struct writer writer_create(uint8_t *buffer, size_t capacity);

void writer_write_bytes(struct writer *writer, const uint8_t *data, size_t size);

/* Writes the low `width` bytes of `value`, big-endian. */
void writer_write_uint(struct writer *writer, uint64_t value, size_t width);
void writer_write_u8(struct writer *writer, uint8_t value);
void writer_write_u16(struct writer *writer, uint16_t value);
void writer_write_u32(struct writer *writer, uint32_t value);
void writer_write_u64(struct writer *writer, uint64_t value);
void writer_write_id(struct writer *writer, const struct id *id);

/* Writes up to `max_length` bytes of `text`, with a 16-bit length prefix. */
void writer_write_text(struct writer *writer, const char *text, size_t max_length);
