/* Splits the bytes read from a source into chunks that respect message boundaries. */
#pragma once

#include "pipe/chunk.h"

/* Set `kind`, and zero-initialize the rest. */
struct message_splitter {
	struct slice input;             /* not yet returned as chunks */
	uint64_t remaining_frame_bytes; /* of a partly returned framed message */
	enum pipe_kind kind;
	bool is_in_message; /* a message has been returned in part */
};

/* Returns a buffer with the carried-over input, and `size` free bytes at `*offset`. */
struct slice message_splitter_allocate_buffer(const struct message_splitter *splitter, size_t size,
					      size_t *offset);

/* Takes ownership of that buffer, after the caller has filled and shrunk it. */
void message_splitter_set_input(struct message_splitter *splitter, struct slice buffer);

/* Stores the next chunk, or returns false. A short incomplete message is carried over. */
[[nodiscard]] bool message_splitter_next_chunk(struct message_splitter *splitter,
					       struct chunk *chunk);

enum message_eof_status {
	MESSAGE_EOF_CLEAN,
	MESSAGE_EOF_UNTERMINATED, /* `chunk` ends a last message that has no newline or NUL */
	MESSAGE_EOF_TRUNCATED,    /* a framed message is shorter than its length */
};

/* Call at end of input, after message_splitter_next_chunk() has returned false. */
[[nodiscard]] enum message_eof_status message_splitter_handle_eof(struct message_splitter *splitter,
								  struct chunk *chunk);

void message_splitter_clear(struct message_splitter *splitter);
