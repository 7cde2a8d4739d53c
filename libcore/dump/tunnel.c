#include "dump/tunnel.h"

#include <linux/if_ether.h>

/* RFC 2784 and RFC 2890. */
constexpr uint16_t GRE_HAS_CHECKSUM = 0x8000;
constexpr uint16_t GRE_HAS_ROUTING = 0x4000;
constexpr uint16_t GRE_HAS_KEY = 0x2000;
constexpr uint16_t GRE_HAS_SEQUENCE = 0x1000;
constexpr uint16_t GRE_VERSION_MASK = 0x0007;

constexpr size_t ERSPAN_2_HEADER_SIZE = 8;
constexpr size_t ERSPAN_3_HEADER_SIZE = 12;
constexpr uint8_t ERSPAN_3_HAS_SUBHEADER = 0x01;
constexpr size_t ERSPAN_3_SUBHEADER_SIZE = 8;

/* RFC 8926. */
constexpr uint8_t GENEVE_VERSION_MASK = 0xc0;
constexpr uint8_t GENEVE_OPTION_WORDS_MASK = 0x3f;

/* RFC 7348, and the Generic Protocol Extension. */
constexpr uint8_t VXLAN_HAS_VNI = 0x08;
constexpr uint8_t VXLAN_HAS_NEXT_PROTOCOL = 0x04;
enum vxlan_next_protocol : uint8_t { VXLAN_NEXT_IPV4 = 1, VXLAN_NEXT_IPV6, VXLAN_NEXT_ETHERNET };

/* Each read_*_header() returns the EtherType of the payload, or 0 if there is none. */
static uint16_t read_gre_header(struct reader *in)
{
	uint16_t flags = reader_read_u16(in), ether_type = reader_read_u16(in);
	size_t word_count = (size_t)__builtin_popcount(
		flags & (GRE_HAS_CHECKSUM | GRE_HAS_KEY | GRE_HAS_SEQUENCE));

	if (flags & (GRE_HAS_ROUTING | GRE_VERSION_MASK))
		return 0;
	reader_consume_bytes(in, word_count * sizeof(uint32_t));
	switch (ether_type) {
	case ETH_P_ERSPAN: /* type I has no sequence number and no header */
		reader_consume_bytes(in, flags & GRE_HAS_SEQUENCE ? ERSPAN_2_HEADER_SIZE : 0);
		return ETH_P_TEB;
	case ETH_P_ERSPAN2:
		reader_consume_bytes(in, ERSPAN_3_HEADER_SIZE - sizeof(uint8_t));
		if (reader_read_u8(in) & ERSPAN_3_HAS_SUBHEADER)
			reader_consume_bytes(in, ERSPAN_3_SUBHEADER_SIZE);
		return ETH_P_TEB;
	default:
		return ether_type;
	}
}

static uint16_t read_geneve_header(struct reader *in)
{
	uint8_t version_and_length = reader_read_u8(in);

	if (version_and_length & GENEVE_VERSION_MASK)
		return 0;
	reader_read_u8(in); /* flags */

	uint16_t ether_type = reader_read_u16(in);

	reader_read_u32(in); /* VNI */
	reader_consume_bytes(in,
			     (version_and_length & GENEVE_OPTION_WORDS_MASK) * sizeof(uint32_t));
	return ether_type;
}

static uint16_t read_vxlan_header(struct reader *in)
{
	uint8_t flags = reader_read_u8(in);

	if (!(flags & VXLAN_HAS_VNI))
		return 0;
	reader_read_u16(in); /* reserved, or part of a group policy */

	uint8_t next_protocol = reader_read_u8(in);

	reader_read_u32(in); /* VNI */
	if (!(flags & VXLAN_HAS_NEXT_PROTOCOL) || next_protocol == VXLAN_NEXT_ETHERNET)
		return ETH_P_TEB;
	return next_protocol == VXLAN_NEXT_IPV4 || next_protocol == VXLAN_NEXT_IPV6 ? ETH_P_IP : 0;
}

static enum packet_result decode_tunnel(uint16_t (*read_header)(struct reader *in),
					struct captured_bytes bytes, struct ip_packet *inner)
{
	struct reader in = reader_create(bytes.data, bytes.size);
	uint16_t ether_type = read_header(&in);

	/* The fast path for UDP traffic that is not a tunnel. */
	if (ether_type == 0 && reader_get_result(&in) == DECODE_OK)
		return PACKET_OTHER_PROTOCOL;

	enum link_payload payload = link_layer_skip_payload_header(&in, ether_type);

	return packet_decode_link_payload(&in, payload, bytes, inner);
}

enum packet_result tunnel_decode_ip(const struct ip_packet *outer, struct ip_packet *inner)
{
	switch (outer->protocol) {
	case IPPROTO_IPIP:
	case IPPROTO_IPV6:
		return packet_decode_ip(LAYER_RAW_IP, outer->payload, inner);
	case IPPROTO_GRE:
		return decode_tunnel(read_gre_header, outer->payload, inner);
	default:
		return PACKET_OTHER_PROTOCOL;
	}
}

bool tunnel_decode_udp(struct captured_bytes payload, struct ip_packet *inner)
{
	return decode_tunnel(read_geneve_header, payload, inner) == PACKET_OK ||
	       decode_tunnel(read_vxlan_header, payload, inner) == PACKET_OK;
}
