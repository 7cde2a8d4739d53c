/* Errors for unknown options, with similar names or the programs that have the option. */
#pragma once

#include "cli/options.h"

/* `argument` starts with "--", and may end in "=VALUE". */
[[nodiscard]] struct error *option_suggest_explain_long(enum program_id program,
							const char *argument);
[[nodiscard]] struct error *option_suggest_explain_short(enum program_id program, char letter);
