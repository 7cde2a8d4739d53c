/*
 * The link engine: multiplexes pipes over a connection, as a port of the switch. A resumable link
 * outlives its connections, and a parallel link has subflows beside its primary connection. The
 * owner supplies them, and its task is woken whenever the link changes state or needs a connection.
 * vpipe-wire(5) specifies the protocol.
 */
#pragma once

#include "link/liveness.h"

/*
 * STARTING --handshake--> UP --connection lost--> SUSPENDED
 *                          ^------handshake-----------'
 *
 * Only a resumable link is suspended. Every state can lead to CLOSED, which is final.
 */
enum link_state { LINK_STARTING, LINK_UP, LINK_SUSPENDED, LINK_CLOSED };

struct link_counters {
	uint64_t sent_frame_count; /* sequenced frames only */
	uint64_t acked_frame_count;
	uint64_t redelivery_bytes; /* of messages retained for a restarted receiver */
};

/* Copies `config`. */
[[nodiscard]] struct link *link_create(const struct link_config *config, struct task *owner);

/* Fails the pipes that `link` still carries, and frees it. */
void link_destroy(struct link *link);

enum link_state link_get_state(const struct link *link);

/* Returns why a closed link failed; nullptr if it closed normally or is not closed. */
const char *link_get_error(const struct link *link);

/* Returns the peer's HELLO, which is valid once the link has been up. */
const struct hello *link_get_peer(const struct link *link);

/* Returns the authenticated peer, also while the link is suspended; nullptr if it has none. */
const struct principal *link_get_principal(const struct link *link);

/* Returns the port, which is attached to the switch from the first handshake until LINK_CLOSED. */
struct port *link_get_port(struct link *link);

/* Returns the id by which a new connection resumes the link or is added to it; nil if none can. */
struct id link_get_id(const struct link *link);

struct link_counters link_get_counters(const struct link *link);

/* Returns when a sequenced frame was last received or acknowledged. */
uint64_t link_get_progress_time(const struct link *link);

/* Whether the link is suspended, has failed to connect, or misses a heartbeat of its peer. */
bool link_is_peer_unresponsive(const struct link *link);

/* Of the latest connection. */
enum connection_activity link_get_activity(const struct link *link);

bool link_is_two_way(const struct link *link);
bool link_needs_connection(const struct link *link);
bool link_is_resumable(const struct link *link);

/* Whether the link is up, and both peers have agreed on subflows. */
bool link_is_parallel(const struct link *link);

/* Whether a parallel link has carried enough to justify subflows, and is not closing. */
bool link_needs_subflows(const struct link *link);

/* Returns the minimum round-trip time of the path, or 0 if it is unknown. */
uint64_t link_get_rtt_ns(const struct link *link);

/* Returns the number of connections of a parallel link, the primary included. */
size_t link_count_connections(const struct link *link);

/*
 * Whether the peer runs this program with --via, and itself prints to the shared stderr the
 * failures that are reported to it: those of pipes while the link is up, and the link's once it is
 * closed.
 */
bool link_peer_prints_failures(const struct link *link);

/* Makes `link`, which has no connection, the owner of `connection`. */
void link_attach_connection(struct link *link, struct connection *connection);

/*
 * Continues the handshake of `connection`, and returns true once the link has taken it over as a
 * subflow. Otherwise the caller still owns it, and its `error` shows whether it has failed.
 */
[[nodiscard]] bool link_add_subflow(struct link *link, struct connection *connection);

/*
 * Replaces the link's connection by the established `connection`, if its HELLO proves the resume
 * secret. Otherwise refuses `connection` and returns false. Either way the caller gives it up.
 */
bool link_resume(struct link *link, struct connection *connection);

/*
 * Attaches the established `connection` if it comes from the restarted peer of a suspended link.
 * Otherwise returns false, and the caller still owns `connection`. A relay's link closes instead,
 * if that peer forwards ports, and also returns false.
 */
[[nodiscard]] bool link_replace_peer(struct link *link, struct connection *connection);

/* Reports a failed connection attempt. The link closes, or keeps `reason` for its timeout error. */
void link_handle_connect_error(struct link *link, const char *reason);

/* Restarts the timeouts of a link that is not up, while its connection prompts the user. */
void link_restart_handshake_timeout(struct link *link);

/* Declares that no more local pipes will open. The link closes once it carries no pipe. */
void link_shut_down(struct link *link);

/* As link_shut_down(), but also discards further data from the peer, and sends `reason` in BYE. */
void link_interrupt(struct link *link, const char *reason);

/* Closes the link at once, with the formatted error. */
void link_fail(struct link *link, const char *format, ...) PRINTF_LIKE(2, 3);

/* As link_fail(), but a link that is up also sends `reason` to the peer in a REFUSE frame. */
void link_refuse(struct link *link, const char *reason);

/*
 * Refuses the peer if its principal has been revoked. A resumable peer whose key is still
 * authorized is told to start a new link, unless this was the program's only one.
 */
void link_close_if_revoked(struct link *link);
