#include "pipe/attempt.h"

#include <string.h>

constexpr size_t START_ENTRY_SIZE = ID_SIZE + sizeof(uint64_t) + 1;
constexpr uint8_t ENTRY_WAS_STARTED = 0x01;

bool attempt_is_applicable(const struct pipe_info *info)
{
	return pipe_info_has_messages(info) && !pipe_info_is_live(info);
}

bool attempt_get_reference(const struct pipe_info *info, struct attempt_reference *reference)
{
	return attempt_is_applicable(info) &&
	       attribute_list_get_attempt_reference(&info->attributes, reference);
}

/* The version is kept, because it tells whether a file is private (os/file_metadata.h). */
struct id attempt_derive_uuid(const struct id *pipe_uuid, uint32_t number)
{
	struct id uuid = *pipe_uuid;

	for (size_t i = 0; i < sizeof(number); i++)
		uuid.bytes[ID_SIZE - 1 - i] ^= (uint8_t)((number - 1) >> (CHAR_BIT * i));
	return uuid;
}

struct pipe_key attempt_get_common_key(const struct pipe_info *info)
{
	struct pipe_key key = pipe_info_get_key(info);

	memset(&key.uuid.bytes[ID_SIZE - sizeof(uint32_t)], 0, sizeof(uint32_t));
	return key;
}

struct slice start_list_encode(uint64_t first_message_index, const struct start_entry *entries,
			       size_t entry_count)
{
	struct slice bytes = slice_allocate(sizeof(uint64_t) + entry_count * START_ENTRY_SIZE);
	struct writer writer = writer_create(bytes.data, bytes.size);

	writer_write_u64(&writer, first_message_index);
	for (size_t i = 0; i < entry_count; i++) {
		writer_write_id(&writer, &entries[i].subscriber_id);
		writer_write_u64(&writer, entries[i].message_index);
		writer_write_u8(&writer, entries[i].was_started ? ENTRY_WAS_STARTED : 0);
	}
	return bytes;
}

bool start_list_decode(const struct slice *bytes, struct start_list *list)
{
	list->entries = reader_create(bytes->data, bytes->size);
	list->first_message_index = reader_read_u64(&list->entries);
	list->entry_count = list->entries.remaining_bytes / START_ENTRY_SIZE;
	return reader_get_result(&list->entries) == DECODE_OK &&
	       list->entries.remaining_bytes % START_ENTRY_SIZE == 0 &&
	       list->entry_count <= ATTEMPT_MAX_SUBSCRIBERS;
}

bool start_list_pop_entry(struct start_list *list, struct start_entry *entry)
{
	if (list->entry_count == 0)
		return false;
	list->entry_count--;
	entry->subscriber_id = reader_read_id(&list->entries);
	entry->message_index = reader_read_u64(&list->entries);
	entry->was_started = reader_read_u8(&list->entries) & ENTRY_WAS_STARTED;
	return true;
}
