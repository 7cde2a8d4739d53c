/* vpipe-fanout's data path: who feeds whom, and what each kind of failure costs the other hosts. */
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "fanout/stall_timer.h"
#include "support/fanout_fixture.h"
#include "support/test.h"

constexpr size_t HOST_COUNT = 8;
constexpr size_t MIDDLE = 3;
constexpr uint64_t INPUT_SIZE = 4 * MIB;

/* The operator's uplink is as fast as one path. */
static void init_fleet(struct fanout_fixture *fixture, struct random *random)
{
	fanout_fixture_init(fixture, random, HOST_COUNT, INPUT_SIZE);
	fixture->operator_rate = fixture->path_rate;
}

static void set_fault(struct fanout_fixture *fixture, size_t index, enum fanout_fault fault)
{
	fixture->hosts[index].fault = fault;
	fixture->hosts[index].fault_offset = fixture->input_size / 4;
}

/* The limits are multiples of the input's size, and of the time in which one path carries it. */
static void run_and_check_limits(struct fanout_fixture *fixture, double max_copies,
				 double max_duration)
{
	fanout_fixture_run(fixture);
	fanout_fixture_check_results(fixture);
	double size = (double)fixture->input_size;
	double copies = (double)fixture->operator_bytes / size;
	double duration = (double)fanout_fixture_get_healthy_finish_ns(fixture) / SECOND /
			  (size / (double)fixture->path_rate);

	if (copies > max_copies || duration > max_duration)
		fail_msg("%.2f copies left the operator, in %.2f times the time of one", copies,
			 duration);
	fanout_fixture_clear(fixture);
}

static void run_with_fault(struct random *random, size_t index, enum fanout_fault fault,
			   double max_copies, double max_duration)
{
	struct fanout_fixture fixture;

	init_fleet(&fixture, random);
	set_fault(&fixture, index, fault);
	run_and_check_limits(&fixture, max_copies, max_duration);
}

static void input_leaves_the_operator_once(struct random *random)
{
	run_with_fault(random, MIDDLE, FAULT_NONE, 1.05, 1.1);
}

static void orders_do_not_throttle_a_distant_feed(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, 1, 16 * MIB);
	fixture.path_rate = 10 * MIB;
	fixture.path_delay_ns = 20 * MILLISECOND;
	fixture.window_bytes = 4 * MIB;
	run_and_check_limits(&fixture, 1.05, 1.3);
}

static void stall_timer_excludes_a_stop_of_the_operator(void **)
{
	const struct limits limits = { .timeout_ns = 30 * SECOND };
	struct scheduler scheduler;
	struct stall_timer timer = {};
	struct task task;
	struct error *error;

	scheduler_init(&scheduler, SECOND);
	task_init(&task, &scheduler, nullptr);
	assert_null(stall_timer_poll(&timer, &task, &limits, true, 0));
	scheduler.now_ns = 100 * SECOND;
	while (!(error = stall_timer_poll(&timer, &task, &limits, true, 0)))
		scheduler.now_ns += SECOND;
	assert_int_equal(scheduler.now_ns, 130 * SECOND);
	task_cancel(&task);
	free(error);
}

static void hung_login_delays_nobody(struct random *random)
{
	run_with_fault(random, MIDDLE, FAULT_LOGIN_HANGS, 1.05, 1.1);
}

static void failed_command_still_forwards(struct random *random)
{
	run_with_fault(random, MIDDLE, FAULT_COMMAND_FAILS, 1.05, 1.1);
}

static void crashed_host_is_bypassed(struct random *random)
{
	run_with_fault(random, 0, FAULT_CRASH, 1.1, 1.2);
	run_with_fault(random, MIDDLE, FAULT_CRASH, 1.1, 1.2);
}

static void silent_host_is_bypassed_before_its_timeout(struct random *random)
{
	run_with_fault(random, 0, FAULT_BLACKHOLE, 1.1, 1.4);
	run_with_fault(random, MIDDLE, FAULT_BLACKHOLE, 1.1, 1.4);
}

static void isolated_agent_with_all_input_exits_when_ssh_ends(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, 1, 64 * KIB);
	fixture.hosts[0].command_rate = 16 * KIB;
	fixture.hosts[0].fault = FAULT_BLACKHOLE;
	fixture.hosts[0].fault_offset = fixture.input_size - 1;
	fanout_fixture_run(&fixture);
	fanout_fixture_check_results(&fixture);
	assert_true(fixture.hosts[0].has_seen_eof);
	fanout_fixture_clear(&fixture);
}

static void stalled_command_leaves_the_chain(struct random *random)
{
	run_with_fault(random, 0, FAULT_COMMAND_STALLS, 1.1, 1.4);
	run_with_fault(random, MIDDLE, FAULT_COMMAND_STALLS, 1.1, 1.4);
}

