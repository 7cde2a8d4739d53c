#include "cli/fanout_session.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/stop_detector.h"
#include "base/units.h"
#include "endpoint/sink_command.h"
#include "os/terminal.h"
#include "transport/bootstrap.h"
#include "transport/via_command.h"

constexpr size_t READ_SIZE = 32 * KIB;
constexpr size_t MAX_LOGIN_OUTPUT_SIZE = 4 * KIB; /* buffered, and read in one update */
constexpr size_t MAX_CAUSE_LENGTH = 240;
/* What ssh prints is the cause of a failure if it exits that soon. It may also be a request. */
constexpr uint64_t DIAGNOSTICS_DELAY_NS = 2 * SECOND;
constexpr uint64_t PROBE_DELAY_NS = 2 * BOOTSTRAP_HEARTBEAT_INTERVAL_NS;
constexpr uint64_t SSH_EXIT_TIMEOUT_NS = SECOND;
constexpr uint64_t PROMPT_CHECKS_PER_TIMEOUT = 4; /* each scans /proc */

enum session_phase : uint8_t {
	PHASE_LOGIN,
	PHASE_SCRIPT,   /* the bootstrap script runs the command */
	PHASE_AGENT,    /* the agent does */
	PHASE_SSH_EXIT, /* the agent's link has closed */
	PHASE_CLOSED,
};

struct fanout_session {
	struct fanout_session_context *context;
	struct task *task;
	const char *host;
	enum session_phase phase;
	uint64_t deadline_ns; /* of the phase; in PHASE_SCRIPT, for a probe or its response */
	struct stop_detector stop_detector;
	struct ssh_process ssh;
	struct bootstrap_parser parser;
	struct line_stream *streams[FANOUT_OUTPUT_COUNT];
	struct line_stream *ssh_stream; /* ssh's stderr, which has the command's without an agent */
	struct fanout_session_status status;
	struct error *error;

	/* PHASE_LOGIN. */
	struct slice diagnostics; /* ssh's stderr, not printed yet */
	uint64_t diagnostics_deadline_ns;
	uint64_t prompt_check_ns;
	struct slice login_output; /* the start of stdout, where nologin(8) gives its reason */

	/* PHASE_SCRIPT. */
	bool is_probing;
	struct pipe *input_pipe; /* nullptr once ssh needs no more input */
	struct slice input_data;

	/* PHASE_AGENT. */
	struct fanout_host *agent;
};

static void enter_phase(struct fanout_session *session, enum session_phase phase,
			uint64_t timeout_ns)
{
	session->phase = phase;
	session->deadline_ns = compute_deadline(task_get_time(session->task), timeout_ns);
	task_wake(session->task);
}

static void print_diagnostics(struct fanout_session *session)
{
	line_stream_write(session->ssh_stream, session->diagnostics);
	session->diagnostics = (struct slice){};
}

static void end_command_lines(struct fanout_session *session)
{
	for (size_t i = 0; i < FANOUT_OUTPUT_COUNT; i++)
		line_stream_end_line(session->streams[i]);
}

static void detach_input(struct fanout_session *session)
{
	if (session->input_pipe)
		pipe_detach_consumer(session->input_pipe);
	session->input_pipe = nullptr;
	slice_release(&session->input_data);
}

/* Takes ownership of `error`, which may be nullptr. */
static void close_session(struct fanout_session *session, struct error *error)
{
	error_keep_first(&session->error, error);
	ssh_process_clear(&session->ssh);
	detach_input(session);
	if (session->agent)
		fanout_host_destroy(session->agent);
	session->agent = nullptr;
	print_diagnostics(session);
	slice_release(&session->login_output);
	struct slice remainder = bootstrap_flush_output(&session->parser);

	if (session->status.is_logged_in)
		line_stream_write(session->streams[FANOUT_STDOUT], remainder);
	else
		slice_release(&remainder);
	end_command_lines(session);
	line_stream_end_line(session->ssh_stream);
	enter_phase(session, PHASE_CLOSED, NEVER);
}

/* Returns the next data of `output`, unless `stream` has no space. */
static struct slice read_for_stream(struct fanout_session *session, struct ssh_output *output,
				    struct line_stream *stream)
{
	if (!line_stream_poll_space(stream)) {
		ssh_output_pause(output);
		return (struct slice){};
	}
	struct slice data = ssh_process_read_output(&session->ssh, output, READ_SIZE);

	if (data.size > 0)
		task_wake(session->task);
	return data;
}

static struct slice read_ssh_stderr(struct fanout_session *session)
{
	return read_for_stream(session, &session->ssh.error_output, session->ssh_stream);
}

static struct error *create_timeout_error(const struct fanout_session *session, const char *text)
{
	return error_create(ERROR_LIMIT, "%s %s (--timeout)", text,
			    units_format_duration(session->context->timeout_ns).text);
}

