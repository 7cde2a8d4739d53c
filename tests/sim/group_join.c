/* The join phase of a group: which receivers a pipe waits for, and for how long. */
#include <string.h>

#include "base/memory.h"
#include "support/group_fixture.h"
#include "support/test.h"

constexpr size_t MAX_PIPE_COUNT = 8000;
constexpr size_t SMALL_PIPE_SIZE = 100;
/* The limit of a source on the files that have no result yet. */
constexpr size_t MAX_UNCONFIRMED_COUNT = 4096;

/* A member that subscribes to every pipe except `ignored_name`, and counts the complete ones. */
struct counting_receiver {
	struct port port;
	struct lan_member *member;
	const char *ignored_name;
	size_t complete_count;
};

struct counting_sink {
	struct task task;
	struct pipe *pipe;
	struct counting_receiver *receiver;
};

struct join_fixture {
	struct lan lan;
	struct lan_member *sender;
	struct counting_receiver near, distant;
	struct subscription_observer observer;
	struct sim_source *sources;
	size_t source_count;
	uint32_t expected_count; /* of each pipe */
	bool is_rewindable;
};

static void send_response(struct counting_sink *sink, enum response_kind kind)
{
	pipe_send_response(sink->pipe,
			   &(struct response){ .kind = kind,
					       .subscriber = sink->receiver->member->engine.node,
					       .status = STATUS_NONE });
}

static void run_sink_task(struct task *task)
{
	struct counting_sink *sink = CONTAINER_OF(task, struct counting_sink, task);
	struct pipe *pipe = sink->pipe;
	struct chunk chunk;

	while (pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk))
		slice_release(&chunk.slice);
	pipe_mark_consumed(pipe, pipe->dequeued);
	if (pipe->state == PIPE_OPEN)
		return;
	if (pipe->state == PIPE_ENDED && pipe->dequeued.bytes == pipe->info->size) {
		send_response(sink, RESPONSE_COMPLETE);
		sink->receiver->complete_count++;
	}
	pipe_detach_consumer(pipe);
	task_cancel(task);
	free(sink);
}

static bool is_subscribed(struct port *port, const struct pipe_info *info)
{
	const char *ignored_name = CONTAINER_OF(port, struct counting_receiver, port)->ignored_name;

	return !ignored_name || strcmp(info->name, ignored_name) != 0;
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct counting_sink *sink = NEW(struct counting_sink);

	sink->pipe = pipe;
	sink->receiver = CONTAINER_OF(port, struct counting_receiver, port);
	task_init(&sink->task, &sink->receiver->member->lan->scheduler, run_sink_task);
	pipe_attach_consumer(pipe, &sink->task);
	send_response(sink, RESPONSE_JOIN);
	pipe_send_response(
		pipe, &(struct response){ .kind = RESPONSE_ALL_QUERIED, .status = STATUS_NONE });
}

static void add_receiver(struct lan *lan, struct counting_receiver *receiver)
{
	receiver->port = (struct port){ .can_accept = is_subscribed, .accept = accept_pipe };
	receiver->member = lan_add_member(lan);
	switch_attach_port(&receiver->member->engine.pipe_switch, &receiver->port);
}

static void init_fixture(struct join_fixture *fixture, struct random *random,
			 uint64_t round_trip_ns)
{
	*fixture = (struct join_fixture){ .sources = memory_allocate_zeroed(
						  MAX_PIPE_COUNT, sizeof(struct sim_source)),
					  .expected_count = 1 };
	lan_init(&fixture->lan, random);
	fixture->sender = lan_add_member(&fixture->lan);
	add_receiver(&fixture->lan, &fixture->near);
	add_receiver(&fixture->lan, &fixture->distant);
	fixture->distant.member->socket->delay_ns += round_trip_ns / 2;
}

static void clear_fixture(struct join_fixture *fixture)
{
	for (size_t i = 0; i < fixture->source_count; i++)
		sim_source_clear(&fixture->sources[i]);
	free(fixture->sources);
	lan_stop_member(fixture->sender);
	lan_run_until(&fixture->lan, MINUTE, nullptr);
	switch_detach_port(&fixture->near.port);
	switch_detach_port(&fixture->distant.port);
	lan_clear(&fixture->lan);
}

