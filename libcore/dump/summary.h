/* The output of --summary. Both functions require dissector_end_capture(). */
#pragma once

#include "dump/dissector.h"

void summary_print_text(const struct dissector *dissector, FILE *out);

/* Prints one object, on one line. */
void summary_print_json(const struct dissector *dissector, FILE *out);
