/* A relay's response to `chan-relay --status`: one JSON object, sent in an ordinary pipe. */
#pragma once

#include <jansson.h>

#include "route/router_state.h"

constexpr char STATUS_PIPE_NAME[] = "/status";

/* Returns a new object with `relay`, `links`, `routes` and `pipes`; see chan-relay(1). */
json_t *relay_status_build_json(struct router *router);

void relay_status_send_json(struct neighbour *observer);

/* Returns a one-line summary, for free(). */
char *relay_status_format_summary(struct router *router);
