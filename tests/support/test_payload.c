#include "support/test_payload.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "pipe/message.h"
#include "support/test.h"

constexpr size_t PATTERN_SIZE = 256 << 10;

/* The header is a length for PIPE_FRAMED, and then the index with one letter for each 4 bits. */
constexpr size_t LENGTH_SIZE = 4;
constexpr size_t INDEX_SIZE = TEST_MESSAGE_HEADER_SIZE - LENGTH_SIZE;

/* Copies from random offsets in a fixed pattern, which is much faster than random bytes. */
static struct slice generate_bytes(struct random *random, size_t size)
{
	static uint8_t pattern[PATTERN_SIZE];
	struct slice data = slice_allocate(size);

	if (pattern[0] == 0) {
		random_fill_bytes(&(struct random){}, pattern, PATTERN_SIZE);
		for (size_t i = 0; i < PATTERN_SIZE / 2; i++)
			pattern[i] = '0' + (pattern[i] & 3);
	}
	for (size_t offset = 0, start; offset < size; offset += PATTERN_SIZE - start) {
		start = random_get_below(random, PATTERN_SIZE);
		memcpy(data.data + offset, pattern + start,
		       MIN(size - offset, PATTERN_SIZE - start));
	}
	return data;
}

static void format_message(enum pipe_kind kind, uint64_t index, uint8_t *message, size_t size)
{
	for (size_t i = 0; i < INDEX_SIZE; i++)
		message[LENGTH_SIZE + i] = (uint8_t)('a' + (index >> 4 * i & 15));
	if (kind == PIPE_FRAMED) {
		memcpy(message, &(uint32_t){ htobe32((uint32_t)(size - LENGTH_SIZE)) },
		       LENGTH_SIZE);
		return;
	}
	for (uint8_t *match; (match = memchr(message, message_get_terminator(kind), size));)
		*match = '-';
	message[size - 1] = message_get_terminator(kind);
}

struct test_payload test_payload_create(struct random *random, enum pipe_kind kind,
					struct extent limit, size_t max_text_size)
{
	struct test_payload payload = { .kind = kind, .message_offsets = NEW(size_t) };
	size_t size = kind == PIPE_BYTES ? limit.bytes : 0;

	for (size_t capacity = 1; size < limit.bytes && payload.message_count < limit.messages;) {
		size += TEST_MESSAGE_HEADER_SIZE +
			random_get_size(random, MIN(limit.bytes - size, max_text_size));
		if (++payload.message_count == capacity)
			payload.message_offsets = memory_reallocate(payload.message_offsets,
								    capacity *= 2, sizeof(size_t));
		payload.message_offsets[payload.message_count] = size;
	}
	payload.data = generate_bytes(random, size);
	for (size_t i = 0, *offsets = payload.message_offsets; i < payload.message_count; i++)
		format_message(kind, i, payload.data.data + offsets[i],
			       offsets[i + 1] - offsets[i]);
	return payload;
}

void test_payload_clear(struct test_payload *payload)
{
	slice_release(&payload->data);
	free(payload->message_offsets);
}

void test_payload_check_bytes(const struct test_payload *payload, uint64_t offset,
			      const uint8_t *data, size_t size)
{
	if (offset + size > payload->data.size ||
	    (size > 0 && memcmp(data, payload->data.data + offset, size) != 0))
		fail_msg("%zu bytes at offset %" PRIu64 " differ from the payload", size, offset);
}

struct prefix test_payload_extend_prefix(const struct prefix *prefix, const uint8_t *data,
					 uint64_t source_size)
{
	uint64_t end = prefix_get_segment_end(prefix->size, source_size);
	struct digest_state state = prefix_begin_segment(prefix);

	for (uint64_t offset = prefix->size; offset < end; offset += PREFIX_BLOCK_SIZE)
		prefix_add_block(state, offset, data + offset,
				 MIN(end - offset, PREFIX_BLOCK_SIZE));
	return prefix_finish_segment(state, end);
}

uint64_t test_payload_parse_header(const struct test_payload *payload,
				   const uint8_t header[TEST_MESSAGE_HEADER_SIZE])
{
	uint64_t index = 0;

	for (size_t i = 0; i < INDEX_SIZE; i++)
		index |= (uint64_t)(uint8_t)(header[LENGTH_SIZE + i] - 'a') << 4 * i;
	assert_true(index < payload->message_count);
	test_payload_check_bytes(payload, payload->message_offsets[index], header,
				 TEST_MESSAGE_HEADER_SIZE);
	return index;
}
