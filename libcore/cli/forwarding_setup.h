/*
 * The operands that forward a port against the direction of a link: connect: of vpipe-mux, and
 * listen: of vpipe-demux.
 */
#pragma once

#include "cli/filter.h"

/*
 * Moves those operands into `config`, sets its `forwarding`, and calls `main_function` with the
 * other operands. The link must have been selected.
 */
[[nodiscard]] struct error *forwarding_setup_run(
	struct program *program, struct filter_config config,
	struct error *(*main_function)(struct program *program, struct string_list operands,
				       struct filter_config config));
