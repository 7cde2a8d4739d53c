/*
 * The payload decoders and inflation, without the checksums that would stop a fuzzer, and the
 * message splitter on the same bytes. The first input byte is the frame's flags; the rest is its
 * payload.
 */
#include <string.h>

#include "base/memory.h"
#include "link/frame_batch.h"
#include "pipe/message_splitter.h"
#include "pipe/zero_scanner.h"
#include "support/fuzz.h"

/* A decoded pipe_info can be encoded, and a second round trip gives the same bytes. */
static void check_info(struct reader reader)
{
	uint8_t encodings[2][FRAME_MAX_FIELDS_SIZE];
	struct codec_strings strings;
	struct pipe_info info;

	if (codec_decode_info(&reader, &info, &strings) != DECODE_OK)
		return;
	for (size_t round = 0; round < 2; round++) {
		struct writer writer = writer_create(encodings[round], sizeof(encodings[round]));

		codec_encode_info(&writer, &info);
		reader = reader_create(writer.data, writer.size);
		enum decode_result result = codec_decode_info(&reader, &info, &strings);

		assert(result == DECODE_OK && memcmp(encodings[0], writer.data, writer.size) == 0);
	}
}

/* A handover re-encodes the PREFACE, so a round trip must preserve every known flag. */
static void check_preface(const struct frame *frame)
{
	constexpr uint8_t KNOWN_FLAGS = 0x3f;
	struct reader reader = frame_create_reader(frame);
	struct preface preface;
	FRAME_FIELDS(writer);

	if (frame_decode_preface(&reader, &preface) != DECODE_OK)
		return;
	frame_encode_preface(&writer, &preface);
	assert(writer.data[1] == (frame->payload.data[1] & KNOWN_FLAGS));
}

static bool is_valid_chunk(const struct chunk *chunk)
{
	return chunk_is_valid(chunk->type,
			      (struct extent){ chunk->slice.size, chunk->message_count });
}

static void check_data(const struct frame *frame)
{
	struct extent position;
	struct chunk chunk;

	if (frame_decode_data(frame, &chunk, &position) != DECODE_OK)
		return;
	struct extent end = position;

	extent_add_chunk(&end, &chunk);
	assert(chunk.slice.size <= FRAME_MAX_DATA_SIZE);
	assert(end.bytes >= position.bytes && end.messages >= position.messages);

	/* Even with a false `message_count`, a queue must return every byte and terminate. */
	for (enum pipe_kind kind = PIPE_LINES; kind <= PIPE_FRAMED; kind++) {
		struct extent limit = { 1 + chunk.slice.size / 7, 1 + chunk.message_count / 5 };
		struct chunk_queue queue;
		struct chunk fragment;
		size_t size = 0;

		chunk_queue_init(&queue);
		chunk_queue_push(&queue, chunk_share(&chunk));
		while (chunk_queue_pop(&queue, kind, limit, &fragment)) {
			assert(!(frame->header.flags & FRAME_MESSAGES) ||
			       is_valid_chunk(&fragment));
			size += fragment.slice.size;
			slice_release(&fragment.slice);
		}
		assert(size == chunk.slice.size);
	}
	slice_release(&chunk.slice);
}

static void check_hole(const struct frame *frame)
{
	struct extent position;
	struct chunk chunk;

	if (frame_decode_hole(frame, &chunk, &position) == DECODE_OK)
		assert(chunk.hole_size >= CHUNK_HOLE_COST && chunk.hole_size <= INT64_MAX);
}

/* The frames of a valid BATCH are encoded in no more bytes, and decode to the same payloads. */
static void check_batch(const struct frame *frame)
{
	struct frame_batch batch = {}, copy = {};

	if (frame_batch_decode(&batch, frame) != DECODE_OK)
		return;
	for (size_t i = 0; i < batch.count; i++)
		frame_batch_append(&copy, batch.frames[i].header, &FRAME_NO_FIELDS,
				   &batch.frames[i].payload);
	struct frame encoded = frame_batch_encode(&copy);
	enum decode_result result = frame_batch_decode(&copy, &encoded);

	assert(result == DECODE_OK && copy.count == batch.count);
	assert(encoded.payload.size <= frame->payload.size);
	for (size_t i = 0; i < batch.count; i++) {
		const struct slice *expected = &batch.frames[i].payload;

		assert(copy.frames[i].payload.size == expected->size);
		assert(memcmp(copy.frames[i].payload.data, expected->data, expected->size) == 0);
	}
	slice_release(&encoded.payload);
	frame_batch_clear(&copy);
	frame_batch_clear(&batch);
}

/* Each of the first bytes of `input` is followed by a run of zeroes, whose size it gives. */
static struct slice expand_to_sparse_data(const struct slice *input)
{
	constexpr size_t MAX_RUN_COUNT = 8;
	constexpr size_t RUN_UNIT = 257;
	struct slice data = slice_allocate_zeroed(MAX_RUN_COUNT * RUN_UNIT * (UINT8_MAX + 1));
	size_t size = 0;

