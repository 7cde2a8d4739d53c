/* Groups under network faults: a reported success is complete, and every failure is reported. */
#include <string.h>

#include "base/memory.h"
#include "support/group_fixture.h"
#include "support/test.h"

static const struct key key = { { 1, 2, 3 } };

static double get_random_probability(struct random *random, double max_probability)
{
	return random_get_bool(random, 0.3)
		       ? 0
		       : max_probability * (double)random_get_below(random, 1000) / 1000;
}

static void randomize_network(struct lan *lan)
{
	struct random *random = lan->random;
	struct group_config *config = &lan->group_config;

	lan->path.loss_probability = get_random_probability(random, 0.25);
	lan->path.burst_loss_probability = get_random_probability(random, 0.004);
	lan->path.duplicate_probability = get_random_probability(random, 0.1);
	lan->path.jitter_ns = random_get_size(random, 5 * MILLISECOND);
	lan->path.max_queue_bytes = 8 * KIB + random_get_size(random, MIB);
	lan->udp.shared_loss_probability = get_random_probability(random, 0.05);
	lan->latency_ns = random_get_size(random, 20 * MILLISECOND);
	config->key = random_get_bool(random, 0.3) ? &key : nullptr;
	config->first_block = UINT32_MAX - (uint32_t)random_get_below(random, 8);
	config->cache_size = MIN_REPAIR_CACHE_SIZE + random_get_size(random, 4 * MIB);
	config->limits.window_messages =
		random_get_bool(random, 0.8) ? 0 : 20 + random_get_size(random, 1000);
	config->limits.window_bytes =
		random_get_bool(random, 0.5) ? 0 : random_get_size(random, MIB);
	if (random_get_bool(random, 0.5))
		config->datagram_size =
			random_get_between(random, MIN_DATAGRAM_SIZE, MAX_DATAGRAM_SIZE);
}

static void randomize_source(struct sim_source *source, struct random *random)
{
	source->size = random_get_bool(random, 0.5) ? random_get_size(random, MIB) - 1
						    : random_get_below(random, MIB);
	source->info.kind = random_get_bool(random, 0.5) ? PIPE_BYTES : PIPE_FRAMED;
	source->info.compression_level = random_get_bool(random, 0.2);
	source->max_message_size = random_get_size(random, MIB);
	source->rate = random_get_bool(random, 0.2) ? MIB : 0;
}

static void all_receivers_complete_under_loss_reordering_and_duplication(struct random *random)
{
	struct group_fixture fixture;
	uint32_t subscriber_count = 0;

	group_fixture_init(&fixture, random, 0);
	randomize_network(&fixture.lan);
	randomize_source(&fixture.source, random);
	group_fixture_expect_sinks(&fixture, (uint32_t)random_get_size(random, 20));
	for (size_t i = 0; i < fixture.sink_count; i++) {
		fixture.sinks[i]->config.rate = random_get_bool(random, 0.1) ? 300 * KIB : 0;
		fixture.sinks[i]->subscriber_count = random_get_bool(random, 0.1) ? 700 : 1;
		subscriber_count += fixture.sinks[i]->subscriber_count;
	}
	fixture.source.info.expected_count = subscriber_count;
	group_fixture_start_sender(&fixture);
	group_fixture_run_until_success(&fixture);
	assert_int_equal(fixture.source.subscriber_counts[SUBSCRIBER_CONFIRMED], subscriber_count);
	for (size_t i = 0; i < fixture.sink_count; i++)
		assert_true(fixture.source.size == 0 || fixture.sinks[i]->first_offset == 0);
	group_fixture_clear(&fixture);
}

