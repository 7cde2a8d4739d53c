/*
 * An output file, such as --report or --trace, that a worker thread writes. No data is dropped: the
 * event loop waits only when the backlog has reached its limit.
 */
#pragma once

#include <sys/uio.h>

#include "os/event_loop.h"

enum async_writer_failure {
	ASYNC_CLAIM_FAILED,  /* data is discarded until another file is opened */
	ASYNC_WRITE_FAILED,  /* the same */
	ASYNC_REOPEN_FAILED, /* writing continues in the old file */
};

/* The owner embeds this. It and what it points to must stay constant while the writer exists. */
struct async_writer_config {
	const char *path;
	struct iovec header; /* the first bytes of each file */
	/* Runs on the worker. Returns a descriptor, or -1 with errno set. */
	int (*open_file)(const char *path);
	/* Locks and truncates the first file. Returns 0, or an errno value. */
	int (*claim_file)(const char *path, int fd);
	/* Runs on the event loop, possibly inside any call below, and must not use the writer. */
	void (*handle_failure)(struct async_writer_config *config,
			       enum async_writer_failure failure, int error_number);
};

/* Takes over `fd`, which is open on `config->path`. The file is unchanged until the start. */
struct async_writer *async_writer_create(struct event_loop *loop,
					 struct async_writer_config *config, int fd);

/* Claims the file, and begins to write. A full backlog does so too. Further calls do nothing. */
void async_writer_start(struct async_writer *writer);

/* Queues a copy of `data`, of at most 8 MiB. */
void async_writer_append(struct async_writer *writer, const uint8_t *data, size_t size);

/* Starts to write what is queued, without waiting. */
void async_writer_submit(struct async_writer *writer);

/* If the path no longer names the open file, later data goes to a new file. */
void async_writer_reopen(struct async_writer *writer);

/* Waits until all data is written, and closes the file. Before the start, data is discarded. */
void async_writer_close(struct async_writer *writer);