	for (size_t i = 0; i < MIN(input->size, MAX_RUN_COUNT); i++) {
		data.data[size] = input->data[i] & 1;
		size += 1 + input->data[i] * RUN_UNIT;
	}
	data.size = size;
	return data;
}

/* The zero scanner preserves its input for any `read_size`. */
static void check_zero_scanner(const struct slice *input, size_t read_size)
{
	struct pipe *pipe = pipe_create(&(struct pipe_info){ .name = "pipe" }, nullptr, nullptr);
	struct slice data = expand_to_sparse_data(input);
	struct zero_scanner scanner = {};

	for (size_t offset = 0; offset < data.size; offset += read_size)
		zero_scanner_write_data(
			&scanner, pipe,
			slice_share(&data, offset, MIN(read_size, data.size - offset)));
	assert(pipe->written.bytes == data.size);
	for (struct chunk chunk; pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk);) {
		assert(memcmp(chunk.slice.data, data.data, chunk.slice.size) == 0);
		slice_advance(&data, chunk.slice.size);
		slice_release(&chunk.slice);
	}
	assert(data.size == 0);
	slice_release(&data);
	pipe_detach_consumer(pipe);
	pipe_detach_producer(pipe);
}

static void check_split_chunk(struct extent *position, struct chunk *chunk,
			      const struct slice *input)
{
	assert(is_valid_chunk(chunk));
	assert(chunk->slice.size == 0 ||
	       memcmp(chunk->slice.data, input->data + position->bytes, chunk->slice.size) == 0);
	extent_add_chunk(position, chunk);
	slice_release(&chunk->slice);
}

/* The splitter preserves `input`, and finds the same messages for any `read_size`. */
static void check_splitter(const struct slice *input, enum pipe_kind kind, size_t read_size)
{
	struct extent expected =
		message_find_span(kind, input->data, (struct extent){ input->size, UINT64_MAX });
	struct message_splitter splitter = { .kind = kind };
	struct extent position = {};
	struct chunk chunk;

	for (size_t input_offset = 0, offset; input_offset < input->size;
	     input_offset += read_size) {
		size_t size = MIN(read_size, input->size - input_offset);
		struct slice buffer = message_splitter_allocate_buffer(&splitter, size, &offset);

		memcpy(buffer.data + offset, input->data + input_offset, size);
		message_splitter_set_input(&splitter, buffer);
		while (message_splitter_next_chunk(&splitter, &chunk))
			check_split_chunk(&position, &chunk, input);
	}
	enum message_eof_status eof_status = message_splitter_handle_eof(&splitter, &chunk);

	assert(position.messages == expected.messages);
	assert((eof_status == MESSAGE_EOF_CLEAN) == (expected.bytes == input->size));
	if (eof_status == MESSAGE_EOF_UNTERMINATED)
		check_split_chunk(&position, &chunk, input);
	assert(eof_status == MESSAGE_EOF_TRUNCATED || position.bytes == input->size);
	message_splitter_clear(&splitter);
}

static void check_text_fields(const struct frame *frame)
{
	struct reader reader = frame_create_reader(frame);
	struct codec_strings strings;
	struct response response;
	struct hello hello;
	struct heartbeat_entry entry;

	while (codec_decode_response(&reader, &response, &strings) == DECODE_OK)
		assert(response_kind_to_string(response.kind) &&
		       strlen(response.reason) <= MAX_REASON_LENGTH);
	reader = frame_create_reader(frame);
	if (frame_decode_hello(&reader, &hello, &strings) == DECODE_OK) {
		assert(hello.window_bytes > 0 && strlen(hello.node.name) <= MAX_NAME_LENGTH);
		assert(!forwarding_matches_name(&hello.forwarding, hello.node.name) ||
		       hello.forwarding.operand_checksum != 0);
	}
	reader = frame_create_reader(frame);
	while (frame_decode_heartbeat_entry(&reader, &entry, &strings) == DECODE_OK)
		assert(strlen(entry.name) <= MAX_NAME_LENGTH);
	reader = frame_create_reader(frame);
	if (frame_decode_reason(&reader, &strings) == DECODE_OK)
		assert(strlen(strings.reason) <= MAX_REASON_LENGTH);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size == 0)
		return 0;
	struct frame frame = { { .flags = data[0] }, slice_copy(data + 1, size - 1) };

	check_info(frame_create_reader(&frame));
	check_preface(&frame);
	check_data(&frame);
	check_hole(&frame);
	check_batch(&frame);
	check_zero_scanner(&frame.payload, 1021 * (1 + (size_t)data[0]));
	check_text_fields(&frame);
	for (enum pipe_kind kind = PIPE_LINES; kind <= PIPE_FRAMED; kind++)
		check_splitter(&frame.payload, kind, 1 + size / (1U + data[0]));
	slice_release(&frame.payload);
	return 0;
}
