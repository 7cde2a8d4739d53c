/* The dissector's attribution of waits in captures with known timing, and its table limits. */
#include <netinet/tcp.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "support/dissector_fixture.h"
#include "support/test.h"

constexpr uint32_t PIPE_ID = 1;
constexpr uint32_t WINDOW_BYTES = 8;

struct link_capture_fixture {
	struct dissector_fixture dump;
	struct tcp_peer peers[2];
	struct tcp_peer *sender, *receiver;
};

static const struct pipe_info sample_info = { .uuid.bytes = { 1 },
					      .name = "db",
					      .origin.name = "near",
					      .size = SIZE_UNKNOWN,
					      .expected_count = 1 };
static const struct response complete_response = { .kind = RESPONSE_COMPLETE,
						   .status = STATUS_NONE };

static void connect_peers(struct link_capture_fixture *fixture, uint16_t generation)
{
	struct hello hello = { .node.name = "near",
			       .window_bytes = WINDOW_BYTES,
			       .link_id.bytes = { 9 },
			       .resume_timeout_ns = MINUTE,
			       .generation = generation };

	capture_builder_init_connection(&fixture->dump.builder, fixture->peers, generation);
	fixture->sender = &fixture->peers[0];
	fixture->receiver = &fixture->peers[1];
	if (generation == 0)
		return;
	tcp_peer_send_handshake(fixture->sender, true, &hello);
	hello.node.name = "far";
	tcp_peer_send_handshake(fixture->receiver, false, &hello);
}

/* With a `generation` of 0, the capture lacks the handshake. */
static void init_fixture(struct link_capture_fixture *fixture, uint16_t generation)
{
	dissector_fixture_init(&fixture->dump, nullptr);
	connect_peers(fixture, generation);
	if (generation > 0)
		tcp_peer_send_open(fixture->sender, PIPE_ID, &sample_info);
}

static void advance_time(struct link_capture_fixture *fixture, uint64_t duration_ns)
{
	fixture->dump.builder.now_ns += duration_ns;
}

static void send_tcp_ack(struct link_capture_fixture *fixture)
{
	tcp_peer_send_segment(fixture->receiver, 0, nullptr, 0);
}

static const struct flow *finish_capture(struct link_capture_fixture *fixture)
{
	dissector_fixture_finish_output(&fixture->dump);
	assert_non_null(TAILQ_FIRST(&fixture->dump.dissector.analysis.flows));
	return TAILQ_FIRST(&fixture->dump.dissector.analysis.flows);
}

static void assert_output_contains(const struct link_capture_fixture *fixture, const char *text)
{
	assert_string_contains(fixture->dump.output, text);
}

/* Returns whether -P is suggested for a pipe that waits for the network with this throughput. */
static bool is_parallel_suggested(uint64_t bytes_per_round_trip, uint8_t data_flags)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	tcp_peer_send_credit(fixture.receiver, PIPE_ID, 0, GIB);
	for (uint64_t i = 0; i < 20; i++) {
		tcp_peer_send_data(fixture.sender, PIPE_ID, i * bytes_per_round_trip, "a",
				   data_flags | FRAME_MORE | FRAME_ACK_NOW);
		advance_time(&fixture, 100 * MILLISECOND);
		tcp_peer_send_frame(fixture.receiver,
				    (struct frame_header){
					    FRAME_ACK, .offset = fixture.sender->frame_sequence },
				    nullptr);
	}
	finish_capture(&fixture);
	bool has_suggestion = strstr(fixture.dump.output, "-P opens more") != nullptr;

	assert_int_equal(strstr(fixture.dump.output, "--rate") != nullptr,
			 data_flags == FRAME_PACED);
	dissector_fixture_clear(&fixture.dump);
	return has_suggestion;
}

TEST(only_the_rate_of_a_default_window_suggests_parallel_connections)
{
	assert_true(is_parallel_suggested(2 * MIB, 0));
	assert_false(is_parallel_suggested(2 * MIB, FRAME_PACED));
	assert_false(is_parallel_suggested(MIB / 2, 0));
	assert_false(is_parallel_suggested(12 * MIB, 0));
}

