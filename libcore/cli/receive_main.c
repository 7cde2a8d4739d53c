#include "cli/receive_main.h"

#include <sys/stat.h>

#include "base/memory.h"
#include "pipe/pattern.h"

static struct error *check_option_conflicts(const struct options *options)
{
	if ((options->directory != nullptr) + options->tag + (options->command != nullptr) > 1)
		return USAGE_ERROR("-d, --tag and -- COMMAND are mutually exclusive: each receives "
				   "all unmatched pipes");
	if (options->force && options->append)
		return USAGE_ERROR("--force and --append are mutually exclusive");
	return options->by_node && !options->directory ? USAGE_ERROR("--by-node requires -d DIR")
						       : nullptr;
}

/* If an invalid operand names a file, the user probably meant to send or read that file. */
static const char *get_existing_file_hint(enum program_id program, const char *operand)
{
	struct stat status;

	if (stat(operand, &status) < 0 || !S_ISREG(status.st_mode))
		return "";
	return program == PROGRAM_DEMUX
		       ? " (use vpipe-mux to send a file, and < to read a saved stream)"
		       : " (use mcast-send to send a file)";
}

static struct error *parse_sink_rule(const struct program *program, const char *operand,
				     struct endpoint *rule)
{
	struct error *cause = endpoint_parse_sink(operand, rule);

	if (!cause)
		return rule->kind == ENDPOINT_PATH
			       ? options_check_path_conflict(&program->options, rule->text)
			       : nullptr;
	struct error *error = USAGE_ERROR("%s: %s%s", operand, cause->message,
					  get_existing_file_hint(program->spec->id, operand));

	free(cause);
	return error;
}

static struct error *check_stdout(const struct options *options,
				  const struct sink_selector_config *sinks)
{
	bool uses_stdout = options->tag;

	for (size_t i = 0; i < sinks->rule_count; i++)
		uses_stdout |= sinks->rules[i].kind == ENDPOINT_STDIO;
	if (uses_stdout && options_has_link(options, LINK_ON_STDIO))
		return USAGE_ERROR("stdout is the link (--stdio), so it cannot be a sink");
	return nullptr;
}

/* The receiver would wait forever for a literal name that an earlier rule shadows. */
static struct error *check_rule_order(const struct sink_selector_config *sinks)
{
	struct string_list globs = {}, literals = {};
	const char *shadowed_name = nullptr;

	for (size_t i = 0; i < sinks->rule_count && !shadowed_name; i++) {
		const char *name = sinks->rules[i].name;
		bool is_literal = pattern_is_literal(name);

		string_list_append(is_literal ? &literals : &globs, name);
		for (size_t j = 0; is_literal && j < globs.count && !shadowed_name; j++)
			shadowed_name = pattern_matches(globs.strings[j], name) ? name : nullptr;
	}
	shadowed_name = shadowed_name ? shadowed_name : string_list_find_duplicate(&literals);
	free(globs.strings);
	free(literals.strings);
	if (!shadowed_name)
		return nullptr;
	return USAGE_ERROR(
		"%s: an earlier PATTERN=SINK matches this name, and only the first match is used",
		shadowed_name);
}

static enum write_mode get_write_mode(const struct options *options)
{
	if (options->append)
		return WRITE_ATOMIC_APPEND;
	return options->force ? WRITE_REPLACE : WRITE_CREATE;
}

struct error *receive_main(struct program *program, struct string_list operands,
			   struct filter_config config)
{
	struct options *options = &program->options;
	struct endpoint *rules = memory_allocate_zeroed(operands.count, sizeof(*rules));
	struct sink_selector_config sinks = {
		.rules = rules,
		.rule_count = operands.count,
		.directory = options->directory,
		.tag_mode = options->tag ? TAG_WITH_NAME : TAG_NONE,
		.command = options->command,
		.write_mode = get_write_mode(options),
		.is_by_node = options->by_node,
		.is_atomic = options->whole,
		.is_list_only = options->list,
		.should_skip_unmatched = options->only,
		.is_group_subscriber = config.group != nullptr,
		.has_reverse_sources = config.reverse_sources != nullptr,
	};
	struct error *error = nullptr;

	for (size_t i = 0; i < operands.count && !error; i++)
		error = parse_sink_rule(program, operands.strings[i], &rules[i]);
	if (!error)
		error = check_stdout(options, &sinks);
	if (!error)
		error = check_rule_order(&sinks);
	if (!error)
		error = check_option_conflicts(options);
	/* --whole delivers no message before the last, so a message window would deadlock. */
	if (options->whole)
		options->limits.window_messages = 0;
	config.sinks = &sinks;
	if (!error)
		error = filter_main(program, &config);
	for (size_t i = 0; i < operands.count; i++)
		free(rules[i].name);
	free(rules);
	return error;
}
