#include "os/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "os/terminal.h"

constexpr int SIGNAL_STATUS_BASE = 128;
constexpr int EXEC_FAILURE_STATUS = 127;
constexpr size_t ADDED_VARIABLE_COUNT = 2;

/* Debian's /bin/sh has no pipefail. Under the name "sh", bash follows POSIX and reads no file. */
static const char shell_path[] = "/bin/bash";

/*
 * GUARDED -> RELEASED -> FAILED. child_remove_waiter() terminates a child that is GUARDED or
 * FAILED. Any state -> TERMINAL_BLOCKED, in which the child has been terminated already.
 */
enum child_state { CHILD_GUARDED, CHILD_RELEASED, CHILD_FAILED, CHILD_TERMINAL_BLOCKED };

struct child_spawner {
	struct event_loop *loop;
	struct log *log;
	struct cleanup_process *cleanup_process;
	struct rlimit fd_limit;
	int stderr_fd;
	bool is_sighup_ignored;
};

struct child {
	ev_child watcher;
	const struct child_spawner *spawner;
	struct cleanup_entry cleanup_entry;
	bool has_exited;
	enum child_state state;
	struct task **waiters;
	size_t waiter_count;
};

/* Prepared before vfork(), because the child must not allocate. */
struct spawn_context {
	const struct child_spec *spec;
	const struct child_spawner *spawner;
	const char *program;
	char *const *arguments;
	char **environment;
	int *temporary_fds;
	struct cleanup_entry cleanup_entry;
	int error; /* the new process stores its errno here if it does not reach exec */
};

struct child_spawner *child_spawner_create(struct event_loop *loop, struct log *log,
					   struct cleanup_process *cleanup_process,
					   struct rlimit fd_limit)
{
	struct child_spawner *spawner = NEW(struct child_spawner);
	struct sigaction action = {};

	sigaction(SIGHUP, nullptr, &action);
	*spawner = (struct child_spawner){ .loop = loop,
					   .log = log,
					   .cleanup_process = cleanup_process,
					   .fd_limit = fd_limit,
					   .stderr_fd = STDERR_FILENO,
					   .is_sighup_ignored = action.sa_handler == SIG_IGN };
	return spawner;
}

int child_spawner_get_stderr(const struct child_spawner *spawner)
{
	return spawner->stderr_fd;
}

void child_spawner_set_stderr(struct child_spawner *spawner, int fd)
{
	spawner->stderr_fd = fd;
}

struct child_pipe child_pipe_open(enum child_pipe_direction direction, struct error **error)
{
	int fds[2];

	if (!*error && pipe2(fds, O_CLOEXEC) < 0)
		*error = error_create_from_errno(errno, "cannot create a pipe");
	if (*error)
		return (struct child_pipe){ -1, -1 };
	struct child_pipe result = direction == TO_CHILD ? (struct child_pipe){ fds[1], fds[0] }
							 : (struct child_pipe){ fds[0], fds[1] };

	fcntl(result.parent_fd, F_SETFL, O_NONBLOCK);
	return result;
}

/* Duplicates every `parent_fd` above all `child_fd`s first, because the two sets may overlap. */
static bool redirect_descriptors(const struct spawn_context *context)
{
	const struct child_spec *spec = context->spec;
	int min_unused_fd = STDERR_FILENO + 1;

	for (size_t i = 0; i < spec->descriptor_count; i++)
		min_unused_fd = MAX(min_unused_fd, spec->descriptors[i].child_fd + 1);
	for (size_t i = 0; i < spec->descriptor_count; i++) {
		int parent_fd = spec->descriptors[i].parent_fd;

		context->temporary_fds[i] =
			fcntl(parent_fd < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : parent_fd,
			      F_DUPFD_CLOEXEC, min_unused_fd);
	}
	for (size_t i = 0; i < spec->descriptor_count; i++)
		if (dup2(context->temporary_fds[i], spec->descriptors[i].child_fd) < 0)
			return false;
	return true;
}

/* A handler would run on the memory of the parent. */
static void reset_signal_handlers()
{
	for (int signal_number = 1; signal_number < NSIG; signal_number++) {
		struct sigaction action;

		if (sigaction(signal_number, nullptr, &action) == 0 &&
		    action.sa_handler != SIG_IGN && action.sa_handler != SIG_DFL)
			signal(signal_number, SIG_DFL);
	}
}

static void configure_signals(const struct spawn_context *context)
{
	enum child_role role = context->spec->role;
	sigset_t empty_mask;

	reset_signal_handlers();
	if (context->spawner->is_sighup_ignored)
		signal(SIGHUP, SIG_IGN);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	if (role == CHILD_TRANSPORT || role == CHILD_LOGIN)
		signal(SIGINT, SIG_IGN);
	if (role == CHILD_SINK) /* it is in the background, but shares our stdout */
		signal(SIGTTOU, SIG_IGN);
	sigemptyset(&empty_mask);
	sigprocmask(SIG_SETMASK, &empty_mask, nullptr);
}

