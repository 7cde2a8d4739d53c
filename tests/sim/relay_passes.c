/* Further passes in groups behind relays. support/sim_transfer.c checks data and results. */
#include <string.h>

#include "base/memory.h"
#include "support/sim_transfer.h"
#include "support/test.h"

constexpr size_t IMAGE_SIZE = 3 * MIB;
constexpr uint64_t RATE = 512 * KIB; /* of each link */
constexpr uint64_t PASS_NS = 6500 * MILLISECOND;
constexpr uint64_t TIMEOUT_NS = 10 * SECOND;
constexpr unsigned SEGMENT_COUNT = 2;

/* The sender dials `hub`, and so does the relay of each segment. */
struct site_fixture {
	struct sim_transfer_set transfers;
	struct sim_network *network;
	struct host *hub, *segment_relays[SEGMENT_COUNT];
	struct sim_transfer *transfer;
	struct sim_transfer_config config;
	uint64_t resume_timeout_ns; /* of the sender */
};

static struct host *add_segment_relay(struct site_fixture *fixture, unsigned segment)
{
	struct host *relay = sim_network_add_host(fixture->network, ROLE_RELAY);

	host_join_group(relay, segment);
	host_dial_peer(relay, fixture->hub);
	return relay;
}

static void init_fixture(struct site_fixture *fixture, struct random *random)
{
	struct sim_network *network = fixture->network = &fixture->transfers.network;

	fixture->config = (struct sim_transfer_config){ "image", IMAGE_SIZE, .is_rewindable = true,
							.is_last = true };
	fixture->resume_timeout_ns = 0;
	sim_transfer_set_init(&fixture->transfers, random);
	network->limits.timeout_ns = network->block_timeout_ns = TIMEOUT_NS;
	network->limits.window_bytes = 128 * KIB;
	network->cache_size = 256 * KIB;
	network->connection_rate = RATE;
	network->latency_ns = random_get_between(random, 1, 20) * MILLISECOND;
	fixture->hub = sim_network_add_host(network, ROLE_RELAY);
	for (unsigned segment = 0; segment < SEGMENT_COUNT; segment++)
		fixture->segment_relays[segment] = add_segment_relay(fixture, segment);
}

static struct host *add_receiver(struct site_fixture *fixture, unsigned segment)
{
	return sim_network_add_group_subscriber(fixture->network, segment, "image");
}

static struct host *create_named_subscriber(struct site_fixture *fixture, const char *name)
{
	struct host *host = sim_network_add_host(fixture->network, ROLE_RECEIVER);

	host_set_name(host, name);
	host->subscription = "image";
	return host;
}

static struct host *add_named_receiver(struct site_fixture *fixture, unsigned segment,
				       const char *name)
{
	struct host *host = create_named_subscriber(fixture, name);

	host_join_group(host, segment);
	return host;
}

static struct host *restart_receiver(struct site_fixture *fixture, struct host *host,
				     unsigned segment)
{
	host_kill(host, DISCONNECT_BLACKHOLE);
	sim_network_run_for(fixture->network, SECOND / 2);
	return add_named_receiver(fixture, segment, host->engine.node.name);
}

static struct sim_transfer *start_image(struct site_fixture *fixture, uint32_t expected_count)
{
	sim_network_run_for(fixture->network, SECOND);
	struct host *sender = sim_network_add_host(fixture->network, ROLE_SENDER);

	sender->resume_timeout_ns = fixture->resume_timeout_ns;
	host_dial_peer(sender, fixture->hub);
	fixture->config.expected_count = expected_count;
	return fixture->transfer = sim_transfer_start(sender, fixture->config);
}

static bool has_image(struct site_fixture *fixture, const struct host *host)
{
	return sim_transfer_get_outcome(fixture->transfer, host)->completion_count > 0;
}

/* Returns the time that it took. */
static uint64_t wait_for_image(struct site_fixture *fixture, const struct host *host)
{
	uint64_t duration_ns = 0;

	for (; !has_image(fixture, host); duration_ns += SECOND / 10) {
		assert_in_range(duration_ns, 0, 2 * MINUTE);
		sim_network_run_for(fixture->network, SECOND / 10);
	}
	return duration_ns;
}

