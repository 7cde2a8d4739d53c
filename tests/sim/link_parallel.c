/* Parallel links (-P) over connections that differ, stall and break. Sinks verify every byte. */
#include "base/memory.h"
#include "base/units.h"
#include "link/subflow_set.h"
#include "support/link_pair.h"
#include "support/test.h"

constexpr uint64_t RUN_TIMEOUT_NS = 10 * HOUR;
constexpr uint64_t ROUND_TRIP_NS = 100 * MILLISECOND;
constexpr uint64_t WINDOW_BYTES = 256 * KIB;
constexpr uint64_t WINDOW_RATE = WINDOW_BYTES * SECOND / ROUND_TRIP_NS;

static bool is_subflow(const struct sim_connection_config *config)
{
	return config->ends[0].is_subflow;
}

static void run_to_completion(struct link_pair *pair)
{
	assert_true(link_pair_run_until_idle(pair, RUN_TIMEOUT_NS));
	link_pair_assert_all_complete(pair);
}

/* Faults. */

/* The primary connection breaks only if the link can resume. */
static void configure_random_faults(struct link_pair *pair, struct sim_connection_config *config)
{
	struct random *random = pair->random;

	config->delay_ns = random_get_size(random, 200 * MILLISECOND);
	config->rate = 10 * KIB + random_get_size(random, 100 * MIB);
	config->window_bytes =
		random_get_bool(random, 0.5) ? random_get_size(random, MIB) + 4 * KIB : 0;
	if (pair->connection_count >= 40 || (!is_subflow(config) && pair->resume_timeout_ns == 0))
		return;
	if (is_subflow(config) && random_get_bool(random, 0.2))
		config->corruption_probability = 0.02;
	if (random_get_bool(random, 0.5)) {
		config->disconnect_after_bytes = random_get_size(random, 400 * KIB);
		/* A link whose peer has never responded is meant to fail at the timeout. */
		bool can_blackhole = is_subflow(config) || config->disconnect_after_bytes > KIB;

		config->disconnect_mode = (enum disconnect_mode)random_get_below(
			random, DISCONNECT_BLACKHOLE + can_blackhole);
	}
}

static struct link_pair *create_faulty_pair(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);

	pair->max_connection_count = random_get_between(random, 2, 12);
	pair->is_receiver_client = random_get_bool(random, 0.4);
	pair->configure_connection = configure_random_faults;
	if (random_get_bool(random, 0.3))
		pair->sender.engine.memory.max_bytes = pair->receiver.engine.memory.max_bytes =
			64 * KIB + random_get_size(random, MIB);
	for (uint64_t count = random_get_between(random, 1, 3); count > 0; count--) {
		struct link_transfer prototype = {
			.source.info.kind = random_get_bool(random, 0.7) ? PIPE_BYTES : PIPE_LINES,
			.source.info.compression_level = random_get_bool(random, 0.05),
			.source.read_size = 2 * KIB + random_get_size(random, 64 * KIB),
			.source.read_interval_ns = random_get_size(random, 100 * MILLISECOND),
		};

		link_pair_add_transfer(pair, &prototype,
				       random_get_between(random, 200, 600) * KIB);
	}
	return pair;
}

static void data_survives_subflows_that_break_at_any_offset(struct random *random)
{
	struct link_pair *pair = create_faulty_pair(random);

	run_to_completion(pair);
	link_pair_destroy(pair);
}

static void resumable_link_also_survives_loss_of_its_primary(struct random *random)
{
	struct link_pair *pair = create_faulty_pair(random);

	pair->resume_timeout_ns = HOUR;
	run_to_completion(pair);
	link_pair_destroy(pair);
}

/* Throughput, where each connection is limited to WINDOW_RATE. */

static struct link_pair *create_windowed_pair(struct random *random, size_t connection_count,
					      size_t size)
{
	struct link_pair *pair = link_pair_create(random);

	pair->max_connection_count = connection_count;
	pair->connection_config.delay_ns = ROUND_TRIP_NS / 2;
	pair->connection_config.rate = WINDOW_RATE;
	pair->connection_config.full_write_probability = 1;
	link_pair_add_transfer(pair, &(struct link_transfer){ .source.read_size = 256 * KIB },
			       size);
	return pair;
}

/*
 * Runs for `duration_ns`, and checks the throughput, as a percentage of WINDOW_RATE. The sink may
 * get more than `capacity_percent` only by what was in flight or in the reorder buffer at the
 * start.
 */
