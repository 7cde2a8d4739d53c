/* Messages through relays under --resume, while relays and subscribers are restarted. */
#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "pipe/attempt.h"
#include "support/sim_transfer.h"
#include "support/test.h"
#include "support/topology.h"

constexpr size_t MAX_SENDERS = 5;
constexpr size_t MAX_RELAYS = 3;
constexpr size_t MAX_COLLECTORS = 2;

struct sender {
	struct host *host;
	struct sim_source source;
};

/* What outlives the processes of one node name. */
struct collector {
	struct host *host; /* the latest process */
	struct host *relay;
	const char *name;
	bool has_lost_power;
	uint64_t stored_counts[MAX_SENDERS]; /* the messages on its disk */
	unsigned start_counts[MAX_SENDERS];
	unsigned completion_counts[MAX_SENDERS];
};

struct fixture {
	struct sim_transfer_set transfers; /* only its network is used */
	struct host *relays[MAX_RELAYS];
	struct sender senders[MAX_SENDERS];
	struct collector collectors[MAX_COLLECTORS];
	size_t relay_count, sender_count, collector_count;
	size_t pending_count; /* of senders */
	struct sim_sink_config sink_config;
	bool has_authorized_keys; /* the relays authenticate senders and collectors */
	uint64_t repeated_count;
	uint64_t logged_count; /* of messages that the senders say may be duplicates */
};

static struct fixture *get_fixture(const struct host *host)
{
	return CONTAINER_OF(host->network, struct fixture, transfers.network);
}

static struct collector *find_collector(const struct host *host)
{
	struct collector *collector = get_fixture(host)->collectors;

	while (strcmp(collector->name, host->engine.node.name) != 0)
		collector++;
	return collector;
}

static void record_sink_result(struct sim_sink *sim)
{
	struct host_sink *sink = CONTAINER_OF(sim, struct host_sink, sim);
	struct fixture *fixture = get_fixture(sink->host);
	struct collector *collector = find_collector(sink->host);
	size_t index = (size_t)(CONTAINER_OF(sim->payload, struct sender, source.payload) -
				fixture->senders);
	uint64_t *stored_count = &collector->stored_counts[index];
	uint64_t count = collector->has_lost_power ? sim->durable_count : sim->message_count;

	collector->start_counts[index] += sim->state != SIM_SINK_IDLE;
	collector->completion_counts[index] += sim->state == SIM_SINK_COMPLETE;
	if (count > 0) {
		if (sim->min_first_index > *stored_count)
			fail_msg("%s lacks messages from index %" PRIu64 " of sender %zu",
				 collector->name, *stored_count, index);
		fixture->repeated_count += MIN(*stored_count - sim->min_first_index, count);
		*stored_count = MAX(*stored_count, sim->min_first_index + count);
	}
	LIST_REMOVE(sink, entry);
	sim_sink_clear(sim);
	free(sink);
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct host *host = CONTAINER_OF(port, struct host, subscriptions.port);
	struct fixture *fixture = get_fixture(host);
	struct sender *sender = fixture->senders;
	struct host_sink *sink = NEW(struct host_sink);

	while (strcmp(sender->host->engine.node.name, pipe->info->origin.name) != 0)
		sender++;
	*sink = (struct host_sink){ .sim = { &host->deliveries, &sender->source.payload,
					     &host->sink_config, host->network->random,
					     .handle_result = record_sink_result },
				    .host = host };
	if (!subscription_set_admit_pipe(&host->subscriptions, pipe, sink->sim.counters)) {
		free(sink);
		return;
	}
	LIST_INSERT_HEAD(&host->sinks, sink, entry);
	sim_sink_accept_pipe(&sink->sim, pipe);
}

static void check_successful_exit(struct host *host)
{
	struct fixture *fixture = get_fixture(host);

	for (size_t i = 0; i < fixture->sender_count; i++)
		if (fixture->senders[i].host == host)
			assert_true(sim_source_has_succeeded(&fixture->senders[i].source));
}

