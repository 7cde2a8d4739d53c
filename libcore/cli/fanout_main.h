/* The body of vpipe-fanout. */
#pragma once

#include "cli/program.h"

[[nodiscard]] struct error *fanout_main(struct program *program);
