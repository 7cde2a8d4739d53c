/* Further passes in a group: receivers that are late, stall, die or restart. */
#include <string.h>

#include "base/memory.h"
#include "support/group_fixture.h"
#include "support/test.h"

constexpr size_t IMAGE_SIZE = 6 * MIB;
constexpr uint64_t RATE = MIB;
constexpr uint64_t PASS_NS = 6300 * MILLISECOND; /* at RATE, with the protocol's overhead */
constexpr uint64_t TIMEOUT_NS = 30 * SECOND;

static const char *const node_names[] = { "pc0", "pc1", "pc2", "pc3", "pc4", "pc5" };

static struct group_sink *add_receiver(struct group_fixture *fixture, const char *node_name)
{
	struct group_sink *sink = group_fixture_add_sink(fixture);

	sink->member->engine.node.name = node_name;
	switch_enable_dedup(group_get_port(sink->member->group), &sink->member->dedup_cache);
	return sink;
}

static void init_fixture(struct group_fixture *fixture, struct random *random,
			 uint32_t expected_count)
{
	group_fixture_init(fixture, random, IMAGE_SIZE);
	fixture->source.is_rewindable = true;
	fixture->source.info.expected_count = expected_count;
	fixture->lan.max_rate = RATE;
	fixture->lan.group_config.limits.window_bytes = 512 * KIB;
}

static void start_transfer(struct group_fixture *fixture, size_t receiver_count)
{
	for (size_t i = 0; i < receiver_count; i++)
		add_receiver(fixture, node_names[i]);
	fixture->source.info.size = fixture->source.size;
	fixture->source.is_seekable = true;
	group_fixture_start_sender(fixture);
}

static void run_for(struct group_fixture *fixture, uint64_t duration_ns)
{
	lan_run_until(&fixture->lan, duration_ns, nullptr);
}

/* Returns the time that `sink` took to complete the pipe. */
static uint64_t wait_for_sink(struct group_fixture *fixture, const struct group_sink *sink)
{
	uint64_t duration_ns = lan_run_until(&fixture->lan, HOUR, &sink->is_complete);

	assert_string_equal(sink->error ? sink->error : "", "");
	assert_true(sink->is_complete);
	return duration_ns;
}

/* With `sends_leave`, as after SIGTERM; otherwise as after a power failure. */
static void kill_receiver(struct group_sink *sink, bool sends_leave)
{
	sink->member->socket->is_disconnected = !sends_leave;
	sim_sink_kill(&sink->output);
	lan_stop_member(sink->member);
}

static void assert_confirmed_count(struct group_fixture *fixture, uint32_t count)
{
	assert_string_equal(sim_source_get_error(&fixture->source), "");
	assert_int_equal(fixture->source.subscriber_counts[SUBSCRIBER_CONFIRMED], count);
}

static void late_receiver_does_not_slow_others(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	start_transfer(&fixture, 2);
	uint64_t one_pass_ns = group_fixture_run_until_success(&fixture);

	group_fixture_clear(&fixture);
	init_fixture(&fixture, random, 2);
	start_transfer(&fixture, 2);
	run_for(&fixture, one_pass_ns / 2);
	add_receiver(&fixture, "late");
	uint64_t others_ns = one_pass_ns / 2 + wait_for_sink(&fixture, fixture.sinks[0]);

	assert_in_range(others_ns, 0, one_pass_ns * 101 / 100);
	assert_in_range(others_ns + group_fixture_run_until_success(&fixture), 0,
			one_pass_ns * 205 / 100);
	assert_confirmed_count(&fixture, 3);
	group_fixture_clear(&fixture);
}

static void late_receiver_waits_longer_than_its_timeout(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 1);
	fixture.lan.group_config.limits.timeout_ns = 2 * SECOND;
	start_transfer(&fixture, 1);
	run_for(&fixture, SECOND);
	struct group_sink *late_sink = add_receiver(&fixture, "late");

	run_for(&fixture, 4 * SECOND);
	assert_true(group_is_receiving(late_sink->member->group));
	group_fixture_run_until_success(&fixture);
	group_fixture_clear(&fixture);
}

