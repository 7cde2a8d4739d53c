#include "cli/program.h"

#include <errno.h>
#include <locale.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/key_file.h"
#include "cli/key_reloader.h"
#include "cli/option_parser.h"
#include "cli/option_table.h"
#include "cli/progress_display.h"
#include "cli/report.h"
#include "os/descriptor.h"
#include "transport/pcap_writer.h"

/* One write for each line, so that the lines of a pipeline's programs do not interleave. */
static void write_log_line(struct log *log, const char *line)
{
	struct program *program = CONTAINER_OF(log, struct program, log);
	char *text = text_format("%s: %s\n", program_get_name(program->spec->id), line);

	progress_display_erase_line(program->progress);
	descriptor_write_stderr(text);
	free(text);
}

/* With --authorized-keys, --key or --no-key covers only what the program does not accept. */
static bool has_use_for_key(const struct options *options)
{
	return !options->authorized_keys_file || options_has_outgoing_link(options) ||
	       options->groups.count > 0 || options->dht_port;
}

static struct error *read_authorized_keys(struct program *program)
{
	const struct options *options = &program->options;
	const char *path = options->authorized_keys_file;
	bool accepts_links = options_has_link(options, LINK_LISTEN) ||
			     options_has_link(options, LINK_ON_STDIO) ||
			     (program->spec->id == PROGRAM_DEMUX && options->link_count == 0);

	if (!path)
		return nullptr;
	if (!accepts_links)
		return USAGE_ERROR("--authorized-keys is for the side that accepts a link, with -l "
				   "or --stdio; a client gives its own key with --key");
	if (!has_use_for_key(options) && (options->key_file || options->no_key))
		return USAGE_ERROR(
			"with --authorized-keys, %s applies only to the -c, --via, "
			"--group and --dht of chan-relay; every client needs a line in the file",
			options->key_file ? "--key" : "--no-key");
	struct error *error = key_file_read_authorized_keys(path, &program->authorized_keys);

	if (!error && program->authorized_keys.count == 0)
		log_notice(&program->log, "%s has no key, so every client is refused", path);
	return error ? error : options_check_path_conflict(options, path);
}

static struct error *read_key(struct program *program)
{
	const struct options *options = &program->options;
	const char *path = options->key_file ? options->key_file : getenv("VPIPE_KEY_FILE");

	if (options->key_file && options->no_key)
		return USAGE_ERROR("--key and --no-key are mutually exclusive");
	program->key_origin = options->no_key ? KEY_DISABLED : KEY_NONE;
	if (options->no_key || !path || !path[0] || !has_use_for_key(options))
		return nullptr;
	struct error *error = key_file_read(path, &program->key);

	if (error)
		return options->key_file ? error : error_add_prefix(error, "VPIPE_KEY_FILE");
	program->key_origin = KEY_FROM_FILE;
	return options_check_path_conflict(options, path);
}

struct error *program_require_key(const struct program *program, const char *address)
{
	if (program->key_origin == KEY_FROM_FILE || program->key_origin == KEY_DISABLED)
		return nullptr;
	return USAGE_ERROR("%s can be reached from other machines: give --key FILE, or --no-key",
			   address);
}

struct error *program_require_loopback_key(struct program *program, const char *group)
{
	if (program->key_origin != KEY_NONE)
		return nullptr;
	struct error *cause = key_file_load_loopback_key(&program->key);

	if (!cause) {
		program->key_origin = KEY_LOOPBACK;
		return nullptr;
	}
	struct error *error = error_create(ERROR_SYSTEM,
					   "%s: no per-user key to exclude other local users: %s; "
					   "give --key FILE, or --no-key",
					   group, cause->message);

	free(cause);
	return error;
}

const struct key *program_get_key(const struct program *program)
{
	return program->key_origin == KEY_FROM_FILE ? &program->key : nullptr;
}

