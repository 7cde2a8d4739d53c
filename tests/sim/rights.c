/*
 * The rights of authenticated peers, in meshes of relays and against a scripted peer. For every
 * offer, support/sim_transfer.c checks the rights of both ends and the name of the origin.
 */
#include <fnmatch.h>

#include "base/memory.h"
#include "support/mock_peer.h"
#include "support/sim_batch.h"
#include "support/test.h"
#include "support/test_principal.h"
#include "support/topology.h"

constexpr size_t MAX_RELAY_COUNT = 4;
constexpr size_t RECEIVER_COUNT = 6;
constexpr size_t TRANSFER_COUNT = 8;
constexpr uint32_t PIPE_NUMBER = 1;
/* The first pipe that the link under test opens, as numbered in the peer's frames. */
constexpr uint32_t LINK_PIPE_NUMBER = PIPE_NUMBER | FRAME_PIPE_PEER_INITIATED;
constexpr struct id CLAIMED_ID = { { 0xaa, 1 } };

static const char *const NAMES[] = { "job", "jam", "web.log", "web.db", "db.log" };
static const char *const PATTERNS[] = { "*",     "*",      "job",  "jam",    "j*",    "ja?",
					"*.log", "web.db", "web*", "[dw]*g", "*b.l*", "none" };

/* A host, and the two patterns of its right, for an oracle that is independent of the code. */
struct client {
	struct host *host;
	const char *patterns[2];
};

struct fixture {
	struct sim_transfer_set transfers;
	struct host *relays[MAX_RELAY_COUNT];
	size_t relay_count;
	struct client receivers[RECEIVER_COUNT];
};

static const char *select_pattern(struct random *random)
{
	return PATTERNS[random_get_below(random, COUNT_OF(PATTERNS))];
}

static bool has_right(const struct client *client, const char *name)
{
	return fnmatch(client->patterns[0], name, 0) == 0 ||
	       fnmatch(client->patterns[1], name, 0) == 0;
}

static bool should_receive(const struct client *receiver, const char *name)
{
	return has_right(receiver, name) && fnmatch(receiver->host->subscription, name, 0) == 0;
}

static void init_fixture(struct fixture *fixture, struct random *random)
{
	struct sim_network *network = &fixture->transfers.network;

	sim_transfer_set_init(&fixture->transfers, random);
	fixture->relay_count = topology_add_random_mesh(network, fixture->relays, MAX_RELAY_COUNT);
}

static void dial_any_relay(struct fixture *fixture, struct host *host)
{
	host_dial_peer(
		host,
		fixture->relays[random_get_below(host->network->random, fixture->relay_count)]);
}

/* Every client claims the same --id. */
static struct host *add_host(struct fixture *fixture, enum link_role role, const char *rights)
{
	struct host *host = sim_network_add_host(&fixture->transfers.network, role);

	host->engine.node.id = CLAIMED_ID;
	host_set_rights(host, rights);
	return host;
}

static struct host *add_receiver(struct fixture *fixture, const char *pattern, const char *rights)
{
	struct host *host = add_host(fixture, ROLE_RECEIVER, rights);

	host->subscription = pattern;
	dial_any_relay(fixture, host);
	return host;
}

static struct client add_random_client(struct fixture *fixture, enum link_role role)
{
	struct random *random = fixture->transfers.network.random;
	struct client client = { .patterns[0] = select_pattern(random) };

	client.patterns[1] = select_pattern(random);
	char *rights = text_format("%s=%s,%s", role == ROLE_SENDER ? "send" : "receive",
				   client.patterns[0], client.patterns[1]);

	client.host = add_host(fixture, role, rights);
	if (role == ROLE_SENDER)
		client.host->resume_timeout_ns = random_get_bool(random, 0.3) ? NEVER : 0;
	else
		client.host->subscription = select_pattern(random);
	dial_any_relay(fixture, client.host);
	free(rights);
	return client;
}

