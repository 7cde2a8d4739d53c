/* The HELLO exchange that starts or resumes a link, and the parameters that it negotiates. */
#pragma once

#include "link/connection.h"
#include "link/link_config.h"

/*
 * PEER_UNSEEN --PREFACE--> PEER_CONTACTED --valid HELLO--> PEER_IDENTIFIED
 *                                 ^---handshake_renew_identity()---'
 */
enum peer_state {
	PEER_UNSEEN,
	PEER_CONTACTED,
	PEER_IDENTIFIED, /* both peers have `link_id` and `secret` */
};

struct handshake {
	const struct link_config *config;
	enum peer_state peer_state;
	struct hello peer;           /* the last valid HELLO, without its proof */
	struct principal *principal; /* of the connection of that HELLO, or nullptr */
	char peer_name[MAX_NAME_LENGTH + 1];
	char peer_patterns[MAX_CONNECT_PATTERNS_LENGTH + 1];
	uint32_t initial_window; /* of each incoming stream, as announced in the local HELLO */
	bool is_two_way;
	bool is_direct; /* neither peer is a relay, so a pipe has only one possible subscriber */

	/* Chosen by the initiator. */
	bool is_parallel;           /* requested; `peer.reorder_bytes` shows the peer's agreement */
	uint64_t resume_timeout_ns; /* 0 if the link is not resumable */
	struct id link_id;
	struct key secret;
	uint32_t generation; /* the number of connections made with this `link_id` */
};

/* `config` must outlive `handshake`. */
void handshake_init(struct handshake *handshake, const struct link_config *config);
void handshake_clear(struct handshake *handshake);

/* Derives a new `link_id` and `secret` from the current ones, for a link with a new peer. */
void handshake_renew_identity(struct handshake *handshake);

/*
 * Continues the exchange on `connection`; the local HELLO reports `received_frame_count`. Returns
 * true once it has succeeded. A failure is recorded in `connection->error`.
 */
[[nodiscard]] bool handshake_advance(struct handshake *handshake, struct connection *connection,
				     uint64_t received_frame_count);

/* As handshake_advance(), for a connection that is added to a parallel link. */
[[nodiscard]] bool handshake_advance_subflow(const struct handshake *handshake,
					     struct connection *connection);

/* Whether the link has `link_id` and `secret`, by which other connections find it. */
bool handshake_has_identity(const struct handshake *handshake);

/* Whether the HELLO of `connection` proves `secret`, with a generation that is not a replay. */
[[nodiscard]] bool handshake_is_proof_valid(const struct handshake *handshake,
					    const struct connection *connection);
