#include "route/discovery.h"

#include "base/memory.h"
#include "base/units.h"

/* A DHT never signals the end of its results: a query ends after this long without one. */
constexpr uint64_t QUERY_SETTLE_NS = 60 * MILLISECOND;
/* The delay before the next address is tried, while an attempt is pending (as in RFC 8305). */
constexpr uint64_t CONNECT_ATTEMPT_DELAY_NS = 250 * MILLISECOND;
/* How long a join phase waits for a route through an intermediary. */
constexpr uint64_t INDIRECT_TIMEOUT_NS = SECOND;
constexpr uint64_t INITIAL_BACKOFF_NS = 2 * SECOND;
constexpr uint64_t MAX_BACKOFF_NS = MINUTE;
constexpr uint64_t MAX_BACKOFF_EXPONENT = 8;
constexpr uint64_t SEEK_TIMEOUT_NS = 5 * SECOND;
constexpr uint64_t RELAY_IDLE_TIMEOUT_NS = 2 * MINUTE;
constexpr size_t MAX_INTERMEDIARIES_PER_SOURCE = 3;
constexpr size_t MAX_REMOTE_RELAYS = 4096;

/* Another relay, and the progress of the current round of connection attempts. */
struct remote_relay {
	struct lru_entry lru;
	struct id id;
	enum relay_link_state link_state;
	uint64_t last_used_ns;
	uint64_t seek_deadline_ns;

	uint64_t retry_count; /* consecutive failed rounds */
	uint64_t round_start_ns;
	size_t attempt_count;
	size_t failure_count;
	uint64_t last_attempt_ns;
	uint64_t indirect_start_ns; /* when this round turned to intermediaries, or 0 */
	struct id intermediaries[2 * MAX_INTERMEDIARIES_PER_SOURCE];
	size_t intermediary_count;
};

enum attempt_result { ATTEMPT_PENDING, ATTEMPT_LINKED, ATTEMPT_FAILED };

static const struct lru_map_type relay_type = { LRU_MAP_KEY(struct remote_relay, id),
						.destroy_item = free };

static uint64_t get_now_ns(const struct discovery *discovery)
{
	return task_get_time(&discovery->task);
}

static const struct id *get_local_id(const struct discovery *discovery)
{
	return &discovery->dht_cache.config.local_id;
}

/* Returns the relay with the lowest id, or nullptr. */
static struct remote_relay *get_first_relay(const struct discovery *discovery)
{
	return lru_map_find_lower_bound(&discovery->relays, &(struct id){});
}

static struct remote_relay *touch_relay_entry(struct discovery *discovery, const struct id *id)
{
	struct remote_relay *remote = lru_map_find(&discovery->relays, id);

	if (!remote) {
		remote = NEW(struct remote_relay);
		remote->id = *id;
		lru_map_insert(&discovery->relays, &remote->lru);
		task_wake_at(&discovery->task, get_now_ns(discovery) + RELAY_IDLE_TIMEOUT_NS);
	}
	remote->last_used_ns = get_now_ns(discovery);
	return remote;
}

static void begin_round(struct discovery *discovery, struct remote_relay *remote,
			uint64_t retry_count)
{
	remote->retry_count = retry_count;
	remote->round_start_ns = get_now_ns(discovery);
	remote->attempt_count = remote->failure_count = remote->intermediary_count = 0;
	remote->indirect_start_ns = 0;
}

static bool poll_query_settled(struct discovery *discovery, const struct dht_query *query)
{
	return task_poll_deadline(discovery->client_task, query->changed_ns + QUERY_SETTLE_NS);
}

/* Advances the direct attempts. Stores the addresses that `remote` has published, if any. */
static enum attempt_result connect_directly(struct discovery *discovery,
					    struct remote_relay *remote,
					    const struct relay_addresses **published)
{
	if (remote->link_state != RELAY_LINK_NONE)
		return remote->link_state == RELAY_LINK_SYNCHRONIZED ? ATTEMPT_LINKED
								     : ATTEMPT_PENDING;
	const struct dht_query *query = dht_cache_query_records(
		&discovery->dht_cache, DHT_RECORD_ADDRESSES, id_format(&remote->id).text);
	uint64_t backoff_ns =
		MIN(INITIAL_BACKOFF_NS << MIN(remote->retry_count, MAX_BACKOFF_EXPONENT),
		    MAX_BACKOFF_NS);

	if (!query || query->record_count == 0)
		return query && poll_query_settled(discovery, query) ? ATTEMPT_FAILED
								     : ATTEMPT_PENDING;
	*published = &query->records[0].relay_addresses;
	if (query->changed_ns > remote->round_start_ns)
		begin_round(discovery, remote, 0);
	else if (get_now_ns(discovery) >=
		 MAX(remote->round_start_ns, remote->last_attempt_ns) + backoff_ns)
		begin_round(discovery, remote, remote->retry_count + 1);
	if (remote->failure_count < remote->attempt_count &&
	    !task_poll_deadline(discovery->client_task,
				remote->last_attempt_ns + CONNECT_ATTEMPT_DELAY_NS))
		return ATTEMPT_PENDING;
	if (remote->attempt_count >= (*published)->address_count)
		return ATTEMPT_FAILED;
	remote->last_attempt_ns = get_now_ns(discovery);
	discovery->ops->connect_relay(discovery->ops, &remote->id,
				      &(*published)->addresses[remote->attempt_count++]);
	task_wake_at(discovery->client_task, remote->last_attempt_ns + CONNECT_ATTEMPT_DELAY_NS);
	return ATTEMPT_PENDING;
}

