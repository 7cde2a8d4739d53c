#include "dump/link_layer.h"

#include <linux/if_ether.h>
#include <linux/mpls.h>
#include <linux/ppp_defs.h>
#include <pcap/pcap.h>
/* nflog.h needs the types of pcap.h. */
#include <pcap/nflog.h>

#include "base/memory.h"

constexpr size_t SLL_TYPE_OFFSET = 14;
constexpr size_t SLL2_HEADER_SIZE = 20;
constexpr size_t PPPOE_HEADER_SIZE = 6;
constexpr size_t IPSEC_HEADER_SIZE = 12;
constexpr uint8_t CISCO_HDLC_UNICAST = 0x0f;
constexpr uint8_t CISCO_HDLC_BROADCAST = 0x8f;

/* The two bytes of an 802.11 frame control field, and the first of a QoS control field. */
constexpr uint8_t WLAN_TYPE_MASK = 0x4f; /* version, type, and the subtype's "no data" bit */
constexpr uint8_t WLAN_TYPE_DATA = 0x08;
constexpr uint8_t WLAN_SUBTYPE_QOS = 0x80;
constexpr uint8_t WLAN_FLAGS_FOUR_ADDRESSES = 0x03;
constexpr uint8_t WLAN_FLAG_PROTECTED = 0x40;
constexpr uint8_t WLAN_FLAG_HT_CONTROL = 0x80;
constexpr uint8_t WLAN_QOS_AGGREGATE = 0x80;
constexpr size_t WLAN_HEADER_SIZE = 24;
constexpr uint64_t LLC_SNAP_PREFIX = 0xaaaa03000000; /* RFC 1042 */
constexpr size_t LLC_SNAP_PREFIX_SIZE = 6;

enum link_layer link_layer_from_dlt(int dlt)
{
	switch (dlt) {
	case DLT_EN10MB:
		return LAYER_ETHERNET;
	case DLT_LINUX_SLL:
		return LAYER_LINUX_SLL;
	case DLT_LINUX_SLL2:
		return LAYER_LINUX_SLL2;
	case DLT_NULL:
	case DLT_LOOP:
		return LAYER_LOOPBACK;
	case DLT_RAW:
	case DLT_IPV4:
	case DLT_IPV6:
		return LAYER_RAW_IP;
	case DLT_PPP:
	case DLT_PPP_SERIAL:
	case DLT_PPP_PPPD:
		return LAYER_PPP;
	case DLT_PPP_WITH_DIR:
		return LAYER_PPP_WITH_DIRECTION;
	case DLT_PPP_ETHER:
		return LAYER_PPPOE;
	case DLT_C_HDLC:
		return LAYER_CISCO_HDLC;
	case DLT_NFLOG:
		return LAYER_NFLOG;
	case DLT_PFLOG:
		return LAYER_PFLOG;
	case DLT_ENC:
		return LAYER_IPSEC;
	case DLT_IEEE802_11:
		return LAYER_WLAN;
	case DLT_IEEE802_11_RADIO:
		return LAYER_RADIOTAP;
	default:
		return LAYER_UNSUPPORTED;
	}
}

static uint8_t peek_byte(const struct reader *in)
{
	struct reader copy = *in;

	return reader_read_u8(&copy);
}

/* A protocol number has one byte if that byte is odd (RFC 1661, section 6.5). */
static uint16_t read_ppp_protocol(struct reader *in)
{
	uint16_t protocol = peek_byte(in) & 1 ? reader_read_u8(in) : reader_read_u16(in);

	switch (protocol) {
	case PPP_IP:
		return ETH_P_IP;
	case PPP_IPV6:
		return ETH_P_IPV6;
	case PPP_MPLS_UC:
		return ETH_P_MPLS_UC;
	default:
		return 0;
	}
}

/* Each read_*_header() returns the EtherType of the payload, or 0 if there is none. */
static uint16_t read_cisco_hdlc_header(struct reader *in)
{
	reader_read_u16(in); /* address and control */
	return reader_read_u16(in);
}

/* The address and control bytes are optional. pppd writes the direction, 0 or 1, as the address. */
static uint16_t read_ppp_header(struct reader *in)
{
	struct reader after_control = *in;
	uint8_t address = reader_read_u8(&after_control), control = reader_read_u8(&after_control);

	if (address == CISCO_HDLC_UNICAST || address == CISCO_HDLC_BROADCAST)
		return read_cisco_hdlc_header(in);
	if (control == PPP_UI && (address == PPP_ALLSTATIONS || address <= 1))
		*in = after_control;
	return read_ppp_protocol(in);
}

/*
 * Attributes are in the byte order of the capturing host, which a merged capture does not record.
 * The first attribute shows it, since its type is between 1 and 255.
 */
static uint16_t read_nflog_header(struct reader *in)
{
	uint8_t family = reader_read_u8(in);

	reader_consume_bytes(in, sizeof(nflog_hdr_t) - sizeof(family));
	if (family != AF_INET && family != AF_INET6 && family != AF_BRIDGE)
		return 0;

	struct reader first_attribute = *in;
	bool is_little_endian = (reader_read_u32(&first_attribute) & UINT8_MAX) == 0;

	while (reader_get_result(in) == DECODE_OK && in->remaining_bytes > 0) {
		uint16_t length = reader_read_u16(in), type = reader_read_u16(in);

		if (is_little_endian) {
			length = __builtin_bswap16(length);
			type = __builtin_bswap16(type);
		}
		reader_require(in, length >= sizeof(nflog_tlv_t));
		if (type == NFULA_PAYLOAD)
			return ETH_P_IP;
		reader_consume_bytes(in, roundup(length, sizeof(uint32_t)) - sizeof(nflog_tlv_t));
	}
	return 0;
}

