/* Relays in trees, rings and meshes: routing, delivery, results, and the traffic that they cause.
 */
#include "base/memory.h"
#include "support/sim_transfer.h"
#include "support/test.h"
#include "support/topology.h"

static const struct sim_transfer_config job_config = { .name = "job",
						       .unit_count = 100000,
						       .expected_count = 1 };
static const struct sim_transfer_config message_config = { .name = "log",
							   .kind = PIPE_LINES,
							   .unit_count = 400,
							   .read_interval_ns = 50 * MILLISECOND,
							   .expected_count = 1 };

static void every_subscriber_in_mesh_receives_pipe_once_and_replies(struct random *random)
{
	static const char *const patterns[] = { "job", "job", "j*", "other" };
	struct sim_transfer_set transfers;
	struct host *relays[14], *subscribers[5];
	struct sim_transfer_config config = job_config;
	uint32_t matching_count = 0;

	sim_transfer_set_init(&transfers, random);
	size_t relay_count = topology_add_random_mesh(&transfers.network, relays, COUNT_OF(relays));

	for (size_t i = 0; i < COUNT_OF(subscribers); i++) {
		const char *pattern =
			patterns[i ? random_get_below(random, COUNT_OF(patterns)) : 0];

		subscribers[i] = sim_network_add_subscriber(
			relays[random_get_below(random, relay_count)], pattern);
		matching_count += subscribers[i]->subscription[0] == 'j';
	}
	sim_network_run_for(&transfers.network, SECOND);
	config.accepts_replies = true;
	struct sim_transfer *job =
		sim_transfer_start_via_relay(relays[random_get_below(random, relay_count)], config);

	sim_transfer_set_wait_all(&transfers, SECOND);
	assert_true(job->has_succeeded);
	assert_int_equal(job->confirmed_count, matching_count);
	assert_int_equal(job->reply_count, matching_count);
	for (size_t i = 0; i < COUNT_OF(subscribers); i++)
		assert_int_equal(sim_transfer_get_outcome(job, subscribers[i])->start_count,
				 subscribers[i]->subscription[0] == 'j');
	sim_transfer_set_check_and_clear(&transfers);
}

static void routes_are_withdrawn_when_last_subscriber_exits(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[14];

	sim_transfer_set_init(&transfers, random);
	size_t relay_count = topology_add_random_mesh(&transfers.network, relays, COUNT_OF(relays));
	struct host *subscriber =
		sim_network_add_subscriber(relays[random_get_below(random, relay_count)], "job");

	sim_network_run_for(&transfers.network, SECOND);
	for (size_t i = 0; i < relay_count; i++)
		assert_int_equal(relays[i]->relay.router.table.destination_count, 1);
	host_kill(subscriber, DISCONNECT_RESET_WITH_LOSS);
	sim_network_run_for(&transfers.network, SECOND);
	for (size_t i = 0; i < relay_count; i++)
		assert_int_equal(relays[i]->relay.router.table.destination_count, 0);
	sim_transfer_set_check_and_clear(&transfers);
}

static void pipe_addressed_by_id_reaches_only_that_node(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[8];
	struct sim_transfer_config config = job_config;

	sim_transfer_set_init(&transfers, random);
	size_t relay_count = topology_add_random_mesh(&transfers.network, relays, COUNT_OF(relays));
	struct host *addressee =
		sim_network_add_subscriber(relays[random_get_below(random, relay_count)], "*");
	struct host *other =
		sim_network_add_subscriber(relays[random_get_below(random, relay_count)], "*");
	struct id_text name = id_format(&addressee->engine.node.id);

	config.name = name.text;
	config.is_duplex = random_get_bool(random, 0.5);
	sim_network_run_for(&transfers.network, random_get_below(random, 20 * MILLISECOND));
	struct sim_transfer *job =
		sim_transfer_start_via_relay(relays[random_get_below(random, relay_count)], config);

	sim_transfer_set_wait_all(&transfers, 10 * SECOND);
	assert_true(job->has_succeeded);
	assert_true(sim_transfer_get_outcome(job, addressee)->completion_count);
	assert_int_equal(sim_transfer_get_outcome(job, other)->start_count, 0);
	sim_transfer_set_check_and_clear(&transfers);
}

