/* The main function of chan-relay: runs links, groups and discovery around one router. */
#pragma once

#include "cli/program.h"

/* Checks the options, and runs until a signal. The result is for program_main(). */
[[nodiscard]] struct error *relay_main(struct program *program);
