#include "os/hard_link_table.h"

#include <errno.h>
#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/file_system.h"

constexpr size_t BUFFER_SIZE = 2 * MIB; /* more than the longest record */
constexpr size_t RECORD_ALIGNMENT = 16;
constexpr size_t MIN_SLOT_COUNT = 64;

/* The time tells an inode from a later one with the same number. */
struct inode_key {
	uint64_t device, inode;
	int64_t modification_seconds, modification_nanoseconds;
};

/* The path follows it in the log. */
struct link_record {
	struct inode_key key;
	uint64_t path_size; /* with the NUL */
};

struct link_slot {
	uint32_t hash;
	uint32_t position; /* 0 if the slot is free; else 1 + log offset / RECORD_ALIGNMENT */
};

struct hard_link_table {
	struct link_slot *slots; /* open addressing, with linear probing */
	size_t slot_count, used_slot_count;
	/* The log of records is the content of `fd`, followed by that of `buffer`. */
	int fd;
	uint64_t file_size;
	char *buffer;
	size_t buffered_size;
};

struct hard_link_table *hard_link_table_create()
{
	struct hard_link_table *table = NEW(struct hard_link_table);

	table->fd = -1;
	return table;
}

void hard_link_table_destroy(struct hard_link_table *table)
{
	descriptor_close_fd(table->fd);
	free(table->slots);
	free(table->buffer);
	free(table);
}

static void grow_index(struct hard_link_table *table)
{
	size_t slot_count = MAX(2 * table->slot_count, MIN_SLOT_COUNT);
	struct link_slot *slots = memory_allocate_zeroed(slot_count, sizeof(*slots));

	for (size_t i = 0; i < table->slot_count; i++) {
		size_t index = table->slots[i].hash % slot_count;

		if (table->slots[i].position == 0)
			continue;
		while (slots[index].position != 0)
			index = (index + 1) % slot_count;
		slots[index] = table->slots[i];
	}
	free(table->slots);
	table->slots = slots;
	table->slot_count = slot_count;
}

static int read_log(const struct hard_link_table *table, uint64_t offset, void *data, size_t size)
{
	if (offset >= table->file_size) {
		memcpy(data, table->buffer + (offset - table->file_size), size);
		return 0;
	}
	return descriptor_read_at(table->fd, data, size, offset);
}

/* Stores the path of the record at `position` if it has `key`. Returns an errno. */
static int read_matching_path(const struct hard_link_table *table, uint32_t position,
			      const struct inode_key *key, char **path)
{
	uint64_t offset = (uint64_t)(position - 1) * RECORD_ALIGNMENT;
	struct link_record record = {};
	int error = read_log(table, offset, &record, sizeof(record));

	if (error || memcmp(&record.key, key, sizeof(*key)) != 0)
		return error;
	*path = memory_allocate_zeroed(record.path_size, 1);
	return read_log(table, offset + sizeof(record), *path, record.path_size);
}

static int spill_buffer(struct hard_link_table *table)
{
	if (table->fd < 0)
		table->fd = file_system_open_anonymous_file();
	if (table->fd < 0)
		return errno;
	int error = descriptor_write_bytes(table->fd, table->buffer, table->buffered_size);

	table->file_size += table->buffered_size;
	table->buffered_size = 0;
	return error;
}

static int append_record(struct hard_link_table *table, const struct inode_key *key,
			 const char *path, uint32_t *position)
{
	struct link_record record = { *key, strlen(path) + 1 };
	size_t size = roundup(sizeof(record) + record.path_size, RECORD_ALIGNMENT);
	uint64_t next_position = (table->file_size + table->buffered_size) / RECORD_ALIGNMENT + 1;

	if (size > BUFFER_SIZE || next_position > UINT32_MAX)
		return EOVERFLOW;
	int error = table->buffered_size + size > BUFFER_SIZE ? spill_buffer(table) : 0;

	if (error)
		return error;
	if (!table->buffer)
		table->buffer = memory_allocate_zeroed(BUFFER_SIZE, 1);
	memcpy(table->buffer + table->buffered_size, &record, sizeof(record));
	memcpy(table->buffer + table->buffered_size + sizeof(record), path, record.path_size);
	table->buffered_size += size;
	table->used_slot_count++;
	*position = (uint32_t)next_position;
	return 0;
}

int hard_link_table_find_or_add(struct hard_link_table *table, const struct stat *status,
				const char *path, char **first_path)
{
	struct inode_key key = { status->st_dev, status->st_ino, status->st_mtim.tv_sec,
				 status->st_mtim.tv_nsec };
	uint32_t hash = checksum_update(0, (const uint8_t *)&key, sizeof(key));

	*first_path = nullptr;
	if (table->used_slot_count >= table->slot_count / 2)
		grow_index(table);
	for (size_t index = hash % table->slot_count;; index = (index + 1) % table->slot_count) {
		struct link_slot *slot = &table->slots[index];

		if (slot->position == 0) {
			slot->hash = hash;
			return append_record(table, &key, path, &slot->position);
		}
		if (slot->hash != hash)
			continue;
		int error = read_matching_path(table, slot->position, &key, first_path);

		if (error || *first_path)
			return error;
	}
}