/* Members are disconnected, briefly or permanently, and join late. The sinks verify the data. */
static void source_success_implies_success_at_every_sink(struct random *random)
{
	struct group_fixture fixture;
	uint32_t complete_count = 0;

	group_fixture_init(&fixture, random, 0);
	randomize_network(&fixture.lan);
	randomize_source(&fixture.source, random);
	fixture.lan.group_config.limits.timeout_ns = 3 * SECOND;
	fixture.source.info.is_best_effort =
		fixture.source.info.kind != PIPE_BYTES && random_get_bool(random, 0.4);
	group_fixture_expect_sinks(&fixture, (uint32_t)random_get_size(random, 6));
	fixture.source.info.expected_count = random_get_bool(random, 0.4) ? 0 : 1;
	group_fixture_start_sender(&fixture);
	while (fixture.source.start_ns == 0)
		lan_run_until(&fixture.lan, MILLISECOND, nullptr);
	for (uint64_t fault_count = random_get_below(random, 8); fault_count > 0; fault_count--) {
		lan_run_until(&fixture.lan, random_get_size(random, 4 * SECOND), nullptr);
		if (random_get_bool(random, 0.2))
			group_fixture_add_sink(&fixture)->config.rate =
				random_get_bool(random, 0.5) ? 100 * KIB : 0;
		else
			fixture.lan.members[random_get_below(random, fixture.lan.member_count)]
				->socket->is_disconnected ^= true;
	}
	group_fixture_run_until_done(&fixture);
	for (size_t i = 0; i < fixture.sink_count; i++) {
		const struct group_sink *sink = fixture.sinks[i];

		assert_true(sink->offer_count == 0 || sink->is_complete || sink->error);
		assert_true(group_is_idle(sink->member->group));
		assert_int_equal(sink->member->engine.memory.used_bytes, 0);
		complete_count += sink->is_complete;
	}
	const uint32_t *counts = fixture.source.subscriber_counts;

	assert_true(counts[SUBSCRIBER_CONFIRMED] <= complete_count);
	assert_int_equal(counts[SUBSCRIBER_JOINED], 0);
	if (!fixture.source.error && fixture.source.info.expected_count > 0)
		assert_true(complete_count >=
			    MAX(counts[SUBSCRIBER_CONFIRMED] + counts[SUBSCRIBER_FAILED], 1));
	group_fixture_clear(&fixture);
}

static void concurrent_senders_and_pipes_share_one_group(struct random *random)
{
	constexpr size_t SENDER_COUNT = 3;
	constexpr size_t SOURCE_COUNT = 6;
	constexpr size_t RECEIVER_COUNT = 4;
	static const char *const names[SOURCE_COUNT] = { "a", "b", "c", "d", "e", "f" };
	struct group_sink sinks[SOURCE_COUNT][RECEIVER_COUNT] = {};
	struct sim_source sources[SOURCE_COUNT] = {};
	struct lan lan;

	lan_init(&lan, random);
	randomize_network(&lan);
	while (lan.member_count < SENDER_COUNT + RECEIVER_COUNT)
		lan_add_member(&lan)->engine.memory.max_bytes =
			256 * KIB + random_get_size(random, 8 * MIB);
	for (size_t i = 0; i < SOURCE_COUNT; i++) {
		sources[i].info =
			(struct pipe_info){ .name = names[i],
					    .expected_count = (uint32_t)(1 + i % RECEIVER_COUNT) };
		randomize_source(&sources[i], random);
		for (size_t j = 0; j < sources[i].info.expected_count; j++) {
			sinks[i][j].source = &sources[i];
			group_sink_start(&sinks[i][j],
					 lan.members[SENDER_COUNT + (i + j) % RECEIVER_COUNT]);
		}
		group_source_start(&sources[i], lan.members[i % SENDER_COUNT]);
	}
	for (size_t i = 0; i < SOURCE_COUNT; i++) {
		lan_run_until(&lan, HOUR, &sources[i].is_done);
		assert_true(sources[i].is_done && !sources[i].error);
		for (size_t j = 0; j < sources[i].info.expected_count; j++) {
			assert_true(sinks[i][j].is_complete);
			group_sink_clear(&sinks[i][j]);
		}
		sim_source_clear(&sources[i]);
	}
	lan_clear(&lan);
}

static void disconnect_temporarily(struct group_sink *sink, uint64_t duration_ns)
{
	sink->member->socket->is_disconnected = true;
	lan_run_until(sink->member->lan, duration_ns, nullptr);
	sink->member->socket->is_disconnected = false;
}

