/* The connector of a simulated node, on which it runs the connection management of session/. */
#pragma once

#include "session/link_manager.h"
#include "support/random.h"

struct sim_connector {
	struct connector connector;
	struct random *random;
	/* As in struct dialer. The label of `dialer` is the text of the link_spec. */
	struct connection *(*connect)(struct sim_connector *connector, const struct dialer *dialer,
				      struct id resume_id, struct error **error);
	bool (*diagnose_login_failure)(struct dialer *dialer); /* of its dialers; or nullptr */
	bool is_listening;
	uint64_t dialer_count; /* one for each outgoing link or subflow so far */
};

/* Returns the interface for link_manager_create(). `random` and `connect` are the caller's to set.
 */
struct connector *sim_connector_reset(struct sim_connector *connector);

/* Passes `connection` to the link manager. */
void sim_connector_accept(struct sim_connector *connector, struct connection *connection,
			  enum connection_origin origin);
