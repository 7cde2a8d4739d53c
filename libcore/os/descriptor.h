/*
 * Non-blocking I/O on any kind of descriptor. O_NONBLOCK is never set on an open file description
 * that is shared with other processes, because that would break them.
 */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/byte_queue.h"

enum descriptor_kind {
	DESCRIPTOR_SOCKET,
	DESCRIPTOR_PIPE,
	DESCRIPTOR_DEVICE,
	DESCRIPTOR_STORAGE, /* a file or a disk: always reported ready, but I/O may block */
};

struct descriptor {
	int fd;    /* to poll; -1 once closed */
	int io_fd; /* `fd`, or a private non-blocking description of the same file */
	enum descriptor_kind kind;
	bool can_block;        /* no private description is available, so each call polls first */
	bool is_shared_socket; /* it may be in blocking mode, in which splice() would block */
	bool is_sole_reader;   /* set by the owner: no other process reads from the same pipe */
	uint8_t bulk_read_countdown; /* reads since the last large one, counted down to 0 */
	uint32_t pipe_traffic_bytes; /* counted until the pipe is enlarged */
};

enum descriptor_kind descriptor_classify_mode(mode_t mode);

/* As open() with O_CLOEXEC, for a new open file description of the file that `fd` refers to. */
[[nodiscard]] int descriptor_reopen(int fd, int flags);

/* Both take ownership of `fd`. `access` is O_RDONLY or O_WRONLY. A private `fd` is non-blocking. */
struct descriptor descriptor_wrap_shared(int fd, int access);
struct descriptor descriptor_wrap_private(int fd, enum descriptor_kind kind);

/* A standard descriptor is replaced by a placeholder on which every read or write fails. */
void descriptor_close(struct descriptor *descriptor);

/* Closes `fd`, unless it is -1. */
void descriptor_close_fd(int fd);

/* The same, but keeps errno and returns -1. */
int descriptor_close_on_error(int fd);

/* Closes only the private description, and leaves `fd` open. */
void descriptor_detach(struct descriptor *descriptor);

/* Whether poll() reports any of `events`, a hang-up or an error for `fd` right now. */
bool descriptor_is_ready(int fd, short events);

enum write_hint { NOTHING_FOLLOWS, MORE_FOLLOWS };

/* As read() and writev(), with EAGAIN where those would block. */
[[nodiscard]] ssize_t descriptor_read(struct descriptor *descriptor, struct iovec buffer);
[[nodiscard]] ssize_t descriptor_write(struct descriptor *descriptor, const struct iovec *vectors,
				       size_t count, enum write_hint hint);

/* Whether splice() can use `io_fd` without blocking. */
bool descriptor_can_splice(const struct descriptor *descriptor);

/* Returns `size`, the result of a splice(), after the accounting of descriptor_write(). */
[[nodiscard]] ssize_t descriptor_record_io(struct descriptor *descriptor, ssize_t size);

/* Blocking writes of all of `queue`, at most `io_size` at a time. Both return 0 or an errno. */
[[nodiscard]] int descriptor_write_all(int fd, const struct byte_queue *queue, size_t io_size);
[[nodiscard]] int descriptor_write_at(int fd, const struct byte_queue *queue, off_t offset);

/* A blocking read of exactly `size` bytes. Returns 0 or an errno, which is EIO at end of file. */
[[nodiscard]] int descriptor_read_at(int fd, void *data, size_t size, uint64_t offset);

/*
 * Blocking writes to an inherited `fd`, on which another process may have set O_NONBLOCK, as ssh
 * does. Both return 0 or an errno.
 */
[[nodiscard]] int descriptor_write_bytes(int fd, const char *data, size_t size);
[[nodiscard]] int descriptor_write_text(int fd, const char *text);

/* The same for stderr, whose failure cannot be reported. */
void descriptor_write_stderr(const char *text);

/*
 * Returns a stream that writes to `fd` with descriptor_write_bytes(); fclose() closes `fd`. Use it
 * instead of stdio's `stdout`, which discards its buffer on EAGAIN.
 */
FILE *descriptor_open_stream(int fd);

/* As fsync(), but returns 0 or an errno, and 0 for a file without fsync(), such as a terminal. */
[[nodiscard]] int descriptor_flush(int fd);

/* Also closes a duplicate of `fd`, because some file systems report write errors only on close. */
[[nodiscard]] int descriptor_flush_and_verify(int fd);

/* Returns the descriptor that /dev/fd/N, /proc/self/fd/N or /dev/stdin and so on names, or -1. */
[[nodiscard]] int descriptor_parse_path(const char *path);

/* Locks the file of `fd`, if it can. Returns false only if another process has locked it. */
[[nodiscard]] bool descriptor_try_lock(int fd);

/* Returns a close-on-exec duplicate of `fd`, or -1 with errno set: EBADF unless it is writable. */
[[nodiscard]] int descriptor_duplicate_output(int fd);

/* As fopen(path, "w"), but a path that names an open descriptor is not truncated or reopened. */
[[nodiscard]] FILE *descriptor_open_output(const char *path);

/* Returns whether `fd` is inherited from the parent. If so, children will not inherit it. */
[[nodiscard]] bool descriptor_claim_inherited(int fd);

/* Fills closed standard descriptors with placeholders, so that no file is opened under 0 to 2. */
void descriptor_reserve_stdio();
