/* BATCH frames: their codec, what they save on the wire, and their loss. */
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "support/link_pair.h"
#include "support/mock_peer.h"
#include "support/test.h"

constexpr size_t SMALL_PIPE_SIZE = 100;

/* Returns a frame that differs from `previous` in a few bytes, and perhaps in type and length. */
static struct frame create_similar_frame(struct random *random, const struct frame *previous)
{
	struct frame frame = { .header = previous->header };
	size_t size = random_get_bool(random, 0.5)
			      ? previous->payload.size
			      : random_get_size(random, BATCH_MAX_FRAME_PAYLOAD_SIZE + 1) - 1;

	frame.header.type = (enum frame_type)random_get_between(random, FRAME_OPEN, FRAME_END);
	frame.header.flags = (uint8_t)random_get_u64(random);
	frame.header.sequence += (uint32_t)random_get_size(random, UINT32_MAX);
	frame.header.pipe_number += (uint32_t)random_get_below(random, 2);
	frame.header.offset = random_get_bool(random, 0.5) ? random_get_u64(random) : 0;
	frame.payload = slice_allocate_zeroed(size);
	for (size_t i = 0; i < size; i++)
		if (random_get_bool(random, 0.2))
			frame.payload.data[i] = (uint8_t)random_get_u64(random);
		else if (i < previous->payload.size)
			frame.payload.data[i] = previous->payload.data[i];
	return frame;
}

static void assert_frame_equal(const struct frame *actual, const struct frame *expected)
{
	assert_int_equal(actual->header.type, expected->header.type);
	assert_int_equal(actual->header.tag, expected->header.tag);
	assert_int_equal(actual->header.flags, expected->header.flags);
	assert_int_equal(actual->header.sequence, expected->header.sequence);
	assert_int_equal(actual->header.pipe_number, expected->header.pipe_number);
	assert_int_equal(actual->header.offset, expected->header.offset);
	assert_int_equal(actual->header.length, expected->payload.size);
	assert_int_equal(actual->payload.size, expected->payload.size);
	assert_memory_equal(actual->payload.data, expected->payload.data, expected->payload.size);
}

static void batch_decodes_to_its_frames(struct random *random)
{
	size_t count = random_get_size(random, BATCH_MAX_FRAMES);
	struct frame frames[BATCH_MAX_FRAMES], previous = { .header.tag = 7 }, decoded;
	struct frame_batch batch = {};

	for (size_t i = 0; i < count; i++) {
		frames[i] = previous = create_similar_frame(random, &previous);
		frame_batch_append(&batch, frames[i].header, &FRAME_NO_FIELDS, &frames[i].payload);
	}
	struct frame encoded = frame_batch_encode(&batch);

	assert_int_equal(encoded.header.sequence, previous.header.sequence + 1);
	assert_int_equal(frame_batch_decode(&batch, &encoded), DECODE_OK);
	for (size_t i = 0; i < count; i++) {
		assert_true(frame_batch_pop_frame(&batch, &decoded));
		assert_frame_equal(&decoded, &frames[i]);
		slice_release(&decoded.payload);
		slice_release(&frames[i].payload);
	}
	assert_false(frame_batch_pop_frame(&batch, &decoded));
	encoded.payload.size--;
	assert_int_equal(frame_batch_decode(&batch, &encoded), DECODE_INCOMPLETE);
	assert_false(frame_batch_pop_frame(&batch, &decoded));
	slice_release(&encoded.payload);
}

/* Returns whether a link survives a BATCH that has `count` times the `size` bytes of `entry`. */
static bool is_batch_accepted(const uint8_t *entry, size_t size, size_t count)
{
	struct mock_peer peer;
	FRAME_FIELDS(payload);

	mock_peer_init(&peer, ROLE_RECEIVER);
	peer.hello.supports_batches = true;
	mock_peer_dial_link(&peer);
	for (size_t i = 0; i < count; i++)
		writer_write_bytes(&payload, entry, size);
	mock_peer_send_frame(&peer, (struct frame_header){ .type = FRAME_BATCH }, &payload);
	bool is_accepted = peer.link != nullptr;

	assert_true(mock_peer_clear(&peer));
	return is_accepted;
}

