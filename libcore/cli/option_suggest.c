#include "cli/option_suggest.h"

#include <string.h>

#include "base/memory.h"
#include "cli/option_table.h"

constexpr size_t LETTERS_PER_EDIT = 3; /* so that short names do not all match each other */
constexpr size_t MAX_EDIT_DISTANCE = 2;

/* The Damerau-Levenshtein distance, in its restricted form (optimal string alignment). */
static size_t compute_edit_distance(const char *input, const char *name)
{
	size_t length = strlen(name);
	size_t *rows = memory_allocate_zeroed(3 * (length + 1), sizeof(*rows));
	size_t *second_previous_row = rows, *previous_row = second_previous_row + length + 1,
	       *row = previous_row + length + 1;

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (size_t i = 1; input[i - 1]; i++) {
		memmove(second_previous_row, previous_row, 2 * (length + 1) * sizeof(*rows));
		row[0] = i;
		for (size_t j = 1; j <= length; j++) {
			row[j] = MIN(MIN(previous_row[j], row[j - 1]) + 1,
				     previous_row[j - 1] + (input[i - 1] != name[j - 1]));
			if (i > 1 && j > 1 && input[i - 1] == name[j - 2] &&
			    input[i - 2] == name[j - 1])
				row[j] = MIN(row[j], second_previous_row[j - 2] + 1);
		}
	}
	size_t distance = row[length];

	free(rows);
	return distance;
}

/* `*list` is an allocated string. */
static void append_alternative(char **list, const char *prefix, const char *alternative)
{
	text_append(list, "%s%s%s", **list ? " or " : "", prefix, alternative);
}

/* `program_mask` has the programs that accept `option`. `suggestions` may be empty. */
static struct error *create_error(enum program_id program, const char *option,
				  unsigned program_mask, const char *suggestions)
{
	if (!program_mask && suggestions[0])
		return USAGE_ERROR("unknown option %s (did you mean %s?)", option, suggestions);
	if (!program_mask)
		return USAGE_ERROR("unknown option %s (%s --help lists the options)", option,
				   program_get_name(program));
	char *program_names = text_copy("");

	for (unsigned id = PROGRAM_MUX; id <= program_mask; id <<= 1)
		if (program_mask & id)
			append_alternative(&program_names, "",
					   program_get_name((enum program_id)id));
	struct error *error =
		USAGE_ERROR("%s is not for this program, but for %s", option, program_names);

	free(program_names);
	return error;
}

struct error *option_suggest_explain_long(enum program_id program, const char *argument)
{
	char *option = text_copy_prefix(argument, strcspn(argument, "="));
	const char *input = option + strlen("--");
	size_t max_distance = MIN(strlen(input) / LETTERS_PER_EDIT, MAX_EDIT_DISTANCE);
	unsigned program_mask = 0;
	char *suggestions = text_copy("");

	for (const struct option_row *row = option_table; row->help; row++) {
		if (!row->name || !input[0])
			continue;
		if (strcmp(row->name, input) == 0)
			program_mask |= row->program_mask;
		else if ((row->program_mask & program) &&
			 (text_skip_prefix(row->name, input) ||
			  compute_edit_distance(input, row->name) <= max_distance))
			append_alternative(&suggestions, "--", row->name);
	}
	struct error *error = create_error(program, option, program_mask, suggestions);

	free(suggestions);
	free(option);
	return error;
}

struct error *option_suggest_explain_short(enum program_id program, char letter)
{
	unsigned program_mask = 0;

	for (const struct option_row *row = option_table; row->help; row++)
		if (row->short_name == letter)
			program_mask |= row->program_mask;
	return create_error(program, (const char[]){ '-', letter, '\0' }, program_mask, "");
}
