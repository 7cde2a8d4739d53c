#include "endpoint/sink_command.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "endpoint/fd_writer.h"
#include "endpoint/source.h"

/* A command that has closed its input is usually exiting, and its status is the better error. */
constexpr uint64_t EXIT_STATUS_TIMEOUT_NS = SECOND;

/* Before the command of a failed message pipe is killed: for each read, and after the last. */
constexpr uint64_t READ_TIMEOUT_NS = SECOND;
constexpr uint64_t LAST_MESSAGE_GRACE_NS = 100 * MILLISECOND;

struct sink_command {
	struct fd_writer writer; /* to the command's stdin */
	const char *shell_command;
	char *const *arguments;
	struct port *port;
	struct semaphore_permit permit;
	struct child *child;
	struct transfer_batch *replies;
	int input_read_fd;       /* after EOF, shows what the command has not read; or -1 */
	uint64_t input_error_ns; /* when a write to the command failed, or 0 */
	uint64_t read_ns;        /* in SINK_DISCARDING: when `unread_bytes` last changed, or 0 */
	size_t unread_bytes;
};

/* Returns the command's end of a kernel pipe whose data is sent to the origin, or -1. */
static int start_reply(struct sink_command *command, const char *suffix, struct error **error)
{
	const struct pipe_info *request = sink_get_current_pipe(&command->writer.sink)->info;
	struct child_pipe pipe_fds = child_pipe_open(FROM_CHILD, error);

	if (*error)
		return -1;
	char *name = pipe_info_format_reply_name(request, suffix);
	struct pipe_info info = { .name = name,
				  .destination_id = request->origin.id,
				  .size = SIZE_UNKNOWN,
				  .expected_count = 1,
				  .compression_level = request->compression_level,
				  .attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };
	struct source_config config = { .descriptor = descriptor_wrap_private(pipe_fds.parent_fd,
									      DESCRIPTOR_PIPE) };
	struct send_tracker_config tracker_config = { .port = command->port,
						      .batch = command->replies };
	struct source *source = source_create(command->writer.context->sources, &config);

	attribute_list_add_request_uuid(&info.attributes, &request->uuid);
	switch_offer_pipe(command->port, source_open_pipe(source, &info, &tracker_config));
	free(name);
	return pipe_fds.child_fd;
}

static struct error *start_command(struct sink_command *command)
{
	struct fd_writer *writer = &command->writer;
	const struct sink_context *context = writer->context;
	const struct pipe_info *info = sink_get_current_pipe(&writer->sink)->info;
	int stderr_fd = child_spawner_get_stderr(context->spawner);
	int stdout_fd = context->transport->uses_stdout ? stderr_fd : STDOUT_FILENO;
	struct error *error = nullptr;
	struct child_pipe input = child_pipe_open(TO_CHILD, &error);

	if (error)
		return error;
	fd_writer_open(writer, descriptor_wrap_private(input.parent_fd, DESCRIPTOR_PIPE));
	/*
	 * Written first, so that a command that ignores a short input does not race with the write.
	 * After an error the data is still pending, so the next write reports it.
	 */
	(void)fd_writer_write_pending(writer);
	if (info->accepts_replies) {
		command->replies = transfer_batch_create(&writer->sink.task);
		stdout_fd = start_reply(command, "stdout", &error);
		stderr_fd = start_reply(command, "stderr", &error);
	}
	struct child_descriptor redirections[] = { { input.child_fd, STDIN_FILENO },
						   { stdout_fd, STDOUT_FILENO },
						   { stderr_fd, STDERR_FILENO } };
	struct child_spec spec = { .role = CHILD_SINK,
				   .shell_command = command->shell_command,
				   .arguments = command->arguments,
				   .descriptors = redirections,
				   .descriptor_count = COUNT_OF(redirections),
				   .pipe = info,
				   .stdin_write_fd = input.parent_fd };

	if (!error)
		command->child = child_spawn(context->spawner, &spec, &writer->sink.task, &error);
	if (info->accepts_replies) {
		descriptor_close_fd(stdout_fd);
		descriptor_close_fd(stderr_fd);
	}
	close(input.child_fd);
	return error;
}

static bool has_unfinished_replies(const struct sink_command *command)
{
	return command->replies && command->replies->unfinished_count > 0;
}

/* A descendant of the command may keep the reply pipes open indefinitely. */
static void limit_reply_wait(struct sink_command *command)
{
	if (has_unfinished_replies(command))
		source_limit_eof_wait(command->writer.context->sources, command->replies);
}

/* Takes ownership of `error`. */
static void finish_command(struct sink_command *command, struct error *error)
{
	struct sink *sink = &command->writer.sink;

	/* Terminate before close: on EOF the command would commit truncated input. */
	if (command->child) {
		sink->exit_status = child_get_exit_status(command->child);
		if (error || sink->state == SINK_DISCARDING)
			child_mark_failed(command->child);
		child_remove_waiter(command->child, &sink->task);
	}
	limit_reply_wait(command);
	fd_writer_close(&command->writer);
	descriptor_close_fd(command->input_read_fd);
	task_semaphore_release(&command->writer.context->command_semaphore, &command->permit);
	sink_set_result(sink, error);
}

static void fail_command(struct sink_command *command, const char *message)
{
	finish_command(command, error_create(ERROR_SYSTEM, "%s", message));
}

/*
 * Gives the command its EOF, and opens `input_read_fd` to tell whether it reads that far. A read
 * end that was open from the start would hide EPIPE. Returns 0 or an errno.
 */