static void assert_success(struct site_fixture *fixture, uint32_t confirmed_count)
{
	sim_transfer_set_wait_all(&fixture->transfers, 5 * MINUTE);
	assert_string_equal(sim_source_get_error(&fixture->transfer->source), "");
	assert_int_equal(fixture->transfer->confirmed_count, confirmed_count);
}

static void assert_failure(struct site_fixture *fixture, const char *reason)
{
	sim_transfer_set_wait_all(&fixture->transfers, 5 * MINUTE);
	assert_string_contains(sim_source_get_error(&fixture->transfer->source), reason);
}

static void clear_fixture(struct site_fixture *fixture)
{
	sim_transfer_set_check_and_clear(&fixture->transfers);
}

static void late_receiver_slows_nobody_and_an_empty_segment_costs_nothing(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *on_time = add_receiver(&fixture, 0);
	struct host *linked = sim_network_add_subscriber(fixture.hub, "image");

	start_image(&fixture, 2);
	sim_network_run_for(fixture.network, PASS_NS / 2);
	add_receiver(&fixture, 0);
	assert_in_range(wait_for_image(&fixture, on_time), 0, PASS_NS / 2 + SECOND / 2);
	assert_success(&fixture, 3);
	assert_in_range(host_get_traffic_bytes(linked), IMAGE_SIZE, IMAGE_SIZE * 11 / 10);
	assert_in_range(host_get_traffic_bytes(fixture.segment_relays[1]), 0, 16 * KIB);
	clear_fixture(&fixture);
}

static void segment_that_is_empty_at_the_start_is_served_later(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *on_time = add_receiver(&fixture, 0);

	start_image(&fixture, 2);
	wait_for_image(&fixture, on_time);
	sim_network_run_for(fixture.network, TIMEOUT_NS / 2);
	wait_for_image(&fixture, add_receiver(&fixture, 1));
	sim_network_run_for(fixture.network, SECOND);
	assert_true(fixture.transfer->is_done);
	assert_success(&fixture, 2);
	clear_fixture(&fixture);
}

static void stalled_segment_blocks_no_other_and_continues_where_it_stopped(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *running = add_receiver(&fixture, 0), *stalled = add_receiver(&fixture, 1);

	start_image(&fixture, 2);
	sim_network_run_for(fixture.network, PASS_NS / 2);
	stalled->sink_config.is_stalled = true;
	assert_in_range(wait_for_image(&fixture, running), 0, PASS_NS / 2 + 3 * SECOND);
	sim_network_run_for(fixture.network, 3 * TIMEOUT_NS);
	stalled->sink_config.is_stalled = false;
	assert_success(&fixture, 2);
	assert_in_range(host_get_traffic_bytes(fixture.segment_relays[1]), IMAGE_SIZE,
			IMAGE_SIZE + MIB);
	clear_fixture(&fixture);
}

static void dead_receiver_pauses_the_others_briefly_and_is_replaced(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *running = add_receiver(&fixture, 0), *dead = add_receiver(&fixture, 1);

	start_image(&fixture, 2);
	sim_network_run_for(fixture.network, PASS_NS / 2);
	host_kill(dead, DISCONNECT_BLACKHOLE);
	assert_in_range(wait_for_image(&fixture, running), 0, PASS_NS / 2 + 3 * SECOND);
	restart_receiver(&fixture, dead, 1);
	assert_success(&fixture, 2);
	clear_fixture(&fixture);
}

static void machine_that_confirms_twice_counts_once(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *receiver = add_receiver(&fixture, 0);

	start_image(&fixture, 2);
	wait_for_image(&fixture, receiver);
	sim_network_run_for(fixture.network, SECOND);
	wait_for_image(&fixture, restart_receiver(&fixture, receiver, 0));
	assert_failure(&fixture, "1 of 2 expected receivers confirmed");
	clear_fixture(&fixture);
}

