/* The body of `vpipe-fanout --agent COMMAND`, which the operator's process runs on each host. */
#pragma once

#include "cli/program.h"

/* Serves the link on stdin and stdout, and runs `command` with the user's shell. */
[[nodiscard]] struct error *fanout_agent_main(struct program *program, char *command);
