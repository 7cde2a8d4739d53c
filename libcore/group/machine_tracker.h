/*
 * Counts the machines that have confirmed a rewindable pipe. A restarted receiver is a new
 * subscriber with a new id. When it confirms the pipe it replaces the earlier subscribers of its
 * machine, so that their failures do not fail the pipe, and their confirmations do not count again.
 *
 * Two subscribers are of one machine if they have the same id, or the same node name and lifetimes
 * that do not overlap. If several hosts use the name at once, the IP addresses must match too.
 *
 * The tracker sees one group. It sends RESPONSE_PRESENCE, with which the origin recognizes a
 * machine across groups and links (session/machine_count.h).
 */
#pragma once

#include "base/units.h"
#include "group/receiver_table.h"
#include "group/record_batch.h"
#include "pipe/result_tracker.h"

/* A wait for machines is logged once it has lasted this long. */
constexpr uint64_t MACHINE_WAIT_NOTICE_DELAY_NS = SECOND;

/* Start with all zeroes but the first two fields. */
struct machine_tracker {
	struct pipe *pipe;
	const struct record_batch *batch;             /* of the sender */
	uint32_t state_counts[SUBSCRIBER_FAILED + 1]; /* of those that are not replaced */

	/* Private. */
	RB_HEAD(machine_subscriber_tree, machine_subscriber) subscribers;
	RB_HEAD(machine_id_tree, machine_subscriber) subscribers_by_id;
	size_t subscriber_count;
};

enum response_author : uint8_t {
	RESPONSE_AUTHOR_SUBSCRIBER,
	RESPONSE_AUTHOR_SENDER, /* a failure, for a subscriber that has sent no result */
};

void machine_tracker_clear(struct machine_tracker *tracker);

/*
 * Sends `response`, of a subscriber behind `remote`, to the pipe, after a RESPONSE_REPLACED for
 * each subscriber that it replaces. `remote` must stay valid until the subscriber has a result.
 */
void machine_tracker_forward_response(struct machine_tracker *tracker,
				      const struct remote_receiver *remote,
				      const struct response *response, enum response_author author);

/* Tells the origin that the subscriber `node` behind `remote` is silent, or responds again. */
void machine_tracker_report_liveness(struct machine_tracker *tracker,
				     const struct remote_receiver *remote, struct node node,
				     bool is_silent);

/* Logs that the pipe `name` waits up to `timeout_ns` for `expected_count` machines to confirm. */
void machine_tracker_log_wait(struct log *log, const char *name, uint32_t confirmed_count,
			      uint32_t expected_count, uint64_t timeout_ns);
