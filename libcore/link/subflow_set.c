#include "link/subflow_set.h"

#include "base/memory.h"
#include "base/units.h"

/* A subflow may have in flight what it delivers in a multiple of the link's RTT, plus a delay. */
constexpr uint64_t RTTS_IN_FLIGHT = 3;
constexpr uint64_t QUEUE_DELAY_NS = 8 * MILLISECOND;
constexpr uint64_t MIN_FLIGHT_LIMIT_BYTES = 64 * KIB;
/* With an interactive stream the multiple is 1, and this lets the rate grow until a queue forms. */
constexpr double PROBE_GAIN = 1.25;
/* Large frames cost less CPU, and small ones delay an interactive frame less. */
constexpr double FRAMES_IN_FLIGHT = 2;
constexpr double FRAMES_IN_FLIGHT_INTERACTIVE = 16;
/* Among idle subflows, the one that would deliver this much first is selected. */
constexpr uint64_t NOMINAL_FRAME_BYTES = 16 * KIB;
/* A frame is overdue after twice the smoothed RTT, plus this allowance for scheduling delays. */
constexpr uint64_t STALL_ALLOWANCE_NS = 50 * MILLISECOND;
constexpr uint64_t RTT_SMOOTHING_DIVISOR = 8;
/* Each stall delays the whole link, so a subflow then pauses for a multiple of its duration. */
constexpr uint64_t BACKOFF_FACTOR = 4;
constexpr uint64_t MAX_BACKOFF_NS = 10 * SECOND;
/* A peer that leaves this much output unread gets no further ACK. */
constexpr size_t MAX_OUTPUT_BYTES_FOR_ACK = 4 * MIB;
/* By how much a sender may overshoot the limit in the local HELLO. */
constexpr uint64_t REORDER_ALLOWANCE_BYTES = 2 * FRAME_MAX_PAYLOAD_SIZE;

struct sent_frame {
	STAILQ_ENTRY(sent_frame) entry;
	uint64_t sent_ns;
	uint64_t bytes_in_flight; /* on its subflow at `sent_ns`, itself included */
	uint32_t size;
};

struct subflow_set *subflow_set_create(struct connection *primary, struct task *task,
				       const struct bdp_estimator *link_bdp, struct budget *budget)
{
	struct subflow_set *set = NEW(struct subflow_set);

	*set = (struct subflow_set){ .task = task, .link_bdp = link_bdp, .budget = budget };
	subflow_set_add(set, primary);
	return set;
}

void subflow_set_add(struct subflow_set *set, struct connection *connection)
{
	struct subflow *subflow = set->subflows[set->count++] = NEW(struct subflow);

	*subflow = (struct subflow){ .connection = connection,
				     .last_send_ns = task_get_time(set->task),
				     .stalled_since_ns = NEVER };
	STAILQ_INIT(&subflow->unacked_frames);
	connection_attach_owner(connection, set->task);
}

static struct sent_frame pop_unacked_frame(struct subflow *subflow)
{
	struct sent_frame *first = STAILQ_FIRST(&subflow->unacked_frames), frame = *first;

	STAILQ_REMOVE_HEAD(&subflow->unacked_frames, entry);
	subflow->acked_count++;
	free(first);
	return frame;
}

static void free_subflow(struct subflow *subflow)
{
	while (!STAILQ_EMPTY(&subflow->unacked_frames))
		pop_unacked_frame(subflow);
	free(subflow);
}

void subflow_set_remove(struct subflow_set *set, size_t index)
{
	connection_drop(set->subflows[index]->connection);
	free_subflow(set->subflows[index]);
	set->subflows[index] = set->subflows[--set->count];
}

void subflow_set_destroy(struct subflow_set *set)
{
	if (!set)
		return;
	while (set->count > 1)
		subflow_set_remove(set, 1);
	free_subflow(set->subflows[0]);
	frame_reorder_clear(&set->reorder);
	budget_charge(set->budget, &set->charged_bytes, 0);
	free(set);
}

/* Sending. */