TEST(wait_time_is_attributed_to_its_cause)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	send_tcp_ack(&fixture);
	advance_time(&fixture, SECOND);
	tcp_peer_send_data(fixture.sender, PIPE_ID, 0, "abcd", FRAME_MORE);
	send_tcp_ack(&fixture);
	advance_time(&fixture, 2 * SECOND);
	tcp_peer_send_data(fixture.sender, PIPE_ID, 4, "efgh", FRAME_MORE);
	send_tcp_ack(&fixture);
	advance_time(&fixture, 9 * SECOND);
	tcp_peer_send_credit(fixture.receiver, PIPE_ID, 8, 16);
	tcp_peer_send_end(fixture.sender, PIPE_ID, 8);
	send_tcp_ack(&fixture);
	advance_time(&fixture, 4 * SECOND);
	tcp_peer_send_answer(fixture.receiver, PIPE_ID, &complete_response);
	advance_time(&fixture, MINUTE);

	const struct flow *flow = finish_capture(&fixture);
	struct wait_stats expected = { { [WAIT_SOURCE] = SECOND,
					 [WAIT_NETWORK] = 2 * SECOND,
					 [WAIT_SINK] = 9 * SECOND,
					 [WAIT_RESULT] = 4 * SECOND } };

	assert_memory_equal(&flow->wait_stats, &expected, sizeof(expected));
	assert_int_equal(flow_get_result(flow), FLOW_RESULT_COMPLETE);
	assert_output_contains(
		&fixture,
		"db: The sender near (10.0.0.1:1) waited 9s of 16s (56%) for the receiver "
		"far (10.0.0.2:7000), whose sink was too slow or blocked.");
	dissector_fixture_clear(&fixture.dump);
}

static void assert_blocked_by(struct link_capture_fixture *fixture, enum wait_cause cause)
{
	advance_time(fixture, 10 * SECOND);

	const struct flow *flow = finish_capture(fixture);

	assert_int_equal(flow->wait_cause, cause);
	assert_int_equal(flow->wait_stats.duration_ns[cause], 10 * SECOND);
	assert_int_equal(flow_get_result(flow), FLOW_RESULT_UNFINISHED);
	assert_output_contains(fixture, "db: The ");
	assert_output_contains(fixture, "and is still waiting");
	dissector_fixture_clear(&fixture->dump);
}

TEST(zero_tcp_window_is_attributed_to_peer)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	fixture.receiver->window = 0;
	send_tcp_ack(&fixture);
	assert_blocked_by(&fixture, WAIT_PEER);
}

TEST(frame_acked_only_by_tcp_is_attributed_to_peer)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	tcp_peer_send_data(fixture.sender, PIPE_ID, 0, "a", FRAME_MORE | FRAME_ACK_NOW);
	send_tcp_ack(&fixture);
	assert_blocked_by(&fixture, WAIT_PEER);
}

TEST(unacknowledged_segment_is_attributed_to_network)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	tcp_peer_send_data(fixture.sender, PIPE_ID, 0, "a", FRAME_ACK_NOW);
	assert_blocked_by(&fixture, WAIT_NETWORK);
}

TEST(heartbeat_identifies_blocked_pipe_in_late_capture)
{
	struct link_capture_fixture fixture;
	DECLARE_WRITER(fields, FRAME_MAX_FIELDS_SIZE);

	init_fixture(&fixture, 0);
	frame_encode_heartbeat_entry(
		&fields, &(struct heartbeat_entry){ PIPE_ID, WAIT_REASON_CREDIT, GIB, "db" });
	tcp_peer_send_frame(fixture.sender, (struct frame_header){ .type = FRAME_ACK }, &fields);
	send_tcp_ack(&fixture);
	assert_blocked_by(&fixture, WAIT_SINK);
}

