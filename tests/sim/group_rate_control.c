/* The repair overhead and congestion control of a group, in simulated time. */
#include <string.h>

#include "base/memory.h"
#include "support/group_fixture.h"
#include "support/test.h"

constexpr uint64_t BYTES_PER_MEGABIT = 125'000;

static uint64_t compute_percent(uint64_t part, uint64_t total)
{
	return 100 * part / total;
}

/* Returns `bytes` as a percentage of what `rate` carries in `duration_ns`. */
static uint64_t compute_utilization(uint64_t bytes, uint64_t duration_ns, uint64_t rate)
{
	return compute_percent(bytes, rate * (duration_ns / MILLISECOND) / 1000);
}

static struct group_counters send_to_group(struct random *random, uint32_t receiver_count,
					   size_t size, double loss, double shared_loss)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, size);
	fixture.lan.path.loss_probability = loss;
	fixture.lan.udp.shared_loss_probability = shared_loss;
	group_fixture_expect_sinks(&fixture, receiver_count);
	group_fixture_start_sender(&fixture);
	group_fixture_run_until_success(&fixture);
	struct group_counters counters = fixture.counters;

	print_message("%4u receivers: repairs %.1f%% of the payload, %u NACKs\n", receiver_count,
		      100.0 * (double)counters.repair_bytes / (double)fixture.source.size,
		      (unsigned)counters.nack_count);
	group_fixture_clear(&fixture);
	return counters;
}

static void repair_and_nack_overhead_is_bounded_with_1000_receivers(struct random *random)
{
	struct group_counters small_group = send_to_group(random, 10, 1400 * KIB, 0.05, 0);
	struct group_counters large_group = send_to_group(random, 1000, 1400 * KIB, 0.05, 0);

	assert_in_range(compute_percent(large_group.repair_bytes, large_group.data_bytes), 5, 19);
	assert_in_range(large_group.nack_count, 1, 10 * small_group.nack_count);
}

static void nack_suppression_limits_requests_for_shared_loss(struct random *random)
{
	/* With a smaller payload, chance alone would put the loss outside the bounds. */
	struct group_counters counters = send_to_group(random, 200, 5600 * KIB, 0, 0.02);
	uint64_t repair_count = counters.repair_bytes / DEFAULT_DATAGRAM_SIZE;

	assert_in_range(compute_percent(counters.repair_bytes, counters.data_bytes), 1, 4);
	assert_in_range(counters.nack_count, 1, 5 * repair_count);
}

/* Returns the goodput, as a percentage of the link rate. */
static uint64_t measure_lossy_utilization(struct group_fixture *fixture, struct random *random,
					  uint32_t receiver_count, double loss)
{
	group_fixture_init(fixture, random, 30 * MIB);
	fixture->lan.path.rate = 200 * BYTES_PER_MEGABIT;
	fixture->lan.path.loss_probability = loss;
	fixture->lan.latency_ns = 2 * MILLISECOND;
	group_fixture_expect_sinks(fixture, receiver_count);
	group_fixture_start_sender(fixture);
	return compute_utilization(fixture->source.size, group_fixture_run_until_success(fixture),
				   200 * BYTES_PER_MEGABIT);
}

static void random_loss_is_not_treated_as_congestion(struct random *random)
{
	struct group_fixture fixture;

	assert_in_range(measure_lossy_utilization(&fixture, random, 2, 0.05), 75, 100);
	group_fixture_clear(&fixture);
}

/* Each limiting receiver runs its own loss probe, and their halvings must not compound. */
static void
random_loss_at_every_limiting_receiver_is_not_treated_as_congestion(struct random *random)
{
	struct group_fixture fixture;

	assert_in_range(measure_lossy_utilization(&fixture, random, MAX_LIMITING_RECEIVERS, 0.015),
			72, 100);
	/* Proactive parity makes most NACKs unnecessary. */
	assert_in_range(fixture.counters.nack_count, 0,
			3 * fixture.source.size / DEFAULT_DATAGRAM_SIZE / MAX_SOURCE_SYMBOLS);
	group_fixture_clear(&fixture);
}

