/* The limits, configuration and counters of a group engine. */
#pragma once

#include "base/key.h"
#include "base/slice.h"
#include "group/datagram.h"
#include "pipe/limits.h"

constexpr unsigned MAX_GROUP_TX_PIPES = 1024;      /* offered at once; further pipes are queued */
constexpr unsigned MAX_GROUP_RECEIVERS = 4096;     /* of one sender */
constexpr unsigned MAX_GROUP_SUBSCRIBERS = 65536;  /* of one pipe, behind all its receivers */
constexpr unsigned MAX_GROUP_SENDERS = 4096;       /* that one receiver tracks */
constexpr unsigned MAX_GROUP_RX_PIPES = 8192;      /* open at once at one receiver */
constexpr unsigned MAX_RETAINED_RX_PIPES = 131072; /* including the recently closed ones */
constexpr uint64_t MIN_REPAIR_CACHE_SIZE = 64 << 10;

/* The reply to a CENSUS. A relay has no announcements. */
struct local_subscriptions {
	struct id subscriber;
	const struct slice *announcements; /* borrowed for the lifetime of the group */
	size_t count;
};

struct group_config {
	const struct key *key; /* nullptr for no encryption */
	struct limits limits;
	struct local_subscriptions subscriptions;
	uint64_t min_rate; /* --min-rate, in bytes per second; 0 for no limit */
	uint64_t cache_size;
	size_t datagram_size;
	uint32_t first_block; /* the id of the first block of every pipe; any value is valid */
	bool forbids_compression;
	bool spares_deferred;  /* `block_out_timeout_ns` does not evict a deferred receiver */
	bool is_reply_only;    /* only addressed pipes are sent */
	bool should_rejoin;    /* a live pipe that has failed at a gap is joined again */
	bool is_single_sender; /* after one pipe has started, other origins are ignored */
};

struct group_counters {
	uint64_t data_bytes;           /* in first transmissions of source symbols */
	uint64_t repair_bytes;         /* in parity symbols and retransmissions */
	uint64_t nack_count;           /* received */
	uint64_t recovered_count;      /* source symbols that FEC decoding restored */
	uint64_t invalid_count;        /* datagrams that were foreign, truncated or corrupt */
	uint64_t auth_failure_count;   /* datagrams with a wrong, missing or unexpected key */
	uint64_t replayed_count;       /* datagrams that the replay window rejected */
	uint64_t refused_sender_count; /* over MAX_GROUP_SENDERS; the first is logged */
	uint64_t refused_offer_count;  /* over a limit on rx pipes; the first is logged */
};
