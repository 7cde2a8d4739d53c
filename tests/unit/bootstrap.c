#include "transport/bootstrap.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "support/test.h"

/* Output is made of newlines and of the token's prefixes, between which the markers fall. */
static void markers_are_removed_wherever_reads_split_them(struct random *random)
{
	static const char *const markers[] = { "start", "alive", "received", "alive", "exit 255" };
	struct id id = random_get_id(random);
	struct bootstrap_parser parser = { .token = id_format(&id) };
	const char *token = parser.token.text;
	char *stream = text_copy(""), *expected = text_copy("");
	struct slice output = {};

	for (size_t i = 0; i <= COUNT_OF(markers); i++) {
		for (size_t count = random_get_below(random, 4); count > 0; count--) {
			int length = (int)random_get_below(random, strlen(token));
			const char *end = random_get_bool(random, 0.5) ? "\n" : ".";

			text_append(&stream, "%.*s%s", length, token, end);
			text_append(&expected, "%.*s%s", length, token, end);
		}
		if (i < COUNT_OF(markers))
			text_append(&stream, "%s %s\n", token, markers[i]);
	}
	for (size_t offset = 0, size; stream[offset]; offset += size) {
		size = random_get_size(random, strlen(stream + offset));
		struct slice data = slice_copy((uint8_t *)stream + offset, size);

		slice_append(&output, bootstrap_parse_output(&parser, data), 0);
		/* No complete line is held back. */
		assert_true(parser.pending.size == 0 ||
			    !memchr(parser.pending.data, '\n', parser.pending.size));
	}
	slice_append(&output, bootstrap_flush_output(&parser), 0);
	assert_int_equal(output.size, strlen(expected));
	assert_memory_equal(output.data, expected, output.size);
	assert_int_equal(parser.state, BOOTSTRAP_EXITED);
	assert_int_equal(parser.exit_status, 255);
	assert_true(parser.has_received_input && !parser.has_unread_input);
	slice_release(&output);
	free(expected);
	free(stream);
}

TEST(a_token_without_a_newline_does_not_hold_back_output)
{
	struct bootstrap_parser parser = { .token = id_format(&(struct id){ { 1 } }) };
	char *text = text_format("%s%1000s", parser.token.text, "");
	struct slice output =
		bootstrap_parse_output(&parser, slice_copy((uint8_t *)text, strlen(text)));
	struct slice rest = bootstrap_flush_output(&parser);

	assert_true(rest.size < sizeof(parser.token));
	assert_int_equal(output.size + rest.size, strlen(text));
	slice_release(&rest);
	slice_release(&output);
	free(text);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(markers_are_removed_wherever_reads_split_them, 2000),
		cmocka_unit_test(a_token_without_a_newline_does_not_hold_back_output),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
