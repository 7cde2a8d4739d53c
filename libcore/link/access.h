/*
 * Access control for the pipes of a link whose peer is an authenticated sender or receiver; see
 * AUTHENTICATED PEERS in vpipe-wire(5). For any other peer, everything is allowed and unchanged.
 *
 * Only three frames name a node or a pipe: OPEN, ANSWER and START. Each passes through here. Every
 * other frame refers by number to a pipe that an OPEN on the same link has admitted.
 */
#pragma once

#include "base/lru_map.h"
#include "link/handshake.h"

struct access_control {
	const struct handshake *handshake;
	struct lru_map requests; /* open pipes to the peer that accept replies */
	uint64_t denied_count;   /* of pipes, in both directions */
	enum pipe_right last_denied_right;
};

/* `handshake` must outlive `access`. */
void access_init(struct access_control *access, const struct handshake *handshake);
void access_clear(struct access_control *access);

/* Incoming frames. */

/* Makes the peer the origin of `info`, whatever its OPEN claims. */
void access_bind_origin(const struct access_control *access, struct pipe_info *info);

/* Likewise makes it the subscriber of `response`, if that names one. */
void access_bind_subscriber(const struct access_control *access, struct response *response);

/*
 * Returns whether the peer may open `pipe` (RIGHT_SEND) or be sent it (RIGHT_RECEIVE). If not, logs
 * the denial, and rejects `pipe` as its consumer.
 */
[[nodiscard]] bool access_admit_pipe(struct access_control *access, enum pipe_right right,
				     struct pipe *pipe);

/* Outgoing frames. */

/* Whether access_admit_pipe() would let the peer receive a pipe with `info`. */
bool access_can_receive(const struct access_control *access, const struct pipe_info *info);

/* Whether the peer is the destination of the addressed pipe `info`. */
bool access_is_addressee(const struct access_control *access, const struct pipe_info *info);

/* Prepares `info` for OPEN, and allows replies to it until access_close_pipe(). */
void access_open_pipe(struct access_control *access, struct pipe_info *info);
void access_close_pipe(struct access_control *access, const struct pipe_info *info);

/* Reduces the encoded `start_list`, which may be empty, to the peer's entry. */
void access_filter_start_list(const struct access_control *access, struct slice *start_list);

/* Returns an ERROR_REFUSED that sums up the denied pipes without naming them, or nullptr. */
[[nodiscard]] struct error *access_summarize_denials(const struct access_control *access);
