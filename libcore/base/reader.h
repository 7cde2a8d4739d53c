/*
 * The bounded reader, through which all wire data is decoded. A read past the end returns zeroes
 * and latches the failure, so a decoder reads like its format and checks the result once. Integers
 * are big-endian.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/id.h"

enum decode_result {
	DECODE_OK,
	DECODE_INCOMPLETE, /* the input may be a valid prefix */
	DECODE_INVALID,
};

struct reader {
	const uint8_t *cursor;
	size_t remaining_bytes;
	enum decode_result result; /* the first failure */
};

struct reader reader_create(const uint8_t *data, size_t size);

/* Advances by `size` bytes and returns their address, or nullptr on failure. */
const uint8_t *reader_consume_bytes(struct reader *reader, size_t size);

/*
 * Reads a length of `length_width` bytes, which is invalid above `max_size`, and returns a reader
 * of that many following bytes. On failure that reader is empty, and has the result of `reader`.
 */
[[nodiscard]] struct reader reader_read_body(struct reader *reader, size_t length_width,
					     size_t max_size);

/* Reads an integer of `width` bytes, at most 8. */
uint64_t reader_read_uint(struct reader *reader, size_t width);
uint8_t reader_read_u8(struct reader *reader);
uint16_t reader_read_u16(struct reader *reader);
uint32_t reader_read_u32(struct reader *reader);
uint64_t reader_read_u64(struct reader *reader);

/* Reads one byte, such as an enum or a count. Above `max_value`, it is invalid and reads as 0. */
uint8_t reader_read_bounded_u8(struct reader *reader, uint8_t max_value);

/* Fills `out`, with zeroes on failure. */
void reader_read_bytes(struct reader *reader, uint8_t *out, size_t size);
struct id reader_read_id(struct reader *reader);

/*
 * Reads text with a 16-bit length prefix. It is invalid if it contains a NUL or exceeds `capacity`
 * - 1 bytes.
 */
void reader_read_text(struct reader *reader, char *out, size_t capacity);

/* Latches DECODE_INVALID unless `condition` is true. */
void reader_require(struct reader *reader, bool condition);

[[nodiscard]] enum decode_result reader_get_result(const struct reader *reader);
