/* The main function of chan-relay --status: queries a running relay, and prints its status. */
#pragma once

#include "cli/program.h"

/* The result is for program_main(). */
[[nodiscard]] struct error *status_client_main(struct program *program);