const struct key *program_get_group_key(const struct program *program)
{
	return program->key_origin == KEY_LOOPBACK ? &program->key : program_get_key(program);
}

/* All that SIGHUP does. It interrupts no link or pipe, except those of revoked keys. */
static void reload_program(struct program *program)
{
	key_reloader_start_reload(program->key_reloader);
	report_reopen(program->report);
	pcap_writer_reopen(program->runtime.transports.pcap_writer);
	program->should_reopen = true;
}

static void handle_signal(struct ev_loop *loop, ev_signal *watcher, int)
{
	struct program *program = watcher->data;

	if (watcher->signum == SIGUSR1) {
		progress_display_log_status(program->progress);
	} else if (watcher->signum == SIGHUP && program->reloads_on_hangup) {
		reload_program(program);
	} else {
		/* The next signal gets its default action, which works even if the loop hangs. */
		ev_signal_stop(loop, &program->signal_watchers[SIGNAL_INT]);
		ev_signal_stop(loop, &program->signal_watchers[SIGNAL_TERM]);
		program->is_interrupted = true;
	}
	task_wake(program->main_task);
}

static void catch_signal(struct program *program, enum program_signal index, int signal_number)
{
	ev_signal_init(&program->signal_watchers[index], handle_signal, signal_number);
	program->signal_watchers[index].data = program;
	ev_signal_start(program->runtime.loop.ev_loop, &program->signal_watchers[index]);
}

void program_catch_hangup(struct program *program)
{
	program->reloads_on_hangup = true;
	if (!ev_is_active(&program->signal_watchers[SIGNAL_HUP]))
		catch_signal(program, SIGNAL_HUP, SIGHUP);
}

/* The default action of SIGHUP would leave the remote process waiting for the --resume time. */
static bool should_interrupt_on_hangup(const struct options *options)
{
	struct sigaction action;

	return options->resume_timeout_ns > 0 && options_has_link(options, LINK_VIA) &&
	       sigaction(SIGHUP, nullptr, &action) == 0 && action.sa_handler != SIG_IGN;
}

bool program_is_persistent(const struct program *program)
{
	return program->spec->id == PROGRAM_RELAY || program->options.keep;
}

static struct node get_local_node(struct program *program)
{
	const struct options *options = &program->options;

	if (gethostname(program->host_name, HOST_NAME_MAX) < 0 ||
	    !name_is_valid(program->host_name))
		strlcpy(program->host_name, "localhost", sizeof(program->host_name));
	return (struct node){ id_is_nil(&options->node_id) ? id_generate_random()
							   : options->node_id,
			      options->node_name ? options->node_name : program->host_name };
}

static void start_output_files(struct link_observer *observer)
{
	struct program *program = CONTAINER_OF(observer, struct program, link_observer);

	report_start(program->report);
	pcap_writer_start(program->runtime.transports.pcap_writer);
}

/*
 * For --resume and -P, a --via command runs again with the same --report and --trace, possibly
 * after the first process has exited. So with a link on stdin, only a new link truncates the files.
 */
static struct error *open_output_files(struct program *program)
{
	const struct options *options = &program->options;
	struct runtime *runtime = &program->runtime;
	struct error *error = nullptr;

	if (options->report_path)
		program->report = report_open(&runtime->loop, options->report_path,
					      &runtime->engine.transfers, &error);
	if (options->trace_path && !error)
		runtime->transports.pcap_writer =
			pcap_writer_open(&runtime->loop, options->trace_path,
					 program_get_group_key(program), &program->log, &error);
	program->link_observer.handle_new_link = start_output_files;
	if (options_has_link(options, LINK_FROM_STDIN) || options_has_link(options, LINK_ON_STDIO))
		runtime->engine.link_observer = &program->link_observer;
	else
		start_output_files(&program->link_observer);
	return error;
}

