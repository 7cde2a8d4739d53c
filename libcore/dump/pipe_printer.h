/* Prints the fields that frames and datagrams share: pipe info and responses. */
#pragma once

#include "dump/printer.h"
#include "pipe/chunk.h"

void pipe_printer_print_info(struct printer *printer, const struct pipe_info *info);

void pipe_printer_print_response(struct printer *printer, const struct response *response);
