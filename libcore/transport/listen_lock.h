/*
 * Decides when a program whose link is on stdin may bind its listening addresses.
 *
 * It binds nothing until it has a link of its own, because a process that resumes a link hands its
 * connection to the one that holds the addresses (transport/handover.h). It then takes a lock for
 * each address: an abstract Unix socket, held until exit. A restarted client starts a new process,
 * which connects to that socket. If both belong to one user and the holder's link is suspended, the
 * holder fails its link and exits. No process is ever signalled.
 *
 * A program with no address locks the identity of a client that forwards ports instead, so that
 * its restart leaves no process behind either. Nothing waits for that lock.
 */
#pragma once

#include "session/transport.h"
#include "transport/transport_context.h"

/* `owner` calls listen_lock_set_poll() whenever it runs, and must be the owner of `transport`. */
struct listen_lock_set *listen_lock_set_create(struct transport_context *context,
					       struct transport *transport, struct task *owner);

/* Adds a valid ADDR, and resolves it into `listen_prefetch`. It must precede the first poll. */
void listen_lock_set_add_address(struct listen_lock_set *set, const char *address_text);

/*
 * Returns true once, when the owner must bind the addresses; the link on stdin exists then. Refuses
 * that link if a holder keeps its lock for longer than a dead link takes to time out.
 */
[[nodiscard]] bool listen_lock_set_poll(struct listen_lock_set *set);

/* Call after the addresses have been closed. `set` may be nullptr. */
void listen_lock_set_destroy(struct listen_lock_set *set);
