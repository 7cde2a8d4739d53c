/* The routes that pipes take in a full mesh of relays, whose links have unequal delays. */
#include "base/memory.h"
#include "support/sim_transfer.h"
#include "support/test.h"

constexpr size_t RELAY_COUNT = 5;

static const struct sim_transfer_config job_config = { .name = "job",
						       .unit_count = 300'000,
						       .expected_count = 1 };

/* The links of `relays[0]` are the slowest, so that a detour would arrive first. */
static void add_full_mesh(struct sim_network *network, struct host **relays)
{
	for (size_t i = 0; i < RELAY_COUNT; i++)
		relays[i] = sim_network_add_host(network, ROLE_RELAY);
	for (size_t i = 0; i < RELAY_COUNT; i++) {
		for (size_t j = i + 1; j < RELAY_COUNT; j++) {
			network->latency_ns = i == 0 ? 20 * MILLISECOND : MILLISECOND;
			host_dial_peer(relays[i], relays[j]);
			sim_network_run_for(network, 200 * MILLISECOND);
		}
	}
}

static void pipe_crosses_only_the_relays_of_its_subscribers(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[RELAY_COUNT];
	size_t subscriber_count = random_get_between(random, 1, RELAY_COUNT - 1);

	sim_transfer_set_init(&transfers, random);
	add_full_mesh(&transfers.network, relays);
	for (size_t i = 1; i <= subscriber_count; i++)
		sim_network_add_subscriber(relays[i], "job");
	sim_network_run_for(&transfers.network, SECOND);
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_transfer_set_wait_all(&transfers, 10 * SECOND);
	assert_true(job->has_succeeded);
	assert_int_equal(job->confirmed_count, subscriber_count);
	/* A subscriber's relay receives the data once, and sends it once. */
	for (size_t i = 1; i < RELAY_COUNT; i++)
		assert_int_equal(host_get_traffic_bytes(relays[i]) / job_config.unit_count,
				 i <= subscriber_count ? 2 : 0);
	sim_transfer_set_check_and_clear(&transfers);
}

/* The other relays still believe in the direct link when the pipe is offered. */
static void pipe_takes_a_detour_when_the_direct_link_fails(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[RELAY_COUNT];

	sim_transfer_set_init(&transfers, random);
	add_full_mesh(&transfers.network, relays);
	struct host *far_relay = sim_network_add_host(&transfers.network, ROLE_RELAY);

	host_dial_peer(relays[0], far_relay);
	sim_network_run_for(&transfers.network, SECOND);
	far_relay->blocked_host_mask = 1U << relays[0]->index;
	host_disconnect_all(far_relay, DISCONNECT_BLACKHOLE, 0);
	host_dial_peer(relays[1], far_relay);
	sim_network_add_subscriber(far_relay, "job");
	sim_network_run_for(&transfers.network, SECOND);
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_transfer_set_wait_all(&transfers, 10 * SECOND);
	assert_true(job->has_succeeded);
	sim_transfer_set_check_and_clear(&transfers);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(pipe_crosses_only_the_relays_of_its_subscribers, 20),
		SEEDED_TEST(pipe_takes_a_detour_when_the_direct_link_fails, 3),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
