/* Prefixes each line of a pipe with a label and a separator, as for --tag. */
#pragma once

#include "pipe/chunk.h"

struct line_prefixer;

/* `label` is escaped. Lines end in NUL if `kind` is PIPE_NULL, and otherwise in a newline. */
struct line_prefixer *line_prefixer_create(const char *label, const char *separator,
					   enum pipe_kind kind);
void line_prefixer_destroy(struct line_prefixer *prefixer);

/* Returns the input size for which one call's output is at most 2M. */
size_t line_prefixer_get_max_input(const struct line_prefixer *prefixer);

/* Returns a prefixed copy of `input`, whose first `*complete_size` bytes are complete lines. */
struct slice line_prefixer_add_prefixes(struct line_prefixer *prefixer, const struct slice *input,
					size_t *complete_size);

/* Ends the current line. Returns its missing terminator, or an empty slice. */
struct slice line_prefixer_terminate_line(struct line_prefixer *prefixer);
