/* Host name resolution in a worker thread, so that a slow name server stalls no link. */
#pragma once

#include "net/address.h"
#include "os/thread_pool.h"

/* Lookups that are started ahead of their use. Zero-initialize it. */
SLIST_HEAD(address_prefetch, address_lookup);

/* Starts address_resolve() for `address` in `pool`. `owner` is woken when it is done. */
struct address_lookup *address_lookup_start(struct thread_pool *pool, const struct address *address,
					    struct task *owner);

bool address_lookup_is_done(const struct address_lookup *lookup);

/* Destroys `lookup`, which must be done, and returns its result as address_resolve() does. */
[[nodiscard]] struct error *address_lookup_finish(struct address_lookup *lookup,
						  struct address_list *list);

/* `lookup` may be nullptr, or still running. */
void address_lookup_destroy(struct address_lookup *lookup);

/* Starts a lookup if `address` has a host name. The parameters are as above. */
void address_prefetch_add(struct address_prefetch *prefetch, struct thread_pool *pool,
			  const struct address *address, struct task *owner);

bool address_prefetch_is_done(const struct address_prefetch *prefetch);

/* As address_resolve(), but consumes a finished lookup of `address` if `prefetch` has one. */
[[nodiscard]] struct error *address_prefetch_resolve(struct address_prefetch *prefetch,
						     const struct address *address,
						     struct address_list *list);

void address_prefetch_clear(struct address_prefetch *prefetch);
