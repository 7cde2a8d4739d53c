/*
 * Merges many streams into stdout and stderr as whole lines, each after the label of its stream.
 *
 * An incomplete line waits in a spool, so it may be of any length and delays no other stream.
 * Worker threads write, one at a time to each file, so lines stay whole even if stderr is stdout.
 */
#pragma once

#include "base/error.h"
#include "base/slice.h"
#include "os/event_loop.h"

/* The owner embeds this, and it must outlive the merger. */
struct line_merger_config {
	struct task *owner; /* woken by an error, and when the merger becomes idle */
	uint64_t max_spool_bytes;
	/* Runs on the event loop before each write that a terminal may show. */
	void (*prepare_terminal)(struct line_merger_config *config);
};

struct line_merger *line_merger_create(struct event_loop *loop, struct line_merger_config *config);

/* Frees the streams too. Lines that are not written yet are discarded. */
void line_merger_destroy(struct line_merger *merger);

/* Returns the first error by which output was lost, or nullptr. Only stderr may fail silently. */
const struct error *line_merger_get_error(const struct line_merger *merger);

/* Whether every complete line for the file of `fd` has been written. */
bool line_merger_is_idle(const struct line_merger *merger, int fd);

/* Returns when the write in progress to that file began, or NEVER if there is none. */
uint64_t line_merger_get_write_start(const struct line_merger *merger, int fd);

/* `fd` is stdout or stderr. `owner`, or nullptr, is woken when the stream has been drained. */
struct line_stream *line_merger_add_stream(struct line_merger *merger, int fd, const char *label,
					   struct task *owner);

/* Returns whether to write more now. If not, the owner will be woken. */
[[nodiscard]] bool line_stream_poll_space(struct line_stream *stream);

/* Takes ownership of `data`, which may be empty. */
void line_stream_write(struct line_stream *stream, struct slice data);

/* Completes an unterminated line with a newline. */
void line_stream_end_line(struct line_stream *stream);

/* Whether its complete lines are ahead of anything that is written to its file from now on. */
bool line_stream_is_drained(const struct line_stream *stream);
