#include "net/group_address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/memory.h"
#include "group/datagram.h"
#include "net/address.h"
#include "net/interface_monitor.h"
#include "net/netlink.h"
#include "os/descriptor.h"

static const char SYNTAX[] =
	"a group is ADDRESS:PORT, with a multicast address such as 239.1.1.1 or "
	"[ff15::1], or an IPv4 broadcast address";

static bool is_ipv6(const struct group_address *group)
{
	return group->address.any.sa_family == AF_INET6;
}

socklen_t udp_address_get_size(const union udp_address *address)
{
	return address->any.sa_family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
}

struct udp_address_text udp_address_format(const union udp_address *address)
{
	struct socket_address socket_address = { .size = udp_address_get_size(address) };
	struct udp_address_text out;

	memcpy(&socket_address.storage, address, socket_address.size);
	strlcpy(out.text, socket_address_format(&socket_address).text, sizeof(out.text));
	return out;
}

static struct error *parse_address(const char *text, union udp_address *out)
{
	struct address address;
	struct error *error = address_parse(text, &address);

	if (error && address.kind == ADDRESS_NUMERIC)
		return error;
	free(error);
	if (address.kind != ADDRESS_NUMERIC)
		return error_create(ERROR_INVALID, SYNTAX);
	if (inet_pton(AF_INET, address.host, &out->v4.sin_addr) == 1) {
		out->v4.sin_family = AF_INET;
		out->v4.sin_port = htons(address.port);
		return nullptr;
	}
	out->v6.sin6_family = AF_INET6;
	out->v6.sin6_port = htons(address.port);
	if (inet_pton(AF_INET6, address.host, &out->v6.sin6_addr) != 1 ||
	    !IN6_IS_ADDR_MULTICAST(&out->v6.sin6_addr))
		return error_create(ERROR_INVALID, SYNTAX);
	return nullptr;
}

static bool is_multicast(const struct group_address *group)
{
	return is_ipv6(group) || IN_MULTICAST(ntohl(group->address.v4.sin_addr.s_addr));
}

bool group_address_set_output_interface(const struct group_address *group, int fd)
{
	struct ip_mreqn request = { .imr_ifindex = (int)group->interface_index };
	uint32_t index = htonl(group->interface_index);

	if (is_ipv6(group))
		return setsockopt(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, &group->interface_index,
				  sizeof(group->interface_index)) == 0;
	if (is_multicast(group))
		return setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof(request)) == 0;
	return setsockopt(fd, IPPROTO_IP, IP_UNICAST_IF, &index, sizeof(index)) == 0 &&
	       (!group->is_broadcast ||
		setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &(int){ 1 }, sizeof(int)) == 0);
}

/* Frees `message`, and returns it as an error that also lists the interfaces. */
static struct error *create_interface_error(char *message)
{
	struct if_nameindex *interfaces = if_nameindex();

	text_append(&message, "; -i NAME chooses an interface:");
	for (const struct if_nameindex *entry = interfaces; entry && entry->if_name; entry++)
		text_append(&message, "%s %s", entry == interfaces ? "" : ",", entry->if_name);
	if (interfaces)
		if_freenameindex(interfaces);
	struct error *error = error_create(ERROR_SYSTEM, "%s", message);

	free(message);
	return error;
}

/* Sets the index, name and type of the interface. Returns false with errno set. */
static bool resolve_interface(struct group_address *group, int probe_fd)
{
	struct ifreq request = {};

	if (group->interface_index == 0)
		group->interface_index = netlink_get_output_interface(&group->address);
	if (group->interface_index == 0 ||
	    !if_indextoname(group->interface_index, request.ifr_name) ||
	    ioctl(probe_fd, SIOCGIFFLAGS, &request) < 0)
		return false;
	strlcpy(group->interface, request.ifr_name, sizeof(group->interface));
	group->is_loopback = request.ifr_flags & IFF_LOOPBACK;
	return true;
}

static bool connect_probe(const struct group_address *group, int probe_fd)
{
	return probe_fd >= 0 && group_address_set_output_interface(group, probe_fd) &&
	       connect(probe_fd, &group->address.any, udp_address_get_size(&group->address)) == 0;
}

static bool query_path_mtu(struct group_address *group, int probe_fd)
{
	int mtu;

	if (getsockopt(probe_fd, is_ipv6(group) ? IPPROTO_IPV6 : IPPROTO_IP,
		       is_ipv6(group) ? IPV6_MTU : IP_MTU, &mtu, &(socklen_t){ sizeof(mtu) }) < 0)
		return false;
	group->max_datagram_size = (size_t)mtu - sizeof(struct udphdr) -
				   (is_ipv6(group) ? sizeof(struct ip6_hdr) : sizeof(struct iphdr));
	return true;
}

/* While its interface is unusable, a valid broadcast address is not recognized as one. */
static struct error *create_broadcast_error(const struct group_address *group)
{
	const char *cause =
		group->interface[0] ? interface_diagnose(group->interface, AF_INET) : nullptr;

	if (cause)
		return error_create(ERROR_SYSTEM, "interface %s %s", group->interface, cause);
	return error_create(ERROR_INVALID, "%s of one of this machine's networks", SYNTAX);
}

static struct error *probe_route(struct group_address *group, int probe_fd)
{
	bool is_connected = connect_probe(group, probe_fd);

	/* A broadcast address is recognized by EACCES from connect() without SO_BROADCAST. */
	if (!is_multicast(group) && (is_connected || errno != EACCES))
		return create_broadcast_error(group);
	group->is_broadcast = !is_multicast(group);
	if ((!is_connected && !connect_probe(group, probe_fd)) || !query_path_mtu(group, probe_fd))
		return create_interface_error(
			group->interface[0] ? text_format("unreachable through %s: %s",
							  group->interface, strerror(errno))
					    : text_copy("there is no route to this group"));
	if (!resolve_interface(group, probe_fd))
		return error_create_from_errno(errno, "cannot determine the group's interface");
	return nullptr;
}

static struct error *find_route(struct group_address *group)
{
	if (group->interface[0]) {
		group->interface_index = if_nametoindex(group->interface);
		if (group->interface_index == 0)
			return create_interface_error(
				text_format("there is no interface %s", group->interface));
	}
	if (is_ipv6(group))
		group->address.v6.sin6_scope_id = group->interface_index;
	int probe_fd = socket(group->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct error *error = probe_route(group, probe_fd);

	descriptor_close_fd(probe_fd);
	return error;
}

struct error *group_address_refresh(struct group_address *group)
{
	struct group_address result = { .address = group->address };

	strlcpy(result.interface, group->interface, sizeof(result.interface));
	struct error *error = find_route(&result);

	if (!error)
		*group = result;
	return error;
}

struct error *group_address_resolve(const char *text, const char *interface,
				    struct group_address *group)
{
	const char *percent = strchrnul(text, '%');
	char *address = text_copy_prefix(text, (size_t)(percent - text));

	memset(group, 0, sizeof(*group));
	struct error *error = parse_address(address, &group->address);

	free(address);
	if (error)
		return error;
	if (*percent)
		interface = percent + 1;
	if (interface &&
	    (!interface[0] || strlcpy(group->interface, interface, IF_NAMESIZE) >= IF_NAMESIZE))
		return error_create(ERROR_INVALID, "an interface name has 1 to 15 bytes");
	group->max_datagram_size = MAX_DATAGRAM_SIZE;
	return group_address_refresh(group);
}
