/* The main function of a sender: turns its operands and options into sources and reply sinks. */
#pragma once

#include "cli/filter.h"

/* Completes `config`, which has the transport, and returns the result of filter_main(). */
[[nodiscard]] struct error *send_main(struct program *program, struct string_list operands,
				      struct filter_config config);
