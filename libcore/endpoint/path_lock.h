/*
 * Passes the path of a sink from one receiving process to the next. After its sender has restarted,
 * the remote process of --via still waits to resume, and holds the partial file or the device that
 * its successor needs.
 *
 * The lock is an abstract Unix socket, to which a waiting process of the same user connects. It is
 * advisory: the lock of a partial file and the claim of a device are what keep two writers apart.
 */
#pragma once

#include "net/address.h"
#include "session/engine_context.h"

/* `owner` is woken when it must call one of the next two functions again. */
[[nodiscard]] struct path_lock *path_lock_create(struct engine_context *engine,
						 const char *real_path, struct task *owner);

/*
 * Returns true once the wait is over: the lock is held, or cannot be had, or its holder has kept it
 * for longer than a dead link takes to time out.
 */
[[nodiscard]] bool path_lock_poll(struct path_lock *lock);

/* Returns whether another process has asked for the lock since the last call. */
[[nodiscard]] bool path_lock_consume_request(struct path_lock *lock);

/* `lock` may be nullptr. */
void path_lock_destroy(struct path_lock *lock);