static void duplex_pipe_is_routed_to_nearest_subscriber(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[6];
	struct sim_transfer_config config = job_config;

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	struct host *far = sim_network_add_subscriber(relays[5], "job");
	struct host *near = sim_network_add_subscriber(relays[0], "j?b");

	sim_network_run_for(&transfers.network, SECOND);
	config.is_duplex = true;
	struct sim_transfer *first = sim_transfer_start_via_relay(relays[2], config);

	sim_transfer_set_wait_all(&transfers, SECOND);
	host_kill(near, DISCONNECT_RESET_WITH_LOSS);
	struct sim_transfer *second = sim_transfer_start_via_relay(relays[2], config);

	sim_transfer_set_wait_all(&transfers, 3 * SECOND);
	assert_true(sim_transfer_get_outcome(first, near)->is_confirmed);
	assert_int_equal(sim_transfer_get_outcome(first, far)->start_count, 0);
	assert_true(sim_transfer_get_outcome(second, far)->is_confirmed);
	assert_int_equal(first->echoed_bytes + second->echoed_bytes, 2 * config.unit_count);
	sim_transfer_set_check_and_clear(&transfers);
}

static void sender_waits_for_expected_subscribers_or_times_out(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[3];
	struct sim_transfer_config config = job_config;

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	config.expected_count = 2;
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], config),
			    *unsubscribed = sim_transfer_start_via_relay(relays[0], message_config);

	sim_network_add_subscriber(relays[1], "job");
	sim_network_run_for(&transfers.network, 20 * SECOND);
	assert_int_equal(job->source.start_ns, 0);
	sim_network_add_subscriber(relays[2], "job");
	sim_transfer_set_wait_all(&transfers, MINUTE);
	assert_int_equal(job->confirmed_count, 2);
	assert_false(unsubscribed->has_succeeded);
	assert_int_equal(router_find_neighbour(&relays[1]->relay.router, 1)->rx.pipe_count, 1);
	sim_transfer_set_check_and_clear(&transfers);
}

static void withdrawn_offer_does_not_loop(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[4];

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	host_dial_peer(relays[0], relays[3]);
	sim_network_add_subscriber(relays[0], "job");
	sim_network_run_for(&transfers.network, SECOND);
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	pipe_abort(job->source.pipe, "its source cannot be read");
	sim_network_run_for(&transfers.network, SECOND);
	uint64_t traffic_bytes = host_get_traffic_bytes(relays[2]);

	sim_network_run_for(&transfers.network, SECOND);
	assert_int_equal(host_get_traffic_bytes(relays[2]), traffic_bytes);
	sim_transfer_set_check_and_clear(&transfers);
}

static struct sim_transfer *send_best_effort_pipe(struct host *relay)
{
	struct sim_transfer_config config = message_config;

	config.is_best_effort = true;
	return sim_transfer_start_via_relay(relay, config);
}

static void late_subscriber_joins_live_pipe_at_message_boundary(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[3];

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	struct host *early_subscriber = sim_network_add_subscriber(relays[0], "log");
	struct sim_transfer *message_transfer = send_best_effort_pipe(relays[0]);
	struct sim_transfer *acknowledged = sim_transfer_start_via_relay(relays[0], message_config);

	sim_network_run_for(&transfers.network, random_get_between(random, SECOND, 10 * SECOND));
	struct host *late_subscriber = sim_network_add_subscriber(relays[2], "l*");

	sim_transfer_set_wait_all(&transfers, MINUTE);
	assert_int_equal(message_transfer->confirmed_count, 2);
	assert_int_equal(
		sim_transfer_get_outcome(message_transfer, early_subscriber)->first_message_index,
		0);
	assert_in_range(
		sim_transfer_get_outcome(message_transfer, late_subscriber)->first_message_index,
		10, 210);
	assert_true(acknowledged->has_succeeded);
	assert_int_equal(acknowledged->confirmed_count, 1);
	assert_int_equal(sim_transfer_get_outcome(acknowledged, late_subscriber)->start_count, 0);
	sim_transfer_set_check_and_clear(&transfers);
}

