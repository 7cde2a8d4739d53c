/* A group on long, changing and unequal paths, in simulated time. */
#include <stdio.h>

#include "base/memory.h"
#include "support/group_fixture.h"
#include "support/test.h"

constexpr uint64_t BYTES_PER_MEGABIT = 125'000;
constexpr uint32_t STOCK_RECEIVE_BUFFER_BYTES = 208 * KIB;

/* Every member gets a path of `megabits` per second, with a queue of 20 to 100 ms. */
static void set_path(struct lan *lan, uint64_t megabits, uint64_t round_trip_ns)
{
	lan->path.rate = megabits * BYTES_PER_MEGABIT;
	lan->path.max_queue_bytes =
		lan->path.rate * random_get_between(lan->random, 20, 100) / 1000;
	lan->latency_ns = round_trip_ns / 2;
}

/* Runs for `duration_ns`, and returns the goodput as a percentage of the rate of the LAN. */
static uint64_t measure_utilization(struct group_fixture *fixture, uint64_t duration_ns)
{
	uint64_t start_offset = fixture->sinks[0]->output.offset;

	lan_run_until(&fixture->lan, duration_ns, nullptr);
	return 100 * (fixture->sinks[0]->output.offset - start_offset) /
	       (fixture->lan.path.rate * duration_ns / SECOND);
}

static void rate_recovers_after_round_trip_rises(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 90 * MIB);
	set_path(&fixture.lan, 100, 200 * MICROSECOND);
	group_fixture_expect_sinks(&fixture, 2);
	group_fixture_start_sender(&fixture);
	lan_run_until(&fixture.lan, random_get_between(random, SECOND / 5, SECOND / 2), nullptr);
	fixture.sinks[0]->member->socket->delay_ns = 50 * MILLISECOND;
	lan_run_until(&fixture.lan, 4 * SECOND, nullptr);
	assert_in_range(measure_utilization(&fixture, 3 * SECOND), 85, 100);
	group_fixture_clear(&fixture);
}

/* The window must exceed the socket buffer, which holds only 17 ms of the transfer. */
static void long_path_is_filled_within_two_seconds(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 60 * MIB);
	set_path(&fixture.lan, 100, 100 * MILLISECOND);
	group_fixture_expect_sinks(&fixture, 2);
	fixture.sinks[0]->member->socket->network.receive_buffer_bytes = STOCK_RECEIVE_BUFFER_BYTES;
	group_fixture_start_sender(&fixture);
	lan_run_until(&fixture.lan, 2 * SECOND, nullptr);
	assert_in_range(fixture.sinks[0]->output.offset, 12'000'000, fixture.source.size);
	assert_in_range(measure_utilization(&fixture, 3 * SECOND), 90, 100);
	group_fixture_clear(&fixture);
}

/* Starts messages at 5 MB/s for two seconds, and returns a receiver that has 10 Mbit/s. */
static struct group_sink *start_message_pipe(struct group_fixture *fixture, struct random *random,
					     bool is_best_effort)
{
	group_fixture_init(fixture, random, 10'000'000);
	set_path(&fixture->lan, 100, 200 * MICROSECOND);
	fixture->source.info.kind = PIPE_LINES;
	fixture->source.info.is_best_effort = is_best_effort;
	fixture->source.rate = 5'000'000;
	fixture->source.waits_for_start = true;
	group_fixture_expect_sinks(fixture, 2);
	fixture->sinks[1]->member->path.rate = 10 * BYTES_PER_MEGABIT;
	fixture->sinks[1]->member->path.max_queue_bytes /= 4;
	group_fixture_start_sender(fixture);
	return fixture->sinks[1];
}