/* The receiver times out and discards the first pipe, but its feedback for the second continues. */
static void receiver_that_has_discarded_a_pipe_is_evicted_from_it(struct random *random)
{
	struct sim_source second_source = { .info = { .name = "second", .expected_count = 1 },
					    .size = 1000,
					    .rate = 1 };
	struct group_sink second_sink = { .source = &second_source };
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 8 * MIB);
	fixture.source.rate = MIB;
	fixture.lan.group_config.limits.timeout_ns = 2 * SECOND;
	group_fixture_expect_sinks(&fixture, 1);
	fixture.lan.group_config.limits.timeout_ns = 30 * SECOND;
	group_fixture_start_sender(&fixture);
	lan_run_until(&fixture.lan, SECOND, nullptr);
	disconnect_temporarily(fixture.sinks[0], 2500 * MILLISECOND);
	group_sink_start(&second_sink, fixture.sinks[0]->member);
	group_source_start(&second_source, fixture.sender);
	lan_run_until(&fixture.lan, 2 * MINUTE, &fixture.source.is_done);
	assert_string_contains(sim_source_get_error(&fixture.source),
			       "no longer reports on the pipe");
	assert_int_equal(second_sink.output.state, SIM_SINK_ACTIVE);
	group_sink_clear(&second_sink);
	sim_source_clear(&second_source);
	group_fixture_clear(&fixture);
}

static void receiver_timeout_fails_only_its_own_subscribers(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 24 * MIB);
	group_fixture_expect_sinks(&fixture, 3);
	fixture.sinks[1]->subscriber_count = 500;
	fixture.source.info.expected_count = 502;
	group_fixture_start_sender(&fixture);
	lan_run_until(&fixture.lan, 80 * MILLISECOND, nullptr);
	fixture.sinks[1]->member->socket->is_disconnected = true;
	assert_in_range(group_fixture_run_until_done(&fixture), 29 * SECOND, 31 * SECOND);
	assert_string_contains(sim_source_get_error(&fixture.source),
			       "2 of 502 receivers confirmed; member, member, ");
	assert_string_contains(
		sim_source_get_error(&fixture.source),
		", member: receiver timed out after 30s (--timeout); 300 more failed");
	assert_true(fixture.sinks[0]->is_complete && fixture.sinks[2]->is_complete);
	assert_string_contains(fixture.sinks[1]->error,
			       "sender member (at member 3) timed out after 30s");
	group_fixture_clear(&fixture);
}

static void receiver_behind_small_mtu_is_reported(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 4 * MIB);
	group_fixture_expect_sinks(&fixture, 2);
	fixture.sinks[0]->member->path.max_datagram_size = 1000;
	group_fixture_start_sender(&fixture);
	assert_true(group_fixture_run_until_done(&fixture) < 2 * MINUTE);
	assert_string_contains(sim_source_get_error(&fixture.source),
			       "1 of 2 receivers confirmed; member: receiver loses most datagrams");
	assert_string_contains(fixture.sinks[0]->error, "--datagram");
	group_fixture_clear(&fixture);
}

static void receiver_over_subscriber_limit_is_evicted(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 100);
	group_fixture_expect_sinks(&fixture, 1);
	fixture.sinks[0]->subscriber_count = MAX_GROUP_SUBSCRIBERS + 1;
	group_fixture_start_sender(&fixture);
	assert_true(group_fixture_run_until_done(&fixture) < 2 * SECOND);
	assert_string_contains(sim_source_get_error(&fixture.source),
			       "exceeds the limit on subscribers");
	group_fixture_clear(&fixture);
}

/* One receiver exceeds --timeout, but the pipe is still open for the result of the other. */
static void late_result_is_accepted_while_other_results_are_pending(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 100 * KIB);
	fixture.lan.group_config.limits.timeout_ns = MINUTE;
	group_fixture_expect_sinks(&fixture, 2);
	fixture.sinks[0]->config.is_stalled = fixture.sinks[1]->config.is_stalled = true;
	fixture.lan.group_config.limits.timeout_ns = 3 * SECOND;
	group_fixture_start_sender(&fixture);
	lan_run_until(&fixture.lan, SECOND, nullptr);
	fixture.sinks[0]->config.is_stalled = false;
	disconnect_temporarily(fixture.sinks[0], 20 * SECOND);
	assert_true(fixture.sinks[0]->is_complete);
	fixture.sinks[1]->config.is_stalled = false;
	group_fixture_run_until_success(&fixture);
	group_fixture_clear(&fixture);
}

