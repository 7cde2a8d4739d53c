#include "link/sequencer.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "link/data_splitter.h"

constexpr uint64_t ACKS_IN_FLIGHT = 4;
constexpr uint64_t MAX_BYTES_PER_ACK = 2 * MIB;
constexpr uint64_t MAX_FRAMES_PER_ACK = 256;
constexpr uint64_t MAX_OUTPUT_BYTES = 2 * MIB;
constexpr uint64_t MAX_UNACKED_FRAMES = 1 << 16;

/* An unacknowledged frame. Its payload, `fields` and `body`, is kept if can_retransmit(). */
struct retransmit_entry {
	STAILQ_ENTRY(retransmit_entry) next;
	struct frame_header header;
	uint64_t sent_ns;
	const struct subflow *subflow; /* that it was last sent on; may dangle, so only compared */
	struct slice body;
	size_t fields_size;
	uint8_t fields[];
};

void sequencer_init(struct sequencer *sequencer, const struct handshake *handshake,
		    struct task *task)
{
	*sequencer = (struct sequencer){ .handshake = handshake, .task = task };
	STAILQ_INIT(&sequencer->retransmit_queue);
}

static bool is_resumable(const struct sequencer *sequencer)
{
	return sequencer->handshake->resume_timeout_ns > 0;
}

static bool can_retransmit(const struct sequencer *sequencer)
{
	return is_resumable(sequencer) || sequencer->subflows;
}

static void set_charge(struct sequencer *sequencer, uint64_t bytes)
{
	struct budget *budget = sequencer->handshake->config->memory_budget;

	budget_charge_aggregate(budget, &sequencer->charged_bytes, bytes);
}

/* Adds an entry to the retransmit queue. `fields` and `body` may be nullptr. */
static struct retransmit_entry *append_entry(struct sequencer *sequencer,
					     const struct frame_header *header,
					     const struct writer *fields, const struct slice *body)
{
	size_t retained_size = fields && can_retransmit(sequencer) ? fields->size : 0;
	struct retransmit_entry *entry = memory_allocate_zeroed(1, sizeof(*entry) + retained_size);

	entry->header = *header;
	entry->fields_size = retained_size;
	if (retained_size > 0)
		memcpy(entry->fields, fields->data, retained_size);
	if (body && can_retransmit(sequencer))
		entry->body = slice_share(body, 0, body->size);
	STAILQ_INSERT_TAIL(&sequencer->retransmit_queue, entry, next);
	set_charge(sequencer, sequencer->charged_bytes + retained_size + entry->body.size);
	return entry;
}

static struct retransmit_entry *pop_oldest_entry(struct sequencer *sequencer)
{
	struct retransmit_entry *entry = STAILQ_FIRST(&sequencer->retransmit_queue);

	STAILQ_REMOVE_HEAD(&sequencer->retransmit_queue, next);
	return entry;
}

static void destroy_entry(struct sequencer *sequencer, struct retransmit_entry *entry)
{
	set_charge(sequencer, sequencer->charged_bytes - entry->fields_size - entry->body.size);
	slice_release(&entry->body);
	free(entry);
}

static void remove_oldest_entry(struct sequencer *sequencer)
{
	sequencer->acked_count++;
	destroy_entry(sequencer, pop_oldest_entry(sequencer));
}

static void clear_backlog(struct sequencer *sequencer)
{
	sequencer->backlog = nullptr;
	sequencer->backlog_count = 0;
}

/* Returns the sequence number of the next frame that the peer will receive. */
static uint64_t get_transmitted_count(const struct sequencer *sequencer)
{
	return sequencer->sent_count - sequencer->backlog_count;
}

void sequencer_reset(struct sequencer *sequencer)
{
	clear_backlog(sequencer);
	while (!STAILQ_EMPTY(&sequencer->retransmit_queue))
		remove_oldest_entry(sequencer);
	sequencer->acked_count = sequencer->sent_count = sequencer->received_count = 0;
	sequencer->ack_request_sequence = sequencer->bytes_since_ack_request = 0;
	sequencer->bdp = (struct bdp_estimator){};
	sequencer->is_ack_pending = false;
}

bool sequencer_is_in_latency_mode(const struct sequencer *sequencer)
{
	return task_get_time(sequencer->task) < sequencer->latency_mode_end_ns;
}

