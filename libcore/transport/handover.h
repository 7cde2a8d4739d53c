/*
 * Resumes a --via link, or adds a subflow to it, with no daemon on the remote host. The process
 * that has a resumable or parallel link on its stdin and stdout listens on an abstract Unix socket.
 * When ssh is run again, the same user's new process (the successor) passes its descriptors there.
 * It stays alive until they are no longer used, since its exit would end the ssh session.
 */
#pragma once

#include "transport/connection_io.h"

/* Received descriptors are opened in `set`, and passed to the link manager of its connector. */
struct handover *handover_create(struct connection_io_set *set);

/* Sends `exit_status` to the latest successor that resumed the link. */
void handover_destroy(struct handover *handover, int exit_status);

/*
 * The hook for the connection on stdin and stdout. It passes the connection on if that is for
 * another process's link, and maintains the connector's `handover_state`.
 */
struct handover_hook *handover_get_hook(struct handover *handover);

/* Start and stop accepting successors for `link_id`. */
[[nodiscard]] struct error *handover_listen(struct handover *handover, const struct id *link_id,
					    bool is_resumable);
void handover_stop_listening(struct handover *handover);