/*
 * Returns how long after an outage of `outage_ns` a route can still be missing. The backoff doubles
 * and its jitter at most halves it, so the last one is at most twice the outage plus the first. The
 * peer then rejects the resumption, and a new link starts after one more initial backoff.
 */
static uint64_t get_max_recovery_ns(const struct sim_network *network, uint64_t outage_ns)
{
	constexpr uint64_t INITIAL_BACKOFF_NS = 20 * MILLISECOND;
	/* Two handshakes, the route announcement, and the offer and join over four links. */
	constexpr uint64_t ROUND_TRIP_COUNT = 10;

	return 2 * outage_ns + 2 * INITIAL_BACKOFF_NS + ROUND_TRIP_COUNT * 2 * network->latency_ns;
}

static void relay_restart_restores_routes_and_live_pipes(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[3];

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	struct host *subscriber = sim_network_add_subscriber(relays[2], "*");
	struct sim_transfer *message_transfer = send_best_effort_pipe(relays[0]);

	sim_network_run_for(&transfers.network, 2 * SECOND);
	host_kill(relays[1], DISCONNECT_RESET_WITH_LOSS);
	uint64_t outage_ns = random_get_below(random, SECOND);

	sim_network_run_for(&transfers.network, outage_ns);
	host_restart(relays[1], random_get_bool(random, 0.5));
	uint64_t restart_ns = transfers.network.scheduler.now_ns;
	struct host *new_subscriber = sim_network_add_subscriber(relays[2], "log");
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_transfer_set_wait_all(&transfers, MINUTE);
	assert_true(job->has_succeeded);
	assert_in_range(job->source.start_ns - restart_ns, 0,
			get_max_recovery_ns(&transfers.network, outage_ns));
	assert_false(message_transfer->has_succeeded);
	assert_int_equal(sim_transfer_get_outcome(message_transfer, subscriber)->start_count, 1);
	assert_int_equal(
		sim_transfer_get_outcome(message_transfer, new_subscriber)->next_message_index,
		message_transfer->config.unit_count);
	sim_transfer_set_check_and_clear(&transfers);
}

static void subscriber_restarted_with_same_id_is_served_immediately(struct random *random)
{
	struct sim_transfer_set transfers;

	sim_transfer_set_init(&transfers, random);
	struct host *relay = sim_network_add_host(&transfers.network, ROLE_RELAY);
	struct host *original = sim_network_add_subscriber(relay, "job");

	sim_network_run_for(&transfers.network, SECOND);
	host_kill(original, DISCONNECT_BLACKHOLE);
	struct host *restarted = sim_network_add_host(&transfers.network, ROLE_RECEIVER);

	restarted->engine.node.id = original->engine.node.id;
	restarted->subscription = "job";
	host_dial_peer(restarted, relay);
	struct sim_transfer *job = sim_transfer_start_via_relay(relay, job_config);

	sim_transfer_set_wait_all(&transfers, 200 * MILLISECOND);
	assert_true(job->has_succeeded);
	sim_transfer_set_check_and_clear(&transfers);
}

static void stalled_subscriber_is_evicted_but_its_relay_is_not(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[4];
	struct sim_transfer_config config = job_config;

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	for (size_t i = 0; i < 3; i++)
		sim_network_add_subscriber(relays[i], "job");
	struct host *stalled =
		sim_network_add_subscriber(relays[random_get_below(random, 4)], "job");

	stalled->sink_config.is_stalled = true;
	config.unit_count = 12 * MIB;
	config.expected_count = 4;
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], config);

	sim_transfer_set_wait_all(&transfers, 35 * SECOND);
	assert_int_equal(job->confirmed_count, 3);
	assert_true(sim_transfer_get_outcome(job, stalled)->has_failed);
	sim_transfer_set_check_and_clear(&transfers);
}

