/*
 * Maps each inode with several links to the first path at which it was found. In a snapshot made by
 * `cp -al` that is every file, so memory holds only a hash index, and the paths overflow to a
 * temporary file.
 */
#pragma once

#include <sys/stat.h>

[[nodiscard]] struct hard_link_table *hard_link_table_create();
void hard_link_table_destroy(struct hard_link_table *table);

/*
 * Stores the path that was added for the inode of `status` in `*first_path`, for free(). If there
 * is none, or the inode has been modified since, adds `path` and stores nullptr. Returns an errno.
 */
[[nodiscard]] int hard_link_table_find_or_add(struct hard_link_table *table,
					      const struct stat *status, const char *path,
					      char **first_path);
