/* A link with a broken or hostile peer keeps its memory bounded, and reports no false success. */
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "support/mock_peer.h"
#include "support/test.h"

constexpr uint32_t PIPE_NUMBER = 1;
/* The first pipe that the link under test opens, as numbered in the peer's frames. */
constexpr uint32_t LINK_PIPE_NUMBER = PIPE_NUMBER | FRAME_PIPE_PEER_INITIATED;

static const struct pipe_info byte_pipe_info = { .name = "bytes",
						 .origin.name = "",
						 .expected_count = 1 };
static const struct pipe_info line_pipe_info = {
	.name = "lines", .origin.name = "", .expected_count = 1, .kind = PIPE_LINES
};

static void start_link(struct mock_peer *peer, enum link_role role)
{
	mock_peer_init(peer, role);
	mock_peer_dial_link(peer);
	assert_int_equal(link_get_state(peer->link), LINK_UP);
}

static struct chunk make_text_chunk(const char *text, uint64_t message_count, enum chunk_type type)
{
	return (struct chunk){ { .data = (uint8_t *)text, .size = strlen(text) },
			       message_count,
			       .type = type };
}

static size_t drain_chunks(struct pipe *pipe)
{
	struct chunk chunk;
	size_t count = 0;

	for (; pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk); count++)
		slice_release(&chunk.slice);
	return count;
}

TEST(repeated_lost_reports_do_not_amplify_output)
{
	struct mock_peer peer;

	start_link(&peer, ROLE_SENDER);
	pipe_detach_producer(mock_peer_offer_pipe(&peer, &byte_pipe_info));
	mock_peer_advance_time(&peer, 0);
	peer.is_read_paused = true;
	for (int i = 0; i < 11 && peer.link; i++) {
		struct link_counters counters = link_get_counters(peer.link);
		FRAME_FIELDS(fields);

		writer_write_u32(&fields, (uint32_t)(counters.sent_frame_count -
						     counters.acked_frame_count));
		mock_peer_send_frame(
			&peer,
			(struct frame_header){ FRAME_LOST, .offset = counters.acked_frame_count },
			&fields);
	}
	assert_in_range(peer.connection->output.size, 0, 4 * MIB);
	assert_null(peer.link);
	assert_true(mock_peer_clear(&peer));
}

TEST(end_frame_starts_pipe_whose_start_frame_was_lost)
{
	struct mock_peer peer;
	FRAME_FIELDS(fields);

	start_link(&peer, ROLE_RECEIVER);
	mock_peer_send_open(&peer, PIPE_NUMBER, &byte_pipe_info, 0);
	peer.end.frame_sequence++;
	frame_encode_end(&fields, &(struct end_frame){ .status = STATUS_NONE });
	mock_peer_send_frame(&peer, (struct frame_header){ FRAME_END, .pipe_number = PIPE_NUMBER },
			     &fields);
	assert_int_equal(peer.pipes[0]->state, PIPE_ENDED);
	assert_true(peer.pipes[0]->is_started);
	assert_true(mock_peer_clear(&peer));
}

TEST(aborted_pipe_cannot_be_confirmed)
{
	struct mock_peer peer;
	FRAME_FIELDS(fields);

	start_link(&peer, ROLE_SENDER);

	struct pipe *pipe = mock_peer_offer_pipe(&peer, &byte_pipe_info);

	pipe_abort(pipe, "source failed");
	mock_peer_advance_time(&peer, 0);
	codec_encode_response(&fields, &(struct response){ .kind = RESPONSE_COMPLETE });
	mock_peer_send_frame(&peer,
			     (struct frame_header){ FRAME_ANSWER, .pipe_number = LINK_PIPE_NUMBER },
			     &fields);
	assert_int_equal(pipe_peek_response(pipe)->kind, RESPONSE_FAILED);
	pipe_detach_producer(pipe);
	assert_true(mock_peer_clear(&peer));
}

TEST(reverse_half_that_is_detached_before_open_is_closed)
{
	struct pipe_info info = byte_pipe_info;
	struct mock_peer peer;

	start_link(&peer, ROLE_SENDER);
	info.is_duplex = true;
	struct pipe *pipe = pipe_create(&info, nullptr, nullptr);
	struct port *port = link_get_port(peer.link);

	pipe_detach_consumer(pipe_create_reverse(pipe));
	port->accept(port, pipe);
	mock_peer_advance_time(&peer, 0);
	assert_int_equal(link_get_counters(peer.link).sent_frame_count, 2); /* OPEN and CLOSE */
	pipe_detach_producer(pipe);
	assert_true(mock_peer_clear(&peer));
}