static bool is_selectable(const struct subflow_set *set, const struct subflow *subflow)
{
	return subflow->connection->error == CONNECTION_OK && subflow->stalled_since_ns == NEVER &&
	       subflow->backoff_end_ns <= task_get_time(set->task);
}

static double get_flight_limit(const struct subflow_set *set, const struct subflow *subflow)
{
	uint64_t rtt_ns = bdp_estimator_get_rtt_ns(set->link_bdp);
	uint64_t duration_ns = rtt_ns * (set->is_interactive ? 1 : RTTS_IN_FLIGHT) + QUEUE_DELAY_NS;

	return MAX(subflow->rate * (double)duration_ns, (double)MIN_FLIGHT_LIMIT_BYTES);
}

/*
 * The limits are proportional to the delivery rates, so subflows with equal loads have equal
 * delays. A load of 1 or more means that the subflow takes no more bulk data.
 */
static double compute_load(const struct subflow_set *set, const struct subflow *subflow)
{
	return (double)(subflow->bytes_in_flight + NOMINAL_FRAME_BYTES) /
		       get_flight_limit(set, subflow) +
	       (subflow->connection->output.size >= OUTPUT_BATCH_BYTES);
}

struct subflow *subflow_set_select(const struct subflow_set *set)
{
	struct subflow *best = nullptr;
	double best_load = 0;

	for (size_t i = 0; i < set->count && !set->is_closing; i++) {
		struct subflow *subflow = set->subflows[i];

		if (!is_selectable(set, subflow))
			continue;
		double load = compute_load(set, subflow);

		if (!best || load < best_load) {
			best = subflow;
			best_load = load;
		}
	}
	return best ? best : set->subflows[0];
}

size_t subflow_set_get_bulk_quota(const struct subflow_set *set)
{
	const struct subflow *subflow = subflow_set_select(set);

	if (compute_load(set, subflow) >= 1)
		return 0;
	double bytes = get_flight_limit(set, subflow) /
		       (set->is_interactive ? FRAMES_IN_FLIGHT_INTERACTIVE : FRAMES_IN_FLIGHT);

	return (size_t)CLAMP(bytes, NOMINAL_FRAME_BYTES, FRAME_MAX_DATA_SIZE);
}

struct subflow *subflow_set_send_frame(struct subflow_set *set, struct frame_header header,
				       const struct writer *fields, const struct slice *body)
{
	struct subflow *subflow = subflow_set_select(set);
	struct sent_frame *sent = NEW(struct sent_frame);

	sent->sent_ns = subflow->last_send_ns = task_get_time(set->task);
	sent->size = FRAME_HEADER_SIZE + header.length;
	STAILQ_INSERT_TAIL(&subflow->unacked_frames, sent, entry);
	subflow->sent_count++;
	set->traffic_bytes += sent->size;
	sent->bytes_in_flight = subflow->bytes_in_flight += sent->size;
	connection_send_frame(subflow->connection, header, fields, body);
	if (subflow->sent_count - subflow->acked_count > SUBFLOW_MAX_UNACKED_FRAMES)
		connection_set_error(subflow->connection, CONNECTION_LOST,
				     "peer does not acknowledge the frames of this connection");
	return subflow;
}

static void send_ack(struct subflow_set *set, struct subflow *subflow, uint64_t link_received_count,
		     const struct writer *fields)
{
	struct frame_header header = { .type = FRAME_ACK,
				       .sequence = subflow->sent_count,
				       .pipe_number = subflow->received_count,
				       .offset = link_received_count };

	connection_send_frame(subflow->connection, header, fields, nullptr);
	subflow->last_send_ns = task_get_time(set->task);
	subflow->is_ack_pending = false;
}

void subflow_set_send_ack(struct subflow_set *set, uint64_t link_received_count,
			  const struct writer *fields)
{
	send_ack(set, set->subflows[0], link_received_count, fields);
}

