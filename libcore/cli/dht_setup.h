/* --dht and --bootstrap: runs relay discovery on a DHT node, and publishes the listen addresses. */
#pragma once

#include "cli/program.h"
#include "route/router.h"

[[nodiscard]] struct error *dht_setup_check_options(const struct program *program);

/*
 * Sets `router->discovery`. On failure, reports the error to the transfer table and returns
 * nullptr.
 */
[[nodiscard]] struct dht_service *dht_service_open(struct program *program, struct router *router,
						   struct discovery_ops *discovery_ops);

/* nullptr is ignored. */
void dht_service_close(struct dht_service *service);
