#include "cli/dump_main.h"

#include <errno.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "dump/capture.h"
#include "dump/extractor.h"
#include "dump/plot.h"
#include "dump/privileges.h"
#include "dump/summary.h"
#include "os/descriptor.h"

constexpr size_t OUTPUT_BUFFER_SIZE = 64 * KIB;

struct dump_context {
	struct program *program;
	const struct options *options;
	struct capture *capture;
	FILE *output; /* standard output */
	FILE *svg_file;
	const char *extract_directory; /* for --extract, relative to the current directory */
};

static struct error *check_options(const struct program *program)
{
	const struct options *options = &program->options;

	if (options->dump.path && options->dump.interface)
		return USAGE_ERROR("give -r FILE or -i INTERFACE, not both");
	if (!options->dump.path && !options->dump.interface && isatty(STDIN_FILENO))
		return USAGE_ERROR("stdin is a terminal: give -r FILE or -i INTERFACE");
	if (options->dump.summary && options->dump.hex)
		return USAGE_ERROR("-x cannot be combined with --summary, which prints no frames");
	if (options->force && !options->directory)
		return USAGE_ERROR("--force requires --extract DIR");
	return nullptr;
}

/* Returns the operands joined by spaces, for free(); or nullptr if there are none. */
static char *build_filter_expression(const struct options *options)
{
	if (options->operands.count == 0 && !options->command)
		return nullptr;
	char *filter = text_copy("");

	for (size_t i = 0; i < options->operands.count; i++)
		text_append(&filter, "%s%s", filter[0] ? " " : "", options->operands.strings[i]);
	for (char *const *argument = options->command; argument && *argument; argument++)
		text_append(&filter, "%s%s", filter[0] ? " " : "", *argument);
	return filter;
}

/* Logs and frees `error`, if there is one, and makes `status` the exit status. */
static void report_error(struct dump_context *context, struct error *error, int status)
{
	if (!error)
		return;
	log_error(&context->program->log, "%s", error->message);
	free(error);
	context->program->exit_status = status;
}

/* Enters the --extract directory first: the new account may be unable to traverse its path. */
static struct error *drop_privileges(struct dump_context *context)
{
	const char *directory = context->options->directory;
	struct user_account account = privileges_select_account();

	if (directory) {
		bool is_new = mkdir(directory, ACCESSPERMS) == 0;

		if ((!is_new && errno != EEXIST) || chdir(directory) != 0 ||
		    (is_new && chown(".", account.uid, account.gid) != 0 && errno != EINVAL))
			return error_create_from_errno(errno, "cannot create directory %s",
						       directory);
		context->extract_directory = ".";
	}

	struct error *error = privileges_drop_to_account(account);

	if (error || !directory || access(".", W_OK | X_OK) == 0)
		return error;
	return error_create(
		ERROR_REFUSED,
		"%s is not writable by user %u, which runs the live capture; name a new directory",
		directory, account.uid);
}

static struct error *open_outputs(struct dump_context *context)
{
	const char *svg_path = context->options->dump.svg_path;

	context->svg_file = svg_path ? descriptor_open_output(svg_path) : nullptr;
	if (svg_path && !context->svg_file)
		return error_create_from_errno(errno, "cannot write %s", svg_path);
	return context->options->dump.interface ? drop_privileges(context) : nullptr;
}

static bool should_print_lines(const struct options *options)
{
	bool writes_files = options->directory || options->dump.svg_path;

	return !options->dump.summary &&
	       (!writes_files || options->dump.json || options->dump.hex || options->verbose);
}

static void dissect_capture(struct dump_context *context)
{
	const struct options *options = context->options;
	struct program *program = context->program;
	struct printer printer = { .out = context->output,
				   .is_json = options->dump.json,
				   .should_print_payload = options->dump.hex };
	struct dissector_config config = { .printer =
						   should_print_lines(options) ? &printer : nullptr,
					   .key = program_get_key(program),
					   .max_frame_count = options->dump.max_frame_count,
					   .has_time_series = context->svg_file };
	struct dissector dissector;

	if (options->directory)
		config.extractor = extractor_create(
			&(struct extractor_config){ context->extract_directory, options->directory,
						    options->force, &program->log });
	dissector_init(&dissector, &config);
	report_error(context, capture_dissect_input(context->capture, &dissector), EXIT_FAILURE);

	if (options->dump.summary)
		(options->dump.json ? summary_print_json : summary_print_text)(&dissector,
									       context->output);
	if (context->svg_file)
		plot_write_svg(&dissector.analysis, context->svg_file);
	fflush(context->output);
	dissector_clear(&dissector);
	if (config.extractor && !extractor_destroy(config.extractor))
		context->program->exit_status = EXIT_FAILURE;
}

static void process_capture(struct dump_context *context, const char *filter)
{
	if (filter)
		report_error(context, capture_set_filter(context->capture, filter), EXIT_USAGE);
	if (context->program->exit_status == EXIT_SUCCESS && context->options->dump.svg_path &&
	    capture_is_raw(context->capture))
		report_error(context,
			     USAGE_ERROR("--svg requires the timestamps of a capture or a "
					 "--trace; a saved stream has none"),
			     EXIT_USAGE);
	if (context->program->exit_status == EXIT_SUCCESS)
		report_error(context, open_outputs(context), EXIT_FAILURE);
	if (context->program->exit_status == EXIT_SUCCESS)
		dissect_capture(context);
}

static void close_output(struct dump_context *context, FILE *file, const char *name)
{
	bool has_failed = ferror(file);

	if (fclose(file) != 0 || has_failed)
		report_error(context, error_create_from_errno(errno, "cannot write %s", name),
			     EXIT_FAILURE);
}

struct error *dump_main(struct program *program, struct input_signals signals)
{
	const struct options *options = &program->options;
	struct dump_context context = { program, options, .extract_directory = options->directory };
	char output_buffer[OUTPUT_BUFFER_SIZE];
	struct error *error = check_options(program);

	if (error)
		return error;
	context.output = descriptor_open_stream(STDOUT_FILENO);
	setvbuf(context.output, output_buffer, _IOFBF, sizeof(output_buffer));
	__fsetlocking(context.output, FSETLOCKING_BYCALLER);

	struct capture_config config = { options->dump.interface,
					 options->dump.path ? options->dump.path : "-", signals,
					 context.output, &program->log };
	char *filter = build_filter_expression(options);

	context.capture = capture_open(&config, &error);
	report_error(&context, error, EXIT_FAILURE);
	if (context.capture) {
		process_capture(&context, filter);
		capture_close(context.capture);
	}
	free(filter);
	if (context.svg_file)
		close_output(&context, context.svg_file, options->dump.svg_path);
	close_output(&context, context.output, "stdout");
	return nullptr;
}
