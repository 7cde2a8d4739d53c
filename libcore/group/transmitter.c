#include "group/transmitter.h"

#include "base/memory.h"

/* Timers have a resolution of one millisecond, so the rate limit allows bursts of this length. */
constexpr uint64_t MAX_BURST_NS = 4 * MILLISECOND;
constexpr uint64_t MIN_RETRY_INTERVAL_NS = 2 * MILLISECOND;
constexpr uint64_t KEEPALIVE_PER_RECEIVER_NS = MILLISECOND;
constexpr uint64_t HEARTBEAT_PER_PIPE_NS = MILLISECOND;
constexpr uint64_t MAX_HEARTBEAT_NS = SECOND;
constexpr uint64_t KEEPALIVES_PER_TIMEOUT = 6;
/* Without a limiting receiver, 100 Mbit/s keeps a pipe moving and does not flood a LAN. */
constexpr uint64_t NO_FEEDBACK_RATE_LIMIT = 12'500'000;
constexpr uint32_t POLLS_PER_WINDOW = 3;
/* A paced window is polled more often, so that its FEEDBACK arrives evenly too. */
constexpr uint64_t PACED_POLL_INTERVAL_NS = 5 * MILLISECOND;
constexpr uint64_t MIN_DATAGRAMS_PER_PACED_POLL = 8;
/* Their replies arrive together, and must fit in a socket buffer of the default size. */
constexpr size_t MAX_RECEIVERS_PER_SURVEY_POLL = 8 * MAX_LIMITING_RECEIVERS;
/* These keep the advertised round trip current. */
constexpr uint64_t MAX_DATAGRAMS_PER_NOTICE = 2048;
constexpr uint64_t ADVERTISED_RTT_TOLERANCE_NS = MILLISECOND;

uint32_t transmitter_get_group_size(const struct transmitter *transmitter)
{
	size_t count = MAX(transmitter->receiver_table.count, transmitter->expected_receiver_count);

	return (uint32_t)MIN(count, MAX_GROUP_RECEIVERS);
}

uint64_t transmitter_get_heartbeat_ns(const struct transmitter *transmitter)
{
	return CLAMP(transmitter->active_pipe_count * HEARTBEAT_PER_PIPE_NS, GROUP_HEARTBEAT_NS,
		     MAX_HEARTBEAT_NS);
}

uint64_t transmitter_get_keepalive_ns(const struct transmitter *transmitter)
{
	uint64_t timeout_ns = transmitter->batch.group->config.limits.timeout_ns;
	uint64_t scaled_ns = transmitter->receiver_table.count * KEEPALIVE_PER_RECEIVER_NS;
	uint64_t max_interval_ns = MAX(transmitter_get_heartbeat_ns(transmitter), scaled_ns);

	return CLAMP(timeout_ns / KEEPALIVES_PER_TIMEOUT, MILLISECOND, max_interval_ns);
}

uint64_t transmitter_get_retry_interval(const struct transmitter *transmitter)
{
	return MIN_RETRY_INTERVAL_NS + 2 * receiver_table_get_max_rtt(&transmitter->receiver_table);
}

static void encode_notice(struct record_batch *batch, struct writer *writer)
{
	struct transmitter *transmitter = CONTAINER_OF(batch, struct transmitter, batch);
	struct receiver_table *table = &transmitter->receiver_table;
	struct notice notice = {
		.sequence = receiver_table_assign_sequence(table, batch->group->scheduler->now_ns),
		.group_size = (uint16_t)transmitter_get_group_size(transmitter),
		.round_trip_us = (uint32_t)(receiver_table_get_max_rtt(table) / MICROSECOND),
		.keepalive_ms = (uint16_t)(transmitter_get_keepalive_ns(transmitter) / MILLISECOND),
	};

	transmitter->last_notice_sequence = table->next_sequence;
	transmitter->advertised_rtt_ns = notice.round_trip_us * MICROSECOND;
	datagram_encode_notice(writer, &notice);
}

void transmitter_init(struct transmitter *transmitter, struct group_state *group, struct task *task,
		      const union udp_address *destination)
{
	bool is_encrypted = group->config.key != nullptr;

	record_batch_init(&transmitter->batch, group, DATAGRAM_NOTICE, encode_notice, task);
	transmitter->symbol_size = group->config.datagram_size - DATAGRAM_PIECE_FIELDS_SIZE -
				   datagram_get_header_size(is_encrypted) -
				   datagram_get_trailer_size(is_encrypted);
	rate_client_init(&transmitter->rate_client, group->rate_limiter, task, MAX_BURST_NS);
	rate_limiter_init(&transmitter->pacer, group->scheduler);
	rate_client_init(&transmitter->pacer_client, &transmitter->pacer, task, MAX_BURST_NS);
	if (destination) {
		transmitter->unicast_address = *destination;
		transmitter->batch.destination = &transmitter->unicast_address;
	}
}

