#include "fanout/control.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"

constexpr uint64_t SETUP_MAGIC = 0x7670'6970'652d'666f; /* "vpipe-fo" */
constexpr uint32_t SETUP_VERSION = 1;
constexpr uint8_t MAX_COMPRESSION_LEVEL = 9;
constexpr size_t LENGTH_PREFIX_SIZE = sizeof(uint32_t);
constexpr uint16_t NO_EXIT_STATUS = UINT16_MAX;

void control_encode_setup(struct writer *writer, const struct fanout_setup *setup)
{
	writer_write_u64(writer, SETUP_MAGIC);
	writer_write_u32(writer, SETUP_VERSION);
	writer_write_bytes(writer, setup->secret.bytes, KEY_SIZE);
	writer_write_u64(writer, setup->timeout_ns);
	writer_write_u64(writer, setup->rate);
	writer_write_u64(writer, setup->window_bytes);
	writer_write_u64(writer, setup->report_interval_ns);
	writer_write_u8(writer, setup->compression_level);
	writer_write_u8(writer, setup->should_listen);
}

enum decode_result control_decode_setup(struct reader *reader, struct fanout_setup *setup)
{
	reader_require(reader, reader_read_u64(reader) == SETUP_MAGIC);
	reader_require(reader, reader_read_u32(reader) == SETUP_VERSION);
	reader_read_bytes(reader, setup->secret.bytes, KEY_SIZE);
	setup->timeout_ns = reader_read_u64(reader);
	setup->rate = reader_read_u64(reader);
	setup->window_bytes = reader_read_u64(reader);
	setup->report_interval_ns = reader_read_u64(reader);
	setup->compression_level = reader_read_bounded_u8(reader, MAX_COMPRESSION_LEVEL);
	setup->should_listen = reader_read_bounded_u8(reader, true);
	reader_require(reader, setup->timeout_ns > 0 && setup->window_bytes > 0 &&
				       setup->window_bytes <= MAX_FANOUT_WINDOW_BYTES);
	return reader_get_result(reader);
}

static void encode_progress(struct writer *writer, const struct agent_progress *progress)
{
	writer_write_u64(writer, progress->start_offset);
	writer_write_u64(writer, progress->received_bytes);
	writer_write_u64(writer, progress->consumed_bytes);
	writer_write_u64(writer, progress->blocked_ns);
	writer_write_u64(writer, progress->idle_ns);
}

static void decode_progress(struct reader *reader, struct agent_progress *progress)
{
	progress->start_offset = reader_read_u64(reader);
	progress->received_bytes = reader_read_u64(reader);
	progress->consumed_bytes = reader_read_u64(reader);
	progress->blocked_ns = reader_read_u64(reader);
	progress->idle_ns = reader_read_u64(reader);
	reader_require(reader, progress->start_offset <= progress->received_bytes &&
				       progress->consumed_bytes <= progress->received_bytes);
}

static void encode_fields(struct writer *writer, const struct control_message *message)
{
	switch (message->type) {
	case CONTROL_FEED:
		writer_write_u32(writer, message->feed.generation);
		writer_write_u64(writer, message->feed.offset);
		writer_write_bytes(writer, message->masked_key.bytes, KEY_SIZE);
		[[fallthrough]];
	case CONTROL_READY:
		tcp_address_encode_list(writer, message->addresses.items, message->addresses.count);
		break;
	case CONTROL_STOP_FEED:
		break;
	case CONTROL_INPUT_END:
		writer_write_u64(writer, message->input_size);
		writer_write_u64(writer, message->input_checksum);
		break;
	case CONTROL_PROGRESS:
		encode_progress(writer, &message->progress);
		break;
	case CONTROL_FEED_FAILED:
		writer_write_u32(writer, message->feed.generation);
		writer_write_u8(writer, message->feed_failure);
		writer_write_text(writer, message->reason, MAX_REASON_LENGTH);
		break;
	case CONTROL_RESULT:
		writer_write_u16(writer, (uint16_t)message->exit_status);
		writer_write_text(writer, message->reason, MAX_REASON_LENGTH);
		break;
	}
}

