#include "group/subscription_query.h"

#include "base/memory.h"

static void encode_notice(struct record_batch *batch, struct writer *writer)
{
	struct subscription_query *query = CONTAINER_OF(batch, struct subscription_query, batch);
	struct notice notice = { .sequence = query->next_sequence++ & SEQUENCE_MASK,
				 .keepalive_ms = SUBSCRIPTION_QUERY_INTERVAL_NS / MILLISECOND };

	datagram_encode_notice(writer, &notice);
}

static void subscription_query_run_task(struct task *task)
{
	struct subscription_query *query = CONTAINER_OF(task, struct subscription_query, task);

	if (!task_poll_deadline(task, query->next_query_ns))
		return;
	peer_table_record_probe(&query->batch.group->peers, task_get_time(task));
	record_batch_add_record(&query->batch, &(struct record){ .type = RECORD_CENSUS });
	record_batch_flush_records(&query->batch);
	query->next_query_ns = task_get_time(task) + SUBSCRIPTION_QUERY_INTERVAL_NS;
	task_wake_at(task, query->next_query_ns);
}

struct subscription_query *subscription_query_create(struct group_state *group,
						     struct subscription_observer *observer)
{
	struct subscription_query *query = NEW(struct subscription_query);

	query->observer = observer;
	task_init(&query->task, group->scheduler, subscription_query_run_task);
	record_batch_init(&query->batch, group, DATAGRAM_NOTICE, encode_notice, &query->task);
	task_wake(&query->task);
	return query;
}

void subscription_query_destroy(struct subscription_query *query)
{
	if (!query)
		return;
	record_batch_clear(&query->batch);
	task_cancel(&query->task);
	free(query);
}

/* Sets the round trip of `peer` from the send time of the CENSUS that `feedback` acknowledges. */
static void measure_round_trip(const struct subscription_query *query, struct peer *peer,
			       const struct feedback *feedback)
{
	uint64_t later_count =
		(query->next_sequence - 1 - feedback->highest_sequence) & SEQUENCE_MASK;
	uint64_t elapsed_ns = task_get_time(&query->task) +
			      (later_count + 1) * SUBSCRIPTION_QUERY_INTERVAL_NS -
			      query->next_query_ns;

	peer->round_trip_ns = elapsed_ns - MIN(feedback->ack_delay_us * MICROSECOND, elapsed_ns);
}

void subscription_query_handle_feedback(struct subscription_query *query,
					const union udp_address *source_address,
					const struct feedback *feedback, struct reader records)
{
	struct peer_table *peers = &query->batch.group->peers;
	struct peer *peer = peer_table_record_feedback(peers, source_address);
	struct codec_strings strings;
	struct record record;

	if (peer)
		measure_round_trip(query, peer, feedback);
	while (record_decode(&records, &record, &strings) == DECODE_OK) {
		if (record.type == RECORD_HOLDING)
			query->observer->on_report(query->observer, &record.holding);
		else if (record.type == RECORD_LEAVE)
			peer_table_remove_address(peers, source_address);
	}
}