static void assert_throughput(struct link_pair *pair, uint64_t duration_ns, uint64_t min_percent,
			      uint64_t capacity_percent)
{
	const struct link_transfer *transfer = &pair->transfers[0];
	uint64_t received_bytes = transfer->sink.offset;
	uint64_t sent_bytes = transfer->source.pipe->dequeued.bytes;
	uint64_t window_bytes = WINDOW_RATE * duration_ns / SECOND;

	link_pair_run_until_idle(pair, duration_ns);
	assert_in_range(transfer->sink.offset, received_bytes + window_bytes * min_percent / 100,
			sent_bytes + window_bytes * capacity_percent / 100);
}

/* Returns the bytes that have arrived at the receiver on all connections. */
static uint64_t count_received_bytes(const struct link_pair *pair)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < pair->connection_count; i++)
		bytes +=
			pair->connections[i]->ends[pair->is_receiver_client ? 0 : 1].received_bytes;
	return bytes;
}

/*
 * The rate is measured on the connections, since that at the sink also varies with the size of the
 * reorder buffer. The total shows that the connections carry payload, and not retransmissions.
 */
static void one_pipe_fills_every_connection(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 8, 64 * MIB);

	pair->is_receiver_client = random_get_bool(random, 0.5);
	link_pair_run_until_idle(pair, 2 * SECOND + 2 * ROUND_TRIP_NS);
	uint64_t start_bytes = count_received_bytes(pair), start_ns = pair->scheduler.now_ns;

	link_pair_run_until_idle(pair, SECOND);
	uint64_t capacity_bytes = 8 * WINDOW_RATE * (pair->scheduler.now_ns - start_ns) / SECOND;

	assert_in_range(count_received_bytes(pair) - start_bytes, capacity_bytes * 95 / 100,
			UINT64_MAX);
	assert_int_equal(pair->connection_count, 8);
	run_to_completion(pair);
	assert_in_range(pair->transfers[0].sink.offset, count_received_bytes(pair) * 95 / 100,
			count_received_bytes(pair));
	link_pair_destroy(pair);
}

/* One of the first four, which may be the primary, becomes from 2 to 1,024 times slower. */
static void slow_connection_does_not_limit_the_others(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 4, 80 * MIB);

	link_pair_run_until_idle(pair, 2 * SECOND);
	struct sim_connection *slow = pair->connections[random_get_below(random, 4)];
	uint64_t shift = random_get_between(random, 1, 10);

	slow->config.rate >>= shift;
	link_pair_run_until_idle(pair, SECOND);
	assert_throughput(pair, 5 * SECOND, 270, 300 + (100U >> shift));
	link_pair_destroy(pair);
}

static void silent_connection_is_bypassed_and_then_replaced(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 4, 64 * MIB);

	pair->sender.engine.limits.timeout_ns = pair->receiver.engine.limits.timeout_ns =
		3 * SECOND;
	pair->connection_config.disconnect_mode = DISCONNECT_BLACKHOLE;
	link_pair_run_until_idle(pair, 1500 * MILLISECOND);
	sim_connection_disconnect(pair->connections[random_get_between(random, 1, 3)]);
	assert_throughput(pair, 3 * SECOND, 250, 300);
	link_pair_run_until_idle(pair, 2 * SECOND);
	assert_int_equal(pair->connection_count, 5);
	assert_int_equal(link_count_connections(link_pair_get_link(&pair->receiver)), 4);
	run_to_completion(pair);
	link_pair_destroy(pair);
}

static void reorder_buffer_stays_within_the_memory_limit(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 4, 8 * MIB);

	pair->receiver.engine.memory.max_bytes = MIB;
	link_pair_run_until_idle(pair, SECOND);
	sim_connection_set_partitioned(pair->connections[1], true);
	link_pair_run_until_idle(pair, 2 * SECOND);
	sim_connection_set_partitioned(pair->connections[1], false);
	run_to_completion(pair);
	/* Credit alone takes at most half of the limit. */
	assert_in_range(pair->peak_memory_bytes, MIB / 2 + 64 * KIB, MIB + 64 * KIB);
	link_pair_destroy(pair);
}

