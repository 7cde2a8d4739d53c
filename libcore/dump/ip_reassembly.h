/* IPv4 and IPv6 fragment reassembly, in bounded memory. */
#pragma once

#include "base/lru_map.h"
#include "dump/packet.h"

constexpr size_t MAX_PARTIAL_PACKETS = 64; /* beyond that, the oldest is dropped */

struct ip_reassembly {
	struct lru_map partials;
	uint8_t *complete_payload; /* of the last reassembled packet */
	uint64_t dropped_count;    /* packets that were evicted incomplete */
};

void ip_reassembly_init(struct ip_reassembly *reassembly);

/* Adds the incomplete packets to `dropped_count`, which stays valid. */
void ip_reassembly_clear(struct ip_reassembly *reassembly);

/*
 * Stores the fragment `packet`. If that completes a packet, returns true and replaces `*packet` by
 * it; its payload is valid until the next call returns.
 */
[[nodiscard]] bool ip_reassembly_add_fragment(struct ip_reassembly *reassembly,
					      struct ip_packet *packet, uint64_t now_ns);
