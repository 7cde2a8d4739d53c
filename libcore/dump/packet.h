/* Decodes and formats IPv4, IPv6, TCP and UDP headers. */
#pragma once

#include <netinet/in.h>

#include "dump/link_layer.h"

constexpr size_t IP_ADDRESS_SIZE = 16;

/* Has no padding, so that memcmp() can compare it. An IPv4 address is padded with zeroes. */
struct ip_endpoint {
	uint8_t address[IP_ADDRESS_SIZE];
	uint16_t version;
	uint16_t port;
};

struct ip_endpoint_text {
	char text[sizeof("[]:65535") + INET6_ADDRSTRLEN];
};

/* `size` captured bytes, followed by `missing_size` bytes that were sent but not captured. */
struct captured_bytes {
	const uint8_t *data;
	size_t size;
	size_t missing_size;
};

struct ip_packet {
	struct ip_endpoint source, destination; /* with no ports */
	uint8_t protocol;
	bool is_fragment;
	bool has_more_fragments;
	uint32_t id;
	uint32_t fragment_offset;
	struct captured_bytes payload;
};

/* A TCP segment or a UDP datagram. */
struct transport_segment {
	struct ip_endpoint source, destination;
	uint32_t sequence;
	uint32_t ack_number;
	uint16_t window;
	uint8_t flags; /* TH_SYN and so on */
	struct captured_bytes payload;
};

enum packet_result {
	PACKET_OK,
	PACKET_OTHER_PROTOCOL, /* a protocol that cannot carry vpipe traffic */
	PACKET_TRUNCATED,      /* the captured bytes end inside a header */
	PACKET_INVALID,
	PACKET_UNDECODABLE, /* encrypted, of an unsupported link type, or in too many tunnels */
};

/*
 * Decodes the link-layer and IP headers of `bytes`; `packet->payload` points into them. Checksums
 * are ignored, because checksum offload leaves them wrong in a capture.
 */
[[nodiscard]] enum packet_result
packet_decode_ip(enum link_layer layer, struct captured_bytes bytes, struct ip_packet *packet);

/* The same, for a link-layer header that `in` has already skipped at the start of `bytes`. */
[[nodiscard]] enum packet_result packet_decode_link_payload(const struct reader *in,
							    enum link_payload payload,
							    struct captured_bytes bytes,
							    struct ip_packet *packet);

/*
 * `packet` must not be a fragment. Skips its extension headers, and returns PACKET_OTHER_PROTOCOL
 * unless its protocol is then IPPROTO_TCP or IPPROTO_UDP.
 */
[[nodiscard]] enum packet_result packet_decode_segment(struct ip_packet *packet,
						       struct transport_segment *segment);

/* Returns the original length: captured and missing bytes together. */
size_t captured_bytes_get_length(const struct captured_bytes *bytes);

/* Returns `bytes` from `offset` on. `offset` must not exceed their length. */
struct captured_bytes captured_bytes_skip_prefix(struct captured_bytes bytes, size_t offset);

/* Returns at most the first `length` of `bytes`. */
struct captured_bytes captured_bytes_get_prefix(struct captured_bytes bytes, size_t length);

int ip_endpoint_compare(const struct ip_endpoint *a, const struct ip_endpoint *b);
bool ip_endpoint_is_multicast(const struct ip_endpoint *endpoint);

/* Returns "10.0.0.1:7000" or "[::1]:7000"; for the ends of a traced link, "self:N" or "peer:N". */
struct ip_endpoint_text ip_endpoint_format(const struct ip_endpoint *endpoint);