static void missing_receiver_is_awaited_until_timeout(struct random *random)
{
	for (int does_join = 0; does_join < 2; does_join++) {
		struct group_fixture fixture;

		init_fixture(&fixture, random, 3);
		start_transfer(&fixture, 2);
		assert_in_range(wait_for_sink(&fixture, fixture.sinks[0]), TIMEOUT_NS,
				TIMEOUT_NS + PASS_NS);
		run_for(&fixture, TIMEOUT_NS - SECOND);
		assert_false(fixture.source.is_done);
		if (does_join)
			add_receiver(&fixture, "late");
		assert_in_range(group_fixture_run_until_done(&fixture), 0,
				does_join ? PASS_NS + SECOND : 2 * SECOND);
		if (does_join)
			assert_confirmed_count(&fixture, 3);
		else
			assert_string_contains(sim_source_get_error(&fixture.source),
					       "2 of 3 expected receivers confirmed");
		group_fixture_clear(&fixture);
	}
}

static void dead_receiver_pauses_others_briefly(struct random *random)
{
	struct group_fixture fixture;
	uint64_t pause_ns = 0;

	init_fixture(&fixture, random, 3);
	start_transfer(&fixture, 3);
	run_for(&fixture, random_get_between(random, SECOND, 4 * SECOND));
	kill_receiver(fixture.sinks[2], false);
	while (!fixture.sinks[0]->is_complete) {
		run_for(&fixture, 10 * MILLISECOND);
		pause_ns = MAX(pause_ns,
			       fixture.lan.scheduler.now_ns - fixture.sinks[0]->output.write_ns);
		assert_in_range(pause_ns, 0, 2500 * MILLISECOND);
	}
	assert_in_range(group_fixture_run_until_done(&fixture), TIMEOUT_NS - SECOND,
			TIMEOUT_NS + SECOND);
	assert_string_equal(sim_source_get_error(&fixture.source),
			    "2 of 3 receivers confirmed; pc2: receiver timed out after 30s "
			    "(--timeout)");
	group_fixture_clear(&fixture);
}

static void stalled_receiver_continues_at_its_offset(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	start_transfer(&fixture, 2);
	struct group_sink *sink = fixture.sinks[1];
	bool is_outage = random_get_bool(random, 0.5);

	run_for(&fixture, PASS_NS * 2 / 3);
	sink->member->socket->is_disconnected = is_outage;
	sink->config.is_stalled = !is_outage;
	assert_in_range(wait_for_sink(&fixture, fixture.sinks[0]), 0, PASS_NS / 3 + 3 * SECOND);
	/* A sink may block for longer than --timeout. */
	run_for(&fixture, is_outage ? TIMEOUT_NS / 2 : 2 * TIMEOUT_NS);
	sink->member->socket->is_disconnected = sink->config.is_stalled = false;
	sim_sink_wake(&sink->output);
	group_fixture_run_until_success(&fixture);
	assert_in_range(fixture.counters.data_bytes, IMAGE_SIZE, IMAGE_SIZE * 145 / 100);
	group_fixture_clear(&fixture);
}

static void restarted_receiver_replaces_its_predecessor(struct random *random)
{
	struct group_fixture fixture;
	uint32_t count = (uint32_t)random_get_between(random, 1, 3);

	init_fixture(&fixture, random, count);
	start_transfer(&fixture, count);
	run_for(&fixture, PASS_NS / 2);
	kill_receiver(fixture.sinks[0], random_get_bool(random, 0.5));
	run_for(&fixture, random_get_between(random, MILLISECOND, 20 * SECOND));
	bool has_same_id = random_get_bool(random, 0.5);
	bool has_other_name = has_same_id && random_get_bool(random, 0.5);
	struct group_sink *successor = add_receiver(&fixture, node_names[has_other_name ? 5 : 0]);

	if (has_same_id)
		successor->member->engine.node.id = fixture.sinks[0]->member->engine.node.id;
	wait_for_sink(&fixture, successor);
	assert_in_range(group_fixture_run_until_done(&fixture), 0, SECOND);
	assert_confirmed_count(&fixture, count);
	group_fixture_clear(&fixture);
}

