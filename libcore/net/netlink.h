/* Netlink queries of the kernel: one request, and its single response. */
#pragma once

#include <linux/netlink.h>
#include <stddef.h>

#include "group/network.h"

/*
 * Sends `request` on a new socket of `protocol`, and stores the first `capacity` bytes of the
 * response. It does not block. Returns 0 or an errno, which may be that of an NLMSG_ERROR response.
 */
[[nodiscard]] int netlink_query_kernel(int protocol, const struct nlmsghdr *request,
				       struct nlmsghdr *response, size_t capacity);

/*
 * Returns the index of the interface that routes UDP to `peer`, as `ip route get` shows it,
 * or 0 with errno set.
 */
[[nodiscard]] unsigned netlink_get_output_interface(const union udp_address *peer);