uint64_t sequencer_get_flight_limit(const struct sequencer *sequencer)
{
	bool is_interactive = sequencer_is_in_latency_mode(sequencer);
	uint64_t limit = bdp_estimator_get_limit(
		&sequencer->bdp, is_interactive ? FLIGHT_LIMIT_LATENCY : FLIGHT_LIMIT_THROUGHPUT);

	if (!can_retransmit(sequencer))
		return limit;
	/* The other half is for control frames, and for the peer's other links. */
	if (sequencer->subflows)
		limit = MIN(limit,
			    MAX(sequencer->handshake->peer.reorder_bytes / 2, PIPE_MIN_CAPACITY));
	uint64_t share = budget_get_aggregate_share(sequencer->handshake->config->memory_budget,
						    sequencer->charged_bytes);

	return MIN(limit, MAX(share, PIPE_MIN_CAPACITY));
}

static bool should_request_ack(const struct sequencer *sequencer)
{
	uint64_t interval_bytes = sequencer_get_flight_limit(sequencer) / ACKS_IN_FLIGHT;

	if (bdp_estimator_needs_rtt_sample(&sequencer->bdp) &&
	    sequencer->ack_request_sequence <= sequencer->acked_count)
		return true;
	return sequencer->bytes_since_ack_request >= MIN(interval_bytes, MAX_BYTES_PER_ACK) ||
	       sequencer->sent_count >= sequencer->ack_request_sequence + MAX_FRAMES_PER_ACK;
}

static void record_transmission(struct sequencer *sequencer, struct retransmit_entry *entry)
{
	entry->sent_ns = task_get_time(sequencer->task);
	bdp_estimator_record_sent(&sequencer->bdp, FRAME_HEADER_SIZE + entry->header.length,
				  entry->sent_ns);
}

/* Sends the payload that `entry` has retained. */
static void transmit_entry(struct sequencer *sequencer, struct retransmit_entry *entry)
{
	struct writer fields = { .data = entry->fields, .size = entry->fields_size };

	if (sequencer->subflows)
		entry->subflow = subflow_set_send_frame(sequencer->subflows, entry->header, &fields,
							&entry->body);
	else
		connection_send_frame(sequencer->connection, entry->header, &fields, &entry->body);
}

/* Adds the frame to the retransmit queue, and sets FRAME_ACK_NOW in `header` if an ACK is due. */
static struct retransmit_entry *queue_frame(struct sequencer *sequencer,
					    struct frame_header *header,
					    const struct writer *fields, const struct slice *body)
{
	header->length = (uint32_t)((fields ? fields->size : 0) + (body ? body->size : 0));
	sequencer->bytes_since_ack_request += FRAME_HEADER_SIZE + header->length;
	if (should_request_ack(sequencer)) {
		header->flags |= FRAME_ACK_NOW;
		sequencer->bytes_since_ack_request = 0;
		sequencer->ack_request_sequence = sequencer->sent_count + 1;
	}
	struct retransmit_entry *entry = append_entry(sequencer, header, fields, body);

	record_transmission(sequencer, entry);
	return entry;
}

void sequencer_retransmit_frame(struct sequencer *sequencer)
{
	struct retransmit_entry *entry = sequencer->backlog;

	sequencer->backlog = STAILQ_NEXT(entry, next);
	sequencer->backlog_count--;
	record_transmission(sequencer, entry);
	transmit_entry(sequencer, entry);
	sequencer->last_send_ns = entry->sent_ns;
}

void sequencer_reassign_frames(struct sequencer *sequencer, const struct subflow *subflow)
{
	for (struct retransmit_entry *entry = STAILQ_FIRST(&sequencer->retransmit_queue);
	     entry != sequencer->backlog; entry = STAILQ_NEXT(entry, next))
		if (entry->subflow == subflow)
			transmit_entry(sequencer, entry);
}

void sequencer_retire_subflows(struct sequencer *sequencer)
{
	struct subflow_set *set = sequencer->subflows;

	if (!set)
		return;
	set->is_closing = true;
	for (size_t i = 1; i < set->count; i++)
		sequencer_reassign_frames(sequencer, set->subflows[i]);
}

void sequencer_send_frame(struct sequencer *sequencer, struct frame_header header,
			  const struct writer *fields, const struct slice *body)
{
	struct retransmit_entry *entry = nullptr;

	while (sequencer->backlog)
		sequencer_retransmit_frame(sequencer);
	header.sequence = (uint32_t)sequencer->sent_count;
	if (sequencer->handshake->is_two_way)
		entry = queue_frame(sequencer, &header, fields, body);
	else
		sequencer->acked_count++;
	sequencer->sent_count++;
	if (entry && sequencer->subflows)
		transmit_entry(sequencer, entry);
	else
		connection_send_frame(sequencer->connection, header, fields, body);
	sequencer->last_send_ns = task_get_time(sequencer->task);
}

