/* The state of a regular file or block device before it is read, to detect a concurrent change. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"
#include "os/block_device.h"

struct source_snapshot {
	struct stat status;
	bool allows_growth; /* set by the owner: an append, as to a log, is not a change */

	/* Private. */
	int fd;
	const char *path;
	struct block_device_state device; /* if `status` is that of a block device */
	/* Of the first bytes that were read; they distinguish an append from a longer rewrite. */
	size_t prefix_size;
	uint32_t prefix_checksum;
	uint64_t read_size; /* in total */
};

/*
 * Returns a snapshot for free(), or nullptr if `fd` is no regular file or block device. `path` is
 * the name by which `fd` was opened, or a label for stdin; it must outlive the snapshot.
 */
[[nodiscard]] struct source_snapshot *source_snapshot_create(int fd, const char *path);

/* Must be given the result of each read, in order. */
void source_snapshot_record_read(struct source_snapshot *snapshot, const uint8_t *data,
				 size_t size);

/* Call at end of file. Fails if the data that was read may be incomplete, or mix two versions. */
[[nodiscard]] struct error *source_snapshot_verify(const struct source_snapshot *snapshot);