/* Starts a receiver for the machine of `predecessor`, with the data that it has written. */
static struct group_sink *restart_receiver(struct group_fixture *fixture,
					   const struct group_sink *predecessor)
{
	struct group_sink *sink = add_receiver(fixture, predecessor->member->engine.node.name);

	sink->output.kept_data = fixture->source.payload.data.data;
	sink->output.kept_size = MAX(predecessor->output.offset, predecessor->output.kept_size);
	sink->output.hash_interval_ns =
		random_get_shifted(fixture->lan.random, 50 * MILLISECOND, 8);
	return sink;
}

static uint64_t round_down_to_segment(uint64_t offset)
{
	return offset - offset % PREFIX_MIN_SEGMENT_SIZE;
}

static void further_pass_starts_after_the_shortest_kept_prefix(struct random *random)
{
	struct group_fixture fixture;
	struct group_sink *successors[2];

	init_fixture(&fixture, random, 3);
	fixture.source.hash_interval_ns = random_get_shifted(random, 50 * MILLISECOND, 8);
	start_transfer(&fixture, 3);
	for (size_t i = 0; i < COUNT_OF(successors); i++) {
		run_for(&fixture, PASS_NS / 3);
		kill_receiver(fixture.sinks[1 + i], true);
		run_for(&fixture, MILLISECOND);
		successors[i] = restart_receiver(&fixture, fixture.sinks[1 + i]);
	}
	/* Verification must not delay the receiver that was never interrupted. */
	assert_in_range(wait_for_sink(&fixture, fixture.sinks[0]), 0, PASS_NS / 3 + PASS_NS / 50);
	group_fixture_run_until_done(&fixture);
	assert_confirmed_count(&fixture, 3);
	for (size_t i = 0; i < COUNT_OF(successors); i++)
		assert_int_equal(successors[i]->output.start_offset,
				 round_down_to_segment(successors[i]->output.kept_size));
	uint64_t expected_bytes = 2 * IMAGE_SIZE - successors[0]->output.start_offset;

	assert_in_range(fixture.counters.data_bytes, expected_bytes, expected_bytes * 102 / 100);
	group_fixture_clear(&fixture);
}

/* A device has the size of the whole image, whatever it holds. */
static void kept_data_is_used_only_up_to_a_difference(struct random *random)
{
	struct group_fixture fixture;
	struct slice device = slice_allocate(IMAGE_SIZE);
	bool is_equal = random_get_bool(random, 0.3);
	uint64_t offset = is_equal ? IMAGE_SIZE : random_get_shifted(random, IMAGE_SIZE - 1, 6);

	init_fixture(&fixture, random, 1);
	start_transfer(&fixture, 1);
	memcpy(device.data, fixture.source.payload.data.data, IMAGE_SIZE);
	if (!is_equal)
		device.data[offset]++;
	run_for(&fixture, PASS_NS / 2);
	struct group_sink *sink = add_receiver(&fixture, "late");

	sink->output.kept_data = device.data;
	sink->output.kept_size = IMAGE_SIZE;
	group_fixture_run_until_success(&fixture);
	assert_int_equal(sink->output.start_offset, round_down_to_segment(offset));
	group_fixture_clear(&fixture);
	slice_release(&device);
}

/* Starts a sender with --resume, and receivers that have kept `kept_sizes` bytes of its source. */
static void start_resumed_transfer(struct group_fixture *fixture, const size_t *kept_sizes,
				   size_t receiver_count)
{
	fixture->source.is_resumable = true;
	start_transfer(fixture, receiver_count);
	for (size_t i = 0; i < receiver_count; i++) {
		fixture->sinks[i]->output.kept_data = fixture->source.payload.data.data;
		fixture->sinks[i]->output.kept_size = kept_sizes[i];
	}
}

