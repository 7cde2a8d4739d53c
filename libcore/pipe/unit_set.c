#include "pipe/unit_set.h"

#include <string.h>

#include "base/memory.h"

/* The first two bytes of a key select its bucket. No table is ever copied to grow. */
constexpr size_t BUCKET_COUNT = 1 << 16;
constexpr size_t SUFFIX_OFFSET = 2;
constexpr size_t BUCKET_GROWTH = 4;

/* Real keys are uniform. This bounds the time that those of a faulty peer can cost. */
constexpr size_t MAX_BUCKET_SIZE = 2 * MAX_UNIT_COUNT / BUCKET_COUNT;

struct unit_entry {
	uint8_t suffix[UNIT_KEY_SIZE - SUFFIX_OFFSET];
	uint16_t count; /* it saturates */
};

struct unit_set {
	struct unit_entry *buckets[BUCKET_COUNT];
	uint8_t sizes[BUCKET_COUNT];
	size_t key_count;
};

static_assert(MAX_BUCKET_SIZE <= UINT8_MAX);

struct unit_set *unit_set_create()
{
	return NEW(struct unit_set);
}

void unit_set_destroy(struct unit_set *set)
{
	for (size_t i = 0; set && i < BUCKET_COUNT; i++)
		free(set->buckets[i]);
	free(set);
}

static size_t get_bucket_index(const uint8_t key[UNIT_KEY_SIZE])
{
	return (size_t)key[0] << 8 | key[1];
}

static struct unit_entry *find_entry(const struct unit_set *set, const uint8_t key[UNIT_KEY_SIZE])
{
	size_t index = get_bucket_index(key);

	for (size_t i = 0; i < set->sizes[index]; i++) {
		struct unit_entry *entry = &set->buckets[index][i];

		if (memcmp(entry->suffix, key + SUFFIX_OFFSET, sizeof(entry->suffix)) == 0)
			return entry;
	}
	return nullptr;
}

void unit_set_add_key(struct unit_set *set, const uint8_t key[UNIT_KEY_SIZE])
{
	struct unit_entry *entry = find_entry(set, key);
	size_t index = get_bucket_index(key), size = set->sizes[index];

	if (entry && entry->count < UINT16_MAX)
		entry->count++;
	if (entry || size == MAX_BUCKET_SIZE || set->key_count == MAX_UNIT_COUNT)
		return;
	if (size % BUCKET_GROWTH == 0)
		set->buckets[index] = memory_reallocate(set->buckets[index], size + BUCKET_GROWTH,
							sizeof(*entry));
	entry = &set->buckets[index][set->sizes[index]++];
	entry->count = 1;
	memcpy(entry->suffix, key + SUFFIX_OFFSET, sizeof(entry->suffix));
	set->key_count++;
}

size_t unit_set_remove_rare_keys(struct unit_set *set, size_t min_count)
{
	set->key_count = 0;
	for (size_t index = 0; index < BUCKET_COUNT; index++) {
		struct unit_entry *bucket = set->buckets[index];
		uint8_t size = 0;

		for (size_t i = 0; i < set->sizes[index]; i++)
			if (bucket[i].count >= min_count)
				bucket[size++] = bucket[i];
		set->sizes[index] = size;
		set->key_count += size;
	}
	return set->key_count;
}

bool unit_set_has_key(const struct unit_set *set, const uint8_t key[UNIT_KEY_SIZE])
{
	return find_entry(set, key) != nullptr;
}