static void stalled_subscriber_does_not_block_best_effort_pipe(struct random *random)
{
	struct sim_transfer_set transfers;
	struct sim_transfer_config config = { "log", 3000, .kind = PIPE_LINES,
					      .is_best_effort = true };

	sim_transfer_set_init(&transfers, random);
	struct host *relay = sim_network_add_host(&transfers.network, ROLE_RELAY);
	struct host *healthy = sim_network_add_subscriber(relay, "log");

	/* A best-effort pipe runs at the rate of its fastest link: here, the healthy one. */
	sim_network_run_for(&transfers.network, SECOND);
	transfers.network.latency_ns *= 4;
	sim_network_add_subscriber(relay, "log")->sink_config.is_stalled = true;
	sim_network_run_for(&transfers.network, SECOND);
	struct sim_transfer *message_transfer = sim_transfer_start_via_relay(relay, config);

	sim_transfer_set_wait_all(&transfers, 2 * SECOND);
	sim_network_run_for(&transfers.network, SECOND);
	assert_true(message_transfer->has_succeeded);
	assert_int_equal(sim_transfer_get_outcome(message_transfer, healthy)->next_message_index,
			 config.unit_count);
	sim_transfer_set_check_and_clear(&transfers);
}

static void simultaneous_dials_leave_one_link(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[2];

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	sim_network_add_subscriber(relays[1], "job");
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_network_run_for(&transfers.network, random_get_below(random, 20 * MILLISECOND));
	host_dial_peer(relays[0], relays[1]);
	if (random_get_bool(random, 0.5))
		host_dial_peer(relays[0], relays[1]);
	sim_network_run_for(&transfers.network, 10 * SECOND);
	assert_true(job->has_succeeded);
	assert_int_equal(host_count_links(relays[0]), 2);
	assert_int_equal(host_count_links(relays[1]), 2);
	sim_transfer_set_check_and_clear(&transfers);
}

/* A relay refuses each link from itself. The backoff levels off between 5 and 10 seconds. */
static void refused_persistent_link_is_redialed_with_backoff(struct random *random)
{
	struct sim_transfer_set transfers;

	sim_transfer_set_init(&transfers, random);
	struct host *relay = sim_network_add_host(&transfers.network, ROLE_RELAY);

	host_dial_peer(relay, relay);
	sim_network_run_for(&transfers.network, SECOND);
	assert_in_range(relay->connector.dialer_count, 5, 8);
	sim_network_run_for(&transfers.network, 10 * MINUTE);
	assert_in_range(relay->connector.dialer_count, 60, 130);
	sim_transfer_set_check_and_clear(&transfers);
}

static void persistent_link_returns_promptly_after_long_outage(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[2];

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	sim_network_run_for(&transfers.network, SECOND);
	host_kill(relays[0], DISCONNECT_RESET);
	sim_network_run_for(&transfers.network, random_get_between(random, MINUTE, 2 * MINUTE));
	assert_int_equal(host_count_links(relays[1]), 0);
	host_restart(relays[0], random_get_bool(random, 0.5));
	sim_network_run_for(&transfers.network, 600 * MILLISECOND);
	assert_int_equal(host_count_links(relays[1]), 1);
	sim_transfer_set_check_and_clear(&transfers);
}

static void subscription_flood_closes_only_offending_link(struct random *random)
{
	struct sim_transfer_set transfers;
	struct host *relays[2];
	const char *names[MAX_CLIENT_SUBSCRIPTIONS + 1];

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(&transfers.network, relays, COUNT_OF(relays));
	sim_network_add_subscriber(relays[1], "job");
	struct host *flooder = sim_network_add_subscriber(relays[1], "job");

	sim_network_run_for(&transfers.network, SECOND);
	for (size_t i = 0; i < COUNT_OF(names); i++)
		names[i] = text_format("name%zu", i);
	announcement_send_subscriptions(host_get_link_port(flooder), &flooder->engine.node, names,
					COUNT_OF(names));
	sim_network_run_for(&transfers.network, SECOND);
	struct sim_transfer *job = sim_transfer_start_via_relay(relays[0], job_config);

	sim_transfer_set_wait_all(&transfers, SECOND);
	assert_true(job->has_succeeded);
	assert_int_equal(flooder->exit_status, EXIT_FAILURE);
	assert_int_equal(relays[0]->relay.router.table.destination_count, 1);
	for (size_t i = 0; i < COUNT_OF(names); i++)
		free((char *)names[i]);
	sim_transfer_set_check_and_clear(&transfers);
}

