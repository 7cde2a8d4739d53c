/* A node's links as a transport: decides which connections are accepted, and when all are over. */
#pragma once

#include "session/pending_connection.h"

struct link_manager {
	struct transport transport;
	struct link_table table;

	/* Private. */
	struct task task;
	struct task *owner;
	struct pending_queue pending;
	const char *listen_address;  /* of the latest listener; nullptr while there is none */
	uint64_t accept_deadline_ns; /* for the first peer */
};

/* Takes over `connector`. `transport.destroy` releases the manager. */
struct link_manager *link_manager_create(struct engine_context *engine, struct connector *connector,
					 const struct transport_config *config, struct task *owner);

/*
 * Listens or dials. The text of `spec` must outlive the manager. Returns false if it cannot listen,
 * which is reported to the transfer table.
 */
bool link_manager_add_link(struct link_manager *manager, const struct link_spec *spec);

/* For the connector. Takes over the connection and the access error of `incoming`. */
void link_manager_accept_connection(struct link_manager *manager,
				    const struct incoming_connection *incoming);
