/*
 * Access control for links without a key: every local user can reach loopback, so the process at
 * the other end of the socket must run as our effective user or as root.
 */
#pragma once

#include "base/error.h"

/*
 * Both return nullptr if the peer is allowed, ERROR_REFUSED if it is another user, and ERROR_SYSTEM
 * if the kernel cannot tell, as when the peer has closed its socket.
 */

/* `fd` is an accepted socket. A Unix socket is allowed: the mode of its file has decided. */
[[nodiscard]] struct error *peer_user_check_client(int fd);

/* `fd` is a connected socket. An address other than loopback or a Unix socket is allowed. */
[[nodiscard]] struct error *peer_user_check_server(int fd);
