/*
 * Reads a directory tree as a pax archive: depth first, with the names of each directory in byte
 * order, and without access or change times. So an unchanged tree gives the same bytes every time.
 * libarchive's own traversal is not used, because it neither sorts nor detects changes.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/input_stream.h"
#include "pipe/attributes.h"
#include "pipe/delta.h"

enum archiver_mode : uint8_t {
	ARCHIVE_SOURCE,
	/* Digests verify a kept tree, so changes, mounts and unreadable entries are ignored. */
	ARCHIVE_KEPT,
	ARCHIVE_AND_REMOVE_KEPT, /* each file once it is read, so that a copy needs little space */
};

/* The strings are copied. */
struct tree_archiver_config {
	int fd;                    /* of the root; it is duplicated */
	const char *path;          /* of the root, for messages */
	const char *name;          /* of the root in the archive: one path component */
	struct stat output_status; /* of a file that the archive is written to, or all zeroes */
	const struct file_owner *owner; /* replaces that of every entry, unless it is nullptr */
	enum archiver_mode mode;
	const atomic_bool *is_cancelled; /* borrowed, or nullptr; reads fail once it is set */
};

/* It does not block. */
[[nodiscard]] struct tree_archiver *tree_archiver_create(const struct tree_archiver_config *config);

/*
 * Destroys `old`, and returns an archiver of the same tree whose reads omit the first `offset`
 * bytes. If an earlier archiver has reached the end, the new one fails at its end unless the whole
 * archive is the same. It does not block.
 */
[[nodiscard]] struct tree_archiver *tree_archiver_restart(struct tree_archiver *old,
							  uint64_t offset);

/* Returns a new archiver of the same tree. It does not block, even while `original` is read. */
[[nodiscard]] struct tree_archiver *tree_archiver_clone(const struct tree_archiver *original);

/* Ignores nullptr. */
void tree_archiver_destroy(struct tree_archiver *archiver);

/*
 * Fills `buffer` with the next bytes, and returns their number, which is 0 at the end. It blocks,
 * and only one thread at a time may call it. If an entry cannot be read, or changes while it is
 * read, it returns 0 and stores an error that names the entry; no further read is allowed.
 */
[[nodiscard]] size_t tree_archiver_read(struct tree_archiver *archiver, struct iovec buffer,
					struct error **error);

/* Returns `archiver` as a stream, which then owns it. */
[[nodiscard]] struct input_stream *tree_archiver_get_stream(struct tree_archiver *archiver);

/* Likewise, unit by unit. An archiver is read in only one of these ways. */
[[nodiscard]] struct unit_stream *tree_archiver_get_units(struct tree_archiver *archiver);

/* Returns a message for free() about the sockets that were omitted, or nullptr if none was. */
[[nodiscard]] char *tree_archiver_format_notice(const struct tree_archiver *archiver);
