/* A pcap-filter(7) expression, compiled once for each link type that a capture has. */
#pragma once

#include <pcap/pcap.h>
#include <sys/queue.h>

#include "base/error.h"
#include "dump/packet.h"

struct link_type {
	int dlt;
	bool is_big_endian; /* of the capturing host: BSD loopback headers use its byte order */
};

/* Set `expression`, and zero the rest. */
struct packet_filter {
	const char *expression; /* not owned; nullptr matches every packet */
	bool is_attached;
	SLIST_HEAD(, compiled_filter) programs; /* only for supported link types, so it is short */
};

void packet_filter_clear(struct packet_filter *filter);

/* Fails if the expression is invalid for `type`. */
[[nodiscard]] struct error *packet_filter_compile(struct packet_filter *filter,
						  struct link_type type);

/*
 * Filters the live capture `pcap` in the kernel where possible; packet_filter_match() then accepts
 * every packet. Fails if the expression is invalid.
 */
[[nodiscard]] struct error *packet_filter_attach(struct packet_filter *filter, pcap_t *pcap);

/*
 * Returns true if `bytes` match, or if `type` is unsupported. If the expression is invalid for
 * `type`, returns false and sets `*error`.
 */
[[nodiscard]] bool packet_filter_match(struct packet_filter *filter, struct link_type type,
				       struct captured_bytes bytes, struct error **error);
