/* The state of one sender to a group as inferred from a capture, with its receivers' losses. */
#pragma once

#include "dump/analysis.h"
#include "dump/block_tracker.h"

constexpr size_t FEEDBACK_HISTORY_LENGTH = 8;

/* The resources that all groups share, and their usage. */
struct group_resources {
	struct analysis *analysis;
	struct block_pool block_pool;
	size_t receiver_count;
	size_t flow_receiver_count; /* pairs of a pipe and a receiver */
};

struct tracked_receiver {
	RB_ENTRY(tracked_receiver) tree_entry;
	TAILQ_ENTRY(tracked_receiver) entry;
	uint64_t tag;
	struct host_label label;
	uint64_t last_seen_ns;
	uint64_t received_count; /* datagrams since its first captured feedback, as it reports */
	uint64_t expected_count;
	uint64_t nack_count;
	uint64_t repair_count; /* symbols that its NACKs requested */

	bool has_counts;
	struct feedback last_feedback;
	uint32_t recent_checksums[FEEDBACK_HISTORY_LENGTH]; /* a ring, to detect duplicates */
	size_t recent_count;
};

struct tracked_group {
	struct lru_entry entry;
	TAILQ_ENTRY(tracked_group) list_entry;
	struct group_resources *shared;
	uint64_t tag; /* of the sender */
	struct host_label sender;
	struct host_label destination;
	RB_HEAD(tracked_receiver_tree, tracked_receiver) receivers_by_tag;
	TAILQ_HEAD(, tracked_receiver) receivers; /* in order of creation */

	bool is_keyed;
	bool is_opaque; /* has datagrams that cannot be decrypted */
	bool has_sent_bye;
	bool is_subscription_query;           /* a relay sends those under a separate tag */
	struct replay_window sequence_window; /* sequence numbers, or nonce counters if encrypted */
	uint64_t first_sequence;
	uint64_t datagram_count;
	uint64_t parity_count;
	uint64_t retransmit_count;
};

/* Destroys the flows and receivers of `group`. */
void tracked_group_clear(struct tracked_group *group);

/* Returns nullptr for a new `tag` if the limit on receivers has been reached. */
[[nodiscard]] struct tracked_receiver *tracked_group_ensure_receiver(struct tracked_group *group,
								     uint64_t tag);

/* Counts the datagrams missing from the capture between the sender's first and last ones. */
uint64_t tracked_group_count_missing(const struct tracked_group *group);

/* Ignores `feedback` that is older than `last_feedback`. */
void tracked_receiver_update_counts(struct tracked_receiver *receiver,
				    const struct feedback *feedback);

uint64_t tracked_receiver_count_lost(const struct tracked_receiver *receiver);
