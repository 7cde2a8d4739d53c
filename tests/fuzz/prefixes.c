/*
 * Kept prefixes, with peers that send anything. The input is a script. Whatever they send, the
 * origin skips only a prefix of its source, and a subscriber starts only after one that it has.
 */
#include "base/memory.h"
#include "base/units.h"
#include "link/frame.h"
#include "pipe/prefix_verifier.h"
#include "session/prefix_reporter.h"
#include "support/fuzz.h"
#include "support/test_scheduler.h"

constexpr uint64_t SEGMENT_SIZE = PREFIX_MIN_SEGMENT_SIZE;
constexpr uint64_t SOURCE_SIZE = 7 * SEGMENT_SIZE + 1;

/* The digest of a prefix of the source is its segment count; `error` makes it another. */
static struct prefix get_prefix(uint64_t size, uint8_t error)
{
	return (struct prefix){ size, { { (uint8_t)howmany(size, SEGMENT_SIZE), error } } };
}

static struct prefix get_next_prefix(const struct prefix *prefix)
{
	return get_prefix(prefix_get_segment_end(prefix->size, SOURCE_SIZE), 0);
}

/* Most values are segment boundaries. */
static uint64_t read_size(struct reader *script)
{
	uint8_t bits = reader_read_u8(script);

	if (bits == UINT8_MAX)
		return KEPT_SIZE_UNKNOWN;
	return bits & 0x80 ? reader_read_u64(script) : MIN(bits % 9 * SEGMENT_SIZE, SOURCE_SIZE);
}

static struct prefix read_prefix(struct reader *script)
{
	uint64_t size = read_size(script);

	return get_prefix(size, reader_read_u8(script) >> 7);
}

static void check_source_prefix(const struct prefix *prefix)
{
	struct prefix expected = get_prefix(prefix->size, 0);

	assert(prefix->size == SOURCE_SIZE ||
	       (prefix->size < SOURCE_SIZE && prefix->size % SEGMENT_SIZE == 0));
	assert(digest_is_equal(&prefix->digest, &expected.digest));
}

/* The key of a unit is its number, and each subscriber reports them in order. */
static void fuzz_unit_verifier(struct reader script, const struct pipe *pipe)
{
	struct prefix_verifier verifier = { .is_for_delta = true };
	struct unit_set *units = nullptr;
	struct scheduler scheduler;
	struct task task;
	uint8_t counts[4] = {}, min_count = UINT8_MAX;
	bool has_joined[4] = {};

	scheduler_init(&scheduler, 0);
	task_init(&task, &scheduler, test_scheduler_ignore_wakeup);
	while (script.remaining_bytes > 0 && reader_get_result(&script) == DECODE_OK &&
	       !prefix_verifier_poll_units(&verifier, pipe, &task, SECOND, &units)) {
		uint8_t bits = reader_read_u8(&script), index = (bits >> 4) & 3;
		uint8_t key[UNIT_KEY_SIZE] = { counts[index] };
		struct response response = { .kind = bits & 8 ? RESPONSE_KEPT : bits & 7,
					     .subscriber.id.bytes = { 1, index },
					     .kept = { reader_read_u8(&script), .keys = key } };

		if (response.kind == RESPONSE_KEPT && counts[index] < UINT8_MAX)
			response.kept.key_count = 1;
		counts[index] += response.kept.key_count;
		response.kept.prefix.size = counts[index];
		has_joined[index] |= response.kind == RESPONSE_KEPT;
		prefix_verifier_handle_response(&verifier, pipe, &response, scheduler.now_ns);
		scheduler_run_tasks(&scheduler, scheduler.now_ns + (bits >> 7) * SECOND);
	}
	for (size_t i = 0; i < COUNT_OF(counts); i++)
		min_count = has_joined[i] ? MIN(min_count, counts[i]) : min_count;
	assert(!units || !unit_set_has_key(units, (uint8_t[UNIT_KEY_SIZE]){ min_count }));
	unit_set_destroy(units);
	task_cancel(&task);
	prefix_verifier_clear(&verifier);
}

