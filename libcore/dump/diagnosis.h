/* Describes in sentences which host waited for which. Each result is unescaped, and for free(). */
#pragma once

#include "dump/tracked_link.h"

/* Describes the main wait causes of `flow`, and its current one. Returns nullptr if it has none. */
char *diagnosis_describe_flow(const struct flow *flow);

/* The same for the waits that affect every pipe that `side` sends. */
char *diagnosis_describe_side(const struct tracked_side *side);
