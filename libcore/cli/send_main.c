#include "cli/send_main.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "endpoint/reply_index.h"
#include "os/descriptor.h"
#include "pipe/pattern.h"

constexpr size_t COMMAND_OUTPUT_COUNT = 2;
constexpr unsigned MAX_COMMAND_FD = 255;

enum send_mode { SEND_MODE_ONE_WAY, SEND_MODE_TWO_WAY, SEND_MODE_GROUP };

struct send_context {
	const struct options *options;
	enum send_mode mode;
	struct source_spec *specs;
	struct source_set_config sources;
	size_t stdin_reader_count;
	bool has_listener;
	bool has_reverse_sinks;
};

static struct source_spec *add_spec(struct send_context *context)
{
	return &context->specs[context->sources.spec_count++];
}

static struct error *add_operand(struct send_context *context, const char *operand)
{
	struct endpoint *source = &add_spec(context)->endpoint;
	struct error *error = endpoint_parse_source(operand, source);

	if (!error)
		error = endpoint_check_ambiguity(operand);
	if (error)
		return error_add_prefix(error, "%s", operand);
	return source->kind == ENDPOINT_PATH
		       ? options_check_path_conflict(context->options, source->text)
		       : nullptr;
}

static void add_command_output(struct send_context *context, int fd, const char *name)
{
	*add_spec(context) =
		(struct source_spec){ .endpoint.name = text_copy(name), .command_fd = fd };
}

static struct error *add_command_fd(struct send_context *context, const char *argument)
{
	const char *equals = strchrnul(argument, '=');
	char *digits = text_copy_prefix(argument, (size_t)(equals - argument));
	uint64_t fd = 0;
	bool is_valid = units_parse_count(digits, &fd) && fd > STDERR_FILENO &&
			fd <= MAX_COMMAND_FD && *equals;

	free(digits);
	if (!context->options->command)
		return USAGE_ERROR("--fd %s: a command must follow --", argument);
	if (!is_valid)
		return USAGE_ERROR("--fd %s: expected N=NAME, with N from 3 to %u", argument,
				   MAX_COMMAND_FD);
	struct error *error = name_validate(equals + 1);

	if (error)
		return error_add_prefix(error, "--fd %s", argument);
	for (size_t i = 0; i < context->sources.spec_count; i++)
		if (context->specs[i].command_fd == (int)fd)
			return USAGE_ERROR("--fd %s: the descriptor is given more than once",
					   argument);
	add_command_output(context, (int)fd, equals + 1);
	return nullptr;
}

static struct error *collect_sources(struct send_context *context, struct string_list operands)
{
	const struct options *options = context->options;
	struct error *error = nullptr;

	context->sources.specs = context->specs = memory_allocate_zeroed(
		operands.count + COMMAND_OUTPUT_COUNT + options->command_fds.count,
		sizeof(*context->specs));
	for (size_t i = 0; i < operands.count && !error; i++)
		error = add_operand(context, operands.strings[i]);
	if (options->command) {
		add_command_output(context, STDOUT_FILENO, "stdout");
		add_command_output(context, STDERR_FILENO, "stderr");
	} else if (operands.count == 0 && !context->has_reverse_sinks) {
		error = add_operand(context, "-");
	}
	for (size_t i = 0; i < options->command_fds.count && !error; i++)
		error = add_command_fd(context, options->command_fds.strings[i]);
	return error;
}

static struct error *check_names(const struct send_context *context)
{
	struct string_list names = {};

	for (size_t i = 0; i < context->sources.spec_count; i++)
		string_list_append(&names, context->specs[i].endpoint.name);
	const char *duplicate = string_list_find_duplicate(&names);

	free(names.strings);
	return duplicate ? USAGE_ERROR("two sources are named %s (NAME=SOURCE sets another name)",
				       duplicate)
			 : nullptr;
}

static struct error *check_stdin(const struct send_context *context)
{
	if (context->stdin_reader_count > 0 && options_has_link(context->options, LINK_ON_STDIO))
		return USAGE_ERROR("stdin is the link (--stdio), so it cannot be a source");
	return context->stdin_reader_count > 1 ? USAGE_ERROR("more than one source reads stdin")
					       : nullptr;
}

