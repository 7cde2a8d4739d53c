#include "support/encrypted_stream.h"

#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"
#include "link/connection.h"

constexpr uint32_t STREAM_TAG = 0x01020304;
constexpr size_t FIRST_DATA_INDEX = 2;
constexpr size_t LENGTH_OFFSET = 9;
constexpr size_t LENGTH_WIDTH = 3;
constexpr size_t CHECKSUMS_OFFSET = FRAME_HEADER_SIZE - 2 * sizeof(uint32_t);

/* A connection whose task is never run. */
struct connection_fixture {
	struct scheduler scheduler;
	struct task task;
	struct log log;
	struct connection *connection;
};

static void open_connection(struct connection_fixture *fixture, struct connection_config config)
{
	*fixture = (struct connection_fixture){};
	scheduler_init(&fixture->scheduler, 0);
	task_init(&fixture->task, &fixture->scheduler, nullptr);
	config.log = &fixture->log;
	fixture->connection = connection_create(&config, &fixture->task);
}

static void close_connection(struct connection_fixture *fixture)
{
	connection_detach_io(fixture->connection);
	connection_detach_owner(fixture->connection);
}

static void send_hello(struct connection *connection)
{
	FRAME_FIELDS(fields);

	frame_encode_hello(
		&fields,
		&(struct hello){ .node.name = "node", .window_bytes = 1, .timeout_ns = NEVER });
	connection_send_frame(connection, (struct frame_header){ .type = FRAME_HELLO }, &fields,
			      nullptr);
}

/* A connection does not decode DATA, so every field is random. */
static struct frame send_random_data(struct connection *connection, struct random *random,
				     size_t max_payload_size)
{
	struct frame frame = { .header.type = FRAME_DATA,
			       .payload =
				       slice_allocate(random_get_size(random, max_payload_size)) };

	frame.header.flags = (uint8_t)random_get_u64(random);
	frame.header.sequence = (uint32_t)random_get_u64(random);
	frame.header.pipe_number = (uint32_t)random_get_u64(random);
	frame.header.offset = random_get_u64(random);
	random_fill_bytes(random, frame.payload.data, frame.payload.size);

	struct writer fields = { .data = frame.payload.data,
				 .size = random_get_below(random,
							  MIN(frame.payload.size, 32) + 1) };
	struct slice body =
		slice_share(&frame.payload, fields.size, frame.payload.size - fields.size);

	connection_send_frame(connection, frame.header, &fields, &body);
	slice_release(&body);
	return frame;
}

struct encrypted_stream encrypted_stream_generate(struct random *random, const struct key *key,
						  size_t data_frame_count, size_t max_payload_size)
{
	struct encrypted_stream stream = { .key = *key,
					   .frame_count = FIRST_DATA_INDEX + data_frame_count + 1 };
	struct connection_config config = { .mode = CONNECTION_WRITE_ONLY,
					    .tag = STREAM_TAG,
					    .key = key };
	struct connection_fixture fixture;

	stream.frames = memory_allocate_zeroed(stream.frame_count, sizeof(*stream.frames));
	stream.frame_offsets =
		memory_allocate_zeroed(stream.frame_count + 1, sizeof(*stream.frame_offsets));
	random_fill_bytes(random, config.salt.bytes, sizeof(config.salt.bytes));
	open_connection(&fixture, config);
	struct connection *connection = fixture.connection;

	for (size_t i = 1; i < stream.frame_count; i++) {
		stream.frame_offsets[i] = connection->output.size;
		if (i < FIRST_DATA_INDEX)
			send_hello(connection);
		else if (i + 1 < stream.frame_count)
			stream.frames[i] = send_random_data(connection, random, max_payload_size);
		else
			connection_send_frame(connection,
					      (struct frame_header){ .type = FRAME_BYE }, nullptr,
					      nullptr);
	}
	stream.frame_offsets[stream.frame_count] = connection->output.size;
	stream.bytes = slice_allocate(connection->output.size);
	byte_queue_read_bytes(&connection->output, stream.bytes.data, stream.bytes.size);
	close_connection(&fixture);
	return stream;
}

