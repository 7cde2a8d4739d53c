#include "transport/ssh_process.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

/* A socket, unlike a pipe, can be shut down while the cleanup process holds a duplicate. */
static struct child_pipe open_input_socket(struct error **error)
{
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0) {
		*error = error_create_from_errno(errno, "cannot create a socket");
		return (struct child_pipe){ -1, -1 };
	}
	fcntl(fds[0], F_SETFL, O_NONBLOCK);
	return (struct child_pipe){ fds[0], fds[1] };
}

static void open_output(struct ssh_output *output, int fd, struct task *owner)
{
	output->fd = fd;
	watch_init(&output->watch, owner, fd);
}

struct error *ssh_process_start(struct ssh_process *process, const struct child_spawner *spawner,
				char *const *arguments, struct task *owner)
{
	struct error *error = nullptr;
	struct child_pipe pipes[SSH_PROCESS_FD_COUNT];
	struct child_descriptor descriptors[SSH_PROCESS_FD_COUNT];

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		pipes[fd] = fd == STDIN_FILENO ? open_input_socket(&error)
					       : child_pipe_open(FROM_CHILD, &error);
		descriptors[fd] = (struct child_descriptor){ pipes[fd].child_fd, fd };
	}
	struct child_spec spec = { .role = CHILD_LOGIN,
				   .arguments = arguments,
				   .descriptors = descriptors,
				   .descriptor_count = COUNT_OF(descriptors),
				   .stdin_write_fd = pipes[STDIN_FILENO].parent_fd };

	process->child = error ? nullptr : child_spawn(spawner, &spec, owner, &error);
	for (size_t i = 0; i < COUNT_OF(pipes); i++) {
		descriptor_close_fd(pipes[i].child_fd);
		if (error)
			descriptor_close_fd(pipes[i].parent_fd);
	}
	if (error)
		return error;
	process->owner = owner;
	process->input = descriptor_wrap_private(spec.stdin_write_fd, DESCRIPTOR_SOCKET);
	watch_init(&process->input_watch, owner, process->input.fd);
	open_output(&process->output, pipes[STDOUT_FILENO].parent_fd, owner);
	open_output(&process->error_output, pipes[STDERR_FILENO].parent_fd, owner);
	return nullptr;
}

static bool has_exited(const struct ssh_process *process)
{
	return child_get_exit_status(process->child) != STATUS_NONE;
}

void ssh_process_clear(struct ssh_process *process)
{
	if (!process->child)
		return;
	if (has_exited(process))
		child_release(process->child);
	child_remove_waiter(process->child, process->owner);
	process->child = nullptr;
	watch_set_events(&process->input_watch, 0);
	descriptor_close(&process->input);
	descriptor_close_fd(ssh_output_detach(&process->output));
	descriptor_close_fd(ssh_output_detach(&process->error_output));
}

int ssh_process_get_final_status(const struct ssh_process *process)
{
	return process->output.fd < 0 && process->error_output.fd < 0
		       ? child_get_exit_status(process->child)
		       : STATUS_NONE;
}

struct slice ssh_process_read_output(struct ssh_process *process, struct ssh_output *output,
				     size_t max_size)
{
	if (output->fd < 0)
		return (struct slice){};
	watch_set_events(&output->watch, READABLE);
	if (!watch_consume_event(&output->watch, READABLE) && !has_exited(process))
		return (struct slice){};
	struct slice data = slice_allocate(max_size);
	ssize_t size = TEMP_FAILURE_RETRY(read(output->fd, data.data, data.size));

	if (size > 0) {
		watch_assume_ready(&output->watch, READABLE);
		slice_shrink(&data, (size_t)size);
		return data;
	}
	/* A ControlPersist master may keep the pipe open after ssh has exited. */
	if (size == 0 || errno != EAGAIN || has_exited(process))
		close(ssh_output_detach(output));
	slice_release(&data);
	return data;
}

void ssh_output_pause(struct ssh_output *output)
{
	watch_set_events(&output->watch, 0);
}

int ssh_output_detach(struct ssh_output *output)
{
	int fd = output->fd;

	ssh_output_pause(output);
	output->fd = -1;
	return fd;
}

size_t ssh_process_write_input(struct ssh_process *process, const void *data, size_t size)
{
	struct iovec vector = { (void *)data, size };
	ssize_t written_bytes = descriptor_write(&process->input, &vector, 1, NOTHING_FOLLOWS);
	bool is_full = written_bytes < 0 ? errno == EAGAIN : (size_t)written_bytes < size;

	watch_set_events(&process->input_watch, is_full ? WRITABLE : 0);
	return (size_t)MAX(written_bytes, 0);
}

void ssh_process_end_input(struct ssh_process *process)
{
	watch_set_events(&process->input_watch, 0);
	shutdown(process->input.fd, SHUT_WR);
}