static void machine_that_confirms_in_two_segments_counts_once(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *receiver = add_receiver(&fixture, 0);

	start_image(&fixture, 2);
	wait_for_image(&fixture, receiver);
	sim_network_run_for(fixture.network, SECOND);
	wait_for_image(&fixture, restart_receiver(&fixture, receiver, 1));
	assert_failure(&fixture, "1 of 2 expected receivers confirmed");
	clear_fixture(&fixture);
}

static void machine_that_confirms_on_a_link_and_in_a_segment_counts_once(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *linked = sim_network_add_subscriber(fixture.hub, "image");

	start_image(&fixture, 2);
	wait_for_image(&fixture, linked);
	sim_network_run_for(fixture.network, SECOND);
	wait_for_image(&fixture, restart_receiver(&fixture, linked, 0));
	assert_failure(&fixture, "1 of 2 expected receivers confirmed");
	clear_fixture(&fixture);
}

/* As do several processes on one machine, and machines that have booted one image. */
static void subscribers_that_use_one_name_at_the_same_time_each_count(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *first = add_named_receiver(&fixture, 0, "clone");

	add_named_receiver(&fixture, 1, "clone");
	host_dial_peer(create_named_subscriber(&fixture, "clone"), fixture.hub);
	start_image(&fixture, 3);
	wait_for_image(&fixture, first);
	assert_success(&fixture, 3);
	clear_fixture(&fixture);
}

static void late_segment_of_machines_with_one_name_counts_each(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *first = add_named_receiver(&fixture, 0, "clone");

	start_image(&fixture, 3);
	wait_for_image(&fixture, first);
	add_named_receiver(&fixture, 1, "clone");
	add_named_receiver(&fixture, 1, "clone");
	assert_success(&fixture, 3);
	clear_fixture(&fixture);
}

static void
segment_with_two_relays_admits_late_receivers_and_counts_each_once(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	add_segment_relay(&fixture, 0);
	struct host *receiver = add_receiver(&fixture, 0);

	start_image(&fixture, 2);
	wait_for_image(&fixture, receiver);
	sim_network_run_for(fixture.network, SECOND);
	wait_for_image(&fixture, restart_receiver(&fixture, receiver, 0));
	sim_network_run_for(fixture.network, SECOND);
	assert_false(fixture.transfer->is_done);
	wait_for_image(&fixture, add_receiver(&fixture, 0));
	sim_transfer_set_wait_all(&fixture.transfers, MINUTE);
	assert_true(fixture.transfer->has_succeeded);
	clear_fixture(&fixture);
}

