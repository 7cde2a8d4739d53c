/*
 * Manifests in meshes of relays and lossy groups: each receiver learns exactly which pipes it
 * lacks. systems.c checks under every fault that no missing pipe goes unreported.
 */
#include "base/memory.h"
#include "group/group.h"
#include "support/sim_batch.h"
#include "support/test.h"
#include "support/topology.h"

constexpr size_t MAX_RELAY_COUNT = 6;
constexpr size_t RECEIVER_COUNT = 4;
constexpr unsigned SEGMENT_COUNT = 2;

struct manifest_fixture {
	struct sim_transfer_set transfers;
	struct host *relays[MAX_RELAY_COUNT];
	size_t relay_count;
	struct host *receivers[RECEIVER_COUNT];
};

static void attach_host(struct manifest_fixture *fixture, struct host *host)
{
	struct random *random = host->network->random;

	if (random_get_bool(random, 0.5))
		host_join_group(host, (unsigned)random_get_below(random, SEGMENT_COUNT));
	else
		host_dial_peer(host,
			       fixture->relays[random_get_below(random, fixture->relay_count)]);
}

static struct host *add_receiver(struct manifest_fixture *fixture, const char *pattern)
{
	struct host *receiver = sim_network_add_host(&fixture->transfers.network, ROLE_RECEIVER);

	receiver->subscription = pattern;
	attach_host(fixture, receiver);
	return receiver;
}

static void init_fixture(struct manifest_fixture *fixture, struct random *random)
{
	static const char *const patterns[RECEIVER_COUNT] = { "*", "job", "ja*", "j*" };
	struct sim_network *network = &fixture->transfers.network;

	sim_transfer_set_init(&fixture->transfers, random);
	network->latency_ns = 100 * MICROSECOND + random_get_size(random, 10 * MILLISECOND);
	network->udp_path.loss_probability = random_get_bool(random, 0.5) ? 0.03 : 0;
	network->udp_path.reorder_probability = network->udp_path.duplicate_probability =
		random_get_bool(random, 0.5) ? 0.03 : 0;
	fixture->relay_count = topology_add_random_mesh(network, fixture->relays, MAX_RELAY_COUNT);
	for (unsigned segment = 0; segment < SEGMENT_COUNT; segment++)
		for (size_t i = 0; i < fixture->relay_count; i++)
			if (i == segment % fixture->relay_count || random_get_bool(random, 0.2))
				host_join_group(fixture->relays[i], segment);
	for (size_t i = 0; i < RECEIVER_COUNT; i++)
		fixture->receivers[i] = add_receiver(fixture, patterns[i]);
	sim_network_run_for(network, 2 * SECOND);
}

static struct sim_batch *start_batch(struct manifest_fixture *fixture, uint64_t open_interval_ns)
{
	struct random *random = fixture->transfers.network.random;
	struct host *sender = sim_network_add_host(&fixture->transfers.network, ROLE_SENDER);

	attach_host(fixture, sender);
	return sim_batch_start(
		sender, &(struct sim_batch_config){
				.transfer = { .unit_count = 100,
					      .expected_count = random_get_bool(random, 0.8) },
				.pipe_count = (uint32_t)random_get_between(random, 12, 24),
				.max_open_count = (uint32_t)random_get_between(random, 3, 4),
				.open_interval_ns = open_interval_ns });
}

static void assert_exact_result(struct sim_batch *batch, const struct host *receiver)
{
	assert_int_equal(receiver->manifest_result_count, 1);
	assert_int_equal(receiver->last_manifest_summary.unnamed_count, 0);
	assert_int_equal(receiver->last_manifest_summary.missing_count,
			 sim_batch_count_missing(batch, receiver));
	assert_false(manifest_table_is_pending(&receiver->session.manifests));
}

/* Also asserts that no host retains a manifest. */
static void finish_fixture(struct manifest_fixture *fixture)
{
	struct sim_network *network = &fixture->transfers.network;

	for (size_t i = 0; i < network->host_count; i++) {
		const struct host *host = network->hosts[i];

		if (host->is_alive)
			assert_int_equal(host->relay.router.manifests.size +
						 host->session.manifests.size,
					 0);
	}
	sim_transfer_set_check_and_clear(&fixture->transfers);
}

static void complete_batch_reports_no_missing_pipes(struct random *random)
{
	struct manifest_fixture fixture;

	init_fixture(&fixture, random);
	struct sim_batch *batch = start_batch(&fixture, 10 * MILLISECOND);

	sim_transfer_set_wait_all(&fixture.transfers, MINUTE);
	sim_network_run_for(&fixture.transfers.network, 5 * SECOND);
	for (size_t i = 0; i < RECEIVER_COUNT; i++) {
		assert_exact_result(batch, fixture.receivers[i]);
		if (batch->config.transfer.expected_count > 0)
			assert_int_equal(sim_batch_count_missing(batch, fixture.receivers[i]), 0);
	}
	finish_fixture(&fixture);
}

static void receivers_wait_for_sender_that_idles_beyond_timeout(struct random *random)
{
	struct manifest_fixture fixture;
	struct sim_network *network = &fixture.transfers.network;

	init_fixture(&fixture, random);
	struct sim_batch *batch = start_batch(&fixture, 2 * network->limits.timeout_ns);

	sim_network_run_for(network, 3 * network->limits.timeout_ns);
	for (size_t i = 0; i < RECEIVER_COUNT; i++) {
		assert_true(manifest_table_is_pending(&fixture.receivers[i]->session.manifests));
		assert_int_equal(fixture.receivers[i]->manifest_result_count, 0);
	}
	batch->config.open_interval_ns = 10 * MILLISECOND;
	sim_transfer_set_wait_all(&fixture.transfers, 2 * MINUTE);
	sim_network_run_for(network, 5 * SECOND);
	for (size_t i = 0; i < RECEIVER_COUNT; i++)
		assert_exact_result(batch, fixture.receivers[i]);
	finish_fixture(&fixture);
}

