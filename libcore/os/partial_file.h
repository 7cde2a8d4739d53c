/*
 * The temporary file or tree of a final name, which may outlive its writer. The calls block.
 *
 * Only what provably is such a partial file is ever reused or removed. There are two proofs:
 *
 *   NAME.partial           has a mark: an extended attribute with that name and with the file's own
 *                          inode number and birth time, so that it holds for no copy.
 *   .vpipe-UUID.partial    has a derived name: the UUID is a hash of the absolute final path and of
 *                          an index, and no pipe is stored under such a name. The rename that
 *                          finishes the file also ends this proof.
 *
 * The second serves trees, small files, file systems without extended attributes, and any file
 * for which the first name is taken. Every file also begins and ends with it, so that a kill never
 * leaves NAME.partial without its mark. The writer holds a flock(), so a partial file without one
 * is stale.
 *
 * Concurrent writers of one name use the lowest free index, and may finish in any order. So before
 * a writer passes an index, it creates a chain marker: an empty file with the derived name of that
 * index and the suffix ".next". A search for stale files follows the markers, which are removed
 * once no higher index is in use.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/id.h"
#include "os/file_system.h"

#define PARTIAL_SUFFIX ".partial"

/* The name of a tree's journal is that of the tree and this suffix. It is removed with the tree. */
#define JOURNAL_SUFFIX ".journal"

/* The descriptor and the string must outlive each partial file of this name. */
struct final_name {
	int directory_fd;
	const char *name;
	struct id path_hash; /* id_hash_text() of the absolute path, without symbolic links */
};

/* All zeroes is no file. */
struct partial_file {
	struct final_name final;
	char *name;
	unsigned index; /* of a derived name */
	bool is_marked; /* the name is NAME.partial */
	int fd;         /* it holds the lock; an owner that takes it over sets this to -1 */
	struct stat status;
};

enum partial_kind : uint8_t {
	PARTIAL_NONE,
	PARTIAL_FILE,
	PARTIAL_HIDDEN_FILE, /* never at NAME.partial */
	PARTIAL_TREE,
};

/* Refuses a final `name` that has the form of a derived one. `path` is for the message. */
[[nodiscard]] struct error *partial_file_check_name(const char *name, const char *path);

/*
 * Returns the errno with which a partial file would fail to be renamed to `final`, or 0 if no cause
 * is known. `final` is not modified.
 */
[[nodiscard]] int partial_file_check_rename(struct final_name final, enum rename_mode mode);

/*
 * Removes the stale partial files of `final`, and creates and locks a new one. The owner may read
 * and write it whatever `permissions` say, so that it can be opened again. Returns an errno.
 */
[[nodiscard]] int partial_file_create(struct final_name final, enum partial_kind kind,
				      mode_t permissions, struct partial_file *partial);

/*
 * Returns a stale partial file of `kind` that this user owns, locked, or none. It removes all other
 * stale ones of `final`: of several files it keeps the largest, and several trees it merges.
 */
[[nodiscard]] struct partial_file partial_file_claim(struct final_name final,
						     enum partial_kind kind);

void partial_file_remove_stale(struct final_name final);

/* Whether the name of `partial` still refers to it. */
bool partial_file_has_name(const struct partial_file *partial);

/* Removes whatever has the name of `partial`, and its journal. Returns an errno. */
int partial_file_remove(const struct partial_file *partial);

void partial_file_remove_journal(const struct partial_file *partial);

/*
 * Unlocks and closes `partial`, if it is not none, and sets it to none. Call it after the rename or
 * the removal, because it also removes the chain markers that are no longer needed.
 */
void partial_file_release(struct partial_file *partial);

/* Renames NAME.partial to a derived name. After a failure, `partial` is unchanged. */
void partial_file_hide(struct partial_file *partial);

/* Gives the partial file `fd` the permission bits of `mode`. Returns an errno. */
[[nodiscard]] int partial_file_set_permissions(int fd, mode_t mode);

/* Removes what partial_file_create() has added to `permissions`. Returns an errno. */
[[nodiscard]] int partial_file_restrict_owner(int fd, mode_t permissions);

/* Removes the mark, if any, which requires write permission. Returns an errno. */
[[nodiscard]] int partial_file_unmark(int fd);