TEST(resumed_link_keeps_pipes_and_counts_bytes_once)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	tcp_peer_send_data(fixture.sender, PIPE_ID, 0, "abc", FRAME_MORE);
	tcp_peer_send_segment(fixture.receiver, TH_RST, nullptr, 0);
	advance_time(&fixture, 5 * SECOND);
	connect_peers(&fixture, 2);
	fixture.sender->frame_sequence = 1;
	tcp_peer_send_data(fixture.sender, PIPE_ID, 0, "abc", 0);
	tcp_peer_send_end(fixture.sender, PIPE_ID, 3);
	tcp_peer_send_answer(fixture.receiver, PIPE_ID, &complete_response);

	const struct flow *flow = finish_capture(&fixture);

	assert_int_equal(fixture.dump.dissector.link_tracker.link_count, 1);
	assert_int_equal(flow_get_byte_count(flow), 3);
	assert_int_equal(flow->wait_stats.duration_ns[WAIT_RESUME], 5 * SECOND);
	assert_int_equal(flow_get_result(flow), FLOW_RESULT_COMPLETE);
	assert_output_contains(&fixture,
			       "10.0.0.1:2 > 10.0.0.2:7000 DATA db offset=0 bytes=3 seq=1 again\n");
	dissector_fixture_clear(&fixture.dump);
}

TEST(nested_link_does_not_hide_outer_link)
{
	struct tcp_peer inner = { .tag = 77 };
	struct link_capture_fixture fixture;
	DECLARE_WRITER(nested, 100);

	init_fixture(&fixture, 0);
	tcp_peer_encode_frame(&nested, &inner, (struct frame_header){ .type = FRAME_ACK },
			      &(struct writer){});
	tcp_peer_send_segment(fixture.sender, 0, nested.data, nested.size);
	tcp_peer_send_frame(fixture.sender,
			    (struct frame_header){ .type = FRAME_DATA, .pipe_number = 5 }, &nested);
	tcp_peer_send_end(fixture.sender, 5, FRAME_HEADER_SIZE);
	finish_capture(&fixture);
	assert_int_equal(fixture.dump.dissector.analysis.counts.frames, 3);
	assert_output_contains(&fixture, "DATA #5 offset=0 bytes=36");
	dissector_fixture_clear(&fixture.dump);
}

enum capture_fault { FAULT_BIT_FLIP, FAULT_LOSS_BEFORE_TCP, FAULT_TCP_GAP, FAULT_COUNT };

/* Dissects large frames in segments of random size, with one fault. Returns the output. */
static char *dissect_large_frames(struct random random, bool can_stream)
{
	constexpr size_t FRAME_COUNT = 6;
	constexpr size_t MAX_PAYLOAD_SIZE = 4 * (size_t)STREAMING_CRC_TAIL_SIZE;
	constexpr size_t MAX_SEGMENT_SIZE = 1400;
	static uint8_t bytes[MAX_PAYLOAD_SIZE],
		buffer[FRAME_COUNT * (FRAME_HEADER_SIZE + MAX_PAYLOAD_SIZE)];
	struct writer out = writer_create(buffer, sizeof(buffer));
	struct frame_header header = { .type = FRAME_DATA, .pipe_number = PIPE_ID };
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	fixture.dump.dissector.analysis.is_raw = !can_stream;
	for (size_t i = 0; i < FRAME_COUNT; i++) {
		size_t size = 1 + random_get_below(&random, MAX_PAYLOAD_SIZE);

		random_fill_bytes(&random, bytes, size);
		tcp_peer_encode_frame(&out, fixture.sender, header,
				      &(struct writer){ bytes, .size = size });
		header.offset += size;
	}
	size_t fault_offset = random_get_below(&random, out.size);
	enum capture_fault fault = (enum capture_fault)random_get_below(&random, FAULT_COUNT);

	buffer[fault_offset] ^= fault == FAULT_BIT_FLIP;
	for (size_t offset = 0, size; offset < out.size; offset += size) {
		size = 1 + random_get_below(&random, MIN(MAX_SEGMENT_SIZE, out.size - offset));
		if (fault == FAULT_BIT_FLIP || fault_offset < offset ||
		    fault_offset >= offset + size)
			tcp_peer_send_segment(fixture.sender, 0, buffer + offset, size);
		else if (fault == FAULT_TCP_GAP)
			fixture.sender->tcp_sequence += (uint32_t)size;
	}
	tcp_table_clear(&fixture.dump.dissector.tcp_table);
	fixture.dump.dissector.analysis.is_raw = false;
	finish_capture(&fixture);

	char *text = text_copy(fixture.dump.output);

	dissector_fixture_clear(&fixture.dump);
	return text;
}