static void add_random_receivers(struct fixture *fixture)
{
	for (size_t i = 0; i < RECEIVER_COUNT; i++)
		fixture->receivers[i] = add_random_client(fixture, ROLE_RECEIVER);
	sim_network_run_for(&fixture->transfers.network, SECOND);
}

static void run_random_transfer(struct fixture *fixture, struct random *random)
{
	struct client sender = add_random_client(fixture, ROLE_SENDER);
	const char *name = NAMES[random_get_below(random, COUNT_OF(NAMES))];
	struct sim_transfer_config config = { name, 3, .expected_count = 1 };
	uint32_t receiver_count = 0;

	/* Between relays, a route that is wider than its subscription may attract a connection. */
	config.is_duplex = fixture->relay_count == 1 && random_get_bool(random, 0.5);
	config.kind = config.is_duplex || random_get_bool(random, 0.5) ? PIPE_BYTES : PIPE_LINES;
	config.accepts_replies = !config.is_duplex && random_get_bool(random, 0.5);
	for (size_t i = 0; i < RECEIVER_COUNT; i++)
		receiver_count += should_receive(&fixture->receivers[i], name);
	struct sim_transfer *transfer = sim_transfer_start(sender.host, config);
	bool is_permitted = has_right(&sender, name);

	/* Nobody waits for a receiver without the right, and --resume does not retry a denial. */
	sim_transfer_set_wait_all(&fixture->transfers,
				  is_permitted && receiver_count == 0 ? 2 * HOUR : SECOND);
	assert_int_equal(transfer->has_succeeded, is_permitted && receiver_count > 0);
	if (!is_permitted)
		assert_string_contains(sim_source_get_error(&transfer->source),
				       "has no right to send");
	if (!transfer->has_succeeded)
		return;
	assert_int_equal(transfer->confirmed_count, config.is_duplex ? 1 : receiver_count);
	assert_int_equal(transfer->reply_count, config.accepts_replies ? receiver_count : 0);
}

static void pipes_reach_exactly_the_receivers_with_the_right(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random);
	fixture.transfers.network.limits.timeout_ns = 10 * SECOND;
	add_random_receivers(&fixture);
	for (size_t i = 0; i < TRANSFER_COUNT; i++)
		run_random_transfer(&fixture, random);
	sim_transfer_set_check_and_clear(&fixture.transfers);
}

/* support/sim_batch.c checks that no manifest shows a name without both rights. */
static void nobody_misses_a_listed_pipe_that_a_right_excludes(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random);
	struct host *receivers[] = { add_receiver(&fixture, "*", "receive=*"),
				     add_receiver(&fixture, "*", "receive=job"),
				     add_receiver(&fixture, "j*", "receive=*b") };
	struct host *sender = add_host(&fixture, ROLE_SENDER,
				       random_get_bool(random, 0.5) ? "send=*" : "send=job");

	sim_network_run_for(&fixture.transfers.network, SECOND);
	dial_any_relay(&fixture, sender);
	sim_batch_start(sender,
			&(struct sim_batch_config){ { .unit_count = 100, .expected_count = 1 },
						    .pipe_count = 7,
						    .max_open_count = 2,
						    .open_interval_ns = 10 * MILLISECOND });
	sim_transfer_set_wait_all(&fixture.transfers, SECOND);
	sim_network_run_for(&fixture.transfers.network, SECOND);
	for (size_t i = 0; i < COUNT_OF(receivers); i++) {
		struct manifest_summary summary = receivers[i]->last_manifest_summary;

		assert_int_equal(receivers[i]->manifest_result_count, 1);
		assert_int_equal(summary.missing_count + summary.unnamed_count, 0);
	}
	sim_transfer_set_check_and_clear(&fixture.transfers);
}

