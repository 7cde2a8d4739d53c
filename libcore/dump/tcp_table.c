#include "dump/tcp_table.h"

#include <netinet/tcp.h>

#include "base/memory.h"
#include "dump/conversation.h"
#include "dump/tcp_reassembly.h"

struct tcp_direction {
	struct tcp_reassembly reassembly;
	struct tcp_stream *stream;
	uint64_t reported_retransmits; /* already added to the tracked link */
	uint64_t reported_acked_offset;
	bool has_acks; /* false for a trace, which has no acknowledgements */
	bool has_zero_window;
	bool has_fin;
	uint32_t fin_sequence;
};

struct tcp_connection {
	struct lru_entry entry;
	struct ip_endpoint endpoints[2]; /* the key, in ascending order */
	struct tcp_direction directions[2];
	struct conversation conversation;
	uint64_t charged_bytes;
	bool is_closed;
};

static void deliver_bytes(struct tcp_reassembly *reassembly, struct captured_bytes bytes)
{
	tcp_stream_add_bytes(CONTAINER_OF(reassembly, struct tcp_direction, reassembly)->stream,
			     bytes);
}

static void destroy_connection(void *item)
{
	struct tcp_connection *connection = item;
	struct tcp_table *table =
		CONTAINER_OF(connection->entry.map, struct tcp_table, connections);
	struct analysis_counts *counts = &table->link_tracker->analysis->counts;

	for (size_t i = 0; i < 2; i++) {
		struct tcp_reassembly *reassembly = &connection->directions[i].reassembly;

		tcp_reassembly_flush_segments(reassembly);
		counts->tcp_holes += reassembly->hole_count;
		counts->tcp_retransmits += reassembly->retransmit_count;
	}
	conversation_clear(&connection->conversation);
	budget_charge(&table->frame_budget, &connection->charged_bytes, 0);
	free(connection);
}

void tcp_table_init(struct tcp_table *table, struct link_tracker *link_tracker)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct tcp_connection, endpoints),
						  .destroy_item = destroy_connection };

	*table = (struct tcp_table){ .link_tracker = link_tracker,
				     .out_of_order_budget.max_bytes = MAX_OUT_OF_ORDER_BYTES,
				     .frame_budget.max_bytes = MAX_PARTIAL_FRAME_BYTES };
	lru_map_init(&table->connections, &type);
}

void tcp_table_clear(struct tcp_table *table)
{
	lru_map_clear(&table->connections);
}

static struct tcp_connection *create_connection(struct tcp_table *table,
						const struct ip_endpoint *endpoints)
{
	struct tcp_connection *connection = NEW(struct tcp_connection);

	conversation_init(&connection->conversation, table->link_tracker, endpoints);
	for (size_t i = 0; i < 2; i++) {
		connection->endpoints[i] = endpoints[i];
		connection->directions[i] = (struct tcp_direction){
			.reassembly = { .deliver_bytes = deliver_bytes,
					.budget = &table->out_of_order_budget },
			.stream = &connection->conversation.streams[i],
		};
	}
	lru_map_insert(&table->connections, &connection->entry);
	table->link_tracker->analysis->counts.tcp_connections++;
	return connection;
}

/* Whether `segment` is the SYN of a new connection that reuses the same endpoints. */
static bool is_new_connection(const struct tcp_direction *direction,
			      const struct transport_segment *segment)
{
	const struct tcp_reassembly *reassembly = &direction->reassembly;

	return (segment->flags & (TH_SYN | TH_ACK)) == TH_SYN && reassembly->has_first_sequence &&
	       reassembly->first_sequence != segment->sequence + 1;
}

static struct tcp_connection *
ensure_connection(struct tcp_table *table, const struct transport_segment *segment, size_t index)
{
	struct ip_endpoint endpoints[2];

	endpoints[index] = segment->source;
	endpoints[!index] = segment->destination;

	struct tcp_connection *connection = lru_map_find(&table->connections, endpoints);

	if (connection && !is_new_connection(&connection->directions[index], segment)) {
		lru_map_touch(&connection->entry);
		return connection;
	}
	if (connection) {
		conversation_handle_close(&connection->conversation);
		lru_map_evict(&connection->entry);
	}
	return create_connection(table, endpoints);
}

