/* The TCP connections of a capture. Any may be a link, so each is reassembled and scanned. */
#pragma once

#include "base/lru_map.h"
#include "dump/link_tracker.h"
#include "dump/packet.h"

constexpr size_t MAX_TCP_CONNECTIONS = 1 << 13;
constexpr uint64_t MAX_OUT_OF_ORDER_BYTES = 24 << 20;
constexpr uint64_t MAX_PARTIAL_FRAME_BYTES = 24 << 20;

/* At MAX_TCP_CONNECTIONS, or if `frame_budget` is exhausted, the least recently used is evicted. */
struct tcp_table {
	struct link_tracker *link_tracker;
	struct lru_map connections;
	struct budget out_of_order_budget;
	struct budget frame_budget; /* for incomplete frames */
};

void tcp_table_init(struct tcp_table *table, struct link_tracker *link_tracker);

/* Adds `segment` to its connection, which it creates if necessary, and dissects the new bytes. */
void tcp_table_handle_segment(struct tcp_table *table, const struct transport_segment *segment);

/* Dissects the out-of-order data of every connection, and evicts it. */
void tcp_table_clear(struct tcp_table *table);
