#include "pipe/zero_scanner.h"

#include "base/memory.h"

/* Holes start and end at multiples of this pipe offset, so that a file system can omit them. */
constexpr size_t BLOCK_SIZE = 4096;

struct zero_run {
	size_t start, end;
};

/*
 * Returns the run of zeroed blocks in `data` that contains the byte at `index`; it is empty if that
 * block has data. `data` starts at `pipe_offset`, so its first and last block may be partial.
 */
static struct zero_run find_run(const struct slice *data, uint64_t pipe_offset, size_t index)
{
	size_t start = index - MIN(index, (pipe_offset + index) % BLOCK_SIZE), end = start;

	while (end < data->size) {
		size_t size = MIN(BLOCK_SIZE - (pipe_offset + end) % BLOCK_SIZE, data->size - end);

		if (!memory_is_zero(data->data + end, size))
			break;
		end += size;
	}
	while (start > 0 && end > start) {
		size_t size = MIN(BLOCK_SIZE, start);

		if (!memory_is_zero(data->data + start - size, size))
			break;
		start -= size;
	}
	return (struct zero_run){ start, end };
}

static void write_slice(struct pipe *pipe, struct slice slice)
{
	if (slice.size > 0)
		pipe_write_chunk(pipe, (struct chunk){ slice, .type = CHUNK_COMPLETE });
	else
		slice_release(&slice);
}

void zero_scanner_write_data(struct zero_scanner *scanner, struct pipe *pipe, struct slice data)
{
	/* Every run of the minimal size contains one of the bytes at these indexes. */
	for (size_t index = 0; index < data.size && pipe_can_write_hole(pipe, data.size);) {
		struct zero_run run = find_run(&data, pipe->written.bytes, index);
		size_t size = run.end - run.start;
		bool continues_hole = run.start == 0 && zero_scanner_is_in_hole(scanner, pipe);

		if (size < (continues_hole ? BLOCK_SIZE : ZERO_SCANNER_MIN_RUN_SIZE)) {
			index += ZERO_SCANNER_MIN_RUN_SIZE;
			continue;
		}
		write_slice(pipe, slice_split(&data, run.start));
		zero_scanner_write_hole(scanner, pipe, size);
		slice_advance(&data, size);
		index = 0;
	}
	write_slice(pipe, data);
}

void zero_scanner_write_hole(struct zero_scanner *scanner, struct pipe *pipe, uint64_t size)
{
	pipe_write_hole(pipe, size);
	scanner->hole_end = pipe->written.bytes;
}

bool zero_scanner_is_in_hole(const struct zero_scanner *scanner, const struct pipe *pipe)
{
	return scanner->hole_end > 0 && scanner->hole_end == pipe->written.bytes;
}
