/* The HELLO of an authenticated peer: whether its rights allow its role, and which node it is. */
#pragma once

#include "link/frame.h"
#include "pipe/principal.h"

/* Returns an ERROR_REFUSED if `principal` has no right to what `hello` requests. */
[[nodiscard]] struct error *admission_check_hello(const struct principal *principal,
						  const struct hello *hello);

/*
 * Replaces the name of `hello->node` by that of `principal`, which must outlive `hello`. Unless the
 * peer is a relay, its id becomes a hash of that name and `claimed_id`. Every table that is keyed
 * by a node id, here or beyond a relay, thereby keeps the nodes of two principals apart.
 */
void admission_bind_node(const struct principal *principal, struct hello *hello);
