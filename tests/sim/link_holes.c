/* Holes on a link: what they cost on the wire, and their effect on flow control. */
#include "base/memory.h"
#include "base/units.h"
#include "support/link_pair.h"
#include "support/test.h"

static const struct link_transfer sparse_prototype = { .source.read_size = 8 * KIB,
						       .source.has_holes = true };

static size_t count_nonzero_bytes(const struct slice *data)
{
	size_t count = 0;

	for (size_t i = 0; i < data->size; i++)
		count += data->data[i] != 0;
	return count;
}

static void holes_are_not_sent(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);

	pair->is_one_way = random_get_bool(random, 0.5);
	struct link_transfer *transfer = link_pair_add_transfer(pair, &sparse_prototype, 2 * MIB);
	size_t data_bytes = count_nonzero_bytes(&transfer->source.payload.data);

	link_pair_run_until_idle(pair, 10 * SECOND);
	assert_int_equal(transfer->sink.state, SIM_SINK_COMPLETE);
	/* Each of up to 8 runs may begin inside a read, or be too short for a HOLE frame. */
	assert_in_range(pair->connections[0]->transmitted_bytes, data_bytes,
			data_bytes + data_bytes / 20 + 8 * 12 * KIB);
	link_pair_destroy(pair);
}

/* CREDIT frames cross HOLE frames, and the window can be smaller than the cost of a hole. */
static void holes_deadlock_no_window(struct random *random)
{
	constexpr size_t MAX_PIPE_SIZE = 400 * KIB;
	struct link_pair *pair = link_pair_create(random);

	pair->connection_config.delay_ns = random_get_between(random, 1, 20 * MILLISECOND);
	pair->receiver.engine.limits.window_bytes = random_get_shifted(random, 256 * KIB, 7);
	pair->resume_timeout_ns = MINUTE;
	pair->disconnect_count = (unsigned)random_get_below(random, 3);
	pair->max_disconnect_offset = 100 * KIB;
	for (int i = 0; i < 3; i++) {
		struct link_transfer prototype = sparse_prototype;

		prototype.sink_config.rate = random_get_bool(random, 0.5) ? MIB : 0;
		link_pair_add_transfer(pair, &prototype,
				       random_get_between(random, 1, MAX_PIPE_SIZE));
	}
	/* The smallest window, 1 byte, allows each pipe only 1 byte per round trip. */
	uint64_t max_transfer_ns = MAX_PIPE_SIZE * 2 * pair->connection_config.delay_ns;

	link_pair_run_until_idle(pair, pair->disconnect_count * pair->resume_timeout_ns + MINUTE +
					       max_transfer_ns);
	for (size_t i = 0; i < pair->transfer_count; i++) {
		assert_true(sim_source_has_succeeded(&pair->transfers[i].source));
		assert_int_equal(pair->transfers[i].sink.state, SIM_SINK_COMPLETE);
	}
	link_pair_destroy(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(holes_are_not_sent, 6),
		SEEDED_TEST(holes_deadlock_no_window, 100),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
