#include "pipe/message.h"

#include <endian.h>

constexpr size_t LENGTH_PREFIX_SIZE = 4;
constexpr size_t COUNT_STRIDE = 128;

uint8_t message_get_terminator(enum pipe_kind kind)
{
	return kind == PIPE_LINES ? '\n' : '\0';
}

static uint64_t count_occurrences(const uint8_t *data, size_t size, uint8_t value)
{
	uint64_t total_count = 0;
	size_t offset = 0;

	/* A fixed stride and an 8-bit sum let compilers vectorize this at -O2. */
	for (; size - offset >= COUNT_STRIDE; offset += COUNT_STRIDE) {
		uint8_t stride_count = 0;

		for (size_t i = 0; i < COUNT_STRIDE; i++)
			stride_count = (uint8_t)(stride_count + (data[offset + i] == value));
		total_count += stride_count;
	}
	for (; offset < size; offset++)
		total_count += data[offset] == value;
	return total_count;
}

static struct extent find_terminated_span(uint8_t terminator, const uint8_t *data,
					  struct extent limit)
{
	struct extent span = {};
	const uint8_t *match;

	if (limit.messages > limit.bytes / COUNT_STRIDE) {
		match = memrchr(data, terminator, limit.bytes);
		span.bytes = match ? (size_t)(match - data) + 1 : 0;
		span.messages = count_occurrences(data, span.bytes, terminator);
		if (span.messages <= limit.messages)
			return span;
		span = (struct extent){};
	}
	while (span.messages < limit.messages &&
	       (match = memchr(data + span.bytes, terminator, limit.bytes - span.bytes))) {
		span.bytes = (size_t)(match - data) + 1;
		span.messages++;
	}
	return span;
}

uint64_t message_get_framed_size(const uint8_t *data)
{
	uint32_t length;

	memcpy(&length, data, sizeof(length));
	return LENGTH_PREFIX_SIZE + (uint64_t)be32toh(length);
}

static struct extent find_framed_span(const uint8_t *data, struct extent limit)
{
	struct extent span = {};

	while (span.messages < limit.messages && limit.bytes - span.bytes >= LENGTH_PREFIX_SIZE) {
		uint64_t size = message_get_framed_size(data + span.bytes);

		if (size > limit.bytes - span.bytes)
			break;
		span.bytes += size;
		span.messages++;
	}
	return span;
}

struct extent message_find_span(enum pipe_kind kind, const uint8_t *data, struct extent limit)
{
	if (kind == PIPE_FRAMED)
		return find_framed_span(data, limit);
	return find_terminated_span(message_get_terminator(kind), data, limit);
}
