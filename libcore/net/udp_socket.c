#include "net/udp_socket.h"

#include <errno.h>
#include <netinet/udp.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "group/datagram.h"
#include "os/descriptor.h"

constexpr int REQUESTED_BUFFER_BYTES = 4 << 20; /* capped by net.core.rmem_max and wmem_max */
constexpr unsigned MAX_BATCHES = 64;

/* GRO batches are large, and should still be in the CPU cache when they are processed. */
constexpr unsigned MAX_GRO_BATCHES = 4;

/* Any UDP payload fits. The padding keeps the slots from mapping to the same cache sets. */
constexpr size_t SLOT_SIZE = 64 * KIB + 1536;

struct udp_slot {
	union udp_address source;
	struct iovec iovec;
	alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
};

struct udp_input {
	struct mmsghdr messages[MAX_BATCHES];
	struct udp_slot slots[MAX_BATCHES];
	size_t used_count; /* the messages that the last read has modified */
	bool has_gro_batches;
	alignas(max_align_t) uint8_t buffers[MAX_BATCHES][SLOT_SIZE];
};

static bool set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

static int create_socket(const struct group_address *group)
{
	int fd = socket(group->address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	/* These three are optimizations, so their failure is ignored. */
	set_option(fd, SOL_SOCKET, SO_RCVBUF, REQUESTED_BUFFER_BYTES);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, REQUESTED_BUFFER_BYTES);
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	return fd;
}

int udp_socket_open_unicast(const struct group_address *group, uint8_t ttl)
{
	union udp_address local = { .bytes = {} };
	bool is_v6 = group->address.any.sa_family == AF_INET6;
	int fd = create_socket(group);

	local.any.sa_family = group->address.any.sa_family;
	if (group->is_loopback && is_v6)
		local.v6.sin6_addr = in6addr_loopback;
	else if (group->is_loopback)
		local.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (fd < 0 || !group_address_set_output_interface(group, fd) ||
	    !(is_v6 ? set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, ttl)
		    : set_option(fd, IPPROTO_IP, IP_MULTICAST_TTL, ttl)) ||
	    bind(fd, &local.any, udp_address_get_size(&local)) < 0)
		return descriptor_close_on_error(fd);
	return fd;
}

static bool join_group(int fd, const struct group_address *group)
{
	struct group_req request = { .gr_interface = group->interface_index };
	bool is_v6 = group->address.any.sa_family == AF_INET6;

	memcpy(&request.gr_group, &group->address, udp_address_get_size(&group->address));
	return setsockopt(fd, is_v6 ? IPPROTO_IPV6 : IPPROTO_IP, MCAST_JOIN_GROUP, &request,
			  sizeof(request)) == 0;
}

int udp_socket_open_multicast(const struct group_address *group)
{
	int fd = create_socket(group);

	/* Without SO_BINDTOIFINDEX, it would receive the group from every joined interface. */
	if (fd < 0 || !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	    !set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)group->interface_index) ||
	    (!group->is_broadcast && !join_group(fd, group)) ||
	    bind(fd, &group->address.any, udp_address_get_size(&group->address)) < 0)
		return descriptor_close_on_error(fd);
	return fd;
}

uint32_t udp_socket_get_buffer_size(int fd)
{
	int size = 0;

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &(socklen_t){ sizeof(size) });
	/* The kernel doubles the value, for its own overhead. */
	return (uint32_t)size / 2;
}

struct udp_output udp_output_create(int fd)
{
	return (struct udp_output){ fd, set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0) };
}

static bool send_batch(int fd, const union udp_address *destination, const uint8_t *data,
		       size_t size, size_t stride)
{
	union {
		struct cmsghdr header;
		uint8_t buffer[CMSG_SPACE(sizeof(int))];
	} control = { { CMSG_LEN(sizeof(uint16_t)), IPPROTO_UDP, UDP_SEGMENT } };
	struct iovec iovec = { (uint8_t *)data, size };
	struct msghdr message = { .msg_name = (struct sockaddr *)&destination->any,
				  .msg_namelen = udp_address_get_size(destination),
				  .msg_iov = &iovec,
				  .msg_iovlen = 1 };

	if (size > stride) {
		memcpy(CMSG_DATA(&control.header), &(uint16_t){ (uint16_t)stride },
		       sizeof(uint16_t));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return TEMP_FAILURE_RETRY(sendmsg(fd, &message, 0)) >= 0;
}

size_t udp_output_send(struct udp_output *output, const union udp_address *destination,
		       const uint8_t *data, size_t size, size_t stride)
{
	size_t sent_bytes = 0;

	if (output->can_segment && size > stride) {
		if (send_batch(output->fd, destination, data, size, stride))
			return size;
		if (errno != EIO && errno != EINVAL && errno != EMSGSIZE)
			return 0;
		output->can_segment = false;
	}
	while (sent_bytes < size && send_batch(output->fd, destination, data + sent_bytes,
					       MIN(stride, size - sent_bytes), stride))
		sent_bytes += MIN(stride, size - sent_bytes);
	return sent_bytes;
}

struct udp_input *udp_input_create()
{
	/* Not zeroed, so that only the pages that datagrams fill become resident. */
	struct udp_input *input = memory_reallocate(nullptr, 1, sizeof(*input));

	input->used_count = MAX_BATCHES;
	input->has_gro_batches = false;
	return input;
}

static void reset_slot(struct udp_input *input, size_t index)
{
	struct udp_slot *slot = &input->slots[index];

	memset(&slot->source, 0, sizeof(slot->source));
	slot->iovec = (struct iovec){ input->buffers[index], SLOT_SIZE };
	input->messages[index].msg_hdr = (struct msghdr){ .msg_name = &slot->source,
							  .msg_namelen = sizeof(slot->source),
							  .msg_iov = &slot->iovec,
							  .msg_iovlen = 1,
							  .msg_control = slot->control,
							  .msg_controllen = sizeof(slot->control) };
}

size_t udp_input_receive(struct udp_input *input, int fd, bool *has_more)
{
	unsigned max_count = input->has_gro_batches ? MAX_GRO_BATCHES : MAX_BATCHES;

	for (size_t i = 0; i < input->used_count; i++)
		reset_slot(input, i);
	int count = recvmmsg(fd, input->messages, max_count, 0, nullptr);

	input->used_count = (size_t)MAX(count, 0);
	input->has_gro_batches = false;
	for (size_t i = 0; i < input->used_count; i++)
		input->has_gro_batches |= input->messages[i].msg_len > MAX_DATAGRAM_SIZE;
	*has_more = input->used_count == max_count;
	return input->used_count;
}

struct udp_batch udp_input_get_batch(struct udp_input *input, size_t index)
{
	struct mmsghdr *message = &input->messages[index];
	struct cmsghdr *control = CMSG_FIRSTHDR(&message->msg_hdr);
	struct udp_batch batch = { .source = &input->slots[index].source,
				   .data = input->buffers[index],
				   .size = message->msg_len };
	int stride = 0;

	if (control && control->cmsg_level == IPPROTO_UDP && control->cmsg_type == UDP_GRO)
		memcpy(&stride, CMSG_DATA(control), sizeof(stride));
	batch.stride = stride > 0 ? (size_t)stride : batch.size;
	return batch;
}
