#include "group/peer_table.h"

#include "base/memory.h"
#include "base/units.h"
#include "group/group_config.h"

/* Covers ten repetitions of an OFFER, or two of a CENSUS, and a receiver on a busy machine. */
constexpr uint64_t RESPONSE_TIMEOUT_NS = 2 * SECOND;
constexpr uint64_t RESPONSE_ROUND_TRIPS = 4;
/* The round trip is computed from fields of a FEEDBACK, which may be wrong. */
constexpr uint64_t MAX_ROUND_TRIP_NS = 10 * SECOND;

void peer_table_init(struct peer_table *table)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct peer, address),
						  .destroy_item = free };

	lru_map_init(&table->map, &type);
}

struct peer *peer_table_record_feedback(struct peer_table *table, const union udp_address *address)
{
	struct peer *peer = lru_map_find(&table->map, address);

	if (!peer) {
		if (table->map.count == MAX_GROUP_RECEIVERS)
			return nullptr;
		peer = NEW(struct peer);
		peer->address = *address;
		lru_map_insert(&table->map, &peer->entry);
	}
	peer->probed_ns = NEVER;
	return peer;
}

void peer_table_remove_address(struct peer_table *table, const union udp_address *address)
{
	struct peer *peer = lru_map_find(&table->map, address);

	if (peer)
		lru_map_evict(&peer->entry);
}

void peer_table_record_probe(struct peer_table *table, uint64_t now_ns)
{
	for (struct peer *next, *peer = peer_table_get_next(table, nullptr); peer; peer = next) {
		next = peer_table_get_next(table, peer);
		if (now_ns >= peer_compute_deadline(peer, now_ns))
			lru_map_evict(&peer->entry);
		else
			peer->probed_ns = MIN(peer->probed_ns, now_ns);
	}
}

struct peer *peer_table_get_next(const struct peer_table *table, struct peer *peer)
{
	return peer ? lru_map_get_next(&peer->entry)
		    : lru_map_find_lower_bound(&table->map, &(union udp_address){ .bytes = {} });
}

uint64_t peer_compute_deadline(const struct peer *peer, uint64_t sent_ns)
{
	return MIN(peer->probed_ns, sent_ns) + RESPONSE_TIMEOUT_NS +
	       RESPONSE_ROUND_TRIPS * MIN(peer->round_trip_ns, MAX_ROUND_TRIP_NS);
}
