#include "pipe/codec.h"

#include "pipe/compressor.h"
#include "pipe/unit_set.h"

enum info_flag : uint8_t {
	INFO_BEST_EFFORT = 1,
	INFO_DUPLEX = 2,
	INFO_REPLIES = 4,
	INFO_ADDRESSED = 8,
	INFO_MORE_PIPES = 16,
};

constexpr uint16_t WIRE_STATUS_NONE = 0xffff;

/*
 * Set in the kind of a pipe that has a critical attribute. Version 0.1.0 would discard the
 * attribute list, but rejects an unknown kind.
 */
constexpr uint8_t KIND_HAS_CRITICAL_ATTRIBUTE = 0x80;

void codec_encode_node(struct writer *writer, const struct node *node)
{
	writer_write_id(writer, &node->id);
	writer_write_text(writer, node->name ? node->name : "", MAX_NAME_LENGTH);
}

struct node codec_decode_node(struct reader *reader, struct codec_strings *strings)
{
	struct node node = { .id = reader_read_id(reader), .name = strings->node_name };

	reader_read_text(reader, strings->node_name, sizeof(strings->node_name));
	return node;
}

void codec_encode_base_info(struct writer *writer, const struct pipe_info *info)
{
	bool has_destination = pipe_info_is_addressed(info);
	bool has_critical = attribute_list_has_critical(&info->attributes);

	writer_write_id(writer, &info->uuid);
	writer_write_u8(writer,
			(uint8_t)(info->kind | (has_critical ? KIND_HAS_CRITICAL_ATTRIBUTE : 0)));
	writer_write_u8(writer, (uint8_t)((info->is_best_effort ? INFO_BEST_EFFORT : 0) |
					  (info->is_duplex ? INFO_DUPLEX : 0) |
					  (info->accepts_replies ? INFO_REPLIES : 0) |
					  (info->has_more_pipes ? INFO_MORE_PIPES : 0) |
					  (has_destination ? INFO_ADDRESSED : 0)));
	writer_write_u8(writer, info->compression_level);
	writer_write_u32(writer, info->expected_count);
	writer_write_u64(writer, info->size);
	writer_write_text(writer, info->name, MAX_NAME_LENGTH);
	codec_encode_node(writer, &info->origin);
	if (has_destination)
		writer_write_id(writer, &info->destination_id);
}

void codec_decode_base_info(struct reader *reader, struct pipe_info *info,
			    struct codec_strings *strings)
{
	*info = (struct pipe_info){ .uuid = reader_read_id(reader),
				    .name = strings->name,
				    .attributes.entries = strings->attributes };
	uint8_t kind = reader_read_u8(reader) & (uint8_t)~KIND_HAS_CRITICAL_ATTRIBUTE;
	uint8_t flags = reader_read_u8(reader);

	reader_require(reader, kind <= PIPE_FRAMED);
	info->kind = kind <= PIPE_FRAMED ? (enum pipe_kind)kind : PIPE_BYTES;
	info->is_best_effort = flags & INFO_BEST_EFFORT;
	info->is_duplex = flags & INFO_DUPLEX;
	info->has_more_pipes = flags & INFO_MORE_PIPES;
	info->accepts_replies = flags & INFO_REPLIES;
	reader_require(reader, !info->is_best_effort || info->kind != PIPE_BYTES);
	info->compression_level = reader_read_bounded_u8(reader, COMPRESS_LEVEL_MAX);
	info->expected_count = reader_read_u32(reader);
	info->size = reader_read_u64(reader);
	reader_read_text(reader, strings->name, sizeof(strings->name));
	info->origin = codec_decode_node(reader, strings);
	if (flags & INFO_ADDRESSED)
		info->destination_id = reader_read_id(reader);
}

void codec_encode_info(struct writer *writer, const struct pipe_info *info)
{
	codec_encode_base_info(writer, info);
	attribute_list_encode(writer, &info->attributes);
}

enum decode_result codec_decode_info(struct reader *reader, struct pipe_info *info,
				     struct codec_strings *strings)
{
	codec_decode_base_info(reader, info, strings);
	attribute_list_decode(reader, &info->attributes);
	return reader_get_result(reader);
}

static void encode_confirmation(struct writer *writer, const struct confirmation *confirmation)
{
	writer_write_u64(writer, confirmation->instance);
	writer_write_u64(writer, confirmation->durable_count);
	writer_write_u64(writer, confirmation->irrevocable_count);
	writer_write_u8(writer, confirmation->state);
}

