/* Opens the further connections of an outgoing parallel link (-P), and replaces those it loses. */
#pragma once

#include "link/link.h"
#include "session/connector.h"
#include "session/engine_context.h"

/*
 * Copies `spec`. `owner` calls subflow_dialer_poll() whenever it is woken. `max_connection_count`
 * includes the link's primary connection.
 */
[[nodiscard]] struct subflow_dialer *subflow_dialer_create(const struct engine_context *engine,
							   struct connector *connector,
							   const struct link_spec *spec,
							   size_t max_connection_count,
							   struct task *owner);

/* Cancels the attempts in progress. nullptr is ignored. */
void subflow_dialer_destroy(struct subflow_dialer *dialer);

/* Starts, continues or cancels attempts for `link`, which `label` names in messages. */
void subflow_dialer_poll(struct subflow_dialer *dialer, struct link *link, const char *label);
