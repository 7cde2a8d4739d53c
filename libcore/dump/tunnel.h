/* Decapsulation of VXLAN, Geneve, GRE (with ERSPAN) and IP-in-IP. */
#pragma once

#include "dump/packet.h"

/* A packet inside more tunnels than this is not decoded. */
constexpr unsigned MAX_TUNNEL_DEPTH = 8;

/*
 * Stores in `inner` the IP packet that the IP packet `outer` carries. Returns PACKET_OTHER_PROTOCOL
 * if `outer` is not GRE or IP-in-IP. `outer` is not a fragment, and its extension headers are
 * skipped.
 */
[[nodiscard]] enum packet_result tunnel_decode_ip(const struct ip_packet *outer,
						  struct ip_packet *inner);

/*
 * Stores in `inner` the IP packet that the UDP `payload` carries, and returns whether there is one.
 * Deployments choose their own ports, so VXLAN and Geneve are recognised by their headers and by a
 * valid inner IP header. The magic number of a group's datagram matches neither.
 */
[[nodiscard]] bool tunnel_decode_udp(struct captured_bytes payload, struct ip_packet *inner);
