/* Queries of the controlling terminal. Each is false if the process has none. */
#pragma once

#include "os/process_tree.h"

/* Whether this process is in the foreground process group. */
bool terminal_is_foreground();

/* Whether a process of `tree` appears to be waiting for input at a prompt. */
bool terminal_has_prompt(const struct process_tree *tree);