static void ignore_subscription_report(struct subscription_observer *,
				       const struct holding_record *)
{
}

/* Makes the sender a relay that has been idle for a minute. */
static void start_subscription_query(struct join_fixture *fixture)
{
	fixture->observer.on_report = ignore_subscription_report;
	group_start_subscription_query(fixture->sender->group, &fixture->observer);
	lan_run_until(&fixture->lan, MINUTE, nullptr);
}

/* `rate` is that of the source, or 0 for no limit. */
static struct sim_source *start_pipe(struct join_fixture *fixture, const char *name, size_t size,
				     uint64_t rate)
{
	struct sim_source *source = &fixture->sources[fixture->source_count++];

	*source = (struct sim_source){
		.info = { .name = name, .size = size, .expected_count = fixture->expected_count },
		.is_rewindable = fixture->is_rewindable,
		.size = size,
		.rate = rate
	};
	group_source_start(source, fixture->sender);
	return source;
}

static uint64_t wait_for_success(struct join_fixture *fixture, const struct sim_source *source)
{
	uint64_t duration_ns = lan_run_until(&fixture->lan, HOUR, &source->is_done);

	assert_true(source->is_done);
	assert_string_equal(sim_source_get_error(source), "");
	return duration_ns;
}

/* Sends `count` small pipes as a source of files does, and returns how long that took. */
static uint64_t send_small_pipes(struct join_fixture *fixture, size_t count, size_t count_per_ms)
{
	size_t first_index = fixture->source_count, end_index = first_index + count;
	size_t oldest_index = first_index;
	uint64_t duration_ns = 0;

	while (fixture->source_count < end_index) {
		while (oldest_index < fixture->source_count &&
		       fixture->sources[oldest_index].is_done)
			oldest_index++;
		size_t end_of_burst = MIN(fixture->source_count + count_per_ms,
					  MIN(oldest_index + MAX_UNCONFIRMED_COUNT, end_index));

		while (fixture->source_count < end_of_burst)
			start_pipe(fixture, "small", SMALL_PIPE_SIZE, 0);
		duration_ns += lan_run_until(&fixture->lan, MILLISECOND, nullptr);
	}
	for (size_t i = first_index; i < end_index; i++)
		duration_ns += wait_for_success(fixture, &fixture->sources[i]);
	return duration_ns;
}

static void check_all_pipes_arrive(struct random *random, uint64_t round_trip_ns,
				   size_t count_per_ms)
{
	struct join_fixture fixture;

	init_fixture(&fixture, random, round_trip_ns);
	send_small_pipes(&fixture, MAX_PIPE_COUNT, count_per_ms);
	assert_int_equal(fixture.near.complete_count, MAX_PIPE_COUNT);
	assert_int_equal(fixture.distant.complete_count, MAX_PIPE_COUNT);
	clear_fixture(&fixture);
}

static void high_latency_receiver_gets_every_small_pipe(struct random *random)
{
	check_all_pipes_arrive(random, 150 * MILLISECOND, 100);
	check_all_pipes_arrive(random, 300 * MILLISECOND, 8);
}

static void high_latency_receiver_gets_long_pipe_from_offset_zero(struct random *random)
{
	struct join_fixture fixture;

	init_fixture(&fixture, random, 600 * MILLISECOND);
	wait_for_success(&fixture, start_pipe(&fixture, "long", MIB, MIB / 2));
	assert_int_equal(fixture.distant.complete_count, 1);
	clear_fixture(&fixture);
}

static void check_duration(struct random *random, size_t count, uint64_t limit_ns)
{
	struct join_fixture fixture;

	init_fixture(&fixture, random, 0);
	assert_in_range(send_small_pipes(&fixture, count, 20), 0, limit_ns);
	assert_int_equal(fixture.distant.complete_count, count);
	clear_fixture(&fixture);
}

/* Each MAX_GROUP_TX_PIPES pipes stay on offer for 120 ms in any case. */
static void discovery_does_not_delay_low_latency_receivers(struct random *random)
{
	check_duration(random, 1, 125 * MILLISECOND);
	check_duration(random, 500, 130 * MILLISECOND);
	check_duration(random, MAX_PIPE_COUNT, 8 * 121 * MILLISECOND);
}