void subflow_set_flush_acks(struct subflow_set *set, uint64_t link_received_count,
			    uint64_t heartbeat_ns)
{
	for (size_t i = 0; i < set->count; i++) {
		struct subflow *subflow = set->subflows[i];
		size_t output_bytes = subflow->connection->output.size;

		if ((subflow->is_ack_pending && output_bytes < MAX_OUTPUT_BYTES_FOR_ACK) ||
		    (output_bytes == 0 &&
		     task_poll_deadline(set->task,
					compute_deadline(subflow->last_send_ns, heartbeat_ns))))
			send_ack(set, subflow, link_received_count, nullptr);
	}
}

/* Stalls. */

/* Returns when the oldest unacknowledged frame was sent, or NEVER. */
static uint64_t get_oldest_send_ns(const struct subflow *subflow)
{
	const struct sent_frame *oldest = STAILQ_FIRST(&subflow->unacked_frames);

	return oldest ? oldest->sent_ns : NEVER;
}

/* If no subflow makes progress, the path or the peer has stalled, and retransmission is useless. */
static bool has_progressing_subflow(const struct subflow_set *set)
{
	for (size_t i = 0; i < set->count; i++)
		if (is_selectable(set, set->subflows[i]) &&
		    compute_deadline(get_oldest_send_ns(set->subflows[i]),
				     set->smoothed_rtt_ns + STALL_ALLOWANCE_NS / 2) >
			    task_get_time(set->task))
			return true;
	return false;
}

struct subflow *subflow_set_poll_stalled(struct subflow_set *set)
{
	uint64_t timeout_ns = 2 * set->smoothed_rtt_ns + STALL_ALLOWANCE_NS;

	if (set->count == 1 || set->smoothed_rtt_ns == 0 || set->is_closing)
		return nullptr;
	for (size_t i = 0; i < set->count; i++) {
		struct subflow *subflow = set->subflows[i];

		/* The end of a backoff may unblock bulk data. */
		if (subflow->backoff_end_ns > task_get_time(set->task))
			task_wake_at(set->task, subflow->backoff_end_ns);
		if (subflow->stalled_since_ns == NEVER &&
		    task_poll_deadline(set->task,
				       compute_deadline(get_oldest_send_ns(subflow), timeout_ns)) &&
		    has_progressing_subflow(set)) {
			subflow->stalled_since_ns = task_get_time(set->task);
			return subflow;
		}
	}
	return nullptr;
}

/* Receiving. */

/*
 * What was in flight with `frame` took `rtt_ns` to deliver. The average spans about one flight, so
 * that it follows the queue within a round trip, and small frames after a pause hardly lower it.
 */
static void sample_rate(const struct subflow_set *set, struct subflow *subflow,
			const struct sent_frame *frame, uint64_t rtt_ns)
{
	uint64_t min_rtt_ns = bdp_estimator_get_rtt_ns(set->link_bdp);
	double gain = rtt_ns < min_rtt_ns + QUEUE_DELAY_NS / 2 ? PROBE_GAIN : 1;
	double flight_bytes = (double)frame->bytes_in_flight;
	double weight = frame->size / MAX(flight_bytes, subflow->rate * (double)min_rtt_ns);

	subflow->rate += weight * (gain * flight_bytes / (double)rtt_ns - subflow->rate);
}

static void record_acked_frame(struct subflow_set *set, struct subflow *subflow)
{
	struct sent_frame frame = pop_unacked_frame(subflow);
	uint64_t now_ns = task_get_time(set->task), rtt_ns = MAX(now_ns - frame.sent_ns, 1);

	subflow->bytes_in_flight -= frame.size;
	sample_rate(set, subflow, &frame, rtt_ns);
	if (subflow->stalled_since_ns == NEVER) {
		uint64_t previous_ns = set->smoothed_rtt_ns ? set->smoothed_rtt_ns : rtt_ns;

		set->smoothed_rtt_ns = (previous_ns * (RTT_SMOOTHING_DIVISOR - 1) + rtt_ns) /
				       RTT_SMOOTHING_DIVISOR;
	} else if (STAILQ_EMPTY(&subflow->unacked_frames)) {
		subflow->backoff_end_ns =
			now_ns +
			MIN(BACKOFF_FACTOR * (now_ns - subflow->stalled_since_ns), MAX_BACKOFF_NS);
		subflow->stalled_since_ns = NEVER;
	}
}