/* The bytes in and out of the root, from its start until all receivers have confirmed one pipe. */
static uint64_t measure_root_traffic(uint32_t relay_count, uint32_t subscribers_per_relay)
{
	struct random random = { 1 };
	struct sim_transfer_set transfers;

	sim_transfer_set_init(&transfers, &random);
	struct host *root = sim_network_add_host(&transfers.network, ROLE_RELAY);

	for (uint32_t i = 0; i < relay_count; i++) {
		struct host *relay = sim_network_add_host(&transfers.network, ROLE_RELAY);

		host_dial_peer(relay, root);
		for (uint32_t j = 0; j < subscribers_per_relay; j++)
			sim_network_add_subscriber(relay, "job");
	}
	struct sim_transfer *job = sim_transfer_start_via_relay(
		root, (struct sim_transfer_config){
			      "job", 1000, .expected_count = relay_count * subscribers_per_relay });

	sim_transfer_set_wait_all(&transfers, SECOND);
	assert_true(job->has_succeeded);
	assert_int_equal(job->confirmed_count, relay_count * subscribers_per_relay);
	uint64_t traffic_bytes = host_get_traffic_bytes(root);

	print_message("%3u relays, %5u receivers: %7ju bytes at the root\n", relay_count,
		      relay_count * subscribers_per_relay, (uintmax_t)traffic_bytes);
	sim_transfer_set_check_and_clear(&transfers);
	return traffic_bytes;
}

TEST(root_traffic_is_linear_in_neighbours_and_responses)
{
	constexpr uint64_t BYTES_PER_NEIGHBOUR = 3000;
	constexpr uint64_t BYTES_PER_RESPONSE = 48 + FRAME_HEADER_SIZE;
	constexpr uint64_t RESPONSES_PER_SUBSCRIBER = 4;
	static const uint32_t topologies[][2] = {
		{ 10, 1 }, { 100, 1 }, { 10, 100 }, { 100, 100 }
	};

	for (size_t i = 0; i < COUNT_OF(topologies); i++) {
		uint32_t relay_count = topologies[i][0],
			 subscriber_count = relay_count * topologies[i][1];

		assert_in_range(measure_root_traffic(relay_count, topologies[i][1]), 1,
				(relay_count + 1) * BYTES_PER_NEIGHBOUR +
					subscriber_count * RESPONSES_PER_SUBSCRIBER *
						BYTES_PER_RESPONSE);
	}
}

static void redundant_relays_in_lossy_groups_deliver_exactly_once(struct random *random)
{
	struct sim_transfer_set transfers;
	struct sim_network *network = &transfers.network;
	struct sim_transfer_config config = job_config;

	sim_transfer_set_init(&transfers, random);
	network->udp_path.loss_probability = 0.02;
	for (unsigned i = 0; i < 2; i++) {
		struct host *relay = sim_network_add_host(network, ROLE_RELAY);

		host_join_group(relay, 0);
		host_join_group(relay, 1);
		sim_network_add_subscriber(relay, "job");
		sim_network_add_group_subscriber(network, i, "job");
		sim_network_add_group_subscriber(network, i, "j*");
	}
	config.expected_count = 6;
	config.accepts_replies = true;
	struct sim_transfer *jobs[] = { sim_transfer_start_via_relay(network->hosts[0], config),
					sim_transfer_start_via_relay(network->hosts[4], config) };

	sim_transfer_set_wait_all(&transfers, 20 * SECOND);
	for (size_t i = 0; i < COUNT_OF(jobs); i++) {
		assert_true(jobs[i]->has_succeeded);
		assert_int_equal(jobs[i]->reply_count, config.expected_count);
	}
	sim_transfer_set_check_and_clear(&transfers);
}

