/*
 * Creates one directory tree durably, so that its final name never refers to an incomplete tree.
 *
 *   open -> [open_kept_...] -> extract -> commit -> close
 *
 * The tree is built next to its final name, as a partial file (os/partial_file.h). One from an
 * interrupted transfer is continued or removed. The calls block, and only one thread at a time may
 * make them.
 *
 * To continue, the archive is put together from the kept tree and the pipe, and extracted into a
 * new tree. So nothing from the old one survives that the digests have not covered.
 */
#pragma once

#include "base/input_stream.h"
#include "os/atomic_file.h"
#include "pipe/delta.h"
#include "pipe/prefix.h"

/* The strings are copied. `subdirectory` and `name` must each be one valid path component. */
struct atomic_directory_config {
	const char *directory;
	const char *subdirectory; /* or nullptr */
	const char *name;
	const char *path;    /* for messages */
	struct id path_hash; /* see os/partial_file.h */
	enum path_trust trust;
	bool can_replace; /* whatever has the name is exchanged with the tree, and then removed */
	/*
	 * The pipe, if it is sent again after a restart, or else nullptr. A partial tree is then
	 * kept, and an existing tree that equals the new one counts as the result.
	 */
	const struct pipe_info *repeatable_pipe;
	bool has_journal; /* that pipe continues after a prefix, and not as a delta */
};

/* It does not block. */
[[nodiscard]] struct atomic_directory *
atomic_directory_create(const struct atomic_directory_config *config);

/* Claims or removes stale trees, and fails if the tree could not be committed. */
[[nodiscard]] struct error *atomic_directory_open(struct atomic_directory *tree);

/*
 * These return what an earlier transfer has left, or nullptr: the start of its archive, or its
 * units. They do not block, and the stream is independent of `tree`.
 */
[[nodiscard]] struct input_stream *
atomic_directory_open_kept_archive(const struct atomic_directory *tree);
[[nodiscard]] struct unit_stream *
atomic_directory_open_kept_units(const struct atomic_directory *tree);

/*
 * Extracts and flushes a pax archive (os/tree_extractor.h). `archive_fd` reads the pipe from the
 * position of `seek`: a delta, or what follows the prefix, which may be empty.
 */
[[nodiscard]] struct error *atomic_directory_extract(struct atomic_directory *tree,
						     const struct seek *seek, int archive_fd);

/* Makes the extraction of a delta fail at its next kept unit. Any thread may call it. */
void atomic_directory_cancel(struct atomic_directory *tree);

/* Gives the extracted tree its final name. */
[[nodiscard]] struct error *atomic_directory_commit(struct atomic_directory *tree);

enum partial_tree_policy : uint8_t { PARTIAL_TREE_REMOVE, PARTIAL_TREE_KEEP };

/* Removes an uncommitted tree or a replaced one, and frees `tree`. Fails if some of it remains. */
[[nodiscard]] struct error *atomic_directory_close(struct atomic_directory *tree,
						   enum partial_tree_policy policy);