static void pipe_that_is_named_by_an_id_needs_the_right_to_that_name(struct random *random)
{
	struct id_text name = id_format(&CLAIMED_ID);
	struct fixture fixture;

	init_fixture(&fixture, random);
	add_receiver(&fixture, "job", "receive=job");
	struct host *addressee = add_receiver(&fixture, "job", "receive=*");
	struct host *sender = add_host(&fixture, ROLE_SENDER, "send=*");

	sim_network_run_for(&fixture.transfers.network, SECOND);
	dial_any_relay(&fixture, sender);
	struct sim_transfer *transfer = sim_transfer_start(
		sender, (struct sim_transfer_config){ name.text, 100, .expected_count = 1 });

	sim_transfer_set_wait_all(&fixture.transfers, SECOND);
	assert_true(transfer->has_succeeded);
	assert_int_equal(sim_transfer_get_outcome(transfer, addressee)->completion_count, 1);
	sim_transfer_set_check_and_clear(&fixture.transfers);
}

/* A subscriber knows both identifiers, and can predict the UUIDs of later attempts. */
static void uuid_and_manifest_id_of_another_sender_have_no_effect_on_it(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random);
	struct sim_network *network = &fixture.transfers.network;
	struct host *sender = add_host(&fixture, ROLE_SENDER, "send=job");
	struct host *impostor = add_host(&fixture, ROLE_SENDER, "send=other");

	add_receiver(&fixture, "job", "receive=job");
	host_dial_peer(impostor, fixture.relays[0]);
	sim_network_run_for(network, SECOND);
	network->latency_ns = 100 * MILLISECOND;
	host_dial_peer(sender, fixture.relays[0]);
	struct sim_batch *batch = sim_batch_start(
		sender, &(struct sim_batch_config){ { .unit_count = 100, .expected_count = 1 },
						    .pipe_count = 2,
						    .max_open_count = 2 });

	sim_network_run_for(network, MILLISECOND);
	const struct sim_transfer *transfer = batch->transfers[0];
	struct manifest_reference reference = transfer->config.manifest;
	struct pipe_info info = transfer->source.info;

	info.name = "other";
	info.attributes = (struct attribute_list){ (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){}, 0 };
	reference.pipe_count++;
	attribute_list_add_manifest_reference(&info.attributes, &reference);
	struct pipe *imitation = pipe_create(&info, nullptr, nullptr);

	switch_offer_pipe(&impostor->source_port, imitation);
	sim_transfer_set_wait_all(&fixture.transfers, 2 * SECOND);
	assert_true(transfer->has_succeeded);
	pipe_detach_producer(imitation);
	sim_transfer_set_check_and_clear(&fixture.transfers);
}

static void attracted_connections_stay_within_the_right(struct random *random)
{
	struct fixture fixture = { .relay_count = 3 };

	sim_transfer_set_init(&fixture.transfers, random);
	topology_add_chain(&fixture.transfers.network, fixture.relays, fixture.relay_count);
	struct host *near = add_host(&fixture, ROLE_RECEIVER, "receive=other*");
	struct host *far = add_host(&fixture, ROLE_RECEIVER, "receive=job");
	struct host *sender = add_host(&fixture, ROLE_SENDER, "send=job");

	near->subscription = far->subscription = "*";
	host_dial_peer(near, fixture.relays[0]);
	host_dial_peer(far, fixture.relays[2]);
	host_dial_peer(sender, fixture.relays[0]);
	sim_network_run_for(&fixture.transfers.network, SECOND);
	struct sim_transfer *transfer = sim_transfer_start(
		sender,
		(struct sim_transfer_config){ "job", 100, .expected_count = 1, .is_duplex = true });

	sim_transfer_set_wait_all(&fixture.transfers, SECOND);
	assert_true(transfer->has_succeeded);
	sim_transfer_set_check_and_clear(&fixture.transfers);
}

