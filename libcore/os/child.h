/* Child processes: source commands, sink commands, --via commands and ssh. */
#pragma once

#include <sys/resource.h>

#include "base/error.h"
#include "os/cleanup_process.h"
#include "os/descriptor.h"
#include "pipe/pipe.h"

/*
 * Returns the state that all children share, for free(). Children get `fd_limit` as RLIMIT_NOFILE,
 * and ignore SIGHUP if this process does so now.
 */
struct child_spawner *child_spawner_create(struct event_loop *loop, struct log *log,
					   struct cleanup_process *cleanup_process,
					   struct rlimit fd_limit);

/* The descriptor that sink commands get as stderr: STDERR_FILENO until it is set. */
int child_spawner_get_stderr(const struct child_spawner *spawner);
void child_spawner_set_stderr(struct child_spawner *spawner, int fd);

enum child_role {
	CHILD_SOURCE,    /* has its own process group, unless we are in the foreground */
	CHILD_SINK,      /* always has its own process group */
	CHILD_TRANSPORT, /* stays in our process group, for ssh's prompts, and ignores SIGINT */
	CHILD_LOGIN,     /* the same, and it is terminated before it can see EOF on its stdin */
	CHILD_SUBFLOW,   /* a further transport: has its own session, so that it cannot prompt */
};

/* A redirection: `parent_fd`, or /dev/null if that is -1, becomes `child_fd` in the child. */
struct child_descriptor {
	int parent_fd;
	int child_fd;
};

struct child_spec {
	enum child_role role;
	const char *shell_command; /* run with pipefail; if nullptr, `arguments` are executed */
	char *const *arguments;
	const struct child_descriptor *descriptors;
	size_t descriptor_count;
	const struct pipe_info *pipe; /* of a sink, for VPIPE_NAME and VPIPE_NODE */
	int stdin_write_fd;           /* of a sink or a login: the write end of its stdin */
};

/* Starts a command with `waiter` as its first waiter. Returns nullptr on error. */
[[nodiscard]] struct child *child_spawn(const struct child_spawner *spawner,
					const struct child_spec *spec, struct task *waiter,
					struct error **error);

/* `waiter` is woken when the command exits, and holds a reference to `child`. */
void child_add_waiter(struct child *child, struct task *waiter);

/*
 * Removing the last waiter frees `child`, and terminates the command and all of its descendants
 * unless it was released.
 */
void child_remove_waiter(struct child *child, struct task *waiter);

/* The command's data is complete: it may see EOF on its stdin, and may outlive this process. */
void child_release(struct child *child);

/* Makes child_remove_waiter() terminate a command that failed after child_release(). */
void child_mark_failed(struct child *child);

struct process_tree child_get_process_tree(const struct child *child);

/* Returns the exit status, 128 + N for signal N, or STATUS_NONE while the command runs. */
int child_get_exit_status(const struct child *child);

/* Describes the exit of a command, as in "the command exited with status 1". */
[[nodiscard]] struct error *child_create_exit_error(const struct child *child);

enum child_pipe_direction { TO_CHILD, FROM_CHILD };

struct child_pipe {
	int parent_fd; /* non-blocking */
	int child_fd;
};

/* Both descriptors are -1 if `*error` is set, by this call or by an earlier one. */
[[nodiscard]] struct child_pipe child_pipe_open(enum child_pipe_direction direction,
						struct error **error);