/* Returns whether relay `id` can still serve as an intermediary. */
static bool try_intermediary(struct discovery *discovery, struct remote_relay *remote,
			     const struct id *id)
{
	const struct relay_addresses *published = nullptr;

	if (id_is_equal(id, get_local_id(discovery)) || id_is_equal(id, &remote->id))
		return false;
	for (size_t i = 0; i < remote->intermediary_count; i++)
		if (id_is_equal(id, &remote->intermediaries[i]))
			return true;
	enum attempt_result result =
		connect_directly(discovery, touch_relay_entry(discovery, id), &published);

	if (result == ATTEMPT_LINKED &&
	    remote->intermediary_count < COUNT_OF(remote->intermediaries)) {
		remote->intermediaries[remote->intermediary_count++] = *id;
		discovery->ops->send_seek(discovery->ops, id, &remote->id);
	}
	return result != ATTEMPT_FAILED;
}

/* Tries neighbours of `remote`, then arbitrary relays. Each round starts at different ones. */
static void connect_indirectly(struct discovery *discovery, struct remote_relay *remote,
			       const struct relay_addresses *target)
{
	const struct dht_query *list =
		dht_cache_query_records(&discovery->dht_cache, DHT_RECORD_RELAY_LIST, "");
	size_t start = remote->retry_count * MAX_INTERMEDIARIES_PER_SOURCE;
	size_t link_quota = MAX_INTERMEDIARIES_PER_SOURCE, list_quota = link_quota;

	for (size_t i = start; i < start + target->link_count && link_quota > 0; i++)
		link_quota -=
			try_intermediary(discovery, remote, &target->links[i % target->link_count]);
	for (size_t i = start; list && i < start + list->record_count && list_quota > 0; i++)
		list_quota -= try_intermediary(discovery, remote,
					       &list->records[i % list->record_count].subject);
}

/* A relay that has failed one round, as a dead one does, delays no further join phase. */
static bool resolve_relay(struct discovery *discovery, const struct id *id)
{
	const struct relay_addresses *published = nullptr;

	if (id_is_equal(id, get_local_id(discovery)))
		return true;
	struct remote_relay *remote = touch_relay_entry(discovery, id);
	enum attempt_result result = connect_directly(discovery, remote, &published);

	if (result != ATTEMPT_FAILED || !published)
		return result != ATTEMPT_PENDING || remote->retry_count > 0;
	if (remote->indirect_start_ns == 0) {
		remote->indirect_start_ns = get_now_ns(discovery);
		if (remote->retry_count == 0)
			log_event(discovery->dht_cache.config.log,
				  "relay %s is unreachable; trying intermediary relays",
				  id_format(id).text);
	}
	connect_indirectly(discovery, remote, published);
	return remote->retry_count > 0 ||
	       task_poll_deadline(discovery->client_task,
				  remote->indirect_start_ns + INDIRECT_TIMEOUT_NS);
}

static bool
resolve_records(struct discovery *discovery, enum dht_record_kind kind, const char *text,
		bool (*resolve_next)(struct discovery *discovery, const struct id *subject))
{
	const struct dht_query *query = dht_cache_query_records(&discovery->dht_cache, kind, text);
	bool is_settled = query && poll_query_settled(discovery, query);

	for (size_t i = 0; query && i < query->record_count; i++)
		if (!id_is_equal(&query->records[i].publisher, get_local_id(discovery)))
			is_settled &= resolve_next(discovery, &query->records[i].subject);
	return is_settled;
}

bool discovery_resolve_subscriber(struct discovery *discovery, const struct id *subscriber)
{
	return resolve_records(discovery, DHT_RECORD_SUBSCRIBER, id_format(subscriber).text,
			       resolve_relay);
}

