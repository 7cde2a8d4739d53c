/* Listening sockets on every address that an ADDR resolves to. */
#pragma once

#include "net/address_lookup.h"
#include "os/cleanup_process.h"

/*
 * `type` is SOCK_STREAM or SOCK_SEQPACKET. `owner` is woken when a connection may be waiting. It
 * blocks for a host name that is not in `prefetch`.
 */
[[nodiscard]] struct listener *listener_open(const struct address *address,
					     struct address_prefetch *prefetch, int type,
					     struct task *owner,
					     struct cleanup_process *cleanup_process,
					     struct log *log, struct error **error);

/* Returns the local address of the first socket, with the port that the kernel chose for port 0. */
struct socket_address listener_get_address(const struct listener *listener);

/* Returns a non-blocking socket and stores its `peer`, or returns -1 if none is waiting. */
[[nodiscard]] int listener_accept(struct listener *listener, struct socket_address *peer);

/* Removes a Unix socket's file, as the cleanup process does after a crash. nullptr is ignored. */
void listener_close(struct listener *listener);