/* As a loaded machine does, runs only a random subset of the hosts in each time slice. */
static void run_with_scheduling_delays(struct sim_network *network, size_t slice_count)
{
	for (size_t slice = 0; slice <= slice_count; slice++) {
		for (size_t i = 0; i < network->host_count; i++) {
			bool is_stopped =
				slice < slice_count && random_get_bool(network->random, 0.5);

			sim_process_set_state(&network->hosts[i]->process,
					      is_stopped ? SIM_PROCESS_STOPPED
							 : SIM_PROCESS_RUNNING);
		}
		sim_network_run_for(network, random_get_size(network->random, 10 * MILLISECOND));
	}
}

/* Each pipe of the sender can reach each node first by a different route. */
static void replies_reach_group_sender_through_redundant_relays(struct random *random)
{
	struct sim_transfer_set transfers;
	struct sim_network *network = &transfers.network;
	struct sim_transfer_config config = { "job", 10, .expected_count = 2,
					      .accepts_replies = true };
	struct sim_transfer *jobs[8];
	size_t job_count = random_get_between(random, 1, COUNT_OF(jobs));

	sim_transfer_set_init(&transfers, random);
	network->latency_ns = 20 * MICROSECOND;
	network->udp_path.loss_probability = 0.2;
	for (unsigned i = 0; i < 2; i++) {
		struct host *relay = sim_network_add_host(network, ROLE_RELAY);

		host_join_group(relay, 0);
		host_join_group(relay, 1);
		sim_network_add_group_subscriber(network, i, "job");
	}
	struct host *sender = sim_network_add_host(network, ROLE_SENDER);

	host_join_group(sender, 0);
	for (size_t i = 0; i < job_count; i++)
		jobs[i] = sim_transfer_start(sender, config);
	run_with_scheduling_delays(network, 300);
	sim_transfer_set_wait_all(&transfers, 20 * SECOND);
	for (size_t i = 0; i < job_count; i++) {
		assert_true(jobs[i]->has_succeeded);
		assert_int_equal(jobs[i]->reply_count, config.expected_count);
	}
	sim_transfer_set_check_and_clear(&transfers);
}

/* The subscriber gets the pipe from one relay, while the route through the other is delayed. */
static void unacknowledged_pipe_is_not_rejoined_via_delayed_route(struct random *random)
{
	struct sim_transfer_set transfers;
	struct sim_network *network = &transfers.network;
	struct sim_transfer_config config = message_config;
	struct host *relays[4];

	sim_transfer_set_init(&transfers, random);
	topology_add_chain(network, relays, COUNT_OF(relays));
	host_join_group(relays[0], 0);
	host_join_group(relays[3], 0);
	struct host *subscriber = sim_network_add_group_subscriber(network, 0, "log");

	sim_network_run_for(network, SECOND);
	host_set_partition(relays[3], 1);
	config.expected_count = 0;
	struct sim_transfer *message_transfer = sim_transfer_start_via_relay(relays[1], config);

	sim_network_run_for(network, 2 * SECOND);
	host_stop(relays[0]);
	sim_network_run_for(network, SECOND);
	host_set_partition(relays[3], 0);
	sim_transfer_set_wait_all(&transfers, MINUTE);
	assert_int_equal(sim_transfer_get_outcome(message_transfer, subscriber)->start_count, 1);
	sim_transfer_set_check_and_clear(&transfers);
}

