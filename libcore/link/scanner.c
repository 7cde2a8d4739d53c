#include "link/scanner.h"

#include "base/memory.h"

constexpr size_t DEFAULT_BUFFER_SIZE = 64 << 10;
/* Only one such frame fits in a default buffer, and would retain the unused rest of it. */
constexpr size_t MIN_LARGE_FRAME_SIZE = DEFAULT_BUFFER_SIZE / 2;
constexpr size_t MIN_READ_SIZE = 4 << 10;
constexpr unsigned SMALL_FRAME_THRESHOLD = 8;
constexpr size_t MAX_RESCAN_BYTES = 16 << 20;

/* Grows the buffer to hold `size` more bytes, and all of the incomplete frame. */
static void reserve_space(struct scanner *scanner, size_t size)
{
	size_t min_size = MAX(scanner->frame_size, scanner->buffered_bytes + size);
	/* Between large frames, read-ahead is small: the start of each one has to be copied. */
	size_t default_size =
		scanner->small_frame_countdown > 0 ? MIN_READ_SIZE : DEFAULT_BUFFER_SIZE;

	if (scanner->buffer.size >= min_size)
		return;
	/* Space for one more header reveals the size of the next allocation. */
	struct slice buffer = slice_allocate(MAX(min_size + FRAME_HEADER_SIZE, default_size));

	if (scanner->buffered_bytes > 0)
		memcpy(buffer.data, scanner->buffer.data, scanner->buffered_bytes);
	slice_release(&scanner->buffer);
	scanner->buffer = buffer;
}

struct iovec scanner_reserve_space(struct scanner *scanner)
{
	reserve_space(scanner, scanner->frame_size > scanner->buffered_bytes ? 0 : MIN_READ_SIZE);
	return (struct iovec){ scanner->buffer.data + scanner->buffered_bytes,
			       scanner->buffer.size - scanner->buffered_bytes };
}

void scanner_commit_bytes(struct scanner *scanner, size_t size)
{
	scanner->buffered_bytes += size;
}

void scanner_append_bytes(struct scanner *scanner, const uint8_t *data, size_t size)
{
	if (size == 0)
		return;
	reserve_space(scanner, size);
	memcpy(scanner->buffer.data + scanner->buffered_bytes, data, size);
	scanner_commit_bytes(scanner, size);
}

void scanner_set_eof(struct scanner *scanner)
{
	scanner->is_eof = true;
}

static struct slice consume_bytes(struct scanner *scanner, size_t skip_bytes, size_t size)
{
	struct slice consumed = slice_share(&scanner->buffer, skip_bytes, size);

	slice_advance(&scanner->buffer, skip_bytes + size);
	scanner->buffered_bytes -= skip_bytes + size;
	scanner->frame_size = 0;
	scanner->rescan_bytes -= MIN(scanner->rescan_bytes, skip_bytes + size);
	return consumed;
}

static enum decode_result decode_header_at(const struct scanner *scanner, size_t offset,
					   struct frame_header *header)
{
	struct reader reader =
		reader_create(scanner->buffer.data + offset, scanner->buffered_bytes - offset);

	if (frame_decode_header(&reader, header) == DECODE_INCOMPLETE)
		return scanner->is_eof ? DECODE_INVALID : DECODE_INCOMPLETE;
	reader_require(&reader, !scanner->has_tag || header->tag == scanner->tag);
	return reader_get_result(&reader);
}

/* Returns the offset of the next possible frame header, or `buffered_bytes` if there is none. */
static size_t count_unframed_bytes(const struct scanner *scanner)
{
	const uint8_t *data = scanner->buffer.data;
	struct frame_header header;

	for (size_t offset = 1; offset < scanner->buffered_bytes; offset++) {
		const uint8_t *match =
			memchr(data + offset, frame_magic[0], scanner->buffered_bytes - offset);

		if (!match)
			break;
		offset = (size_t)(match - data);
		if (decode_header_at(scanner, offset, &header) != DECODE_INVALID)
			return offset;
	}
	return scanner->buffered_bytes;
}

static uint32_t compute_payload_checksum(const struct scanner *scanner, size_t size)
{
	struct slice payload = slice_share(&scanner->buffer, FRAME_HEADER_SIZE, size);
	uint32_t checksum = slice_get_checksum(&payload);

	slice_release(&payload);
	return checksum;
}

/*
 * If bytes were dropped, the next header lies inside the declared `length`, which is therefore
 * rescanned. Each header found there costs a checksum of its own payload, so the work is bounded.
 */
static struct slice consume_corrupt_frame(struct scanner *scanner, size_t length)
{
	if (scanner->rescan_bytes > MAX_RESCAN_BYTES)
		return consume_bytes(scanner, FRAME_HEADER_SIZE, length);
	scanner->rescan_bytes += length;
	return consume_bytes(scanner, FRAME_HEADER_SIZE, 0);
}

enum scan_result scanner_next_frame(struct scanner *scanner, struct frame *frame)
{
	struct frame_header *header = &frame->header;

	frame->payload = (struct slice){};
	if (scanner->buffered_bytes == 0) {
		slice_release(&scanner->buffer); /* an idle link owns no buffer */
		return SCAN_INCOMPLETE;
	}
	if (scanner->buffered_bytes < scanner->frame_size && !scanner->is_eof)
		return SCAN_INCOMPLETE;

	enum decode_result result = decode_header_at(scanner, 0, header);

	if (result == DECODE_INCOMPLETE)
		return SCAN_INCOMPLETE;
	if (result == DECODE_INVALID) {
		frame->payload = consume_bytes(scanner, 0, count_unframed_bytes(scanner));
		return SCAN_UNFRAMED;
	}
	scanner->tag = header->tag;
	scanner->has_tag = true;
	scanner->frame_size = FRAME_HEADER_SIZE + header->length;
	if (scanner->buffered_bytes < scanner->frame_size) {
		if (!scanner->is_eof)
			return SCAN_INCOMPLETE;
		consume_bytes(scanner, FRAME_HEADER_SIZE, 0);
		return SCAN_TRUNCATED;
	}
	if (header->payload_checksum != compute_payload_checksum(scanner, header->length)) {
		frame->payload = consume_corrupt_frame(scanner, header->length);
		return SCAN_CORRUPT;
	}
	if (header->length >= MIN_LARGE_FRAME_SIZE)
		scanner->small_frame_countdown = SMALL_FRAME_THRESHOLD;
	else if (scanner->small_frame_countdown > 0)
		scanner->small_frame_countdown--;
	frame->payload = consume_bytes(scanner, FRAME_HEADER_SIZE, header->length);
	return SCAN_FRAME;
}

struct slice scanner_pop_remaining(struct scanner *scanner)
{
	return consume_bytes(scanner, 0, scanner->buffered_bytes);
}

void scanner_clear(struct scanner *scanner)
{
	slice_release(&scanner->buffer);
	*scanner = (struct scanner){};
}