static void write_sender_log(struct log *log, const char *line)
{
	static const char prefix[] = "log: redelivering ";
	struct host *host = CONTAINER_OF(log, struct host, log);

	if (strncmp(line, prefix, strlen(prefix)) == 0)
		get_fixture(host)->logged_count += strtoull(line + strlen(prefix), nullptr, 10);
	if (getenv("VPIPE_SEED"))
		fprintf(stderr, "%10.4f %s: %s\n", (double)host->network->scheduler.now_ns / SECOND,
			host->engine.node.name, line);
}

static void finish_sender(struct sim_source *source)
{
	struct host *host = CONTAINER_OF(source, struct sender, source)->host;

	get_fixture(host)->pending_count--;
	host->open_source_count--;
	task_wake(&host->task);
}

/* The source produces `size` bytes of messages in about `duration_ns`. */
static struct sender *start_sender(struct fixture *fixture, struct host *relay, size_t size,
				   uint64_t duration_ns)
{
	struct random *random = fixture->transfers.network.random;
	struct sender *sender = &fixture->senders[fixture->sender_count++];
	struct host *host = sender->host =
		sim_network_add_host(&fixture->transfers.network, ROLE_SENDER);

	host->log = (struct log){ LOG_LEVEL_EVENT, write_sender_log };
	host->resume_timeout_ns = NEVER;
	if (fixture->has_authorized_keys)
		host_set_rights(host, "send=log");
	host_dial_peer(host, relay);
	sender->source = (struct sim_source){
		.info = { .uuid = random_get_id(random),
			  .name = "log",
			  .size = SIZE_UNKNOWN,
			  .expected_count = (uint32_t)MAX(fixture->collector_count, 1),
			  .kind = (enum pipe_kind)random_get_between(random, PIPE_LINES,
								     PIPE_FRAMED) },
		.random = random,
		.size = size,
		.max_message_size = random_get_bool(random, 0.3) ? 60 * KIB : 2 * KIB,
		.read_size = 8 * KIB,
		.has_jitter = true,
		.rate = size * SECOND / duration_ns,
		.handle_result = finish_sender,
	};
	fixture->pending_count++;
	host->open_source_count++;
	host->has_more_sources = false;
	sim_source_start(&sender->source, &host->engine, &host->source_port);
	switch_offer_pipe(&host->source_port, sender->source.pipe);
	return sender;
}

static void start_collector_process(struct fixture *fixture, struct collector *collector)
{
	struct host *host = sim_network_add_host(&fixture->transfers.network, ROLE_RECEIVER);

	host_set_name(host, collector->name);
	host->engine.uuid_seed = random_get_id(fixture->transfers.network.random);
	host->subscription = "log";
	host->resume_timeout_ns = NEVER;
	host->sink_config = fixture->sink_config;
	collector->host = host;
	collector->has_lost_power = false;
	if (fixture->has_authorized_keys)
		host_set_rights(host, "receive=*");
	host_dial_peer(host, collector->relay);
}

static struct collector *add_collector(struct fixture *fixture, struct host *relay)
{
	static const char *const names[] = { "store", "archive" };
	struct collector *collector = &fixture->collectors[fixture->collector_count];

	collector->name = names[fixture->collector_count++];
	collector->relay = relay;
	start_collector_process(fixture, collector);
	return collector;
}

static void init_fixture(struct fixture *fixture, struct random *random, size_t relay_count)
{
	struct sim_network *network = &fixture->transfers.network;

	*fixture = (struct fixture){ .relay_count = relay_count,
				     .sink_config = { .max_write_delay_ns = MILLISECOND,
						      .max_flush_delay_ns = 200 * MILLISECOND,
						      .max_commit_delay_ns = 50 * MILLISECOND } };
	sim_network_init(network, random);
	network->accept_pipe = accept_pipe;
	network->check_successful_exit = check_successful_exit;
	network->latency_ns = random_get_between(random, MILLISECOND / 10, 30 * MILLISECOND);
	/* The lower limit makes a sender use its spool, and then block. */
	network->memory_limit_bytes = random_get_bool(random, 0.5) ? 256 * KIB : 64 * MIB;
	topology_add_chain(network, fixture->relays, relay_count);
}

static void clear_fixture(struct fixture *fixture)
{
	sim_network_clear(&fixture->transfers.network);
	for (size_t i = 0; i < fixture->sender_count; i++)
		sim_source_clear(&fixture->senders[i].source);
}