static void authenticated_subscriber_is_discovered_by_name_and_by_id(struct random *random)
{
	struct id_text id = id_format(&CLAIMED_ID);
	const char *names[] = { "job", id.text };
	struct fixture fixture = { .relay_count = 1 };
	struct sim_network *network = &fixture.transfers.network;

	sim_transfer_set_init(&fixture.transfers, random);
	network->has_discovery = true;
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		fixture.relays[0] = sim_network_add_host(network, ROLE_RELAY);
		add_receiver(&fixture, "job", i == 0 ? "receive=job" : "receive=*");
		struct sim_transfer *transfer = sim_transfer_start_via_relay(
			sim_network_add_host(network, ROLE_RELAY),
			(struct sim_transfer_config){ names[i], 100, .expected_count = 1 });

		sim_transfer_set_wait_all(&fixture.transfers, 2 * SECOND);
		assert_true(transfer->has_succeeded);
	}
	sim_transfer_set_check_and_clear(&fixture.transfers);
}

/* A scripted peer, "client". Its link does not drain the output, which the tests search. */

static void init_peer(struct mock_peer *peer, enum link_role role, const char *rights)
{
	mock_peer_init(peer, role);
	peer->principal = test_principal_create("client", rights);
	peer->hello.node.id = CLAIMED_ID;
	peer->is_read_paused = true;
}

static bool has_sent_text(struct mock_peer *peer, const char *text)
{
	struct byte_queue *output = &peer->connection->output;
	uint8_t buffer[16 * KIB];
	size_t size = byte_queue_read_bytes(output, buffer, sizeof(buffer));

	return memmem(buffer, size, text, strlen(text)) != nullptr;
}

static void send_response(struct mock_peer *peer, const struct response *response)
{
	FRAME_FIELDS(fields);

	codec_encode_response(&fields, response);
	mock_peer_send_frame(peer,
			     (struct frame_header){ FRAME_ANSWER, .pipe_number = LINK_PIPE_NUMBER },
			     &fields);
}

