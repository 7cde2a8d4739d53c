#include "cli/fanout_main.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "cli/fanout_agent_main.h"
#include "cli/fanout_progress.h"
#include "cli/host_file.h"
#include "transport/bootstrap.h"
#include "transport/via_command.h"

/* After a signal, the time limit for writing the remaining output. */
constexpr uint64_t FLUSH_TIMEOUT_NS = 2 * SECOND;

/* RUNNING -> FLUSHING, when every host has its result. */
enum run_state : uint8_t { RUN_RUNNING, RUN_FLUSHING };

struct fanout_run {
	struct task task;
	struct program *program;
	enum run_state state;
	uint64_t flush_deadline_ns;
	struct host_list hosts;
	struct fanout_session_context context;
	struct fanout_fleet fleet;
	struct fanout_progress progress;
	struct line_merger_config merger_config;
	struct line_stream *log_stream;
	bool is_output_error_logged;
};

static struct error *read_hosts(const struct options *options, struct host_list *hosts)
{
	const struct string_list *patterns = &options->fanout.host_patterns,
				 *paths = &options->fanout.host_files;
	struct error *error = nullptr;

	for (size_t i = 0; i < patterns->count && !error; i++)
		error = host_list_add_patterns(hosts, patterns->strings[i]);
	for (size_t i = 0; i < paths->count && !error; i++) {
		error = options_check_path_conflict(options, paths->strings[i]);
		if (!error)
			error = host_file_read(paths->strings[i], hosts);
	}
	host_list_remove_duplicates(hosts);
	if (!error && hosts->count == 0)
		return patterns->count + paths->count > 0
			       ? USAGE_ERROR("the list of hosts is empty")
			       : USAGE_ERROR("give -w HOSTS or --hostfile FILE before the command");
	return error;
}

/* Without input, hosts can run in batches. With it, a queued host would stall the others. */
static struct error *check_descriptor_limit(const struct fanout_run *run)
{
	runtime_configure_process();
	size_t max_count = fanout_fleet_get_max_sessions();

	if (run->program->options.fanout.no_input || run->hosts.count <= max_count)
		return nullptr;
	return error_create(ERROR_LIMIT,
			    "the limit of %d open files allows %zu hosts, not %zu (ulimit -Hn)",
			    getdtablesize(), max_count, run->hosts.count);
}

static struct error *build_ssh_arguments(struct fanout_run *run, const char *command)
{
	const struct options *options = &run->program->options;
	struct fanout_session_context *context = &run->context;
	struct error *error = via_command_split_words(
		options->fanout.ssh_command, &context->ssh_arguments, &context->host_index);
	size_t count = context->host_index;

	ARRAY_APPEND(context->ssh_arguments, count, nullptr); /* the host */
	ARRAY_APPEND(context->ssh_arguments, count,
		     bootstrap_format_command(command, !options->fanout.no_input));
	ARRAY_APPEND(context->ssh_arguments, count, nullptr);
	return error_add_prefix(error, "--ssh '%s'", options->fanout.ssh_command);
}

static void free_ssh_arguments(struct fanout_session_context *context)
{
	for (size_t i = 0; context->ssh_arguments && i <= context->host_index + 1; i++)
		if (i != context->host_index)
			free(context->ssh_arguments[i]);
	free(context->ssh_arguments);
}

static void erase_progress(struct line_merger_config *config)
{
	progress_display_erase_line(
		CONTAINER_OF(config, struct fanout_run, merger_config)->program->progress);
}

/* Messages go through the merger too, so that they neither split a line nor block the loop. */
static void write_log_line(struct log *log, const char *line)
{
	struct task *task = CONTAINER_OF(log, struct program, log)->main_task;
	struct line_stream *stream = CONTAINER_OF(task, struct fanout_run, task)->log_stream;

	line_stream_write(stream, slice_copy((const uint8_t *)line, strlen(line)));
	line_stream_end_line(stream);
}

static void stop_run(struct fanout_run *run, const char *reason)
{
	transfer_table_report_error(&run->program->runtime.engine.transfers, "%s", reason);
	if (run->context.input)
		fanout_input_interrupt(run->context.input);
	fanout_fleet_abort(&run->fleet, reason);
}