static void slow_host_does_not_limit_the_others(struct random *random)
{
	run_with_fault(random, 0, FAULT_SLOW_COMMAND, 2.1, 1.6);
	run_with_fault(random, MIDDLE, FAULT_SLOW_COMMAND, 2.1, 1.6);
	run_with_fault(random, MIDDLE, FAULT_SLOW_DOWNLINK, 2.1, 1.6);
	run_with_fault(random, MIDDLE, FAULT_SLOW_UPLINK, 2.1, 1.6);
}

static void slow_head_is_found_by_a_probe(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, HOST_COUNT, INPUT_SIZE);
	set_fault(&fixture, 0, FAULT_SLOW_DOWNLINK);
	for (size_t i = 1; i < HOST_COUNT; i++)
		fixture.hosts[i].login_delay_ns += 100 * MILLISECOND;
	run_and_check_limits(&fixture, 2.1, 1.4);
}

static void slow_operator_costs_one_probe(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, HOST_COUNT, INPUT_SIZE);
	fixture.path_rate /= 10;
	run_and_check_limits(&fixture, 1.2, 1.2);
}

static void fast_operator_does_not_split_the_chain(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, 4 * HOST_COUNT, MIB);
	for (size_t i = 0; i < fixture.host_count; i++)
		set_fault(&fixture, i, FAULT_SLOW_UPLINK);
	run_and_check_limits(&fixture, 2, 0);
}

static void uniformly_slow_commands_keep_one_chain(struct random *random)
{
	struct fanout_fixture fixture;

	init_fleet(&fixture, random);
	for (size_t i = 0; i < HOST_COUNT; i++)
		fixture.hosts[i].command_rate = fixture.path_rate / 5;
	run_and_check_limits(&fixture, 1.2, 5.2);
}

static void host_that_accepts_no_connection_heads_the_chain(struct random *random)
{
	run_with_fault(random, MIDDLE, FAULT_PORT_REFUSED, 1.2, 1.2);
	run_with_fault(random, MIDDLE, FAULT_PORT_DROPPED, 1.3, 1.4);
}

static void blocked_ports_are_detected_in_parallel(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, 50, 256 * KIB);
	for (size_t i = 0; i < fixture.host_count; i++)
		set_fault(&fixture, i, FAULT_ONLY_SSH);
	fanout_fixture_run(&fixture);
	fanout_fixture_check_results(&fixture);
	for (size_t i = 0; i < fixture.host_count; i++)
		assert_true(fixture.hosts[i].finish_ns < 4 * SECOND);
	fanout_fixture_clear(&fixture);
}

static void late_hosts_catch_up_and_join_the_chain(struct random *random)
{
	struct fanout_fixture fixture;

	init_fleet(&fixture, random);
	fixture.hosts[MIDDLE].login_delay_ns = 1500 * MILLISECOND;
	fixture.hosts[MIDDLE + 1].login_delay_ns = 1600 * MILLISECOND;
	run_and_check_limits(&fixture, 1.3, 1.3);
}

static void short_input_needs_no_link_between_hosts(struct random *random)
{
	for (uint64_t size = 0; size <= 16 * KIB; size += 16 * KIB) {
		struct fanout_fixture fixture;

		fanout_fixture_init(&fixture, random, HOST_COUNT, size);
		fanout_fixture_run(&fixture);
		fanout_fixture_check_results(&fixture);
		assert_int_equal(fixture.feed_connection_count, 0);
		fanout_fixture_clear(&fixture);
	}
}

static void input_error_fails_every_host_before_eof(struct random *random)
{
	struct fanout_fixture fixture;

	init_fleet(&fixture, random);
	fixture.input_error_offset = INPUT_SIZE / 8;
	fixture.hosts[0].fault = FAULT_NO_AGENT;
	fixture.hosts[1].login_delay_ns = 20 * SECOND;
	fanout_fixture_run(&fixture);
	for (size_t i = 0; i < HOST_COUNT; i++) {
		assert_string_equal(fixture.hosts[i].error, "cannot read stdin");
		assert_false(fixture.hosts[i].has_seen_eof);
	}
	fanout_fixture_clear(&fixture);
}

static void altered_input_fails_the_host_before_eof(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, 3, MIB);
	fixture.is_archive_corrupt = true;
	fixture.hosts[1].login_delay_ns = fixture.hosts[2].login_delay_ns = 20 * SECOND;
	fixture.hosts[2].fault = FAULT_NO_AGENT;
	fanout_fixture_run(&fixture);
	assert_null(fixture.hosts[0].error);
	for (size_t i = 1; i < 3; i++) {
		assert_non_null(fixture.hosts[i].error);
		assert_string_equal(fixture.hosts[i].error, ALTERED_INPUT_REASON);
		assert_false(fixture.hosts[i].has_seen_eof);
	}
	fanout_fixture_clear(&fixture);
}

