/*
 * libarchive, which encodes and decodes pax. With libxml2 and ICU it costs milliseconds of start-up
 * time, so it is loaded only for a directory. It then stays loaded.
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"
#include "os/shared_library.h"

/* The deepest directory of a tree, which bounds the descriptors and memory of both ends. */
constexpr size_t MAX_TREE_DEPTH = 2048;

#define ARCHIVE_FUNCTIONS(EACH)                                                                    \
	EACH(archive_entry_clear)                                                                  \
	EACH(archive_entry_copy_hardlink)                                                          \
	EACH(archive_entry_copy_pathname)                                                          \
	EACH(archive_entry_copy_stat)                                                              \
	EACH(archive_entry_copy_symlink)                                                           \
	EACH(archive_entry_free)                                                                   \
	EACH(archive_entry_hardlink)                                                               \
	EACH(archive_entry_new)                                                                    \
	EACH(archive_entry_pathname)                                                               \
	EACH(archive_entry_set_gid)                                                                \
	EACH(archive_entry_set_uid)                                                                \
	EACH(archive_entry_sparse_add_entry)                                                       \
	EACH(archive_entry_stat)                                                                   \
	EACH(archive_entry_symlink)                                                                \
	EACH(archive_entry_unset_atime)                                                            \
	EACH(archive_entry_unset_ctime)                                                            \
	EACH(archive_entry_xattr_add_entry)                                                        \
	EACH(archive_entry_xattr_next)                                                             \
	EACH(archive_entry_xattr_reset)                                                            \
	EACH(archive_errno)                                                                        \
	EACH(archive_error_string)                                                                 \
	EACH(archive_read_data_block)                                                              \
	EACH(archive_read_free)                                                                    \
	EACH(archive_read_new)                                                                     \
	EACH(archive_read_next_header)                                                             \
	EACH(archive_read_open)                                                                    \
	EACH(archive_read_set_options)                                                             \
	EACH(archive_read_support_format_tar)                                                      \
	EACH(archive_write_close)                                                                  \
	EACH(archive_write_data)                                                                   \
	EACH(archive_write_finish_entry)                                                           \
	EACH(archive_write_free)                                                                   \
	EACH(archive_write_header)                                                                 \
	EACH(archive_write_new)                                                                    \
	EACH(archive_write_open)                                                                   \
	EACH(archive_write_set_bytes_per_block)                                                    \
	EACH(archive_write_set_format_pax)                                                         \
	EACH(archive_write_set_options)

struct archive_library {
	ARCHIVE_FUNCTIONS(SHARED_LIBRARY_DECLARE_FUNCTION)
};

/* Blocks. Any thread may call it. */
[[nodiscard]] struct error *archive_library_load(struct archive_library *library);

/* Returns the cause of the last failure of `archive`; never nullptr. */
const char *archive_library_describe_error(const struct archive_library *library,
					   struct archive *archive);

/*
 * Returns the error "`path`: `cause`", where a long `path` is shortened in the middle, so that the
 * entry's name and the cause fit the reason of a failed pipe.
 */
[[nodiscard]] struct error *archive_create_entry_error(enum error_code code, const char *path,
						       const char *cause);
