#include "pipe/attributes.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t MAX_FILE_METADATA_SIZE = 22;
constexpr size_t MANIFEST_REFERENCE_SIZE = sizeof(uint64_t) + 2 * MANIFEST_INDEX_WIDTH;
constexpr mode_t PERMISSION_BITS = 0777;
constexpr uint8_t ATTEMPT_IS_CONTINUATION = 0x01;
constexpr uint8_t SEEKABLE_IS_RESUMABLE = 0x01;

enum value_status { VALUE_VALID, VALUE_INVALID, VALUE_OF_UNKNOWN_TYPE };

void attribute_list_relocate(struct attribute_list *list, uint8_t *storage)
{
	if (list->size > 0)
		memcpy(storage, list->entries, list->size);
	list->entries = storage;
}

void attribute_list_append(struct attribute_list *list, enum attribute_type type,
			   const struct writer *value)
{
	struct writer writer =
		writer_create(list->entries + list->size, ATTRIBUTE_LIST_MAX_SIZE - list->size);

	writer_write_u8(&writer, type);
	writer_write_u8(&writer, (uint8_t)value->size);
	writer_write_bytes(&writer, value->data, value->size);
	assert(!value->has_overflowed && !writer.has_overflowed);
	list->size += (uint8_t)writer.size;
}

bool attribute_list_get_next(const struct attribute_list *list, size_t *offset,
			     struct attribute *attribute)
{
	if (*offset == list->size)
		return false;
	struct reader reader = reader_create(list->entries + *offset, list->size - *offset);

	attribute->type = reader_read_u8(&reader);
	attribute->value = reader_read_body(&reader, sizeof(uint8_t), UINT8_MAX);
	if (reader_get_result(&reader) != DECODE_OK)
		return false;
	*offset = list->size - reader.remaining_bytes;
	return true;
}

void attribute_list_remove(struct attribute_list *list, enum attribute_type type)
{
	struct attribute attribute;

	for (size_t start = 0, end = 0; attribute_list_get_next(list, &end, &attribute);
	     start = end) {
		if (attribute.type != type)
			continue;
		memmove(list->entries + start, list->entries + end, list->size - end);
		list->size -= (uint8_t)(end - start);
		end = start;
	}
}

/* Stores the value of the first entry of `type`. Returns false if there is none. */
static bool find_value(const struct attribute_list *list, enum attribute_type type,
		       struct reader *value)
{
	struct attribute attribute;

	for (size_t offset = 0; attribute_list_get_next(list, &offset, &attribute);) {
		if (attribute.type == type) {
			*value = attribute.value;
			return true;
		}
	}
	return false;
}

void attribute_list_add_directory(struct attribute_list *list, const struct file_owner *owner)
{
	uint8_t buffer[2 * sizeof(uint32_t)];
	struct writer value = writer_create(buffer, sizeof(buffer));

	writer_write_u32(&value, owner->user_id);
	writer_write_u32(&value, owner->group_id);
	attribute_list_append(list, ATTRIBUTE_DIRECTORY, &value);
}

bool attribute_list_get_directory(const struct attribute_list *list, struct file_owner *owner)
{
	struct reader value;

	if (!find_value(list, ATTRIBUTE_DIRECTORY, &value))
		return false;
	owner->user_id = reader_read_u32(&value);
	owner->group_id = reader_read_u32(&value);
	return reader_get_result(&value) == DECODE_OK;
}

bool attribute_list_has_directory(const struct attribute_list *list)
{
	struct reader value;

	return find_value(list, ATTRIBUTE_DIRECTORY, &value);
}

void attribute_list_add_file_metadata(struct attribute_list *list,
				      const struct file_metadata *metadata)
{
	uint8_t buffer[MAX_FILE_METADATA_SIZE];
	struct writer value = writer_create(buffer, sizeof(buffer));

	writer_write_u16(&value, (uint16_t)(metadata->permissions & PERMISSION_BITS));
	writer_write_u64(&value, (uint64_t)metadata->modification_time.tv_sec);
	writer_write_u32(&value, (uint32_t)metadata->modification_time.tv_nsec);
	if (metadata->hole_bytes > 0)
		writer_write_u64(&value, metadata->hole_bytes);
	attribute_list_append(list, ATTRIBUTE_FILE_METADATA, &value);
}

