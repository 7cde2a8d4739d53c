#include "support/test_units.h"

#include <assert.h>
#include <string.h>

#include "base/digest.h"
#include "base/memory.h"

struct buffer_stream {
	struct input_stream stream;
	struct iovec unread;
};

static struct iovec pop_bytes(struct iovec *bytes, size_t max_size)
{
	struct iovec front = { bytes->iov_base, MIN(bytes->iov_len, max_size) };

	if (front.iov_len > 0)
		*bytes = (struct iovec){ (uint8_t *)bytes->iov_base + front.iov_len,
					 bytes->iov_len - front.iov_len };
	return front;
}

static bool read_unit(struct unit_stream *stream, struct archive_unit *unit, struct error **)
{
	struct test_units *units = CONTAINER_OF(stream, struct test_units, stream);

	*unit = (struct archive_unit){ "tree/file", units->next_index++,
				       pop_bytes(&units->unread, units->unit_size) };
	return unit->bytes.iov_len > 0;
}

struct test_units test_units_create(const uint8_t *data, size_t size, size_t unit_size)
{
	return (struct test_units){ .stream.read = read_unit,
				    .unread = { (void *)data, size },
				    .unit_size = unit_size };
}

/* Destroys `stream`, and returns the size that it has stored in `output`. */
static size_t drain_stream(struct input_stream *stream, struct iovec output, struct error **error)
{
	size_t capacity = output.iov_len;

	for (size_t size; output.iov_len > 0 && (size = stream->read(stream, output, error)) > 0;)
		pop_bytes(&output, size);
	input_stream_destroy(stream);
	return capacity - output.iov_len;
}

struct slice test_units_encode(struct test_units source, struct unit_set *kept)
{
	size_t max_unit_count = source.unread.iov_len / source.unit_size + 1;
	struct slice delta =
		slice_allocate_zeroed(source.unread.iov_len + max_unit_count * (1 + DIGEST_SIZE));
	struct error *error = nullptr;

	slice_shrink(&delta, drain_stream(delta_create_encoder(&source.stream, kept),
					  (struct iovec){ delta.data, delta.size }, &error));
	assert(!error);
	return delta;
}

static size_t read_buffer(struct input_stream *stream, struct iovec buffer, struct error **)
{
	struct iovec bytes = pop_bytes(&CONTAINER_OF(stream, struct buffer_stream, stream)->unread,
				       buffer.iov_len);

	if (bytes.iov_len > 0)
		memcpy(buffer.iov_base, bytes.iov_base, bytes.iov_len);
	return bytes.iov_len;
}

size_t test_units_decode(struct test_units kept, struct iovec delta, struct iovec output,
			 struct error **error)
{
	struct buffer_stream input = { .stream.read = read_buffer, .unread = delta };

	return drain_stream(delta_create_decoder(&input.stream, &kept.stream), output, error);
}
