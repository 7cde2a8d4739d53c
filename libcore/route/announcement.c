#include "route/announcement.h"

#include "base/memory.h"
#include "base/tree.h"

constexpr size_t LENGTH_FIELD_SIZE = 2;

struct subscription subscription_from_pattern(const char *pattern)
{
	return (struct subscription){ pattern_is_literal(pattern) ? SUBSCRIPTION_NAME
								  : SUBSCRIPTION_PATTERN,
				      pattern };
}

bool subscription_is_valid(const struct subscription *subscription)
{
	return subscription->kind != SUBSCRIPTION_NAME || name_is_valid(subscription->text);
}

int subscription_compare(const struct subscription *a, const struct subscription *b)
{
	return a->kind != b->kind ? COMPARE(a->kind, b->kind) : strcmp(a->text, b->text);
}

bool relay_path_has_relay(const struct relay_path *path, const struct id *relay)
{
	for (size_t i = 0; i < path->length; i++)
		if (id_is_equal(&path->relays[i], relay))
			return true;
	return false;
}

static bool has_subscription(enum announcement_type type)
{
	return type == ANNOUNCE_HOLD || type == ANNOUNCE_UNHOLD;
}

static bool has_path(enum announcement_type type)
{
	return type == ANNOUNCE_HOLD || type == ANNOUNCE_LINKS;
}

void announcement_encode(struct writer *writer, const struct announcement *announcement)
{
	uint8_t buffer[MAX_ANNOUNCEMENT_SIZE - LENGTH_FIELD_SIZE];
	struct writer body = writer_create(buffer, sizeof(buffer));

	writer_write_u8(&body, announcement->type);
	if (has_subscription(announcement->type)) {
		writer_write_u8(&body, announcement->subscription.kind);
		writer_write_text(&body, announcement->subscription.text, MAX_PATTERN_LENGTH);
	}
	if (has_path(announcement->type)) {
		writer_write_u8(&body, (uint8_t)announcement->path.length);
		for (size_t i = 0; i < announcement->path.length; i++)
			writer_write_id(&body, &announcement->path.relays[i]);
	}
	if (announcement->type == ANNOUNCE_SEEK)
		writer_write_id(&body, &announcement->relay);
	writer_write_u16(writer, (uint16_t)body.size);
	writer_write_bytes(writer, body.data, body.size);
}

static struct subscription decode_subscription(struct reader *reader,
					       struct announcement_storage *storage)
{
	enum subscription_kind kind = reader_read_bounded_u8(reader, SUBSCRIPTION_GROUP);

	reader_read_text(reader, storage->text, sizeof(storage->text));
	reader_require(reader, (kind == SUBSCRIPTION_GROUP) == (storage->text[0] == '\0'));
	return (struct subscription){ kind, storage->text };
}

static struct relay_path decode_path(struct reader *reader, struct announcement_storage *storage)
{
	size_t length = reader_read_bounded_u8(reader, MAX_RELAY_PATH_LENGTH);

	for (size_t i = 0; i < length; i++)
		storage->relays[i] = reader_read_id(reader);
	return (struct relay_path){ storage->relays, length };
}

enum decode_result announcement_decode(struct reader *reader, struct announcement *announcement,
				       struct announcement_storage *storage)
{
	struct reader body = reader_read_body(reader, LENGTH_FIELD_SIZE,
					      MAX_ANNOUNCEMENT_SIZE - LENGTH_FIELD_SIZE);

	if (reader_get_result(reader) != DECODE_OK)
		return reader_get_result(reader);
	*announcement = (struct announcement){ .type = reader_read_u8(&body) };
	if (has_subscription(announcement->type))
		announcement->subscription = decode_subscription(&body, storage);
	if (has_path(announcement->type))
		announcement->path = decode_path(&body, storage);
	if (announcement->type == ANNOUNCE_SEEK)
		announcement->relay = reader_read_id(&body);
	return reader_get_result(&body) == DECODE_OK ? DECODE_OK : DECODE_INVALID;
}

struct pipe *announcement_open_pipe(const char *name, const struct node *local_node,
				    struct task *producer)
{
	struct pipe_info info = { .name = name, .origin = *local_node, .size = SIZE_UNKNOWN };
	struct pipe *pipe = pipe_create(&info, producer, nullptr);

	pipe_start(pipe);
	return pipe;
}

static struct slice encode_to_slice(const struct announcement *announcement)
{
	uint8_t buffer[MAX_ANNOUNCEMENT_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	announcement_encode(&writer, announcement);
	return slice_copy(writer.data, writer.size);
}

void announcement_write_to_pipe(struct pipe *pipe, const struct announcement *announcement)
{
	pipe_write_chunk(pipe, (struct chunk){ .slice = encode_to_slice(announcement) });
}

struct slice *announcement_encode_subscriptions(const char *const *patterns, size_t pattern_count)
{
	struct slice *announcements =
		memory_allocate_zeroed(pattern_count + 1, sizeof(*announcements));

	for (size_t i = 0; i < pattern_count; i++)
		announcements[i] = encode_to_slice(&(struct announcement){
			.type = ANNOUNCE_HOLD,
			.subscription = subscription_from_pattern(patterns[i]) });
	announcements[pattern_count] =
		encode_to_slice(&(struct announcement){ .type = ANNOUNCE_CURRENT });
	return announcements;
}

void announcement_send_subscriptions(struct port *port, const struct node *local_node,
				     const char *const *patterns, size_t pattern_count)
{
	struct pipe *pipe = announcement_open_pipe(ANNOUNCE_PIPE_NAME, local_node, nullptr);
	struct slice *announcements = announcement_encode_subscriptions(patterns, pattern_count);

	for (size_t i = 0; i <= pattern_count; i++)
		pipe_write_chunk(pipe, (struct chunk){ .slice = announcements[i] });
	free(announcements);
	pipe_end(pipe, STATUS_NONE);
	port->accept(port, pipe);
	pipe_detach_producer(pipe);
}
