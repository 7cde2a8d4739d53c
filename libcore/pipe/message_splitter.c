#include "pipe/message_splitter.h"

/* An incomplete message up to this size waits for its end, so that it is sent as one chunk. */
constexpr size_t MAX_CARRYOVER_SIZE = 4096;

struct slice message_splitter_allocate_buffer(const struct message_splitter *splitter, size_t size,
					      size_t *offset)
{
	struct slice buffer = slice_allocate(splitter->input.size + size);

	*offset = splitter->input.size;
	if (*offset > 0)
		memcpy(buffer.data, splitter->input.data, *offset);
	return buffer;
}

void message_splitter_set_input(struct message_splitter *splitter, struct slice buffer)
{
	slice_release(&splitter->input);
	splitter->input = buffer;
}

static struct chunk split_chunk(struct message_splitter *splitter, struct extent size,
				enum chunk_type type)
{
	struct chunk chunk = { slice_split(&splitter->input, size.bytes), size.messages,
			       .type = type };

	if (splitter->input.size == 0)
		slice_release(&splitter->input);
	splitter->is_in_message = !chunk_ends_message(&chunk);
	return chunk;
}

static struct chunk continue_message(struct message_splitter *splitter)
{
	struct extent available = { .bytes = splitter->input.size };
	struct extent last_fragment = {};

	if (splitter->kind != PIPE_FRAMED)
		last_fragment = message_find_span(splitter->kind, splitter->input.data,
						  (struct extent){ available.bytes, 1 });
	else if (splitter->remaining_frame_bytes <= available.bytes)
		last_fragment = (struct extent){ splitter->remaining_frame_bytes, 1 };
	else
		splitter->remaining_frame_bytes -= available.bytes;
	return last_fragment.messages ? split_chunk(splitter, last_fragment, CHUNK_LAST)
				      : split_chunk(splitter, available, CHUNK_MIDDLE);
}

bool message_splitter_next_chunk(struct message_splitter *splitter, struct chunk *chunk)
{
	struct extent available = { .bytes = splitter->input.size };

	if (available.bytes == 0)
		return false;
	if (splitter->is_in_message) {
		*chunk = continue_message(splitter);
		return true;
	}
	struct extent complete = available;

	if (splitter->kind != PIPE_BYTES)
		complete = message_find_span(splitter->kind, splitter->input.data,
					     (struct extent){ available.bytes, UINT64_MAX });
	if (complete.bytes > 0) {
		*chunk = split_chunk(splitter, complete, CHUNK_COMPLETE);
		return true;
	}
	if (available.bytes <= MAX_CARRYOVER_SIZE) {
		/* An idle source must not retain the whole buffer of its last read. */
		slice_compact(&splitter->input);
		return false;
	}
	if (splitter->kind == PIPE_FRAMED)
		splitter->remaining_frame_bytes =
			message_get_framed_size(splitter->input.data) - available.bytes;
	*chunk = split_chunk(splitter, available, CHUNK_FIRST);
	return true;
}

enum message_eof_status message_splitter_handle_eof(struct message_splitter *splitter,
						    struct chunk *chunk)
{
	if (splitter->input.size == 0 && !splitter->is_in_message)
		return MESSAGE_EOF_CLEAN;
	if (splitter->kind == PIPE_FRAMED)
		return MESSAGE_EOF_TRUNCATED;
	*chunk = split_chunk(splitter, (struct extent){ splitter->input.size, 1 },
			     splitter->is_in_message ? CHUNK_LAST : CHUNK_COMPLETE);
	return MESSAGE_EOF_UNTERMINATED;
}

void message_splitter_clear(struct message_splitter *splitter)
{
	slice_release(&splitter->input);
}
