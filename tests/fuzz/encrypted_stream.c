/*
 * The input is a script of edits to a valid encrypted stream. For any script, the reader delivers
 * only frames that were sent, in order, and ends without an error only if all of them arrived.
 */
#include "support/encrypted_stream.h"

#include <string.h>

#include "base/memory.h"
#include "support/fuzz.h"

constexpr size_t DATA_FRAME_COUNT = 4;
constexpr size_t MAX_PAYLOAD_SIZE = 200;
constexpr size_t MAX_STREAM_SIZE = 16 << 10;

enum edit : uint8_t {
	EDIT_APPEND_FRAMES,         /* first index (1), count (1) */
	EDIT_APPEND_FOREIGN_FRAMES, /* the same, from the records of another stream */
	EDIT_APPEND_BYTES,          /* size (1), bytes */
	EDIT_XOR_BYTE,              /* offset (2), mask (1) */
	EDIT_TRUNCATE,              /* bytes to remove (1) */
	EDIT_REPAIR_CHECKSUMS,
	EDIT_COUNT,
};

static void append_frames(struct reader *script, const struct encrypted_stream *source,
			  size_t min_index, struct writer *bytes)
{
	size_t first = reader_read_u8(script) % source->frame_count;
	size_t count = reader_read_u8(script);

	first = MAX(first, min_index);
	encrypted_stream_copy_frames(source, first, MIN(first + count, source->frame_count), bytes);
}

static void append_bytes(struct reader *script, struct writer *bytes)
{
	size_t size = reader_read_u8(script);
	const uint8_t *data = reader_consume_bytes(script, size);

	if (data)
		writer_write_bytes(bytes, data, size);
}

static void xor_byte(struct reader *script, struct writer *bytes)
{
	size_t offset = reader_read_u16(script);
	uint8_t mask = reader_read_u8(script);

	if (bytes->size > 0)
		bytes->data[offset % bytes->size] ^= mask;
}

static void truncate_bytes(struct reader *script, struct writer *bytes)
{
	size_t size = reader_read_u8(script);

	bytes->size -= MIN(size, bytes->size);
}

static void apply_edit(struct reader *script, const struct encrypted_stream *stream,
		       const struct encrypted_stream *foreign, struct writer *bytes)
{
	switch ((enum edit)(reader_read_u8(script) % EDIT_COUNT)) {
	case EDIT_APPEND_FRAMES:
		append_frames(script, stream, 0, bytes);
		break;
	case EDIT_APPEND_FOREIGN_FRAMES:
		/* With its PREFACE, the other stream would be valid. */
		append_frames(script, foreign, 1, bytes);
		break;
	case EDIT_APPEND_BYTES:
		append_bytes(script, bytes);
		break;
	case EDIT_XOR_BYTE:
		xor_byte(script, bytes);
		break;
	case EDIT_TRUNCATE:
		truncate_bytes(script, bytes);
		break;
	default:
		encrypted_stream_repair_checksums(bytes);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct key key = { { 1 } };
	static uint8_t buffer[MAX_STREAM_SIZE];
	struct random random = { 1 };
	struct encrypted_stream stream =
		encrypted_stream_generate(&random, &key, DATA_FRAME_COUNT, MAX_PAYLOAD_SIZE);
	struct encrypted_stream foreign =
		encrypted_stream_generate(&random, &key, DATA_FRAME_COUNT, MAX_PAYLOAD_SIZE);
	struct writer bytes = writer_create(buffer, sizeof(buffer));
	struct reader script = reader_create(data, size);
	size_t read_size = 1 + (size_t)reader_read_u8(&script);

	while (script.remaining_bytes > 0 && reader_get_result(&script) == DECODE_OK)
		apply_edit(&script, &stream, &foreign, &bytes);

	struct stream_read_result result = encrypted_stream_read(&stream, &bytes, read_size);
	const uint8_t *original =
		memmem(bytes.data, bytes.size, stream.bytes.data, stream.bytes.size);

	assert(!result.has_wrong_frame);
	assert(!result.is_complete ||
	       (original && result.data_frame_count % DATA_FRAME_COUNT == 0));
	assert(result.is_complete || !original || bytes.size > stream.bytes.size);
	encrypted_stream_clear(&foreign);
	encrypted_stream_clear(&stream);
	return 0;
}
