#include "cli/progress_bar.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/units.h"
#include "support/test.h"

static const struct progress_bar sample_bar = { .label = "ubuntu",
						.transferred_bytes = GIB,
						.total_bytes = 4 * GIB,
						.bytes_per_second = 100 * MIB,
						.joined_count = 39,
						.expected_count = 40,
						.slowest_receiver = "pc17" };

static void assert_text(char *text, const char *expected)
{
	assert_string_equal(text, expected);
	free(text);
}

TEST(description_includes_every_known_field)
{
	assert_text(progress_bar_format_text(&sample_bar),
		    "ubuntu: 1.0G of 4.0G, 100M/s, 31s left, 39 of 40 receivers, slowest pc17");
	assert_text(progress_bar_format_text(&(struct progress_bar){ .total_bytes = SIZE_UNKNOWN,
								     .wait_reason = "a sender" }),
		    "waiting for a sender");
}

TEST(bar_fill_is_proportional_to_progress)
{
	struct progress_bar bar = { .label = "a", .transferred_bytes = 300, .total_bytes = 1000 };

	assert_text(progress_bar_render_line(&bar, 32), "a  300B of 1.0K  [###       ]   ");
}

TEST(eta_is_omitted_when_bytes_exceed_size)
{
	struct progress_bar bar = {
		.label = "a", .transferred_bytes = 200, .total_bytes = 100, .bytes_per_second = 10
	};

	assert_text(progress_bar_render_line(&bar, 32), "a  200B  10B/s                  ");
}

TEST(narrow_terminal_keeps_wait_reason)
{
	struct progress_bar bar = sample_bar;

	bar.wait_reason = "the source";
	assert_text(progress_bar_render_line(&bar, 32), "ubuntu  waiting for the source  ");
}

TEST(line_has_exact_width_and_no_control_characters)
{
	struct progress_bar bar = sample_bar;

	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	bar.label = bar.slowest_receiver =
		"\033[2J\u65e5\u672c\u8a9e\u65e5\u672c\u8a9ee\u0301\n\xff";
	for (int width = 1; width < 200; width++) {
		char *line = progress_bar_render_line(&bar, width);
		wchar_t characters[256];
		size_t count = mbstowcs(characters, line, 256);

		assert_in_range(count, 1, 255);
		assert_int_equal(wcswidth(characters, count), width);
		free(line);
	}
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(description_includes_every_known_field),
		cmocka_unit_test(bar_fill_is_proportional_to_progress),
		cmocka_unit_test(eta_is_omitted_when_bytes_exceed_size),
		cmocka_unit_test(narrow_terminal_keeps_wait_reason),
		cmocka_unit_test(line_has_exact_width_and_no_control_characters),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