static void restarted_sender_sends_the_rest_in_one_pass(struct random *random)
{
	struct group_fixture fixture;
	size_t kept_sizes[3], min_size = IMAGE_SIZE;

	for (size_t i = 0; i < COUNT_OF(kept_sizes); i++) {
		kept_sizes[i] = random_get_between(random, IMAGE_SIZE / 2, IMAGE_SIZE - 1);
		min_size = MIN(min_size, kept_sizes[i]);
	}
	init_fixture(&fixture, random, COUNT_OF(kept_sizes));
	start_resumed_transfer(&fixture, kept_sizes, COUNT_OF(kept_sizes));
	/* In all, this receiver takes longer than --timeout. */
	fixture.sinks[1]->output.hash_interval_ns = TIMEOUT_NS / 6;
	group_fixture_run_until_success(&fixture);
	assert_confirmed_count(&fixture, COUNT_OF(kept_sizes));
	uint64_t expected_bytes = IMAGE_SIZE - round_down_to_segment(min_size);

	assert_in_range(fixture.counters.data_bytes, expected_bytes, expected_bytes * 102 / 100);
	group_fixture_clear(&fixture);
}

static void resumed_pipe_waits_only_briefly_for_a_dead_receiver(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	start_resumed_transfer(&fixture, (size_t[]){ 0, IMAGE_SIZE }, 2);
	fixture.sinks[1]->output.hash_interval_ns = HOUR;
	run_for(&fixture, SECOND);
	assert_int_equal(fixture.counters.data_bytes, 0);
	kill_receiver(fixture.sinks[1], false);
	assert_in_range(wait_for_sink(&fixture, fixture.sinks[0]), 0, PASS_NS + 3 * SECOND);
	group_fixture_run_until_done(&fixture);
	assert_string_contains(sim_source_get_error(&fixture.source), "pc1");
	group_fixture_clear(&fixture);
}

static void resumed_pipe_waits_one_timeout_for_a_hung_receiver(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	fixture.lan.group_config.limits.block_out_timeout_ns = 2 * TIMEOUT_NS;
	start_resumed_transfer(&fixture, (size_t[]){ 0, IMAGE_SIZE }, 2);
	fixture.sinks[1]->output.hash_interval_ns = HOUR;
	assert_in_range(wait_for_sink(&fixture, fixture.sinks[0]), TIMEOUT_NS,
			TIMEOUT_NS + PASS_NS + SECOND);
	group_fixture_run_until_done(&fixture);
	assert_string_contains(sim_source_get_error(&fixture.source), "pc1: sink blocked");
	group_fixture_clear(&fixture);
}

static void kept_data_does_not_count_as_blocked_before_the_start(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	fixture.lan.group_config.limits.block_out_timeout_ns = TIMEOUT_NS / 6;
	start_resumed_transfer(&fixture, (size_t[]){ IMAGE_SIZE / 2 }, 1);
	run_for(&fixture, TIMEOUT_NS / 2);
	add_receiver(&fixture, node_names[1]);
	group_fixture_run_until_done(&fixture);
	assert_confirmed_count(&fixture, 2);
	group_fixture_clear(&fixture);
}

static void interrupt_ends_the_verification_of_a_resumed_pipe(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	/* A small source has ended by the time of the interrupt. */
	fixture.source.size =
		random_get_bool(random, 0.5) ? IMAGE_SIZE : PREFIX_MIN_SEGMENT_SIZE + 1;
	start_resumed_transfer(&fixture, (size_t[]){ 0, fixture.source.size }, 2);
	fixture.sinks[1]->output.hash_interval_ns = HOUR;
	run_for(&fixture, SECOND);
	send_tracker_interrupt_all(&fixture.sender->engine.transfers, "interrupted");
	assert_in_range(group_fixture_run_until_done(&fixture), 0, 2 * SECOND);
	assert_false(sim_source_has_succeeded(&fixture.source));
	group_fixture_clear(&fixture);
}

