/* The interface to UDP that the group engine needs: sockets in the programs, a model in tests. */
#pragma once

#include <netinet/in.h>

/* The limits of one send with UDP_SEGMENT (generic segmentation offload, GSO) in Linux. */
constexpr size_t MAX_GSO_BATCH_SIZE = 65000;
constexpr size_t MAX_GSO_SEGMENTS = 64;

/* The engine compares addresses by `bytes`, so unused bytes must be zero. */
union udp_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	uint8_t bytes[sizeof(struct sockaddr_in6)];
};

struct udp_address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

struct network {
	/*
	 * Sends `size` bytes as datagrams of `segment_size` bytes, of which the last may be
	 * shorter. A `destination` of nullptr means the group address.
	 */
	void (*send)(struct network *network, const union udp_address *destination,
		     const uint8_t *data, size_t size, size_t segment_size);
	uint64_t (*get_random)(struct network *network);
	struct udp_address_text (*format_address)(const union udp_address *address);
	void (*close)(struct network *network); /* called last by group_destroy(); may be nullptr */
	struct group *group; /* gets the datagrams; nullptr unless a group uses the network */
	uint32_t receive_buffer_bytes; /* the datagram bytes that the socket can queue */
	bool is_full; /* backpressure: no symbols are sent until group_resume_sending() */
};