static void evicted_receiver_aborts_its_incomplete_sink(struct random *random)
{
	struct group_fixture fixture;

	/* More than the sink buffers: a pipe that has ended is aborted only while data is queued.
	 */
	group_fixture_init(&fixture, random, 400 * KIB);
	group_fixture_expect_sinks(&fixture, 2);
	fixture.sinks[0]->config.is_stalled = true;
	fixture.lan.group_config.limits.timeout_ns = 3 * SECOND;
	group_fixture_start_sender(&fixture);
	lan_run_until(&fixture.lan, SECOND, nullptr);
	assert_int_equal(fixture.sinks[0]->output.pipe->state, PIPE_ENDED);
	fixture.sinks[0]->member->socket->is_send_blocked = true;
	lan_run_until(&fixture.lan, 4 * SECOND, nullptr);
	fixture.sinks[0]->config.is_stalled = false;
	group_fixture_run_until_done(&fixture);
	assert_string_equal(
		sim_source_get_error(&fixture.source),
		"1 of 2 receivers confirmed; member: receiver timed out after 3s (--timeout)");
	assert_string_contains(fixture.sinks[0]->error, "evicted by the sender");
	group_fixture_clear(&fixture);
}

static void message_window_is_never_exceeded(struct random *random)
{
	struct group_fixture fixture;
	uint64_t window_messages = random_get_size(random, 20);

	group_fixture_init(&fixture, random, 50 * KIB);
	randomize_network(&fixture.lan);
	fixture.source.info.kind = PIPE_FRAMED;
	fixture.source.max_message_size = 300 + random_get_size(random, 20 * KIB);
	group_fixture_add_sink(&fixture);
	fixture.lan.group_config.limits.window_messages = window_messages;
	group_fixture_expect_sinks(&fixture, 2);
	fixture.sinks[1]->config.rate = 10 * KIB;
	group_fixture_start_sender(&fixture);
	while (!fixture.source.is_done) {
		lan_run_until(&fixture.lan, MILLISECOND, nullptr);
		assert_true(fixture.source.is_done ||
			    fixture.source.pipe->dequeued.messages <=
				    fixture.sinks[1]->output.message_count + window_messages);
	}
	group_fixture_run_until_success(&fixture);
	group_fixture_clear(&fixture);
}

static void low_memory_receiver_gets_small_blocks(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, MIB);
	group_fixture_expect_sinks(&fixture, 1);
	fixture.sinks[0]->member->engine.memory.max_bytes = 32 * KIB;
	group_fixture_start_sender(&fixture);
	group_fixture_run_until_success(&fixture);
	assert_in_range(fixture.sinks[0]->member->socket->peak_memory_bytes, 1, 64 * KIB);
	group_fixture_clear(&fixture);
}

static void start_unacknowledged_pipe(struct group_fixture *fixture, struct random *random,
				      bool is_best_effort)
{
	group_fixture_init(fixture, random, 4 * MIB);
	fixture->lan.group_config.cache_size = 256 * KIB;
	fixture->lan.path.loss_probability = 0.02;
	fixture->source.info.kind = PIPE_FRAMED;
	fixture->source.info.is_best_effort = is_best_effort;
	fixture->source.max_message_size = 20000;
	fixture->source.rate = 400 * KIB;
	group_fixture_expect_sinks(fixture, 2);
	fixture->source.info.expected_count = 0;
	group_fixture_start_sender(fixture);
	lan_run_until(&fixture->lan, SECOND, nullptr);
}

