/* --hostfile: host patterns, one to a line, with comments from # on. */
#pragma once

#include "base/host_list.h"

/* Appends the hosts of the file at `path`. Every error is a usage error. */
[[nodiscard]] struct error *host_file_read(const char *path, struct host_list *hosts);
