#include "transport/local_addresses.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

/* An IPv4 address is returned as IPv4-mapped. */
static struct in6_addr convert_to_ipv6(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET6)
		return ((const struct sockaddr_in6 *)address)->sin6_addr;
	struct in_addr ipv4 = ((const struct sockaddr_in *)address)->sin_addr;

	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), ipv4.s_addr } };
}

/* A link-local address is skipped: it is unusable without the client's scope ID. */
static void add_address(struct relay_addresses *addresses, const struct sockaddr *address,
			uint16_t port)
{
	struct in6_addr ip = convert_to_ipv6(address);

	if (addresses->address_count == MAX_TCP_ADDRESSES || IN6_IS_ADDR_LINKLOCAL(&ip))
		return;
	memcpy(addresses->addresses[addresses->address_count].ip, &ip, sizeof(ip));
	addresses->addresses[addresses->address_count++].port = port;
}

static void add_interfaces(struct relay_addresses *addresses, sa_family_t family, uint16_t port,
			   unsigned loopback_flag)
{
	struct ifaddrs *interfaces;

	if (getifaddrs(&interfaces) < 0)
		return;
	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
		if (entry->ifa_addr && entry->ifa_addr->sa_family == family &&
		    (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == (IFF_UP | loopback_flag))
			add_address(addresses, entry->ifa_addr, port);
	freeifaddrs(interfaces);
}

void local_addresses_add_listener(struct relay_addresses *addresses,
				  const struct socket_address *bound_address)
{
	sa_family_t family = bound_address->any.sa_family;
	size_t old_count = addresses->address_count;

	if (family != AF_INET && family != AF_INET6)
		return;
	uint16_t port = socket_address_get_port(bound_address);

	if (family == AF_INET ? bound_address->v4.sin_addr.s_addr != INADDR_ANY
			      : !IN6_IS_ADDR_UNSPECIFIED(&bound_address->v6.sin6_addr)) {
		add_address(addresses, &bound_address->any, port);
		return;
	}
	add_interfaces(addresses, family, port, 0);
	if (addresses->address_count == old_count)
		add_interfaces(addresses, family, port, IFF_LOOPBACK);
}
