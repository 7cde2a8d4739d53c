/* Link-layer headers: each is skipped up to the IP header that it carries. */
#pragma once

#include "base/reader.h"

/* The fuzz corpus stores these values, so new ones go before LAYER_UNSUPPORTED. */
enum link_layer : uint8_t {
	LAYER_ETHERNET,
	LAYER_LINUX_SLL, /* Linux cooked capture */
	LAYER_LINUX_SLL2,
	LAYER_LOOPBACK, /* BSD */
	LAYER_RAW_IP,
	LAYER_PPP,
	LAYER_PPP_WITH_DIRECTION,
	LAYER_PPPOE,
	LAYER_CISCO_HDLC,
	LAYER_NFLOG,
	LAYER_PFLOG,
	LAYER_IPSEC, /* BSD enc(4) */
	LAYER_WLAN,  /* IEEE 802.11 */
	LAYER_RADIOTAP,
	LAYER_UNSUPPORTED,
};

enum link_payload {
	LINK_PAYLOAD_IP,
	LINK_PAYLOAD_OTHER,       /* such as ARP */
	LINK_PAYLOAD_UNDECODABLE, /* it may be IP, but is encrypted or in an unsupported format */
};

/* Maps one of libpcap's DLT_ values. */
enum link_layer link_layer_from_dlt(int dlt);

/*
 * Advances `in` past the header of `layer`, and past any VLAN tags, MPLS labels and PPPoE header.
 * The result is valid only if `in` has not failed. Where a header does not name its payload, the
 * result is LINK_PAYLOAD_IP, and the caller checks the IP version.
 */
[[nodiscard]] enum link_payload link_layer_skip_header(struct reader *in, enum link_layer layer);

/* The same for a tunnel's payload, whose format is given by `ether_type`. */
[[nodiscard]] enum link_payload link_layer_skip_payload_header(struct reader *in,
							       uint16_t ether_type);
