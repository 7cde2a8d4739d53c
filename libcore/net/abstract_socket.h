/*
 * SOCK_SEQPACKET sockets with abstract addresses, by which the processes of one user find each
 * other. A file in /tmp would be left behind, and XDG_RUNTIME_DIR is removed at the last logout.
 */
#pragma once

#include "base/id.h"
#include "base/units.h"
#include "net/address.h"

/* A lock is a listening socket. A connection to it asks its holder to release it. */
constexpr uint64_t LOCK_REQUEST_INTERVAL_NS = 50 * MILLISECOND;
constexpr uint64_t LOCK_RELEASE_TIMEOUT_NS = 3 * SECOND; /* after the holder's link has timed out */

struct address abstract_socket_get_address(const struct id *id);

/* Returns the address of this user's lock `name`, which may have any length. */
struct address abstract_socket_get_lock_address(const char *name);

/* Returns a non-blocking socket, or -1 if no process of this user accepts it at `address`. */
[[nodiscard]] int abstract_socket_connect(const struct address *address);

/* Any user can bind or connect to an abstract address, so both sides must check. */
bool abstract_socket_is_same_user(int fd);

/* For messages. Returns 0 if the peer is in another PID namespace. */
pid_t abstract_socket_get_peer_pid(int fd);
