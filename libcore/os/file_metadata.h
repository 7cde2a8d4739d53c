/* Permissions and modification times: from a source file to its pipe, and on to the new file. */
#pragma once

#include <sys/stat.h>

#include "pipe/info.h"

/*
 * Describes the file of `status` in `info`, whose UUID must be set and may be modified. A block
 * device is described as a private file that was written now.
 */
void file_metadata_attach(struct pipe_info *info, const struct stat *status);

/*
 * Returns what a new file for the pipe is created with. If the source is a stream,
 * the permissions are 0666 and the `tv_nsec` of the time is UTIME_OMIT.
 */
struct file_metadata file_metadata_get(const struct pipe_info *info);

/* Sets the modification time of `fd`, if the file system can. Returns an errno. */
[[nodiscard]] int file_metadata_apply_time(const struct file_metadata *metadata, int fd);

/*
 * Gives `new_fd` the owner, mode and ACL of the file that it replaces, as far as this process is
 * permitted to, and never so that any user gains access. Returns an errno.
 */
[[nodiscard]] int file_metadata_copy_permissions(const char *old_path,
						 const struct stat *old_status, int new_fd);