[[noreturn]] static void exec_command(struct spawn_context *context)
{
	const struct child_spawner *spawner = context->spawner;

	if (context->spec->role == CHILD_SUBFLOW)
		setsid();
	process_tree_enter(&context->cleanup_entry.tree);
	configure_signals(context);
	if (cleanup_process_register_entry(spawner->cleanup_process, &context->cleanup_entry) &&
	    redirect_descriptors(context) && setrlimit(RLIMIT_NOFILE, &spawner->fd_limit) == 0)
		execvpe(context->program, context->arguments, context->environment);
	context->error = errno;
	_exit(EXEC_FAILURE_STATUS);
}

/* The caller frees the array, and its first ADDED_VARIABLE_COUNT strings. */
static char **build_sink_environment(const struct pipe_info *pipe)
{
	size_t count = 0;

	while (environ[count])
		count++;
	char **variables =
		memory_allocate_zeroed(count + ADDED_VARIABLE_COUNT + 1, sizeof(*variables));
	char **next = variables;

	*next++ = text_format("VPIPE_NAME=%s", pipe->name);
	*next++ = text_format("VPIPE_NODE=%s", pipe->origin.name);
	for (char **inherited = environ; *inherited; inherited++)
		if (!text_skip_prefix(*inherited, "VPIPE_NAME=") &&
		    !text_skip_prefix(*inherited, "VPIPE_NODE="))
			*next++ = *inherited;
	return variables;
}

/* A source that may ask for a password must stay in the terminal's foreground group. */
static bool should_create_process_group(enum child_role role)
{
	if (role != CHILD_SOURCE)
		return role != CHILD_TRANSPORT && role != CHILD_LOGIN;
	return !terminal_is_foreground();
}

/*
 * Returns the pid, or -1 with errno set. fork() would copy the page tables of all buffered data
 * for each command, and posix_spawn() can neither set limits nor register the child before exec.
 */
static pid_t start_process(struct spawn_context *context)
{
	sigset_t all_signals, old_mask;

	sigfillset(&all_signals);
	pthread_sigmask(SIG_SETMASK, &all_signals, &old_mask);
	/* The child makes only system calls, and never returns. */
	/* NOLINTBEGIN(*vfork,*Vfork,bugprone-unsafe-functions,cert-msc24-c,cert-msc33-c) */
	pid_t pid = vfork();

	if (pid == 0)
		exec_command(context);
	/* NOLINTEND(*vfork,*Vfork,bugprone-unsafe-functions,cert-msc24-c,cert-msc33-c) */
	pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
	return pid;
}

static void terminate_child(struct child *child)
{
	/* Termination is asynchronous, and the caller is about to close the command's pipes. */
	if (!child->has_exited)
		process_tree_signal_root(&child->cleanup_entry.tree, SIGSTOP);
	cleanup_process_terminate_command(child->spawner->cleanup_process, &child->cleanup_entry);
}

/* Its own process group never becomes the foreground, so a wait for the terminal cannot end. */
static void handle_stop(struct child *child, int signal_number)
{
	struct log *log = child->spawner->log;
	pid_t pid = child->watcher.pid;

	if (child->cleanup_entry.tree.has_own_group &&
	    (signal_number == SIGTTIN || signal_number == SIGTTOU)) {
		log_notice(log, "killing process %d, which is blocked on the terminal", pid);
		child->state = CHILD_TERMINAL_BLOCKED;
		terminate_child(child);
	} else if (signal_number == SIGSTOP) {
		log_notice(log, "process %d is stopped; waiting for it (kill -CONT %d)", pid, pid);
	}
}

static void handle_child_event(struct ev_loop *ev_loop, ev_child *watcher, int)
{
	struct child *child = CONTAINER_OF(watcher, struct child, watcher);

	if (WIFSTOPPED(watcher->rstatus))
		handle_stop(child, WSTOPSIG(watcher->rstatus));
	/* A terminated command is not waited for, since we may have no permission to signal it. */
	if ((WIFSTOPPED(watcher->rstatus) || WIFCONTINUED(watcher->rstatus)) &&
	    child->state != CHILD_TERMINAL_BLOCKED)
		return;
	ev_child_stop(ev_loop, watcher);
	child->has_exited = true;
	for (size_t i = 0; i < child->waiter_count; i++)
		task_wake(child->waiters[i]);
}