static void wait_for_senders(struct fixture *fixture, uint64_t timeout_ns)
{
	sim_network_run_until_zero(&fixture->transfers.network, timeout_ns,
				   &fixture->pending_count);
	assert_int_equal(fixture->pending_count, 0);
}

static void assert_all_stored(const struct fixture *fixture, const struct collector *collector)
{
	for (size_t i = 0; i < fixture->sender_count; i++) {
		assert_int_equal(collector->stored_counts[i],
				 fixture->senders[i].source.payload.message_count);
		assert_int_not_equal(collector->completion_counts[i], 0);
	}
}

static void assert_all_delivered(struct fixture *fixture)
{
	wait_for_senders(fixture, 10 * MINUTE);
	for (size_t i = 0; i < fixture->sender_count; i++)
		assert_string_equal(sim_source_get_error(&fixture->senders[i].source), "");
	for (size_t i = 0; i < fixture->collector_count; i++)
		assert_all_stored(fixture, &fixture->collectors[i]);
	assert_true(fixture->repeated_count <= fixture->logged_count);
}

static void assert_error_contains(const struct sender *sender, const char *text)
{
	assert_string_contains(sim_source_get_error(&sender->source), text);
}

static struct host *select_relay(struct fixture *fixture)
{
	return fixture->relays[random_get_between(fixture->transfers.network.random, 0,
						  fixture->relay_count - 1)];
}

/* Ends or restarts one relay or the first collector, so that their outages overlap at random. */
static void inject_event(struct fixture *fixture, bool allows_crashes)
{
	struct random *random = fixture->transfers.network.random;
	struct collector *collector = fixture->collectors;
	bool is_collector = random_get_bool(random, 0.4);
	struct host *host = is_collector ? collector->host : select_relay(fixture);

	if (!host->is_alive && is_collector) {
		start_collector_process(fixture, collector);
	} else if (!host->is_alive) {
		host_restart(host, random_get_bool(random, 0.3));
	} else if (!allows_crashes || random_get_bool(random, 0.4)) {
		host_stop(host);
	} else if (random_get_bool(random, 0.2)) {
		host_disconnect_all(host, DISCONNECT_RESET, 20 * KIB);
	} else {
		bool has_lost_power = random_get_bool(random, 0.3);

		collector->has_lost_power |= is_collector && has_lost_power;
		host_kill(host, has_lost_power ? DISCONNECT_BLACKHOLE : DISCONNECT_RESET);
	}
}

static void run_restarts(struct random *random, bool allows_crashes)
{
	struct fixture fixture;

	init_fixture(&fixture, random, random_get_between(random, 1, MAX_RELAYS));
	fixture.has_authorized_keys = random_get_bool(random, 0.5);
	add_collector(&fixture, fixture.relays[fixture.relay_count - 1]);
	if (random_get_bool(random, 0.5))
		add_collector(&fixture, select_relay(&fixture));
	for (size_t count = random_get_between(random, 1, MAX_SENDERS); count > 0; count--) {
		uint64_t duration_ns = random_get_between(random, SECOND, 30 * SECOND);
		size_t size = random_get_between(random, 100 * KIB, 2 * MIB);

		start_sender(&fixture,
			     random_get_bool(random, 0.7) ? fixture.relays[0]
							  : select_relay(&fixture),
			     size, duration_ns);
	}
	for (size_t count = random_get_between(random, 1, 40); count > 0; count--) {
		sim_network_run_for(&fixture.transfers.network,
				    random_get_size(random, 4 * SECOND));
		inject_event(&fixture, allows_crashes);
	}
	/* A process that is stopping may wait for a link that has gone silent. */
	sim_network_run_for(&fixture.transfers.network,
			    2 * fixture.transfers.network.limits.timeout_ns);
	for (size_t i = 0; i < fixture.relay_count; i++)
		if (!fixture.relays[i]->is_alive)
			host_restart(fixture.relays[i], false);
	if (!fixture.collectors[0].host->is_alive)
		start_collector_process(&fixture, fixture.collectors);
	assert_all_delivered(&fixture);
	assert_true(allows_crashes || fixture.repeated_count == 0);
	/* The sink of the second collector saw one pipe, and has checked it for duplicates. */
	for (size_t i = 0; fixture.collector_count > 1 && i < fixture.sender_count; i++)
		assert_int_equal(fixture.collectors[1].start_counts[i], 1);
	clear_fixture(&fixture);
}