TEST(role_without_its_right_is_refused_before_a_link_starts)
{
	static const struct {
		enum link_role role, peer_role;
		const char *rights, *connect_patterns, *reason;
	} cases[] = {
		{ ROLE_RECEIVER, ROLE_RELAY, "send=* receive=*", nullptr, "link as a relay" },
		{ ROLE_RELAY, ROLE_OBSERVER, "send=* receive=*", nullptr, "request --status" },
		{ ROLE_RECEIVER, ROLE_SENDER, "receive=*", nullptr, "send any pipe" },
		{ ROLE_SENDER, ROLE_RECEIVER, "send=*", nullptr, "receive any pipe" },
		{ ROLE_RECEIVER, ROLE_SENDER, "send=* receive=db", "db/ssh", "receive ssh" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		char *reason = text_format("node client has no right to %s", cases[i].reason);
		struct mock_peer peer;

		init_peer(&peer, cases[i].role, cases[i].rights);
		peer.hello.role = cases[i].peer_role;
		peer.hello.forwarding = (struct forwarding){ cases[i].connect_patterns != nullptr,
							     cases[i].connect_patterns };
		mock_peer_dial_link(&peer);
		assert_null(peer.link);
		assert_true(has_sent_text(&peer, reason));
		assert_int_equal(peer.manager->table.first_peer, FIRST_PEER_NONE);
		assert_true(mock_peer_clear(&peer));
		free(reason);
	}
}

TEST(open_gets_the_authenticated_origin_or_reaches_no_sink)
{
	const struct node victim = { { { 0xbb } }, "victim" };
	const struct pipe_info denied[] = {
		{ .name = "secret" },
		{ .name = "secret", .is_duplex = true },
		{ .name = "log", .destination_id = victim.id },
		{ .name = MANIFEST_PIPE_NAME },
	};
	struct mock_peer peer;

	init_peer(&peer, ROLE_RECEIVER, "send=log,*manifest");
	mock_peer_dial_link(&peer);
	for (uint32_t i = 0; i < COUNT_OF(denied); i++) {
		mock_peer_send_open(&peer, PIPE_NUMBER + 1 + i, &denied[i], FRAME_STARTED);
		assert_true(has_sent_text(&peer, "node client has no right to send"));
	}
	assert_int_equal(peer.pipe_count, 0);
	mock_peer_send_open(&peer, PIPE_NUMBER,
			    &(struct pipe_info){ .name = "log", .origin = victim }, 0);
	assert_string_equal(peer.pipes[0]->info->origin.name, "client");
	assert_false(id_is_equal(&peer.pipes[0]->info->origin.id, &victim.id));
	assert_false(id_is_equal(&peer.pipes[0]->info->origin.id, &CLAIMED_ID));
	assert_true(mock_peer_clear(&peer));
}

TEST(pipe_without_the_right_fails_and_its_name_is_not_sent)
{
	struct mock_peer peer;

	init_peer(&peer, ROLE_SENDER, "receive=log");
	mock_peer_dial_link(&peer);
	struct pipe *pipe = mock_peer_offer_pipe(&peer, &(struct pipe_info){ .name = "secret" });

	assert_string_contains(pipe_peek_response(pipe)->reason,
			       "node client has no right to receive secret");
	pipe_detach_producer(pipe);
	link_shut_down(peer.link);
	mock_peer_advance_time(&peer, 0);
	assert_null(peer.link);
	assert_false(has_sent_text(&peer, "secret"));
	assert_true(mock_peer_clear(&peer));
}

TEST(every_response_gets_the_authenticated_subscriber)
{
	static const enum response_kind kinds[] = { RESPONSE_JOIN, RESPONSE_DECLINE,
						    RESPONSE_CONFIRM, RESPONSE_KEPT,
						    RESPONSE_FAILED };
	struct mock_peer peer;

	init_peer(&peer, ROLE_SENDER, "receive=log");
	mock_peer_dial_link(&peer);
	struct pipe *pipe = mock_peer_offer_pipe(
		&peer, &(struct pipe_info){ .name = "log", .expected_count = 2 });

	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		send_response(&peer,
			      &(struct response){ kinds[i], .subscriber = { { { 1, (uint8_t)i } },
									    "victim" } });
		const struct node *subscriber = &pipe_peek_response(pipe)->subscriber;

		assert_string_equal(subscriber->name, "client");
		assert_true(id_is_equal(&subscriber->id, &link_get_peer(peer.link)->node.id));
		pipe_pop_response(pipe);
	}
	send_response(&peer, &(struct response){ RESPONSE_DECLINE, .subscriber.name = "victim" });
	assert_string_equal(pipe_peek_response(pipe)->subscriber.name, "");
	pipe_detach_producer(pipe);
	assert_true(mock_peer_clear(&peer));
}

/* Returns whether the reply has reached a sink. */
static bool send_reply(struct mock_peer *peer, const char *name, const struct pipe_info *request)
{
	struct pipe_info info = { .name = name,
				  .destination_id = request->origin.id,
				  .attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };
	size_t old_count = peer->pipe_count;

	attribute_list_add_request_uuid(&info.attributes, &request->uuid);
	mock_peer_send_open(peer, peer->end.frame_sequence + 1, &info, FRAME_STARTED);
	return peer->pipe_count > old_count;
}

TEST(reply_is_admitted_only_while_its_request_is_open)
{
	const struct pipe_info request = { .uuid = { { 1 } },
					   .name = "job",
					   .origin = { { { 2 } }, "real" },
					   .expected_count = 1,
					   .accepts_replies = true };
	struct pipe_info other_uuid = request, other_origin = request;
	struct mock_peer peer;

	other_uuid.uuid.bytes[0]++;
	other_origin.origin.id.bytes[0]++;
	init_peer(&peer, ROLE_SENDER, "receive=job");
	mock_peer_dial_link(&peer);
	assert_false(send_reply(&peer, "job.stdout", &request));
	struct pipe *pipe = mock_peer_offer_pipe(&peer, &request);

	assert_false(send_reply(&peer, "job.stdout", &other_uuid));
	assert_false(send_reply(&peer, "job.stdout", &other_origin));
	assert_false(send_reply(&peer, "other.stdout", &request));
	assert_true(send_reply(&peer, "job.stdout", &request));
	assert_true(send_reply(&peer, "job.stderr", &request));
	mock_peer_send_frame(&peer,
			     (struct frame_header){ FRAME_CLOSE, .pipe_number = LINK_PIPE_NUMBER },
			     nullptr);
	assert_false(send_reply(&peer, "job.stdout", &request));
	pipe_detach_producer(pipe);
	assert_true(mock_peer_clear(&peer));
}