static void subflow_that_is_never_acknowledged_fails(struct random *random)
{
	struct log log = {};
	struct connection_config end = { .mode = CONNECTION_RESPONDER, .log = &log };
	struct sim_connection_config config = { .disconnect_after_bytes = NEVER };
	struct bdp_estimator bdp = {};
	struct budget budget = {};
	struct scheduler scheduler;
	struct task task;

	config.ends[0] = config.ends[1] = end;
	scheduler_init(&scheduler, HOUR);
	task_init(&task, &scheduler, nullptr);
	struct sim_connection *sim = sim_connection_create(&scheduler, random, &config);
	struct connection *connection = sim->ends[0].connection;
	struct subflow_set *set = subflow_set_create(connection, &task, &bdp, &budget);

	for (uint32_t i = 0; i <= SUBFLOW_MAX_UNACKED_FRAMES; i++) {
		assert_int_equal(connection->error, CONNECTION_OK);
		subflow_set_send_frame(set, (struct frame_header){ .type = FRAME_DATA }, nullptr,
				       nullptr);
	}
	assert_int_equal(connection->error, CONNECTION_LOST);
	subflow_set_destroy(set);
	connection_detach_owner(connection);
	connection_detach_owner(sim->ends[1].connection);
	task_cancel(&task);
	sim_connection_destroy(sim);
}

/* Returns whether the pipe is marked as window-limited, on which both sides must agree. */
static bool diagnose_path(struct random *random, size_t connection_count, uint64_t rate,
			  uint64_t rate_limit)
{
	struct link_pair *pair = create_windowed_pair(random, connection_count, 40 * MIB);

	pair->connection_config.rate = rate;
	pair->sender.engine.rate_limiter.rate = rate_limit;
	link_pair_run_until_idle(pair, 1500 * MILLISECOND);
	bool is_window_limited = pair->transfers[0].source.pipe->is_window_limited;

	assert_int_equal(
		TAILQ_FIRST(&pair->receiver.engine.transfers.active)->pipe->is_window_limited,
		is_window_limited);
	link_pair_destroy(pair);
	return is_window_limited;
}

static void only_the_rate_of_a_default_window_suggests_more_connections(struct random *random)
{
	uint64_t ssh_rate = 2 * MIB * SECOND / ROUND_TRIP_NS;

	assert_true(diagnose_path(random, 1, ssh_rate, 0));
	assert_true(diagnose_path(random, 1, ssh_rate, 4 * ssh_rate));
	assert_false(diagnose_path(random, 1, 4 * ssh_rate, ssh_rate));
	assert_false(diagnose_path(random, 1, ssh_rate / 4, 0));
	assert_false(diagnose_path(random, 2, ssh_rate / 2, 0));
}

/* Dialing. */

static void small_transfer_opens_one_connection(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 8, 100 * KIB);

	run_to_completion(pair);
	assert_int_equal(pair->connection_count, 1);
	link_pair_destroy(pair);
}

static void at_most_eight_handshakes_run_at_once(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, MAX_SUBFLOWS, 2 * MIB);

	pair->connection_config.rate = 20 * KIB;
	for (size_t established_count = 0; established_count < MAX_SUBFLOWS;) {
		link_pair_run_until_idle(pair, scheduler_get_deadline(&pair->scheduler) -
						       pair->scheduler.now_ns);
		const struct link *link = link_pair_get_link(&pair->sender);

		assert_non_null(link);
		established_count = link_is_parallel(link) ? link_count_connections(link) : 0;
		assert_in_range(pair->connection_count, established_count, established_count + 8);
	}
	run_to_completion(pair);
	link_pair_destroy(pair);
}

/* Makes the handshake of a subflow take 100 ms or more, as a login does. */
static void delay_subflow(struct link_pair *, struct sim_connection_config *config)
{
	if (is_subflow(config))
		config->delay_ns = 50 * MILLISECOND;
}

static void logins_on_short_path_are_spread_over_time(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 8, 8 * MIB);

	pair->connection_config.delay_ns = 100 * MICROSECOND;
	pair->connection_config.rate = 1000 * MIB;
	pair->transfers[0].source.read_size = 16 * KIB;
	pair->transfers[0].source.read_interval_ns = 100 * MILLISECOND;
	pair->configure_connection = delay_subflow;
	link_pair_run_until_idle(pair, 3 * SECOND);
	assert_in_range(pair->connection_count, 2, 3);
	link_pair_run_until_idle(pair, 20 * SECOND);
	assert_int_equal(pair->connection_count, 8);
	link_pair_destroy(pair);
}

