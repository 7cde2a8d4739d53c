/* How much time the hops of a chain of relays add to a transfer. */
#include "base/memory.h"
#include "support/sim_transfer.h"
#include "support/test.h"
#include "support/topology.h"

constexpr size_t MAX_RELAY_COUNT = 16;
constexpr uint64_t RATE_200_MBIT = 200 * 1000 * 1000 / 8;
constexpr uint64_t LATENCY_NS = 50 * MICROSECOND;
/* The largest power of 2 that RATE_200_MBIT carries in the 3 ms of FRAME_SIZE_TO_RELAY. */
constexpr uint64_t MAX_FRAME_BYTES = 64 * KIB;
/* A simulated connection delivers each write, of up to this size, as one packet. */
constexpr uint64_t MAX_PACKET_BYTES = 64 * KIB;

static uint64_t count_sent_frames(const struct host *relay)
{
	const struct link_session *session;
	uint64_t frame_count = 0;

	LIST_FOREACH (session, &relay->relay.links->table.sessions, entry)
		frame_count += link_get_counters(session->link).sent_frame_count;
	return frame_count;
}

/* Returns the time in which 8M pass `relay_count` relays. */
static uint64_t measure_chain_ns(struct random *random, size_t relay_count)
{
	struct sim_transfer_set transfers;
	struct sim_network *network = &transfers.network;
	struct host *relays[MAX_RELAY_COUNT];

	sim_transfer_set_init(&transfers, random);
	network->connection_rate = RATE_200_MBIT;
	network->latency_ns = LATENCY_NS;
	topology_add_chain(network, relays, relay_count);
	sim_network_add_subscriber(relays[relay_count - 1], "image");
	sim_network_run_for(network, SECOND);
	uint64_t start_ns = network->scheduler.now_ns;
	struct sim_transfer *image = sim_transfer_start_via_relay(
		relays[0], (struct sim_transfer_config){ .name = "image",
							 .unit_count = 8 * MIB,
							 .read_size = 512 * KIB,
							 .read_interval_ns = 12 * MILLISECOND,
							 .expected_count = 1 });

	sim_network_run_until_zero(network, MINUTE, &transfers.pending_count);
	uint64_t duration_ns = network->scheduler.now_ns - start_ns;

	assert_true(image->has_succeeded);
	/* Recent route announcements are no interactive traffic, which would shrink the frames. */
	assert_in_range(count_sent_frames(relays[0]), 8 * MIB / MAX_FRAME_BYTES,
			8 * MIB / (24 * KIB));
	sim_transfer_set_check_and_clear(&transfers);
	return duration_ns;
}

/*
 * A relay forwards only whole frames, so each hop adds the transmission time of one, and of the
 * rest of the packet that carries its last byte.
 */
static void each_hop_adds_a_few_milliseconds(struct random *random)
{
	uint64_t added_ns = measure_chain_ns(random, MAX_RELAY_COUNT) - measure_chain_ns(random, 1);
	uint64_t max_hop_ns =
		(MAX_FRAME_BYTES + MAX_PACKET_BYTES) * SECOND / RATE_200_MBIT + LATENCY_NS;

	assert_in_range(added_ns / (MAX_RELAY_COUNT - 1), 0, max_hop_ns);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(each_hop_adds_a_few_milliseconds, 2),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
