#include "route/dht_cache.h"

#include <string.h>

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

constexpr size_t MAX_DHT_PUBLICATIONS = 8192;
constexpr size_t MAX_DHT_QUERY_RECORDS = 1024; /* publishers of one key */
/* The DHT keeps a value for ten minutes. The remainder allows for clock skew. */
constexpr uint64_t RECORD_TTL_NS = 30 * MINUTE;
/* A new relay knows few DHT nodes, and the nearest ones change, so it republishes soon. */
constexpr uint64_t INITIAL_REPUBLISH_NS = 500 * MILLISECOND;
constexpr uint64_t REPUBLISH_BACKOFF_FACTOR = 3;
constexpr uint64_t MAX_REPUBLISH_NS = 4 * MINUTE;
constexpr uint64_t QUERY_IDLE_TIMEOUT_NS = MINUTE;
constexpr uint64_t FULL_CACHE_IDLE_TIMEOUT_NS = 2 * SECOND;

struct dht_publication {
	struct lru_entry lru;
	struct dht_record record;
	struct task task;
	uint64_t next_put_ns;
	uint64_t interval_ns;
};

static void destroy_publication(void *item)
{
	struct dht_publication *publication = item;

	task_cancel(&publication->task);
	free(publication);
}

static const struct lru_map_type publication_type = {
	LRU_MAP_KEY(struct dht_publication, record.dht_key), .destroy_item = destroy_publication
};

static int compare_query_keys(const struct dht_query *a, const struct dht_query *b)
{
	return memcmp(&a->dht_key, &b->dht_key, sizeof(struct dht_key));
}

static int compare_query_texts(const struct dht_query *a, const struct dht_query *b)
{
	return a->kind != b->kind ? COMPARE(a->kind, b->kind) : strcmp(a->text, b->text);
}

TREE_GENERATE(dht_query_text_tree, dht_query, text_entry, compare_query_texts)
TREE_GENERATE(dht_query_tree, dht_query, key_entry, compare_query_keys)

static uint64_t get_wall_clock_ns(const struct dht_cache *cache)
{
	return cache->config.port->get_wall_clock_ns(cache->config.port);
}

