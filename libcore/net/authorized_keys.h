/*
 * The table of --authorized-keys: one key for each client, with its principal. A client selects its
 * key by the TLS PSK identity. vpipe-security(7) gives the syntax of the file.
 */
#pragma once

#include "base/key.h"
#include "base/scheduler.h"
#include "base/tree.h"
#include "pipe/principal.h"

struct authorized_key {
	struct key key;
	struct principal *principal; /* no other line shares it */
	size_t line_number;

	/* Private. */
	struct key identity;
	RB_ENTRY(authorized_key) entry;
};

/* Zero-initialized, it is empty. */
struct authorized_keys {
	size_t count;
	struct task *observer; /* woken when a principal is revoked; or nullptr */

	/* Private. */
	RB_HEAD(authorized_key_tree, authorized_key) tree;
};

/* Returns the public PSK identity of `key`, from which neither the key nor its node follows. */
struct key authorized_keys_derive_identity(const struct key *key);

/*
 * Fills the empty `keys` from `text`, which is modified. After an error, which gives the line
 * number and quotes nothing, `keys` is empty. Any thread may call it.
 */
[[nodiscard]] struct error *authorized_keys_parse(struct authorized_keys *keys, char *text);

/* Returns the key whose identity is the `size` bytes of `identity`, or nullptr. */
const struct authorized_key *authorized_keys_find_key(struct authorized_keys *keys,
						      const uint8_t *identity, size_t size);

/*
 * Moves the contents of `new_keys` into `keys`. A key with the same node and rights in both keeps
 * its principal. Revokes the other principals of `keys`, and returns their number.
 */
size_t authorized_keys_replace(struct authorized_keys *keys, struct authorized_keys *new_keys);

/* Wipes and removes all keys. It revokes nothing. */
void authorized_keys_clear(struct authorized_keys *keys);
