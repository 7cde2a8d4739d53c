#include "net/duplex_socket.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

static void set_reset_on_close(int fd, bool should_reset)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = should_reset },
		   sizeof(struct linger));
}

struct duplex_socket *duplex_socket_create(int fd, struct task *task)
{
	struct duplex_socket *duplex = NEW(struct duplex_socket);

	*duplex = (struct duplex_socket){ .fd = fd, .tasks = { task } };
	/* Set now, so that the peer gets a reset and not end of file even if we are killed. */
	set_reset_on_close(fd, true);
	return duplex;
}

void duplex_socket_attach_task(struct duplex_socket *duplex, struct task *task)
{
	duplex->tasks[1] = task;
}

void duplex_socket_abort(struct duplex_socket *duplex, const char *reason)
{
	if (duplex->error)
		return;
	duplex->error = text_copy(reason);
	task_wake(duplex->tasks[0]);
	task_wake(duplex->tasks[1]);
}

void duplex_socket_detach_task(struct duplex_socket *duplex, struct task *task)
{
	duplex->tasks[duplex->tasks[1] == task] = nullptr;
	if (duplex->tasks[0] || duplex->tasks[1])
		return;
	if (!duplex->error)
		set_reset_on_close(duplex->fd, false);
	close(duplex->fd);
	free(duplex->error);
	free(duplex);
}