static bool has_matching_source(const struct send_context *context, const char *pattern,
				bool needs_messages)
{
	for (size_t i = 0; i < context->sources.spec_count; i++)
		if (pattern_matches(pattern, context->specs[i].endpoint.name) &&
		    (!needs_messages || context->specs[i].info.kind != PIPE_BYTES))
			return true;
	return false;
}

static struct error *check_patterns(const struct send_context *context)
{
	const struct options *options = context->options;

	for (size_t i = 0; i < options->kind_rule_count; i++)
		if (!has_matching_source(context, options->kind_rules[i].pattern, false))
			return USAGE_ERROR("--%s=%s: no source matches the pattern",
					   pipe_kind_to_string(options->kind_rules[i].kind),
					   options->kind_rules[i].pattern);
	for (size_t i = 0; i < options->best_effort_patterns.count; i++)
		if (!has_matching_source(context, options->best_effort_patterns.strings[i], true))
			return USAGE_ERROR("--best-effort %s: no message pipe matches the pattern "
					   "(bytes are never dropped; see --lines)",
					   options->best_effort_patterns.strings[i]);
	return nullptr;
}

/* Whether the source is a command, FIFO, socket or character device, which may never end. */
static bool is_stream_source(const struct source_spec *spec)
{
	const struct endpoint *endpoint = &spec->endpoint;
	struct stat status;

	if (spec->command_fd || endpoint->kind == ENDPOINT_EXEC)
		return true;
	int fd = endpoint_get_input_fd(endpoint);

	return (fd >= 0 ? fstat(fd, &status) : stat(endpoint->text, &status)) == 0 &&
	       descriptor_classify_mode(status.st_mode) != DESCRIPTOR_STORAGE;
}

static struct pipe_info build_pipe_info(const struct options *options,
					const struct source_spec *spec, enum send_mode mode)
{
	struct pipe_info info = {
		.name = spec->endpoint.name,
		.size = SIZE_UNKNOWN,
		.expected_count = 1,
		.compression_level = options->no_compress ? 0 : (uint8_t)options->compression_level,
		.is_duplex = source_spec_is_listener(spec)
	};

	for (size_t i = 0; i < options->kind_rule_count && info.kind == PIPE_BYTES; i++)
		if (pattern_matches(options->kind_rules[i].pattern, info.name))
			info.kind = options->kind_rules[i].kind;
	for (size_t i = 0; i < options->best_effort_patterns.count && info.kind != PIPE_BYTES; i++)
		info.is_best_effort |=
			pattern_matches(options->best_effort_patterns.strings[i], info.name);
	info.accepts_replies = options->reply_path && !info.is_duplex;
	if (options->has_expect && !info.is_duplex)
		info.expected_count = options->expected_count;
	else if (mode == SEND_MODE_GROUP && pipe_info_has_messages(&info) && !options->reply_path &&
		 is_stream_source(spec))
		info.expected_count = 0;
	return info;
}

/*
 * A single pipe needs no manifest. A listen: source has a pipe for each connection, so it is not
 * listed.
 */
static void add_manifest_references(struct send_context *context)
{
	struct manifest_reference reference = {};

	for (size_t i = 0; i < context->sources.spec_count; i++)
		reference.pipe_count += !context->specs[i].info.is_duplex;
	if (reference.pipe_count < 2)
		return;
	arc4random_buf(&reference.id, sizeof(reference.id));
	for (size_t i = 0; i < context->sources.spec_count; i++) {
		struct pipe_info *info = &context->specs[i].info;

		if (info->is_duplex)
			continue;
		context->specs[i].manifest_reference = reference;
		info->has_more_pipes = ++reference.index < reference.pipe_count;
	}
}

static struct error *check_send_mode(const struct send_context *context)
{
	const struct options *options = context->options;
	enum send_mode mode = context->mode;