/* The distant receiver sends PASS for a long pipe, and is silent from then on. */
static void start_ignored_pipe(struct join_fixture *fixture)
{
	fixture->distant.ignored_name = "long";
	start_pipe(fixture, "long", MIB, 8 * KIB);
	lan_run_until(&fixture->lan, MINUTE, nullptr);
}

static void join_phase_waits_for_idle_receiver(struct random *random)
{
	struct join_fixture fixture;

	init_fixture(&fixture, random, 3 * SECOND);
	start_ignored_pipe(&fixture);
	send_small_pipes(&fixture, 10, 1);
	assert_int_equal(fixture.distant.complete_count, 10);
	clear_fixture(&fixture);
}

static void relay_waits_for_receivers_known_from_subscription_query(struct random *random)
{
	struct join_fixture fixture;

	init_fixture(&fixture, random, random_get_between(random, 150, 3000) * MILLISECOND);
	start_subscription_query(&fixture);
	for (size_t count = 1; count <= 3; count++) {
		send_small_pipes(&fixture, 1, 1);
		assert_int_equal(fixture.distant.complete_count, count);
		lan_run_until(&fixture.lan, MINUTE, nullptr);
	}
	clear_fixture(&fixture);
}

static void join_phase_skips_receiver_after_leave(struct random *random)
{
	for (int is_relay = 0; is_relay <= 1; is_relay++) {
		struct join_fixture fixture;

		init_fixture(&fixture, random, 0);
		(is_relay ? start_subscription_query : start_ignored_pipe)(&fixture);
		lan_stop_member(fixture.distant.member);
		lan_run_until(&fixture.lan, MILLISECOND, nullptr);
		assert_in_range(send_small_pipes(&fixture, 1, 1), 0, 125 * MILLISECOND);
		clear_fixture(&fixture);
	}
}

static void unreachable_receiver_delays_only_one_join_phase(struct random *random)
{
	struct join_fixture fixture;

	init_fixture(&fixture, random, 0);
	start_ignored_pipe(&fixture);
	fixture.distant.member->socket->is_disconnected = true;
	assert_in_range(send_small_pipes(&fixture, 1, 1), 2 * SECOND, 2300 * MILLISECOND);
	assert_in_range(send_small_pipes(&fixture, 1, 1), 0, 125 * MILLISECOND);
	clear_fixture(&fixture);
}

static void idle_relay_detects_unreachable_receiver(struct random *random)
{
	struct join_fixture fixture;

	init_fixture(&fixture, random, 0);
	start_subscription_query(&fixture);
	fixture.distant.member->socket->is_disconnected = true;
	lan_run_until(&fixture.lan, 4 * SECOND, nullptr);
	assert_in_range(send_small_pipes(&fixture, 1, 1), 0, 125 * MILLISECOND);
	clear_fixture(&fixture);
}

static void only_live_pipe_admits_late_receiver(struct random *random)
{
	static const struct pipe_info infos[] = {
		{ .name = "acknowledged", .kind = PIPE_FRAMED, .expected_count = 1 },
		{ .name = "unacknowledged", .kind = PIPE_FRAMED },
		{ .name = "best-effort",
		  .kind = PIPE_FRAMED,
		  .expected_count = 1,
		  .is_best_effort = true },
	};

	for (size_t i = 0; i < COUNT_OF(infos); i++) {
		struct group_fixture fixture;

		group_fixture_init(&fixture, random, MIB);
		fixture.source.info = infos[i];
		fixture.source.rate = 256 * KIB;
		group_fixture_add_sink(&fixture);
		group_fixture_start_sender(&fixture);
		lan_run_until(&fixture.lan, 2 * SECOND, nullptr);
		struct group_sink *late_sink = group_fixture_add_sink(&fixture);

		group_fixture_run_until_done(&fixture);
		assert_null(fixture.source.error);
		assert_true(fixture.sinks[0]->is_complete);
		assert_int_equal(late_sink->offer_count, i > 0);
		assert_int_equal(late_sink->first_offset > 0, i > 0);
		group_fixture_clear(&fixture);
	}
}

