/* The address of a listener, as one node tells it to another. */
#pragma once

#include "base/reader.h"
#include "base/writer.h"

constexpr size_t MAX_TCP_ADDRESSES = 16; /* of one listener */

/* Never a host name or a path, so a peer cannot cause a DNS lookup or open a file. */
struct tcp_address {
	uint8_t ip[16]; /* IPv6, or IPv4 mapped into it */
	uint16_t port;
};

void tcp_address_encode_list(struct writer *writer, const struct tcp_address *addresses,
			     size_t count);

/* Returns the number of addresses. */
size_t tcp_address_decode_list(struct reader *reader,
			       struct tcp_address addresses[MAX_TCP_ADDRESSES]);

/* Returns ADDR syntax, for free(). */
char *tcp_address_format(const struct tcp_address *address);