/* Applies the counts of `subflow` in an ACK, and rewrites `header` as for a single connection. */
static void handle_ack(struct subflow_set *set, struct subflow *subflow,
		       struct frame_header *header)
{
	uint32_t acked_count = header->pipe_number;

	if (header->sequence != subflow->received_count)
		connection_set_error(subflow->connection, CONNECTION_LOST,
				     "stream is damaged: frames lost");
	else if (acked_count - subflow->acked_count > subflow->sent_count - subflow->acked_count)
		connection_set_error(subflow->connection, CONNECTION_REJECTED,
				     "peer sent an invalid ACK frame");
	else
		while (subflow->acked_count != acked_count)
			record_acked_frame(set, subflow);
	header->offset = set->max_link_ack = MAX(header->offset, set->max_link_ack);
}

/*
 * Early DATA is also charged as credit, so a correct peer can bring the budget to twice its limit,
 * and no further.
 */
static void store_early_frame(struct subflow_set *set, const struct frame *frame)
{
	const struct budget *budget = set->budget;

	frame_reorder_insert(&set->reorder, frame);
	budget_charge(set->budget, &set->charged_bytes, set->reorder.size_bytes);
	if (set->charged_bytes > REORDER_ALLOWANCE_BYTES &&
	    (budget->used_bytes - REORDER_ALLOWANCE_BYTES) / 2 > budget->max_bytes)
		connection_set_error(set->subflows[0]->connection, CONNECTION_LOST,
				     "frames that arrived out of order exceed --memory");
}

/* Returns whether `frame` is to be passed on now. */
static bool handle_frame(struct subflow_set *set, struct subflow *subflow,
			 uint32_t expected_sequence, struct frame *frame)
{
	struct frame_header *header = &frame->header;
	uint32_t distance = header->sequence - expected_sequence;

	if (!frame_is_sequenced(header->type)) {
		if (header->type == FRAME_ACK)
			handle_ack(set, subflow, header);
		header->sequence = expected_sequence;
		return subflow->connection->error == CONNECTION_OK;
	}
	subflow->received_count++;
	subflow->is_ack_pending = true;
	set->traffic_bytes += FRAME_HEADER_SIZE + header->length;
	/* A negative distance is a duplicate, from a retransmission. */
	if (distance > 0 && distance <= INT32_MAX)
		store_early_frame(set, frame);
	return distance == 0;
}

/* Returns false once `subflow` has no further input for now. */
static bool read_frame(struct subflow_set *set, struct subflow *subflow, uint32_t expected_sequence,
		       struct frame *frame)
{
	struct connection *connection = subflow->connection;

	while (connection->error == CONNECTION_OK &&
	       set->subflows[0]->connection->error == CONNECTION_OK) {
		enum scan_result result = connection_next_frame(connection, frame);

		if (result == SCAN_INCOMPLETE)
			break;
		if (result == SCAN_CORRUPT)
			connection_set_error(connection, CONNECTION_LOST,
					     "stream is damaged: wrong checksum");
		if (result == SCAN_FRAME && connection->error == CONNECTION_OK &&
		    handle_frame(set, subflow, expected_sequence, frame))
			return true;
		slice_release(&frame->payload);
	}
	return false;
}

enum scan_result subflow_set_next_frame(struct subflow_set *set, uint32_t expected_sequence,
					struct frame *frame)
{
	const struct frame_header *first_early = frame_reorder_peek(&set->reorder);

	if (first_early && first_early->sequence == expected_sequence) {
		*frame = frame_reorder_pop(&set->reorder);
		budget_charge(set->budget, &set->charged_bytes, set->reorder.size_bytes);
		return SCAN_FRAME;
	}
	for (size_t i = 0; i < set->count; i++, set->read_index++)
		if (read_frame(set, set->subflows[set->read_index % set->count], expected_sequence,
			       frame))
			return SCAN_FRAME;
	return SCAN_INCOMPLETE;
}
