/* Maps each descriptor and path that the user names as an output to a single sink. */
#pragma once

#include "endpoint/sink_file.h"

/* The owner sets up `files` and `byte_write_mode`, and zeroes the rest. */
struct sink_registry {
	struct sink_file_set files;
	enum write_mode byte_write_mode; /* for a byte pipe in a regular file */
	SLIST_HEAD(, fd_sink_entry) fd_sinks;
};

/* Each returns a new reference, or nullptr on error. A second request makes the sink shared. */
[[nodiscard]] struct sink *sink_registry_open_fd(struct sink_registry *registry, int fd,
						 struct error **error);
[[nodiscard]] struct sink *sink_registry_open_path(struct sink_registry *registry, const char *path,
						   struct error **error);

void sink_registry_clear(struct sink_registry *registry);