static void queued_pipes_do_not_time_out_behind_others(struct random *random)
{
	constexpr size_t PIPE_COUNT = MAX_GROUP_TX_PIPES + 200;
	struct join_fixture fixture;
	uint64_t duration_ns = 0;

	init_fixture(&fixture, random, 0);
	fixture.sender->engine.limits.timeout_ns = SECOND;
	fixture.sender->engine.rate_limiter.rate = MIB;
	for (size_t i = 0; i < PIPE_COUNT; i++)
		start_pipe(&fixture, "small", 4 * KIB, 0);
	for (size_t i = 0; i < PIPE_COUNT; i++)
		duration_ns += wait_for_success(&fixture, &fixture.sources[i]);
	assert_in_range(duration_ns, 4 * SECOND, 10 * SECOND);
	assert_int_equal(fixture.near.complete_count, PIPE_COUNT);
	clear_fixture(&fixture);
}

static void queued_pipes_time_out_together_without_receivers(struct random *random)
{
	struct join_fixture fixture;
	struct sim_source *source = nullptr;

	init_fixture(&fixture, random, 0);
	fixture.sender->engine.limits.timeout_ns = SECOND;
	fixture.near.ignored_name = fixture.distant.ignored_name = "small";
	for (size_t i = 0; i <= MAX_GROUP_TX_PIPES; i++)
		source = start_pipe(&fixture, "small", SMALL_PIPE_SIZE, 0);
	assert_in_range(lan_run_until(&fixture.lan, HOUR, &source->is_done), SECOND,
			1100 * MILLISECOND);
	assert_non_null(source->error);
	clear_fixture(&fixture);
}

/* It needs the pipes that its predecessor confirmed, and those that were opened in between. */
static void restarted_receiver_gets_every_rewindable_pipe(struct random *random)
{
	constexpr size_t BATCH_SIZE = 20;
	struct counting_receiver successor = {};
	struct join_fixture fixture;

	init_fixture(&fixture, random, 0);
	fixture.is_rewindable = true;
	fixture.expected_count = 2;
	fixture.near.member->engine.node.name = "near";
	start_pipe(&fixture, "long", MIB, 256 * KIB);
	for (size_t i = 0; i < BATCH_SIZE; i++)
		start_pipe(&fixture, "early", SMALL_PIPE_SIZE, 0);
	lan_run_until(&fixture.lan, 2 * SECOND, nullptr);
	assert_int_equal(fixture.distant.complete_count, BATCH_SIZE);
	fixture.distant.member->socket->is_disconnected = true;
	for (size_t i = 0; i < BATCH_SIZE; i++)
		start_pipe(&fixture, "later", SMALL_PIPE_SIZE, 0);
	lan_run_until(&fixture.lan, 3 * SECOND, nullptr);
	assert_int_equal(fixture.near.complete_count, fixture.source_count);
	add_receiver(&fixture.lan, &successor);
	for (size_t i = 0; i < fixture.source_count; i++) {
		wait_for_success(&fixture, &fixture.sources[i]);
		assert_int_equal(fixture.sources[i].subscriber_counts[SUBSCRIBER_CONFIRMED], 2);
	}
	assert_int_equal(successor.complete_count, fixture.source_count);
	switch_detach_port(&successor.port);
	clear_fixture(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(high_latency_receiver_gets_every_small_pipe, 1),
		SEEDED_TEST(high_latency_receiver_gets_long_pipe_from_offset_zero, 1),
		SEEDED_TEST(discovery_does_not_delay_low_latency_receivers, 1),
		SEEDED_TEST(join_phase_waits_for_idle_receiver, 1),
		SEEDED_TEST(relay_waits_for_receivers_known_from_subscription_query, 10),
		SEEDED_TEST(join_phase_skips_receiver_after_leave, 1),
		SEEDED_TEST(unreachable_receiver_delays_only_one_join_phase, 1),
		SEEDED_TEST(idle_relay_detects_unreachable_receiver, 1),
		SEEDED_TEST(only_live_pipe_admits_late_receiver, 1),
		SEEDED_TEST(queued_pipes_do_not_time_out_behind_others, 1),
		SEEDED_TEST(queued_pipes_time_out_together_without_receivers, 1),
		SEEDED_TEST(restarted_receiver_gets_every_rewindable_pipe, 2),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