static void memory_does_not_grow_with_the_input(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, 4, 16 * MIB);
	fixture.archive_bytes = MIB;
	fixture.hosts[1].login_delay_ns = 20 * SECOND;
	set_fault(&fixture, 2, FAULT_COMMAND_STALLS);
	fanout_fixture_run(&fixture);
	fanout_fixture_check_results(&fixture);
	assert_true(fixture.peak_heap_bytes < 8 * MIB);
	fanout_fixture_clear(&fixture);
}

static void inject_random_faults(struct fanout_fixture *fixture, double probability)
{
	struct random *random = fixture->random;

	for (size_t i = 0; i < fixture->host_count; i++) {
		struct fleet_host *host = &fixture->hosts[i];

		if (!random_get_bool(random, probability))
			continue;
		host->fault = (enum fanout_fault)random_get_below(random, FAULT_COUNT);
		host->fault_offset = random_get_below(random, fixture->input_size);
		host->login_delay_ns += random_get_shifted(random, 10 * SECOND, 12);
	}
}

static void random_failures_give_each_host_its_result(struct random *random)
{
	size_t host_count = random_get_size(random, 24);
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, host_count, 2 * MIB >> random_get_below(random, 5));
	inject_random_faults(&fixture, (double)random_get_between(random, 1, 10) / 10);
	fixture.path_rate = fixture.path_rate * random_get_between(random, 1, 16) / 4;
	fixture.operator_rate = random_get_below(random, 3) * fixture.path_rate;
	fixture.compression_level = random_get_bool(random, 0.1);
	if (random_get_bool(random, 0.3))
		fixture.archive_bytes = random_get_below(random, MIB);
	fanout_fixture_run(&fixture);
	fanout_fixture_check_results(&fixture);
	fanout_fixture_clear(&fixture);
}

/* The queues of a host's simulated connections, ssh and its feed, are on the heap too. */
static uint64_t get_max_host_heap_bytes(const struct fanout_fixture *fixture)
{
	return agent_get_buffer_capacity(fixture->window_bytes) + 2 * fixture->window_bytes;
}

static void thousand_hosts_with_random_failures(struct random *random)
{
	struct fanout_fixture fixture;

	fanout_fixture_init(&fixture, random, 1000, 512 * KIB);
	inject_random_faults(&fixture, 0.1);
	fanout_fixture_run(&fixture);
	fanout_fixture_check_results(&fixture);
	assert_in_range(fixture.peak_heap_bytes / fixture.host_count, 0,
			get_max_host_heap_bytes(&fixture));
	assert_true(fixture.operator_bytes < fixture.host_count / 10 * fixture.input_size);
	fanout_fixture_clear(&fixture);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(input_leaves_the_operator_once, 1),
		SEEDED_TEST(orders_do_not_throttle_a_distant_feed, 1),
		cmocka_unit_test(stall_timer_excludes_a_stop_of_the_operator),
		SEEDED_TEST(hung_login_delays_nobody, 1),
		SEEDED_TEST(failed_command_still_forwards, 1),
		SEEDED_TEST(crashed_host_is_bypassed, 1),
		SEEDED_TEST(silent_host_is_bypassed_before_its_timeout, 1),
		SEEDED_TEST(isolated_agent_with_all_input_exits_when_ssh_ends, 1),
		SEEDED_TEST(stalled_command_leaves_the_chain, 1),
		SEEDED_TEST(slow_host_does_not_limit_the_others, 1),
		SEEDED_TEST(slow_head_is_found_by_a_probe, 1),
		SEEDED_TEST(slow_operator_costs_one_probe, 1),
		SEEDED_TEST(fast_operator_does_not_split_the_chain, 1),
		SEEDED_TEST(uniformly_slow_commands_keep_one_chain, 1),
		SEEDED_TEST(host_that_accepts_no_connection_heads_the_chain, 1),
		SEEDED_TEST(blocked_ports_are_detected_in_parallel, 1),
		SEEDED_TEST(late_hosts_catch_up_and_join_the_chain, 1),
		SEEDED_TEST(short_input_needs_no_link_between_hosts, 1),
		SEEDED_TEST(input_error_fails_every_host_before_eof, 1),
		SEEDED_TEST(altered_input_fails_the_host_before_eof, 1),
		SEEDED_TEST(memory_does_not_grow_with_the_input, 1),
		SEEDED_TEST(random_failures_give_each_host_its_result, 30),
		SEEDED_TEST(thousand_hosts_with_random_failures, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
