/* The output of --svg: each flow's progress over time, with its stalls and repairs. */
#pragma once

#include "dump/analysis.h"

/* Plots the flows with the longest durations. `analysis` must have `has_time_series` set. */
void plot_write_svg(const struct analysis *analysis, FILE *out);