static void late_receiver_starts_at_message_boundary(struct random *random)
{
	struct group_fixture fixture;

	start_unacknowledged_pipe(&fixture, random, false);
	struct group_sink *late_sink = group_fixture_add_sink(&fixture);

	group_fixture_run_until_success(&fixture);
	assert_int_equal(fixture.sinks[0]->first_offset, 0);
	assert_in_range(late_sink->first_offset, 300 * KIB, 800 * KIB);
	group_fixture_clear(&fixture);
}

static void short_outage_is_repaired(struct random *random)
{
	struct group_fixture fixture;

	start_unacknowledged_pipe(&fixture, random, false);
	disconnect_temporarily(fixture.sinks[0], 1500 * MILLISECOND);
	group_fixture_run_until_success(&fixture);
	group_fixture_clear(&fixture);
}

static void gap_fails_unacknowledged_pipe_only_at_affected_receiver(struct random *random)
{
	struct group_fixture fixture;

	start_unacknowledged_pipe(&fixture, random, false);
	disconnect_temporarily(fixture.sinks[0], 5 * SECOND);
	group_fixture_run_until_done(&fixture);
	assert_null(fixture.source.error);
	assert_string_contains(fixture.sinks[0]->error, "gap");
	assert_true(fixture.sinks[1]->is_complete);
	group_fixture_clear(&fixture);
}

static void gap_in_best_effort_pipe_is_counted_exactly(struct random *random)
{
	struct group_fixture fixture;

	start_unacknowledged_pipe(&fixture, random, true);
	disconnect_temporarily(fixture.sinks[0], 3 * SECOND);
	group_fixture_run_until_success(&fixture);
	assert_true(fixture.sinks[0]->output.lost_count > 0);
	assert_int_equal(fixture.sinks[0]->output.message_count +
				 fixture.sinks[0]->output.lost_count,
			 fixture.source.payload.message_count);
	group_fixture_clear(&fixture);
}

static void blocked_sink_does_not_block_unacknowledged_pipe(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 8 * MIB);
	fixture.lan.group_config.limits.window_bytes = MIB;
	fixture.source.info.kind = PIPE_FRAMED;
	group_fixture_add_sink(&fixture)->config.is_stalled = true;
	group_fixture_add_sink(&fixture);
	group_fixture_start_sender(&fixture);
	assert_in_range(group_fixture_run_until_done(&fixture), 2 * SECOND, 4 * SECOND);
	assert_true(fixture.sinks[1]->is_complete);
	assert_true(fixture.sinks[0]->member->socket->peak_memory_bytes < 3 * MIB);
	fixture.sinks[0]->config.is_stalled = false;
	lan_run_until(&fixture.lan, MINUTE, nullptr);
	assert_string_contains(fixture.sinks[0]->error, "left the group before the pipe ended");
	group_fixture_clear(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(all_receivers_complete_under_loss_reordering_and_duplication, 100),
		SEEDED_TEST(source_success_implies_success_at_every_sink, 150),
		SEEDED_TEST(concurrent_senders_and_pipes_share_one_group, 20),
		SEEDED_TEST(receiver_that_has_discarded_a_pipe_is_evicted_from_it, 2),
		SEEDED_TEST(receiver_timeout_fails_only_its_own_subscribers, 1),
		SEEDED_TEST(receiver_behind_small_mtu_is_reported, 1),
		SEEDED_TEST(late_result_is_accepted_while_other_results_are_pending, 1),
		SEEDED_TEST(evicted_receiver_aborts_its_incomplete_sink, 1),
		SEEDED_TEST(low_memory_receiver_gets_small_blocks, 1),
		SEEDED_TEST(message_window_is_never_exceeded, 12),
		SEEDED_TEST(receiver_over_subscriber_limit_is_evicted, 1),
		SEEDED_TEST(late_receiver_starts_at_message_boundary, 3),
		SEEDED_TEST(short_outage_is_repaired, 3),
		SEEDED_TEST(gap_fails_unacknowledged_pipe_only_at_affected_receiver, 3),
		SEEDED_TEST(gap_in_best_effort_pipe_is_counted_exactly, 3),
		SEEDED_TEST(blocked_sink_does_not_block_unacknowledged_pipe, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
