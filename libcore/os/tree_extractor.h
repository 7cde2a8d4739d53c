/*
 * Extracts an untrusted pax archive into an empty, private directory, durably.
 *
 * The entries must be in depth-first order below one root. Each is created, exclusively, in a
 * directory that this module has created and holds open, so no symbolic link is ever followed.
 * libarchive's own extraction is not used: it changes the umask and the working directory of all
 * threads, and retains every directory in memory.
 */
#pragma once

#include <stdio.h>

#include "base/input_stream.h"

/* All of it is borrowed. */
struct tree_extractor_config {
	struct input_stream *prefix; /* the first part of the archive, or nullptr */
	int archive_fd;              /* the rest */
	int root_fd;                 /* gets the metadata of the archive's root */
	FILE *journal;               /* to write as os/tree_journal.h describes, or nullptr */
};

/*
 * Reads the archive to its end, and blocks. Devices, and files with set-uid or set-gid bits or
 * capabilities, are refused. Owners, and extended attributes other than user.* and ACLs, are
 * ignored. An error names the entry.
 */
[[nodiscard]] struct error *tree_extractor_run(const struct tree_extractor_config *config);
