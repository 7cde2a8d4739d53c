/* Tests of message boundaries, the message splitter and the chunk queue. */
#include <string.h>

#include "base/memory.h"
#include "base/writer.h"
#include "pipe/message_splitter.h"
#include "support/test.h"

constexpr size_t GENERATED_MESSAGE_COUNT = 100;

/* Random messages of any size from 0 on, and how much of them has been checked. */
struct message_generator {
	enum pipe_kind kind;
	struct slice stream;
	size_t message_offsets[GENERATED_MESSAGE_COUNT + 1]; /* the last is `stream.size` */
	struct extent checked;
};

static void write_message(struct writer *out, struct random *random, enum pipe_kind kind,
			  size_t size)
{
	uint8_t delimiter = kind == PIPE_LINES ? '\n' : '\0';

	if (kind == PIPE_FRAMED)
		writer_write_u32(out, (uint32_t)size);
	uint8_t *body = out->data + out->size;

	random_fill_bytes(random, body, size);
	out->size += size;
	if (kind == PIPE_FRAMED)
		return;
	for (size_t i = 0; i < size; i++)
		if (body[i] == delimiter)
			body[i] = 'x';
	writer_write_u8(out, delimiter);
}

/* Picks the kind at random. `max_size` excludes the terminator or the length of a message. */
static struct message_generator message_generator_create(struct random *random, size_t max_size)
{
	struct message_generator generator = {
		.kind = (enum pipe_kind)random_get_between(random, PIPE_LINES, PIPE_FRAMED),
		.stream = slice_allocate(GENERATED_MESSAGE_COUNT * (max_size + sizeof(uint32_t))),
	};
	struct writer out = writer_create(generator.stream.data, generator.stream.size);

	for (size_t i = 1; i <= GENERATED_MESSAGE_COUNT; i++) {
		write_message(&out, random, generator.kind,
			      random_get_size(random, max_size + 1) - 1);
		generator.message_offsets[i] = out.size;
	}
	slice_shrink(&generator.stream, out.size);
	return generator;
}

static bool is_at_message_boundary(const struct message_generator *generator)
{
	return generator->checked.bytes == generator->message_offsets[generator->checked.messages];
}

/* Asserts that `chunk` is next in the stream, with the right count and type, and releases it. */
static void message_generator_check_chunk(struct message_generator *generator, struct chunk *chunk)
{
	assert_in_range(chunk->slice.size, 1, generator->stream.size - generator->checked.bytes);
	assert_memory_equal(chunk->slice.data, generator->stream.data + generator->checked.bytes,
			    chunk->slice.size);
	assert_int_equal(chunk_starts_message(chunk), is_at_message_boundary(generator));
	extent_add_chunk(&generator->checked, chunk);
	assert_in_range(generator->checked.messages, 0, GENERATED_MESSAGE_COUNT);
	assert_int_equal(chunk_ends_message(chunk), is_at_message_boundary(generator));
	if (chunk->type != CHUNK_COMPLETE)
		assert_int_equal(chunk->message_count, chunk->type == CHUNK_LAST);
	if (!chunk_ends_message(chunk))
		assert_true(generator->checked.bytes <
			    generator->message_offsets[generator->checked.messages + 1]);
	slice_release(&chunk->slice);
}

static void message_generator_check_and_clear(struct message_generator *generator)
{
	assert_int_equal(generator->checked.bytes, generator->stream.size);
	assert_int_equal(generator->checked.messages, GENERATED_MESSAGE_COUNT);
	slice_release(&generator->stream);
}

static void push_input(struct message_splitter *splitter, const uint8_t *data, size_t size)
{
	size_t offset;
	struct slice buffer = message_splitter_allocate_buffer(splitter, size, &offset);

	memcpy(buffer.data + offset, data, size);
	message_splitter_set_input(splitter, buffer);
}

/* Passes a random amount of the generated stream to `splitter`, as one read would. */
static void push_random_input(struct random *random, struct message_splitter *splitter,
			      const struct message_generator *generator, size_t *input_offset)
{
	size_t size = random_get_size(random, 20000);

	size = MIN(size, generator->stream.size - *input_offset);
	push_input(splitter, generator->stream.data + *input_offset, size);
	*input_offset += size;
}

static void boundaries_are_independent_of_read_size(struct random *random)
{
	struct message_generator generator =
		message_generator_create(random, random_get_size(random, 30000));
	struct message_splitter splitter = { .kind = generator.kind };
	struct chunk chunk;

	for (size_t input_offset = 0; input_offset < generator.stream.size;) {
		push_random_input(random, &splitter, &generator, &input_offset);
		while (message_splitter_next_chunk(&splitter, &chunk))
			message_generator_check_chunk(&generator, &chunk);
		/* The splitter retains no complete message. */
		if (generator.checked.messages < GENERATED_MESSAGE_COUNT)
			assert_true(input_offset <
				    generator.message_offsets[generator.checked.messages + 1]);
	}
	assert_int_equal(message_splitter_handle_eof(&splitter, &chunk), MESSAGE_EOF_CLEAN);
	message_splitter_clear(&splitter);
	message_generator_check_and_clear(&generator);
}

static void span_is_longest_prefix_within_limit(struct random *random)
{
	struct message_generator generator =
		message_generator_create(random, random_get_size(random, 600));
	struct extent limit = { random_get_below(random, generator.stream.size + 1),
				random_get_size(random, 200) - 1 };
	struct extent span = message_find_span(generator.kind, generator.stream.data, limit);
	size_t count = MIN(limit.messages, GENERATED_MESSAGE_COUNT);

	while (generator.message_offsets[count] > limit.bytes)
		count--;
	assert_int_equal(span.messages, count);
	assert_int_equal(span.bytes, generator.message_offsets[count]);
	slice_release(&generator.stream);
}