/* Another key has the link's id and secret, and its --id. */
TEST(only_the_same_principal_can_resume_replace_or_join_a_link)
{
	struct mock_peer peer;

	init_peer(&peer, ROLE_RECEIVER, "send=log");
	peer.hello.link_id.bytes[0] = 1;
	peer.hello.resume_timeout_ns = MINUTE;
	peer.hello.forwarding.operand_checksum = 1;
	mock_peer_dial_link(&peer);
	struct principal *owner = peer.principal;

	peer.principal = test_principal_create("other", "send=log");
	for (uint8_t link_id = 1; link_id <= 2; link_id++) {
		peer.hello.link_id.bytes[0] = link_id;
		mock_peer_dial_link(&peer);
		assert_int_equal(link_get_state(peer.link), LINK_SUSPENDED);
		assert_string_equal(link_get_peer(peer.link)->node.name, "client");
	}
	peer.hello.link_id.bytes[0] = 1;
	peer.is_subflow = true;
	mock_peer_dial_link(&peer);
	assert_true(has_sent_text(&peer, "the link to add a connection to is unknown"));
	principal_release(peer.principal);
	peer.principal = owner;
	peer.is_subflow = false;
	mock_peer_dial_link(&peer);
	assert_int_equal(link_get_state(peer.link), LINK_UP);
	assert_true(mock_peer_clear(&peer));
}

static void generate_text(struct random *random, const char *const *tokens, size_t token_count,
			  char text[static 32])
{
	text[0] = '\0';
	for (size_t count = random_get_between(random, 1, 4); count > 0; count--)
		strlcat(text, tokens[random_get_below(random, token_count)], 32);
}

static void relations_of_patterns_hold_for_every_name(struct random *random)
{
	static const char *const tokens[] = { "a", "b", "*", "?", "[ab]", "[!a]", "\\a", "]", "*" };
	char a[32], b[32], name[32];

	generate_text(random, tokens, COUNT_OF(tokens), a);
	generate_text(random, tokens, COUNT_OF(tokens), b);
	for (int i = 0; i < 50; i++) {
		generate_text(random, (const char *[]){ "a", "b", "a", "b", "]" }, 5, name);
		if (pattern_matches(b, name) && pattern_includes(a, b))
			assert_true(pattern_matches(a, name));
		if (pattern_matches(a, name) && pattern_matches(b, name))
			assert_true(pattern_may_overlap(a, b));
	}
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(pipes_reach_exactly_the_receivers_with_the_right, 30),
		SEEDED_TEST(nobody_misses_a_listed_pipe_that_a_right_excludes, 10),
		SEEDED_TEST(pipe_that_is_named_by_an_id_needs_the_right_to_that_name, 10),
		SEEDED_TEST(uuid_and_manifest_id_of_another_sender_have_no_effect_on_it, 4),
		SEEDED_TEST(attracted_connections_stay_within_the_right, 1),
		SEEDED_TEST(authenticated_subscriber_is_discovered_by_name_and_by_id, 2),
		cmocka_unit_test(role_without_its_right_is_refused_before_a_link_starts),
		cmocka_unit_test(open_gets_the_authenticated_origin_or_reaches_no_sink),
		cmocka_unit_test(pipe_without_the_right_fails_and_its_name_is_not_sent),
		cmocka_unit_test(every_response_gets_the_authenticated_subscriber),
		cmocka_unit_test(reply_is_admitted_only_while_its_request_is_open),
		cmocka_unit_test(only_the_same_principal_can_resume_replace_or_join_a_link),
		SEEDED_TEST(relations_of_patterns_hold_for_every_name, 3000),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
