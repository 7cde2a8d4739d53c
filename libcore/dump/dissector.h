/* The top of the dissector: passes packets, or a saved stream, through every protocol layer. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "dump/conversation.h"
#include "dump/group_tracker.h"
#include "dump/ip_reassembly.h"
#include "dump/tcp_table.h"

struct dissector {
	struct analysis analysis;
	struct ip_reassembly ip_reassembly;
	struct tcp_table tcp_table;
	struct conversation raw_conversation;
	struct link_tracker link_tracker;
	struct group_tracker group_tracker;
};

/* The objects that `config` points to must outlive `dissector`. */
void dissector_init(struct dissector *dissector, const struct dissector_config *config);

/* An input is either packets or raw bytes. Neither call keeps a reference to the data. */
void dissector_handle_packet(struct dissector *dissector, enum link_layer layer, uint64_t time_ns,
			     struct captured_bytes bytes);
void dissector_handle_raw_bytes(struct dissector *dissector, const uint8_t *data, size_t size);

/*
 * Flushes buffered data and completes the totals. `end_ns` is the end of the capture if that is
 * known to be after the last packet, and otherwise 0.
 */
void dissector_end_capture(struct dissector *dissector, uint64_t end_ns);

/* The remaining functions require dissector_end_capture(). */

/* Fails unless the raw bytes were a complete, undamaged and authentic saved stream. */
[[nodiscard]] struct error *dissector_check_raw_stream(const struct dissector *dissector);

/* Logs a notice, prefixed with `capture_name`, for each kind of data that could not be decoded. */
void dissector_log_warnings(const struct dissector *dissector, struct log *log,
			    const char *capture_name);

void dissector_clear(struct dissector *dissector);
