/* Relays that have no links, and find each other through a simulated DHT. */
#include "base/memory.h"
#include "support/sim_transfer.h"
#include "support/test.h"

static const struct sim_transfer_config job_config = {
	.name = "job", .unit_count = 1000, .expected_count = 1, .accepts_replies = true
};

static void add_relays(struct sim_transfer_set *transfers, struct random *random,
		       struct host **relays, size_t count)
{
	sim_transfer_set_init(transfers, random);
	transfers->network.has_discovery = true;
	for (size_t i = 0; i < count; i++)
		relays[i] = sim_network_add_host(&transfers->network, ROLE_RELAY);
}

static void discovery_finds_all_subscribers_and_dials_only_their_relays(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[20];

	add_relays(&transfers, random, relays, COUNT_OF(relays));
	for (size_t i = 0; i < 5; i++)
		sim_network_add_subscriber(relays[i], "job");
	sim_network_add_subscriber(relays[5], "other");
	sim_network_run_for(&transfers.network, SECOND);
	struct sim_transfer *job =
		sim_transfer_start_via_relay(relays[random_get_below(random, 20)], job_config);

	sim_transfer_set_wait_all(&transfers, SECOND);
	assert_int_equal(job->confirmed_count, 5);
	assert_int_equal(job->reply_count, 5);
	assert_int_equal(host_count_links(relays[5]), relays[5]->connector.dialer_count ? 7 : 1);
	sim_transfer_set_check_and_clear(&transfers);
}

static void late_subscriber_is_discovered_by_name_and_by_id(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[3];

	add_relays(&transfers, random, relays, COUNT_OF(relays));
	struct sim_transfer *by_name = sim_transfer_start_via_relay(relays[0], job_config);

	sim_network_run_for(&transfers.network, random_get_below(random, 20 * SECOND));
	struct id_text id =
		id_format(&sim_network_add_subscriber(relays[1], "job")->engine.node.id);
	struct sim_transfer *by_id = sim_transfer_start_via_relay(
		relays[2], (struct sim_transfer_config){ id.text, 1, .expected_count = 1 });

	sim_transfer_set_wait_all(&transfers, SECOND);
	assert_true(by_name->has_succeeded);
	assert_true(by_id->has_succeeded);
	sim_transfer_set_check_and_clear(&transfers);
}

static void firewalled_relays_route_through_third_relay(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[6];

	add_relays(&transfers, random, relays, COUNT_OF(relays));
	for (size_t i = random_get_between(random, 3, COUNT_OF(relays)); i < COUNT_OF(relays); i++)
		host_kill(relays[i - 1], DISCONNECT_RESET_WITH_LOSS);
	relays[0]->blocked_host_mask = 1 << 1;
	relays[1]->blocked_host_mask = 1 << 0;
	sim_network_add_subscriber(relays[1], "job");
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_transfer_set_wait_all(&transfers, 10 * SECOND);
	assert_true(job->has_succeeded);
	assert_int_equal(job->reply_count, 1);
	assert_null(router_find_node(&relays[0]->relay.router, &relays[1]->engine.node.id));
	sim_transfer_set_check_and_clear(&transfers);
}

static void stale_record_causes_one_short_delay_and_bounded_dials(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[3];

	add_relays(&transfers, random, relays, COUNT_OF(relays));
	sim_network_add_subscriber(relays[1], "job");
	sim_network_add_subscriber(relays[2], "job");
	sim_network_run_for(&transfers.network, SECOND);
	host_kill(relays[1], DISCONNECT_RESET_WITH_LOSS);
	for (size_t i = 0; i < 30; i++) {
		struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

		sim_transfer_set_wait_all(&transfers, i == 0 ? 2 * SECOND : 100 * MILLISECOND);
		assert_true(job->has_succeeded);
		sim_network_run_for(&transfers.network, SECOND);
	}
	assert_in_range(relays[0]->connector.dialer_count, 4, 16);
	sim_transfer_set_check_and_clear(&transfers);
}

static void expired_record_is_not_dialed(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[2];

	add_relays(&transfers, random, relays, COUNT_OF(relays));
	sim_network_add_subscriber(relays[1], "job");
	sim_network_run_for(&transfers.network, SECOND);
	host_kill(relays[1], DISCONNECT_RESET_WITH_LOSS);
	sim_network_run_for(&transfers.network, HOUR);
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_transfer_set_wait_all(&transfers, MINUTE);
	assert_false(job->has_succeeded);
	assert_int_equal(relays[0]->connector.dialer_count, 0);
	sim_network_run_for(&transfers.network, 5 * MINUTE);
	assert_true(LIST_EMPTY(&transfers.network.dht_watches));
	sim_transfer_set_check_and_clear(&transfers);
}

static void lookups_over_query_limit_are_queued(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[2];

	add_relays(&transfers, random, relays, COUNT_OF(relays));
	sim_network_add_subscriber(relays[1], "job");
	for (unsigned i = 0; i <= MAX_DHT_QUERIES; i++) {
		char *name = text_format("name%u", i);

		discovery_resolve_name(&relays[0]->discovery, name);
		free(name);
	}
	assert_int_equal(relays[0]->discovery.dht_cache.query_count, MAX_DHT_QUERIES);
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_transfer_set_wait_all(&transfers, 10 * SECOND);
	assert_true(job->has_succeeded);
	sim_transfer_set_check_and_clear(&transfers);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(discovery_finds_all_subscribers_and_dials_only_their_relays, 20),
		SEEDED_TEST(late_subscriber_is_discovered_by_name_and_by_id, 20),
		SEEDED_TEST(firewalled_relays_route_through_third_relay, 20),
		SEEDED_TEST(stale_record_causes_one_short_delay_and_bounded_dials, 2),
		SEEDED_TEST(lookups_over_query_limit_are_queued, 1),
		SEEDED_TEST(expired_record_is_not_dialed, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
