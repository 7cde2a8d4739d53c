/*
 * The recent part of the input, which any number of readers copy into pipes, each from an offset of
 * its own. It differs from a tee in that a branch can start in the past. Data that leaves memory
 * while it is still needed moves to an archive, if there is one.
 */
#pragma once

#include "base/rate_limiter.h"
#include "pipe/pipe.h"

constexpr char ALTERED_INPUT_REASON[] =
	"the input has a wrong CRC-64: stdin changed while it was sent, or it was damaged";

/* Storage for older data. It wakes `owner` when a call that had no result may have one. */
struct replay_archive {
	/*
	 * Stores `data`, which starts at `offset`, and may discard what precedes `needed_offset`.
	 * Returns false if there is no space now.
	 */
	bool (*store)(struct replay_archive *archive, uint64_t offset, const struct slice *data,
		      uint64_t needed_offset);
	/* Returns up to `max_bytes` at `offset`; or an empty slice, with `*error` on failure. */
	struct slice (*read)(struct replay_archive *archive, uint64_t offset, size_t max_bytes,
			     struct error **error);
	void (*destroy)(struct replay_archive *archive);
	struct task *owner;
};

/* The owner may read the fields, and sets the first four before replay_buffer_init(). */
struct replay_buffer {
	size_t capacity;                /* in memory */
	size_t max_chunk_size;          /* in the pipes of the readers */
	struct replay_archive *archive; /* taken over; or nullptr */
	struct task *owner;             /* woken when a reader or the archive has progressed */

	uint64_t start_offset; /* of the data in memory */
	uint64_t end_offset;
	uint64_t checksum; /* the CRC-64 of everything before `end_offset` */
	enum pipe_state state;
	char *reason; /* in PIPE_ABORTED */

	/* Private. */
	struct task archive_task;
	struct replay_segment *segments; /* a ring */
	size_t first_segment, segment_count, segment_capacity;
	LIST_HEAD(, replay_reader) readers;
};

void replay_buffer_init(struct replay_buffer *buffer);

/* Every reader must have been closed. */
void replay_buffer_clear(struct replay_buffer *buffer);

/* Takes ownership of `data`. */
void replay_buffer_append(struct replay_buffer *buffer, struct slice data);

/* Each has no effect unless the state is PIPE_OPEN. The pipes of the readers follow. */
void replay_buffer_end(struct replay_buffer *buffer);
void replay_buffer_abort(struct replay_buffer *buffer, const char *reason);

bool replay_buffer_is_over_capacity(const struct replay_buffer *buffer);

/* Evicts data until it fits `capacity`, as far as nothing from `needed_offset` on is lost. */
void replay_buffer_evict(struct replay_buffer *buffer, uint64_t needed_offset);

/* Zero-initialize it. The owner may read the fields. */
struct replay_reader {
	struct replay_buffer *buffer; /* nullptr unless it is open */
	struct pipe *pipe;
	uint64_t first_offset; /* of the pipe */
	struct error *error;   /* from the archive or the check; the pipe is then aborted */

	/* Private. */
	uint64_t limit_offset;
	bool should_verify;
	uint64_t checksum; /* with `should_verify`: of the data written to `pipe` */
	struct task task;
	struct task *owner;
	struct rate_client rate_client; /* its `limiter` is nullptr if the reader is not paced */
	LIST_ENTRY(replay_reader) entry;
};

/*
 * Creates a started pipe with `info`, which gets the data from `offset` on. The owner gives it a
 * consumer, and is woken by whatever that does. `limiter` is nullptr if the consumer is a link.
 */
void replay_reader_open(struct replay_reader *reader, struct replay_buffer *buffer,
			const struct pipe_info *info, uint64_t offset, struct rate_limiter *limiter,
			struct task *owner);

/*
 * For a new reader from offset 0 whose consumer makes no check itself: the pipe ends only if its
 * CRC-64 is the buffer's. It differs if the archive is a file that has changed.
 */
void replay_reader_enable_verification(struct replay_reader *reader);

/* Aborts an unfinished pipe with `reason`. It has no effect on a reader that is not open. */
void replay_reader_close(struct replay_reader *reader, const char *reason);

/* Returns the offset of the next byte that the consumer will pop. */
uint64_t replay_reader_get_offset(const struct replay_reader *reader);

/* Writes nothing more from `limit_offset` on. It is UINT64_MAX at first. */
void replay_reader_set_limit(struct replay_reader *reader, uint64_t limit_offset);

/* Returns the consumer's RESPONSE_COMPLETE or RESPONSE_FAILED, or nullptr. */
const struct response *replay_reader_get_result(const struct replay_reader *reader);