static void decode_result_fields(struct reader *reader, struct control_message *message)
{
	uint16_t status = reader_read_u16(reader);

	message->exit_status = status == NO_EXIT_STATUS ? STATUS_NONE : status;
	reader_read_text(reader, message->reason, sizeof(message->reason));
	reader_require(reader, message->reason[0] ? message->exit_status <= UINT8_MAX
						  : message->exit_status == 0);
}

static void decode_fields(struct reader *reader, struct control_message *message)
{
	switch (message->type) {
	case CONTROL_FEED:
		message->feed.generation = reader_read_u32(reader);
		message->feed.offset = reader_read_u64(reader);
		reader_read_bytes(reader, message->masked_key.bytes, KEY_SIZE);
		[[fallthrough]];
	case CONTROL_READY:
		message->addresses.count =
			tcp_address_decode_list(reader, message->addresses.items);
		for (size_t i = 0; i < message->addresses.count; i++)
			reader_require(reader, message->addresses.items[i].port != 0);
		break;
	case CONTROL_STOP_FEED:
		break;
	case CONTROL_INPUT_END:
		message->input_size = reader_read_u64(reader);
		message->input_checksum = reader_read_u64(reader);
		break;
	case CONTROL_PROGRESS:
		decode_progress(reader, &message->progress);
		break;
	case CONTROL_FEED_FAILED:
		message->feed.generation = reader_read_u32(reader);
		message->feed_failure = reader_read_bounded_u8(reader, FEED_FAILURE_EVICTED);
		reader_read_text(reader, message->reason, sizeof(message->reason));
		break;
	case CONTROL_RESULT:
		decode_result_fields(reader, message);
		break;
	default:
		reader_require(reader, false);
	}
}

void control_encode_message(struct writer *writer, const struct control_message *message)
{
	uint8_t buffer[MAX_CONTROL_MESSAGE_SIZE - LENGTH_PREFIX_SIZE];
	struct writer body = writer_create(buffer, sizeof(buffer));

	writer_write_u8(&body, message->type);
	encode_fields(&body, message);
	writer_write_u32(writer, (uint32_t)body.size);
	writer_write_bytes(writer, body.data, body.size);
}

enum decode_result control_decode_message(struct reader *reader, struct control_message *message)
{
	struct reader body = reader_read_body(reader, LENGTH_PREFIX_SIZE,
					      MAX_CONTROL_MESSAGE_SIZE - LENGTH_PREFIX_SIZE);

	if (reader_get_result(reader) != DECODE_OK)
		return reader_get_result(reader);
	*message = (struct control_message){ .type = reader_read_u8(&body) };
	decode_fields(&body, message);
	return reader_get_result(&body) == DECODE_OK ? DECODE_OK : DECODE_INVALID;
}

struct feed_name control_format_feed_name(struct feed_id feed)
{
	struct feed_name name;

	snprintf(name.text, sizeof(name.text), "%s.%" PRIu32 ".%" PRIu64, INPUT_PIPE_NAME,
		 feed.generation, feed.offset);
	return name;
}

bool control_parse_feed_name(const char *name, struct feed_id *feed)
{
	char copy[sizeof(struct feed_name)], *remainder = copy;
	uint64_t generation;

	if (strlen(name) >= sizeof(copy))
		return false;
	memcpy(copy, name, strlen(name) + 1);
	if (strcmp(strsep(&remainder, "."), INPUT_PIPE_NAME) != 0 || !remainder ||
	    !units_parse_count(strsep(&remainder, "."), &generation) || !remainder ||
	    !units_parse_count(remainder, &feed->offset))
		return false;
	feed->generation = (uint32_t)generation;
	return generation <= UINT32_MAX;
}

struct key control_derive_listener_key(const struct key *secret)
{
	return key_derive(secret, "vpipe fanout listener", nullptr, 0);
}

struct key control_mask_key(const struct key *key, const struct key *secret, uint32_t generation)
{
	uint32_t salt = htobe32(generation);
	struct key masked = key_derive(secret, "vpipe fanout mask", (uint8_t *)&salt, sizeof(salt));

	for (size_t i = 0; i < KEY_SIZE; i++)
		masked.bytes[i] ^= key->bytes[i];
	return masked;
}