/* The simulated source waits where a real one would drop, so a delay stands for a loss. */
static void best_effort_pipe_loses_only_at_slow_receiver(struct random *random)
{
	struct group_fixture fixture;
	const struct group_sink *slow_sink = start_message_pipe(&fixture, random, true);

	lan_run_until(&fixture.lan, 2100 * MILLISECOND, nullptr);
	assert_in_range(fixture.sinks[0]->output.message_count,
			fixture.source.payload.message_count, UINT64_MAX);
	assert_in_range(group_fixture_run_until_success(&fixture), 0, 2 * SECOND);
	assert_int_equal(fixture.sinks[0]->output.lost_count, 0);
	assert_in_range(slow_sink->output.lost_count, 1, fixture.source.payload.message_count - 1);
	assert_in_range(100 * fixture.counters.repair_bytes / fixture.counters.data_bytes, 0, 30);
	group_fixture_clear(&fixture);
}

static void reliable_pipe_waits_for_slow_receiver(struct random *random)
{
	struct group_fixture fixture;

	start_message_pipe(&fixture, random, false);
	assert_in_range(group_fixture_run_until_success(&fixture), 8 * SECOND, 10 * SECOND);
	group_fixture_clear(&fixture);
}

static void best_effort_pipe_obeys_shared_bottleneck(struct random *random)
{
	struct group_fixture fixture;

	start_message_pipe(&fixture, random, true);
	fixture.sinks[0]->member->path = fixture.sinks[1]->member->path;
	assert_in_range(group_fixture_run_until_success(&fixture), 8 * SECOND, 10 * SECOND);
	for (size_t i = 0; i < fixture.sink_count; i++)
		assert_int_equal(fixture.sinks[i]->output.lost_count, 0);
	group_fixture_clear(&fixture);
}

/* Their OFFERs and RECEIPTs share the path with the data. */
static void many_small_pipes_fill_narrow_path(struct random *random)
{
	constexpr size_t PIPE_COUNT = 1500;
	constexpr size_t PIPE_SIZE = 4000;
	struct sim_source *sources = memory_allocate_zeroed(PIPE_COUNT, sizeof(*sources));
	struct group_sink *sinks = memory_allocate_zeroed(PIPE_COUNT, sizeof(*sinks));
	char (*names)[8] = memory_allocate_zeroed(PIPE_COUNT, sizeof(*names));
	uint64_t duration_ns = 0;
	struct lan lan;

	lan_init(&lan, random);
	set_path(&lan, 10, 30 * MILLISECOND);
	struct lan_member *sender = lan_add_member(&lan), *receiver = lan_add_member(&lan);

	for (size_t i = 0; i < PIPE_COUNT; i++) {
		snprintf(names[i], sizeof(names[i]), "%zu", i);
		sources[i] = (struct sim_source){ .info = { .name = names[i], .expected_count = 1 },
						  .size = PIPE_SIZE };
		sinks[i].source = &sources[i];
		group_sink_start(&sinks[i], receiver);
		group_source_start(&sources[i], sender);
	}
	for (size_t i = 0; i < PIPE_COUNT; i++) {
		duration_ns += lan_run_until(&lan, MINUTE, &sources[i].is_done);
		assert_true(sim_source_has_succeeded(&sources[i]) && sinks[i].is_complete);
	}
	assert_in_range(100 * PIPE_COUNT * PIPE_SIZE / (lan.path.rate * duration_ns / SECOND), 55,
			100);
	for (size_t i = 0; i < PIPE_COUNT; i++) {
		sim_source_clear(&sources[i]);
		group_sink_clear(&sinks[i]);
	}
	lan_clear(&lan);
	free(names);
	free(sinks);
	free(sources);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(rate_recovers_after_round_trip_rises, 1),
		SEEDED_TEST(long_path_is_filled_within_two_seconds, 1),
		SEEDED_TEST(best_effort_pipe_loses_only_at_slow_receiver, 2),
		SEEDED_TEST(reliable_pipe_waits_for_slow_receiver, 1),
		SEEDED_TEST(best_effort_pipe_obeys_shared_bottleneck, 1),
		SEEDED_TEST(many_small_pipes_fill_narrow_path, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