	if (context->has_listener && mode != SEND_MODE_TWO_WAY)
		return USAGE_ERROR("listen: requires a two-way link: -c, -l, --via or --stdio%s",
				   mode == SEND_MODE_GROUP ? " of vpipe-mux" : "");
	if (mode == SEND_MODE_ONE_WAY && (options->reply_path || options->expected_count > 1))
		return USAGE_ERROR("%s requires a two-way link: -c, -l, --via or --stdio",
				   options->reply_path ? "--replies" : "--expect");
	if ((options->reply_path || options->should_resume_group) && options->has_expect &&
	    options->expected_count == 0)
		return USAGE_ERROR("%s requires acknowledged pipes, which --expect 0 turns off",
				   options->reply_path ? "--replies" : "--resume");
	return nullptr;
}

static struct error *configure_sources(struct send_context *context, struct string_list operands)
{
	struct error *error = collect_sources(context, operands);

	for (size_t i = 0; i < context->sources.spec_count && !error; i++) {
		context->specs[i].info =
			build_pipe_info(context->options, &context->specs[i], context->mode);
		context->has_listener |= context->specs[i].info.is_duplex;
		context->stdin_reader_count += source_spec_is_stdin(&context->specs[i]);
	}
	add_manifest_references(context);
	if (!error)
		error = check_names(context);
	if (!error)
		error = check_stdin(context);
	if (!error)
		error = check_patterns(context);
	return error ? error : check_send_mode(context);
}

static struct sink_selector_config build_reply_config(const char *reply_path)
{
	bool is_stdout = reply_path && strcmp(reply_path, "-") == 0;

	return (struct sink_selector_config){ .directory = is_stdout ? nullptr : reply_path,
					      .tag_mode = is_stdout ? TAG_WITH_NODE : TAG_NONE,
					      .write_mode = WRITE_REPLACE,
					      .is_by_node = true,
					      .is_replies_only = true };
}

static enum send_mode get_send_mode(const struct options *options,
				    const struct filter_config *config)
{
	if (config->group)
		return SEND_MODE_GROUP;
	return options->links->kind == LINK_TO_STDOUT ? SEND_MODE_ONE_WAY : SEND_MODE_TWO_WAY;
}

/* Wraps filter_main() if `replies`, which is `config->sinks`, writes to a directory. */
static struct error *run_with_reply_index(struct program *program,
					  const struct filter_config *config,
					  struct sink_selector_config *replies)
{
	struct error *error = nullptr, *index_error;

	replies->reply_index = reply_index_open(replies->directory, config->sources, &index_error);
	if (replies->reply_index) {
		error = filter_main(program, config);
		index_error = reply_index_close(replies->reply_index);
	}
	error_keep_first(&error, error_add_prefix(index_error, "--replies %s", replies->directory));
	return error;
}

struct error *send_main(struct program *program, struct string_list operands,
			struct filter_config config)
{
	const struct options *options = &program->options;
	enum send_mode mode = get_send_mode(options, &config);
	struct sink_selector_config replies = build_reply_config(options->reply_path);
	struct send_context context = {
		.options = options,
		.mode = mode,
		.has_reverse_sinks = config.reverse_sinks != nullptr,
		.sources = { .command = options->command,
			     .quorum = options->quorum,
			     .should_log_confirmations = !options->has_expect,
			     .allows_further_passes =
				     (mode != SEND_MODE_ONE_WAY && options->has_expect) ||
				     options->should_resume_group,
			     .is_resumable = options->should_resume_group,
			     .is_sequential = mode == SEND_MODE_ONE_WAY }
	};
	struct error *error = configure_sources(&context, operands);

	config.sources = &context.sources;
	config.is_source_terminal = context.stdin_reader_count > 0 && isatty(STDIN_FILENO);
	config.sinks = options->reply_path ? &replies : nullptr;
	if (!error)
		error = replies.directory ? run_with_reply_index(program, &config, &replies)
					  : filter_main(program, &config);
	for (size_t i = 0; i < context.sources.spec_count; i++)
		free(context.specs[i].endpoint.name);
	free(context.specs);
	return error;
}
