#include "base/lru_map.h"

#include <assert.h>
#include <string.h>

#include "base/tree.h"

static const void *get_key(const struct lru_entry *entry)
{
	return (const char *)entry + entry->map->type->key_offset;
}

static int compare_key(const void *key, const struct lru_entry *entry)
{
	const struct lru_map_type *type = entry->map->type;

	return type->compare_keys ? type->compare_keys(key, get_key(entry))
				  : memcmp(key, get_key(entry), type->key_size);
}

static int compare_entries(const struct lru_entry *a, const struct lru_entry *b)
{
	return compare_key(get_key(a), b);
}

TREE_GENERATE(lru_tree, lru_entry, tree_entry, compare_entries)

void lru_map_init(struct lru_map *map, const struct lru_map_type *type)
{
	*map = (struct lru_map){ .type = type };
	TAILQ_INIT(&map->by_age);
}

void lru_map_clear(struct lru_map *map)
{
	while (!RB_EMPTY(&map->by_key))
		lru_map_evict(map->count > 0 ? TAILQ_FIRST(&map->by_age) : RB_ROOT(&map->by_key));
}

void *lru_map_find(const struct lru_map *map, const void *key)
{
	struct lru_entry *entry = lru_map_find_lower_bound(map, key);

	return entry && compare_key(key, entry) == 0 ? entry : nullptr;
}

/* RB_NFIND() would need a whole item around `key`. */
void *lru_map_find_lower_bound(const struct lru_map *map, const void *key)
{
	struct lru_entry *lower_bound = nullptr;

	for (struct lru_entry *entry = RB_ROOT(&map->by_key); entry;) {
		int order = compare_key(key, entry);

		if (order == 0)
			return entry;
		if (order < 0)
			lower_bound = entry;
		entry = order < 0 ? RB_LEFT(entry, tree_entry) : RB_RIGHT(entry, tree_entry);
	}
	return lower_bound;
}

void *lru_map_get_next(struct lru_entry *entry)
{
	return RB_NEXT(lru_tree, &entry->map->by_key, entry);
}

void *lru_map_get_oldest(const struct lru_map *map)
{
	return TAILQ_FIRST(&map->by_age);
}

void lru_map_insert(struct lru_map *map, struct lru_entry *entry)
{
	lru_map_insert_pinned(map, entry);
	lru_map_touch(entry);
}

void lru_map_insert_pinned(struct lru_map *map, struct lru_entry *entry)
{
	*entry = (struct lru_entry){ .map = map };
	[[maybe_unused]] struct lru_entry *duplicate = RB_INSERT(lru_tree, &map->by_key, entry);

	assert(!duplicate);
}

void lru_map_touch(struct lru_entry *entry)
{
	struct lru_map *map = entry->map;

	lru_map_pin(entry);
	if (map->count > 0 && map->count == map->type->max_count)
		lru_map_evict(TAILQ_FIRST(&map->by_age));
	TAILQ_INSERT_TAIL(&map->by_age, entry, age_entry);
	map->count++;
}

void lru_map_pin(struct lru_entry *entry)
{
	if (!entry->age_entry.tqe_prev)
		return;
	TAILQ_REMOVE(&entry->map->by_age, entry, age_entry);
	entry->age_entry.tqe_prev = nullptr;
	entry->map->count--;
}

void lru_map_evict(struct lru_entry *entry)
{
	lru_map_pin(entry);
	RB_REMOVE(lru_tree, &entry->map->by_key, entry);
	entry->map->type->destroy_item(entry);
}
