#include "dump/packet.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "transport/pcap_writer.h"

constexpr size_t IPV4_ADDRESS_SIZE = 4;
constexpr size_t IPV4_HEADER_SIZE = 20;
constexpr size_t TCP_HEADER_SIZE = 20;
constexpr size_t UDP_HEADER_SIZE = 8;
constexpr uint32_t FRAGMENT_UNIT = 8;
constexpr size_t MIN_EXTENSION_SIZE = 8;
constexpr size_t EXTENSION_UNIT = 8;
constexpr size_t AUTHENTICATION_UNIT = 4;
constexpr uint16_t IPV6_OFFSET_MASK = 0xfff8;
constexpr uint16_t IPV6_MORE_FRAGMENTS = 1;

size_t captured_bytes_get_length(const struct captured_bytes *bytes)
{
	return bytes->size + bytes->missing_size;
}

struct captured_bytes captured_bytes_skip_prefix(struct captured_bytes bytes, size_t offset)
{
	size_t captured_size = MIN(offset, bytes.size);

	return (struct captured_bytes){ captured_size ? bytes.data + captured_size : bytes.data,
					bytes.size - captured_size,
					bytes.missing_size - (offset - captured_size) };
}

struct captured_bytes captured_bytes_get_prefix(struct captured_bytes bytes, size_t length)
{
	size_t captured_size = MIN(length, bytes.size);

	return (struct captured_bytes){ bytes.data, captured_size,
					MIN(length - captured_size, bytes.missing_size) };
}

/* Checks the header that `in` has read from the start of `*bytes`, and skips it in `*bytes`. */
static enum packet_result consume_header(const struct reader *in, struct captured_bytes *bytes)
{
	if (reader_get_result(in) == DECODE_INCOMPLETE && bytes->missing_size > 0)
		return PACKET_TRUNCATED;
	if (reader_get_result(in) != DECODE_OK)
		return PACKET_INVALID;
	*bytes = captured_bytes_skip_prefix(*bytes, bytes->size - in->remaining_bytes);
	return PACKET_OK;
}

/* Trims `payload` to a header's length field. Segmentation offload leaves that 0, for "all". */
static enum packet_result trim_payload(struct captured_bytes *payload, size_t declared_length,
				       size_t header_size)
{
	if (declared_length == 0)
		return PACKET_OK;
	if (declared_length < header_size ||
	    declared_length - header_size > captured_bytes_get_length(payload))
		return PACKET_INVALID;
	*payload = captured_bytes_get_prefix(*payload, declared_length - header_size);
	return PACKET_OK;
}

static void read_addresses(struct reader *in, struct ip_packet *packet, uint16_t version)
{
	size_t size = version == 4 ? IPV4_ADDRESS_SIZE : IP_ADDRESS_SIZE;

	packet->source.version = packet->destination.version = version;
	reader_read_bytes(in, packet->source.address, size);
	reader_read_bytes(in, packet->destination.address, size);
}

static enum packet_result decode_ipv4(struct ip_packet *packet)
{
	struct reader in = reader_create(packet->payload.data, packet->payload.size);
	size_t header_size = (reader_read_u8(&in) & 0xfU) * sizeof(uint32_t);

	reader_read_u8(&in); /* type of service */
	uint16_t length = reader_read_u16(&in);

	packet->id = reader_read_u16(&in);
	uint16_t fragment = reader_read_u16(&in);

	reader_read_u8(&in); /* time to live */
	packet->protocol = reader_read_u8(&in);
	reader_read_u16(&in); /* checksum */
	read_addresses(&in, packet, 4);
	reader_require(&in, header_size >= IPV4_HEADER_SIZE);
	reader_consume_bytes(&in, header_size - IPV4_HEADER_SIZE);
	packet->has_more_fragments = fragment & IP_MF;
	packet->fragment_offset = (fragment & IP_OFFMASK) * FRAGMENT_UNIT;
	packet->is_fragment = packet->has_more_fragments || packet->fragment_offset > 0;

	enum packet_result result = consume_header(&in, &packet->payload);

	return result == PACKET_OK ? trim_payload(&packet->payload, length, header_size) : result;
}

static void read_fragment_header(struct reader *in, struct ip_packet *packet)
{
	uint16_t fragment = reader_read_u16(in);

	packet->id = reader_read_u32(in);
	packet->has_more_fragments = fragment & IPV6_MORE_FRAGMENTS;
	packet->fragment_offset = fragment & IPV6_OFFSET_MASK;
	packet->is_fragment = packet->has_more_fragments || packet->fragment_offset > 0;
}

static bool is_extension_header(uint8_t protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_AH ||
	       protocol == IPPROTO_FRAGMENT;
}

/* Stops after a fragment header, since what follows may be in another packet. */
static enum packet_result decode_extension_headers(struct ip_packet *packet)
{
	struct reader in = reader_create(packet->payload.data, packet->payload.size);

	while (is_extension_header(packet->protocol) && !packet->is_fragment &&
	       reader_get_result(&in) == DECODE_OK) {
		uint8_t header_type = packet->protocol;
		size_t unit_size = header_type == IPPROTO_AH ? AUTHENTICATION_UNIT : EXTENSION_UNIT;

		packet->protocol = reader_read_u8(&in);
		size_t size = MIN_EXTENSION_SIZE + reader_read_u8(&in) * unit_size;

		if (header_type == IPPROTO_FRAGMENT)
			read_fragment_header(&in, packet);
		else
			reader_consume_bytes(&in, size - 2 * sizeof(uint8_t));
	}
	return consume_header(&in, &packet->payload);
}

