/*
 * The receivers that are known to be in a group, for which every join phase waits.
 *
 * A receiver is silent while no pipe concerns it, and its tag differs for each sender and for a
 * relay's CENSUS. So an entry is keyed by source address, and does not expire with age: it is
 * removed when the receiver sends LEAVE, or does not respond to a probe (a new OFFER or a CENSUS).
 */
#pragma once

#include "base/lru_map.h"
#include "group/network.h"

struct peer {
	struct lru_entry entry;
	union udp_address address;
	uint64_t tag;           /* of its latest FEEDBACK about pipes, or 0 */
	uint64_t round_trip_ns; /* 0 until it is measured */
	uint64_t probed_ns;     /* of the first probe since its latest FEEDBACK, or NEVER */
};

struct peer_table {
	struct lru_map map; /* the owner frees the entries with lru_map_clear() */
};

void peer_table_init(struct peer_table *table);

/*
 * Records a FEEDBACK from `address`, and returns its entry. Returns nullptr if the address is new
 * and the table has MAX_GROUP_RECEIVERS entries.
 */
struct peer *peer_table_record_feedback(struct peer_table *table, const union udp_address *address);

/* Does nothing if `address` has no entry. */
void peer_table_remove_address(struct peer_table *table, const union udp_address *address);

/* Records a probe, to which every receiver must respond, and removes those that have timed out. */
void peer_table_record_probe(struct peer_table *table, uint64_t now_ns);

/* Returns the entry after `peer`, or the first if `peer` is nullptr. */
struct peer *peer_table_get_next(const struct peer_table *table, struct peer *peer);

/* Returns when the wait for the response of `peer` to a probe sent at `sent_ns` times out. */
uint64_t peer_compute_deadline(const struct peer *peer, uint64_t sent_ns);
