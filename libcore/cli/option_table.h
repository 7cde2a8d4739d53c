/* One row for each option, from which the parser, --help and the completions are derived. */
#pragma once

#include <stdio.h>

#include "cli/options.h"

/* The comments give the type of the field at `field_offset`. */
enum option_type {
	OPTION_HEADING,     /* not an option: `help` is the title of the rows that follow */
	OPTION_FLAG,        /* bool */
	OPTION_TEXT,        /* const char * */
	OPTION_PATH,        /* const char *: a file or directory */
	OPTION_OUTPUT,      /* const char *: a file to write */
	OPTION_STRING_LIST, /* struct string_list; the option may be repeated */
	OPTION_NUMBER,      /* uint64_t, parsed as `number_format` */
	OPTION_CUSTOM,      /* none: `parse_value` is called */
	OPTION_CUSTOM_LIST, /* the same; the option may be repeated */
};

struct option_row {
	const char *name;
	char short_name;        /* or 0 */
	const char *value_name; /* "FILE"; "[=LEVEL]" if optional; nullptr if there is no value */
	unsigned program_mask;
	enum option_type type;
	size_t field_offset; /* in struct options */
	const struct number_format *number_format;
	struct error *(*parse_value)(struct options *options, const char *value);
	const char *help;
};

/* A row without `help` follows the last one. */
extern const struct option_row option_table[];
extern const size_t option_row_count;

/* Validates `value`, which is nullptr if the option has none, and stores it in `options`. */
[[nodiscard]] struct error *option_table_apply_value(const struct option_row *row,
						     struct options *options, const char *value);

/* Prints the --help text. The caller flushes `out` and checks it for errors. */
void option_table_print_help(const struct program_spec *program, FILE *out);