void sequencer_send_reason(struct sequencer *sequencer, struct frame_header header,
			   const char *reason)
{
	FRAME_FIELDS(fields);

	frame_encode_reason(&fields, reason);
	sequencer_send_frame(sequencer, header, &fields, nullptr);
}

size_t sequencer_get_output_size(const struct sequencer *sequencer)
{
	if (sequencer->subflows)
		return subflow_set_select(sequencer->subflows)->connection->output.size;
	return sequencer->connection->output.size;
}

static size_t get_connection_quota(const struct sequencer *sequencer)
{
	if (sequencer->subflows && sequencer->subflows->count > 1)
		return subflow_set_get_bulk_quota(sequencer->subflows);
	return sequencer->connection->output.size < OUTPUT_BATCH_BYTES ? FRAME_MAX_DATA_SIZE : 0;
}

size_t sequencer_get_bulk_quota(const struct sequencer *sequencer)
{
	size_t quota = get_connection_quota(sequencer);

	if (!can_retransmit(sequencer) || sequencer->charged_bytes < PIPE_MIN_CAPACITY)
		return quota;
	/* The frame that reaches the flight limit must not take the queue past the budget. */
	return MIN(quota, budget_get_available(sequencer->handshake->config->memory_budget));
}

uint64_t sequencer_pop_unmetered_bytes(struct sequencer *sequencer)
{
	const struct subflow_set *set = sequencer->subflows;
	uint64_t bytes = 0;

	for (size_t i = 0; i < (set ? set->count : 1); i++) {
		struct connection *connection =
			set ? set->subflows[i]->connection : sequencer->connection;

		bytes += connection->unmetered_bytes;
		connection->unmetered_bytes = 0;
	}
	return bytes;
}

bool sequencer_can_send(const struct sequencer *sequencer)
{
	if (sequencer->subflows &&
	    sequencer->bdp.bytes_in_flight >= sequencer->handshake->peer.reorder_bytes)
		return false;
	return !sequencer->backlog && sequencer_get_output_size(sequencer) < MAX_OUTPUT_BYTES &&
	       sequencer->sent_count - sequencer->acked_count < MAX_UNACKED_FRAMES;
}

void sequencer_send_ack(struct sequencer *sequencer, uint8_t flags, const struct writer *fields)
{
	struct frame_header header = { .type = FRAME_ACK,
				       .flags = flags,
				       .sequence = (uint32_t)get_transmitted_count(sequencer),
				       .offset = sequencer->received_count };

	if (sequencer->subflows)
		subflow_set_send_ack(sequencer->subflows, sequencer->received_count, fields);
	else
		connection_send_frame(sequencer->connection, header, fields, nullptr);
	sequencer->last_send_ns = task_get_time(sequencer->task);
	sequencer->is_ack_pending = false;
}

void sequencer_flush_ack(struct sequencer *sequencer, uint64_t heartbeat_ns)
{
	if (sequencer->subflows)
		subflow_set_flush_acks(sequencer->subflows, sequencer->received_count,
				       heartbeat_ns);
	else if (sequencer->handshake->is_two_way && sequencer->is_ack_pending &&
		 sequencer->connection->output.size < 2 * MAX_OUTPUT_BYTES)
		sequencer_send_ack(sequencer, 0, nullptr);
}

void sequencer_handle_flight_limit(struct sequencer *sequencer)
{
	bdp_estimator_mark_flight_limited(&sequencer->bdp, task_get_time(sequencer->task));
	if (sequencer->subflows || sequencer->ack_request_sequence > sequencer->acked_count ||
	    sequencer->sent_count == sequencer->acked_count)
		return;
	sequencer->ack_request_sequence = sequencer->sent_count;
	sequencer->bytes_since_ack_request = 0;
	sequencer_send_ack(sequencer, FRAME_ACK_NOW, nullptr);
}

static void handle_sequence_gap(struct sequencer *sequencer, uint32_t lost_count)
{
	const struct link_config *config = sequencer->handshake->config;
	bool is_two_way = sequencer->handshake->is_two_way;
	struct frame_header header = { .type = FRAME_LOST, .offset = sequencer->received_count };
	FRAME_FIELDS(fields);

	if (lost_count > INT32_MAX) {
		connection_set_error(sequencer->connection, CONNECTION_LOST,
				     "stream is damaged: repeated sequence number");
	} else if (is_resumable(sequencer) || (is_two_way && !sequencer_can_send(sequencer))) {
		connection_set_error(sequencer->connection, CONNECTION_LOST,
				     "stream is damaged: %" PRIu32 " frames lost", lost_count);
	} else {
		log_event(config->log, "%s: %" PRIu32 " frames lost", config->label, lost_count);
		writer_write_u32(&fields, lost_count);
		if (is_two_way)
			sequencer_send_frame(sequencer, header, &fields, nullptr);
		sequencer->is_ack_pending = true;
	}
}