static void clean_stops_lose_and_repeat_nothing(struct random *random)
{
	run_restarts(random, false);
}

static void crashes_lose_nothing_and_log_what_may_repeat(struct random *random)
{
	run_restarts(random, true);
}

static void another_key_cannot_replace_a_collector(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 2);
	fixture.has_authorized_keys = true;
	struct collector *store = add_collector(&fixture, fixture.relays[1]);

	start_sender(&fixture, fixture.relays[0], 200 * KIB, 10 * SECOND);
	sim_network_run_for(&fixture.transfers.network, 3 * SECOND);
	host_kill(store->host, DISCONNECT_RESET);

	/* It has the right to the name, and claims both --node and --id of the absent one. */
	struct host *impostor = sim_network_add_host(&fixture.transfers.network, ROLE_RECEIVER);

	host_set_rights(impostor, "receive=log");
	host_set_name(impostor, store->name);
	impostor->engine.node.id = store->host->engine.node.id;
	impostor->subscription = "log";
	host_dial_peer(impostor, fixture.relays[1]);
	sim_network_run_for(&fixture.transfers.network, MINUTE);
	assert_int_equal(fixture.pending_count, 1);
	assert_int_equal(store->start_counts[0], 1);
	start_collector_process(&fixture, store);
	assert_all_delivered(&fixture);
	clear_fixture(&fixture);
}

static size_t count_valid_links(const struct host *relay)
{
	const struct link_session *session;
	size_t count = 0;

	LIST_FOREACH (session, &relay->connector.connector.manager->table.sessions, entry) {
		const struct principal *principal =
			session->link ? link_get_principal(session->link) : nullptr;

		count += principal && principal->state == PRINCIPAL_VALID &&
			 link_get_state(session->link) == LINK_UP;
	}
	return count;
}

/* As SIGHUP at `relay`, after the line of `client` has changed to `rights`. */
static void change_rights(struct host *relay, struct host *client, const char *rights)
{
	struct principal *old_principal = client->principal;

	host_set_rights(client, rights);
	old_principal->state = PRINCIPAL_CHANGED;
	old_principal->successor = principal_retain(client->principal);
	principal_release(old_principal);
	sim_process_sync_and_wake(&relay->process);
	link_table_close_revoked_links(&relay->connector.connector.manager->table);
}

static void changed_rights_lose_nothing_and_close_no_other_link(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 1);
	fixture.has_authorized_keys = true;
	struct sim_network *network = &fixture.transfers.network;
	struct host *relay = fixture.relays[0];
	struct host *store = add_collector(&fixture, relay)->host;

	add_collector(&fixture, relay);
	struct host *sender = start_sender(&fixture, relay, 200 * KIB, 2 * MINUTE)->host;

	for (size_t i = 0; i < 4; i++) {
		struct host *client = random_get_bool(random, 0.5) ? store : sender;

		sim_network_run_for(network, random_get_between(random, 10 * SECOND, 15 * SECOND));
		assert_int_equal(count_valid_links(relay), 3);
		if (random_get_bool(random, 0.5)) { /* the link is then suspended */
			host_set_partition(client, 1);
			host_disconnect_all(client, DISCONNECT_RESET, 0);
			sim_network_run_for(network, SECOND);
		}
		change_rights(relay, client, client == store ? "receive=log" : "send=log,other");
		sim_network_run_for(network, MILLISECOND / 10);
		assert_int_equal(relay->connector.connector.manager->table.session_count, 2);
		assert_int_equal(count_valid_links(relay), 2);
		host_set_partition(client, 0);
	}
	assert_all_delivered(&fixture);
	clear_fixture(&fixture);
}

static void sender_waits_for_a_collector_that_starts_later(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 2);
	start_sender(&fixture, fixture.relays[0], 100 * KIB, SECOND);
	sim_network_run_for(&fixture.transfers.network, DEFAULT_ABSENCE_TIMEOUT_NS / 2);
	add_collector(&fixture, fixture.relays[1]);
	assert_all_delivered(&fixture);
	clear_fixture(&fixture);
}

