/* Reads the file of --authorized-keys again, on a worker thread, and logs the result. */
#pragma once

#include "base/log.h"
#include "net/authorized_keys.h"
#include "os/event_loop.h"

/* The arguments must outlive the reloader. */
[[nodiscard]] struct key_reloader *key_reloader_create(struct event_loop *loop, struct log *log,
						       const char *path,
						       struct authorized_keys *keys);

/* Both ignore nullptr. If the file has an error, `keys` is not modified. */
void key_reloader_start_reload(struct key_reloader *reloader);
void key_reloader_destroy(struct key_reloader *reloader);