static void streamed_and_buffered_frames_produce_same_output(struct random *random)
{
	char *streamed = dissect_large_frames(*random, true),
	     *buffered = dissect_large_frames(*random, false);

	assert_string_equal(streamed, buffered);
	free(streamed);
	free(buffered);
}

TEST(flow_limit_evicts_least_recently_used)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 1);
	fixture.dump.dissector.analysis.config.printer = nullptr;
	for (uint32_t i = 0; i < MAX_TRACKED_FLOWS + 9; i++) {
		tcp_peer_send_end(fixture.sender, 100 + i, 0);
		tcp_peer_send_credit(fixture.receiver, PIPE_ID, 0, WINDOW_BYTES);
	}
	const struct analysis *analysis = &fixture.dump.dissector.analysis;

	assert_string_equal(TAILQ_FIRST(&analysis->flows)->name, "db");
	assert_int_equal(analysis->flow_map.count, MAX_TRACKED_FLOWS);
	assert_int_equal(analysis->counts.evicted_pipes, 10);
	dissector_end_capture(&fixture.dump.dissector, 0);
	fclose(fixture.dump.printer.out);
	dissector_fixture_clear(&fixture.dump);
}

TEST(partial_frames_of_all_connections_share_one_budget)
{
	struct link_capture_fixture fixture;
	DECLARE_WRITER(frame_prefix, FRAME_HEADER_SIZE + 1);

	init_fixture(&fixture, 1);
	frame_encode_header(&frame_prefix, &(struct frame_header){ .type = FRAME_DATA,
								   .length = FRAME_MAX_DATA_SIZE });
	writer_write_u8(&frame_prefix, 0);
	for (uint16_t port = 2; port < 200; port++) {
		capture_builder_init_connection(&fixture.dump.builder, fixture.peers, port);
		tcp_peer_send_segment(fixture.sender, 0, frame_prefix.data, frame_prefix.size);
		tcp_peer_send_segment(fixture.sender, 0, frame_prefix.data, 1);
	}
	assert_in_range(fixture.dump.dissector.tcp_table.connections.count, 20,
			MAX_PARTIAL_FRAME_BYTES / FRAME_MAX_DATA_SIZE);
	finish_capture(&fixture);
	assert_int_equal(fixture.dump.dissector.analysis.counts.truncated_frames, 198);
	dissector_fixture_clear(&fixture.dump);
}

TEST(connections_and_links_over_limit_are_evicted)
{
	struct link_capture_fixture fixture;

	init_fixture(&fixture, 0);
	fixture.dump.dissector.analysis.config.printer = nullptr;
	for (size_t port = 1; port < MAX_TRACKED_LINKS + 100; port++) {
		capture_builder_init_connection(&fixture.dump.builder, fixture.peers,
						(uint16_t)port);
		tcp_peer_send_frame(fixture.sender, (struct frame_header){ .type = FRAME_ACK },
				    nullptr);
	}
	assert_int_equal(fixture.dump.dissector.tcp_table.connections.count, MAX_TCP_CONNECTIONS);
	assert_int_equal(fixture.dump.dissector.link_tracker.link_count, MAX_TRACKED_LINKS);
	dissector_end_capture(&fixture.dump.dissector, 0);
	fclose(fixture.dump.printer.out);
	dissector_fixture_clear(&fixture.dump);
}

