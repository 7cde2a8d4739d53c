#include "cli/fanout_agent_main.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/memory.h"
#include "endpoint/sink_command.h"
#include "fanout/agent.h"
#include "transport/agent_network.h"

struct agent_process {
	struct agent_system system;
	struct task task;
	struct program *program;
	char *arguments[4]; /* SHELL -c COMMAND */
	struct connection_io_set stdio;
	struct agent_listener listener;
	struct sink *sink; /* a reference; or nullptr */
	struct agent *agent;
};

static struct agent_process *get_process(struct agent_system *system)
{
	return CONTAINER_OF(system, struct agent_process, system);
}

static struct error *start_listening(struct agent_system *system, const struct key *key,
				     struct task *owner, struct agent_addresses *addresses)
{
	return agent_listener_open(&get_process(system)->listener, key, getenv("SSH_CONNECTION"),
				   owner, addresses);
}

static struct connection *accept_connection(struct agent_system *system)
{
	return agent_listener_accept(&get_process(system)->listener);
}

static struct dialer *create_dialer(struct agent_system *system, const struct tcp_address *address,
				    const struct key *key, struct task *owner)
{
	return agent_dialer_create(&get_process(system)->program->runtime.transports, address, key,
				   owner);
}

static void start_command(struct agent_system *system, struct pipe *input, struct port *port)
{
	struct agent_process *process = get_process(system);
	struct sink_context *sinks = &process->program->runtime.sinks;

	process->sink = sink_command_create(sinks, nullptr, process->arguments, port);
	delivery_start(&sinks->deliveries, input,
		       &(struct delivery_config){ .sink = sink_retain(process->sink) });
}

static void kill_command(struct agent_system *system)
{
	sink_discard(get_process(system)->sink, "the run has ended");
}

/* It reads no further, because the link follows. */
static struct error *read_setup(struct fanout_setup *setup)
{
	uint8_t record[FANOUT_SETUP_SIZE];
	size_t size = 0;

	while (size < sizeof(record)) {
		poll(&(struct pollfd){ STDIN_FILENO, .events = POLLIN }, 1, -1);
		ssize_t count = read(STDIN_FILENO, record + size, sizeof(record) - size);

		if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
			break;
		size += count > 0 ? (size_t)count : 0;
	}
	struct reader reader = reader_create(record, size);
	enum decode_result result = control_decode_setup(&reader, setup);

	explicit_bzero(record, sizeof(record));
	if (result == DECODE_INCOMPLETE)
		return error_create(ERROR_REMOTE,
				    "--agent: the input ended before the setup record");
	if (result == DECODE_INVALID)
		return error_create(ERROR_REMOTE,
				    "--agent: the input is not from a compatible vpipe-fanout");
	return nullptr;
}

static void run_process_task(struct task *task)
{
	struct agent_process *process = CONTAINER_OF(task, struct agent_process, task);
	struct runtime *runtime = &process->program->runtime;

	if (process->program->is_interrupted)
		agent_stop(process->agent, "the agent was terminated by a signal");
	if (agent_is_done(process->agent) && process->stdio.connector.open_count == 0 &&
	    runtime->engine.transfers.active_count == 0)
		event_loop_stop(&runtime->loop);
}

static void run_agent(struct agent_process *process, const struct fanout_setup *setup)
{
	static const struct transport stdio_transport = { .uses_stdin = true, .uses_stdout = true };
	struct runtime *runtime = &process->program->runtime;

	runtime->sinks.transport = &stdio_transport;
	runtime->sinks.starts_commands_at_once = true;
	runtime->engine.transfers.peer_prints_failures = true;
	process->stdio.context = process->listener.connections.context = &runtime->transports;
	process->stdio.connector.owner = &process->task;
	struct connection *connection = connection_io_open(
		&process->stdio,
		&(struct connection_io_config){ CHANNEL_INHERITED, STDIN_FILENO, STDOUT_FILENO,
						.mode = CONNECTION_RESPONDER });

	process->agent =
		agent_create(&runtime->engine, &process->system, setup, connection, &process->task);
	event_loop_dispatch(&runtime->loop);
	agent_listener_close(&process->listener);
	agent_destroy(process->agent);
	sink_release(process->sink);
	connection_io_set_clear(&process->stdio);
}

struct error *fanout_agent_main(struct program *program, char *command)
{
	char *shell = getenv("SHELL");
	struct agent_process process = {
		.system = { start_listening, accept_connection, create_dialer, start_command,
			    kill_command },
		.program = program,
		.arguments = { shell && shell[0] ? shell : "/bin/sh", "-c", command },
	};
	struct fanout_setup setup;
	struct error *error = read_setup(&setup);

	/* bash reads ~/.bashrc for a command from sshd only at the first level. */
	setenv("SHLVL", "0", true);
	if (!error)
		error = program_start_runtime(program, &process.task, run_process_task);
	if (!error)
		run_agent(&process, &setup);
	explicit_bzero(&setup, sizeof(setup));
	program_stop_runtime(program);
	return error;
}
