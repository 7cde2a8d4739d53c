/* Prints the fields and records of each type of datagram. */
#pragma once

#include "dump/tracked_group.h"

/* Completes the line after printer_begin_line(). `group` has the names, and may be nullptr. */
void datagram_printer_print_line(struct printer *printer, const struct parsed_datagram *parsed,
				 struct tracked_group *group);
