#include <locale.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "pipe/info.h"
#include "support/test.h"

static void assert_escaped(const char *text, const char *expected)
{
	char *escaped = text_escape(text);

	assert_string_equal(escaped, expected);
	free(escaped);
}

TEST(control_characters_are_escaped_and_letters_are_not)
{
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	assert_escaped("plain name.txt", "plain name.txt");
	assert_escaped("caf\xc3\xa9", "caf\xc3\xa9");
	assert_escaped("a\tb\nc\rd\\", "a\\tb\\nc\\rd\\\\");
	assert_escaped("\033[2J\177", "\\033[2J\\177");
	assert_escaped("caf\xe9", "caf\\351");
}

static void escaped_text_has_no_control_characters_and_is_valid_json(struct random *random)
{
	/* Includes the two bytes of U+009B, which some terminals interpret as "ESC [". */
	static const char special_bytes[] = "\xc2\x9b\xc2\x85\xe2\x80\x1b\x07\x08\n\r\\\"a";
	char text[9] = "";

	assert_non_null(setlocale(LC_CTYPE, random_get_bool(random, 0.5) ? "C" : "C.UTF-8"));
	for (size_t i = random_get_size(random, sizeof(text) - 1); i-- > 0;)
		text[i] = special_bytes[random_get_below(random, sizeof(special_bytes) - 1)];
	char *escaped = text_escape(text);
	json_t *value = json_from_text(text);

	assert_null(strpbrk(escaped, "\x1b\x07\x08\n\r"));
	assert_null(strstr(escaped, "\xc2\x9b"));
	assert_true(json_is_string(value));
	json_decref(value);
	free(escaped);
}

TEST(name_is_one_path_component_of_at_most_255_bytes)
{
	char name[MAX_NAME_LENGTH + 2] = "";

	assert_false(name_is_valid(""));
	assert_false(name_is_valid("."));
	assert_false(name_is_valid(".."));
	assert_false(name_is_valid("a/b"));
	assert_true(name_is_valid("..."));
	assert_true(name_is_valid("-rf $(x)\n"));
	memset(name, 'n', MAX_NAME_LENGTH);
	assert_true(name_is_valid(name));
	name[MAX_NAME_LENGTH] = 'n';
	assert_false(name_is_valid(name));
}

TEST(line_ends_with_lf_crlf_or_cr)
{
	char buffer[] = "a\nb\r\nc\r\r\n\nd", *text = buffer;
	const char *expected_lines[] = { "a", "b", "c", "", "", "d" };

	for (size_t i = 0; i < COUNT_OF(expected_lines); i++)
		assert_string_equal(text_pop_line(&text), expected_lines[i]);
	assert_null(text);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(control_characters_are_escaped_and_letters_are_not),
		SEEDED_TEST(escaped_text_has_no_control_characters_and_is_valid_json, 2000),
		cmocka_unit_test(line_ends_with_lf_crlf_or_cr),
		cmocka_unit_test(name_is_one_path_component_of_at_most_255_bytes),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