static void run_publication_task(struct task *task)
{
	struct dht_publication *publication = CONTAINER_OF(task, struct dht_publication, task);
	struct dht_cache *cache =
		CONTAINER_OF(publication->lru.map, struct dht_cache, publications);
	struct dht_record *record = &publication->record;
	uint8_t buffer[MAX_DHT_RECORD_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	if (!task_poll_deadline(task, publication->next_put_ns))
		return;
	cache->last_issued_ns = MAX(get_wall_clock_ns(cache), cache->last_issued_ns + 1);
	cache->nonce.counter++;
	record->issued_ns = cache->last_issued_ns;
	record->expires_ns = get_wall_clock_ns(cache) + RECORD_TTL_NS;
	dht_record_encrypt(&writer, &cache->config.key, &cache->nonce, record);
	cache->config.port->put(cache->config.port, &record->dht_key, writer.data, writer.size);
	publication->next_put_ns = task_get_time(task) + publication->interval_ns;
	publication->interval_ns =
		MIN(REPUBLISH_BACKOFF_FACTOR * publication->interval_ns, MAX_REPUBLISH_NS);
	task_wake_at(task, publication->next_put_ns);
}

static bool has_same_addresses(const struct relay_addresses *a, const struct relay_addresses *b)
{
	return a->address_count == b->address_count &&
	       memcmp(a->addresses, b->addresses, a->address_count * sizeof(*a->addresses)) == 0;
}

static bool has_same_content(const struct dht_record *a, const struct dht_record *b)
{
	const struct relay_addresses *a_relay = &a->relay_addresses, *b_relay = &b->relay_addresses;

	return id_is_equal(&a->subject, &b->subject) && has_same_addresses(a_relay, b_relay) &&
	       a_relay->link_count == b_relay->link_count &&
	       memcmp(a_relay->links, b_relay->links,
		      a_relay->link_count * sizeof(*a_relay->links)) == 0;
}

void dht_cache_update_record(struct dht_cache *cache, enum dht_record_kind kind, const char *text,
			     const struct id *subject, const struct relay_addresses *addresses)
{
	struct dht_key dht_key = dht_record_derive_key(&cache->config.key, kind, text);
	struct dht_publication *publication = lru_map_find(&cache->publications, &dht_key);

	if (publication && !subject)
		lru_map_evict(&publication->lru);
	if (!subject)
		return;
	struct dht_record record = { .dht_key = dht_key,
				     .publisher = cache->config.local_id,
				     .subject = *subject };

	if (addresses)
		record.relay_addresses = *addresses;
	if (publication && has_same_content(&publication->record, &record))
		return;
	if (!publication && cache->publications.count == MAX_DHT_PUBLICATIONS) {
		if (!cache->has_logged_full)
			log_error(cache->config.log,
				  "%s is not published in the DHT: the limit is %zu records", text,
				  MAX_DHT_PUBLICATIONS);
		cache->has_logged_full = true;
		return;
	}
	if (publication) {
		publication->next_put_ns = MIN(publication->next_put_ns,
					       task_get_time(&cache->task) + INITIAL_REPUBLISH_NS);
		publication->record = record;
	} else {
		publication = NEW(struct dht_publication);
		publication->record = record;
		publication->interval_ns = INITIAL_REPUBLISH_NS;
		task_init(&publication->task, cache->task.scheduler, run_publication_task);
		lru_map_insert(&cache->publications, &publication->lru);
	}
	task_wake(&publication->task);
}

const struct dht_query *dht_cache_query_records(struct dht_cache *cache, enum dht_record_kind kind,
						const char *text)
{
	struct dht_query key = { .kind = kind, .text = text };
	struct dht_query *query = RB_FIND(dht_query_text_tree, &cache->queries_by_text, &key);
	uint64_t now_ns = task_get_time(&cache->task);

	if (!query && cache->query_count == MAX_DHT_QUERIES) {
		task_wake_at(&cache->task, now_ns + FULL_CACHE_IDLE_TIMEOUT_NS);
		return nullptr;
	}
	if (!query) {
		query = NEW(struct dht_query);
		query->dht_key = dht_record_derive_key(&cache->config.key, kind, text);
		query->kind = kind;
		query->text = text_copy(text);
		query->changed_ns = now_ns;
		query->watch = cache->config.port->watch(cache->config.port, &query->dht_key);
		RB_INSERT(dht_query_text_tree, &cache->queries_by_text, query);
		RB_INSERT(dht_query_tree, &cache->queries, query);
		cache->query_count++;
		task_wake_at(&cache->task, now_ns + QUERY_IDLE_TIMEOUT_NS);
	}
	query->last_used_ns = now_ns;
	return query;
}

static void remove_query(struct dht_cache *cache, struct dht_query *query)
{
	cache->config.port->cancel(cache->config.port, query->watch);
	RB_REMOVE(dht_query_tree, &cache->queries, query);
	RB_REMOVE(dht_query_text_tree, &cache->queries_by_text, query);
	cache->query_count--;
	free((char *)query->text);
	free(query->records);
	free(query);
}

static void remove_expired_records(struct dht_query *query, uint64_t wall_ns)
{
	size_t kept_count = 0;

	for (size_t i = 0; i < query->record_count; i++)
		if (query->records[i].expires_ns > wall_ns)
			query->records[kept_count++] = query->records[i];
	query->record_count = kept_count;
}

static void dht_cache_run_task(struct task *task)
{
	struct dht_cache *cache = CONTAINER_OF(task, struct dht_cache, task);
	uint64_t idle_timeout_ns = cache->query_count == MAX_DHT_QUERIES
					   ? FULL_CACHE_IDLE_TIMEOUT_NS
					   : QUERY_IDLE_TIMEOUT_NS;
	struct dht_query *query, *next;

	RB_FOREACH_SAFE (query, dht_query_tree, &cache->queries, next) {
		remove_expired_records(query, get_wall_clock_ns(cache));
		if (task_get_time(task) >= query->last_used_ns + idle_timeout_ns)
			remove_query(cache, query);
	}
	if (cache->query_count > 0)
		task_wake_at(task, task_get_time(task) + QUERY_IDLE_TIMEOUT_NS);
}

/* Returns the record of `publisher`, zeroed if it is new, or nullptr if `query` is full. */
static struct dht_record *find_or_add_record(struct dht_query *query, const struct id *publisher)
{
	for (size_t i = 0; i < query->record_count; i++)
		if (id_is_equal(&query->records[i].publisher, publisher))
			return &query->records[i];
	if (query->record_count == MAX_DHT_QUERY_RECORDS)
		return nullptr;
	ARRAY_APPEND(query->records, query->record_count, (struct dht_record){});
	return &query->records[query->record_count - 1];
}

void dht_cache_handle_value(struct dht_cache *cache, const uint8_t *data, size_t size)
{
	struct dht_record record;

	if (!dht_record_decrypt(data, size, &cache->config.key, &record))
		return;
	if (record.expires_ns <= get_wall_clock_ns(cache)) {
		if (!cache->has_logged_clock_skew)
			log_notice(cache->config.log,
				   "DHT record of relay %s has expired: check for clock skew",
				   id_format(&record.publisher).text);
		cache->has_logged_clock_skew = true;
		return;
	}
	struct dht_query *query = RB_FIND(dht_query_tree, &cache->queries,
					  &(struct dht_query){ .dht_key = record.dht_key });
	struct dht_record *cached = query ? find_or_add_record(query, &record.publisher) : nullptr;

	if (!cached || cached->issued_ns > record.issued_ns)
		return;
	if (!id_is_equal(&cached->subject, &record.subject) ||
	    !has_same_addresses(&cached->relay_addresses, &record.relay_addresses))
		query->changed_ns = task_get_time(&cache->task);
	if (!has_same_content(cached, &record))
		task_wake(cache->client_task);
	*cached = record;
}

void dht_cache_init(struct dht_cache *cache, const struct dht_cache_config *config,
		    struct task *client_task)
{
	*cache = (struct dht_cache){ .config = *config,
				     .client_task = client_task,
				     .nonce.instance_id = config->instance_id };
	task_init(&cache->task, client_task->scheduler, dht_cache_run_task);
	lru_map_init(&cache->publications, &publication_type);
}

void dht_cache_clear(struct dht_cache *cache)
{
	struct dht_query *query, *next;

	lru_map_clear(&cache->publications);
	RB_FOREACH_SAFE (query, dht_query_tree, &cache->queries, next)
		remove_query(cache, query);
	task_cancel(&cache->task);
	explicit_bzero(&cache->config.key, sizeof(cache->config.key));
}
