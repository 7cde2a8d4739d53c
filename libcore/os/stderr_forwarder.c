#include "os/stderr_forwarder.h"

#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "base/memory.h"
#include "os/descriptor.h"

struct stderr_forwarder {
	struct task task;
	struct child_pipe pipe_fds;
	struct watch read_watch, write_watch;
	char *recent_output;
};

static void retain_output(struct stderr_forwarder *forwarder, const char *text, int size)
{
	const char *previous = forwarder->recent_output;
	size_t length = strlen(previous);
	char *joined = text_format(
		"%s%.*s", previous + length - MIN(length, (size_t)(PIPE_BUF - size)), size, text);

	free(forwarder->recent_output);
	forwarder->recent_output = joined;
}

/* Returns whether any output was read. If stderr is broken, it is dropped. */
static bool forward_output(struct stderr_forwarder *forwarder)
{
	char buffer[PIPE_BUF];
	ssize_t size = read(forwarder->pipe_fds.parent_fd, buffer, sizeof(buffer));

	if (size <= 0)
		return false;
	retain_output(forwarder, buffer, (int)size);
	(void)descriptor_write_bytes(STDERR_FILENO, buffer, (size_t)size);
	return true;
}

static void drain_output(struct stderr_forwarder *forwarder)
{
	while (descriptor_is_ready(STDERR_FILENO, POLLOUT) && forward_output(forwarder))
		continue;
}

static void stderr_forwarder_run_task(struct task *task)
{
	struct stderr_forwarder *forwarder = CONTAINER_OF(task, struct stderr_forwarder, task);
	bool is_ready = descriptor_is_ready(STDERR_FILENO, POLLOUT);

	if (is_ready)
		forward_output(forwarder);
	watch_set_events(&forwarder->read_watch, is_ready ? READABLE : 0);
	watch_set_events(&forwarder->write_watch, is_ready ? 0 : WRITABLE);
}

struct stderr_forwarder *stderr_forwarder_create(struct scheduler *scheduler, struct error **error)
{
	struct child_pipe pipe_fds = child_pipe_open(FROM_CHILD, error);

	if (*error)
		return nullptr;
	struct stderr_forwarder *forwarder = NEW(struct stderr_forwarder);

	forwarder->pipe_fds = pipe_fds;
	task_init(&forwarder->task, scheduler, stderr_forwarder_run_task);
	watch_init(&forwarder->read_watch, &forwarder->task, forwarder->pipe_fds.parent_fd);
	watch_init(&forwarder->write_watch, &forwarder->task, STDERR_FILENO);
	watch_set_events(&forwarder->read_watch, READABLE);
	forwarder->recent_output = text_copy("");
	return forwarder;
}

int stderr_forwarder_get_input(const struct stderr_forwarder *forwarder)
{
	return forwarder->pipe_fds.child_fd;
}

char *stderr_forwarder_pop_recent_output(struct stderr_forwarder *forwarder)
{
	drain_output(forwarder);
	char *output = forwarder->recent_output;

	forwarder->recent_output = text_copy("");
	return output;
}

void stderr_forwarder_destroy(struct stderr_forwarder *forwarder)
{
	if (!forwarder)
		return;
	drain_output(forwarder);
	free(forwarder->recent_output);
	watch_set_events(&forwarder->read_watch, 0);
	watch_set_events(&forwarder->write_watch, 0);
	close(forwarder->pipe_fds.parent_fd);
	close(forwarder->pipe_fds.child_fd);
	task_cancel(&forwarder->task);
	free(forwarder);
}

void stderr_forwarder_set_output(struct stderr_forwarder *forwarder, int fd)
{
	watch_set_events(&forwarder->write_watch, 0);
	dup2(fd, STDERR_FILENO);
	close(fd);
	watch_init(&forwarder->write_watch, &forwarder->task, STDERR_FILENO);
	task_wake(&forwarder->task);
}
