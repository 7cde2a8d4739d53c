/*
 * A file that --extract writes has exactly the pipe's bytes, or the extraction is reported failed.
 */
#include "dump/extractor.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "dump/analysis.h"
#include "support/test.h"

constexpr size_t MESSAGE_SIZE = 8;
constexpr size_t MESSAGE_COUNT = 12;
constexpr size_t PIPE_SIZE = MESSAGE_SIZE * MESSAGE_COUNT;

struct extractor_fixture {
	char *directory;
	struct log log;
	struct analysis analysis;
	struct flow *flow;
	uint8_t sent[PIPE_SIZE];
	uint8_t file_data[PIPE_SIZE + 1];
	size_t file_size;
	bool has_file;
};

/* The capture begins when the pipe is at `first_offset`. */
static void init_fixture(struct extractor_fixture *fixture, struct random *random,
			 struct pipe_info info, uint64_t first_offset)
{
	const char *temp_directory = getenv("TMPDIR");

	*fixture = (struct extractor_fixture){ .directory = text_format(
						       "%s/vpipe-extractor.XXXXXX",
						       temp_directory ? temp_directory : "/tmp") };
	assert_non_null(mkdtemp(fixture->directory));
	random_fill_bytes(random, fixture->sent, PIPE_SIZE);
	analysis_init(&fixture->analysis, &(struct dissector_config){});
	fixture->analysis.config.extractor = extractor_create(
		&(struct extractor_config){ fixture->directory, "", .log = &fixture->log });
	fixture->flow = NEW(struct flow);
	analysis_add_flow(&fixture->analysis, fixture->flow);
	info.name = "pipe";
	info.uuid = random_get_id(random);
	flow_set_info(fixture->flow, &info);
	flow_advance_position(fixture->flow, (struct extent){ first_offset, 0 });
}

static void add_fragment(struct extractor_fixture *fixture, size_t message_index,
			 enum chunk_type type)
{
	size_t offset = message_index * MESSAGE_SIZE;
	struct chunk chunk = { slice_copy(fixture->sent + offset, MESSAGE_SIZE),
			       type != CHUNK_FIRST, .type = type };

	analysis_add_chunk(&fixture->analysis, fixture->flow,
			   (struct extent){ offset, message_index }, &chunk);
	slice_release(&chunk.slice);
}

static void add_message(struct extractor_fixture *fixture, size_t message_index)
{
	add_fragment(fixture, message_index, CHUNK_COMPLETE);
}

/* Returns whether the extractor reports success. Asserts that it has left no other file. */
static bool finish_extraction(struct extractor_fixture *fixture)
{
	char *path = text_format("%s/pipe", fixture->directory);

	lru_map_evict(&fixture->flow->entry);

	FILE *file = fopen(path, "r");

	fixture->has_file = file;
	if (file) {
		fixture->file_size = fread(fixture->file_data, 1, sizeof(fixture->file_data), file);
		fclose(file);
		unlink(path);
	}
	assert_int_equal(rmdir(fixture->directory), 0);
	free(fixture->directory);
	free(path);
	return extractor_destroy(fixture->analysis.config.extractor);
}

/* Whether the file consists of complete messages, in the order in which they were sent. */
static bool is_message_subsequence(const struct extractor_fixture *fixture)
{
	size_t matched_bytes = 0;

	for (size_t offset = 0; offset < PIPE_SIZE && matched_bytes < fixture->file_size;
	     offset += MESSAGE_SIZE)
		if (memcmp(fixture->file_data + matched_bytes, fixture->sent + offset,
			   MESSAGE_SIZE) == 0)
			matched_bytes += MESSAGE_SIZE;
	return matched_bytes == fixture->file_size;
}

static void reordered_lost_or_duplicate_chunks_never_corrupt_file(struct random *random)
{
	struct pipe_info info = { .kind = random_get_bool(random, 0.5) ? PIPE_BYTES : PIPE_LINES };
	bool is_received[MESSAGE_COUNT] = {};
	size_t count = 0;
	struct extractor_fixture fixture;

	info.is_best_effort = info.kind == PIPE_LINES && random_get_bool(random, 0.5);
	init_fixture(&fixture, random, info, MESSAGE_SIZE * random_get_below(random, 2));
	for (size_t i = 0; i < 3 * MESSAGE_COUNT; i++) {
		size_t message_index = random_get_below(random, MESSAGE_COUNT);

		if (i == MESSAGE_COUNT)
			analysis_end_flow(&fixture.analysis, fixture.flow,
					  (struct extent){ PIPE_SIZE, 0 }, 0);
		add_message(&fixture, message_index);
		count += !is_received[message_index];
		is_received[message_index] = true;
	}
	bool is_complete = finish_extraction(&fixture);

	assert_true(is_message_subsequence(&fixture));
	if (is_complete)
		assert_int_equal(fixture.file_size, PIPE_SIZE);
	if (info.kind == PIPE_BYTES) {
		assert_int_equal(is_complete, count == MESSAGE_COUNT);
		assert_int_equal(fixture.has_file, is_complete);
	}
}

TEST(pipe_with_only_reported_end_produces_no_file)
{
	struct extractor_fixture fixture;

	init_fixture(&fixture, &(struct random){ 1 }, (struct pipe_info){}, 0);
	flow_mark_ended(fixture.flow, (struct extent){ MESSAGE_SIZE, 0 }, 0);
	add_message(&fixture, 0);
	assert_false(finish_extraction(&fixture));
	assert_false(fixture.has_file);
}

TEST(message_with_dropped_early_fragment_is_incomplete)
{
	struct extractor_fixture fixture;

	init_fixture(&fixture, &(struct random){ 1 }, (struct pipe_info){ .kind = PIPE_LINES },
		     MESSAGE_SIZE);
	add_fragment(&fixture, 1, CHUNK_LAST);
	add_fragment(&fixture, 0, CHUNK_FIRST);
	analysis_end_flow(&fixture.analysis, fixture.flow, (struct extent){ 2 * MESSAGE_SIZE, 1 },
			  0);
	assert_false(finish_extraction(&fixture));
	assert_false(fixture.has_file);
}

TEST(pipe_with_data_past_end_produces_no_file)
{
	struct extractor_fixture fixture;

	init_fixture(&fixture, &(struct random){ 1 }, (struct pipe_info){}, 0);
	add_message(&fixture, 0);
	analysis_end_flow(&fixture.analysis, fixture.flow, (struct extent){ 1, 0 }, 0);
	assert_false(finish_extraction(&fixture));
	assert_false(fixture.has_file);
}

TEST(pipe_with_only_open_frame_is_incomplete)
{
	struct extractor_fixture fixture;

	init_fixture(&fixture, &(struct random){ 1 }, (struct pipe_info){}, 0);
	assert_false(finish_extraction(&fixture));
	assert_false(fixture.has_file);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(reordered_lost_or_duplicate_chunks_never_corrupt_file, 100),
		cmocka_unit_test(pipe_with_only_reported_end_produces_no_file),
		cmocka_unit_test(message_with_dropped_early_fragment_is_incomplete),
		cmocka_unit_test(pipe_with_data_past_end_produces_no_file),
		cmocka_unit_test(pipe_with_only_open_frame_is_incomplete),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