static void fuzz_verifier(struct reader script, const struct pipe *pipe)
{
	struct prefix_verifier verifier = {};
	struct scheduler scheduler;
	struct prefix prefix;
	struct task task;

	scheduler_init(&scheduler, 0);
	task_init(&task, &scheduler, test_scheduler_ignore_wakeup);
	while (script.remaining_bytes > 0 && reader_get_result(&script) == DECODE_OK) {
		uint8_t bits = reader_read_u8(&script);
		struct response response = { .kind = bits & 8 ? RESPONSE_KEPT : bits & 7,
					     .subscriber.id.bytes = { 1, (bits >> 4) & 3 },
					     .kept.kept_size = read_size(&script) };

		response.kept.prefix = read_prefix(&script);
		prefix_verifier_handle_response(&verifier, pipe, &response, scheduler.now_ns);
		if (bits & 0x40 && prefix_verifier_needs_segment(&verifier, pipe)) {
			prefix = get_next_prefix(&verifier.source_prefix);
			prefix_verifier_add_source_prefix(&verifier, &prefix, scheduler.now_ns);
		}
		scheduler_run_tasks(&scheduler, scheduler.now_ns + (bits >> 7) * SECOND);
		if (prefix_verifier_poll(&verifier, pipe, &task, SECOND, &prefix)) {
			check_source_prefix(&prefix);
			assert(prefix.size <= verifier.source_prefix.size);
			break;
		}
	}
	task_cancel(&task);
	prefix_verifier_clear(&verifier);
}

/* The seek passes through its codec, which rejects what a link would. */
static void receive_seek(struct reader *script, struct pipe *pipe)
{
	struct seek seek = { .position = reader_read_u8(script) };
	FRAME_FIELDS(fields);

	seek.prefix = read_prefix(script);
	seek.is_delta = seek.position == UINT8_MAX;
	frame_encode_seek(&fields, &seek);
	struct reader reader = reader_create(fields.data, fields.size);

	if (frame_decode_seek(&reader, &seek) == DECODE_OK)
		pipe_set_seek(pipe, &seek);
}

static void run_reporter_step(struct reader *script, struct prefix_reporter *reporter,
			      uint64_t kept_size)
{
	struct pipe *pipe = reporter->pipe;
	uint8_t bits = reader_read_u8(script);

	if (bits & 1 && reporter->state == REPORTER_EXAMINING)
		prefix_reporter_set_kept_size(reporter, kept_size);
	if (bits & 2 && prefix_reporter_needs_segment(reporter)) {
		struct prefix prefix = get_next_prefix(&reporter->report.prefix);

		prefix_reporter_add_prefix(reporter, &prefix);
	}
	if (pipe->state != PIPE_OPEN)
		return;
	if (bits & 4)
		pipe_write_chunk(pipe, (struct chunk){ .slice = slice_allocate_zeroed(bits) });
	if (bits & 8)
		pipe_write_hole(pipe, bits);
	if (bits >> 4 == 1)
		receive_seek(script, pipe);
	if (bits >> 4 == 2)
		pipe_end(pipe, STATUS_NONE);
}

static void fuzz_reporter(struct reader script, struct pipe *pipe)
{
	struct node node = { .id.bytes = { 1 }, .name = "node" };
	struct prefix_reporter *reporter = prefix_reporter_create(pipe, &node);
	uint64_t kept_size = read_size(&script);
	struct error *error = nullptr;

	while (!error && script.remaining_bytes > 0 && reader_get_result(&script) == DECODE_OK) {
		run_reporter_step(&script, reporter, kept_size);
		error = prefix_reporter_apply_seek(reporter, pipe);
		if (error || pipe->is_verifying)
			continue;
		assert(reporter->start_offset == pipe->seek->prefix.size &&
		       reporter->start_offset <= kept_size);
		assert(pipe->dequeued.bytes == pipe->seek->position && !pipe->seek->is_delta);
		if (reporter->start_offset > 0)
			check_source_prefix(&pipe->seek->prefix);
	}
	free(error);
	prefix_reporter_destroy(reporter);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct pipe *pipe = pipe_create(
		&(struct pipe_info){ .name = "pipe", .size = SOURCE_SIZE, .expected_count = 1 },
		nullptr, nullptr);

	pipe_start(pipe);
	fuzz_verifier(reader_create(data, size), pipe);
	fuzz_unit_verifier(reader_create(data, size), pipe);
	fuzz_reporter(reader_create(data, size), pipe);
	pipe_detach_consumer(pipe);
	pipe_detach_producer(pipe);
	return 0;
}
