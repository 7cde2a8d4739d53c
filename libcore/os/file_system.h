/*
 * Operations on paths and directories, and checks that predict their failure, so that a transfer
 * that cannot be committed is refused at its start. All of these block.
 */
#pragma once

#include <dirent.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/units.h"

/* Starting writeback at this interval keeps the disk busy, and the last flush short. */
constexpr uint64_t WRITE_BEHIND_BYTES = 8 * MIB;

enum rename_mode { RENAME_MODE_REPLACE, RENAME_MODE_NO_REPLACE };

/* Whether `error` is one with which a file system rejects an operation that it does not offer. */
bool file_system_is_unsupported_error(int error);

bool file_system_is_same_file(const struct stat *a, const struct stat *b);

/* Whether the file that fstatat() finds for the first three arguments is the open file `fd`. */
bool file_system_is_path_of(int directory_fd, const char *path, int flags, int fd);

bool file_system_is_mount_point(int directory_fd, const char *name);

/* Returns the error for a sink whose `path` exists, and may not be replaced. */
[[nodiscard]] struct error *file_system_create_exists_error(const char *path);

/* Returns `path` for free(), with the symbolic links in its longest existing prefix resolved. */
[[nodiscard]] char *file_system_resolve_path(const char *path);

/* Renames within `directory_fd`. Returns an errno: EEXIST if `mode` forbids replacing the file. */
[[nodiscard]] int file_system_rename(int directory_fd, const char *old_name, const char *new_name,
				     enum rename_mode mode);

/*
 * Returns the errno with which a new file in `directory_fd` would fail to be renamed to `name`, or
 * 0 if their attributes show no cause. `name` is not modified.
 */
[[nodiscard]] int file_system_check_rename(int directory_fd, const char *name);

bool file_system_is_fuse(int fd);

/*
 * Fails if the empty file `fd` cannot grow to `size` bytes, of which `hole_bytes` need no space.
 * `path` is for the message.
 */
[[nodiscard]] struct error *file_system_check_capacity(int fd, const char *path, uint64_t size,
						       uint64_t hole_bytes);

/* These two return a descriptor of a directory, or -1 with errno set. */
[[nodiscard]] int file_system_open_directory(const char *path);

/* First creates the missing components of `path`, durably. */
[[nodiscard]] int file_system_create_directory(const char *path);

/*
 * Opens, with O_PATH, the directory that holds the last component of `path`, which is relative to
 * `root_fd`. It follows neither a symbolic link nor "..". Returns -1 with errno set on failure.
 */
[[nodiscard]] int file_system_open_parent_beneath(int root_fd, const char *path);

/* Returns a stream of the entries of `directory_fd`, for closedir(), or nullptr with errno set. */
[[nodiscard]] DIR *file_system_open_listing(int directory_fd);

/* As readdir(), but skips . and .., and sets errno to 0 at the end. */
[[nodiscard]] const struct dirent *file_system_read_listing(DIR *stream);

/*
 * Removes `name` from `parent_fd` with all that is below it, read-only directories included. It
 * neither follows a symbolic link nor enters a mount point. Returns an errno.
 */
[[nodiscard]] int file_system_remove_tree(int parent_fd, const char *name);

/*
 * Moves the entries of the directory `from_fd` to `to_fd`, as far as it can. Of two regular files
 * with one path, the larger ends up there. Directories that both have lose their modes.
 */
void file_system_merge_trees(int from_fd, int to_fd);

/* Whether syncfs() on `fd` is known to make every file of its file system durable. */
bool file_system_has_durable_syncfs(int fd);

/* Returns $TMPDIR, or its default. */
const char *file_system_get_temporary_directory();

/* Returns a new file without a name in that directory, or -1 with errno set. */
[[nodiscard]] int file_system_open_anonymous_file();

/* Fails if the first component of `path` is ~ or ~USER, which the shell did not expand. */
[[nodiscard]] struct error *file_system_check_tilde(const char *path);

enum path_trust {
	PATH_FROM_USER, /* symbolic links are followed, and the directory must exist */
	PATH_FROM_PEER, /* symbolic links are refused, and the directory is created */
};

/*
 * Opens the directory of a sink: `directory`, and in it `subdirectory` unless that is nullptr.
 * Returns a descriptor, or -1 with errno set.
 */
[[nodiscard]] int file_system_open_sink_directory(const char *directory, const char *subdirectory,
						  enum path_trust trust);

/* Whether that path still leads to `fd`, which follows a directory that is renamed. */
bool file_system_is_sink_directory(const char *directory, const char *subdirectory, int fd);