void encrypted_stream_clear(struct encrypted_stream *stream)
{
	for (size_t i = 0; i < stream->frame_count; i++)
		slice_release(&stream->frames[i].payload);
	slice_release(&stream->bytes);
	free(stream->frames);
	free(stream->frame_offsets);
}

void encrypted_stream_copy_frames(const struct encrypted_stream *stream, size_t first, size_t end,
				  struct writer *writer)
{
	writer_write_bytes(writer, stream->bytes.data + stream->frame_offsets[first],
			   stream->frame_offsets[end] - stream->frame_offsets[first]);
}

void encrypted_stream_repair_checksums(struct writer *bytes)
{
	for (size_t offset = 0; offset + FRAME_HEADER_SIZE <= bytes->size;) {
		uint8_t *header = bytes->data + offset;
		struct reader reader = reader_create(header + LENGTH_OFFSET, LENGTH_WIDTH);
		size_t claimed_length = (size_t)reader_read_uint(&reader, LENGTH_WIDTH);
		size_t length = MIN(claimed_length, bytes->size - offset - FRAME_HEADER_SIZE);
		struct writer writer = writer_create(header, FRAME_HEADER_SIZE);

		writer.size = CHECKSUMS_OFFSET;
		writer_write_u32(&writer, checksum_update(0, header + FRAME_HEADER_SIZE, length));
		writer_write_u32(&writer, checksum_update(0, header, writer.size));
		offset += FRAME_HEADER_SIZE + length;
	}
}

static bool is_same_frame(const struct frame *a, const struct frame *b)
{
	return a->header.type == b->header.type && a->header.flags == b->header.flags &&
	       a->header.sequence == b->header.sequence &&
	       a->header.pipe_number == b->header.pipe_number &&
	       a->header.offset == b->header.offset && a->payload.size == b->payload.size &&
	       memcmp(a->payload.data, b->payload.data, a->payload.size) == 0;
}

/* `*index` is that of the frame of `expected` that must arrive next. */
static void receive_frames(struct connection *connection, const struct encrypted_stream *expected,
			   size_t *index, struct stream_read_result *result)
{
	struct frame frame;

	while (connection_read_handshake(connection) == CONNECTION_ESTABLISHED &&
	       connection->error == CONNECTION_OK &&
	       connection_next_frame(connection, &frame) != SCAN_INCOMPLETE) {
		if (*index + 1 < expected->frame_count) {
			result->has_wrong_frame |=
				!is_same_frame(&frame, &expected->frames[(*index)++]);
			result->data_frame_count++;
		} else {
			result->has_wrong_frame |= frame.header.type != FRAME_BYE;
			*index = FIRST_DATA_INDEX;
			connection_expect_next_link(connection);
		}
		slice_release(&frame.payload);
	}
}

struct stream_read_result encrypted_stream_read(const struct encrypted_stream *expected,
						const struct writer *bytes, size_t read_size)
{
	struct stream_read_result result = {};
	size_t index = FIRST_DATA_INDEX;
	struct connection_fixture fixture;

	open_connection(&fixture, (struct connection_config){ .mode = CONNECTION_READ_ONLY,
							      .key = &expected->key });
	for (size_t offset = 0, size; offset < bytes->size; offset += size) {
		size = MIN(read_size, bytes->size - offset);
		scanner_append_bytes(&fixture.connection->scanner, bytes->data + offset, size);
		receive_frames(fixture.connection, expected, &index, &result);
	}
	connection_set_eof(fixture.connection, "the input ended");
	receive_frames(fixture.connection, expected, &index, &result);
	result.is_complete = connection_is_clean_eof(fixture.connection);
	close_connection(&fixture);
	return result;
}
