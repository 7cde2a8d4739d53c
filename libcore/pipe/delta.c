#include "pipe/delta.h"

#include <string.h>

#include "base/digest.h"
#include "base/memory.h"
#include "base/reader.h"
#include "base/units.h"
#include "base/writer.h"

enum delta_record : uint8_t { DELTA_LITERAL = 1, DELTA_REFERENCE = 2 };

/* One call hashes about this much at most, so that the origin and the subscriber overlap. */
constexpr size_t MAX_HASHED_BYTES = 8 * MIB;

void unit_stream_destroy(struct unit_stream *stream)
{
	if (stream)
		stream->destroy(stream);
}

static struct digest hash_unit(const struct archive_unit *unit)
{
	struct digest_state state = digest_begin();

	digest_update(state, unit->path, strlen(unit->path) + 1);
	digest_update_u64(state, unit->index);
	digest_update(state, unit->bytes.iov_base, unit->bytes.iov_len);
	return digest_finish(state);
}

bool delta_read_keys(struct unit_stream *units, struct unit_keys *keys)
{
	struct archive_unit unit;
	struct error *error = nullptr;

	for (size_t size = 0; size < MAX_HASHED_BYTES && keys->count < MAX_REPORT_KEY_COUNT;
	     size += unit.bytes.iov_len) {
		if (!units->read(units, &unit, &error)) {
			free(error); /* what cannot be read is sent again */
			return false;
		}
		memcpy(keys->bytes + UNIT_KEY_SIZE * keys->count++, hash_unit(&unit).bytes,
		       UNIT_KEY_SIZE);
	}
	return true;
}

/* Copies as much of `from` as fits in `to`, and advances both. */
static void move_bytes(struct iovec *to, struct iovec *from)
{
	size_t size = MIN(to->iov_len, from->iov_len);

	if (size == 0)
		return;
	*to = (struct iovec){ mempcpy(to->iov_base, from->iov_base, size), to->iov_len - size };
	*from = (struct iovec){ (uint8_t *)from->iov_base + size, from->iov_len - size };
}

struct delta_encoder {
	struct input_stream stream;
	struct unit_stream *source;
	struct unit_set *kept;
	uint8_t record[sizeof(enum delta_record) + DIGEST_SIZE];
	struct iovec unread_record, unread_literal;
};

static void encode_unit(struct delta_encoder *encoder, const struct archive_unit *unit)
{
	struct writer writer = writer_create(encoder->record, sizeof(encoder->record));
	struct digest digest = hash_unit(unit);

	if (unit_set_has_key(encoder->kept, digest.bytes)) {
		writer_write_u8(&writer, DELTA_REFERENCE);
		writer_write_bytes(&writer, digest.bytes, DIGEST_SIZE);
	} else {
		writer_write_u8(&writer, DELTA_LITERAL);
		writer_write_u32(&writer, (uint32_t)unit->bytes.iov_len);
		encoder->unread_literal = unit->bytes;
	}
	encoder->unread_record = (struct iovec){ encoder->record, writer.size };
}

static size_t read_encoder(struct input_stream *stream, struct iovec buffer, struct error **error)
{
	struct delta_encoder *encoder = CONTAINER_OF(stream, struct delta_encoder, stream);
	struct iovec space = buffer;
	struct archive_unit unit;

	for (size_t hashed_bytes = 0;; hashed_bytes += unit.bytes.iov_len) {
		move_bytes(&space, &encoder->unread_record);
		move_bytes(&space, &encoder->unread_literal);
		if (space.iov_len == 0 || hashed_bytes >= MAX_HASHED_BYTES ||
		    !encoder->source->read(encoder->source, &unit, error))
			return *error ? 0 : buffer.iov_len - space.iov_len;
		encode_unit(encoder, &unit);
	}
}

static void destroy_encoder(struct input_stream *stream)
{
	struct delta_encoder *encoder = CONTAINER_OF(stream, struct delta_encoder, stream);

	unit_set_destroy(encoder->kept);
	free(encoder);
}

struct input_stream *delta_create_encoder(struct unit_stream *source, struct unit_set *kept)
{
	struct delta_encoder *encoder = NEW(struct delta_encoder);

	*encoder = (struct delta_encoder){ { read_encoder, destroy_encoder },
					   .source = source,
					   .kept = kept };
	return &encoder->stream;
}

struct delta_decoder {
	struct input_stream stream;
	struct input_stream *delta;
	struct unit_stream *kept;
	struct iovec unread_unit;
	size_t unread_literal_size;
};

static bool fail_as_truncated(struct error **error)
{
	error_keep_first(error, error_create(ERROR_INVALID, "the delta ends inside a record"));
	return false;
}

static bool find_kept_unit(struct delta_decoder *decoder, const struct digest *expected,
			   struct error **error)
{
	struct archive_unit unit;

	while (decoder->kept->read(decoder->kept, &unit, error)) {
		struct digest digest = hash_unit(&unit);

		if (digest_is_equal(&digest, expected)) {
			decoder->unread_unit = unit.bytes;
			return true;
		}
	}
	error_keep_first(error, error_create(ERROR_SYSTEM,
					     "the kept tree lacks data that the sender omits: it "
					     "has changed, or this receiver joined too late"));
	return false;
}

/* Returns false at the end of the delta, and after a failure. */
static bool read_record(struct delta_decoder *decoder, struct error **error)
{
	uint8_t type, size[sizeof(uint32_t)];
	struct digest digest;

	if (!input_stream_fill(decoder->delta, (struct iovec){ &type, sizeof(type) }, error))
		return false;
	if (type != DELTA_LITERAL && type != DELTA_REFERENCE) {
		*error = error_create(ERROR_INVALID, "the delta has a record of unknown type %u",
				      type);
		return false;
	}
	struct iovec fields = type == DELTA_LITERAL ? (struct iovec){ size, sizeof(size) }
						    : (struct iovec){ digest.bytes, DIGEST_SIZE };

	if (!input_stream_fill(decoder->delta, fields, error))
		return fail_as_truncated(error);
	if (type == DELTA_REFERENCE)
		return find_kept_unit(decoder, &digest, error);
	struct reader reader = reader_create(size, sizeof(size));

	decoder->unread_literal_size = reader_read_u32(&reader);
	return true;
}

static size_t read_decoder(struct input_stream *stream, struct iovec buffer, struct error **error)
{
	struct delta_decoder *decoder = CONTAINER_OF(stream, struct delta_decoder, stream);
	struct iovec space = buffer;

	while (decoder->unread_unit.iov_len == 0 && decoder->unread_literal_size == 0)
		if (!read_record(decoder, error))
			return 0;
	if (decoder->unread_unit.iov_len > 0) {
		move_bytes(&space, &decoder->unread_unit);
		return buffer.iov_len - space.iov_len;
	}
	space.iov_len = MIN(space.iov_len, decoder->unread_literal_size);
	size_t size = decoder->delta->read(decoder->delta, space, error);

	decoder->unread_literal_size -= size;
	if (size == 0)
		fail_as_truncated(error);
	return size;
}

static void destroy_decoder(struct input_stream *stream)
{
	free(CONTAINER_OF(stream, struct delta_decoder, stream));
}

struct input_stream *delta_create_decoder(struct input_stream *delta, struct unit_stream *kept)
{
	struct delta_decoder *decoder = NEW(struct delta_decoder);

	*decoder = (struct delta_decoder){ { read_decoder, destroy_decoder },
					   .delta = delta,
					   .kept = kept };
	return &decoder->stream;
}
