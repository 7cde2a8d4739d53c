/*
 * The part of an archive that its extracted files do not hold: headers and padding, with references
 * to the files in between. With the tree, it reproduces the bytes that have been received, so that
 * a further pass of a group can start after them (pipe/prefix.h). It is never flushed: after a
 * crash it reproduces fewer or wrong bytes, which the digests reject.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/input_stream.h"

/* The owner sets `file`, or leaves it nullptr to record nothing, and zeroes the rest. */
struct tree_journal {
	FILE *file;
	const uint8_t *input; /* the bytes that are not recorded yet */
	size_t input_size;
};

/* `input` is the next part of the archive. It must stay valid until tree_journal_end_input(). */
void tree_journal_begin_input(struct tree_journal *journal, const uint8_t *input, size_t size);

/* `data`, which need not be part of the input, has been written to `path` below the root. */
void tree_journal_record_data(struct tree_journal *journal, struct iovec data, const char *path,
			      uint64_t file_offset);

void tree_journal_end_input(struct tree_journal *journal);

enum replay_mode : uint8_t {
	REPLAY_KEEP_FILES,
	REPLAY_REMOVE_FILES, /* each after it has been read, so that a copy needs little space */
};

/*
 * Returns the archive, which ends early where the journal or the tree is damaged. It duplicates
 * both descriptors, and does not use the file offset of `journal_fd`.
 */
[[nodiscard]] struct input_stream *tree_journal_open_replay(int journal_fd, int root_fd,
							    enum replay_mode mode);