struct child *child_spawn(const struct child_spawner *spawner, const struct child_spec *spec,
			  struct task *waiter, struct error **error)
{
	bool has_own_group = should_create_process_group(spec->role);
	/*
	 * Unless a trap is set, bash execs the last command, which then leads the process group.
	 * setsid(1) forks in that case and exits 0 at once, and the real exit status would be lost.
	 */
	char *script = spec->shell_command
			       ? text_format("%s%s", has_own_group ? "trap : ERR; " : "",
					     spec->shell_command)
			       : nullptr;
	char *shell_arguments[] = { "sh", "--norc", "-o", "pipefail", "-c", script, nullptr };
	bool is_sink = spec->role == CHILD_SINK;
	struct spawn_context context = {
		.spec = spec,
		.spawner = spawner,
		.program = spec->shell_command ? shell_path : spec->arguments[0],
		.arguments = spec->shell_command ? shell_arguments : spec->arguments,
		.environment = spec->pipe ? build_sink_environment(spec->pipe) : environ,
		.temporary_fds = memory_allocate_zeroed(spec->descriptor_count, sizeof(int)),
		.cleanup_entry = { .kind = is_sink ? CLEANUP_SINK_COMMAND : CLEANUP_COMMAND,
				   .tree = process_tree_create(has_own_group),
				   .fd = is_sink || spec->role == CHILD_LOGIN ? spec->stdin_write_fd
									      : -1 },
	};

	/* A ControlPersist master that one ssh has started may carry the connections of others. */
	context.cleanup_entry.tree.excludes_daemons = spec->role == CHILD_LOGIN;
	pid_t pid = cleanup_process_start(spawner->cleanup_process) ? start_process(&context) : -1;
	int error_code = pid < 0 ? errno : context.error;

	free(script);
	free(context.temporary_fds);
	for (size_t i = 0; spec->pipe && i < ADDED_VARIABLE_COUNT; i++)
		free(context.environment[i]);
	if (spec->pipe)
		free(context.environment);
	if (error_code) {
		if (pid > 0)
			cleanup_process_release_entry(spawner->cleanup_process,
						      &context.cleanup_entry);
		*error = error_create_from_errno(error_code, "cannot run %s", context.program);
		return nullptr;
	}
	struct child *child = NEW(struct child);

	*child = (struct child){ .spawner = spawner, .cleanup_entry = context.cleanup_entry };
	/* Under an emulator such as qemu-user, the new process has only a copy of `context`. */
	process_tree_set_root(&child->cleanup_entry.tree, pid);
	cleanup_process_store_entry(spawner->cleanup_process, &child->cleanup_entry);
	ev_child_init(&child->watcher, handle_child_event, pid, true);
	ev_child_start(spawner->loop->ev_loop, &child->watcher);
	child_add_waiter(child, waiter);
	return child;
}

void child_add_waiter(struct child *child, struct task *waiter)
{
	ARRAY_APPEND(child->waiters, child->waiter_count, waiter);
}

void child_release(struct child *child)
{
	if (child->state != CHILD_GUARDED)
		return;
	cleanup_process_release_entry(child->spawner->cleanup_process, &child->cleanup_entry);
	child->state = CHILD_RELEASED;
}

void child_mark_failed(struct child *child)
{
	if (child->state == CHILD_RELEASED)
		child->state = CHILD_FAILED;
}

struct process_tree child_get_process_tree(const struct child *child)
{
	return child->cleanup_entry.tree;
}

void child_remove_waiter(struct child *child, struct task *waiter)
{
	for (size_t i = 0; i < child->waiter_count; i++)
		if (child->waiters[i] == waiter)
			child->waiters[i] = child->waiters[--child->waiter_count];
	if (child->waiter_count > 0)
		return;
	if (child->state == CHILD_GUARDED || child->state == CHILD_FAILED)
		terminate_child(child);
	ev_child_stop(child->spawner->loop->ev_loop, &child->watcher);
	free(child->waiters);
	free(child);
}

int child_get_exit_status(const struct child *child)
{
	int status = child->watcher.rstatus;

	if (!child->has_exited)
		return STATUS_NONE;
	if (child->state == CHILD_TERMINAL_BLOCKED)
		return SIGNAL_STATUS_BASE + SIGKILL;
	return WIFSIGNALED(status) ? SIGNAL_STATUS_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

static const char *explain_exit_status(int status)
{
	if (status == EXEC_FAILURE_STATUS)
		return " (command not found: not installed, or not on the PATH)";
	if (status == SIGNAL_STATUS_BASE + SIGPIPE)
		return " (SIGPIPE: part of a pipeline exited before reading all of its input; "
		       "'set +o pipefail;' allows that)";
	return "";
}

struct error *child_create_exit_error(const struct child *child)
{
	int status = child->watcher.rstatus;

	if (child->state == CHILD_TERMINAL_BLOCKED)
		return error_create(
			ERROR_SYSTEM,
			"the command prompted on the terminal, which a background process cannot "
			"use (supply the input from a file or an agent)");
	if (WIFSIGNALED(status))
		return error_create(ERROR_SYSTEM, "the command was killed by signal %d (%s)",
				    WTERMSIG(status), strsignal(WTERMSIG(status)));
	return error_create(ERROR_SYSTEM, "the command exited with status %d%s",
			    WEXITSTATUS(status), explain_exit_status(WEXITSTATUS(status)));
}
