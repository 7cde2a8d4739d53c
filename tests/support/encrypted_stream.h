/* An encrypted one-way stream of known frames, written and read back by real connections. */
#pragma once

#include "link/frame.h"
#include "support/random.h"

struct encrypted_stream {
	struct key key;
	struct slice bytes;
	size_t frame_count;    /* PREFACE, HELLO, any number of DATA, and BYE */
	struct frame *frames;  /* the DATA frames in plaintext, at their indexes */
	size_t *frame_offsets; /* in `bytes`, followed by its size */
};

struct stream_read_result {
	size_t data_frame_count;
	bool has_wrong_frame; /* one that the writer did not send at that position */
	bool is_complete;     /* the input ended after a BYE, and without an error */
};

/* All streams have the same tag, so that only the cipher can tell their records apart. */
struct encrypted_stream encrypted_stream_generate(struct random *random, const struct key *key,
						  size_t data_frame_count, size_t max_payload_size);
void encrypted_stream_clear(struct encrypted_stream *stream);

/* Appends the frames from index `first` up to `end` to `writer`, as they are in the stream. */
void encrypted_stream_copy_frames(const struct encrypted_stream *stream, size_t first, size_t end,
				  struct writer *writer);

/* Recomputes both checksums of each frame in `bytes`, so that only the cipher can detect a change.
 */
void encrypted_stream_repair_checksums(struct writer *bytes);

/* Decrypts `bytes`, in reads of `read_size`, and compares the frames with those of `expected`. */
struct stream_read_result encrypted_stream_read(const struct encrypted_stream *expected,
						const struct writer *bytes, size_t read_size);