/* The login. */

/* Removes the last lines from `text`, as many as are short enough, and returns them as one. */
static char *pop_last_lines(struct slice *text)
{
	char *joined = text_copy("");

	while (text->size > 0) {
		const uint8_t *newline = memrchr(text->data, '\n', text->size - 1);
		size_t offset = newline ? (size_t)(newline + 1 - text->data) : 0;
		char *line = text_copy_prefix((char *)text->data + offset, text->size - offset);

		if (joined[0] && strlen(joined) + strlen(line) > MAX_CAUSE_LENGTH) {
			free(line);
			break;
		}
		line[strcspn(line, "\r\n")] = '\0';
		text_append(&line, "%s%s", line[0] && joined[0] ? "; " : "", joined);
		free(joined);
		joined = line;
		text->size = offset;
	}
	return joined;
}

static struct error *create_login_error(struct fanout_session *session, int ssh_status)
{
	slice_append(&session->login_output, bootstrap_flush_output(&session->parser), 0);
	char *cause = pop_last_lines(&session->diagnostics);
	char *output = pop_last_lines(&session->login_output);

	text_append(&cause, "%s%s", cause[0] && output[0] ? "; " : "", output);
	free(output);
	struct error *error =
		cause[0] ? error_create(ERROR_REMOTE, "login failed: %s", cause)
			 : error_create(ERROR_REMOTE, "login failed: ssh exited with status %d",
					ssh_status);

	session->status.is_handshake_dropped = via_command_is_dropped_handshake(cause);
	free(cause);
	return error;
}

static void buffer_diagnostics(struct fanout_session *session)
{
	struct slice data = read_ssh_stderr(session);

	if (data.size > 0)
		session->diagnostics_deadline_ns =
			task_get_time(session->task) + DIAGNOSTICS_DELAY_NS;
	if (session->diagnostics.size + data.size > MAX_LOGIN_OUTPUT_SIZE)
		print_diagnostics(session);
	slice_append(&session->diagnostics, data, 0);
	if (session->diagnostics.size > 0 &&
	    task_poll_deadline(session->task, session->diagnostics_deadline_ns))
		print_diagnostics(session);
}

/* It reads single bytes, because what follows the marker may belong to the agent's link. */
static void read_first_marker(struct fanout_session *session)
{
	for (size_t i = 0; i < MAX_LOGIN_OUTPUT_SIZE && session->parser.state == BOOTSTRAP_STARTING;
	     i++) {
		struct slice data = ssh_process_read_output(&session->ssh, &session->ssh.output, 1);

		if (data.size == 0)
			return;
		data = bootstrap_parse_output(&session->parser, data);
		if (session->login_output.size < MAX_CAUSE_LENGTH)
			slice_append(&session->login_output, data, MAX_CAUSE_LENGTH);
		else
			slice_release(&data);
	}
	task_wake(session->task);
}

static void start_agent(struct fanout_session *session)
{
	int write_fd = fcntl(session->ssh.input.fd, F_DUPFD_CLOEXEC, 0);

	if (write_fd < 0) {
		close_session(session, error_create_from_errno(errno, "cannot duplicate a socket"));
		return;
	}
	session->agent = fanout_input_add_agent(session->context->input, session->host,
						ssh_output_detach(&session->ssh.output), write_fd,
						session->task);
	session->status.is_logged_in = session->status.has_agent = true;
	enter_phase(session, PHASE_AGENT, NEVER);
}

static void start_script(struct fanout_session *session)
{
	if (session->context->input) {
		session->input_pipe = fanout_input_open_copy(session->context->input);
		pipe_attach_consumer(session->input_pipe, session->task);
	}
	session->status.is_logged_in = true;
	enter_phase(session, PHASE_SCRIPT, PROBE_DELAY_NS);
}

/* Returns whether the login has timed out. A prompt or a stop restarts the timeout. */
static bool poll_login_timeout(struct fanout_session *session)
{
	uint64_t now_ns = task_get_time(session->task), timeout_ns = session->context->timeout_ns;

	if (stop_detector_poll(&session->stop_detector, session->task, timeout_ns))
		session->deadline_ns = now_ns + timeout_ns;
	if (now_ns >= session->prompt_check_ns) {
		struct process_tree tree = child_get_process_tree(session->ssh.child);

		if (terminal_has_prompt(&tree))
			session->deadline_ns = now_ns + timeout_ns;
		session->prompt_check_ns = now_ns + timeout_ns / PROMPT_CHECKS_PER_TIMEOUT;
	}
	task_wake_at(session->task, session->prompt_check_ns);
	return task_poll_deadline(session->task, session->deadline_ns);
}

