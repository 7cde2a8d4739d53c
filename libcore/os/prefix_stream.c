#include "os/prefix_stream.h"

#include <string.h>

#include "base/memory.h"
#include "pipe/info.h"

struct prefix_stream {
	struct input_stream stream;
	struct input_stream *input;
	struct prefix expected;
	struct prefix hashed;
	struct digest_state segment; /* of the blocks from `hashed.size` to `offset` */
	uint64_t offset;
	size_t unread_size; /* at the end of `block` */
	uint8_t block[PREFIX_BLOCK_SIZE];
};

/* Returns false if the input ends early, or if this is the last block and the digest differs. */
static bool read_block(struct prefix_stream *reader, struct error **error)
{
	if (!input_stream_fill(reader->input, (struct iovec){ reader->block, PREFIX_BLOCK_SIZE },
			       error))
		return false;
	prefix_add_block(reader->segment, reader->offset, reader->block, PREFIX_BLOCK_SIZE);
	reader->offset += PREFIX_BLOCK_SIZE;
	reader->unread_size = PREFIX_BLOCK_SIZE;
	if (reader->offset == prefix_get_segment_end(reader->hashed.size, SIZE_UNKNOWN)) {
		reader->hashed = prefix_finish_segment(reader->segment, reader->offset);
		reader->segment = prefix_begin_segment(&reader->hashed);
	}
	return reader->offset < reader->expected.size ||
	       digest_is_equal(&reader->hashed.digest, &reader->expected.digest);
}

static size_t read_prefix(struct input_stream *stream, struct iovec buffer, struct error **error)
{
	struct prefix_stream *reader = CONTAINER_OF(stream, struct prefix_stream, stream);

	if (reader->unread_size == 0 && reader->offset < reader->expected.size &&
	    !read_block(reader, error)) {
		error_keep_first(
			error,
			error_create(ERROR_SYSTEM, "the tree changed after its digest was taken"));
		return 0;
	}
	size_t size = MIN(buffer.iov_len, reader->unread_size);

	memcpy(buffer.iov_base, reader->block + PREFIX_BLOCK_SIZE - reader->unread_size, size);
	reader->unread_size -= size;
	return size;
}

static void destroy_stream(struct input_stream *stream)
{
	struct prefix_stream *reader = CONTAINER_OF(stream, struct prefix_stream, stream);

	digest_finish(reader->segment);
	free(reader);
}

struct input_stream *prefix_stream_create(struct input_stream *input, const struct prefix *prefix)
{
	struct prefix_stream *reader = NEW(struct prefix_stream);

	reader->stream = (struct input_stream){ read_prefix, destroy_stream };
	reader->input = input;
	reader->expected = *prefix;
	reader->segment = prefix_begin_segment(&reader->hashed);
	return &reader->stream;
}
