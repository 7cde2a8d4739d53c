/* The address of a group: parses GROUP, and finds the interface and the MTU of its route. */
#pragma once

#include <net/if.h>

#include "base/error.h"
#include "group/network.h"

struct group_address {
	union udp_address address;
	char interface[IF_NAMESIZE]; /* "" until resolved, unless the user has named it */

	/* Set by group_address_resolve(). */
	unsigned interface_index; /* 0 until resolved */
	bool is_broadcast;
	bool is_loopback;
	size_t max_datagram_size; /* the largest UDP payload that is not fragmented */
};

/*
 * Parses `text`, which is ADDRESS:PORT[%INTERFACE], and queries the kernel for its route, without
 * sending anything. `interface`, which may be nullptr, applies if `text` names none. The error is
 * ERROR_INVALID if `text` is not a group address. After an ERROR_SYSTEM, `group` is parsed but not
 * resolved, and group_address_refresh() may succeed later.
 */
[[nodiscard]] struct error *group_address_resolve(const char *text, const char *interface,
						  struct group_address *group);

/*
 * Resolves `group` again, and leaves it unchanged on error. Once it has an interface name it keeps
 * that, so that the loss of an interface never moves the group's traffic to another network.
 */
[[nodiscard]] struct error *group_address_refresh(struct group_address *group);

/* Sets the output interface of `fd` to that of `group`. Returns false with errno set. */
[[nodiscard]] bool group_address_set_output_interface(const struct group_address *group, int fd);

socklen_t udp_address_get_size(const union udp_address *address);
struct udp_address_text udp_address_format(const union udp_address *address);
