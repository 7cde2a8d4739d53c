/* Flow control and stream scheduling on simulated paths, in simulated time. */
#include "base/memory.h"
#include "base/units.h"
#include "support/link_pair.h"
#include "support/test.h"

constexpr uint64_t RATE_100_MBIT = 100 * 1000 * 1000 / 8;

static const struct link_transfer bulk_prototype = { .source.read_size = 256 * KIB };

static struct link_pair *create_pair(struct random *random, uint64_t round_trip_ns)
{
	struct link_pair *pair = link_pair_create(random);

	pair->connection_config.rate = RATE_100_MBIT;
	pair->connection_config.delay_ns = round_trip_ns / 2;
	return pair;
}

/* Runs for `duration_ns`, and returns the rate of `transfer` as a percentage of the path's. */
static uint64_t measure_utilization(struct link_pair *pair, const struct link_transfer *transfer,
				    uint64_t duration_ns)
{
	uint64_t start_bytes = transfer->sink.offset;

	link_pair_run_until_idle(pair, duration_ns);
	return 100 * (transfer->sink.offset - start_bytes) /
	       (pair->connection_config.rate * duration_ns / SECOND);
}

static void interactive_latency_stays_low_while_bulk_saturates_path(struct random *random)
{
	struct link_pair *pair = create_pair(random, 200 * MICROSECOND);
	struct link_transfer *bulk = link_pair_add_transfer(pair, &bulk_prototype, 20 * MIB);
	struct link_transfer *interactive = link_pair_add_transfer(
		pair,
		&(struct link_transfer){ .source.read_size = 1,
					 .source.read_interval_ns = 60 * MILLISECOND },
		KIB);

	link_pair_run_until_idle(pair, 300 * MILLISECOND);
	interactive->total_latency_ns = interactive->latency_sample_count = 0;
	assert_in_range(measure_utilization(pair, bulk, SECOND), 97, 101);
	assert_true(interactive->latency_sample_count >= 15);
	assert_in_range(interactive->total_latency_ns, 0,
			interactive->latency_sample_count * 3 * MILLISECOND);
	link_pair_destroy(pair);
}

static void single_pipe_saturates_high_latency_path(struct random *random)
{
	struct link_pair *pair = create_pair(random, 100 * MILLISECOND);
	struct link_transfer *transfer = link_pair_add_transfer(pair, &bulk_prototype, 30 * MIB);

	link_pair_run_until_idle(pair, SECOND);
	assert_in_range(measure_utilization(pair, transfer, SECOND), 97, 103);
	link_pair_destroy(pair);
}

/* From 128K after the handshake, it must outgrow TCP's window, which doubles in that time. */
static void flight_limit_quadruples_in_each_round_trip(struct random *random)
{
	constexpr uint64_t ROUND_TRIP_NS = 150 * MILLISECOND;
	struct link_pair *pair = create_pair(random, ROUND_TRIP_NS);

	pair->connection_config.rate *= 10;
	struct link_transfer *transfer = link_pair_add_transfer(pair, &bulk_prototype, 4 * MIB);

	link_pair_run_until_idle(pair, 7 * ROUND_TRIP_NS);
	assert_true(transfer->sink.offset >= 2 * MIB);
	link_pair_destroy(pair);
}

static uint64_t sum_delivered_bytes(const struct link_pair *pair)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < pair->transfer_count; i++)
		bytes += pair->transfers[i].sink.offset;
	return bytes;
}

