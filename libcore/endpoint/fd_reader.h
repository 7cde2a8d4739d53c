/* Reads a source's descriptor without blocking the event loop, even on disk I/O. */
#pragma once

#include "endpoint/source_context.h"
#include "endpoint/source_snapshot.h"
#include "os/descriptor.h"
#include "os/tree_archiver.h"

/* A file starts with NOWAIT, and falls back to THREAD or SYNC if its file system lacks that. */
enum read_method : uint8_t {
	READ_METHOD_POLL,   /* when the event loop reports the descriptor as readable */
	READ_METHOD_NOWAIT, /* from the page cache, and in a worker thread on a cache miss */
	READ_METHOD_THREAD, /* always in a worker thread */
	READ_METHOD_SYNC,   /* directly, from tmpfs */
};

struct fd_reader {
	struct descriptor descriptor;
	struct watch watch;
	const char *path;
	struct disk_read_job *read_job;   /* running or completed; or nullptr */
	struct source_snapshot *snapshot; /* of a regular file or block device, or nullptr */
	struct tree_archiver *archiver;   /* of a directory, or nullptr */
	struct input_stream *encoder;     /* reads `archiver` as a delta, or is nullptr */
	enum read_method method;
	bool should_skip_hole;  /* before the next read */
	uint64_t skipped_bytes; /* the hole that precedes the result of the latest fd_reader_read()
				 */
};

enum fd_read_result {
	FD_READ_DATA,
	FD_READ_AGAIN, /* the task will be woken */
	FD_READ_END,   /* end of file, or an error */
};

/* Takes over `descriptor`. `path` names it in messages, or is nullptr; it must stay valid. */
void fd_reader_init(struct fd_reader *reader, struct task *task, struct descriptor descriptor,
		    const char *path);

/* Takes over `archiver`, whose root is the reader's descriptor, and reads from it instead. */
void fd_reader_attach_archiver(struct fd_reader *reader, struct tree_archiver *archiver);

/* Whether fd_reader_read() can make progress now. If not, the task is woken when it can. */
[[nodiscard]] bool fd_reader_poll(struct fd_reader *reader);

/*
 * Tells the reader that the last bytes read were zeroes. If the file is sparse, the next read first
 * skips the hole at its offset. So a dense file costs no system call.
 */
void fd_reader_expect_hole(struct fd_reader *reader);

/* Stops watching the descriptor until the next fd_reader_poll(). */
void fd_reader_pause(struct fd_reader *reader);

/*
 * Takes over `*buffer`, and reads into it from `offset` on. With FD_READ_DATA, `*buffer` ends where
 * the data does, and may be the buffer of an earlier call that returned FD_READ_AGAIN. With
 * FD_READ_END, `*error` is set if the read failed, or if the file changed while it was read.
 */
[[nodiscard]] enum fd_read_result fd_reader_read(struct fd_reader *reader,
						 struct source_context *context,
						 struct slice *buffer, size_t offset,
						 struct error **error);

/*
 * Makes a file, a device or the archive of a directory continue at `offset`, also after its end.
 * fd_reader_poll() must have returned true; a read that has completed since the last
 * fd_reader_read() is discarded.
 */
[[nodiscard]] struct error *fd_reader_seek(struct fd_reader *reader, uint64_t offset);

/* Also closes the descriptor, unless `is_borrowed`. */
void fd_reader_close(struct fd_reader *reader, bool is_borrowed);
