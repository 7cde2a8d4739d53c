/*
 * The index of a --replies directory: a hidden file that lists each reply as NODE/NAME and a NUL.
 * It lets the next run remove the stale replies, and no other file.
 */
#pragma once

#include "endpoint/source_set.h"

/*
 * Creates `directory`, locks its index, and removes the replies that the index lists. It blocks, so
 * call it before the event loop starts.
 *
 * Returns nullptr on an I/O error. It also fails, and removes nothing, if another process holds the
 * lock, if a listed reply is one of `sources`, or if an unlisted file could be mistaken for a reply
 * to one of them.
 */
[[nodiscard]] struct reply_index *reply_index_open(const char *directory,
						   const struct source_set_config *sources,
						   struct error **error);

/*
 * Lists a reply from `node`. Call it before the file is created, so that the index is complete
 * after a SIGKILL.
 *
 * Returns the node's subdirectory, which `index` owns. Replies replace existing files, so nodes
 * with the same name, such as cloned machines, get NAME, NAME.2, NAME.3 and so on.
 */
const char *reply_index_add_reply(struct reply_index *index, const struct node *node,
				  const char *file_name);

/* Flushes, unlocks and frees `index`. Fails if any write to it has failed. */
[[nodiscard]] struct error *reply_index_close(struct reply_index *index);