/* Skips a header of `header_size` bytes, of which `consumed_size` have been read. */
static void skip_header_remainder(struct reader *in, size_t header_size, size_t consumed_size)
{
	reader_require(in, header_size >= consumed_size);
	reader_consume_bytes(in, header_size - consumed_size);
}

static void skip_radiotap_header(struct reader *in)
{
	reader_read_u16(in); /* version and padding */
	skip_header_remainder(in, __builtin_bswap16(reader_read_u16(in)), 2 * sizeof(uint16_t));
}

static enum link_payload skip_wlan_header(struct reader *in)
{
	const uint8_t *start = in->cursor;
	uint8_t type = reader_read_u8(in), flags = reader_read_u8(in);
	bool is_aggregate = false;

	if ((type & WLAN_TYPE_MASK) != WLAN_TYPE_DATA)
		return LINK_PAYLOAD_OTHER;
	skip_header_remainder(in, WLAN_HEADER_SIZE, sizeof(type) + sizeof(flags));
	if ((flags & WLAN_FLAGS_FOUR_ADDRESSES) == WLAN_FLAGS_FOUR_ADDRESSES)
		reader_consume_bytes(in, ETH_ALEN);
	if (type & WLAN_SUBTYPE_QOS) {
		is_aggregate = reader_read_u8(in) & WLAN_QOS_AGGREGATE;
		reader_read_u8(in);
		if (flags & WLAN_FLAG_HT_CONTROL)
			reader_read_u32(in);
	}
	if (is_aggregate || (flags & WLAN_FLAG_PROTECTED))
		return LINK_PAYLOAD_UNDECODABLE;
	/* Some drivers pad the header to a multiple of 4 bytes. */
	if ((in->cursor - start) % 4 != 0 && peek_byte(in) != (uint8_t)(LLC_SNAP_PREFIX >> 40))
		reader_read_u16(in);
	if (reader_read_uint(in, LLC_SNAP_PREFIX_SIZE) != LLC_SNAP_PREFIX)
		return LINK_PAYLOAD_OTHER;
	return link_layer_skip_payload_header(in, reader_read_u16(in));
}

/* Every iteration consumes input, and a failed reader yields EtherType 0, so the loop ends. */
enum link_payload link_layer_skip_payload_header(struct reader *in, uint16_t ether_type)
{
	for (;;) {
		switch (ether_type) {
		case ETH_P_IP:
		case ETH_P_IPV6:
			return LINK_PAYLOAD_IP;
		case ETH_P_TEB:
			reader_consume_bytes(in, 2 * (size_t)ETH_ALEN);
			ether_type = reader_read_u16(in);
			break;
		case ETH_P_8021Q:
		case ETH_P_8021AD:
		case ETH_P_QINQ1:
			reader_read_u16(in); /* priority and VLAN */
			ether_type = reader_read_u16(in);
			break;
		case ETH_P_PPP_SES:
			reader_consume_bytes(in, PPPOE_HEADER_SIZE);
			ether_type = read_ppp_protocol(in);
			break;
		case ETH_P_MPLS_UC:
		case ETH_P_MPLS_MC:
			while (!(reader_read_u32(in) & MPLS_LS_S_MASK) &&
			       reader_get_result(in) == DECODE_OK)
				continue;
			return LINK_PAYLOAD_IP;
		default:
			return LINK_PAYLOAD_OTHER;
		}
	}
}

enum link_payload link_layer_skip_header(struct reader *in, enum link_layer layer)
{
	uint16_t ether_type = ETH_P_IP;

	switch (layer) {
	case LAYER_ETHERNET:
		ether_type = ETH_P_TEB;
		break;
	case LAYER_LINUX_SLL:
		reader_consume_bytes(in, SLL_TYPE_OFFSET);
		ether_type = reader_read_u16(in);
		break;
	case LAYER_LINUX_SLL2:
		ether_type = reader_read_u16(in);
		reader_consume_bytes(in, SLL2_HEADER_SIZE - sizeof(ether_type));
		break;
	case LAYER_LOOPBACK:
		reader_read_u32(in); /* a family, whose value and byte order depend on the system */
		break;
	case LAYER_RAW_IP:
		break;
	case LAYER_PPP_WITH_DIRECTION:
		reader_read_u8(in);
		[[fallthrough]];
	case LAYER_PPP:
		ether_type = read_ppp_header(in);
		break;
	case LAYER_PPPOE:
		ether_type = ETH_P_PPP_SES;
		break;
	case LAYER_CISCO_HDLC:
		ether_type = read_cisco_hdlc_header(in);
		break;
	case LAYER_NFLOG:
		ether_type = read_nflog_header(in);
		break;
	case LAYER_PFLOG:
		skip_header_remainder(in, roundup(peek_byte(in), sizeof(uint32_t)), 0);
		break;
	case LAYER_IPSEC:
		reader_consume_bytes(in, IPSEC_HEADER_SIZE);
		break;
	case LAYER_RADIOTAP:
		skip_radiotap_header(in);
		[[fallthrough]];
	case LAYER_WLAN:
		return skip_wlan_header(in);
	case LAYER_UNSUPPORTED:
		return LINK_PAYLOAD_UNDECODABLE;
	}
	return link_layer_skip_payload_header(in, ether_type);
}