static void random_bytes_produce_no_frames(struct random *random)
{
	uint8_t random_bytes[1400];
	struct link_capture_fixture fixture;
	DECLARE_WRITER(packet, 1500);

	init_fixture(&fixture, 0);
	for (int i = 0; i < 200; i++) {
		random_fill_bytes(random, random_bytes, sizeof(random_bytes));
		memcpy(random_bytes + random_get_below(random, 1000), frame_magic,
		       FRAME_MAGIC_SIZE);
		tcp_peer_send_segment(fixture.sender, 0, random_bytes, sizeof(random_bytes));

		packet.size = 0;
		capture_builder_write_ipv4(
			&packet,
			&(struct ip_packet){ .destination = capture_builder_make_address(0, 0),
					     .protocol = IPPROTO_UDP },
			8 + DATAGRAM_PREFIX_SIZE + 100);
		writer_write_u64(&packet, 0);
		datagram_encode_header(&packet,
				       &(struct datagram_header){ .type = DATAGRAM_PIECE,
								  .tag = random_get_u64(random) });
		writer_write_bytes(&packet, random_bytes, 100);
		fixture.dump.builder.emit_packet(&fixture.dump.builder, packet.data, packet.size);
	}
	dissector_fixture_finish_output(&fixture.dump);
	assert_int_equal(fixture.dump.dissector.analysis.counts.udp_datagrams, 200);
	assert_int_equal(fixture.dump.dissector.analysis.counts.frames, 0);
	dissector_fixture_clear(&fixture.dump);
}

static void assert_one_flow_remains(struct flow *flow)
{
	assert_int_equal(flow->entry.map->count, 1);
}

/* --extract reports an incomplete pipe when its flow is destroyed. */
static void flows_of_groups_are_destroyed_in_order_of_creation(void **)
{
	struct record offer = { RECORD_OFFER,
				.offer = { .status = STATUS_NONE, .info = sample_info } };
	struct dissector_fixture fixture;
	struct udp_peer senders[2];

	dissector_fixture_init(&fixture, nullptr);
	for (uint8_t i = 0; i < 2; i++) {
		senders[i] =
			(struct udp_peer){ .builder = &fixture.builder,
					   .address = capture_builder_make_address(i + 1, 7001),
					   .destination = capture_builder_make_address(0, 7001) };
		encryptor_init(&senders[i].encryptor, nullptr, i + 1U, 0);
		udp_peer_send_notice(&senders[i], &offer, 1);
	}
	udp_peer_send_notice(&senders[0], &offer, 1);
	dissector_fixture_finish_output(&fixture);
	assert_int_equal(fixture.dissector.analysis.flow_map.count, 2);
	TAILQ_FIRST(&fixture.dissector.analysis.flows)->clear_private = assert_one_flow_remains;
	dissector_fixture_clear(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_the_rate_of_a_default_window_suggests_parallel_connections),
		cmocka_unit_test(wait_time_is_attributed_to_its_cause),
		cmocka_unit_test(zero_tcp_window_is_attributed_to_peer),
		cmocka_unit_test(frame_acked_only_by_tcp_is_attributed_to_peer),
		cmocka_unit_test(unacknowledged_segment_is_attributed_to_network),
		cmocka_unit_test(heartbeat_identifies_blocked_pipe_in_late_capture),
		cmocka_unit_test(resumed_link_keeps_pipes_and_counts_bytes_once),
		cmocka_unit_test(nested_link_does_not_hide_outer_link),
		cmocka_unit_test(flow_limit_evicts_least_recently_used),
		cmocka_unit_test(flows_of_groups_are_destroyed_in_order_of_creation),
		cmocka_unit_test(partial_frames_of_all_connections_share_one_budget),
		cmocka_unit_test(connections_and_links_over_limit_are_evicted),
		SEEDED_TEST(streamed_and_buffered_frames_produce_same_output, 100),
		SEEDED_TEST(random_bytes_produce_no_frames, 20),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
