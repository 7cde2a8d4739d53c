/* The state of a network interface, and the kernel's notifications of changes to it. */
#pragma once

#include <sys/socket.h>

/*
 * Returns why the interface `name` cannot carry traffic of `family`, as a predicate such as "is
 * down", or nullptr if no reason is known.
 */
const char *interface_diagnose(const char *name, sa_family_t family);

/*
 * Returns a non-blocking socket that becomes readable when any interface or address changes, and
 * with `should_watch_routes` any route. Returns -1 with errno set.
 */
[[nodiscard]] int interface_monitor_open(bool should_watch_routes);

/*
 * Reads the pending notifications of `fd`. Returns whether the interface `interface_index` may have
 * been removed. It can come back under the same index, but without its group memberships.
 */
[[nodiscard]] bool interface_monitor_read_removal(int fd, unsigned interface_index);
