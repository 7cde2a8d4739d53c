#include "link/frame_batch.h"

#include <limits.h>

#include "base/memory.h"

/* The peer can use no frame of a batch before the last has arrived, so a batch stays small. */
constexpr size_t TARGET_PAYLOAD_BYTES = 16 << 10;
constexpr size_t ENTRY_HEADER_SIZE = 19;

bool frame_batch_can_contain(enum frame_type type, size_t payload_size)
{
	return type >= FRAME_OPEN && payload_size <= BATCH_MAX_FRAME_PAYLOAD_SIZE;
}

static void push_frame(struct frame_batch *batch, struct frame frame)
{
	ARRAY_APPEND_DOUBLING(batch->frames, batch->count, frame);
	batch->payload_bytes += frame.payload.size;
}

void frame_batch_append(struct frame_batch *batch, struct frame_header header,
			const struct writer *fields, const struct slice *body)
{
	struct slice payload = slice_allocate(fields->size + body->size);
	struct writer writer = writer_create(payload.data, payload.size);

	writer_write_bytes(&writer, fields->data, fields->size);
	writer_write_bytes(&writer, body->data, body->size);
	header.length = (uint32_t)payload.size;
	push_frame(batch, (struct frame){ header, payload });
}

bool frame_batch_is_full(const struct frame_batch *batch)
{
	/* Later frames would delay a requested ACK, and so inflate the sample of the RTT. */
	return batch->count == BATCH_MAX_FRAMES || batch->payload_bytes >= TARGET_PAYLOAD_BYTES ||
	       (batch->frames[batch->count - 1].header.flags & FRAME_ACK_NOW);
}

void frame_batch_clear(struct frame_batch *batch)
{
	for (size_t i = batch->popped_count; i < batch->count; i++)
		slice_release(&batch->frames[i].payload);
	free(batch->frames);
	*batch = (struct frame_batch){};
}

bool frame_batch_pop_frame(struct frame_batch *batch, struct frame *frame)
{
	if (batch->count == 0)
		return false;
	*frame = batch->frames[batch->popped_count++];
	if (batch->popped_count == batch->count)
		frame_batch_clear(batch);
	return true;
}

/* Delta coding: a mask byte for every 8 bytes, followed by those that differ from the reference. */

/*
 * Returns the byte of `reference` that corresponds to `index` in a value of `size` bytes. Their
 * ends are aligned, because the constant fields of an OPEN follow its name, whose length varies.
 */
static uint8_t get_reference_byte(const struct slice *reference, size_t index, size_t size)
{
	return size - index <= reference->size ? reference->data[reference->size - (size - index)]
					       : 0;
}

static size_t get_max_delta_size(size_t size)
{
	return size + (size + CHAR_BIT - 1) / CHAR_BIT;
}

static void encode_delta(struct writer *writer, const struct slice *value,
			 const struct slice *reference)
{
	for (size_t start = 0; start < value->size; start += CHAR_BIT) {
		uint8_t mask = 0, changed_bytes[CHAR_BIT];
		size_t changed_count = 0;

		for (size_t i = start; i < MIN(start + CHAR_BIT, value->size); i++) {
			if (value->data[i] == get_reference_byte(reference, i, value->size))
				continue;
			mask |= (uint8_t)(1 << (i - start));
			changed_bytes[changed_count++] = value->data[i];
		}
		writer_write_u8(writer, mask);
		writer_write_bytes(writer, changed_bytes, changed_count);
	}
}

/* Fills the `value->size` bytes of `value`. */
static void decode_delta(struct reader *reader, const struct slice *value,
			 const struct slice *reference)
{
	uint8_t mask = 0;

	for (size_t i = 0; i < value->size; i++, mask >>= 1) {
		if (i % CHAR_BIT == 0)
			mask = reader_read_u8(reader);
		value->data[i] = mask & 1 ? reader_read_u8(reader)
					  : get_reference_byte(reference, i, value->size);
	}
}

/* Entries. */

/* Returns the last frame of `type` among the first `count`, or else a frame of zeroes. */
static struct frame find_reference(const struct frame_batch *batch, size_t count,
				   enum frame_type type)
{
	while (count-- > 0)
		if (batch->frames[count].header.type == type)
			return batch->frames[count];
	return (struct frame){};
}

