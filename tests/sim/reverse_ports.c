/* Connections in both directions of a tunnel, directly or through relays, under faults. */
#include "base/units.h"
#include "support/sim_transfer.h"
#include "support/test.h"

constexpr uint64_t TRANSFER_TIMEOUT_NS = 10 * MINUTE;
constexpr size_t MAX_RELAY_COUNT = 2;

/* Both ends serve the name that they forward, so each could wrongly connect to itself. */
constexpr char PORT_NAME[] = "port";

struct tunnel {
	struct sim_transfer_set transfers;
	struct host *sender, *receiver;
};

static struct host *add_tunnel_end(struct sim_network *network, enum link_role role)
{
	struct host *host = sim_network_add_host(network, role);

	host->subscription = PORT_NAME;
	host->forwarding_checksum = 1;
	host->has_reverse_sources = role == ROLE_RECEIVER;
	host->resume_timeout_ns = NEVER;
	return host;
}

static void start_tunnel(struct tunnel *tunnel, struct random *random, size_t relay_count)
{
	struct sim_network *network = &tunnel->transfers.network;

	sim_transfer_set_init(&tunnel->transfers, random);
	struct host *previous = tunnel->sender = add_tunnel_end(network, ROLE_SENDER);

	tunnel->receiver = add_tunnel_end(network, ROLE_RECEIVER);
	for (size_t i = 0; i < relay_count; i++) {
		struct host *relay = sim_network_add_host(network, ROLE_RELAY);

		host_dial_peer(previous, relay);
		previous = relay;
	}
	if (relay_count > 0)
		host_dial_peer(tunnel->receiver, previous);
	else
		host_dial_peer(previous, tunnel->receiver);
	sim_network_run_for(network, SECOND);
}

/* The connection lasts for about 2 s. */
static struct sim_transfer *start_connection(struct host *host)
{
	return sim_transfer_start(
		host, (struct sim_transfer_config){
			      PORT_NAME, 100 * KIB, .read_interval_ns = 20 * MILLISECOND,
			      .read_size = KIB, .expected_count = 1, .is_duplex = true });
}

static void assert_echoed_by(struct sim_transfer *connection, const struct host *server)
{
	assert_true(connection->has_succeeded);
	assert_int_equal(connection->echoed_bytes, connection->config.unit_count);
	assert_int_equal(sim_transfer_get_outcome(connection, server)->completion_count, 1);
}

/* Opens a connection in each direction, and breaks a link `disconnect_count` times during them. */
static void check_both_directions(struct tunnel *tunnel, uint64_t disconnect_count)
{
	struct sim_network *network = &tunnel->transfers.network;
	struct random *random = network->random;
	struct sim_transfer *forward = start_connection(tunnel->sender);
	struct sim_transfer *reverse = start_connection(tunnel->receiver);

	for (uint64_t i = 0; i < disconnect_count; i++) {
		sim_network_run_for(network, random_get_between(random, 0, 400 * MILLISECOND));
		size_t max_delay_bytes = random_get_between(random, 0, 4 * KIB);

		host_disconnect_all(random_get_bool(random, 0.5) ? tunnel->sender
								 : tunnel->receiver,
				    DISCONNECT_RESET, max_delay_bytes);
	}
	sim_transfer_set_wait_all(&tunnel->transfers, TRANSFER_TIMEOUT_NS);
	assert_echoed_by(forward, tunnel->receiver);
	assert_echoed_by(reverse, tunnel->sender);
}

static void connections_survive_disconnects(struct random *random)
{
	struct tunnel tunnel;

	start_tunnel(&tunnel, random, random_get_between(random, 0, MAX_RELAY_COUNT));
	check_both_directions(&tunnel, random_get_between(random, 1, 6));
	assert_true(tunnel.sender->is_alive && tunnel.receiver->is_alive);
	sim_transfer_set_check_and_clear(&tunnel.transfers);
}

static void receiver_restart_fails_only_open_connections(struct random *random)
{
	struct tunnel tunnel;
	struct sim_network *network = &tunnel.transfers.network;

	start_tunnel(&tunnel, random, 0);
	struct sim_transfer *forward = start_connection(tunnel.sender);
	struct sim_transfer *reverse = start_connection(tunnel.receiver);

	sim_network_run_for(network, random_get_between(random, 500 * MILLISECOND, SECOND));
	if (random_get_bool(random, 0.5))
		host_kill(tunnel.receiver, DISCONNECT_RESET);
	else
		host_stop(tunnel.receiver);
	sim_network_run_for(network, 5 * SECOND);
	assert_false(tunnel.receiver->is_alive);
	tunnel.receiver = host_restart_receiver(tunnel.receiver);
	sim_network_run_for(network, 10 * MINUTE);
	assert_true(forward->is_done && !forward->has_succeeded);
	assert_true(reverse->is_done && !reverse->has_succeeded);
	check_both_directions(&tunnel, 0);
	sim_transfer_set_check_and_clear(&tunnel.transfers);
}

static void interrupted_end_exits_0_with_open_connections(struct random *random)
{
	struct tunnel tunnel;
	struct sim_network *network = &tunnel.transfers.network;

	start_tunnel(&tunnel, random, random_get_between(random, 0, MAX_RELAY_COUNT));
	struct host *host = random_get_bool(random, 0.5) ? tunnel.sender : tunnel.receiver;
	start_connection(host);
	struct sim_transfer *incoming =
		start_connection(host == tunnel.sender ? tunnel.receiver : tunnel.sender);

	sim_network_run_for(network, random_get_between(random, 0, SECOND));
	host_stop(host);
	sim_network_run_for(network, 5 * SECOND);
	assert_int_equal(host->exit_status, 0);
	assert_false(incoming->has_succeeded);
	sim_transfer_set_check_and_clear(&tunnel.transfers);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(connections_survive_disconnects, 60),
		SEEDED_TEST(receiver_restart_fails_only_open_connections, 20),
		SEEDED_TEST(interrupted_end_exits_0_with_open_connections, 60),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
