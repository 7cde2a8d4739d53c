/* Where the operator's process of a fan-out keeps the input that has left its memory. */
#pragma once

#include "base/log.h"
#include "fanout/replay_buffer.h"
#include "os/spool.h"

/* For a stream: stores it in `spool`, and logs once if that is full. */
[[nodiscard]] struct replay_archive *
input_archive_create_spooled(struct spool *spool, struct log *log, struct scheduler *scheduler);

/*
 * For a file or a device: stores nothing, and reads it again. Takes over `fd`, in which the input
 * starts at `start_offset`.
 */
[[nodiscard]] struct replay_archive *input_archive_create_seekable(struct thread_pool *disk_pool,
								   int fd, uint64_t start_offset);