static void status_counts_a_restarted_machine_once(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *running = add_receiver(&fixture, 0), *dead = add_receiver(&fixture, 1);
	const struct send_tracker *tracker = start_image(&fixture, 2)->source.tracker;

	sim_network_run_for(fixture.network, PASS_NS / 2);
	assert_int_equal(transfer_count_present(&tracker->transfer), 2);
	host_kill(dead, DISCONNECT_BLACKHOLE);
	wait_for_image(&fixture, running);
	sim_network_run_for(fixture.network, 3 * SECOND / 2);
	assert_int_equal(transfer_count_present(&tracker->transfer), 1);
	assert_int_equal(tracker->transfer.wait_reason, WAIT_REASON_RECEIVERS);
	assert_true(tracker->config.batch->has_logged_wait);
	restart_receiver(&fixture, dead, 1);
	restart_receiver(&fixture, running, 0);
	for (unsigned step = 0; !fixture.transfer->is_done; step++) {
		assert_in_range(step, 0, 60'000);
		assert_in_range(transfer_count_present(&tracker->transfer), 1, 2);
		sim_network_run_for(fixture.network, MILLISECOND);
	}
	assert_success(&fixture, 2);
	clear_fixture(&fixture);
}

static void source_that_changes_between_passes_fails(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *running = add_receiver(&fixture, 0), *stalled = add_receiver(&fixture, 1);

	start_image(&fixture, 2);
	sim_network_run_for(fixture.network, PASS_NS / 4);
	stalled->sink_config.is_stalled = true;
	wait_for_image(&fixture, running);
	fixture.transfer->source.payload.data.data[IMAGE_SIZE - 1] ^= 1;
	stalled->sink_config.is_stalled = false;
	assert_failure(&fixture, "the source changed between two passes");
	assert_false(has_image(&fixture, stalled));
	clear_fixture(&fixture);
}

static void pipe_of_another_sender_keeps_no_pipe_open(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	struct host *stalled = sim_network_add_group_subscriber(fixture.network, 0, "other");

	stalled->sink_config.is_stalled = true;
	sim_transfer_start_via_relay(
		fixture.hub, (struct sim_transfer_config){ "other", MIB, .is_rewindable = true,
							   .expected_count = 1, .is_last = true });
	struct host *receiver = add_receiver(&fixture, 0);

	start_image(&fixture, 1);
	wait_for_image(&fixture, receiver);
	sim_network_run_for(fixture.network, SECOND);
	assert_true(fixture.transfer->has_succeeded);
	stalled->sink_config.is_stalled = false;
	assert_success(&fixture, 1);
	clear_fixture(&fixture);
}

/* The sender has --resume, and each segment has one receiver with `kept_size` bytes. */
static void prepare_resumed_image(struct site_fixture *fixture, uint64_t kept_size)
{
	fixture->resume_timeout_ns = TIMEOUT_NS;
	fixture->config.has_kept_size = true;
	fixture->config.kept_size = kept_size;
	for (unsigned i = 0; i < SEGMENT_COUNT; i++)
		add_receiver(fixture, i);
}

static void restarted_sender_omits_what_all_segments_have_kept(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	prepare_resumed_image(&fixture, IMAGE_SIZE * 3 / 4);
	start_image(&fixture, SEGMENT_COUNT);
	assert_success(&fixture, SEGMENT_COUNT);
	/* Each segment may need its own pass, after the first second has carried the start. */
	assert_in_range(host_get_traffic_bytes(fixture.transfer->sender), IMAGE_SIZE / 4,
			SEGMENT_COUNT * IMAGE_SIZE / 4 + RATE * 3 / 2);
	clear_fixture(&fixture);
}

static void kept_data_of_a_segment_is_omitted_beside_a_link(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	prepare_resumed_image(&fixture, IMAGE_SIZE * 3 / 4);
	sim_network_add_subscriber(fixture.hub, "image");
	start_image(&fixture, SEGMENT_COUNT + 1);
	assert_success(&fixture, SEGMENT_COUNT + 1);
	for (unsigned i = 0; i < SEGMENT_COUNT; i++)
		assert_in_range(host_get_traffic_bytes(fixture.segment_relays[i]), IMAGE_SIZE / 4,
				IMAGE_SIZE / 2);
	clear_fixture(&fixture);
}

static void resumable_pipe_without_kept_data_takes_one_pass(struct random *random)
{
	struct site_fixture fixture;

	init_fixture(&fixture, random);
	prepare_resumed_image(&fixture, 0);
	sim_network_add_subscriber(fixture.hub, "image");
	start_image(&fixture, SEGMENT_COUNT + 1);
	assert_success(&fixture, SEGMENT_COUNT + 1);
	assert_in_range(host_get_traffic_bytes(fixture.transfer->sender), IMAGE_SIZE,
			IMAGE_SIZE * 11 / 10);
	clear_fixture(&fixture);
}

/* Each subscriber has kept a random part of a source that may be small or empty. */
static void resumed_pipe_of_any_size_completes(struct random *random)
{
	struct site_fixture fixture;
	uint32_t count = 0;

	init_fixture(&fixture, random);
	fixture.resume_timeout_ns = TIMEOUT_NS;
	fixture.config.unit_count = random_get_bool(random, 0.5)
					    ? random_get_below(random, IMAGE_SIZE)
					    : random_get_below(random, 3);
	for (unsigned i = 0; i < 2 * SEGMENT_COUNT; i++) {
		if (i > 0 && random_get_bool(random, 0.5))
			continue;
		if (random_get_bool(random, 0.3))
			sim_network_add_subscriber(fixture.segment_relays[i % SEGMENT_COUNT],
						   "image");
		else
			add_receiver(&fixture, i % SEGMENT_COUNT);
		count++;
	}
	start_image(&fixture, count);
	assert_success(&fixture, count);
	clear_fixture(&fixture);
}

/* None of these faults lasts for --timeout, so every machine must get the image. */
static void all_machines_confirm_despite_random_stalls_and_restarts(struct random *random)
{
	constexpr uint32_t RECEIVER_COUNT = 4;
	struct site_fixture fixture;
	struct host *receivers[RECEIVER_COUNT] = {};

	init_fixture(&fixture, random);
	fixture.network->udp_path.loss_probability = random_get_bool(random, 0.5) ? 0.02 : 0;
	fixture.resume_timeout_ns = random_get_bool(random, 0.5) ? TIMEOUT_NS : 0;
	sim_network_add_subscriber(fixture.segment_relays[0], "image");
	for (size_t i = 0; i < RECEIVER_COUNT; i++)
		if (random_get_bool(random, 0.8))
			receivers[i] = add_receiver(&fixture, i % SEGMENT_COUNT);
	start_image(&fixture, RECEIVER_COUNT + 1);
	while (!fixture.transfer->source.pipe->is_started)
		sim_network_run_for(fixture.network, SECOND / 10);
	for (size_t step = 0; step < 8 && !fixture.transfer->is_done; step++) {
		size_t index = random_get_below(random, RECEIVER_COUNT);
		struct host *host = receivers[index];

		if (!host)
			receivers[index] = add_receiver(&fixture, index % SEGMENT_COUNT);
		else if (random_get_bool(random, 0.4) && !has_image(&fixture, host))
			receivers[index] = restart_receiver(&fixture, host, index % SEGMENT_COUNT);
		else
			host->sink_config.is_stalled = !host->sink_config.is_stalled;
		sim_network_run_for(fixture.network, random_get_below(random, 2 * SECOND));
	}
	for (size_t i = 0; i < RECEIVER_COUNT; i++) {
		if (!receivers[i])
			receivers[i] = add_receiver(&fixture, i % SEGMENT_COUNT);
		receivers[i]->sink_config.is_stalled = false;
	}
	assert_success(&fixture, RECEIVER_COUNT + 1);
	for (size_t i = 0; i < RECEIVER_COUNT; i++)
		assert_true(has_image(&fixture, receivers[i]));
	clear_fixture(&fixture);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(late_receiver_slows_nobody_and_an_empty_segment_costs_nothing, 1),
		SEEDED_TEST(segment_that_is_empty_at_the_start_is_served_later, 1),
		SEEDED_TEST(stalled_segment_blocks_no_other_and_continues_where_it_stopped, 1),
		SEEDED_TEST(dead_receiver_pauses_the_others_briefly_and_is_replaced, 1),
		SEEDED_TEST(machine_that_confirms_twice_counts_once, 1),
		SEEDED_TEST(machine_that_confirms_in_two_segments_counts_once, 1),
		SEEDED_TEST(machine_that_confirms_on_a_link_and_in_a_segment_counts_once, 1),
		SEEDED_TEST(subscribers_that_use_one_name_at_the_same_time_each_count, 1),
		SEEDED_TEST(late_segment_of_machines_with_one_name_counts_each, 1),
		SEEDED_TEST(segment_with_two_relays_admits_late_receivers_and_counts_each_once, 4),
		SEEDED_TEST(status_counts_a_restarted_machine_once, 1),
		SEEDED_TEST(source_that_changes_between_passes_fails, 1),
		SEEDED_TEST(pipe_of_another_sender_keeps_no_pipe_open, 1),
		SEEDED_TEST(restarted_sender_omits_what_all_segments_have_kept, 2),
		SEEDED_TEST(kept_data_of_a_segment_is_omitted_beside_a_link, 2),
		SEEDED_TEST(resumable_pipe_without_kept_data_takes_one_pass, 2),
		SEEDED_TEST(resumed_pipe_of_any_size_completes, 6),
		SEEDED_TEST(all_machines_confirm_despite_random_stalls_and_restarts, 4),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