static enum packet_result decode_ipv6(struct ip_packet *packet)
{
	struct reader in = reader_create(packet->payload.data, packet->payload.size);

	reader_read_u32(&in); /* version, class and flow */
	uint16_t length = reader_read_u16(&in);

	packet->protocol = reader_read_u8(&in);
	reader_read_u8(&in); /* hop limit */
	read_addresses(&in, packet, 6);

	enum packet_result result = consume_header(&in, &packet->payload);

	if (result == PACKET_OK)
		result = trim_payload(&packet->payload, length, 0);
	return result == PACKET_OK ? decode_extension_headers(packet) : result;
}

enum packet_result packet_decode_link_payload(const struct reader *in, enum link_payload payload,
					      struct captured_bytes bytes, struct ip_packet *packet)
{
	enum packet_result result = consume_header(in, &bytes);

	if (result != PACKET_OK)
		return result;
	if (payload != LINK_PAYLOAD_IP)
		return payload == LINK_PAYLOAD_OTHER ? PACKET_OTHER_PROTOCOL : PACKET_UNDECODABLE;

	struct reader version_reader = *in;

	*packet = (struct ip_packet){ .payload = bytes };
	switch (reader_read_u8(&version_reader) >> 4) {
	case 4:
		return decode_ipv4(packet);
	case 6:
		return decode_ipv6(packet);
	default:
		return bytes.size == 0 && bytes.missing_size > 0 ? PACKET_TRUNCATED
								 : PACKET_OTHER_PROTOCOL;
	}
}

enum packet_result packet_decode_ip(enum link_layer layer, struct captured_bytes bytes,
				    struct ip_packet *packet)
{
	struct reader in = reader_create(bytes.data, bytes.size);
	enum link_payload payload = link_layer_skip_header(&in, layer);

	return packet_decode_link_payload(&in, payload, bytes, packet);
}

/* Options are skipped unread, so it does not matter if the snap length truncates them. */
static enum packet_result decode_tcp(struct reader *in, struct transport_segment *segment)
{
	segment->sequence = reader_read_u32(in);
	segment->ack_number = reader_read_u32(in);
	size_t header_size = (reader_read_u8(in) >> 4U) * sizeof(uint32_t);

	segment->flags = reader_read_u8(in);
	segment->window = reader_read_u16(in);
	reader_read_u32(in); /* checksum and urgent pointer */
	reader_require(in, header_size >= TCP_HEADER_SIZE &&
				   header_size <= captured_bytes_get_length(&segment->payload));

	enum packet_result result = consume_header(in, &segment->payload);

	if (result == PACKET_OK)
		segment->payload =
			captured_bytes_skip_prefix(segment->payload, header_size - TCP_HEADER_SIZE);
	return result;
}

static enum packet_result decode_udp(struct reader *in, struct transport_segment *segment)
{
	uint16_t length = reader_read_u16(in);

	reader_read_u16(in); /* checksum */

	enum packet_result result = consume_header(in, &segment->payload);

	return result == PACKET_OK ? trim_payload(&segment->payload, length, UDP_HEADER_SIZE)
				   : result;
}

enum packet_result packet_decode_segment(struct ip_packet *packet,
					 struct transport_segment *segment)
{
	/* A reassembled IPv6 payload may start with further extension headers. */
	enum packet_result result = decode_extension_headers(packet);

	if (result != PACKET_OK)
		return result;
	if (packet->is_fragment)
		return PACKET_INVALID;
	if (packet->protocol != IPPROTO_TCP && packet->protocol != IPPROTO_UDP)
		return PACKET_OTHER_PROTOCOL;

	struct reader in = reader_create(packet->payload.data, packet->payload.size);

	*segment = (struct transport_segment){
		.source = packet->source,
		.destination = packet->destination,
		.payload = packet->payload,
	};
	segment->source.port = reader_read_u16(&in);
	segment->destination.port = reader_read_u16(&in);
	return packet->protocol == IPPROTO_TCP ? decode_tcp(&in, segment)
					       : decode_udp(&in, segment);
}

int ip_endpoint_compare(const struct ip_endpoint *a, const struct ip_endpoint *b)
{
	return memcmp(a, b, sizeof(*a));
}

/* ff00::/8 and 224.0.0.0/4. */
bool ip_endpoint_is_multicast(const struct ip_endpoint *endpoint)
{
	return endpoint->version == 6 ? endpoint->address[0] == 0xff
				      : endpoint->address[0] >> 4 == 0xe;
}

struct ip_endpoint_text ip_endpoint_format(const struct ip_endpoint *endpoint)
{
	struct reader in = reader_create(endpoint->address, IPV4_ADDRESS_SIZE);
	uint32_t ipv4_address = reader_read_u32(&in);
	bool is_ipv6 = endpoint->version == 6;
	char host[INET6_ADDRSTRLEN];
	struct ip_endpoint_text out;

	if (!is_ipv6 && (ipv4_address == TRACE_LOCAL_IP || ipv4_address == TRACE_PEER_IP))
		strlcpy(host, ipv4_address == TRACE_LOCAL_IP ? "self" : "peer", sizeof(host));
	else
		inet_ntop(is_ipv6 ? AF_INET6 : AF_INET, endpoint->address, host, sizeof(host));
	snprintf(out.text, sizeof(out.text), is_ipv6 ? "[%s]:%u" : "%s:%u", host, endpoint->port);
	return out;
}
