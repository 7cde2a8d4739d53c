/* Prints the fields of each type of frame. */
#pragma once

#include "dump/parsed_frame.h"
#include "dump/printer.h"

/* Completes the line after printer_begin_line(). `pipe_name` is nullptr if it is unknown. */
void frame_printer_print_line(struct printer *printer, const struct parsed_frame *parsed,
			      const char *pipe_name);
