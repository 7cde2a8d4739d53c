/* The life cycle of one link within a node, and the table of a node's links. */
#pragma once

#include "route/peering.h"
#include "session/reconnect.h"
#include "session/subflow_dialer.h"
#include "session/transport.h"

/*
 *   OPEN --------shut_down--> CLOSING
 *    | interrupt               | interrupt
 *    v                         v
 *   INTERRUPTED --shut_down--> ABORTING
 */
enum link_table_state { LINKS_OPEN, LINKS_CLOSING, LINKS_INTERRUPTED, LINKS_ABORTING };

enum first_peer { FIRST_PEER_NONE, FIRST_PEER_FILTER, FIRST_PEER_RELAY };

struct link_table {
	struct engine_context *engine;
	struct connector *connector;
	struct transport_config config;
	struct task *owner; /* woken when a session ends, and for `first_peer` and `stdin_link` */
	enum link_table_state state;
	LIST_HEAD(, link_session) sessions;
	size_t session_count;
	size_t on_demand_count;
	struct dedup_cache dedup_cache; /* of a receiver, for relays and resumable senders */
	enum first_peer first_peer;
	bool has_forwarding_sender; /* the first peer is a sender that forwards ports */
	bool has_failed_link;
	struct link *stdin_link; /* or nullptr */
	bool has_lost_stdin;     /* the link on stdin has closed */
};

enum link_session_kind {
	SESSION_ACCEPTED,
	SESSION_ON_STDIN,
	SESSION_DIALED,
	SESSION_PERSISTENT, /* a relay's -c or --via: a closed link is replaced by a new one */
	SESSION_ON_DEMAND,  /* dialed for discovery, and closed when idle */
};

struct link_session {
	struct link *link; /* nullptr while SESSION_PERSISTENT is between two links */
	LIST_ENTRY(link_session) entry;

	/* Private. */
	struct task task;
	struct link_table *table;
	enum link_session_kind kind;
	char *label;
	char *previous_error;  /* of the previous link of SESSION_PERSISTENT; or nullptr */
	struct link_spec spec; /* only SESSION_PERSISTENT reads its text again */
	struct reconnect reconnect;
	struct subflow_dialer *subflow_dialer; /* of an outgoing link with -P; else nullptr */
	struct peering peering;                /* owns `link` in a relay */
	struct id relay_id; /* the peer that responded last or, on demand, that must respond */
	uint64_t idle_check_ns;
	uint64_t checked_pipe_count; /* that the link had carried at the last idle check */
	uint64_t interrupt_ns;       /* when the session first saw the interrupt; or 0 */
	bool has_announced;          /* the subscriptions, since the link last came up */
};

/*
 * Both start a session, which frees itself when its link has closed. The first takes over the
 * connection of `incoming`, and returns the new link. For the second, `spec` is as for a dialer;
 * `relay_id` is nullptr, or the relay that discovery expects at the address.
 */
struct link *link_session_accept(struct link_table *table,
				 const struct incoming_connection *incoming);
void link_session_dial(struct link_table *table, const struct link_spec *spec,
		       const struct id *relay_id);

void link_session_destroy(struct link_session *session);

/*
 * Passes `connection`, which has received HELLO, to the link that it resumes, is added to, or whose
 * restarted peer it comes from. Returns false, and leaves it to the caller, if there is none.
 */
[[nodiscard]] bool link_table_attach_connection(struct link_table *table,
						struct connection *connection, const char *label);

/* Closes each link whose principal has been revoked. */
void link_table_close_revoked_links(struct link_table *table);

/* Sets `state`, and applies it to every link. */
void link_table_set_state(struct link_table *table, enum link_table_state state);
bool link_table_is_interrupted(const struct link_table *table);