void transmitter_clear(struct transmitter *transmitter)
{
	rate_client_clear(&transmitter->rate_client);
	rate_client_clear(&transmitter->pacer_client);
	receiver_table_clear(&transmitter->receiver_table);
	record_batch_clear(&transmitter->batch);
}

static void flush_gso_buffer(struct transmitter *transmitter)
{
	struct group_state *group = transmitter->batch.group;

	if (transmitter->gso_size == 0)
		return;
	group->network->send(group->network, transmitter->batch.destination, group->gso_buffer,
			     transmitter->gso_size, group->config.datagram_size);
	transmitter->gso_size = 0;
}

static void send_pacers_record(struct transmitter *transmitter, bool is_poll)
{
	struct receiver_table *table = &transmitter->receiver_table;
	struct record record = { RECORD_PACERS, .pacers.is_poll = is_poll };

	for (size_t i = 0; i < table->limiting_count; i++)
		record.pacers.tags[record.pacers.count++] = table->limiting[i]->tag;
	table->has_limiting_changed = false;
	flush_gso_buffer(transmitter);
	record_batch_add_record(&transmitter->batch, &record);
	record_batch_flush_records(&transmitter->batch);
}

/* Too short an advertised round trip defeats NACK suppression, and too long a one delays repair. */
static bool is_notice_due(const struct transmitter *transmitter)
{
	const struct receiver_table *table = &transmitter->receiver_table;
	uint64_t round_trip_ns = receiver_table_get_max_rtt(table);
	uint64_t advertised_ns = transmitter->advertised_rtt_ns;

	return table->next_sequence - transmitter->last_notice_sequence >=
		       MAX_DATAGRAMS_PER_NOTICE ||
	       round_trip_ns > advertised_ns * 5 / 4 + ADVERTISED_RTT_TOLERANCE_NS ||
	       advertised_ns > 2 * round_trip_ns + ADVERTISED_RTT_TOLERANCE_NS;
}

void transmitter_flush_output(struct transmitter *transmitter)
{
	struct receiver_table *table = &transmitter->receiver_table;

	flush_gso_buffer(transmitter);
	if (table->has_limiting_changed || is_notice_due(transmitter))
		send_pacers_record(transmitter, table->has_limiting_changed);
	record_batch_flush_records(&transmitter->batch);
}

static void update_pacing_rate(struct transmitter *transmitter)
{
	const struct group_state *group = transmitter->batch.group;
	const struct receiver_table *table = &transmitter->receiver_table;
	uint64_t interval_ns = receiver_table_get_pacing_interval(table);

	transmitter->pacing_interval_ns = interval_ns;
	if (interval_ns > 0)
		transmitter->pacer.rate = group->config.datagram_size * SECOND / interval_ns;
	else if (table->limiting_count == 0 && group->rate_limiter->rate == 0)
		transmitter->pacer.rate = NO_FEEDBACK_RATE_LIMIT;
	else
		transmitter->pacer.rate = 0;
}

/* Returns how many datagrams pacing and --rate allow now. */
static unsigned poll_rate_limit(struct transmitter *transmitter)
{
	struct receiver_table *table = &transmitter->receiver_table;
	size_t datagram_size = transmitter->batch.group->config.datagram_size;

	update_pacing_rate(transmitter);
	uint64_t paced_bytes = rate_client_poll_quota(&transmitter->pacer_client);

	if (paced_bytes == 0) {
		table->window_limited_sequence = table->next_sequence;
		return 0;
	}
	uint64_t rate_bytes = rate_client_poll_quota(&transmitter->rate_client);
	uint64_t bytes = MIN(paced_bytes, rate_bytes);

	return bytes == 0 ? 0 : (unsigned)MIN(bytes / datagram_size + 1, MAX_CONGESTION_WINDOW);
}

/* Polls awaited receivers by listing them as limiting. The last record restores the real list. */
static void send_survey_poll(struct transmitter *transmitter)
{
	struct receiver_table *table = &transmitter->receiver_table;
	struct remote_receiver *receiver = receiver_table_get_next_awaited(table, nullptr);

	flush_gso_buffer(transmitter);
	for (size_t count = 0; receiver && count < MAX_RECEIVERS_PER_SURVEY_POLL;) {
		struct record record = { RECORD_PACERS, .pacers.is_poll = true };

		for (; receiver && record.pacers.count < MAX_LIMITING_RECEIVERS; count++) {
			record.pacers.tags[record.pacers.count++] = receiver->tag;
			receiver = receiver_table_get_next_awaited(table, receiver);
		}
		record_batch_add_record(&transmitter->batch, &record);
	}
	transmitter->polled_awaited_count = table->survey.awaited_count;
	send_pacers_record(transmitter, true);
}

