/* --rate on links: accuracy, bursts, priorities and fairness, in simulated time. */
#include "base/memory.h"
#include "base/units.h"
#include "support/link_pair.h"
#include "support/test.h"
#include "support/test_scheduler.h"

constexpr uint64_t MAX_BURST_NS = 100 * MILLISECOND;
constexpr uint64_t SAMPLE_INTERVAL_NS = MILLISECOND;

static const struct link_transfer bulk_prototype = { .source.read_size = 256 * KIB };

/* Checks a sender's output against a token bucket of the same rate that holds MAX_BURST_NS. */
struct rate_monitor {
	struct task task;
	struct link_pair *pair;
	uint64_t connection_bytes[MAX_PAIR_CONNECTIONS];
	uint64_t total_bytes;
	double level_bytes;
};

static void sample_output(struct task *task)
{
	struct rate_monitor *monitor = CONTAINER_OF(task, struct rate_monitor, task);
	const struct link_pair *pair = monitor->pair;
	double rate = (double)pair->sender.engine.rate_limiter.rate;

	monitor->level_bytes = MAX(monitor->level_bytes - rate * SAMPLE_INTERVAL_NS / SECOND, 0);
	for (size_t i = 0; i < pair->connection_count; i++) {
		const struct connection *connection = pair->connections[i]->ends[0].connection;
		uint64_t bytes =
			connection ? connection->written_bytes - monitor->connection_bytes[i] : 0;

		monitor->connection_bytes[i] += bytes;
		monitor->total_bytes += bytes;
		monitor->level_bytes += (double)bytes;
	}
	assert_in_range((uint64_t)monitor->level_bytes, 0,
			(uint64_t)(rate * MAX_BURST_NS / SECOND));
	task_wake_at(task, task_get_time(task) + SAMPLE_INTERVAL_NS);
}

static struct link_pair *create_pair(struct random *random, uint64_t rate,
				     struct rate_monitor *monitor)
{
	struct link_pair *pair = link_pair_create(random);

	pair->sender.engine.rate_limiter.rate = rate;
	*monitor = (struct rate_monitor){ .pair = pair };
	task_init(&monitor->task, &pair->scheduler, sample_output);
	task_wake(&monitor->task);
	return pair;
}

/* Runs the pair to its end, and requires that every transfer succeeds. */
static void finish_pair(struct link_pair *pair, struct rate_monitor *monitor)
{
	uint64_t deadline_ns = pair->scheduler.now_ns + 5 * MINUTE;

	for (size_t i = 0; i < pair->transfer_count; i++) {
		while (!pair->transfers[i].source.is_done && pair->scheduler.now_ns < deadline_ns)
			link_pair_run_until_idle(pair, 100 * MILLISECOND);
		assert_string_equal(sim_source_get_error(&pair->transfers[i].source), "");
		assert_true(sim_source_has_succeeded(&pair->transfers[i].source));
	}
	task_cancel(&monitor->task);
	link_pair_destroy(pair);
}

/* Runs for 2 seconds, and requires that the sender's output is within 3% of its --rate. */
static void assert_rate_is_reached(struct link_pair *pair, const struct rate_monitor *monitor)
{
	uint64_t start_bytes = monitor->total_bytes;
	uint64_t expected_bytes = 2 * pair->sender.engine.rate_limiter.rate;

	link_pair_run_until_idle(pair, 2 * SECOND);
	assert_in_range(monitor->total_bytes - start_bytes, expected_bytes * 97 / 100,
			expected_bytes * 103 / 100);
}