struct error *program_start_runtime(struct program *program, struct task *main_task,
				    void (*run_task)(struct task *))
{
	const struct options *options = &program->options;
	struct runtime *runtime = &program->runtime;

	if (!runtime_init(runtime, options, &program->log, get_local_node(program)))
		return error_create_from_errno(errno, "cannot start the event loop");
	task_init(main_task, &runtime->loop.scheduler, run_task);
	program->main_task = runtime->engine.transfers.idle_task = main_task;
	task_wake(main_task);
	catch_signal(program, SIGNAL_INT, SIGINT);
	catch_signal(program, SIGNAL_TERM, SIGTERM);
	catch_signal(program, SIGNAL_USR1, SIGUSR1);
	if (options->authorized_keys_file) {
		runtime->transports.authorized_keys = &program->authorized_keys;
		program->key_reloader = key_reloader_create(&runtime->loop, &program->log,
							    options->authorized_keys_file,
							    &program->authorized_keys);
	}
	if (program_is_persistent(program) || options->report_path || options->trace_path ||
	    program->key_reloader)
		program_catch_hangup(program);
	else if (should_interrupt_on_hangup(options))
		catch_signal(program, SIGNAL_HUP, SIGHUP);
	program->progress = progress_display_create(runtime, program->spec->id, options);
	return open_output_files(program);
}

void program_stop_runtime(struct program *program)
{
	struct runtime *runtime = &program->runtime;

	if (!program->main_task)
		return;
	progress_display_destroy(program->progress);
	program->progress = nullptr;
	if (!runtime->engine.is_successor)
		start_output_files(&program->link_observer);
	report_close(program->report);
	key_reloader_destroy(program->key_reloader);
	for (size_t i = 0; i < SIGNAL_COUNT; i++)
		ev_signal_stop(runtime->loop.ev_loop, &program->signal_watchers[i]);
	task_cancel(program->main_task);
	program->main_task = runtime->engine.transfers.idle_task = nullptr;
	runtime_clear(runtime);
	program->exit_status = transfer_table_get_exit_status(&runtime->engine.transfers);
}

static struct error *print_help_or_version(const struct program *program)
{
	FILE *out = descriptor_open_stream(STDOUT_FILENO);

	if (program->options.help)
		option_table_print_help(program->spec, out);
	else
		fprintf(out, "%s %s\n", program_get_name(program->spec->id), VPIPE_VERSION);
	bool has_failed = ferror(out);

	return fclose(out) == 0 && !has_failed
		       ? nullptr
		       : error_create_from_errno(errno, "cannot write stdout");
}

static struct error *run_program(struct program *program,
				 struct error *(*main_function)(struct program *program))
{
	const struct options *options = &program->options;

	if (options->help || options->version)
		return print_help_or_version(program);
	if (options->quiet || options->verbose)
		program->log.level = options->verbose ? LOG_LEVEL_EVENT : LOG_LEVEL_ERROR;
	struct error *error = options_check_path_conflict(
		options, options->dump.path ? options->dump.path : "/dev/stdin");

	if (!error)
		error = read_authorized_keys(program);
	if (!error)
		error = read_key(program);
	return error ? error : main_function(program);
}

int program_main(const struct program_spec *spec,
		 struct error *(*main_function)(struct program *program), int argc, char **argv)
{
	struct program program = { .spec = spec, .log = { LOG_LEVEL_NOTICE, write_log_line } };

	descriptor_reserve_stdio();
	setlocale(LC_CTYPE, ""); /* decides which characters of a name are printable */
	struct error *error = option_parser_parse_arguments(&program.options, spec->id, argc, argv);

	if (!error)
		error = run_program(&program, main_function);
	if (error) {
		log_error(&program.log, "%s", error->message);
		program.exit_status = error->code == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
	}
	free(error);
	options_clear(&program.options);
	authorized_keys_clear(&program.authorized_keys);
	explicit_bzero(&program.key, sizeof(program.key));
	return program.exit_status;
}