static void receivers_count_unopened_pipes_of_killed_sender(struct random *random)
{
	struct manifest_fixture fixture;
	struct sim_network *network = &fixture.transfers.network;

	init_fixture(&fixture, random);
	struct sim_batch *batch = start_batch(&fixture, 4 * SECOND);

	sim_network_run_for(network, 6 * SECOND);
	host_kill(batch->sender,
		  random_get_bool(random, 0.5) ? DISCONNECT_RESET_WITH_LOSS : DISCONNECT_BLACKHOLE);
	sim_network_run_for(network, network->limits.timeout_ns + 5 * SECOND);
	for (size_t i = 0; i < RECEIVER_COUNT; i++) {
		assert_exact_result(batch, fixture.receivers[i]);
		assert_int_not_equal(sim_batch_count_missing(batch, fixture.receivers[i]), 0);
	}
	finish_fixture(&fixture);
}

static void late_receiver_counts_missed_pipes(struct random *random)
{
	struct manifest_fixture fixture;
	struct sim_network *network = &fixture.transfers.network;

	init_fixture(&fixture, random);
	struct sim_batch *batch = start_batch(&fixture, 4 * SECOND);

	sim_network_run_for(network, 3 * SECOND);
	struct host *late_receiver =
		add_receiver(&fixture, random_get_bool(random, 0.5) ? "*" : "jam");

	sim_transfer_set_wait_all(&fixture.transfers, 2 * MINUTE);
	sim_network_run_for(network, 5 * SECOND);
	assert_exact_result(batch, late_receiver);
	assert_int_not_equal(sim_batch_count_missing(batch, late_receiver), 0);
	finish_fixture(&fixture);
}

/* The relay dies with the START, so the first attempt that the receiver starts is a continuation.
 */
static void receiver_of_continuation_counts_other_pipes(struct random *random)
{
	static const struct sim_batch_config config = {
		.transfer = { .unit_count = 10, .expected_count = 1, .kind = PIPE_LINES },
		.pipe_count = 2,
		.max_open_count = 1,
		.open_interval_ns = 20 * SECOND,
	};
	struct sim_transfer_set transfers;
	struct sim_network *network = &transfers.network;

	sim_transfer_set_init(&transfers, random);
	network->latency_ns = 10 * MILLISECOND;
	struct host *relay = sim_network_add_host(network, ROLE_RELAY);
	struct host *receiver = sim_network_add_host(network, ROLE_RECEIVER);
	struct host *sender = sim_network_add_host(network, ROLE_SENDER);

	receiver->subscription = "j*";
	receiver->is_persistent = false;
	receiver->resume_timeout_ns = sender->resume_timeout_ns = 10 * SECOND;
	host_dial_peer(receiver, relay);
	sim_network_run_for(network, SECOND);
	host_dial_peer(sender, relay);
	struct sim_batch *batch = sim_batch_start(sender, &config);

	do
		sim_network_run_for(network, MILLISECOND);
	while (!batch->transfers[0]->source.pipe->is_started);
	host_kill(relay, DISCONNECT_RESET_WITH_LOSS);
	host_restart(relay, false);
	sim_network_run_for(network, 15 * SECOND);
	assert_true(batch->transfers[0]->has_succeeded);
	assert_int_equal(receiver->exit_status, EXIT_FAILURE);
	assert_int_equal(receiver->last_manifest_summary.unnamed_count, 1);
	sim_transfer_set_wait_all(&transfers, 2 * MINUTE);
	sim_transfer_set_check_and_clear(&transfers);
}

static void manifests_over_group_pipe_limit_do_not_deadlock(struct random *random)
{
	constexpr size_t SENDER_COUNT = MAX_GROUP_TX_PIPES + 1;
	static const struct sim_batch_config config = { .transfer = { .unit_count = 1,
								      .expected_count = 1 },
							.pipe_count = 2,
							.max_open_count = 1,
							.open_interval_ns = SECOND };
	struct sim_transfer_set transfers;

	sim_transfer_set_init(&transfers, random);
	struct host *relay = sim_network_add_host(&transfers.network, ROLE_RELAY);
	struct host *receiver = sim_network_add_group_subscriber(&transfers.network, 0, "job");

	host_join_group(relay, 0);
	for (size_t i = 0; i < SENDER_COUNT; i++) {
		struct host *sender = sim_network_add_host(&transfers.network, ROLE_SENDER);

		host_dial_peer(sender, relay);
		sim_batch_start(sender, &config);
	}
	sim_transfer_set_wait_all(&transfers, 20 * SECOND);
	assert_int_equal(receiver->manifest_result_count, SENDER_COUNT);
	for (size_t i = 0; i < transfers.count; i++)
		assert_true(transfers.items[i]->has_succeeded);
	sim_transfer_set_check_and_clear(&transfers);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(complete_batch_reports_no_missing_pipes, 40),
		SEEDED_TEST(receivers_wait_for_sender_that_idles_beyond_timeout, 4),
		SEEDED_TEST(receivers_count_unopened_pipes_of_killed_sender, 15),
		SEEDED_TEST(late_receiver_counts_missed_pipes, 15),
		SEEDED_TEST(receiver_of_continuation_counts_other_pipes, 3),
		SEEDED_TEST(manifests_over_group_pipe_limit_do_not_deadlock, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