/* The group is so large that the bottleneck may have to replace a limiting receiver. */
static void rate_converges_to_bottleneck_without_queue_overflow(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 8 * MIB);
	group_fixture_expect_sinks(&fixture, MAX_LIMITING_RECEIVERS + 4);
	struct lan_member *bottleneck =
		fixture.sinks[random_get_below(random, fixture.sink_count)]->member;

	bottleneck->path.rate = 20 * BYTES_PER_MEGABIT;
	bottleneck->path.max_queue_bytes = 20 * KIB + random_get_size(random, MIB);
	group_fixture_start_sender(&fixture);
	/* Unless it starts as a limiting receiver, its queue overflows until its first report. */
	uint64_t duration_ns = lan_run_until(&fixture.lan, SECOND / 2, nullptr);
	uint64_t early_overflow_count = bottleneck->socket->overflow_count;

	duration_ns += group_fixture_run_until_success(&fixture);
	assert_in_range(compute_percent(fixture.counters.repair_bytes, fixture.source.size), 0, 25);
	assert_in_range(compute_percent(bottleneck->socket->overflow_count - early_overflow_count,
					fixture.sender->socket->sent_datagram_count),
			0, 10);
	assert_in_range(
		compute_utilization(fixture.source.size, duration_ns, bottleneck->path.rate), 75,
		100);
	group_fixture_clear(&fixture);
}

static uint64_t measure_received_bytes(struct group_fixture *fixture, uint64_t duration_ns)
{
	uint64_t start_offset = fixture->sinks[0]->output.offset;

	lan_run_until(&fixture->lan, duration_ns, nullptr);
	return fixture->sinks[0]->output.offset - start_offset;
}

static void rate_tracks_bandwidth_and_is_tcp_friendly(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 120 * MIB);
	fixture.lan.path.max_queue_bytes = random_get_between(random, 100 * KIB, 400 * KIB);
	group_fixture_expect_sinks(&fixture, 1);
	group_fixture_start_sender(&fixture);
	struct lan_member *receiver = fixture.sinks[0]->member;
	struct lan_tcp_flow *tcp_flow = &fixture.lan.tcp_flow;

	measure_received_bytes(&fixture, 100 * MILLISECOND);
	assert_in_range(compute_utilization(measure_received_bytes(&fixture, SECOND / 5),
					    SECOND / 5, 1000 * BYTES_PER_MEGABIT),
			80, 100);

	receiver->path.rate = 50 * BYTES_PER_MEGABIT;
	lan_start_tcp_flow(receiver);
	measure_received_bytes(&fixture, SECOND);
	tcp_flow->delivered_bytes = 0;
	assert_in_range(compute_utilization(measure_received_bytes(&fixture, 4 * SECOND),
					    4 * SECOND, 50 * BYTES_PER_MEGABIT),
			15, 80);
	assert_in_range(
		compute_utilization(tcp_flow->delivered_bytes, 4 * SECOND, 50 * BYTES_PER_MEGABIT),
		15, 80);

	tcp_flow->receiver = nullptr;
	receiver->path.rate = 1000 * BYTES_PER_MEGABIT;
	measure_received_bytes(&fixture, 100 * MILLISECOND);
	assert_in_range(compute_utilization(measure_received_bytes(&fixture, SECOND / 5),
					    SECOND / 5, 1000 * BYTES_PER_MEGABIT),
			80, 100);
	group_fixture_clear(&fixture);
}

static void rate_option_limits_send_rate(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 0);
	fixture.lan.max_rate = 10 * KIB + random_get_size(random, MIB);
	fixture.source.size = 5 * fixture.lan.max_rate;
	group_fixture_expect_sinks(&fixture, 2);
	group_fixture_start_sender(&fixture);
	assert_in_range(group_fixture_run_until_success(&fixture), 5 * SECOND - SECOND / 5,
			5 * SECOND + SECOND / 2);
	group_fixture_clear(&fixture);
}