static void sender_waits_a_bounded_time_for_an_absent_collector(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 2);
	struct collector *absent = add_collector(&fixture, fixture.relays[1]);
	struct collector *present = random_get_bool(random, 0.5)
					    ? add_collector(&fixture, select_relay(&fixture))
					    : nullptr;
	struct sender *sender = start_sender(&fixture, fixture.relays[0], 3 * MIB, 10 * SECOND);

	sim_network_run_for(&fixture.transfers.network, 3 * SECOND);
	host_kill(absent->host, DISCONNECT_RESET);
	sim_network_run_for(&fixture.transfers.network, DEFAULT_ABSENCE_TIMEOUT_NS - SECOND);
	assert_false(sender->source.is_done);
	wait_for_senders(&fixture, 5 * MINUTE);
	assert_error_contains(sender, "did not return within 60m");
	assert_error_contains(sender, "unconfirmed messages are lost");
	if (present)
		assert_all_stored(&fixture, present);
	clear_fixture(&fixture);
}

static void outage_of_the_relay_does_not_count_as_absence(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 1);
	add_collector(&fixture, fixture.relays[0]);
	start_sender(&fixture, fixture.relays[0], MIB, 10 * SECOND);
	sim_network_run_for(&fixture.transfers.network, 3 * SECOND);
	host_kill(fixture.relays[0], DISCONNECT_RESET);
	sim_network_run_for(&fixture.transfers.network, 2 * DEFAULT_ABSENCE_TIMEOUT_NS);
	host_restart(fixture.relays[0], false);
	assert_all_delivered(&fixture);
	assert_int_equal(fixture.repeated_count, 0);
	clear_fixture(&fixture);
}

/* Unlike host_count_links(), it includes suspended links. */
static size_t count_sessions(const struct host *relay)
{
	return relay->connector.connector.manager->table.session_count;
}

static void killed_sender_leaves_no_link_and_no_pipe(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 1);
	struct host *relay = fixture.relays[0];
	struct collector *collector = add_collector(&fixture, relay);
	struct sender *sender = start_sender(&fixture, relay, MIB, 10 * SECOND);

	sim_network_run_for(&fixture.transfers.network, 3 * SECOND);
	host_kill(sender->host, DISCONNECT_RESET);
	sim_network_run_for(&fixture.transfers.network, DEFAULT_ABSENCE_TIMEOUT_NS - MINUTE);
	assert_int_equal(count_sessions(relay), 2);
	sim_network_run_for(&fixture.transfers.network, 2 * MINUTE);
	assert_int_equal(count_sessions(relay), 1);
	sim_network_run_for(&fixture.transfers.network, DEFAULT_ABSENCE_TIMEOUT_NS);
	assert_true(LIST_EMPTY(&collector->host->sinks));
	assert_int_equal(collector->completion_counts[0], 0);
	clear_fixture(&fixture);
}

static void sender_continues_after_the_relay_has_dropped_its_link(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 1);
	add_collector(&fixture, fixture.relays[0]);
	struct sender *sender = start_sender(&fixture, fixture.relays[0], MIB, 10 * SECOND);

	sim_network_run_for(&fixture.transfers.network, 3 * SECOND);
	host_set_partition(sender->host, 1);
	sim_network_run_for(&fixture.transfers.network,
			    random_get_between(random, 1, 2) * DEFAULT_ABSENCE_TIMEOUT_NS +
				    5 * MINUTE);
	assert_int_equal(count_sessions(fixture.relays[0]), 1);
	host_set_partition(sender->host, 0);
	assert_all_delivered(&fixture);
	assert_int_equal(fixture.repeated_count, 0);
	clear_fixture(&fixture);
}