static int finish_input(struct sink_command *command)
{
	struct fd_writer *writer = &command->writer;

	if (drain_count_unread_bytes(writer->descriptor.fd) > 0)
		command->input_read_fd =
			descriptor_reopen(writer->descriptor.fd, O_RDONLY | O_NONBLOCK);
	/* Without a read end, EOF is delayed until the pipe is empty. */
	int error = command->input_read_fd < 0
			    ? drain_poll(&writer->drain, &writer->descriptor, &writer->sink.task)
			    : 0;

	if (error)
		return error == EAGAIN ? 0 : error;
	child_release(command->child);
	fd_writer_close(writer);
	return 0;
}

static bool has_exited(const struct sink_command *command)
{
	return child_get_exit_status(command->child) != STATUS_NONE;
}

static void write_input(struct sink_command *command)
{
	struct fd_writer *writer = &command->writer;
	const struct sink *sink = &writer->sink;

	if (command->input_error_ns || writer->descriptor.fd < 0)
		return;
	int error = has_exited(command) && sink->pending.size > 0 ? EPIPE
								  : fd_writer_write_pending(writer);

	if (!error && sink->state == SINK_COMMITTING && sink->pending.size == 0)
		error = finish_input(command);
	if (error) {
		command->input_error_ns = task_get_time(&sink->task);
		watch_set_events(&writer->watch, 0);
	}
}

static void handle_exit(struct sink_command *command)
{
	int status = child_get_exit_status(command->child);
	bool has_unread_input =
		command->input_error_ns || (command->input_read_fd >= 0 &&
					    drain_count_unread_bytes(command->input_read_fd) > 0);

	limit_reply_wait(command);
	/* The result follows the replies, so a sender that has every result has every reply. */
	if (has_unfinished_replies(command))
		return;
	if (status != 0)
		finish_command(command, child_create_exit_error(command->child));
	else if (has_unread_input)
		fail_command(command, UNREAD_INPUT_REASON);
	else if (command->replies && command->replies->failed_count > 0)
		fail_command(command, "the command succeeded, but its replies were not delivered");
	else if (command->writer.descriptor.fd < 0)
		finish_command(command, nullptr);
}

/* Returns whether the command may start. */
static bool try_acquire_permit(struct sink_command *command)
{
	const struct sink *sink = &command->writer.sink;
	struct sink_context *context = command->writer.context;
	bool is_first_waiter = TAILQ_EMPTY(&context->command_semaphore.waiters);

	if (sink->pending.size == 0 && sink->state == SINK_WRITING &&
	    !context->starts_commands_at_once)
		return false;
	if (task_semaphore_acquire(&context->command_semaphore, &command->permit))
		return true;
	if (is_first_waiter)
		log_event(context->engine->log,
			  "%s: too many sink commands are running; waiting for one to exit",
			  sink_get_current_pipe(sink)->info->name);
	return false;
}

/*
 * The messages that were written before a failure are valid, so the command gets time to read them.
 * Returns true once it has, or has stopped reading; otherwise schedules the next poll.
 */
static bool poll_message_drain(struct sink_command *command)
{
	struct fd_writer *writer = &command->writer;
	uint64_t now_ns = task_get_time(&writer->sink.task);

	if (!command->child || writer->descriptor.fd < 0 || has_exited(command) ||
	    !pipe_info_has_messages(sink_get_current_pipe(&writer->sink)->info))
		return true;
	size_t unread_bytes = drain_count_unread_bytes(writer->descriptor.fd);

	watch_set_events(&writer->watch, 0);
	if (command->read_ns == 0 || unread_bytes != command->unread_bytes)
		command->read_ns = now_ns;
	command->unread_bytes = unread_bytes;
	if (now_ns - command->read_ns >=
	    (unread_bytes > 0 ? READ_TIMEOUT_NS : LAST_MESSAGE_GRACE_NS))
		return true;
	task_wake_at(&writer->sink.task, now_ns + LAST_MESSAGE_GRACE_NS);
	return false;
}

static void advance_sink(struct sink *sink)
{
	struct sink_command *command = CONTAINER_OF(sink, struct sink_command, writer.sink);

	if (sink->state == SINK_DISCARDING) {
		if (poll_message_drain(command))
			finish_command(command, nullptr);
		return;
	}
	if (!command->child && !try_acquire_permit(command))
		return;
	struct error *error = command->child ? nullptr : start_command(command);

	if (error) {
		finish_command(command, error);
		return;
	}
	write_input(command);
	if (has_exited(command))
		handle_exit(command);
	else if (command->input_error_ns &&
		 task_poll_deadline(&sink->task, command->input_error_ns + EXIT_STATUS_TIMEOUT_NS))
		fail_command(command, "the command closed its input before end of data");
}

static void destroy_sink(struct sink *sink)
{
	struct sink_command *command = CONTAINER_OF(sink, struct sink_command, writer.sink);

	transfer_batch_release(command->replies);
	free(command);
}

struct sink *sink_command_create(struct sink_context *context, const char *shell_command,
				 char *const *arguments, struct port *port)
{
	static const struct sink_type type = { advance_sink, destroy_sink,
					       .max_pending_bytes = PIPE_CHUNK_SIZE };
	struct sink_command *command = NEW(struct sink_command);

	*command = (struct sink_command){ .shell_command = shell_command,
					  .arguments = arguments,
					  .port = port,
					  .permit.task = &command->writer.sink.task,
					  .input_read_fd = -1 };
	fd_writer_init(&command->writer, &type, context, "the command");
	return &command->writer.sink;
}
