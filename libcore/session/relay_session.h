/* A running relay: its router, links and groups, the dials for discovery, and its shutdown. */
#pragma once

#include "session/group_session.h"
#include "session/link_manager.h"

constexpr size_t MAX_ON_DEMAND_LINKS = 1024;

struct relay_config {
	struct tee_config tee; /* its budget and log are those of the engine context */
	bool allows_compression;
	uint64_t resume_timeout_ns;  /* or 0 for the default */
	size_t max_connection_count; /* as in struct transport_config */
};

struct relay_session {
	struct router router;
	struct link_manager *links;
	struct discovery_ops discovery_ops;

	/* Private. */
	struct task *owner;
	struct transport **groups;
	size_t group_count;
	uint64_t shutdown_deadline_ns; /* NEVER until the shutdown starts */
};

/* Takes over `connector`. `owner` calls relay_session_poll() whenever it is woken. */
void relay_session_init(struct relay_session *relay, struct engine_context *engine,
			struct connector *connector, struct relay_config config,
			struct task *owner);

/* `exit_status` is as in struct transport. The router's discovery must be cleared afterwards. */
void relay_session_clear(struct relay_session *relay, int exit_status);

/* The arguments are those of group_session_create(). */
void relay_session_add_group(struct relay_session *relay, struct network *network,
			     const char *label, struct group_config config);

enum relay_state { RELAY_RUNNING, RELAY_STOPPING, RELAY_STOPPED };

/* Starts the shutdown if `is_interrupted`, on a fatal error, or when the link on stdin closes. */
enum relay_state relay_session_poll(struct relay_session *relay, bool is_interrupted);
