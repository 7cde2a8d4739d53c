#include "net/interface_monitor.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "os/descriptor.h"

/* An IPv4 address may have a label such as "eth0:1". */
static bool is_entry_of(const struct ifaddrs *entry, const char *name)
{
	const char *suffix = text_skip_prefix(entry->ifa_name, name);

	return suffix && (suffix[0] == '\0' || suffix[0] == ':');
}

const char *interface_diagnose(const char *name, sa_family_t family)
{
	struct ifaddrs *entries;
	bool is_present = false, has_address = false;
	unsigned flags = 0;

	if (getifaddrs(&entries) < 0)
		return nullptr;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (!is_entry_of(entry, name))
			continue;
		is_present = true;
		has_address |= entry->ifa_addr && entry->ifa_addr->sa_family == family;
		flags = entry->ifa_flags;
	}
	freeifaddrs(entries);
	if (!is_present)
		return "does not exist";
	if (!(flags & IFF_UP))
		return "is down";
	if (!(flags & IFF_LOWER_UP))
		return "has no carrier";
	if (!has_address)
		return family == AF_INET6 ? "has no IPv6 address" : "has no IPv4 address";
	return nullptr;
}

int interface_monitor_open(bool should_watch_routes)
{
	struct sockaddr_nl address = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
			     (should_watch_routes ? RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE : 0),
	};
	int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return descriptor_close_on_error(fd);
	return fd;
}

bool interface_monitor_read_removal(int fd, unsigned interface_index)
{
	/* A notification is one datagram, of which only the start is needed. */
	struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
	} message;
	bool is_removed = false;

	for (;;) {
		ssize_t size = TEMP_FAILURE_RETRY(recv(fd, &message, sizeof(message), 0));

		if (size < 0 && errno != ENOBUFS)
			return is_removed;
		/* ENOBUFS: notifications were lost. AF_BRIDGE: only a bridge port was removed. */
		is_removed |= size < 0 || (size == sizeof(message) &&
					   message.header.nlmsg_type == RTM_DELLINK &&
					   message.link.ifi_family == AF_UNSPEC &&
					   (unsigned)message.link.ifi_index == interface_index);
	}
}
