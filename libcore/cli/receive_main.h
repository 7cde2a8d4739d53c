/* The main function of a receiver: turns its operands and options into sinks. */
#pragma once

#include "cli/filter.h"

/* Completes `config`, which has the transport, and returns the result of filter_main(). */
[[nodiscard]] struct error *receive_main(struct program *program, struct string_list operands,
					 struct filter_config config);
