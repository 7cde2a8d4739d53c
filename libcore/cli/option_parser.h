/* Parses a command line by the option table, with getopt_long(). */
#pragma once

#include "cli/options.h"

/* Initializes `options`, which point into `argv`. Even after an error, call options_clear(). */
[[nodiscard]] struct error *option_parser_parse_arguments(struct options *options,
							  enum program_id program, int argc,
							  char **argv);