/* The retransmit queue needs a BDP of 1.25 MB, and an equal share of the budget is 128K. */
static void many_pipes_saturate_resumable_link(struct random *random)
{
	struct link_pair *pair = create_pair(random, 100 * MILLISECOND);
	struct budget *budget = &pair->sender.engine.memory;

	pair->resume_timeout_ns = HOUR;
	budget->max_bytes = 8 * MIB;
	for (size_t i = 0; i < MAX_PAIR_TRANSFERS; i++)
		link_pair_add_transfer(
			pair, &(struct link_transfer){ .source.read_size = 16 * KIB }, MIB);
	link_pair_run_until_idle(pair, SECOND);
	uint64_t start_bytes = sum_delivered_bytes(pair);

	link_pair_run_until_idle(pair, SECOND);
	assert_in_range(100 * (sum_delivered_bytes(pair) - start_bytes) / RATE_100_MBIT, 95, 103);
	assert_in_range(budget->used_bytes, 1, budget->max_bytes);
	link_pair_destroy(pair);
}

static void throughput_recovers_after_rtt_increase(struct random *random)
{
	struct link_pair *pair = create_pair(random, MILLISECOND);

	pair->connection_config.rate /= 10;
	struct link_transfer *transfer = link_pair_add_transfer(pair, &bulk_prototype, 30 * MIB);

	link_pair_add_transfer(
		pair,
		&(struct link_transfer){ .source.read_size = 1,
					 .source.read_interval_ns = 200 * MILLISECOND },
		KIB);
	link_pair_run_until_idle(pair, SECOND);
	pair->connections[0]->config.delay_ns = 50 * MILLISECOND;
	link_pair_run_until_idle(pair, 14 * SECOND);
	/* A whole epoch of 100 round trips, so that the pause for one drain is always included. */
	assert_in_range(measure_utilization(pair, transfer, 10 * SECOND), 90, 103);
	link_pair_destroy(pair);
}

/* The interactive streams always have frames in flight, so the path never drains completely. */
static void continuous_small_writes_do_not_starve_bulk(struct random *random)
{
	struct link_pair *pair = create_pair(random, 50 * MILLISECOND);

	pair->connection_config.rate /= 10;
	struct link_transfer *transfer = link_pair_add_transfer(pair, &bulk_prototype, 30 * MIB);

	for (int i = 0; i < 4; i++)
		link_pair_add_transfer(
			pair,
			&(struct link_transfer){ .source.read_size = 500,
						 .source.read_interval_ns = 15 * MILLISECOND },
			MIB);
	link_pair_run_until_idle(pair, 7 * SECOND);
	assert_in_range(measure_utilization(pair, transfer, 2 * SECOND), 50, 100);
	link_pair_destroy(pair);
}

static void blocked_sinks_stay_within_budget_and_block_no_other_pipe(struct random *random)
{
	struct link_pair *pair = create_pair(random, MILLISECOND);
	struct link_transfer blocked = bulk_prototype;

	blocked.sink_config.is_stalled = true;
	pair->receiver.engine.memory.max_bytes = MIB;
	for (int i = 0; i < 20; i++)
		link_pair_add_transfer(pair, &blocked, MIB);
	struct link_transfer *last = link_pair_add_transfer(pair, &bulk_prototype, 2 * MIB);
	uint64_t queued_bytes = 0;

	link_pair_run_until_idle(pair, 10 * SECOND);
	assert_true(sim_source_has_succeeded(&last->source));
	for (size_t i = 0; i + 1 < pair->transfer_count; i++)
		queued_bytes += pair->transfers[i].sink.pipe->written.bytes;
	assert_in_range(queued_bytes, 20 * PIPE_MIN_CAPACITY, MIB + 20 * PIPE_MIN_CAPACITY);
	assert_in_range(pair->peak_memory_bytes, 1, MIB);
	link_pair_destroy(pair);
}

static void idle_pipe_releases_its_window(struct random *random)
{
	struct link_pair *pair = create_pair(random, MILLISECOND);

	link_pair_add_transfer(pair,
			       &(struct link_transfer){ .source.read_size = 200 * KIB,
							.source.read_interval_ns = MINUTE },
			       MIB);
	link_pair_run_until_idle(pair, SECOND);
	assert_true(pair->receiver.engine.memory.used_bytes > MIB);
	link_pair_run_until_idle(pair, 5 * SECOND);
	assert_int_equal(pair->receiver.engine.memory.used_bytes, 0);
	assert_true(link_pair_run_until_idle(pair, HOUR));
	assert_true(sim_source_has_succeeded(&pair->transfers[0].source));
	link_pair_destroy(pair);
}

