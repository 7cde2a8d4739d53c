/* A relay's cache of the DHT: the records that it republishes, and the keys that it watches. */
#pragma once

#include "base/log.h"
#include "base/lru_map.h"
#include "base/scheduler.h"
#include "route/dht_record.h"

constexpr size_t MAX_DHT_QUERIES = 4096; /* keys that are watched at once */

/* The interface to the DHT. No function may call back into the cache. */
struct dht_port {
	void (*put)(struct dht_port *port, const struct dht_key *dht_key, const uint8_t *data,
		    size_t size);
	/* Passes current and future values of `dht_key` to dht_cache_handle_value(). */
	struct dht_watch *(*watch)(struct dht_port *port, const struct dht_key *dht_key);
	void (*cancel)(struct dht_port *port, struct dht_watch *watch);
	uint64_t (*get_wall_clock_ns)(struct dht_port *port);
};

struct dht_cache_config {
	struct dht_port *port;
	struct log *log;
	struct key key;
	struct id local_id;
	struct id instance_id; /* random */
};

struct dht_query {
	struct dht_key dht_key;
	enum dht_record_kind kind;
	const char *text;
	RB_ENTRY(dht_query) key_entry;
	RB_ENTRY(dht_query) text_entry; /* `dht_key` is slow to derive, and lookups are frequent */
	struct dht_watch *watch;
	struct dht_record *records; /* the latest of each publisher */
	size_t record_count;
	uint64_t changed_ns; /* when the query started, or last got a new result */
	uint64_t last_used_ns;
};

struct dht_cache {
	struct dht_cache_config config;
	struct task task;
	struct task *client_task; /* woken when a query has a new result */
	struct dht_record_nonce nonce;
	uint64_t last_issued_ns;
	struct lru_map publications;
	RB_HEAD(dht_query_tree, dht_query) queries;
	RB_HEAD(dht_query_text_tree, dht_query) queries_by_text;
	size_t query_count;
	bool has_logged_full;
	bool has_logged_clock_skew;
};

void dht_cache_init(struct dht_cache *cache, const struct dht_cache_config *config,
		    struct task *client_task);
void dht_cache_clear(struct dht_cache *cache);

/*
 * Republishes a record until a call with `subject` nullptr withdraws it. The DHT keeps it for up to
 * ten minutes longer. `addresses` may be nullptr.
 */
void dht_cache_update_record(struct dht_cache *cache, enum dht_record_kind kind, const char *text,
			     const struct id *subject, const struct relay_addresses *addresses);

/*
 * Returns the known records for `kind` and `text`, valid until the caller's task returns. The key
 * is watched for as long as calls recur. Returns nullptr while MAX_DHT_QUERIES keys are in use.
 */
const struct dht_query *dht_cache_query_records(struct dht_cache *cache, enum dht_record_kind kind,
						const char *text);

/* Handles a value from the DHT. Forged, unwatched, superseded and expired ones are ignored. */
void dht_cache_handle_value(struct dht_cache *cache, const uint8_t *data, size_t size);