TEST(complete_response_before_end_of_pipe_is_not_sent)
{
	struct mock_peer peer;

	start_link(&peer, ROLE_RECEIVER);
	mock_peer_send_open(&peer, PIPE_NUMBER, &line_pipe_info, FRAME_STARTED);
	pipe_send_response(peer.pipes[0], &(struct response){ .kind = RESPONSE_COMPLETE });
	mock_peer_advance_time(&peer, 0);
	assert_int_equal(link_get_counters(peer.link).sent_frame_count, 0);
	assert_true(mock_peer_clear(&peer));
}

TEST(fragmented_messages_are_coalesced)
{
	struct chunk first = make_text_chunk("a", 0, CHUNK_FIRST),
		     last = make_text_chunk("\n", 1, CHUNK_LAST);
	struct mock_peer peer;

	start_link(&peer, ROLE_RECEIVER);
	mock_peer_send_open(&peer, PIPE_NUMBER, &line_pipe_info, FRAME_STARTED);
	for (uint64_t i = 0; i < PIPE_MIN_CAPACITY / 2; i++) {
		mock_peer_send_data(&peer, PIPE_NUMBER, (struct extent){ 2 * i, i }, &first);
		mock_peer_send_data(&peer, PIPE_NUMBER, (struct extent){ 2 * i + 1, i }, &last);
	}
	assert_in_range(drain_chunks(peer.pipes[0]), 1, 2);
	assert_int_equal(peer.pipes[0]->dequeued.bytes, PIPE_MIN_CAPACITY);
	assert_int_equal(peer.pipes[0]->dequeued.messages, PIPE_MIN_CAPACITY / 2);
	assert_true(mock_peer_clear(&peer));
}

TEST(queued_gap_count_is_bounded)
{
	struct chunk line = make_text_chunk("\n", 1, CHUNK_COMPLETE);
	struct pipe_info info = line_pipe_info;
	struct mock_peer peer;

	info.is_best_effort = true;
	start_link(&peer, ROLE_RECEIVER);
	mock_peer_send_open(&peer, PIPE_NUMBER, &info, FRAME_STARTED);
	for (uint64_t i = 0; i < PIPE_MIN_CAPACITY; i++)
		mock_peer_send_data(&peer, PIPE_NUMBER, (struct extent){ i, 2 * i }, &line);
	assert_in_range(drain_chunks(peer.pipes[0]), 100, 1000);
	assert_int_equal(peer.pipes[0]->dequeued.messages, 2 * PIPE_MIN_CAPACITY - 1);
	assert_true(mock_peer_clear(&peer));
}

/* A relay would forward the invalid chunk, which would fail the next link and all its pipes. */
TEST(new_message_after_unterminated_message_aborts_pipe)
{
	struct chunk first = make_text_chunk("a", 0, CHUNK_FIRST),
		     line = make_text_chunk("b\n", 1, CHUNK_COMPLETE);
	struct pipe_info info = line_pipe_info;
	struct mock_peer peer;

	info.is_best_effort = true;
	start_link(&peer, ROLE_RECEIVER);
	mock_peer_send_open(&peer, PIPE_NUMBER, &info, FRAME_STARTED);
	mock_peer_send_data(&peer, PIPE_NUMBER, (struct extent){ 0, 0 }, &first);
	mock_peer_send_data(&peer, PIPE_NUMBER, (struct extent){ 5, 0 }, &line);
	assert_int_equal(peer.pipes[0]->written.bytes, 1);
	assert_int_equal(peer.pipes[0]->state, PIPE_ABORTED);
	assert_true(mock_peer_clear(&peer));
}

static struct chunk create_empty_lines(void)
{
	struct chunk chunk = { slice_allocate(PIPE_CHUNK_SIZE), PIPE_CHUNK_SIZE,
			       .type = CHUNK_COMPLETE };

	memset(chunk.slice.data, '\n', chunk.slice.size);
	return chunk;
}

/* Sends and acknowledges up to `size` bytes of lines. Stops once the link releases `watched`. */
static void send_lines(struct mock_peer *peer, struct pipe *pipe, const struct slice *watched,
		       uint64_t size)
{
	uint64_t end_offset = pipe->written.bytes + size;

	while (pipe->dequeued.bytes < end_offset &&
	       (!watched || !slice_is_last_reference(watched))) {
		if (pipe->queue.size == 0)
			pipe_write_chunk(pipe, create_empty_lines());
		mock_peer_advance_time(peer, MILLISECOND);
		mock_peer_send_frame(
			peer,
			(struct frame_header){
				FRAME_ACK,
				.offset = link_get_counters(peer->link).sent_frame_count },
			nullptr);
	}
}