static void unacknowledged_pipe_is_rejoined_via_original_route(struct random *random)
{
	struct sim_transfer_set transfers;
	struct sim_network *network = &transfers.network;
	struct sim_transfer_config config = message_config;

	sim_transfer_set_init(&transfers, random);
	network->limits.timeout_ns = 2 * SECOND;
	struct host *subscriber = sim_network_add_group_subscriber(network, 0, "log");
	struct host *sender = sim_network_add_host(network, ROLE_SENDER);

	host_join_group(sender, 0);
	config.expected_count = 0;
	struct sim_transfer *message_transfer = sim_transfer_start(sender, config);

	/* The sender's clock stops, so it sees the subscriber as stalled, and admits it again. */
	sim_network_run_for(network, 100 * MILLISECOND);
	sim_process_set_state(&sender->process, SIM_PROCESS_SUSPENDED);
	sim_network_run_for(network, 10 * SECOND);
	sim_process_set_state(&sender->process, SIM_PROCESS_RUNNING);
	sim_transfer_set_wait_all(&transfers, MINUTE);
	assert_int_equal(sim_transfer_get_outcome(message_transfer, subscriber)->start_count, 2);
	assert_int_equal(sim_transfer_get_outcome(message_transfer, subscriber)->next_message_index,
			 config.unit_count);
	sim_transfer_set_check_and_clear(&transfers);
}

/* The subscriber has timed the link out, so the sender assumes a restart and redelivers. */
static void message_pipe_is_not_redelivered_after_resume_timeout(struct random *random)
{
	struct sim_transfer_set transfers;
	struct sim_network *network = &transfers.network;

	sim_transfer_set_init(&transfers, random);
	struct host *subscriber = sim_network_add_host(network, ROLE_RECEIVER);
	struct host *sender = sim_network_add_host(network, ROLE_SENDER);

	subscriber->subscription = "log";
	sender->resume_timeout_ns = MINUTE;
	host_dial_peer(sender, subscriber);
	sim_network_run_for(network, SECOND);
	struct sim_transfer *message_transfer = sim_transfer_start(sender, message_config);

	sim_network_run_for(network, 2 * SECOND);
	sim_process_set_state(&sender->process, SIM_PROCESS_SUSPENDED);
	sim_network_run_for(network, SECOND);
	host_disconnect_all(sender, DISCONNECT_RESET_WITH_LOSS, 0);
	sim_network_run_for(network, 2 * MINUTE);
	sim_process_set_state(&sender->process, SIM_PROCESS_RUNNING);
	sim_transfer_set_wait_all(&transfers, MINUTE);
	assert_int_equal(sim_transfer_get_outcome(message_transfer, subscriber)->start_count, 1);
	assert_false(message_transfer->has_succeeded);
	sim_transfer_set_check_and_clear(&transfers);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(every_subscriber_in_mesh_receives_pipe_once_and_replies, 100),
		SEEDED_TEST(routes_are_withdrawn_when_last_subscriber_exits, 50),
		SEEDED_TEST(pipe_addressed_by_id_reaches_only_that_node, 50),
		SEEDED_TEST(duplex_pipe_is_routed_to_nearest_subscriber, 5),
		SEEDED_TEST(sender_waits_for_expected_subscribers_or_times_out, 2),
		SEEDED_TEST(withdrawn_offer_does_not_loop, 20),
		SEEDED_TEST(late_subscriber_joins_live_pipe_at_message_boundary, 10),
		SEEDED_TEST(relay_restart_restores_routes_and_live_pipes, 10),
		SEEDED_TEST(subscriber_restarted_with_same_id_is_served_immediately, 5),
		SEEDED_TEST(stalled_subscriber_is_evicted_but_its_relay_is_not, 6),
		SEEDED_TEST(stalled_subscriber_does_not_block_best_effort_pipe, 2),
		SEEDED_TEST(simultaneous_dials_leave_one_link, 50),
		SEEDED_TEST(refused_persistent_link_is_redialed_with_backoff, 5),
		SEEDED_TEST(persistent_link_returns_promptly_after_long_outage, 10),
		SEEDED_TEST(subscription_flood_closes_only_offending_link, 1),
		SEEDED_TEST(redundant_relays_in_lossy_groups_deliver_exactly_once, 30),
		SEEDED_TEST(replies_reach_group_sender_through_redundant_relays, 200),
		SEEDED_TEST(unacknowledged_pipe_is_not_rejoined_via_delayed_route, 3),
		SEEDED_TEST(unacknowledged_pipe_is_rejoined_via_original_route, 3),
		SEEDED_TEST(message_pipe_is_not_redelivered_after_resume_timeout, 3),
		cmocka_unit_test(root_traffic_is_linear_in_neighbours_and_responses),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
