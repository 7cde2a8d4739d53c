/* A non-blocking connect: resolves the address on a worker, and tries each result in order. */
#pragma once

#include "net/address.h"
#include "os/thread_pool.h"

/* `owner` is woken whenever it should call async_connect_poll(). */
struct async_connect *async_connect_start(struct thread_pool *resolver_pool,
					  const struct address *address, uint64_t timeout_ns,
					  struct task *owner);

/*
 * Returns the connected non-blocking socket, which the caller owns. Returns -1 while the request is
 * in progress, and also with the cause in `*error` if it has failed. Unless it is in progress, the
 * request is destroyed and `*request` is cleared.
 */
[[nodiscard]] int async_connect_poll(struct async_connect **request, struct error **error);

/* Cancels `request`. nullptr is ignored. */
void async_connect_destroy(struct async_connect *request);