static struct slice encode_entry_header(uint8_t buffer[ENTRY_HEADER_SIZE],
					const struct frame_header *header)
{
	struct writer writer = writer_create(buffer, ENTRY_HEADER_SIZE);

	writer_write_u8(&writer, header->flags);
	writer_write_u16(&writer, (uint16_t)header->length);
	writer_write_u32(&writer, header->sequence);
	writer_write_u32(&writer, header->pipe_number);
	writer_write_u64(&writer, header->offset);
	return (struct slice){ .data = buffer, .size = writer.size };
}

static void decode_entry_header(struct reader *reader, struct frame_header *header,
				const struct frame_header *reference)
{
	uint8_t buffer[ENTRY_HEADER_SIZE], reference_buffer[ENTRY_HEADER_SIZE];
	struct slice reference_bytes = encode_entry_header(reference_buffer, reference);

	decode_delta(reader, &(struct slice){ .data = buffer, .size = sizeof(buffer) },
		     &reference_bytes);
	struct reader fields = reader_create(buffer, sizeof(buffer));

	header->flags = reader_read_u8(&fields);
	header->length = reader_read_u16(&fields);
	header->sequence = reader_read_u32(&fields);
	header->pipe_number = reader_read_u32(&fields);
	header->offset = reader_read_u64(&fields);
}

/* DATA is copied as it is, so that the size of an encrypted batch reveals nothing about it. */
static void encode_entry(struct writer *writer, const struct frame *frame,
			 const struct frame *reference)
{
	uint8_t buffer[ENTRY_HEADER_SIZE], reference_buffer[ENTRY_HEADER_SIZE];
	struct slice header_bytes = encode_entry_header(buffer, &frame->header);
	struct slice reference_bytes = encode_entry_header(reference_buffer, &reference->header);

	writer_write_u8(writer, frame->header.type);
	encode_delta(writer, &header_bytes, &reference_bytes);
	if (frame->header.type == FRAME_DATA)
		writer_write_bytes(writer, frame->payload.data, frame->payload.size);
	else
		encode_delta(writer, &frame->payload, &reference->payload);
}

static void decode_entry(struct reader *reader, struct frame_batch *batch, uint32_t tag)
{
	struct frame frame = { .header = { .type = reader_read_u8(reader), .tag = tag } };
	struct frame reference = find_reference(batch, batch->count, frame.header.type);

	decode_entry_header(reader, &frame.header, &reference.header);
	reader_require(reader, frame_batch_can_contain(frame.header.type, frame.header.length));
	reader_require(reader, batch->count < BATCH_MAX_FRAMES);
	if (reader_get_result(reader) != DECODE_OK)
		return;
	frame.payload = slice_allocate(frame.header.length);
	if (frame.header.type == FRAME_DATA)
		reader_read_bytes(reader, frame.payload.data, frame.payload.size);
	else
		decode_delta(reader, &frame.payload, &reference.payload);
	push_frame(batch, frame);
}

struct frame frame_batch_encode(struct frame_batch *batch)
{
	const struct frame_header *last = &batch->frames[batch->count - 1].header;
	struct frame frame = {
		.header = { .type = FRAME_BATCH, .tag = last->tag, .sequence = last->sequence + 1 }
	};
	size_t capacity = 0;

	for (size_t i = 0; i < batch->count; i++)
		capacity += sizeof(enum frame_type) + get_max_delta_size(ENTRY_HEADER_SIZE) +
			    get_max_delta_size(batch->frames[i].payload.size);
	frame.payload = slice_allocate(capacity);
	struct writer writer = writer_create(frame.payload.data, capacity);

	for (size_t i = 0; i < batch->count; i++) {
		struct frame reference = find_reference(batch, i, batch->frames[i].header.type);

		encode_entry(&writer, &batch->frames[i], &reference);
	}
	slice_shrink(&frame.payload, writer.size);
	frame_batch_clear(batch);
	return frame;
}

enum decode_result frame_batch_decode(struct frame_batch *batch, const struct frame *frame)
{
	struct reader reader = frame_create_reader(frame);

	do
		decode_entry(&reader, batch, frame->header.tag);
	while (reader.remaining_bytes > 0 && reader_get_result(&reader) == DECODE_OK);
	if (reader_get_result(&reader) != DECODE_OK)
		frame_batch_clear(batch);
	return reader_get_result(&reader);
}
