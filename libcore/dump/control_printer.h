/* Prints the orders and reports of vpipe-fanout. */
#pragma once

#include "dump/parsed_frame.h"
#include "dump/printer.h"

/* Adds an item for each whole message in `parsed`, if `pipe_name` is that of a control pipe. */
void control_printer_print_messages(struct printer *printer, const struct parsed_frame *parsed,
				    const char *pipe_name);