static struct file_metadata decode_file_metadata(struct reader *value)
{
	/* The mask keeps a peer from setting the set-uid, set-gid and sticky bits. */
	mode_t permissions = reader_read_u16(value) & PERMISSION_BITS;
	int64_t seconds = (int64_t)reader_read_u64(value);
	uint32_t nanoseconds = reader_read_u32(value);

	reader_require(value, nanoseconds < SECOND);
	/* A 32-bit time_t would wrap a time after 2038 into the past. */
	if (sizeof(time_t) < sizeof(seconds))
		seconds = CLAMP(seconds, INT32_MIN, INT32_MAX);
	return (struct file_metadata){
		.permissions = permissions,
		.modification_time = { .tv_sec = (time_t)seconds, .tv_nsec = (long)nanoseconds },
		.hole_bytes =
			value->remaining_bytes >= sizeof(uint64_t) ? reader_read_u64(value) : 0,
	};
}

bool attribute_list_get_file_metadata(const struct attribute_list *list,
				      struct file_metadata *metadata)
{
	struct reader value;

	if (!find_value(list, ATTRIBUTE_FILE_METADATA, &value))
		return false;
	*metadata = decode_file_metadata(&value);
	return true;
}

void attribute_list_add_manifest_reference(struct attribute_list *list,
					   const struct manifest_reference *reference)
{
	uint8_t buffer[MANIFEST_REFERENCE_SIZE];
	struct writer value = writer_create(buffer, sizeof(buffer));

	writer_write_u64(&value, reference->id);
	writer_write_uint(&value, reference->index, MANIFEST_INDEX_WIDTH);
	writer_write_uint(&value, reference->pipe_count, MANIFEST_INDEX_WIDTH);
	attribute_list_append(list, ATTRIBUTE_MANIFEST_REFERENCE, &value);
}

static struct manifest_reference decode_manifest_reference(struct reader *value)
{
	struct manifest_reference reference = { .id = reader_read_u64(value) };

	reference.index = (uint32_t)reader_read_uint(value, MANIFEST_INDEX_WIDTH);
	reference.pipe_count = (uint32_t)reader_read_uint(value, MANIFEST_INDEX_WIDTH);
	reader_require(value, reference.index < reference.pipe_count &&
				      reference.pipe_count <= MANIFEST_MAX_PIPE_COUNT);
	return reference;
}

bool attribute_list_get_manifest_reference(const struct attribute_list *list,
					   struct manifest_reference *reference)
{
	struct reader value;

	if (!find_value(list, ATTRIBUTE_MANIFEST_REFERENCE, &value))
		return false;
	*reference = decode_manifest_reference(&value);
	return true;
}

void attribute_list_add_request_uuid(struct attribute_list *list, const struct id *uuid)
{
	uint8_t buffer[ID_SIZE];
	struct writer value = writer_create(buffer, sizeof(buffer));

	writer_write_id(&value, uuid);
	attribute_list_append(list, ATTRIBUTE_REQUEST_UUID, &value);
}

bool attribute_list_get_request_uuid(const struct attribute_list *list, struct id *uuid)
{
	struct reader value;

	if (!find_value(list, ATTRIBUTE_REQUEST_UUID, &value))
		return false;
	*uuid = reader_read_id(&value);
	return true;
}

void attribute_list_add_attempt_reference(struct attribute_list *list,
					  const struct attempt_reference *reference)
{
	uint8_t buffer[ATTEMPT_REFERENCE_SIZE];
	struct writer value = writer_create(buffer, sizeof(buffer));

	writer_write_id(&value, &reference->pipe_uuid);
	writer_write_u32(&value, reference->number);
	writer_write_u64(&value, reference->timeout_ns);
	writer_write_u8(&value, reference->is_continuation ? ATTEMPT_IS_CONTINUATION : 0);
	attribute_list_append(list, ATTRIBUTE_ATTEMPT_REFERENCE, &value);
}

