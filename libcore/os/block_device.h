/* The state of a block device, and the checks before and after an image is written to one. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct block_device_state {
	uint64_t size;          /* 0 if there is no medium */
	uint64_t disk_sequence; /* changes with the medium; 0 before Linux 5.15 */
	bool is_read_only;
};

/* `fd` must be a block device. */
struct block_device_state block_device_get_state(int fd);

/* Exclusive access to a block device that is a sink. */
struct disk_guard {
	bool is_inherited; /* the label of the device is then not its path */
	int claim_fd;      /* opened with O_EXCL, or -1 */
	struct block_device_state initial_state;
};

/*
 * Claims the device of `fd`, unless `guard` has already, and checks that `size` bytes can be
 * written at the offset of `fd`. `label` names the device in the error.
 */
[[nodiscard]] struct error *disk_guard_check_before_write(struct disk_guard *guard, int fd,
							  const char *label, uint64_t size);

/* Checks that the medium is the same, and still extends to the offset of `fd`. */
[[nodiscard]] struct error *disk_guard_check_after_write(const struct disk_guard *guard, int fd,
							 const char *label);

void disk_guard_release(struct disk_guard *guard);
