#include "cli/option_parser.h"

#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "cli/option_suggest.h"
#include "cli/option_table.h"

constexpr uint64_t DEFAULT_MEMORY_BYTES = 64 * MIB;
constexpr uint64_t DEFAULT_SPOOL_BYTES = 4 * GIB;
constexpr uint64_t DEFAULT_LOGIN_COUNT = 32;

/* Results of getopt_long(), besides the short options. */
constexpr int GETOPT_OPERAND = 1;
constexpr int GETOPT_FIRST_ROW = UCHAR_MAX + 1;

/* The rows of one program, in the formats of getopt_long(). */
struct getopt_tables {
	struct option *long_options;
	char *short_options;
};

static int get_argument_mode(const struct option_row *row)
{
	if (!row->value_name)
		return no_argument;
	return row->value_name[0] == '[' ? optional_argument : required_argument;
}

static bool is_repeatable(const struct option_row *row)
{
	return row->type == OPTION_FLAG || row->type == OPTION_STRING_LIST ||
	       row->type == OPTION_CUSTOM_LIST;
}

static struct getopt_tables build_getopt_tables(enum program_id program)
{
	struct getopt_tables tables = {
		memory_allocate_zeroed(option_row_count + 1, sizeof(struct option)),
		memory_allocate_zeroed(option_row_count + 1, sizeof("x::"))
	};
	struct option *long_option = tables.long_options;
	/*
	 * "-" returns the operands in order, "+" stops at the first, as ssh does, and ":"
	 * suppresses the messages of getopt_long().
	 */
	char *short_option = stpcpy(tables.short_options, program == PROGRAM_FANOUT ? "+:" : "-:");

	for (size_t i = 0; i < option_row_count; i++) {
		const struct option_row *row = &option_table[i];
		int argument_mode = get_argument_mode(row);

		if (!row->name || !(row->program_mask & program))
			continue;
		*long_option++ = (struct option){ row->name, argument_mode, nullptr,
						  GETOPT_FIRST_ROW + (int)i };
		if (!row->short_name)
			continue;
		*short_option++ = row->short_name;
		if (argument_mode != no_argument)
			short_option = stpcpy(short_option,
					      argument_mode == required_argument ? ":" : "::");
	}
	return tables;
}

static const struct option_row *find_row(int code, enum program_id program)
{
	if (code >= GETOPT_FIRST_ROW)
		return &option_table[code - GETOPT_FIRST_ROW];
	for (const struct option_row *row = option_table; row->help && code != 0; row++)
		if (row->short_name == code && (row->program_mask & program))
			return row;
	return nullptr;
}

/* getopt_long() would parse "-force" as five options, and "-directory" as -d irectory. */
static bool is_single_dash_long_option(enum program_id program, const char *argument)
{
	for (const struct option_row *row = option_table; row->help; row++)
		if (row->name && (row->program_mask & program) &&
		    strcmp(row->name, argument + 1) == 0)
			return true;
	return false;
}

/* Whether `next_argument` looks like an optional value without its =, as in "--resume 5m". */
static bool is_detached_value(const struct option_row *row, const char *next_argument)
{
	struct options scratch = {};

	if (!next_argument || next_argument[0] == '-' || strpbrk(next_argument, "=:/") ||
	    access(next_argument, F_OK) == 0)
		return false;
	struct error *error = option_table_apply_value(row, &scratch, next_argument);
	bool is_valid = !error;

	free(error);
	options_clear(&scratch);
	return is_valid;
}

static struct error *create_getopt_error(enum program_id program, int code, const char *argument)
{
	const struct option_row *row = find_row(optopt, program);

	if (!row)
		return optopt ? option_suggest_explain_short(program, (char)optopt)
			      : option_suggest_explain_long(program, argument);
	return code == ':' ? USAGE_ERROR("--%s requires a value: %s", row->name, row->value_name)
			   : USAGE_ERROR("--%s takes no value", row->name);
}

/*
 * Handles `code`, which getopt_long() has returned for `arguments[0]` and possibly the next
 * argument. `is_row_seen` has an element for each row of the table.
 */
static struct error *handle_option(struct options *options, enum program_id program, int code,
				   char *const *arguments, bool *is_row_seen)
{
	const struct option_row *row = find_row(code, program);
	const char *value = optarg;

	if (code == GETOPT_OPERAND) {
		string_list_append(&options->operands, value);
		return nullptr;
	}
	if (is_single_dash_long_option(program, arguments[0]))
		return USAGE_ERROR("%s: a long option has two dashes: -%s", arguments[0],
				   arguments[0]);
	if (!row)
		return create_getopt_error(program, code, arguments[0]);
	if (value && value == arguments[1] && value[0] == '-' && value[1])
		return USAGE_ERROR("--%s requires a value: %s (if %s is the value, write --%s=%s)",
				   row->name, row->value_name, value, row->name, value);
	if (!value && get_argument_mode(row) == optional_argument &&
	    is_detached_value(row, arguments[1]))
		return USAGE_ERROR("%s: no such %s (if it is a value, write --%s=%s)", arguments[1],
				   program == PROGRAM_FANOUT ? "command" : "file", row->name,
				   arguments[1]);
	if (is_row_seen[row - option_table] && !is_repeatable(row))
		return USAGE_ERROR("--%s is given more than once, but takes a single value",
				   row->name);
	is_row_seen[row - option_table] = true;
	return error_add_prefix(option_table_apply_value(row, options, value), "--%s '%s'",
				row->name, value ? value : "");
}

struct error *option_parser_parse_arguments(struct options *options, enum program_id program,
					    int argc, char **argv)
{
	struct getopt_tables tables = build_getopt_tables(program);
	bool *is_row_seen = memory_allocate_zeroed(option_row_count, sizeof(*is_row_seen));
	struct error *error = nullptr;
	int argument_index = 1;

	*options = (struct options){ .limits = limits_get_defaults(),
				     .memory_bytes = DEFAULT_MEMORY_BYTES,
				     .spool_bytes = DEFAULT_SPOOL_BYTES,
				     .fanout.ssh_command = "ssh",
				     .fanout.max_login_count = DEFAULT_LOGIN_COUNT,
				     .no_key = program == PROGRAM_FANOUT, /* it makes its own */
				     .ttl = 1 };
	optind = 0;
	for (int code; !error && (code = getopt_long(argc, argv, tables.short_options,
						     tables.long_options, nullptr)) != -1;
	     argument_index = optind)
		error = handle_option(options, program, code, argv + argument_index, is_row_seen);
	free(is_row_seen);
	free(tables.long_options);
	free(tables.short_options);
	if (!error && argument_index < argc) {
		options->command = argv + optind;
		error = optind < argc ? nullptr : USAGE_ERROR("a command must follow --");
	}
	return error;
}
