/* Finds and writes holes in files and on block devices. The calls block. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

/* Returns how many bytes of a regular file are not allocated, as far as `status` shows; else 0. */
uint64_t sparse_file_estimate_holes(const struct stat *status);

/* Returns the first offset from `offset` on that may not be in a hole. It moves that of `fd`. */
uint64_t sparse_file_find_data(int fd, uint64_t offset);

/*
 * If the offset of the regular file `fd` is in a hole, moves it to the end of that hole, but not
 * past `file_size`. Returns the distance, which is 0 if the file system cannot tell.
 */
uint64_t sparse_file_skip_hole(int fd, uint64_t file_size);

/* Each of the following appends `size` zeroes at the offset of `fd`, and returns an errno. */

/* `fd` is a regular file whose offset is at its end. */
[[nodiscard]] int sparse_file_extend(int fd, uint64_t size);

/* `fd` is a block device. `claim_fd` has it open with O_EXCL, or is -1. */
[[nodiscard]] int sparse_file_zero_device(int fd, int claim_fd, uint64_t size);

/* `fd` is any file; the zeroes are written as data. */
[[nodiscard]] int sparse_file_write_zeroes(int fd, uint64_t size);
