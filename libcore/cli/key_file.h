/* Files of keys, which only the owner may access. Root may also let a group read. */
#pragma once

#include "net/authorized_keys.h"

/* Reads the file that --key names: 64 hex digits. Every error is an ERROR_INVALID. */
[[nodiscard]] struct error *key_file_read(const char *path, struct key *key);

/* Likewise for --authorized-keys, into the empty `keys`. Any thread may call it. */
[[nodiscard]] struct error *key_file_read_authorized_keys(const char *path,
							  struct authorized_keys *keys);

/*
 * Reads vpipe/loopback.key in the user's XDG state directory, and first creates it if it is
 * missing. This is the key of groups on loopback, where every local user can read and send
 * multicast, so that a check of the sender's uid would not keep the data private.
 */
[[nodiscard]] struct error *key_file_load_loopback_key(struct key *key);
