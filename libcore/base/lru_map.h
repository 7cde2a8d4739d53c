/*
 * An intrusive ordered map that evicts its least recently used (LRU) item. Operations take
 * logarithmic time whatever the keys are, so keys may come from a peer.
 *
 * An item is a struct whose first member is a `struct lru_entry`, and which contains its key. The
 * map owns its items. To evict by age or by a memory budget, evict lru_map_get_oldest() in a loop.
 */
#pragma once

#include <stddef.h>
#include <sys/queue.h>
#include <sys/tree.h>

/* Initializes `key_offset` and `key_size` of a `struct lru_map_type`. */
#define LRU_MAP_KEY(type, member)                                                                  \
	.key_offset = offsetof(type, member), .key_size = sizeof(((type *)nullptr)->member)

struct lru_map_type {
	size_t key_offset;
	size_t key_size;
	/* Orders two keys. nullptr means memcmp(), which requires a key without padding. */
	int (*compare_keys)(const void *a, const void *b);
	/* Releases an item that has been removed from the map. free() is often enough. */
	void (*destroy_item)(void *item);
	size_t max_count; /* of unpinned items; 0 for no limit */
};

struct lru_entry {
	struct lru_map *map; /* still valid in destroy_item() */
	RB_ENTRY(lru_entry) tree_entry;
	TAILQ_ENTRY(lru_entry) age_entry;
};

struct lru_map {
	const struct lru_map_type *type;
	size_t count; /* of unpinned items */
	RB_HEAD(lru_tree, lru_entry) by_key;
	TAILQ_HEAD(, lru_entry) by_age;
};

/* `type` must outlive the map. */
void lru_map_init(struct lru_map *map, const struct lru_map_type *type);

/* Evicts every item: the unpinned ones oldest first, then the pinned ones. */
void lru_map_clear(struct lru_map *map);

/* Each lookup returns an item or nullptr, and leaves the age order unchanged. */
void *lru_map_find(const struct lru_map *map, const void *key);
void *lru_map_find_lower_bound(const struct lru_map *map, const void *key); /* first >= `key` */
void *lru_map_get_next(struct lru_entry *entry);                            /* in key order */
void *lru_map_get_oldest(const struct lru_map *map);                        /* unpinned */

/* Adds an item, whose key must be new, as the newest. A full map evicts its oldest item. */
void lru_map_insert(struct lru_map *map, struct lru_entry *entry);

/* Adds an item, whose key must be new, as a pinned one. It evicts nothing. */
void lru_map_insert_pinned(struct lru_map *map, struct lru_entry *entry);

/* Makes an item the newest. If that unpins it, a full map evicts its oldest item. */
void lru_map_touch(struct lru_entry *entry);

/* Exempts an item from eviction and from `count`, until lru_map_touch(). */
void lru_map_pin(struct lru_entry *entry);

/* Removes an item, pinned or not, and passes it to destroy_item(). */
void lru_map_evict(struct lru_entry *entry);
