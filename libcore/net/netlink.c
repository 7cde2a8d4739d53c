#include "net/netlink.h"

#include <assert.h>
#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

int netlink_query_kernel(int protocol, const struct nlmsghdr *request, struct nlmsghdr *response,
			 size_t capacity)
{
	int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
	int error = 0;

	assert(capacity >= NLMSG_LENGTH(sizeof(struct nlmsgerr)));
	if (fd < 0)
		return errno;
	/* The kernel has queued the response when send() returns. */
	if (TEMP_FAILURE_RETRY(send(fd, request, request->nlmsg_len, 0)) < 0 ||
	    TEMP_FAILURE_RETRY(recv(fd, response, capacity, 0)) < 0) {
		error = errno;
	} else if (response->nlmsg_type == NLMSG_ERROR) {
		const struct nlmsgerr *body = NLMSG_DATA(response);

		error = body->error < 0 ? -body->error : EPROTO;
	}
	close(fd);
	return error;
}

/* An RTM_GETROUTE request or its response. */
struct route_message {
	struct nlmsghdr header;
	struct rtmsg route;
	uint8_t attributes[1024];
};

static void append_attribute(struct route_message *message, uint16_t type, const void *value,
			     size_t size)
{
	struct rtattr attribute = { .rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = type };
	uint8_t *end = (uint8_t *)message + message->header.nlmsg_len;

	memcpy(mempcpy(end, &attribute, sizeof(attribute)), value, size);
	message->header.nlmsg_len += (uint32_t)RTA_SPACE(size);
}

unsigned netlink_get_output_interface(const union udp_address *peer)
{
	struct route_message request = {
		.header = { .nlmsg_len = offsetof(struct route_message, attributes),
			    .nlmsg_type = RTM_GETROUTE,
			    .nlmsg_flags = NLM_F_REQUEST },
		.route.rtm_family = (uint8_t)peer->any.sa_family,
	};
	struct route_message response;

	if (peer->any.sa_family == AF_INET6)
		append_attribute(&request, RTA_DST, &peer->v6.sin6_addr, sizeof(struct in6_addr));
	else
		append_attribute(&request, RTA_DST, &peer->v4.sin_addr, sizeof(struct in_addr));
	/* Policy rules can match these two. Both families have the port at one offset. */
	append_attribute(&request, RTA_IP_PROTO, &(uint8_t){ IPPROTO_UDP }, sizeof(uint8_t));
	append_attribute(&request, RTA_DPORT, &peer->v4.sin_port, sizeof(in_port_t));
	int error = netlink_query_kernel(NETLINK_ROUTE, &request.header, &response.header,
					 sizeof(response));
	uint32_t interface_index = 0;
	size_t size = error ? 0 : RTM_PAYLOAD(&response.header);

	for (struct rtattr *attribute = RTM_RTA(&response.route); RTA_OK(attribute, size);
	     attribute = RTA_NEXT(attribute, size))
		if (attribute->rta_type == RTA_OIF)
			memcpy(&interface_index, RTA_DATA(attribute), sizeof(interface_index));
	if (interface_index == 0)
		errno = error ? error : ENETUNREACH;
	return interface_index;
}
