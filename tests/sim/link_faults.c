/* The link engine under disconnects, corruption, restarts and replays. Sinks verify every byte. */
#include "base/memory.h"
#include "base/units.h"
#include "support/link_pair.h"
#include "support/test.h"

constexpr uint64_t RUN_TIMEOUT_NS = 10 * HOUR;

enum reliability_mode { ALL_RELIABLE, SOME_BEST_EFFORT };

static void add_transfers(struct link_pair *pair, enum reliability_mode mode)
{
	struct random *random = pair->random;

	for (uint64_t count = random_get_between(random, 1, 5); count > 0; count--) {
		struct link_transfer prototype = {
			.source.info.kind =
				(enum pipe_kind)random_get_below(random, PIPE_FRAMED + 1),
			.source.info.compression_level = random_get_bool(random, 0.2),
			.source.read_size = 256 + random_get_size(random, 64 * KIB),
			.source.read_interval_ns = random_get_bool(random, 0.3)
							   ? random_get_size(random, 5 * SECOND)
							   : 0,
			.sink_config.max_write_delay_ns =
				random_get_bool(random, 0.3) ? random_get_size(random, SECOND) : 0,
		};

		prototype.source.info.is_best_effort = mode == SOME_BEST_EFFORT &&
						       prototype.source.info.kind != PIPE_BYTES &&
						       random_get_bool(random, 0.5);
		link_pair_add_transfer(pair, &prototype, random_get_size(random, 100 * KIB) - 1);
	}
}

static struct link_pair *create_pair(struct random *random, enum reliability_mode mode)
{
	struct link_pair *pair = link_pair_create(random);
	struct limits *limits = &pair->receiver.engine.limits;

	pair->connection_config.delay_ns = random_get_size(random, 100 * MILLISECOND);
	pair->connection_config.rate =
		random_get_bool(random, 0.5) ? 100 * KIB + random_get_size(random, GIB) : 0;
	if (random_get_bool(random, 0.3))
		limits->window_bytes = 256 + random_get_size(random, 64 * KIB);
	if (random_get_bool(random, 0.2))
		limits->window_messages = random_get_size(random, 100);
	if (random_get_bool(random, 0.2))
		pair->sender.engine.memory.max_bytes = pair->receiver.engine.memory.max_bytes =
			random_get_size(random, MIB);
	add_transfers(pair, mode);
	return pair;
}