static void output_is_paced_at_any_rate(struct random *random)
{
	struct rate_monitor monitor;
	uint64_t rate = (5 * KIB) << random_get_below(random, 10);
	struct link_pair *pair = create_pair(random, rate, &monitor);
	size_t pipe_count = random_get_between(random, 1, 4);

	pair->is_one_way = random_get_bool(random, 0.5);
	pair->connection_config.delay_ns = random_get_between(random, 1, 50) * MILLISECOND;
	for (size_t i = 0; i < pipe_count; i++)
		link_pair_add_transfer(pair, &bulk_prototype, 4 * rate / pipe_count);
	link_pair_run_until_idle(pair, SECOND);
	assert_true(rate_limiter_is_limiting(&pair->sender.engine.rate_limiter));
	assert_rate_is_reached(pair, &monitor);
	finish_pair(pair, &monitor);
}

static void idle_period_allows_no_burst(struct random *random)
{
	struct rate_monitor monitor;
	struct link_pair *pair = create_pair(random, 100 * KIB, &monitor);

	link_pair_add_transfer(pair,
			       &(struct link_transfer){ .source.read_size = 24 * KIB,
							.source.read_interval_ns = 10 * SECOND },
			       50 * KIB);
	link_pair_run_until_idle(pair, 2 * SECOND);
	assert_false(rate_limiter_is_limiting(&pair->sender.engine.rate_limiter));
	finish_pair(pair, &monitor);
}

static void blocked_reader_allows_no_burst(struct random *random)
{
	struct rate_monitor monitor;
	struct link_pair *pair = create_pair(random, 200 * KIB, &monitor);

	pair->is_one_way = true;
	pair->connection_config.window_bytes = 64 * KIB;
	link_pair_add_transfer(pair, &bulk_prototype, MIB);
	link_pair_run_until_idle(pair, SECOND);
	sim_connection_set_partitioned(pair->connections[0], true);
	link_pair_run_until_idle(pair, 3 * SECOND);
	assert_false(rate_limiter_is_limiting(&pair->sender.engine.rate_limiter));
	sim_connection_set_partitioned(pair->connections[0], false);
	finish_pair(pair, &monitor);
}

static void small_pipes_and_small_writes_are_paced(struct random *random)
{
	struct rate_monitor monitor;
	struct link_pair *pair = create_pair(random, 10 * KIB, &monitor);
	struct link_transfer prototype = { .source.read_size = 50,
					   .source.read_interval_ns = 10 * MILLISECOND };
	size_t size = random_get_bool(random, 0.5) ? 1 : 500;

	/* Their OPEN frames alone take longer than this. */
	pair->sender.engine.limits.timeout_ns = 300 * MILLISECOND;
	for (size_t i = 0; i < MAX_PAIR_TRANSFERS; i++)
		link_pair_add_transfer(pair, &prototype, size);
	finish_pair(pair, &monitor);
}

static void retransmissions_are_paced(struct random *random)
{
	struct rate_monitor monitor;
	struct link_pair *pair = create_pair(random, 100 * KIB, &monitor);

	pair->resume_timeout_ns = MINUTE;
	pair->connection_config.disconnect_mode = DISCONNECT_BLACKHOLE;
	pair->sender.engine.limits.timeout_ns = 2 * SECOND;
	pair->receiver.engine.limits.timeout_ns = 2 * SECOND;
	link_pair_add_transfer(pair, &bulk_prototype, 600 * KIB);
	link_pair_run_until_idle(pair, SECOND);
	sim_connection_disconnect(pair->connections[0]);
	link_pair_run_until_idle(pair, 4 * SECOND);
	assert_int_equal(pair->connection_count, 2);
	finish_pair(pair, &monitor);
}

static void interactive_pipe_goes_before_paced_bulk(struct random *random)
{
	struct rate_monitor monitor;
	uint64_t rate = (10 * KIB) << random_get_below(random, 8);
	struct link_pair *pair = create_pair(random, rate, &monitor);

	for (int i = 0; i < 4; i++)
		link_pair_add_transfer(pair, &bulk_prototype, rate);
	struct link_transfer *interactive = link_pair_add_transfer(
		pair,
		&(struct link_transfer){ .source.read_size = 1,
					 .source.read_interval_ns = 100 * MILLISECOND },
		60);

	link_pair_run_until_idle(pair, SECOND);
	interactive->total_latency_ns = interactive->latency_sample_count = 0;
	assert_rate_is_reached(pair, &monitor);
	assert_true(interactive->latency_sample_count >= 19);
	assert_int_equal(interactive->total_latency_ns,
			 interactive->latency_sample_count * pair->connection_config.delay_ns);
	finish_pair(pair, &monitor);
}