static enum decode_result decode_repeated_entry(const uint8_t *entry, size_t size, size_t count)
{
	struct frame frame = { .payload = slice_allocate(size * count) };
	struct frame_batch batch = {};

	for (size_t i = 0; i < count; i++)
		memcpy(frame.payload.data + i * size, entry, size);
	enum decode_result result = frame_batch_decode(&batch, &frame);

	frame_batch_clear(&batch);
	slice_release(&frame.payload);
	return result;
}

TEST(limits_of_a_batch_are_enforced)
{
	static const uint8_t close_entry[] = { FRAME_CLOSE, 0, 0, 0 };
	static const uint8_t nested_entry[] = { FRAME_BATCH, 0, 0, 0 };
	static const uint8_t bye_entry[] = { FRAME_BYE, 0, 0, 0 };
	/* The mask selects both bytes of the length, 2,049. */
	static const uint8_t long_entry[6 + 2049] = { FRAME_DATA, 0x06, 0x08, 0x01 };

	assert_int_equal(decode_repeated_entry(close_entry, 4, BATCH_MAX_FRAMES), DECODE_OK);
	assert_int_equal(decode_repeated_entry(close_entry, 4, BATCH_MAX_FRAMES + 1),
			 DECODE_INVALID);
	assert_int_equal(decode_repeated_entry(long_entry, sizeof(long_entry), 1), DECODE_INVALID);
	assert_true(is_batch_accepted(close_entry, 4, 1));
	assert_false(is_batch_accepted(close_entry, 4, 0));
	assert_false(is_batch_accepted(close_entry, 3, 1));
	assert_false(is_batch_accepted(nested_entry, 4, 1));
	assert_false(is_batch_accepted(bye_entry, 4, 1));
}

static struct link_pair *create_pair_with_small_pipes(struct random *random)
{
	struct link_pair *pair = link_pair_create(random);

	pair->connection_config.delay_ns = 10 * MILLISECOND;
	for (size_t i = 0; i < MAX_PAIR_TRANSFERS; i++)
		link_pair_add_transfer(pair, &(struct link_transfer){ .source.read_size = KIB },
				       SMALL_PIPE_SIZE);
	return pair;
}

/* Returns the bytes that each pipe costs in both directions, beyond its data. */
static uint64_t measure_pipe_overhead(struct random *random, uint64_t receiver_rate)
{
	struct link_pair *pair = create_pair_with_small_pipes(random);

	pair->receiver.engine.rate_limiter.rate = receiver_rate;
	assert_true(link_pair_run_until_idle(pair, MINUTE));
	uint64_t bytes = pair->connections[0]->transmitted_bytes;

	for (size_t i = 0; i < pair->transfer_count; i++) {
		assert_true(sim_source_has_succeeded(&pair->transfers[i].source));
		bytes -= pair->transfers[i].source.payload.data.size;
	}
	link_pair_destroy(pair);
	return bytes / MAX_PAIR_TRANSFERS;
}

static void small_pipes_are_batched_unless_a_peer_declines(struct random *random)
{
	assert_in_range(measure_pipe_overhead(random, 0), 0, 120);
	assert_in_range(measure_pipe_overhead(random, MIB), 250, 400);
}

static void corrupt_batch_is_retransmitted_or_fails_its_pipes(struct random *random)
{
	struct link_pair *pair = create_pair_with_small_pipes(random);
	bool is_resumable = random_get_bool(random, 0.5);

	pair->resume_timeout_ns = is_resumable ? HOUR : 0;
	pair->connection_config.corruption_probability = 0.1;
	link_pair_run_until_idle(pair, 10 * MINUTE);
	for (size_t i = 0; i < pair->transfer_count; i++) {
		const struct link_transfer *transfer = &pair->transfers[i];

		assert_true(transfer->source.is_done);
		if (is_resumable || sim_source_has_succeeded(&transfer->source))
			assert_int_equal(transfer->sink.state, SIM_SINK_COMPLETE);
	}
	link_pair_destroy(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(batch_decodes_to_its_frames, 20),
		cmocka_unit_test(limits_of_a_batch_are_enforced),
		SEEDED_TEST(small_pipes_are_batched_unless_a_peer_declines, 2),
		SEEDED_TEST(corrupt_batch_is_retransmitted_or_fails_its_pipes, 20),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
