/* Copies and compares the content of regular files. The calls block. */
#pragma once

#include "base/byte_queue.h"

/*
 * Copies the first `size` bytes of `input_fd` to the empty file `output_fd`, and keeps their holes.
 * It moves the offset of `input_fd`. Returns an errno.
 */
[[nodiscard]] int file_content_copy_prefix(int input_fd, int output_fd, uint64_t size);

/*
 * Appends the `input_size` bytes of `input_fd` to `output_fd`, whose offset is at its end, and
 * keeps their holes. No write exceeds `max_io_size`. Returns an errno.
 */
[[nodiscard]] int file_content_append(int input_fd, int output_fd, uint64_t input_size,
				      size_t max_io_size);

/* Both return 0 if `fd` has these bytes at `offset`, EEXIST if it has others, or another errno. */
[[nodiscard]] int file_content_compare(int fd, uint64_t offset, const struct byte_queue *data);
[[nodiscard]] int file_content_compare_zeroes(int fd, uint64_t offset, uint64_t size);