/* The heartbeats of each side, and the receiver's ACK and CREDIT frames, exceed its --rate. */
static void control_frames_and_data_do_not_starve_each_other(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);
	bool is_sender_limited = random_get_bool(random, 0.5);

	pair->sender.engine.rate_limiter.rate = is_sender_limited ? 100 : 0;
	pair->receiver.engine.rate_limiter.rate = 1;
	pair->sender.engine.limits.timeout_ns = 200 * MILLISECOND;
	pair->receiver.engine.limits.timeout_ns = 200 * MILLISECOND;
	link_pair_add_transfer(pair, &bulk_prototype, is_sender_limited ? 200 : 4 * MIB);
	assert_true(link_pair_run_until_idle(pair, is_sender_limited ? 20 * SECOND : SECOND));
	assert_true(sim_source_has_succeeded(&pair->transfers[0].source));
	link_pair_destroy(pair);
}

/* Sends units of `unit_bytes` whenever the limiter allows. */
struct greedy_client {
	struct task task;
	struct rate_client client;
	uint64_t unit_bytes;
	uint64_t sent_bytes;
};

static void run_greedy_client(struct task *task)
{
	struct greedy_client *greedy = CONTAINER_OF(task, struct greedy_client, task);

	while (greedy->unit_bytes > 0 && rate_client_poll_quota(&greedy->client) > 0) {
		rate_limiter_record_paced(greedy->client.limiter, greedy->unit_bytes);
		greedy->sent_bytes += greedy->unit_bytes;
	}
}

static void clients_share_the_rate_equally(struct random *random)
{
	struct scheduler scheduler;
	struct rate_limiter limiter = { .rate = 6 * MIB };
	struct greedy_client clients[4] = {};

	scheduler_init(&scheduler, HOUR);
	rate_limiter_init(&limiter, &scheduler);
	for (size_t i = 0; i < COUNT_OF(clients); i++) {
		clients[i].unit_bytes = i == 0 ? rate_limiter_get_quantum(&limiter)
					       : random_get_between(random, 500, 1500);
		task_init(&clients[i].task, &scheduler, run_greedy_client);
		rate_client_init(&clients[i].client, &limiter, &clients[i].task, 4 * MILLISECOND);
		task_wake(&clients[i].task);
	}
	test_scheduler_run_for(&scheduler, MILLISECOND);
	/* A waiting client that has run out of data must not block the others. */
	clients[3].unit_bytes = 0;
	test_scheduler_run_for(&scheduler, 5 * SECOND);
	for (size_t i = 0; i < COUNT_OF(clients); i++) {
		if (clients[i].unit_bytes > 0)
			assert_in_range(clients[i].sent_bytes, 10 * MIB * 95 / 100,
					10 * MIB * 105 / 100);
		rate_client_clear(&clients[i].client);
		task_cancel(&clients[i].task);
	}
	assert_true(scheduler_get_deadline(&scheduler) == NEVER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(output_is_paced_at_any_rate, 20),
		SEEDED_TEST(idle_period_allows_no_burst, 2),
		SEEDED_TEST(blocked_reader_allows_no_burst, 2),
		SEEDED_TEST(small_pipes_and_small_writes_are_paced, 6),
		SEEDED_TEST(retransmissions_are_paced, 4),
		SEEDED_TEST(interactive_pipe_goes_before_paced_bulk, 8),
		SEEDED_TEST(control_frames_and_data_do_not_starve_each_other, 6),
		SEEDED_TEST(clients_share_the_rate_equally, 4),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
