/* The body of vpipe-dump: opens the capture, dissects it, and writes the selected outputs. */
#pragma once

#include "cli/program.h"
#include "dump/input.h"

/* The result is for program_main(). Later errors are logged, and set `program->exit_status`. */
[[nodiscard]] struct error *dump_main(struct program *program, struct input_signals signals);
