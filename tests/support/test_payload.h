/* The data of a simulated pipe. Each message contains its index, so a sink can detect gaps. */
#pragma once

#include "pipe/chunk.h"
#include "pipe/prefix.h"
#include "support/random.h"

/* Every message is longer than this, and has its index in these first bytes. */
constexpr size_t TEST_MESSAGE_HEADER_SIZE = 12;

struct test_payload {
	enum pipe_kind kind;
	struct slice data;       /* alternately compressible and incompressible */
	uint64_t message_count;  /* 0 for PIPE_BYTES */
	size_t *message_offsets; /* the start of each message, and the end of the last */
};

/*
 * Generates `limit.bytes` bytes for PIPE_BYTES. For other kinds, generates messages with up to
 * `max_text_size` bytes after the header, until either count in `limit` is reached.
 */
struct test_payload test_payload_create(struct random *random, enum pipe_kind kind,
					struct extent limit, size_t max_text_size);
void test_payload_clear(struct test_payload *payload);

/* Asserts that the payload has these `size` bytes at `offset`. */
void test_payload_check_bytes(const struct test_payload *payload, uint64_t offset,
			      const uint8_t *data, size_t size);

/* Returns the prefix of `data` that follows `prefix`, for a source of `source_size` bytes. */
struct prefix test_payload_extend_prefix(const struct prefix *prefix, const uint8_t *data,
					 uint64_t source_size);

/* Returns the index in `header`, and asserts that the payload has such a message. */
uint64_t test_payload_parse_header(const struct test_payload *payload,
				   const uint8_t header[TEST_MESSAGE_HEADER_SIZE]);