static void update_login(struct fanout_session *session)
{
	buffer_diagnostics(session);
	read_first_marker(session);
	int ssh_status = ssh_process_get_final_status(&session->ssh);

	if (session->parser.state != BOOTSTRAP_STARTING)
		print_diagnostics(session);
	if (session->parser.state == BOOTSTRAP_AGENT)
		start_agent(session);
	else if (session->parser.state == BOOTSTRAP_RUNNING)
		start_script(session);
	else if (ssh_status != STATUS_NONE)
		close_session(session, create_login_error(session, ssh_status));
	else if (poll_login_timeout(session))
		close_session(session, create_timeout_error(session, "login timed out after"));
}

/* A host without an agent. */

static void write_input(struct fanout_session *session)
{
	struct pipe *pipe = session->input_pipe;
	struct slice *data = &session->input_data;

	for (struct chunk chunk;;) {
		if (data->size == 0) {
			slice_release(data);
			if (!pipe_pop_chunk(pipe, (struct extent){ PIPE_CHUNK_SIZE, UINT64_MAX },
					    &chunk))
				return;
			*data = chunk.slice;
			pipe_mark_consumed(pipe, pipe->dequeued);
		}
		size_t size = ssh_process_write_input(&session->ssh, data->data, data->size);

		session->status.input_bytes += size;
		slice_advance(data, size);
		if (data->size > 0)
			return;
	}
}

/* Returns why the input has failed, or nullptr. */
static struct error *update_input(struct fanout_session *session)
{
	struct pipe *pipe = session->input_pipe;
	bool has_command_exited = session->parser.state == BOOTSTRAP_EXITED;

	if (!has_command_exited && pipe->state == PIPE_ABORTED)
		return error_create(ERROR_SYSTEM, "%s", pipe->reason);
	if (!has_command_exited)
		write_input(session);
	if (has_command_exited || (pipe_is_drained(pipe) && session->input_data.size == 0)) {
		detach_input(session);
		ssh_process_end_input(&session->ssh);
	}
	return nullptr;
}

/* Returns whether the host has timed out. The timeout starts with a probe. */
static bool poll_liveness_timeout(struct fanout_session *session, bool is_alive)
{
	if (stop_detector_poll(&session->stop_detector, session->task,
			       session->context->timeout_ns) ||
	    is_alive) {
		session->is_probing = false;
		session->deadline_ns = task_get_time(session->task) + PROBE_DELAY_NS;
	}
	if (!task_poll_deadline(session->task, session->deadline_ns))
		return false;
	if (session->is_probing)
		return true;
	if (!session->context->input)
		ssh_process_write_input(&session->ssh, BOOTSTRAP_PING, strlen(BOOTSTRAP_PING));
	session->is_probing = true;
	enter_phase(session, PHASE_SCRIPT, session->context->timeout_ns);
	return false;
}

static struct error *check_script_result(const struct fanout_session *session, int ssh_status)
{
	const struct bootstrap_parser *parser = &session->parser;

	if (parser->state == BOOTSTRAP_EXITED && parser->exit_status != 0)
		return error_create(ERROR_REMOTE, "the command exited with status %d",
				    parser->exit_status);
	if (parser->has_unread_input)
		return error_create(ERROR_REMOTE, "%s", UNREAD_INPUT_REASON);
	if (parser->state != BOOTSTRAP_EXITED || ssh_status != 0)
		return error_create(ERROR_REMOTE,
				    "the connection was lost (ssh exited with status %d)",
				    ssh_status);
	if (session->context->input && !parser->has_received_input)
		return error_create(ERROR_REMOTE, "cat failed to copy the input to the command");
	return nullptr;
}

static void update_script(struct fanout_session *session)
{
	struct line_stream *stream = session->streams[FANOUT_STDOUT];
	struct slice output = read_for_stream(session, &session->ssh.output, stream);
	struct slice error_output = read_ssh_stderr(session);
	bool has_output = output.size > 0 || error_output.size > 0;

	line_stream_write(stream, bootstrap_parse_output(&session->parser, output));
	line_stream_write(session->ssh_stream, error_output);
	/* Markers cannot arrive behind blocked output, and they end when the command exits. */
	bool is_blocked =
		!line_stream_is_drained(stream) || !line_stream_is_drained(session->ssh_stream);
	bool is_alive = has_output || is_blocked || session->parser.state == BOOTSTRAP_EXITED;

	if (session->input_pipe)
		pipe_set_blocked(session->input_pipe, is_blocked);
	struct error *error = session->input_pipe ? update_input(session) : nullptr;
	int ssh_status = ssh_process_get_final_status(&session->ssh);

	if (session->parser.state == BOOTSTRAP_EXITED)
		session->status.exit_status = session->parser.exit_status;
	if (error)
		close_session(session, error);
	else if (ssh_status != STATUS_NONE)
		close_session(session, check_script_result(session, ssh_status));
	else if (poll_liveness_timeout(session, is_alive))
		close_session(session, create_timeout_error(session, "no response for"));
}

