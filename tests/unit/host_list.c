#include <string.h>

#include "base/host_list.h"
#include "base/memory.h"
#include "support/test.h"

static struct host_list expand_patterns(const char *patterns)
{
	struct host_list list = {};
	struct error *error = host_list_add_patterns(&list, patterns);

	if (error)
		fail_msg("%s", error->message);
	return list;
}

static void assert_expands_to(const char *patterns, const char *expected)
{
	struct host_list list = expand_patterns(patterns);
	char *joined = text_copy("");

	host_list_remove_duplicates(&list);
	for (size_t i = 0; i < list.count; i++)
		text_append(&joined, "%s%s", i > 0 ? " " : "", list.names[i]);
	assert_string_equal(joined, expected);
	free(joined);
	host_list_clear(&list);
}

static void assert_rejected(const char *patterns, const char *expected_cause)
{
	struct host_list list = {};
	struct error *error = host_list_add_patterns(&list, patterns);

	if (!error || error->code != ERROR_INVALID || !strstr(error->message, expected_cause))
		fail_msg("%s: %s", patterns, error ? error->message : "accepted");
	free(error);
	host_list_clear(&list);
}

static void assert_folds_to(const char *patterns, const char *expected)
{
	struct host_list list = expand_patterns(patterns);
	char *folded = host_list_fold_names((const char *const *)list.names, list.count);

	assert_string_equal(folded, expected);
	free(folded);
	host_list_clear(&list);
}

TEST(ranges_expand_in_order)
{
	assert_expands_to("web[08-10,20],admin@db1", "web08 web09 web10 web20 admin@db1");
	assert_expands_to("r[1-2]n[9-10].dc", "r1n9.dc r1n10.dc r2n9.dc r2n10.dc");
	assert_expands_to("n[098-100],n[0-1],n[00]", "n098 n099 n100 n0 n1 n00");
	assert_expands_to("10.0.0.[254-255]", "10.0.0.254 10.0.0.255");
	assert_expands_to(" a ,\tb,,c\r\nd,", "a b c d");
	assert_expands_to("", "");
}

TEST(ipv6_literals_are_not_ranges)
{
	assert_expands_to("::1,[2001:db8::7],me@[fe80::1%eth0],fd00::[9-10]",
			  "::1 2001:db8::7 me@fe80::1%eth0 fd00::9 fd00::10");
}

TEST(the_first_of_duplicates_is_kept)
{
	assert_expands_to("b,n[3,1-3],a,b,me@b,n01", "b n3 n1 n2 a me@b n01");
}

TEST(malformed_patterns_are_rejected)
{
	assert_rejected("a,n[1-3", "n[1-3: [ has no matching ]");
	assert_rejected("n1-3]", "cannot contain ]");
	assert_rejected("n[3-1]", "3-1 is descending");
	assert_rejected("n[1-010]", "padding");
	assert_rejected("n[001-10]", "padding");
	assert_rejected("a b", "commas");
	assert_rejected("db:2222", "port");
	assert_rejected("me@", "USER@HOST");
	assert_rejected("caf\xc3\xa9", "0xc3");
	const char *const invalid_groups[] = { "n[]",    "n[1,]",    "n[-1]",   "n[1-]",   "n[a-c]",
					       "n[[1]]", "n[1-2-3]", "n[1, 2]", "n[1-9/2]" };

	for (size_t i = 0; i < COUNT_OF(invalid_groups); i++)
		assert_rejected(invalid_groups[i], "expected numbers");
}

TEST(a_host_cannot_be_an_option_or_shell_syntax)
{
	assert_rejected("-v", "cannot start with -");
	assert_rejected("me@-v", "cannot start with -");
	for (const char *character = "$`'\"\\;&|<>(){}*?!#~=/"; *character; character++)
		assert_rejected((const char[]){ 'a', *character, 'b', '\0' }, "cannot contain");
}

TEST(limits_are_exact)
{
	struct host_list list = expand_patterns("n[1-256]-[1-256]");
	char name[MAX_DESTINATION_LENGTH + 2] = "";

	assert_int_equal(list.count, MAX_HOST_COUNT);
	host_list_clear(&list);
	assert_rejected("n[1-256]-[1-256],m", "m: the limit is 65536 hosts");
	assert_rejected("n[0-65536]", "65536 hosts");
	assert_rejected("n[0-999999999999999999][0-999999999999999999]", "65536 hosts");
	assert_rejected("n[1-18446744073709551617]", "18 digits");
	memset(name, 'n', MAX_DESTINATION_LENGTH);
	assert_expands_to(name, name);
	name[MAX_DESTINATION_LENGTH] = 'n';
	assert_rejected(name, "255 characters");
}

TEST(names_fold_into_ranges)
{
	assert_folds_to("web20,web[01-12],admin@db1", "admin@db1,web[01-12,20]");
	assert_folds_to("n[8-11],n[098-101]", "n[8-11,098-101]");
	assert_folds_to("r[1-2]n[1-3]", "r[1-2]n[1-3]");
	assert_folds_to("n1.dc2,n2.dc2,n3.dc3", "n3.dc3,n[1-2].dc2");
	assert_folds_to("b,a", "a,b");
	assert_folds_to("", "");
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

static void folded_names_expand_to_the_same_set(struct random *random)
{
	static const char *const parts[] = { "n",
					     "n",
					     ".",
					     "0",
					     "0",
					     "1",
					     "2",
					     "9",
					     "10",
					     "[8-11]",
					     "[08-11]",
					     "[0-2]",
					     "99999999999999999" };
	char *patterns = text_copy("");

	for (size_t i = random_get_size(random, 40); i > 0; i--) {
		for (size_t j = random_get_size(random, 4); j > 0; j--)
			text_append(&patterns, "%s",
				    parts[random_get_below(random, COUNT_OF(parts))]);
		text_append(&patterns, ",");
	}
	struct host_list list = expand_patterns(patterns);

	host_list_remove_duplicates(&list);
	char *folded = host_list_fold_names((const char *const *)list.names, list.count);
	struct host_list expanded = expand_patterns(folded);

	assert_int_equal(expanded.count, list.count);
	qsort(list.names, list.count, sizeof(*list.names), compare_names);
	qsort(expanded.names, list.count, sizeof(*list.names), compare_names);
	for (size_t i = 0; i < list.count; i++)
		assert_string_equal(expanded.names[i], list.names[i]);
	host_list_clear(&expanded);
	host_list_clear(&list);
	free(folded);
	free(patterns);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ranges_expand_in_order),
		cmocka_unit_test(ipv6_literals_are_not_ranges),
		cmocka_unit_test(the_first_of_duplicates_is_kept),
		cmocka_unit_test(malformed_patterns_are_rejected),
		cmocka_unit_test(a_host_cannot_be_an_option_or_shell_syntax),
		cmocka_unit_test(limits_are_exact),
		cmocka_unit_test(names_fold_into_ranges),
		SEEDED_TEST(folded_names_expand_to_the_same_set, 1000),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