static void log_failed_hosts(const struct fanout_run *run)
{
	const struct fanout_fleet *fleet = &run->fleet;
	char *hosts = fanout_fleet_fold_hosts(fleet, HOST_FAILED);

	if (hosts[0])
		transfer_table_report_error(&run->program->runtime.engine.transfers,
					    "%zu of %zu host%s failed: %s",
					    fleet->state_counts[HOST_FAILED], fleet->host_count,
					    fleet->host_count > 1 ? "s" : "", hosts);
	free(hosts);
}

static void fanout_run_task(struct task *task)
{
	struct fanout_run *run = CONTAINER_OF(task, struct fanout_run, task);
	const struct error *output_error = line_merger_get_error(run->context.merger);

	if (output_error && !run->is_output_error_logged) {
		run->is_output_error_logged = true;
		stop_run(run, output_error->message);
	}
	if (run->program->is_interrupted && run->flush_deadline_ns == NEVER) {
		run->flush_deadline_ns = task_get_time(task) + FLUSH_TIMEOUT_NS;
		stop_run(run, "interrupted");
	}
	/* The line of the failed hosts comes last, and so after any error of stdout. */
	if (run->state == RUN_RUNNING && fanout_fleet_update(&run->fleet) &&
	    (line_merger_is_idle(run->context.merger, STDOUT_FILENO) ||
	     run->program->is_interrupted)) {
		run->state = RUN_FLUSHING;
		progress_display_stop(run->program->progress);
		log_failed_hosts(run);
	}
	bool is_flushed = line_merger_is_idle(run->context.merger, STDOUT_FILENO) &&
			  line_merger_is_idle(run->context.merger, STDERR_FILENO);

	if (run->state == RUN_FLUSHING &&
	    (is_flushed || task_poll_deadline(task, run->flush_deadline_ns)))
		event_loop_stop(&run->program->runtime.loop);
}

static void run_event_loop(struct fanout_run *run)
{
	struct program *program = run->program;
	struct fanout_session_context *context = &run->context;
	struct log direct_log = program->log;

	run->merger_config = (struct line_merger_config){ &run->task, program->options.spool_bytes,
							  erase_progress };
	context->spawner = program->runtime.transports.spawner;
	context->timeout_ns = program->options.limits.timeout_ns;
	context->merger = line_merger_create(&program->runtime.loop, &run->merger_config);
	run->log_stream = line_merger_add_stream(context->merger, STDERR_FILENO,
						 program_get_name(program->spec->id), nullptr);
	program->log.write = write_log_line;
	fanout_fleet_init(&run->fleet, program, &run->hosts, context);
	fanout_progress_init(&run->progress, program, &run->fleet, context);
	if (!program->options.fanout.no_input)
		context->input = fanout_input_create(program, run->hosts.count);

	event_loop_dispatch(&program->runtime.loop);

	program->log = direct_log;
	if (context->input)
		fanout_input_destroy(context->input);
	line_merger_destroy(context->merger);
	fanout_fleet_clear(&run->fleet);
}

static struct error *run_operator(struct program *program, const char *command)
{
	struct fanout_run run = { .program = program, .flush_deadline_ns = NEVER };
	struct error *error = read_hosts(&program->options, &run.hosts);

	program->options.fanout.no_input |= isatty(STDIN_FILENO);
	if (!error && !command[0])
		error = USAGE_ERROR("the command is missing");
	if (!error)
		error = build_ssh_arguments(&run, command);
	if (!error)
		error = check_descriptor_limit(&run);
	if (!error)
		error = program_start_runtime(program, &run.task, fanout_run_task);
	if (!error)
		run_event_loop(&run);
	program_stop_runtime(program);
	free_ssh_arguments(&run.context);
	host_list_clear(&run.hosts);
	return error;
}

struct error *fanout_main(struct program *program)
{
	char *const *words = program->options.command;
	char *command = text_copy("");

	for (size_t i = 0; words && words[i]; i++)
		text_append(&command, "%s%s", i > 0 ? " " : "", words[i]);
	struct error *error = program->options.fanout.is_agent ? fanout_agent_main(program, command)
							       : run_operator(program, command);

	free(command);
	return error;
}