static void receiver_that_hangs_in_verification_is_evicted(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 1);
	fixture.lan.group_config.limits.block_out_timeout_ns = 10 * SECOND;
	start_transfer(&fixture, 1);
	run_for(&fixture, SECOND);
	struct sim_sink *output = &add_receiver(&fixture, "late")->output;

	output->kept_data = fixture.source.payload.data.data;
	output->kept_size = IMAGE_SIZE;
	output->hash_interval_ns = HOUR;
	assert_in_range(group_fixture_run_until_done(&fixture), 10 * SECOND, 11 * SECOND);
	assert_string_contains(sim_source_get_error(&fixture.source), "late: sink blocked for 10s");
	group_fixture_clear(&fixture);
}

static void interrupted_sender_awaits_no_further_pass(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	fixture.source.size = 2 * MIB;
	start_transfer(&fixture, 2);
	fixture.sinks[1]->config.is_stalled = true;
	wait_for_sink(&fixture, fixture.sinks[0]);
	send_tracker_interrupt_all(&fixture.sender->engine.transfers, "interrupted");
	fixture.sinks[1]->config.is_stalled = false;
	assert_in_range(group_fixture_run_until_done(&fixture), 0, SECOND);
	assert_string_contains(sim_source_get_error(&fixture.source), "1 of 2 receivers confirmed");
	group_fixture_clear(&fixture);
}

static void machine_that_confirms_twice_counts_once(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 3);
	start_transfer(&fixture, 2);
	wait_for_sink(&fixture, fixture.sinks[0]);
	run_for(&fixture, SECOND);
	wait_for_sink(&fixture, add_receiver(&fixture, node_names[0]));
	group_fixture_run_until_done(&fixture);
	assert_string_contains(sim_source_get_error(&fixture.source), "2 of 3 expected receivers");
	group_fixture_clear(&fixture);
}

static void machines_with_one_name_are_counted_by_address(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 3);
	add_receiver(&fixture, "clone");
	add_receiver(&fixture, "clone");
	group_fixture_start_sender(&fixture);
	wait_for_sink(&fixture, fixture.sinks[0]);
	run_for(&fixture, SECOND);
	add_receiver(&fixture, "clone");
	group_fixture_run_until_success(&fixture);
	assert_confirmed_count(&fixture, 3);
	group_fixture_clear(&fixture);
}

static void changed_source_fails_further_pass(struct random *random)
{
	struct group_fixture fixture;

	init_fixture(&fixture, random, 2);
	start_transfer(&fixture, 2);
	run_for(&fixture, PASS_NS / 2);
	fixture.sinks[1]->member->socket->is_disconnected = true;
	wait_for_sink(&fixture, fixture.sinks[0]);
	struct group_sink *late_sink = add_receiver(&fixture, "late");

	/* The sinks compare with this payload too, so they would accept the change. */
	fixture.source.payload.data
		.data[random_get_between(random, IMAGE_SIZE / 2, IMAGE_SIZE - 1)]++;
	fixture.sinks[1]->member->socket->is_disconnected = false;
	group_fixture_run_until_done(&fixture);
	assert_string_contains(sim_source_get_error(&fixture.source), "the source changed");
	assert_string_contains(fixture.sinks[1]->error, "the source changed");
	assert_false(late_sink->is_complete);
	group_fixture_clear(&fixture);
}

static void inject_fault(struct group_fixture *fixture, struct group_sink **machine)
{
	struct random *random = fixture->lan.random;
	struct group_sink *sink = *machine;
	uint64_t duration_ns = random_get_between(random, MILLISECOND, 6 * SECOND);
	uint64_t choice = random_get_between(random, 0, 2);

	/* Once N have confirmed, the sender would not wait for a second restart of one of them. */
	if (choice == 0 && !sink->is_complete) {
		kill_receiver(sink, random_get_bool(random, 0.5));
		/* Its datagrams that are still in flight must arrive first. */
		run_for(fixture, 50 * MILLISECOND + duration_ns);
		if (!fixture->source.is_done)
			*machine = restart_receiver(fixture, sink);
		return;
	}
	sink->member->socket->is_disconnected = choice == 1;
	sink->config.is_stalled = choice == 2;
	run_for(fixture, duration_ns);
	sink->member->socket->is_disconnected = sink->config.is_stalled = false;
	if (sink->output.state == SIM_SINK_ACTIVE)
		sim_sink_wake(&sink->output);
}

