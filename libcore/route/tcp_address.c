#include "route/tcp_address.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/text.h"

void tcp_address_encode_list(struct writer *writer, const struct tcp_address *addresses,
			     size_t count)
{
	writer_write_u8(writer, (uint8_t)count);
	for (size_t i = 0; i < count; i++) {
		writer_write_bytes(writer, addresses[i].ip, sizeof(addresses[i].ip));
		writer_write_u16(writer, addresses[i].port);
	}
}

size_t tcp_address_decode_list(struct reader *reader,
			       struct tcp_address addresses[MAX_TCP_ADDRESSES])
{
	size_t count = reader_read_bounded_u8(reader, MAX_TCP_ADDRESSES);

	for (size_t i = 0; i < count; i++) {
		reader_read_bytes(reader, addresses[i].ip, sizeof(addresses[i].ip));
		addresses[i].port = reader_read_u16(reader);
	}
	return count;
}

char *tcp_address_format(const struct tcp_address *address)
{
	struct in6_addr ip;
	char host[INET6_ADDRSTRLEN];

	memcpy(&ip, address->ip, sizeof(ip));
	if (IN6_IS_ADDR_V4MAPPED(&ip))
		return text_format("%s:%u",
				   inet_ntop(AF_INET, &ip.s6_addr32[3], host, sizeof(host)),
				   address->port);
	return text_format("[%s]:%u", inet_ntop(AF_INET6, &ip, host, sizeof(host)), address->port);
}
