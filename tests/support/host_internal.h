/* What the files of a simulated host share with each other, and with the network. */
#pragma once

#include "support/sim_network.h"

struct host *host_create(struct sim_network *network, enum link_role role, size_t index);

/* The process exits, and closes its links and groups. */
void host_terminate(struct host *host);

/* `host` must have terminated. */
void host_destroy(struct host *host);

/* For struct sim_connector. The first number in the label of `dialer` is the index of a host. */
struct connection *host_connect(struct sim_connector *connector, const struct dialer *dialer,
				struct id resume_id, struct error **error);

void host_connections_clear(struct sim_network *network);

void host_start_discovery(struct host *host);
