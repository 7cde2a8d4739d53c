/* Turns the group options into a configuration and, for mcast-send and mcast-recv, a transport. */
#pragma once

#include "cli/filter.h"
#include "transport/multicast_io.h"

/* Initializes `config` for `text`, which is GROUP[%INTERFACE], and applies the rules for keys. */
[[nodiscard]] struct error *group_setup_build_config(struct program *program, const char *text,
						     struct multicast_io_config *config);

/* The same for a filter's first operand. Sets `other_operands` to the operands that follow it. */
[[nodiscard]] struct error *group_setup_parse_operands(struct program *program,
						       struct multicast_io_config *config,
						       struct string_list *other_operands);

/* The `open_transport` of struct filter_config, for `filter->group`. */
[[nodiscard]] struct transport *group_setup_open_transport(struct program *program,
							   const struct filter_config *filter,
							   struct transport_config config,
							   struct task *owner);