enum scan_result sequencer_next_frame(struct sequencer *sequencer, struct frame *frame)
{
	if (!sequencer->subflows)
		return connection_next_frame(sequencer->connection, frame);
	return subflow_set_next_frame(sequencer->subflows, (uint32_t)sequencer->received_count,
				      frame);
}

void sequencer_record_received(struct sequencer *sequencer, const struct frame_header *header)
{
	uint32_t lost_count = header->sequence - (uint32_t)sequencer->received_count;

	if (lost_count > 0)
		handle_sequence_gap(sequencer, lost_count);
	if (sequencer->connection->error != CONNECTION_OK)
		return;
	sequencer->received_count += lost_count + (uint64_t)frame_is_sequenced(header->type);
	if (header->flags & FRAME_ACK_NOW)
		sequencer->is_ack_pending = true;
}

bool sequencer_handle_ack(struct sequencer *sequencer, uint64_t acked_count)
{
	uint64_t now_ns = task_get_time(sequencer->task), request_ns = NEVER, acked_bytes = 0;

	if (acked_count < sequencer->acked_count || acked_count > get_transmitted_count(sequencer))
		return false;
	while (sequencer->acked_count < acked_count) {
		const struct retransmit_entry *entry = STAILQ_FIRST(&sequencer->retransmit_queue);

		acked_bytes += FRAME_HEADER_SIZE + entry->header.length;
		if (entry->header.flags & FRAME_ACK_NOW)
			request_ns = entry->sent_ns;
		remove_oldest_entry(sequencer);
	}
	if (request_ns != NEVER)
		bdp_estimator_record_rtt(&sequencer->bdp, now_ns - request_ns);
	bdp_estimator_record_acked(&sequencer->bdp, acked_bytes, now_ns);
	return true;
}

struct frame_header sequencer_get_oldest_header(const struct sequencer *sequencer)
{
	return STAILQ_FIRST(&sequencer->retransmit_queue)->header;
}

/* Appends the data of `entry` to the retransmit queue in small frames, and destroys `entry`. */
static void split_entry(struct sequencer *sequencer, struct data_splitter *splitter,
			struct retransmit_entry *entry)
{
	struct frame_header header;
	struct slice body;
	FRAME_FIELDS(fields);

	data_splitter_start(splitter, &entry->header,
			    &(struct writer){ .data = entry->fields, .size = entry->fields_size },
			    &entry->body);
	destroy_entry(sequencer, entry);
	for (; data_splitter_pop_frame(splitter, &header, &fields, &body); fields.size = 0) {
		append_entry(sequencer, &header, &fields, &body);
		slice_release(&body);
	}
}

/* The peer has none of the queued frames, so they can be split and renumbered. */
static void split_queued_frames(struct sequencer *sequencer)
{
	struct data_splitter splitter = {};
	struct retransmit_entry *entry;

	for (; sequencer->sent_count > sequencer->acked_count; sequencer->sent_count--) {
		entry = pop_oldest_entry(sequencer);
		if (entry->header.type == FRAME_DATA && entry->body.size > MAX_SPLIT_DATA_SIZE)
			split_entry(sequencer, &splitter, entry);
		else
			STAILQ_INSERT_TAIL(&sequencer->retransmit_queue, entry, next);
	}
	data_splitter_clear(&splitter);
	STAILQ_FOREACH (entry, &sequencer->retransmit_queue, next)
		entry->header.sequence = (uint32_t)sequencer->sent_count++;
}

void sequencer_resume(struct sequencer *sequencer)
{
	clear_backlog(sequencer);
	if (!sequencer_handle_ack(sequencer, sequencer->handshake->peer.received_frame_count)) {
		connection_set_error(sequencer->connection, CONNECTION_REJECTED,
				     "peer resumes at a frame outside the retransmit queue");
		return;
	}
	split_queued_frames(sequencer);
	sequencer->bdp = (struct bdp_estimator){};
	sequencer->ack_request_sequence = sequencer->acked_count;
	sequencer->last_send_ns = task_get_time(sequencer->task);
	sequencer->backlog = STAILQ_FIRST(&sequencer->retransmit_queue);
	sequencer->backlog_count = sequencer->sent_count - sequencer->acked_count;
}