static void start_with_slow_receiver(struct group_fixture *fixture, struct random *random,
				     uint64_t min_rate)
{
	group_fixture_init(fixture, random, 12 * MIB);
	fixture->lan.group_config.min_rate = min_rate;
	fixture->lan.group_config.limits.window_bytes = MIB;
	group_fixture_expect_sinks(fixture, 3);
	if (random_get_bool(random, 0.5))
		fixture->sinks[1]->config.rate = 200 * KIB;
	else
		fixture->sinks[1]->member->path.rate = 200 * KIB;
	group_fixture_start_sender(fixture);
}

/* The transfer takes twice --timeout, which must not apply to a slow receiver. */
static void all_receivers_complete_at_rate_of_slowest(struct random *random)
{
	struct group_fixture fixture;

	start_with_slow_receiver(&fixture, random, 0);
	assert_in_range(group_fixture_run_until_success(&fixture), MINUTE, 70 * SECOND);
	assert_true(fixture.sinks[1]->member->socket->peak_memory_bytes < 2 * MIB);
	group_fixture_clear(&fixture);
}

static void min_rate_evicts_only_slow_receiver(struct random *random)
{
	struct group_fixture fixture;

	start_with_slow_receiver(&fixture, random, MIB);
	assert_in_range(group_fixture_run_until_done(&fixture), 2 * SECOND, 5 * SECOND);
	assert_string_equal(
		sim_source_get_error(&fixture.source),
		"2 of 3 receivers confirmed; member: receiver was slower than 1.0M/s (--min-rate)");
	assert_true(fixture.sinks[0]->is_complete && fixture.sinks[2]->is_complete);
	assert_non_null(fixture.sinks[1]->error);
	group_fixture_clear(&fixture);
}

static void min_rate_evicts_no_receiver_when_source_is_slow(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, MIB);
	fixture.lan.group_config.min_rate = MIB;
	fixture.lan.path.loss_probability = 0.05;
	fixture.source.rate = 100 * KIB;
	group_fixture_expect_sinks(&fixture, 3);
	group_fixture_start_sender(&fixture);
	group_fixture_run_until_success(&fixture);
	group_fixture_clear(&fixture);
}

/* The pipe lingers for a late receiver, unless exactly --expect receivers have joined. */
static void
small_pipe_lingers_for_late_receivers_unless_expected_count_is_exact(struct random *random)
{
	for (uint32_t expected_count = 1; expected_count <= 3; expected_count++) {
		struct group_fixture fixture;

		group_fixture_init(&fixture, random, KIB);
		group_fixture_expect_sinks(&fixture, 3);
		fixture.source.info.expected_count = expected_count;
		group_fixture_start_sender(&fixture);
		if (expected_count < 3) {
			lan_run_until(&fixture.lan, 60 * MILLISECOND, nullptr);
			group_fixture_add_sink(&fixture);
		}
		assert_in_range(group_fixture_run_until_success(&fixture), 0,
				(expected_count < 3 ? 70 : 20) * MILLISECOND);
		group_fixture_clear(&fixture);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(repair_and_nack_overhead_is_bounded_with_1000_receivers, 1),
		SEEDED_TEST(nack_suppression_limits_requests_for_shared_loss, 1),
		SEEDED_TEST(random_loss_is_not_treated_as_congestion, 2),
		SEEDED_TEST(random_loss_at_every_limiting_receiver_is_not_treated_as_congestion, 2),
		SEEDED_TEST(rate_converges_to_bottleneck_without_queue_overflow, 4),
		SEEDED_TEST(rate_tracks_bandwidth_and_is_tcp_friendly, 2),
		SEEDED_TEST(rate_option_limits_send_rate, 4),
		SEEDED_TEST(all_receivers_complete_at_rate_of_slowest, 4),
		SEEDED_TEST(min_rate_evicts_only_slow_receiver, 4),
		SEEDED_TEST(min_rate_evicts_no_receiver_when_source_is_slow, 2),
		SEEDED_TEST(small_pipe_lingers_for_late_receivers_unless_expected_count_is_exact,
			    1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