static void
command_sink_survives_a_restart_of_a_relay_but_not_of_its_receiver(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 2);
	fixture.sink_config.is_command = true;
	struct collector *collector = add_collector(&fixture, fixture.relays[1]);
	struct sender *sender = start_sender(&fixture, fixture.relays[0], 2 * MIB, 60 * SECOND);
	struct host *relay = select_relay(&fixture);

	sim_network_run_for(&fixture.transfers.network, 5 * SECOND);
	host_kill(relay, DISCONNECT_RESET);
	host_restart(relay, false);
	sim_network_run_for(&fixture.transfers.network, 15 * SECOND);
	if (random_get_bool(random, 0.5)) {
		assert_all_delivered(&fixture);
		assert_int_equal(collector->start_counts[0], 1);
	} else {
		host_kill(collector->host, DISCONNECT_RESET);
		start_collector_process(&fixture, collector);
		wait_for_senders(&fixture, MINUTE);
		assert_error_contains(sender, "unconfirmed messages cannot be redelivered");
	}
	clear_fixture(&fixture);
}

static void ignore_wakeup(struct task *)
{
}

/* A relay that receives an attempt from a group offers it like this. */
static void collector_declines_an_attempt_without_its_reference(struct random *random)
{
	struct fixture fixture;
	struct port ingress = {};
	struct task producer;

	init_fixture(&fixture, random, 1);
	struct collector *collector = add_collector(&fixture, fixture.relays[0]);
	struct engine_context *engine = &collector->host->engine;
	struct sender *sender = start_sender(&fixture, fixture.relays[0], 100 * KIB, 10 * SECOND);

	sim_network_run_for(&fixture.transfers.network, 5 * SECOND);
	struct pipe_info info = *sender->source.pipe->info;

	info.uuid = attempt_derive_uuid(&info.uuid, (uint32_t)random_get_between(random, 1, 300));
	task_init(&producer, engine->scheduler, ignore_wakeup);
	struct pipe *copy = pipe_create(&info, &producer, nullptr);

	switch_attach_port(&engine->pipe_switch, &ingress);
	switch_offer_pipe(&ingress, copy);
	assert_true(copy->is_consumer_detached);
	assert_int_equal(pipe_peek_response(copy)->kind, RESPONSE_DECLINE);
	pipe_detach_producer(copy);
	switch_detach_port(&ingress);
	task_cancel(&producer);
	assert_all_delivered(&fixture);
	clear_fixture(&fixture);
}

static void group_receiver_survives_a_collector_but_not_its_relay(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 2);
	host_join_group(fixture.relays[1], 0);
	struct collector *collector = add_collector(&fixture, select_relay(&fixture));
	struct collector *member = &fixture.collectors[fixture.collector_count++];

	member->host = sim_network_add_group_subscriber(&fixture.transfers.network, 0, "log");
	member->name = member->host->engine.node.name;
	struct sender *sender = start_sender(&fixture, fixture.relays[0], MIB, 30 * SECOND);

	sim_network_run_for(&fixture.transfers.network, 8 * SECOND);
	if (random_get_bool(random, 0.5)) {
		host_kill(collector->host, DISCONNECT_RESET);
		start_collector_process(&fixture, collector);
		assert_all_delivered(&fixture);
	} else {
		host_kill(fixture.relays[1], DISCONNECT_RESET);
		host_restart(fixture.relays[1], false);
		wait_for_senders(&fixture, 5 * MINUTE);
		assert_error_contains(sender, member->name);
		assert_int_equal(member->completion_counts[0], 0);
		assert_all_stored(&fixture, collector);
	}
	clear_fixture(&fixture);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(clean_stops_lose_and_repeat_nothing, 25),
		SEEDED_TEST(crashes_lose_nothing_and_log_what_may_repeat, 25),
		SEEDED_TEST(another_key_cannot_replace_a_collector, 2),
		SEEDED_TEST(changed_rights_lose_nothing_and_close_no_other_link, 6),
		SEEDED_TEST(sender_waits_for_a_collector_that_starts_later, 2),
		SEEDED_TEST(sender_waits_a_bounded_time_for_an_absent_collector, 4),
		SEEDED_TEST(outage_of_the_relay_does_not_count_as_absence, 2),
		SEEDED_TEST(killed_sender_leaves_no_link_and_no_pipe, 2),
		SEEDED_TEST(sender_continues_after_the_relay_has_dropped_its_link, 4),
		SEEDED_TEST(command_sink_survives_a_restart_of_a_relay_but_not_of_its_receiver, 6),
		SEEDED_TEST(collector_declines_an_attempt_without_its_reference, 2),
		SEEDED_TEST(group_receiver_survives_a_collector_but_not_its_relay, 6),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