static struct confirmation decode_confirmation(struct reader *reader)
{
	struct confirmation confirmation = { .instance = reader_read_u64(reader) };

	confirmation.durable_count = reader_read_u64(reader);
	confirmation.irrevocable_count = reader_read_u64(reader);
	confirmation.state = reader_read_bounded_u8(reader, CONFIRMATION_FAILED);
	return confirmation;
}

void codec_encode_prefix(struct writer *writer, const struct prefix *prefix)
{
	writer_write_u64(writer, prefix->size);
	writer_write_bytes(writer, prefix->digest.bytes, DIGEST_SIZE);
}

struct prefix codec_decode_prefix(struct reader *reader)
{
	struct prefix prefix = { .size = reader_read_u64(reader) };

	reader_read_bytes(reader, prefix.digest.bytes, DIGEST_SIZE);
	return prefix;
}

static void encode_kept_report(struct writer *writer, const struct kept_report *report)
{
	writer_write_u64(writer, report->kept_size);
	codec_encode_prefix(writer, &report->prefix);
	writer_write_u8(writer, report->key_count);
	if (report->key_count > 0)
		writer_write_bytes(writer, report->keys, report->key_count * UNIT_KEY_SIZE);
}

static struct kept_report decode_kept_report(struct reader *reader, const char *reason)
{
	struct kept_report report = { .kept_size = reader_read_u64(reader) };

	report.prefix = codec_decode_prefix(reader);
	/* The keys take the place of a reason, so that any response fits one record of a group. */
	uint8_t key_count = reader_read_bounded_u8(reader, reason[0] ? 0 : MAX_REPORT_KEY_COUNT);

	report.keys = reader_consume_bytes(reader, key_count * UNIT_KEY_SIZE);
	report.key_count = report.keys ? key_count : 0;
	return report;
}

static void encode_presence(struct writer *writer, const struct presence *presence)
{
	writer_write_u64(writer, presence->sender_tag);
	writer_write_id(writer, &presence->host_id);
	writer_write_u64(writer, presence->age_ns);
	writer_write_u8(writer, presence->state);
}

static struct presence decode_presence(struct reader *reader)
{
	struct presence presence = { .sender_tag = reader_read_u64(reader) };

	presence.host_id = reader_read_id(reader);
	presence.age_ns = reader_read_u64(reader);
	presence.state = reader_read_bounded_u8(reader, PRESENCE_SILENT);
	return presence;
}

void codec_encode_response(struct writer *writer, const struct response *response)
{
	writer_write_u8(writer, response->kind);
	codec_encode_node(writer, &response->subscriber);
	writer_write_u64(writer, response->byte_count);
	codec_encode_status(writer, response->status);
	writer_write_text(writer, response->reason ? response->reason : "", MAX_REASON_LENGTH);
	if (response->kind == RESPONSE_CONFIRM)
		encode_confirmation(writer, &response->confirmation);
	if (response->kind == RESPONSE_KEPT)
		encode_kept_report(writer, &response->kept);
	if (response->kind == RESPONSE_PRESENCE)
		encode_presence(writer, &response->presence);
}

enum decode_result codec_decode_response(struct reader *reader, struct response *response,
					 struct codec_strings *strings)
{
	*response = (struct response){ .kind = reader_read_bounded_u8(reader, RESPONSE_PRESENCE) };
	response->subscriber = codec_decode_node(reader, strings);
	response->byte_count = reader_read_u64(reader);
	response->status = codec_decode_status(reader);
	response->reason = strings->reason;
	reader_read_text(reader, strings->reason, sizeof(strings->reason));
	if (response->kind == RESPONSE_CONFIRM)
		response->confirmation = decode_confirmation(reader);
	if (response->kind == RESPONSE_KEPT)
		response->kept = decode_kept_report(reader, response->reason);
	if (response->kind == RESPONSE_PRESENCE)
		response->presence = decode_presence(reader);
	return reader_get_result(reader);
}

void codec_encode_status(struct writer *writer, int status)
{
	writer_write_u16(writer, status == STATUS_NONE ? WIRE_STATUS_NONE : (uint16_t)status);
}

int codec_decode_status(struct reader *reader)
{
	uint16_t status = reader_read_u16(reader);

	reader_require(reader, status <= UINT8_MAX || status == WIRE_STATUS_NONE);
	return status <= UINT8_MAX ? status : STATUS_NONE;
}

enum wait_reason codec_decode_wait_reason(struct reader *reader)
{
	return reader_read_bounded_u8(reader, WAIT_REASON_RESULT);
}