/* A host with an agent. */

static void update_agent(struct fanout_session *session)
{
	line_stream_write(session->ssh_stream, read_ssh_stderr(session));
	for (enum fanout_output i = FANOUT_STDOUT; i < FANOUT_OUTPUT_COUNT; i++) {
		if (!line_stream_poll_space(session->streams[i]))
			continue;
		struct slice data = fanout_host_pop_output(session->agent, i);

		if (data.size > 0)
			task_wake(session->task);
		line_stream_write(session->streams[i], data);
	}
	struct fanout_host_status status = fanout_host_get_status(session->agent);

	session->status.input_bytes = status.consumed_bytes;
	if (status.state == FANOUT_HOST_RUNNING)
		return;
	end_command_lines(session);
	session->status.exit_status = status.exit_status;
	if (!session->error)
		session->error = error_copy(status.error);
	if (status.state == FANOUT_HOST_CLOSED) {
		fanout_host_destroy(session->agent);
		session->agent = nullptr;
		ssh_process_end_input(&session->ssh);
		enter_phase(session, PHASE_SSH_EXIT,
			    session->error ? SSH_EXIT_TIMEOUT_NS : session->context->timeout_ns);
	}
}

static void wait_for_ssh_exit(struct fanout_session *session)
{
	line_stream_write(session->ssh_stream, read_ssh_stderr(session));
	if (ssh_process_get_final_status(&session->ssh) != STATUS_NONE ||
	    task_poll_deadline(session->task, session->deadline_ns))
		close_session(session, nullptr);
}

struct fanout_session *fanout_session_create(struct fanout_session_context *context, char *host,
					     struct task *owner)
{
	struct fanout_session *session = NEW(struct fanout_session);
	struct id token = id_generate_random();

	*session = (struct fanout_session){
		.context = context,
		.task = owner,
		.host = host,
		.parser.token = id_format(&token),
		.streams = { line_merger_add_stream(context->merger, STDOUT_FILENO, host, owner),
			     line_merger_add_stream(context->merger, STDERR_FILENO, host, owner) },
		.ssh_stream = line_merger_add_stream(context->merger, STDERR_FILENO, host, owner),
		.status.exit_status = STATUS_NONE,
	};
	context->ssh_arguments[context->host_index] = host;
	struct error *error =
		ssh_process_start(&session->ssh, context->spawner, context->ssh_arguments, owner);

	if (error) {
		close_session(session, error);
		return session;
	}
	char *line = text_format("%s\n", session->parser.token.text);

	ssh_process_write_input(&session->ssh, line, strlen(line));
	free(line);
	session->prompt_check_ns =
		task_get_time(owner) + context->timeout_ns / PROMPT_CHECKS_PER_TIMEOUT;
	enter_phase(session, PHASE_LOGIN, context->timeout_ns);
	return session;
}

void fanout_session_update(struct fanout_session *session)
{
	switch (session->phase) {
	case PHASE_LOGIN:
		update_login(session);
		break;
	case PHASE_SCRIPT:
		update_script(session);
		break;
	case PHASE_AGENT:
		update_agent(session);
		break;
	case PHASE_SSH_EXIT:
		wait_for_ssh_exit(session);
		break;
	case PHASE_CLOSED:
		break;
	}
}

static enum fanout_session_state get_state(const struct fanout_session *session)
{
	bool is_drained = line_stream_is_drained(session->streams[FANOUT_STDOUT]) &&
			  line_stream_is_drained(session->streams[FANOUT_STDERR]) &&
			  line_stream_is_drained(session->ssh_stream);

	if (session->phase == PHASE_CLOSED && is_drained)
		return SESSION_CLOSED;
	if (session->phase == PHASE_AGENT && is_drained) {
		struct fanout_host_status status = fanout_host_get_status(session->agent);

		/* After a disconnection, ssh's explanation is awaited, so that it comes first. */
		if (status.state != FANOUT_HOST_RUNNING && !status.is_disconnected)
			return SESSION_FINISHED;
	}
	return session->status.is_logged_in ? SESSION_RUNNING : SESSION_LOGGING_IN;
}

struct fanout_session_status fanout_session_get_status(const struct fanout_session *session)
{
	struct fanout_session_status status = session->status;

	status.state = get_state(session);
	status.error = session->error;
	return status;
}

void fanout_session_destroy(struct fanout_session *session)
{
	if (!session)
		return;
	close_session(session, nullptr);
	free(session->error);
	free(session);
}