TEST(redelivery_queue_is_bounded_under_unlimited_credit)
{
	struct chunk watched = create_empty_lines();
	struct mock_peer peer;
	FRAME_FIELDS(fields);

	mock_peer_init(&peer, ROLE_SENDER);
	peer.hello.resume_timeout_ns = MINUTE;
	mock_peer_dial_link(&peer);

	struct pipe *pipe = mock_peer_offer_pipe(&peer, &line_pipe_info);

	frame_encode_credit(&fields, &(struct credit){ .byte_limit = UINT64_MAX });
	mock_peer_send_frame(&peer,
			     (struct frame_header){ FRAME_CREDIT, .pipe_number = LINK_PIPE_NUMBER },
			     &fields);
	send_lines(&peer, pipe, nullptr, 4 * MIB); /* small frames are kept as copies */
	pipe_write_chunk(pipe, chunk_share(&watched));
	send_lines(&peer, pipe, &watched.slice, 100 * MIB);
	assert_in_range(pipe->dequeued.bytes, 32 * MIB, 40 * MIB);
	slice_release(&watched.slice);
	pipe_detach_producer(pipe);
	assert_true(mock_peer_clear(&peer));
}

/* Reports everything sent so far as written, and `durable_count` messages as durable. */
static void send_credit(struct mock_peer *peer, const struct pipe *pipe, uint64_t durable_count)
{
	FRAME_FIELDS(fields);

	frame_encode_credit(&fields,
			    &(struct credit){ .byte_limit = pipe->dequeued.bytes + MIB,
					      .consumed_message_count = pipe->dequeued.messages,
					      .durable_message_count = durable_count,
					      .reports_durability = true });
	mock_peer_send_frame(peer,
			     (struct frame_header){ FRAME_CREDIT, .pipe_number = LINK_PIPE_NUMBER,
						    .offset = pipe->dequeued.bytes },
			     &fields);
}

TEST(full_redelivery_queue_blocks_sender_until_flush)
{
	struct mock_peer peer;

	mock_peer_init(&peer, ROLE_SENDER);
	peer.hello.resume_timeout_ns = MINUTE;
	mock_peer_dial_link(&peer);

	struct pipe *pipe = mock_peer_offer_pipe(&peer, &line_pipe_info);
	uint64_t budget_bytes = MAX(peer.engine.memory.max_bytes, 32 * MIB);

	while (pipe->dequeued.bytes < budget_bytes * 3 / 4) {
		send_credit(&peer, pipe, 0);
		send_lines(&peer, pipe, nullptr, PIPE_CHUNK_SIZE);
	}
	for (int i = 0; i < 8; i++)
		pipe_write_chunk(pipe, create_empty_lines());
	send_credit(&peer, pipe, 0);
	mock_peer_advance_time(&peer, SECOND);
	uint64_t sent_bytes = pipe->dequeued.bytes;

	send_credit(&peer, pipe, 0);
	mock_peer_advance_time(&peer, SECOND);
	assert_int_equal(pipe->dequeued.bytes, sent_bytes);
	assert_true(pipe->is_blocked);
	assert_int_equal(link_get_counters(peer.link).redelivery_bytes, sent_bytes);

	send_credit(&peer, pipe, pipe->dequeued.messages);
	mock_peer_advance_time(&peer, SECOND);
	assert_true(pipe->dequeued.bytes > sent_bytes);
	assert_int_equal(link_get_counters(peer.link).redelivery_bytes,
			 pipe->dequeued.bytes - sent_bytes);
	pipe_detach_producer(pipe);
	assert_true(mock_peer_clear(&peer));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(repeated_lost_reports_do_not_amplify_output),
		cmocka_unit_test(end_frame_starts_pipe_whose_start_frame_was_lost),
		cmocka_unit_test(aborted_pipe_cannot_be_confirmed),
		cmocka_unit_test(reverse_half_that_is_detached_before_open_is_closed),
		cmocka_unit_test(complete_response_before_end_of_pipe_is_not_sent),
		cmocka_unit_test(fragmented_messages_are_coalesced),
		cmocka_unit_test(queued_gap_count_is_bounded),
		cmocka_unit_test(new_message_after_unterminated_message_aborts_pipe),
		cmocka_unit_test(redelivery_queue_is_bounded_under_unlimited_credit),
		cmocka_unit_test(full_redelivery_queue_blocks_sender_until_flush),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
