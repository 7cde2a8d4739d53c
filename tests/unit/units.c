#include "base/units.h"
#include "base/memory.h"
#include "support/test.h"

typedef bool parse_function(const char *text, uint64_t *value);

static uint64_t parse_or_fail(parse_function *parse, const char *text)
{
	uint64_t value = 0;

	if (!parse(text, &value))
		fail_msg("'%s' was refused", text);
	return value;
}

static void assert_refused(parse_function *parse, const char *text)
{
	uint64_t value;

	if (parse(text, &value))
		fail_msg("'%s' was accepted", text);
}

TEST(sizes_are_decimal_with_powers_of_1024)
{
	assert_int_equal(parse_or_fail(units_parse_size, "0"), 0);
	assert_int_equal(parse_or_fail(units_parse_size, "010"), 10);
	assert_int_equal(parse_or_fail(units_parse_size, "32k"), 32768);
	assert_int_equal(parse_or_fail(units_parse_size, "1.5M"), 1572864);
	assert_int_equal(parse_or_fail(units_parse_size, "4G"), 4294967296);
	assert_refused(units_parse_size, "1.5");
	assert_refused(units_parse_size, "1mbit");
}

TEST(rates_are_bytes_or_decimal_bits)
{
	assert_int_equal(parse_or_fail(units_parse_rate, "20M"), 20971520);
	assert_int_equal(parse_or_fail(units_parse_rate, "8kbit"), 1000);
	assert_int_equal(parse_or_fail(units_parse_rate, "100Mbit"), 12500000);
	assert_int_equal(parse_or_fail(units_parse_rate, "2.5gbit"), 312500000);
}

TEST(time_unit_defaults_to_seconds)
{
	assert_int_equal(parse_or_fail(units_parse_duration, "30"), 30 * SECOND);
	assert_int_equal(parse_or_fail(units_parse_duration, "0.1"), 100 * MILLISECOND);
	assert_int_equal(parse_or_fail(units_parse_duration, "250ms"), 250 * MILLISECOND);
	assert_int_equal(parse_or_fail(units_parse_duration, "10m"), 600 * SECOND);
	assert_int_equal(parse_or_fail(units_parse_duration, "1.5h"), 5400 * SECOND);
	assert_int_equal(parse_or_fail(units_parse_duration, "2min"), 120 * SECOND);
	assert_int_equal(parse_or_fail(units_parse_duration, "1d"), 86400 * SECOND);
	assert_refused(units_parse_duration, "9999999h");
}

TEST(sizes_and_rates_accept_si_and_iec_suffixes)
{
	const struct {
		const char *text;
		uint64_t expected_bytes;
	} cases[] = {
		{ "512B", 512 },
		{ "3kB", 3'000 },
		{ "3KB", 3'000 },
		{ "3KiB", 3'072 },
		{ "10MB", 10'000'000 },
		{ "10MiB", 10'485'760 },
		{ "1.5GB", 1'500'000'000 },
		{ "4GiB", 4'294'967'296 },
		{ "2TB", 2'000'000'000'000 },
		{ "1TiB", 1'099'511'627'776 },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		assert_int_equal(parse_or_fail(units_parse_size, cases[i].text),
				 cases[i].expected_bytes);
		assert_int_equal(parse_or_fail(units_parse_rate, cases[i].text),
				 cases[i].expected_bytes);
	}
	assert_refused(units_parse_size, "1.5B");
	assert_refused(units_parse_count, "1kB");
}

TEST(ambiguous_lowercase_b_is_refused_in_rates)
{
	assert_refused(units_parse_rate, "100Mb");
	assert_refused(units_parse_rate, "1gib");
	assert_int_equal(parse_or_fail(units_parse_size, "10mb"), 10'000'000);
}

TEST(malformed_numbers_are_refused)
{
	parse_function *const parsers[] = { units_parse_count, units_parse_size, units_parse_rate,
					    units_parse_duration };
	const char *const texts[] = { "",    "-1",   "+1",  " 1",    "1 ",
				      "1\r", "0x10", "1e3", "1kfoo", "K",
				      "1.",  "1,5",  "inf", "nan",   "18446744073709551616" };

	for (size_t i = 0; i < COUNT_OF(parsers); i++)
		for (size_t j = 0; j < COUNT_OF(texts); j++)
			assert_refused(parsers[i], texts[j]);
}

TEST(sizes_and_times_format_with_unit_suffix)
{
	assert_string_equal(units_format_size(0).text, "0B");
	assert_string_equal(units_format_size(999).text, "999B");
	assert_string_equal(units_format_size(64 * MIB).text, "64M");
	assert_string_equal(units_format_size(1229 * MIB).text, "1.2G");
	assert_string_equal(units_format_duration(1).text, "0ms");
	assert_string_equal(units_format_duration(250 * MILLISECOND).text, "250ms");
	assert_string_equal(units_format_duration(SECOND - 1).text, "1s");
	assert_string_equal(units_format_duration(30 * SECOND).text, "30s");
	assert_string_equal(units_format_duration(10 * MINUTE).text, "10m");
	assert_string_equal(units_format_duration(5 * HOUR).text, "5h");
}

TEST(deadline_saturates_on_overflow)
{
	assert_int_equal(compute_deadline(1, 2), 3);
	assert_int_equal(compute_deadline(1, NEVER), NEVER);
	assert_int_equal(compute_deadline(NEVER, 1), NEVER);
	assert_int_equal(compute_deadline(NEVER - 1, 5), NEVER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_decimal_with_powers_of_1024),
		cmocka_unit_test(rates_are_bytes_or_decimal_bits),
		cmocka_unit_test(time_unit_defaults_to_seconds),
		cmocka_unit_test(sizes_and_rates_accept_si_and_iec_suffixes),
		cmocka_unit_test(ambiguous_lowercase_b_is_refused_in_rates),
		cmocka_unit_test(malformed_numbers_are_refused),
		cmocka_unit_test(sizes_and_times_format_with_unit_suffix),
		cmocka_unit_test(deadline_saturates_on_overflow),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
