/* Reads a text file of bounded size that people edit, such as a list of hosts or keys. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

struct text_file {
	char *bytes; /* `size` bytes and a NUL; no other copy is left in memory */
	size_t size; /* exceeds `max_size` if the file does */
	size_t max_size;
	struct stat status; /* of the descriptor that was read */
};

/* Reads `path`, which may be a pipe. Returns an errno. Either way the caller frees `bytes`. */
[[nodiscard]] int text_file_read(struct text_file *file, const char *path, size_t max_size);

/*
 * Returns the text in `bytes`, without a byte order mark. If the file has a NUL or is too large,
 * returns nullptr and an ERROR_INVALID, which neither names nor quotes the file.
 */
char *text_file_decode(struct text_file *file, struct error **error);

/* Returns a pointer into `text`, after its byte order mark if it starts with one. */
char *text_file_skip_byte_order_mark(char *text);
