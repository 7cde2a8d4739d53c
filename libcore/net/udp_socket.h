/* The two UDP sockets of a group member, and batched I/O with GSO, GRO and recvmmsg(). */
#pragma once

#include "net/group_address.h"

/* Both return a non-blocking descriptor, or -1 with errno set. */

/* The socket has an ephemeral port. It sends all datagrams, and receives the unicast ones. */
[[nodiscard]] int udp_socket_open_unicast(const struct group_address *group, uint8_t ttl);

/* The socket receives the group's datagrams. Several processes on one host can have one. */
[[nodiscard]] int udp_socket_open_multicast(const struct group_address *group);

/* Returns the payload capacity of the receive buffer of `fd`, in bytes. */
uint32_t udp_socket_get_buffer_size(int fd);

struct udp_output {
	int fd;
	bool can_segment; /* GSO; cleared when the kernel or the device rejects it */
};

struct udp_output udp_output_create(int fd);

/*
 * Sends `size` bytes as datagrams of `stride` bytes, and returns the number of bytes sent. If that
 * is less than `size`, errno is set.
 */
[[nodiscard]] size_t udp_output_send(struct udp_output *output,
				     const union udp_address *destination, const uint8_t *data,
				     size_t size, size_t stride);

/* One GRO batch: datagrams of `stride` bytes from `source`. The last may be shorter. */
struct udp_batch {
	const union udp_address *source;
	const uint8_t *data;
	size_t size;
	size_t stride;
};

/* Returns the buffers for one recvmmsg(), for free(). */
struct udp_input *udp_input_create();

/* Reads from `fd`, and returns the number of batches. `*has_more` tells whether any may remain. */
size_t udp_input_receive(struct udp_input *input, int fd, bool *has_more);

/* The result is valid until the next udp_input_receive(). */
struct udp_batch udp_input_get_batch(struct udp_input *input, size_t index);
