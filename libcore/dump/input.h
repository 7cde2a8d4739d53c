/*
 * Reads a file or a pipe, and decompresses gzip. It flushes `output` before each blocking wait, so
 * that lines keep up with a live pipeline and are still written in bulk otherwise.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

constexpr size_t INPUT_PEEK_SIZE = 4;
constexpr size_t INPUT_READ_SIZE = 64 << 10;
constexpr int INPUT_NO_TIMEOUT = -1;

/* Two eventfds, which signal handlers write to. */
struct input_signals {
	int stop_fd; /* ends the input after the bytes that have already arrived */
	int status_fd;
};

/* Set the first four members, and zero the rest. */
struct input {
	int fd;
	struct input_signals signals;
	void (*log_status)(struct input *input); /* called when `status_fd` is signalled */
	FILE *output;

	bool is_file;        /* valid after input_peek_bytes() */
	bool is_stopped;     /* `stop_fd` was signalled, or `output` failed */
	struct error *error; /* a failed read or invalid gzip data; else nullptr */

	/* Private. */
	bool is_at_eof;
	struct gzip_decoder *gzip; /* nullptr for uncompressed input */
	size_t drain_bytes;        /* left to read after a stop */
	uint8_t peek_buffer[INPUT_PEEK_SIZE];
	size_t peek_size;
	char stream_buffer[INPUT_READ_SIZE];
};

/* Waits until `fd` is readable, for at most `timeout_ms`. Returns false if it sets `is_stopped`. */
[[nodiscard]] bool input_wait_readable(struct input *input, int timeout_ms);

/*
 * Points `bytes` at the first INPUT_PEEK_SIZE bytes without consuming them, and returns their
 * count, which is lower if the input is shorter. Call it once, before any read.
 */
size_t input_peek_bytes(struct input *input, const uint8_t **bytes);

/* Returns the number of bytes stored in `buffer`: 0 at end of file, after a stop or on error. */
[[nodiscard]] size_t input_read_bytes(struct input *input, uint8_t *buffer, size_t size);

/*
 * Returns the same bytes as a stream, which the caller closes. The stream of an uncompressed file
 * ignores `signals`, so call input_wait_readable() between reads.
 */
FILE *input_open_stream(struct input *input);

/* Leaves `fd` open. */
void input_clear(struct input *input);