static void pop_and_check_chunk(struct random *random, struct chunk_queue *queue,
				struct message_generator *generator)
{
	struct extent limit = { random_get_size(random, 50000), random_get_size(random, 50) };
	const struct chunk *first = chunk_queue_peek(queue);
	bool can_fit_message = first->type == CHUNK_COMPLETE &&
			       generator->message_offsets[generator->checked.messages + 1] -
					       generator->checked.bytes <=
				       limit.bytes;
	struct chunk chunk;

	assert_true(chunk_queue_pop(queue, generator->kind, limit, &chunk));
	assert_in_range(chunk.slice.size, 1, limit.bytes);
	assert_in_range(chunk.message_count, 0, limit.messages);
	assert_int_equal(chunk.type == CHUNK_COMPLETE, can_fit_message);
	message_generator_check_chunk(generator, &chunk);
}

static void queue_preserves_boundaries_under_any_limit(struct random *random)
{
	struct message_generator generator =
		message_generator_create(random, random_get_size(random, 30000));
	struct message_splitter splitter = { .kind = generator.kind };
	struct chunk_queue queue;
	struct chunk chunk;

	chunk_queue_init(&queue);
	for (size_t input_offset = 0; generator.checked.bytes < generator.stream.size;) {
		if (queue.size > 0 &&
		    (input_offset == generator.stream.size || random_get_bool(random, 0.5))) {
			pop_and_check_chunk(random, &queue, &generator);
			continue;
		}
		push_random_input(random, &splitter, &generator, &input_offset);
		while (message_splitter_next_chunk(&splitter, &chunk))
			chunk_queue_push(&queue, chunk);
	}
	assert_null(chunk_queue_peek(&queue));
	message_generator_check_and_clear(&generator);
}

/* A relay forwards the chunks that it pops, and an invalid frame would fail the next link. */
static void splitting_chunk_with_wrong_count_yields_valid_chunks(struct random *random)
{
	size_t size = 2 + random_get_below(random, 100);
	struct chunk chunk = { slice_allocate(size), 1 + random_get_below(random, size),
			       .type = CHUNK_COMPLETE };
	struct extent remaining = { size, chunk.message_count };
	struct chunk_queue queue;

	memset(chunk.slice.data, 'x', size);
	chunk.slice.data[random_get_below(random, size)] = '\n';
	chunk_queue_init(&queue);
	chunk_queue_push(&queue, chunk);
	while (chunk_queue_pop(&queue, random_get_bool(random, 0.5) ? PIPE_LINES : PIPE_FRAMED,
			       (struct extent){ 1 + random_get_below(random, size), 3 }, &chunk)) {
		assert_true(chunk_is_valid(
			chunk.type, (struct extent){ chunk.slice.size, chunk.message_count }));
		remaining.bytes -= chunk.slice.size;
		remaining.messages -= chunk.message_count;
		slice_release(&chunk.slice);
	}
	assert_int_equal(remaining.bytes + remaining.messages, 0);
}

TEST(unterminated_last_line_is_emitted_unchanged)
{
	struct message_splitter splitter = { .kind = PIPE_LINES };
	struct chunk chunk;

	push_input(&splitter, (const uint8_t *)"last\r", 5);
	assert_false(message_splitter_next_chunk(&splitter, &chunk));
	assert_int_equal(message_splitter_handle_eof(&splitter, &chunk), MESSAGE_EOF_UNTERMINATED);
	assert_int_equal(chunk.message_count, 1);
	assert_int_equal(chunk.slice.size, 5);
	slice_release(&chunk.slice);
}

TEST(truncated_framed_message_is_detected_at_any_offset)
{
	for (size_t size = 1; size < 7; size++) {
		struct message_splitter splitter = { .kind = PIPE_FRAMED };
		struct chunk chunk;

		push_input(&splitter, (const uint8_t *)"\0\0\0\3xyz", size);
		assert_false(message_splitter_next_chunk(&splitter, &chunk));
		assert_int_equal(message_splitter_handle_eof(&splitter, &chunk),
				 MESSAGE_EOF_TRUNCATED);
		message_splitter_clear(&splitter);
	}
}

TEST(adjacent_gaps_merge_and_need_no_credit)
{
	struct chunk_queue queue;
	struct chunk chunk;
	struct extent zero_limit = {};

	chunk_queue_init(&queue);
	chunk_queue_push(&queue, (struct chunk){ .message_count = 2, .type = CHUNK_GAP });
	chunk_queue_push(&queue, (struct chunk){ .message_count = 3, .type = CHUNK_GAP });
	chunk_queue_push(&queue, (struct chunk){ slice_copy((const uint8_t *)"\n", 1), 1,
						 .type = CHUNK_COMPLETE });
	assert_true(chunk_queue_pop(&queue, PIPE_LINES, zero_limit, &chunk));
	assert_int_equal(chunk.type, CHUNK_GAP);
	assert_int_equal(chunk.message_count, 5);
	assert_false(chunk_queue_pop(&queue, PIPE_LINES, zero_limit, &chunk));
	chunk_queue_clear(&queue);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(boundaries_are_independent_of_read_size, 200),
		SEEDED_TEST(span_is_longest_prefix_within_limit, 500),
		SEEDED_TEST(queue_preserves_boundaries_under_any_limit, 200),
		SEEDED_TEST(splitting_chunk_with_wrong_count_yields_valid_chunks, 200),
		cmocka_unit_test(unterminated_last_line_is_emitted_unchanged),
		cmocka_unit_test(truncated_framed_message_is_detected_at_any_offset),
		cmocka_unit_test(adjacent_gaps_merge_and_need_no_credit),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