static void small_windows_avoid_silly_window_syndrome(struct random *random)
{
	struct link_pair *pair = create_pair(random, 200 * MILLISECOND);

	pair->receiver.engine.memory.max_bytes = MIB;
	for (int i = 0; i < 16; i++)
		link_pair_add_transfer(
			pair, &(struct link_transfer){ .source.read_size = 64 * KIB }, 4 * MIB);
	link_pair_run_until_idle(pair, 4 * SECOND);
	const struct link *link = link_pair_get_link(&pair->sender);
	const struct connection *connection = pair->connections[0]->ends[0].connection;
	uint64_t frame_count = link_get_counters(link).sent_frame_count;
	uint64_t bytes = connection->written_bytes;

	link_pair_run_until_idle(pair, 4 * SECOND);
	frame_count = link_get_counters(link).sent_frame_count - frame_count;
	bytes = connection->written_bytes - bytes;
	assert_in_range(bytes / frame_count, 24 * KIB, 64 * KIB);
	link_pair_destroy(pair);
}

/* Unblocks one sink at a time, in order, as the lock of a shared sink does. */
static void files_for_shared_sink_need_no_round_trip_each(struct random *random)
{
	constexpr size_t FILE_SIZE = 100'000;
	constexpr uint64_t ROUND_TRIP_NS = 100 * MILLISECOND;
	struct link_pair *pair = create_pair(random, ROUND_TRIP_NS);
	struct link_transfer file = bulk_prototype;
	bool has_low_memory = random_get_bool(random, 0.5);
	uint64_t start_ns = pair->scheduler.now_ns;

	file.sink_config.is_stalled = true;
	file.source.info.size = FILE_SIZE;
	pair->receiver.engine.memory.max_bytes = has_low_memory ? 4 * MIB : 16 * MIB;
	for (size_t i = 0; i < MAX_PAIR_TRANSFERS; i++)
		link_pair_add_transfer(pair, &file, FILE_SIZE);
	link_pair_run_until_idle(pair, 2 * ROUND_TRIP_NS);
	for (size_t i = 0; i < pair->transfer_count; i++) {
		pair->transfers[i].sink_config.is_stalled = false;
		sim_sink_wake(&pair->transfers[i].sink);
		while (pair->transfers[i].sink.offset < FILE_SIZE) {
			scheduler_run_tasks(&pair->scheduler,
					    MAX(scheduler_get_deadline(&pair->scheduler),
						pair->scheduler.now_ns));
			assert_true(pair->scheduler.now_ns - start_ns < MINUTE);
		}
	}
	/* The data alone takes 5 round trips. */
	assert_in_range((pair->scheduler.now_ns - start_ns) / ROUND_TRIP_NS, 5,
			has_low_memory ? 14 : 10);
	link_pair_destroy(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(interactive_latency_stays_low_while_bulk_saturates_path, 2),
		SEEDED_TEST(single_pipe_saturates_high_latency_path, 2),
		SEEDED_TEST(flight_limit_quadruples_in_each_round_trip, 2),
		SEEDED_TEST(many_pipes_saturate_resumable_link, 2),
		SEEDED_TEST(throughput_recovers_after_rtt_increase, 1),
		SEEDED_TEST(continuous_small_writes_do_not_starve_bulk, 2),
		SEEDED_TEST(blocked_sinks_stay_within_budget_and_block_no_other_pipe, 2),
		SEEDED_TEST(small_windows_avoid_silly_window_syndrome, 2),
		SEEDED_TEST(files_for_shared_sink_need_no_round_trip_each, 6),
		SEEDED_TEST(idle_pipe_releases_its_window, 5),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
