/* Turns the link options into a connector and, for vpipe-mux and vpipe-demux, a transport. */
#pragma once

#include "cli/filter.h"

/* Checks that each listener has the key that it requires, and that --resume applies. */
[[nodiscard]] struct error *link_setup_check_links(const struct program *program);

/* The same for the single link of a filter, which is `default_kind` if no option selects one. */
[[nodiscard]] struct error *link_setup_select_link(struct program *program,
						   enum link_spec_kind default_kind);

/* Returns the connector for --key or --no-key. */
struct connector *link_setup_create_connector(struct program *program);

/* The `open_transport` of struct filter_config. */
[[nodiscard]] struct transport *link_setup_open_transport(struct program *program,
							  const struct filter_config *filter,
							  struct transport_config config,
							  struct task *owner);