static void resumable_link_survives_disconnect_at_any_offset(struct random *random)
{
	struct link_pair *pair = create_pair(random, ALL_RELIABLE);

	pair->resume_timeout_ns = HOUR;
	pair->is_receiver_client = random_get_bool(random, 0.3);
	pair->disconnect_count = (unsigned)random_get_between(random, 1, 12);
	/* An offset of up to 600 is likely to fall in the handshake. */
	pair->max_disconnect_offset = random_get_bool(random, 0.3) ? 600 : 100 * KIB;
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

static struct link_pair *create_bulk_pair(struct random *random, struct sim_source source,
					  size_t size)
{
	struct link_pair *pair = link_pair_create(random);

	pair->resume_timeout_ns = 3 * SECOND;
	pair->connection_config.delay_ns = MILLISECOND;
	source.read_size = 256 * KIB;
	link_pair_add_transfer(pair, &(struct link_transfer){ .source = source }, size);
	return pair;
}

/* After the first connection, which lets the frames grow, each carries less than one full frame. */
static void reset_within_frame(struct link_pair *pair, struct sim_connection_config *config)
{
	config->disconnect_mode = DISCONNECT_RESET;
	config->disconnect_after_bytes = pair->connection_count == 0 ? 6 * MIB : 100 * KIB;
}

static void progress_resets_backoff_and_resume_timeout(struct random *random)
{
	struct link_pair *pair = create_bulk_pair(random, (struct sim_source){}, 10 * MIB);

	pair->configure_connection = reset_within_frame;
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	link_pair_assert_all_complete(pair);
	assert_in_range(pair->connection_count, 30, MAX_PAIR_CONNECTIONS);
	link_pair_destroy(pair);
}

static void messages_and_compressed_data_advance_despite_resets(struct random *random)
{
	for (enum pipe_kind kind = PIPE_BYTES; kind <= PIPE_FRAMED; kind++)
		for (uint8_t level = 0; level <= 1; level++) {
			struct sim_source source = { .info = { .kind = kind,
							       .compression_level = level } };
			struct link_pair *pair = create_bulk_pair(random, source, 12 * MIB);

			pair->configure_connection = reset_within_frame;
			assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
			link_pair_assert_all_complete(pair);
			assert_true(pair->connection_count > 2);
			link_pair_destroy(pair);
		}
}

static void reset_after_handshake(struct link_pair *pair, struct sim_connection_config *config)
{
	config->disconnect_mode = DISCONNECT_RESET;
	config->disconnect_after_bytes = pair->connection_count == 0 ? MIB : 2 * KIB;
}

static void handshakes_without_progress_do_not_reset_resume_timeout(struct random *random)
{
	struct link_pair *pair = create_bulk_pair(random, (struct sim_source){}, 4 * MIB);

	pair->configure_connection = reset_after_handshake;
	assert_true(link_pair_run_until_idle(pair, MINUTE));
	assert_true(pair->transfers[0].source.is_done);
	assert_false(sim_source_has_succeeded(&pair->transfers[0].source));
	assert_true(pair->connection_count < 40);
	link_pair_destroy(pair);
}

static void reset_before_handshake(struct link_pair *, struct sim_connection_config *config)
{
	config->disconnect_after_bytes = 0;
}

static void pipe_offered_to_suspended_link_outlasts_join_timeout(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);
	struct link_transfer prototype = { .source.read_size = KIB,
					   .source.read_interval_ns = SECOND };

	pair->resume_timeout_ns = HOUR;
	link_pair_add_transfer(pair, &prototype, 20 * KIB);
	link_pair_run_until_idle(pair, SECOND);
	pair->configure_connection = reset_before_handshake;
	sim_connection_disconnect(pair->connections[0]);
	link_pair_run_until_idle(pair, SECOND);
	assert_int_equal(link_get_state(link_pair_get_link(&pair->sender)), LINK_SUSPENDED);
	link_pair_add_transfer(pair, &prototype, 20 * KIB);
	link_pair_run_until_idle(pair, 2 * pair->sender.engine.limits.timeout_ns);
	pair->configure_connection = nullptr;
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

static void resumable_link_recovers_from_corruption(struct random *random)
{
	struct link_pair *pair = create_pair(random, ALL_RELIABLE);

	pair->resume_timeout_ns = HOUR;
	/* A link whose first handshake is corrupted may fail, so corruption starts after it. */
	link_pair_run_until_idle(pair, 0);
	pair->connection_config.corruption_probability =
		pair->connections[0]->config.corruption_probability = 0.005;
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

static void non_resumable_link_terminates_without_false_success(struct random *random)
{
	struct link_pair *pair = create_pair(random, SOME_BEST_EFFORT);

	pair->connection_config.corruption_probability = random_get_bool(random, 0.8) ? 0.02 : 0;
	pair->disconnect_count = random_get_bool(random, 0.3);
	pair->max_disconnect_offset = 100 * KIB;
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	for (size_t i = 0; i < pair->transfer_count; i++) {
		assert_true(pair->transfers[i].source.is_done);
		if (sim_source_has_succeeded(&pair->transfers[i].source))
			assert_int_equal(pair->transfers[i].sink.state, SIM_SINK_COMPLETE);
	}
	if (pair->disconnect_count == 0 && pair->connections[0]->corrupted_write_count == 0)
		link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

static void one_way_reader_detects_every_loss(struct random *random)
{
	struct link_pair *pair = create_pair(random, SOME_BEST_EFFORT);

	pair->is_one_way = true;
	pair->connection_config.corruption_probability = random_get_bool(random, 0.7) ? 0.02 : 0;
	pair->disconnect_count = random_get_bool(random, 0.3);
	pair->max_disconnect_offset = 100 * KIB;
	link_pair_run_until_idle(pair, RUN_TIMEOUT_NS);
	bool has_reported_success =
		transfer_table_get_exit_status(&pair->receiver.engine.transfers) == 0;

	for (size_t i = 0; i < pair->transfer_count; i++)
		has_reported_success =
			has_reported_success && pair->transfers[i].sink.state != SIM_SINK_FAILED;
	if (has_reported_success ||
	    (pair->disconnect_count == 0 && pair->connections[0]->corrupted_write_count == 0))
		link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

/* Unlike in plaintext, even a best-effort pipe does not continue after corruption. */
static void encrypted_one_way_link_fails_on_any_corruption(struct random *random)
{
	static const struct key key = { { 1 } };
	struct link_pair *pair = create_pair(random, SOME_BEST_EFFORT);

	pair->is_one_way = true;
	pair->key = &key;
	pair->connection_config.corruption_probability = random_get_bool(random, 0.6) ? 0.02 : 0;
	pair->disconnect_count = random_get_bool(random, 0.3);
	pair->max_disconnect_offset = 100 * KIB;
	link_pair_run_until_idle(pair, RUN_TIMEOUT_NS);
	bool has_succeeded = transfer_table_get_exit_status(&pair->receiver.engine.transfers) == 0;

	if (pair->connections[0]->corrupted_write_count > 0)
		assert_false(has_succeeded);
	else if (has_succeeded || pair->disconnect_count == 0)
		link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

static void receiver_restart_resumes_message_pipes_and_fails_byte_pipes(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);
	struct link_transfer prototype = { .source.read_size = 4 * KIB,
					   .source.read_interval_ns = 10 * MILLISECOND };
	struct link_transfer *byte_transfer = link_pair_add_transfer(pair, &prototype, 200 * KIB);

	prototype.source.info.kind =
		(enum pipe_kind)random_get_between(random, PIPE_LINES, PIPE_FRAMED);
	struct link_transfer *message_transfer =
		link_pair_add_transfer(pair, &prototype, 200 * KIB);

	pair->resume_timeout_ns = HOUR;
	link_pair_run_until_idle(pair, random_get_between(random, 10, 200) * MILLISECOND);
	link_pair_restart_receiver(pair);
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	assert_non_null(byte_transfer->source.error);
	assert_true(sim_source_has_succeeded(&message_transfer->source));
	assert_int_equal(message_transfer->sink.state, SIM_SINK_COMPLETE);
	link_pair_destroy(pair);
}

static struct link_transfer *add_message_transfer(struct link_pair *pair,
						  struct link_transfer prototype)
{
	prototype.source.info.kind =
		(enum pipe_kind)random_get_between(pair->random, PIPE_LINES, PIPE_FRAMED);
	prototype.source.read_size = 4 * KIB;
	prototype.source.read_interval_ns = 10 * MILLISECOND;
	pair->resume_timeout_ns = HOUR;
	return link_pair_add_transfer(pair, &prototype, 200 * KIB);
}

static void unflushed_messages_are_redelivered_after_crash(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);
	struct link_transfer *unflushed = add_message_transfer(
		pair, (struct link_transfer){ .sink_config.max_flush_delay_ns = HOUR });

	for (uint64_t count = random_get_between(random, 1, 3); count > 0; count--)
		add_message_transfer(
			pair, (struct link_transfer){ .sink_config.max_flush_delay_ns =
							      random_get_size(random, SECOND) });
	if (random_get_bool(random, 0.3))
		pair->receiver.engine.limits.window_messages = random_get_size(random, 10);
	while (unflushed->sink.offset == 0)
		link_pair_run_until_idle(pair, 10 * MILLISECOND);
	for (uint64_t count = random_get_between(random, 1, 4); count > 0; count--) {
		link_pair_restart_receiver(pair);
		link_pair_run_until_idle(pair, random_get_between(random, 10, 50) * MILLISECOND);
	}
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	assert_true(unflushed->volatile_count > 0);
	link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

static void command_sink_crash_after_consuming_messages_fails_pipe(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);
	struct link_transfer *command = add_message_transfer(
		pair, (struct link_transfer){ .sink_config.is_command = true });
	struct link_transfer *file = add_message_transfer(
		pair, (struct link_transfer){ .sink_config.max_flush_delay_ns = SECOND });

	while (command->source.pipe->consumed.messages == 0)
		link_pair_run_until_idle(pair, 10 * MILLISECOND);
	link_pair_restart_receiver(pair);
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	assert_non_null(command->source.error);
	assert_true(sim_source_has_succeeded(&file->source));
	link_pair_destroy(pair);
}

/* Sends `hello` to the receiver on a new connection, and asserts that it is refused. */
static void assert_refused(struct link_pair *pair, const struct hello *hello)
{
	struct sim_connection_config config = { .ends = { { .mode = CONNECTION_INITIATOR,
							    .resume_link_id = hello->link_id,
							    .log = &pair->log },
							  { .mode = CONNECTION_RESPONDER,
							    .log = &pair->log } },
						.disconnect_after_bytes = NEVER };
	struct sim_connection *sim_connection =
		sim_connection_create(&pair->scheduler, pair->random, &config);
	struct connection *connection = sim_connection->ends[0].connection;
	FRAME_FIELDS(fields);

	frame_encode_hello(&fields, hello);
	connection_send_frame(connection, (struct frame_header){ .type = FRAME_HELLO }, &fields,
			      nullptr);
	link_pair_accept_connection(pair, sim_connection->ends[1].connection);
	for (int round = 0; round < 3; round++) {
		link_pair_run_until_idle(pair, MILLISECOND);
		connection_read_handshake(connection);
	}
	assert_int_equal(connection->error, CONNECTION_REJECTED);
	connection_detach_owner(connection);
	sim_connection_destroy(sim_connection);
}

static void resume_without_valid_proof_is_refused(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);

	link_pair_add_transfer(pair,
			       &(struct link_transfer){ .source.read_size = KIB,
							.source.read_interval_ns = SECOND },
			       20 * KIB);
	pair->resume_timeout_ns = HOUR;
	link_pair_run_until_idle(pair, 2 * SECOND);
	sim_connection_disconnect(pair->connections[0]);
	link_pair_run_until_idle(pair, 2 * SECOND);

	/* A recording of the resume handshake has everything but the secret. */
	struct hello replayed_hello = pair->connections[1]->ends[1].connection->peer_hello;

	assert_true(replayed_hello.has_proof);
	assert_refused(pair, &replayed_hello);
	replayed_hello.generation++;
	assert_refused(pair, &replayed_hello);
	replayed_hello.has_proof = false;
	assert_refused(pair, &replayed_hello);
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	assert_int_equal(pair->connection_count, 2);
	link_pair_assert_all_complete(pair);
	link_pair_destroy(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(resumable_link_survives_disconnect_at_any_offset, 3000),
		SEEDED_TEST(progress_resets_backoff_and_resume_timeout, 3),
		SEEDED_TEST(messages_and_compressed_data_advance_despite_resets, 1),
		SEEDED_TEST(handshakes_without_progress_do_not_reset_resume_timeout, 5),
		SEEDED_TEST(pipe_offered_to_suspended_link_outlasts_join_timeout, 3),
		SEEDED_TEST(resumable_link_recovers_from_corruption, 300),
		SEEDED_TEST(non_resumable_link_terminates_without_false_success, 1500),
		SEEDED_TEST(one_way_reader_detects_every_loss, 1000),
		SEEDED_TEST(encrypted_one_way_link_fails_on_any_corruption, 500),
		SEEDED_TEST(receiver_restart_resumes_message_pipes_and_fails_byte_pipes, 100),
		SEEDED_TEST(unflushed_messages_are_redelivered_after_crash, 100),
		SEEDED_TEST(command_sink_crash_after_consuming_messages_fails_pipe, 20),
		SEEDED_TEST(resume_without_valid_proof_is_refused, 5),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