bool discovery_resolve_name(struct discovery *discovery, const char *name)
{
	return resolve_records(discovery, DHT_RECORD_NAME, name, discovery_resolve_subscriber);
}

void discovery_seek_relay(struct discovery *discovery, const struct id *relay_id)
{
	if (id_is_equal(relay_id, get_local_id(discovery)) ||
	    discovery->relays.count >= MAX_REMOTE_RELAYS)
		return;
	touch_relay_entry(discovery, relay_id)->seek_deadline_ns =
		get_now_ns(discovery) + SEEK_TIMEOUT_NS;
	task_wake(&discovery->task);
}

static void publish_addresses(struct discovery *discovery)
{
	const struct id *local_id = get_local_id(discovery);
	struct relay_addresses *local = &discovery->local_addresses;

	local->link_count = 0;
	for (struct remote_relay *remote = get_first_relay(discovery); remote;
	     remote = lru_map_get_next(&remote->lru))
		if (remote->link_state != RELAY_LINK_NONE &&
		    local->link_count < MAX_DHT_RECORD_LINKS)
			local->links[local->link_count++] = remote->id;
	dht_cache_update_record(&discovery->dht_cache, DHT_RECORD_ADDRESSES,
				id_format(local_id).text, local_id, local);
}

void discovery_set_addresses(struct discovery *discovery, const struct tcp_address *addresses,
			     size_t address_count)
{
	struct relay_addresses *published = &discovery->local_addresses;

	published->address_count = MIN(address_count, MAX_TCP_ADDRESSES);
	for (size_t i = 0; i < published->address_count; i++)
		published->addresses[i] = addresses[i];
	publish_addresses(discovery);
	if (address_count > 0)
		dht_cache_update_record(&discovery->dht_cache, DHT_RECORD_RELAY_LIST, "",
					get_local_id(discovery), nullptr);
}

void discovery_update_name(struct discovery *discovery, const char *name,
			   const struct id *subscriber)
{
	dht_cache_update_record(&discovery->dht_cache, DHT_RECORD_NAME, name, subscriber, nullptr);
}

void discovery_update_subscriber(struct discovery *discovery, const struct id *subscriber,
				 bool is_linked)
{
	dht_cache_update_record(&discovery->dht_cache, DHT_RECORD_SUBSCRIBER,
				id_format(subscriber).text,
				is_linked ? get_local_id(discovery) : nullptr, nullptr);
}

void discovery_update_link(struct discovery *discovery, const struct id *relay_id,
			   enum relay_link_state link_state)
{
	struct remote_relay *remote = touch_relay_entry(discovery, relay_id);

	remote->link_state = link_state;
	begin_round(discovery, remote, 0);
	publish_addresses(discovery);
	task_wake(discovery->client_task);
}

void discovery_handle_connect_failure(struct discovery *discovery, const struct id *relay_id)
{
	struct remote_relay *remote = lru_map_find(&discovery->relays, relay_id);

	if (remote && remote->failure_count < remote->attempt_count)
		remote->failure_count++;
	task_wake(&discovery->task);
}

static void discovery_run_task(struct task *task)
{
	struct discovery *discovery = CONTAINER_OF(task, struct discovery, task);
	const struct relay_addresses *published;

	for (struct remote_relay *remote = get_first_relay(discovery), *next; remote;
	     remote = next) {
		next = lru_map_get_next(&remote->lru);
		if (remote->link_state != RELAY_LINK_NONE)
			continue;
		if (task_get_time(task) < remote->seek_deadline_ns) {
			connect_directly(discovery, remote, &published);
			task_wake_at(task, task_get_time(task) + CONNECT_ATTEMPT_DELAY_NS);
		} else if (task_poll_deadline(task, remote->last_used_ns + RELAY_IDLE_TIMEOUT_NS)) {
			lru_map_evict(&remote->lru);
		}
	}
	task_wake(discovery->client_task);
}

void discovery_init(struct discovery *discovery, const struct dht_cache_config *config,
		    struct discovery_ops *ops, struct task *client_task)
{
	*discovery = (struct discovery){ .ops = ops, .client_task = client_task };
	task_init(&discovery->task, client_task->scheduler, discovery_run_task);
	lru_map_init(&discovery->relays, &relay_type);
	dht_cache_init(&discovery->dht_cache, config, &discovery->task);
}

void discovery_clear(struct discovery *discovery)
{
	lru_map_clear(&discovery->relays);
	dht_cache_clear(&discovery->dht_cache);
	task_cancel(&discovery->task);
}
