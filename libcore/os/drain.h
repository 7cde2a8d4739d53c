/*
 * Waits until the reader of a pipe or socket has consumed what was written to it. A successful
 * write only fills a kernel buffer, which is discarded if the reader exits. No event reports an
 * empty buffer, so it is polled.
 */
#pragma once

#include "base/scheduler.h"
#include "os/descriptor.h"

/* Zero it before each wait. */
struct drain {
	uint64_t start_ns;
	size_t queued_bytes;    /* at the last poll */
	size_t remaining_bytes; /* of those that were queued at the first poll, at most */
};

/*
 * Returns 0 once the data is consumed, which for TCP means acknowledged, and at once for any other
 * kind of descriptor. Returns EAGAIN, and schedules `task` for the next poll, while it is not.
 * Any other errno means that data was lost: EPIPE if the reader of a pipe has closed it.
 */
[[nodiscard]] int drain_poll(struct drain *drain, const struct descriptor *descriptor,
			     struct task *task);

/* Queries once how many written bytes are not consumed yet. Returns 0, or an errno as above. */
[[nodiscard]] int drain_query(const struct descriptor *descriptor, size_t *queued_bytes);

/* Returns the number of unread bytes in the pipe of which `fd` is either end. */
size_t drain_count_unread_bytes(int fd);
