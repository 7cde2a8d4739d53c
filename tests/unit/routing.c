/* Tests of pattern matching, deduplication, result tracking and subscription validation. */
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "pipe/dedup_cache.h"
#include "pipe/pattern.h"
#include "pipe/result_tracker.h"
#include "support/router_fixture.h"
#include "support/test.h"

constexpr size_t MAX_STRING_LENGTH = 7;
constexpr size_t PATTERN_COUNT = 60;

static void generate_string(struct random *random, char *string, const char *alphabet)
{
	size_t size = random_get_between(random, 1, MAX_STRING_LENGTH);

	for (size_t i = 0; i < size; i++)
		string[i] = alphabet[random_get_below(random, strlen(alphabet))];
	string[size] = '\0';
}

static void pattern_set_matches_linear_search(struct random *random)
{
	struct pattern_entry entries[PATTERN_COUNT];
	char patterns[PATTERN_COUNT][MAX_STRING_LENGTH + 1], name[MAX_STRING_LENGTH + 1];
	struct pattern_set set = {};

	for (size_t i = 0; i < PATTERN_COUNT;) {
		size_t duplicate_index = 0;

		generate_string(random, patterns[i], "aaabbb**?[]\\!");
		while (strcmp(patterns[duplicate_index], patterns[i]) != 0)
			duplicate_index++;
		if (duplicate_index < i)
			continue;
		pattern_set_add(&set, &entries[i], patterns[i]);
		i++;
	}
	for (size_t i = 0; i < 2 * PATTERN_COUNT; i++) {
		const char *subject = i < PATTERN_COUNT ? patterns[i] : name;
		bool is_found[PATTERN_COUNT] = {};

		generate_string(random, name, "aaaabbbb[]");
		for (struct pattern_entry *entry = nullptr;
		     (entry = pattern_set_next_match(&set, subject, entry));)
			is_found[entry - entries] = true;
		for (size_t j = 0; j < PATTERN_COUNT; j++)
			assert_int_equal(is_found[j], pattern_matches(patterns[j], subject));
	}
}

static struct id make_uuid(uint32_t number)
{
	struct id uuid = { { 1 } };

	memcpy(uuid.bytes + 1, &number, sizeof(number));
	return uuid;
}

TEST(full_dedup_cache_evicts_only_oldest_entry)
{
	struct scheduler scheduler;
	struct dedup_cache cache;

	scheduler_init(&scheduler, SECOND);
	dedup_cache_init(&cache, &scheduler, 0);
	for (uint32_t i = 0; i <= MAX_FINISHED_DEDUP_ENTRIES; i++) {
		struct pipe *pipe =
			pipe_create(&(struct pipe_info){ .uuid = make_uuid(i) }, nullptr, nullptr);

		dedup_cache_add_pipe(&cache, pipe);
		pipe_start(pipe);
		pipe_detach_producer(pipe);
		pipe_detach_consumer(pipe);
	}
	for (uint32_t i = 0; i <= MAX_FINISHED_DEDUP_ENTRIES; i++) {
		struct pipe_info info = { .uuid = make_uuid(i) };

		assert_int_equal(dedup_cache_is_duplicate(&cache, &info), i > 0);
	}
	assert_int_equal(cache.entries.count, MAX_FINISHED_DEDUP_ENTRIES);
	dedup_cache_clear(&cache);
}

TEST(rejoined_live_pipe_is_marked_as_continued)
{
	struct pipe_info info = { .uuid = make_uuid(1), .kind = PIPE_LINES };
	struct scheduler scheduler;
	struct dedup_cache cache;

	scheduler_init(&scheduler, SECOND);
	dedup_cache_init(&cache, &scheduler, 0);
	cache.rejoin_policy = REJOIN_AT_RESUME_OFFSET;
	for (int join_count = 0; join_count < 2; join_count++) {
		struct pipe *pipe = pipe_create(&info, nullptr, nullptr);

		dedup_cache_add_pipe(&cache, pipe);
		assert_int_equal(pipe->history,
				 join_count > 0 ? PIPE_HISTORY_CONFIRMED : PIPE_HISTORY_NONE);
		pipe_start(pipe);
		dedup_cache_set_resume_offset(pipe, (struct resume_offset){ .message_count = 1 });
		pipe_detach_producer(pipe);
		pipe_detach_consumer(pipe);
	}
	dedup_cache_clear(&cache);
}

/* Each letter of `responses` is a response from the same id: Join, Complete or Failed. */
static bool is_confirmed_after(const char *responses)
{
	static const enum response_kind kinds[] = { ['J'] = RESPONSE_JOIN,
						    ['C'] = RESPONSE_COMPLETE,
						    ['F'] = RESPONSE_FAILED };
	struct result_tracker results = {};

	for (const char *cursor = responses; *cursor; cursor++)
		result_tracker_add_response(
			&results, &(struct pipe_info){ .expected_count = 1 },
			&(struct response){ .kind = kinds[(uint8_t)*cursor],
					    .subscriber = { make_uuid(1), "subscriber" },
					    .reason = "" });
	bool is_confirmed = results.state_counts[SUBSCRIBER_CONFIRMED] == 1;

	assert_int_equal(result_tracker_count_joined(&results), 1);
	result_tracker_clear(&results);
	return is_confirmed;
}

TEST(restarted_subscriber_cannot_confirm_for_predecessor)
{
	static const char *const confirming[] = { "C", "JC", "JJCC", "JCJC" };
	static const char *const non_confirming[] = { "J", "JJC", "JJCF", "JFJC", "JCJ", "JCF" };

	for (size_t i = 0; i < COUNT_OF(confirming); i++)
		assert_true(is_confirmed_after(confirming[i]));
	for (size_t i = 0; i < COUNT_OF(non_confirming); i++)
		assert_false(is_confirmed_after(non_confirming[i]));
}

TEST(invalid_name_is_ignored_from_links_and_groups)
{
	static const char *const patterns[] = { "a/b", "..", "job" };
	struct router_fixture fixture;

	router_fixture_init(&fixture, NEIGHBOUR_SUBSCRIBER);
	struct neighbour *neighbour = fixture.neighbour;

	announcement_send_subscriptions(&neighbour->port, &fixture.peer, patterns,
					COUNT_OF(patterns));
	scheduler_run_tasks(&fixture.scheduler, 2 * SECOND);
	assert_null(neighbour->error);
	assert_int_equal(fixture.router.table.destination_count, 1);
	assert_string_equal(
		routing_table_get_next(&fixture.router.table, nullptr)->subscription.text, "job");

	struct slice *holds = announcement_encode_subscriptions(patterns, COUNT_OF(patterns));
	struct group_subscriptions *table = &fixture.router.group_subscriptions;

	for (size_t i = 0; i <= COUNT_OF(patterns); i++) {
		group_subscriptions_handle_report(
			table, 1,
			&(struct holding_record){
				.subscriber = fixture.peer.id,
				.announcement = reader_create(holds[i].data, holds[i].size) });
		slice_release(&holds[i]);
	}
	free(holds);
	for (size_t i = 0; i < COUNT_OF(patterns); i++)
		assert_int_equal(!!group_subscriptions_find_subscriber(table, patterns[i]), i == 2);
	router_fixture_clear(&fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(pattern_set_matches_linear_search, 100),
		cmocka_unit_test(full_dedup_cache_evicts_only_oldest_entry),
		cmocka_unit_test(rejoined_live_pipe_is_marked_as_continued),
		cmocka_unit_test(restarted_subscriber_cannot_confirm_for_predecessor),
		cmocka_unit_test(invalid_name_is_ignored_from_links_and_groups),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