static void handle_data(struct tcp_direction *direction, const struct transport_segment *segment)
{
	struct tcp_reassembly *reassembly = &direction->reassembly;
	uint32_t sequence = segment->sequence + !!(segment->flags & TH_SYN);
	size_t length = captured_bytes_get_length(&segment->payload);

	if (segment->flags & TH_SYN) {
		reassembly->retransmit_count += reassembly->has_first_sequence;
		tcp_reassembly_set_first_sequence(reassembly, sequence);
	}
	/* An empty keep-alive is one byte behind, and must not set the first sequence number. */
	if (length > 0)
		tcp_reassembly_add_segment(reassembly, sequence, segment->payload);
	if (segment->flags & TH_FIN) {
		tcp_reassembly_set_first_sequence(reassembly, sequence);
		reassembly->retransmit_count += direction->has_fin && length == 0;
		direction->has_fin = true;
		direction->fin_sequence = sequence + (uint32_t)length;
	}
}

static bool has_reached_fin(const struct tcp_direction *direction)
{
	const struct tcp_reassembly *reassembly = &direction->reassembly;

	return direction->has_fin &&
	       direction->fin_sequence ==
		       reassembly->first_sequence + (uint32_t)reassembly->next_offset;
}

static void update_link_state(struct tcp_direction *direction, uint64_t now_ns)
{
	const struct tcp_reassembly *reassembly = &direction->reassembly;
	struct tcp_stream *stream = direction->stream;
	struct tcp_send_state *tcp = &stream->side->tcp;

	if (!tcp->has_unacked_data || reassembly->acked_offset > direction->reported_acked_offset)
		tcp->last_ack_ns = now_ns;
	tcp->has_zero_window = direction->has_zero_window;
	tcp->has_unacked_data =
		direction->has_acks && reassembly->acked_offset < reassembly->max_offset;
	tcp->is_inside_frame = tcp_stream_is_inside_frame(stream);
	direction->reported_acked_offset = reassembly->acked_offset;
	stream->side->retransmit_count +=
		reassembly->retransmit_count - direction->reported_retransmits;
	direction->reported_retransmits = reassembly->retransmit_count;
}

static void handle_segment(struct tcp_connection *connection,
			   const struct transport_segment *segment, size_t index, uint64_t now_ns)
{
	struct tcp_direction *forward = &connection->directions[index];
	struct tcp_direction *reverse = &connection->directions[!index];
	struct tracked_link *link = conversation_get_link(&connection->conversation);
	bool is_reset = segment->flags & TH_RST;

	if (link)
		tracked_link_advance_time(link);
	if ((segment->flags & TH_ACK) && !is_reset) {
		reverse->has_acks = true;
		reverse->has_zero_window = segment->window == 0;
		tcp_reassembly_handle_ack(&reverse->reassembly, segment->ack_number, now_ns);
	}
	if (!is_reset)
		handle_data(forward, segment);
	if (conversation_get_link(&connection->conversation)) {
		tracked_side_mark_seen(forward->stream->side);
		update_link_state(forward, now_ns);
		update_link_state(reverse, now_ns);
	}
	if (!connection->is_closed &&
	    (is_reset || (has_reached_fin(forward) && has_reached_fin(reverse)))) {
		connection->is_closed = true;
		conversation_handle_close(&connection->conversation);
	}
}

void tcp_table_handle_segment(struct tcp_table *table, const struct transport_segment *segment)
{
	size_t index = ip_endpoint_compare(&segment->source, &segment->destination) > 0;
	struct tcp_connection *connection = ensure_connection(table, segment, index);

	handle_segment(connection, segment, index, table->link_tracker->analysis->now_ns);
	budget_charge(&table->frame_budget, &connection->charged_bytes,
		      conversation_get_buffer_size(&connection->conversation));
	while (table->connections.count > MAX_TCP_CONNECTIONS ||
	       budget_get_available(&table->frame_budget) == 0)
		lru_map_evict(lru_map_get_oldest(&table->connections));
}