/* Every poll, or its FEEDBACK, may be lost, so a paused sender polls again with backoff. */
static void repeat_poll_if_due(struct transmitter *transmitter)
{
	struct task *task = transmitter->batch.flush_task;
	struct backoff *backoff = &transmitter->poll_backoff;
	uint64_t interval_ns = transmitter_get_retry_interval(transmitter);
	/* The sender is idle until a reply arrives, so the first repetition comes early. */
	uint64_t first_delay_ns =
		MIN_RETRY_INTERVAL_NS + receiver_table_get_max_rtt(&transmitter->receiver_table);
	size_t awaited_count = transmitter->receiver_table.survey.awaited_count;

	if (!backoff_is_running(backoff))
		*backoff = (struct backoff){ task_get_time(task) + first_delay_ns, interval_ns };
	/* A survey of a large group takes several polls, which are not retries. */
	if (awaited_count > 0 && awaited_count < transmitter->polled_awaited_count)
		backoff->interval_ns = interval_ns;
	if (!backoff_poll_retry(backoff, task))
		return;
	if (awaited_count > 0)
		send_survey_poll(transmitter);
	else
		send_pacers_record(transmitter, true);
}

/* Returns the number of datagrams from one poll to the next. */
static uint64_t get_poll_interval(const struct transmitter *transmitter)
{
	uint64_t count =
		receiver_table_get_min_window(&transmitter->receiver_table) / POLLS_PER_WINDOW;

	if (transmitter->pacing_interval_ns == 0)
		return count;
	return MIN(count, MAX(PACED_POLL_INTERVAL_NS / transmitter->pacing_interval_ns,
			      MIN_DATAGRAMS_PER_PACED_POLL));
}

unsigned transmitter_poll_quota(struct transmitter *transmitter)
{
	struct receiver_table *table = &transmitter->receiver_table;
	uint64_t now_ns = task_get_time(transmitter->batch.flush_task);

	if (transmitter->batch.group->network->is_full)
		return 0;
	receiver_table_prune_limiting(table, now_ns);
	bool is_surveying = receiver_table_poll_survey(table, now_ns);
	unsigned window_quota = is_surveying ? 0 : receiver_table_get_send_quota(table);

	if (window_quota > 0) {
		unsigned rate_quota = poll_rate_limit(transmitter);

		transmitter->poll_backoff = (struct backoff){};
		return MIN(window_quota, rate_quota);
	}
	table->window_limited_sequence = table->next_sequence;
	if (!is_surveying && receiver_table_start_survey(table, now_ns))
		send_survey_poll(transmitter);
	repeat_poll_if_due(transmitter);
	return 0;
}

void transmitter_send_symbol(struct transmitter *transmitter, struct symbol *symbol)
{
	struct group_state *group = transmitter->batch.group;
	struct receiver_table *table = &transmitter->receiver_table;
	size_t segment_size = group->config.datagram_size;
	size_t max_batch_size = MIN(MAX_GSO_BATCH_SIZE, MAX_GSO_SEGMENTS * segment_size);
	struct writer writer =
		writer_create(group->gso_buffer + transmitter->gso_size, segment_size);
	uint64_t unpolled_count = table->next_sequence + 1 - transmitter->last_poll_sequence;

	symbol->is_poll = unpolled_count >= get_poll_interval(transmitter);
	symbol->sequence = receiver_table_assign_sequence(table, group->scheduler->now_ns);
	if (symbol->is_poll)
		transmitter->last_poll_sequence = table->next_sequence;
	encryptor_begin_datagram(&transmitter->batch.encryptor, &writer, DATAGRAM_PIECE);
	datagram_encode_symbol(&writer, symbol);
	encryptor_end_datagram(&transmitter->batch.encryptor, &writer);
	transmitter->gso_size += writer.size;
	rate_limiter_record_paced(transmitter->rate_client.limiter, writer.size);
	/* A window counts datagrams, whatever their size. */
	rate_limiter_record_paced(&transmitter->pacer,
				  transmitter->pacing_interval_ns > 0 ? segment_size : writer.size);
	/* Only the last datagram of a GSO batch may be short. */
	if (writer.size < segment_size || transmitter->gso_size + segment_size > max_batch_size)
		flush_gso_buffer(transmitter);
}
