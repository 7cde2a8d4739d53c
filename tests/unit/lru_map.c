#include "base/lru_map.h"
#include "base/memory.h"
#include "base/tree.h"
#include "support/test.h"

constexpr unsigned KEY_COUNT = 40;
constexpr size_t MAX_ITEM_COUNT = 16;

struct item {
	struct lru_entry entry;
	unsigned key;
};

/* A map, and a model of it in arrays that are indexed by key. */
struct fixture {
	struct lru_map map;
	struct item *items[KEY_COUNT];
	uint64_t use_times[KEY_COUNT]; /* 0 for an absent or pinned item */
	uint64_t clock;
};

static int compare_keys(const void *a, const void *b)
{
	return COMPARE(*(const unsigned *)a, *(const unsigned *)b);
}

static void destroy_item(void *pointer)
{
	struct item *item = pointer;
	struct fixture *fixture = CONTAINER_OF(item->entry.map, struct fixture, map);

	assert_null(lru_map_find(&fixture->map, &item->key));
	fixture->items[item->key] = nullptr;
	fixture->use_times[item->key] = 0;
	free(item);
}

static const struct lru_map_type bounded_type = { LRU_MAP_KEY(struct item, key),
						  .compare_keys = compare_keys,
						  .destroy_item = destroy_item,
						  .max_count = MAX_ITEM_COUNT };

static struct item *create_item(unsigned key)
{
	struct item *item = NEW(struct item);

	item->key = key;
	return item;
}

/* Asserts that the map agrees with the model, and returns the oldest item. */
static struct item *assert_matches_model(struct fixture *fixture)
{
	struct item *oldest = nullptr, *next = nullptr;
	size_t unpinned_count = 0;

	for (unsigned key = KEY_COUNT; key-- > 0;) {
		struct item *item = fixture->items[key];

		assert_ptr_equal(lru_map_find(&fixture->map, &key), item);
		if (item) {
			assert_ptr_equal(lru_map_get_next(&item->entry), next);
			next = item;
		}
		assert_ptr_equal(lru_map_find_lower_bound(&fixture->map, &key), next);
		if (fixture->use_times[key] == 0)
			continue;
		unpinned_count++;
		if (!oldest || fixture->use_times[key] < fixture->use_times[oldest->key])
			oldest = item;
	}
	assert_int_equal(fixture->map.count, unpinned_count);
	assert_ptr_equal(lru_map_get_oldest(&fixture->map), oldest);
	return oldest;
}

static void use_key(struct fixture *fixture, unsigned key)
{
	const struct item *oldest = assert_matches_model(fixture);
	unsigned oldest_key = oldest ? oldest->key : KEY_COUNT;
	bool should_evict = fixture->map.count == MAX_ITEM_COUNT && fixture->use_times[key] == 0;

	if (fixture->items[key]) {
		lru_map_touch(&fixture->items[key]->entry);
	} else {
		fixture->items[key] = create_item(key);
		lru_map_insert(&fixture->map, &fixture->items[key]->entry);
	}
	fixture->use_times[key] = ++fixture->clock;
	if (oldest_key < KEY_COUNT)
		assert_int_equal(!fixture->items[oldest_key], should_evict);
	assert_in_range(fixture->map.count, 1, MAX_ITEM_COUNT);
}

static void pin_key(struct fixture *fixture, unsigned key)
{
	size_t expected_count = fixture->map.count - (fixture->use_times[key] > 0);

	if (fixture->items[key]) {
		lru_map_pin(&fixture->items[key]->entry);
	} else {
		fixture->items[key] = create_item(key);
		lru_map_insert_pinned(&fixture->map, &fixture->items[key]->entry);
	}
	fixture->use_times[key] = 0;
	assert_int_equal(fixture->map.count, expected_count);
}

static void random_operations_match_model(struct random *random)
{
	struct fixture fixture = {};

	lru_map_init(&fixture.map, &bounded_type);
	for (unsigned i = 0; i < 500; i++) {
		unsigned key = (unsigned)random_get_below(random, KEY_COUNT);
		uint64_t operation = random_get_below(random, 8);

		if (operation == 0)
			pin_key(&fixture, key);
		else if (operation == 1 && fixture.items[key])
			lru_map_evict(&fixture.items[key]->entry);
		else
			use_key(&fixture, key);
	}
	lru_map_clear(&fixture.map);
	for (unsigned key = 0; key < KEY_COUNT; key++)
		assert_null(fixture.items[key]);
	assert_null(assert_matches_model(&fixture));
}

TEST(default_type_compares_bytes_and_has_no_limit)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct item, key),
						  .destroy_item = free };
	struct lru_map map;

	lru_map_init(&map, &type);
	for (unsigned key = 0; key < 1000; key++)
		lru_map_insert(&map, &create_item(key)->entry);
	assert_int_equal(map.count, 1000);
	for (unsigned key = 0; key < 1000; key++) {
		const struct item *item = lru_map_find(&map, &key);

		assert_int_equal(item->key, key);
	}
	assert_null(lru_map_find(&map, &(unsigned){ 1000 }));
	lru_map_clear(&map);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(random_operations_match_model, 10),
		cmocka_unit_test(default_type_compares_bytes_and_has_no_limit),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