static void every_machine_completes_despite_random_faults(struct random *random)
{
	static const struct key key = { { 7 } };
	struct group_sink *machines[COUNT_OF(node_names)];
	uint32_t count = (uint32_t)random_get_between(random, 1, COUNT_OF(node_names));
	struct group_fixture fixture;

	init_fixture(&fixture, random, count);
	fixture.source.size = random_get_between(random, 0, 1500 * KIB);
	fixture.source.info.compression_level = random_get_bool(random, 0.3);
	fixture.source.is_resumable = random_get_bool(random, 0.3);
	fixture.lan.max_rate = 256 * KIB;
	fixture.lan.group_config.limits.window_bytes = random_get_between(random, 32, 512) * KIB;
	fixture.lan.group_config.key = random_get_bool(random, 0.3) ? &key : nullptr;
	fixture.lan.group_config.first_block =
		UINT32_MAX - (uint32_t)random_get_between(random, 0, 30);
	fixture.lan.path.loss_probability = random_get_bool(random, 0.5) ? 0.1 : 0;
	fixture.lan.path.reorder_probability = fixture.lan.path.duplicate_probability =
		random_get_bool(random, 0.5) ? 0.1 : 0;
	start_transfer(&fixture, count);
	for (size_t i = 0; i < count; i++) {
		machines[i] = fixture.sinks[i];
		machines[i]->config.is_command = random_get_bool(random, 0.3);
		machines[i]->config.max_commit_delay_ns = random_get_between(random, 0, 4 * SECOND);
	}
	for (uint64_t i = random_get_between(random, 1, 8); i > 0; i--) {
		run_for(&fixture, random_get_between(random, 0, 2 * SECOND));
		if (!fixture.source.is_done)
			inject_fault(&fixture, &machines[random_get_between(random, 0, count - 1)]);
	}
	group_fixture_run_until_done(&fixture);
	assert_confirmed_count(&fixture, count);
	for (size_t i = 0; i < count; i++) {
		bool is_complete = false;

		for (size_t j = 0; j < fixture.sink_count; j++)
			is_complete |= fixture.sinks[j]->is_complete &&
				       fixture.sinks[j]->member->engine.node.name == node_names[i];
		assert_true(is_complete);
		assert_int_equal(machines[i]->member->engine.memory.used_bytes, 0);
	}
	group_fixture_clear(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(late_receiver_does_not_slow_others, 1),
		SEEDED_TEST(late_receiver_waits_longer_than_its_timeout, 1),
		SEEDED_TEST(missing_receiver_is_awaited_until_timeout, 1),
		SEEDED_TEST(dead_receiver_pauses_others_briefly, 3),
		SEEDED_TEST(stalled_receiver_continues_at_its_offset, 4),
		SEEDED_TEST(restarted_receiver_replaces_its_predecessor, 8),
		SEEDED_TEST(further_pass_starts_after_the_shortest_kept_prefix, 2),
		SEEDED_TEST(kept_data_is_used_only_up_to_a_difference, 5),
		SEEDED_TEST(restarted_sender_sends_the_rest_in_one_pass, 3),
		SEEDED_TEST(resumed_pipe_waits_only_briefly_for_a_dead_receiver, 1),
		SEEDED_TEST(resumed_pipe_waits_one_timeout_for_a_hung_receiver, 1),
		SEEDED_TEST(kept_data_does_not_count_as_blocked_before_the_start, 1),
		SEEDED_TEST(interrupt_ends_the_verification_of_a_resumed_pipe, 4),
		SEEDED_TEST(receiver_that_hangs_in_verification_is_evicted, 1),
		SEEDED_TEST(interrupted_sender_awaits_no_further_pass, 1),
		SEEDED_TEST(machine_that_confirms_twice_counts_once, 1),
		SEEDED_TEST(machines_with_one_name_are_counted_by_address, 1),
		SEEDED_TEST(changed_source_fails_further_pass, 3),
		SEEDED_TEST(every_machine_completes_despite_random_faults, 60),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