static struct attempt_reference decode_attempt_reference(struct reader *value)
{
	struct attempt_reference reference = { .pipe_uuid = reader_read_id(value) };

	reference.number = reader_read_u32(value);
	reference.timeout_ns = reader_read_u64(value);
	reference.is_continuation = reader_read_u8(value) & ATTEMPT_IS_CONTINUATION;
	reader_require(value, reference.number > 0);
	return reference;
}

bool attribute_list_get_attempt_reference(const struct attribute_list *list,
					  struct attempt_reference *reference)
{
	struct reader value;

	if (!find_value(list, ATTRIBUTE_ATTEMPT_REFERENCE, &value))
		return false;
	*reference = decode_attempt_reference(&value);
	return true;
}

void attribute_list_add_seekable(struct attribute_list *list, bool is_resumable)
{
	uint8_t flags;
	struct writer value = writer_create(&flags, sizeof(flags));

	writer_write_u8(&value, is_resumable ? SEEKABLE_IS_RESUMABLE : 0);
	attribute_list_append(list, ATTRIBUTE_SEEKABLE, &value);
}

bool attribute_list_get_seekable(const struct attribute_list *list, bool *is_resumable)
{
	struct reader value;

	if (!find_value(list, ATTRIBUTE_SEEKABLE, &value))
		return false;
	if (is_resumable)
		*is_resumable = reader_read_u8(&value) & SEEKABLE_IS_RESUMABLE;
	return true;
}

/* Each known type has a case here. Bytes after the known fields of a value are ignored. */
static enum value_status validate_value(struct attribute attribute)
{
	switch (attribute.type) {
	case ATTRIBUTE_FILE_METADATA:
		decode_file_metadata(&attribute.value);
		break;
	case ATTRIBUTE_MANIFEST_REFERENCE:
		decode_manifest_reference(&attribute.value);
		break;
	case ATTRIBUTE_REQUEST_UUID:
		reader_read_id(&attribute.value);
		break;
	case ATTRIBUTE_ATTEMPT_REFERENCE:
		decode_attempt_reference(&attribute.value);
		break;
	case ATTRIBUTE_SEEKABLE:
		reader_read_u8(&attribute.value);
		break;
	case ATTRIBUTE_DIRECTORY:
		break;
	default:
		return VALUE_OF_UNKNOWN_TYPE;
	}
	return reader_get_result(&attribute.value) == DECODE_OK ? VALUE_VALID : VALUE_INVALID;
}

bool attribute_is_known(const struct attribute *attribute)
{
	return validate_value(*attribute) != VALUE_OF_UNKNOWN_TYPE;
}

bool attribute_list_has_critical(const struct attribute_list *list)
{
	struct attribute attribute;

	for (size_t offset = 0; attribute_list_get_next(list, &offset, &attribute);)
		if (attribute.type & ATTRIBUTE_CRITICAL)
			return true;
	return false;
}

uint8_t attribute_list_find_unsupported(const struct attribute_list *list)
{
	struct attribute attribute;

	for (size_t offset = 0; attribute_list_get_next(list, &offset, &attribute);)
		if ((attribute.type & ATTRIBUTE_CRITICAL) && !attribute_is_known(&attribute))
			return attribute.type;
	return 0;
}

void attribute_list_encode(struct writer *writer, const struct attribute_list *list)
{
	if (list->size == 0)
		return;
	writer_write_u8(writer, list->size);
	writer_write_bytes(writer, list->entries, list->size);
}

void attribute_list_decode(struct reader *reader, struct attribute_list *list)
{
	struct attribute attribute;
	size_t offset = 0;

	list->size = reader->remaining_bytes > 0 ? reader_read_u8(reader) : 0;
	reader_read_bytes(reader, list->entries, list->size);
	while (attribute_list_get_next(list, &offset, &attribute))
		reader_require(reader, validate_value(attribute) != VALUE_INVALID);
	reader_require(reader, offset == list->size);
}