static void break_subflow_handshake(struct link_pair *, struct sim_connection_config *config)
{
	if (is_subflow(config))
		config->disconnect_after_bytes = 0;
}

static void first_refused_login_ends_the_attempts(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 16, 2 * MIB);

	pair->connection_config.rate = 4 * KIB;
	pair->configure_connection = break_subflow_handshake;
	run_to_completion(pair);
	assert_int_equal(pair->connection_count, 2);
	link_pair_destroy(pair);
}

/* By default, fail2ban bans an address after 5 failed logins in 10 minutes. */
static void refused_replacements_stay_below_ban_limit(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 8, 64 * MIB);

	pair->connection_config.rate = 8 * KIB;
	link_pair_run_until_idle(pair, MINUTE);
	assert_int_equal(pair->connection_count, 8);
	pair->configure_connection = break_subflow_handshake;
	for (size_t i = 1; i < 8; i++)
		sim_connection_disconnect(pair->connections[i]);
	link_pair_run_until_idle(pair, 10 * MINUTE);
	assert_int_equal(pair->connection_count, 8 + 3);
	pair->configure_connection = nullptr;
	link_pair_run_until_idle(pair, MINUTE);
	assert_int_equal(link_count_connections(link_pair_get_link(&pair->sender)), 8);
	link_pair_destroy(pair);
}

/* Sends `hello` on a new connection, as an eavesdropper could. */
static void assert_subflow_refused(struct link_pair *pair, const struct hello *hello)
{
	struct sim_connection_config config = pair->connection_config;
	FRAME_FIELDS(fields);

	config.ends[0] = (struct connection_config){ .mode = CONNECTION_INITIATOR,
						     .resume_link_id = hello->link_id,
						     .is_subflow = true,
						     .log = &pair->log };
	config.ends[1] =
		(struct connection_config){ .mode = CONNECTION_RESPONDER, .log = &pair->log };
	struct sim_connection *sim = sim_connection_create(&pair->scheduler, pair->random, &config);
	struct connection *connection = sim->ends[0].connection;

	frame_encode_hello(&fields, hello);
	connection_send_frame(connection, (struct frame_header){ .type = FRAME_HELLO }, &fields,
			      nullptr);
	link_pair_accept_connection(pair, sim->ends[1].connection);
	link_pair_run_until_idle(pair, 2 * ROUND_TRIP_NS);
	connection_read_handshake(connection);
	connection_continue_handshake(connection);
	connection_read_handshake(connection);
	assert_string_equal(connection->error_message,
			    "peer refused: invalid proof of the link secret");
	connection_detach_owner(connection);
	sim_connection_destroy(sim);
}

static void subflow_without_valid_proof_is_refused(struct random *random)
{
	struct link_pair *pair = create_windowed_pair(random, 2, 16 * MIB);

	link_pair_run_until_idle(pair, SECOND);
	struct hello hello = pair->connections[1]->ends[1].connection->peer_hello;

	assert_subflow_refused(pair, &hello);
	hello.proof = (struct key){};
	assert_subflow_refused(pair, &hello);
	assert_int_equal(link_count_connections(link_pair_get_link(&pair->receiver)), 2);
	run_to_completion(pair);
	link_pair_destroy(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(data_survives_subflows_that_break_at_any_offset, 100),
		SEEDED_TEST(resumable_link_also_survives_loss_of_its_primary, 100),
		SEEDED_TEST(one_pipe_fills_every_connection, 2),
		SEEDED_TEST(slow_connection_does_not_limit_the_others, 4),
		SEEDED_TEST(silent_connection_is_bypassed_and_then_replaced, 1),
		SEEDED_TEST(reorder_buffer_stays_within_the_memory_limit, 3),
		SEEDED_TEST(subflow_that_is_never_acknowledged_fails, 1),
		SEEDED_TEST(only_the_rate_of_a_default_window_suggests_more_connections, 1),
		SEEDED_TEST(small_transfer_opens_one_connection, 1),
		SEEDED_TEST(at_most_eight_handshakes_run_at_once, 1),
		SEEDED_TEST(logins_on_short_path_are_spread_over_time, 1),
		SEEDED_TEST(first_refused_login_ends_the_attempts, 4),
		SEEDED_TEST(refused_replacements_stay_below_ban_limit, 1),
		SEEDED_TEST(subflow_without_valid_proof_is_refused, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
