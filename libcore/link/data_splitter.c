#include "link/data_splitter.h"

#include <assert.h>

void data_splitter_start(struct data_splitter *splitter, const struct frame_header *header,
			 const struct writer *fields, const struct slice *body)
{
	struct frame frame = { *header, slice_allocate(fields->size + body->size) };
	struct chunk chunk;

	memcpy(mempcpy(frame.payload.data, fields->data, fields->size), body->data, body->size);
	[[maybe_unused]] enum decode_result result =
		frame_decode_data(&frame, &chunk, &splitter->position);

	assert(result == DECODE_OK); /* this process has encoded it */
	slice_release(&frame.payload);
	splitter->header = *header;
	chunk_queue_init(&splitter->remainder);
	chunk_queue_push(&splitter->remainder, chunk);
}

bool data_splitter_pop_frame(struct data_splitter *splitter, struct frame_header *header,
			     struct writer *fields, struct slice *body)
{
	struct chunk chunk;

	if (!chunk_queue_pop(&splitter->remainder, splitter->header.pipe_kind,
			     (struct extent){ MAX_SPLIT_DATA_SIZE, UINT64_MAX }, &chunk))
		return false;
	*header = splitter->header;
	header->offset = splitter->position.bytes;
	if (splitter->remainder.size > 0)
		header->flags &= (uint8_t)~FRAME_ACK_NOW;
	if (!(header->flags & FRAME_DEFLATED) ||
	    !compressor_deflate(&splitter->compressor, &(struct compress_backoff){},
				COMPRESS_LEVEL_DEFAULT, &chunk.slice, body)) {
		header->flags &= (uint8_t)~FRAME_DEFLATED;
		*body = slice_share(&chunk.slice, 0, chunk.slice.size);
	}
	frame_encode_data_fields(fields, header->flags, &chunk, splitter->position.messages);
	header->length = (uint32_t)(fields->size + body->size);
	extent_add_chunk(&splitter->position, &chunk);
	slice_release(&chunk.slice);
	return true;
}

void data_splitter_clear(struct data_splitter *splitter)
{
	compressor_clear(&splitter->compressor);
}
