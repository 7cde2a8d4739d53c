#include "route/group_subscriptions.h"

#include "base/memory.h"
#include "base/tree.h"

constexpr uint64_t SUBSCRIPTION_TTL_NS = 5 * SUBSCRIPTION_QUERY_INTERVAL_NS;

struct subscription_entry {
	struct lru_entry lru;
	struct group_subscription key;
	uint64_t expiry_ns;
	char text[];
};

static int compare_subscription_and_group(const struct group_subscription *a,
					  const struct group_subscription *b)
{
	int order = subscription_compare(&a->subscription, &b->subscription);

	return order ? order : COMPARE(a->group_number, b->group_number);
}

static int compare_keys(const void *a_pointer, const void *b_pointer)
{
	const struct group_subscription *a = a_pointer, *b = b_pointer;
	int order = compare_subscription_and_group(a, b);

	return order ? order : id_compare(&a->subscriber, &b->subscriber);
}

static const struct lru_map_type entry_type = { LRU_MAP_KEY(struct subscription_entry, key),
						.compare_keys = compare_keys,
						.destroy_item = free };

const struct id *group_subscriptions_find_subscriber(struct group_subscriptions *table,
						     const char *name)
{
	struct group_subscription key = { .subscription = { SUBSCRIPTION_NAME, name } };
	const struct subscription_entry *entry = lru_map_find_lower_bound(&table->entries, &key);

	if (!entry || subscription_compare(&entry->key.subscription, &key.subscription) != 0)
		return nullptr;
	return &entry->key.subscriber;
}

bool group_subscriptions_has_subscriber(struct group_subscriptions *table,
					const struct id *subscriber)
{
	struct group_subscription key = { GROUP_SUBSCRIPTION, 0, *subscriber };

	return lru_map_find(&table->entries, &key);
}

bool group_subscriptions_get_next(struct group_subscriptions *table,
				  struct group_subscription *cursor, size_t *subscriber_count)
{
	struct group_subscription key = { cursor->subscription, cursor->group_number + 1, {} };
	struct subscription_entry *entry = lru_map_find_lower_bound(&table->entries, &key);

	/* The entries for ids sort after all names and patterns. */
	if (!entry || entry->key.subscription.kind == SUBSCRIPTION_GROUP)
		return false;
	*cursor = entry->key;
	for (*subscriber_count = 0;
	     entry && compare_subscription_and_group(&entry->key, cursor) == 0;
	     entry = lru_map_get_next(&entry->lru))
		++*subscriber_count;
	return true;
}

static void report_change(struct group_subscriptions *table, const struct group_subscription *key,
			  const char *action)
{
	log_event(table->log, "group receiver %s %s %s", id_format(&key->subscriber).text, action,
		  key->subscription.kind == SUBSCRIPTION_GROUP ? "own id" : key->subscription.text);
	table->on_change(table, key);
}

static void refresh_entry(struct group_subscriptions *table, struct group_subscription key)
{
	struct subscription_entry *entry = lru_map_find(&table->entries, &key);

	if (entry) {
		lru_map_touch(&entry->lru);
	} else if (table->entries.count < MAX_RELAY_SUBSCRIPTIONS) {
		size_t text_size = strlen(key.subscription.text) + 1;

		entry = memory_allocate_zeroed(1, sizeof(*entry) + text_size);
		entry->key = key;
		entry->key.subscription.text =
			memcpy(entry->text, key.subscription.text, text_size);
		lru_map_insert(&table->entries, &entry->lru);
		report_change(table, &key, "subscribed to");
	} else {
		if (!table->has_logged_full)
			log_notice(table->log,
				   "group receivers have more than %zu names, patterns and ids; "
				   "the rest are neither published nor shown by --status",
				   MAX_RELAY_SUBSCRIPTIONS);
		table->has_logged_full = true;
		return;
	}
	entry->expiry_ns = task_get_time(&table->task) + SUBSCRIPTION_TTL_NS;
	task_wake_at(&table->task, entry->expiry_ns);
}

void group_subscriptions_handle_report(struct group_subscriptions *table, uint64_t group_number,
				       const struct holding_record *report)
{
	struct reader reader = report->announcement;
	struct announcement_storage storage;
	struct announcement announcement;
	const struct subscription *subscription = &announcement.subscription;

	if (announcement_decode(&reader, &announcement, &storage) != DECODE_OK)
		return;
	refresh_entry(table,
		      (struct group_subscription){ GROUP_SUBSCRIPTION, 0, report->subscriber });
	if (announcement.type == ANNOUNCE_HOLD && subscription->kind != SUBSCRIPTION_GROUP &&
	    subscription_is_valid(subscription))
		refresh_entry(table, (struct group_subscription){ *subscription, group_number,
								  report->subscriber });
}

static void expire_entries(struct task *task)
{
	struct group_subscriptions *table = CONTAINER_OF(task, struct group_subscriptions, task);
	struct subscription_entry *entry;

	while ((entry = lru_map_get_oldest(&table->entries)) &&
	       task_poll_deadline(task, entry->expiry_ns)) {
		struct group_subscription key = entry->key;
		char *text = text_copy(entry->text);

		key.subscription.text = text;
		lru_map_evict(&entry->lru);
		report_change(table, &key, "unsubscribed from");
		free(text);
	}
}

void group_subscriptions_init(struct group_subscriptions *table, struct scheduler *scheduler,
			      struct log *log)
{
	*table = (struct group_subscriptions){ .log = log };
	task_init(&table->task, scheduler, expire_entries);
	lru_map_init(&table->entries, &entry_type);
}

void group_subscriptions_clear(struct group_subscriptions *table)
{
	lru_map_clear(&table->entries);
	task_cancel(&table->task);
}
