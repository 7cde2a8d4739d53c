/* Renders a relay's status as text tables, or as a Graphviz graph. */
#pragma once

#include <jansson.h>

/* `status` is a result of relay_status_build_json(), and is untrusted. The text is for free(). */
char *status_format_tables(const json_t *status);
char *status_format_dot(const json_t *status);
