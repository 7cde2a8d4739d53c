#include "os/cleanup_process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/fd_passing.h"
#include "os/file_system.h"
#include "os/termination.h"

static const char process_name[] = "pipe-keeper";

/* How long the program's exit waits for terminated commands to exit. */
constexpr uint64_t EXIT_TIMEOUT_NS = 500 * MILLISECOND;

struct cleanup_list {
	struct cleanup_entry *items;
	size_t count;
};

struct cleanup_process {
	struct event_loop *loop;
	struct log *log;
	int socket; /* -1 while there is no process */
	ev_io report_watcher;
	ev_child child_watcher;
	struct cleanup_list entries;
};

enum cleanup_request_kind { CLEANUP_REGISTER, CLEANUP_RELEASE, CLEANUP_TERMINATE };

struct cleanup_request {
	enum cleanup_request_kind kind;
	struct cleanup_entry entry;
};

/* Returns the `fd` of the removed copy of `entry`, or -1. */
static int remove_entry(struct cleanup_list *entries, const struct cleanup_entry *entry)
{
	for (size_t i = 0; i < entries->count; i++) {
		int fd = entries->items[i].fd;

		if (entries->items[i].tree.tag != entry->tree.tag ||
		    strcmp(entries->items[i].path, entry->path) != 0)
			continue;
		entries->items[i] = entries->items[--entries->count];
		return fd;
	}
	return -1;
}

static void unlink_socket(const struct cleanup_entry *entry)
{
	if (entry->fd < 0 ||
	    file_system_is_path_of(AT_FDCWD, entry->path, AT_SYMLINK_NOFOLLOW, entry->fd))
		unlink(entry->path);
}

static void execute_entry(struct termination_queue *queue, const struct cleanup_entry *entry)
{
	if (entry->kind == CLEANUP_SOCKET)
		unlink_socket(entry);
	else
		termination_queue_add(queue, &entry->tree, entry->kind == CLEANUP_SINK_COMMAND,
				      entry->fd);
}

/* Overwrites argv, whose memory is /proc/self/cmdline; the size of that file gives its extent. */
static void replace_command_line()
{
	int fd = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
	char buffer[PIPE_BUF];
	size_t total_bytes = 0;

	for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof(buffer)))) > 0;)
		total_bytes += (size_t)size;
	close(fd);
	memset(program_invocation_name, 0, total_bytes);
	strlcpy(program_invocation_name, process_name, total_bytes);
}

/* A signal sent to the program by group, terminal, name or command line must not reach us. */
static void detach_from_parent(int socket)
{
	static const int ignored_signals[] = { SIGHUP, SIGINT, SIGTERM, SIGUSR1 };

	setsid();
	process_tree_detach_self();
	for (size_t i = 0; i < COUNT_OF(ignored_signals); i++)
		signal(ignored_signals[i], SIG_IGN);
	dup2(socket, STDIN_FILENO);
	closefrom(STDIN_FILENO + 1);
	replace_command_line();
	prctl(PR_SET_NAME, process_name);
}

/* Returns false once the program has closed the socket. */
static bool handle_request(struct cleanup_list *entries, struct termination_queue *queue)
{
	struct cleanup_request request;
	struct fd_list fd_list;

	if (fd_passing_receive_message(STDIN_FILENO, (struct iovec){ &request, sizeof(request) },
				       &fd_list) <= 0)
		return false;
	switch (request.kind) {
	case CLEANUP_REGISTER:
		request.entry.fd = fd_list.count > 0 ? fd_list.fds[0] : -1;
		ARRAY_APPEND(entries->items, entries->count, request.entry);
		break;
	case CLEANUP_RELEASE:
		close(remove_entry(entries, &request.entry));
		break;
	case CLEANUP_TERMINATE:
		request.entry.fd = remove_entry(entries, &request.entry);
		execute_entry(queue, &request.entry);
		break;
	}
	return true;
}

/* Returns whether `queue` became empty before `deadline_ns`. */
static bool finish_terminations(struct termination_queue *queue, uint64_t deadline_ns)
{
	for (int timeout_ms; (timeout_ms = termination_queue_get_timeout_ms(queue)) >= 0;) {
		if (clock_read_ns(CLOCK_MONOTONIC) + (uint64_t)timeout_ms * MILLISECOND >
		    deadline_ns)
			return false;
		poll(nullptr, 0, timeout_ms);
		termination_queue_advance(queue);
	}
	return true;
}

/* The program waits for this process, so a forked copy does the wait that may be unbounded. */
static void finish_terminations_in_background(struct termination_queue *queue)
{
	shutdown(STDIN_FILENO, SHUT_RDWR);
	if (fork() <= 0 && chdir("/") == 0)
		finish_terminations(queue, NEVER);
}

[[noreturn]] static void run_cleanup_process(int socket)
{
	struct termination_queue *queue = termination_queue_create(STDIN_FILENO);
	struct cleanup_list entries = {};

	detach_from_parent(socket);
	for (bool is_connected = true; is_connected;) {
		int timeout_ms = termination_queue_get_timeout_ms(queue);

		/* Pending requests go first, so that one scan serves a burst of failures. */
		if (timeout_ms < 0 ||
		    poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, timeout_ms) > 0)
			is_connected = handle_request(&entries, queue);
		else
			termination_queue_advance(queue);
	}
	for (size_t i = 0; i < entries.count; i++)
		execute_entry(queue, &entries.items[i]);
	if (!finish_terminations(queue, clock_read_ns(CLOCK_MONOTONIC) + EXIT_TIMEOUT_NS))
		finish_terminations_in_background(queue);
	_exit(EXIT_SUCCESS);
}

/* Logs one pid that the termination queue reports. Returns false if the socket is closed. */
static bool receive_report(const struct cleanup_process *process)
{
	pid_t pid;

	if (TEMP_FAILURE_RETRY(recv(process->socket, &pid, sizeof(pid), 0)) != sizeof(pid))
		return false;
	log_error(process->log,
		  "cannot kill process %d of a failed sink command: %s; its input stays open "
		  "until it exits (sudo kill %d)",
		  pid, strerror(EPERM), pid);
	return true;
}

static void handle_report_event(struct ev_loop *ev_loop, ev_io *watcher, int)
{
	if (!receive_report(CONTAINER_OF(watcher, struct cleanup_process, report_watcher)))
		ev_io_stop(ev_loop, watcher);
}

static void disconnect_process(struct cleanup_process *process)
{
	ev_child_stop(process->loop->ev_loop, &process->child_watcher);
	ev_io_stop(process->loop->ev_loop, &process->report_watcher);
	close(process->socket);
	process->socket = -1;
}

static void handle_child_event(struct ev_loop *, ev_child *watcher, int)
{
	struct cleanup_process *process =
		CONTAINER_OF(watcher, struct cleanup_process, child_watcher);

	if (WIFSTOPPED(watcher->rstatus)) {
		kill(watcher->pid, SIGCONT);
	} else if (!WIFCONTINUED(watcher->rstatus)) {
		disconnect_process(process);
		if (process->entries.count > 0)
			cleanup_process_start(process);
	}
}

struct cleanup_process *cleanup_process_create(struct event_loop *loop, struct log *log)
{
	struct cleanup_process *process = NEW(struct cleanup_process);

	*process = (struct cleanup_process){ .loop = loop, .log = log, .socket = -1 };
	return process;
}

void cleanup_process_destroy(struct cleanup_process *process)
{
	if (process->socket >= 0) {
		shutdown(process->socket, SHUT_WR);
		kill(process->child_watcher.pid, SIGCONT);
		while (receive_report(process))
			continue;
		disconnect_process(process);
		TEMP_FAILURE_RETRY(waitpid(process->child_watcher.pid, nullptr, 0));
	}
	free(process->entries.items);
	free(process);
}

static bool start_process(struct cleanup_process *process)
{
	int socket_fds[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds) < 0)
		return false;
	pid_t pid = fork();
	int error = errno;

	if (pid == 0)
		run_cleanup_process(socket_fds[1]);
	close(socket_fds[1]);
	if (pid < 0) {
		close(socket_fds[0]);
		errno = error;
		return false;
	}
	process->socket = socket_fds[0];
	ev_io_init(&process->report_watcher, handle_report_event, process->socket, EV_READ);
	ev_io_start(process->loop->ev_loop, &process->report_watcher);
	ev_child_init(&process->child_watcher, handle_child_event, pid, true);
	ev_child_start(process->loop->ev_loop, &process->child_watcher);
	return true;
}

bool cleanup_process_start(struct cleanup_process *process)
{
	/* The process may have died since the last iteration of the event loop. */
	if (process->socket >= 0 && descriptor_is_ready(process->socket, 0))
		disconnect_process(process);
	if (process->socket >= 0)
		return true;
	if (!start_process(process))
		return false;
	for (size_t i = 0; i < process->entries.count; i++)
		(void)cleanup_process_register_entry(process, &process->entries.items[i]);
	return true;
}

static bool send_request(const struct cleanup_process *process, enum cleanup_request_kind kind,
			 const struct cleanup_entry *entry)
{
	struct cleanup_request request = { kind, *entry };
	struct fd_list fds = { { entry->fd }, kind == CLEANUP_REGISTER && entry->fd >= 0 };

	return fd_passing_send_message(process->socket,
				       &(struct iovec){ &request, sizeof(request) }, 1, &fds);
}

bool cleanup_process_register_entry(const struct cleanup_process *process,
				    const struct cleanup_entry *entry)
{
	return send_request(process, CLEANUP_REGISTER, entry);
}

void cleanup_process_store_entry(struct cleanup_process *process, const struct cleanup_entry *entry)
{
	ARRAY_APPEND(process->entries.items, process->entries.count, *entry);
}

void cleanup_process_release_entry(struct cleanup_process *process,
				   const struct cleanup_entry *entry)
{
	remove_entry(&process->entries, entry);
	/* A process that missed the request would keep `fd` open forever, so it is restarted. */
	if (process->socket >= 0 && !send_request(process, CLEANUP_RELEASE, entry))
		kill(process->child_watcher.pid, SIGKILL);
}

void cleanup_process_terminate_command(struct cleanup_process *process,
				       const struct cleanup_entry *entry)
{
	bool is_running = cleanup_process_start(process);

	remove_entry(&process->entries, entry);
	if (!is_running || !send_request(process, CLEANUP_TERMINATE, entry))
		termination_signal_root(&entry->tree, entry->kind == CLEANUP_SINK_COMMAND);
}

struct cleanup_entry cleanup_process_add_socket(struct cleanup_process *process, const char *path)
{
	struct cleanup_entry entry = { .kind = CLEANUP_SOCKET,
				       .fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC) };

	strlcpy(entry.path, path, sizeof(entry.path));
	(void)cleanup_process_register_entry(process, &entry);
	cleanup_process_store_entry(process, &entry);
	return entry;
}

void cleanup_process_remove_socket(struct cleanup_process *process,
				   const struct cleanup_entry *entry)
{
	unlink_socket(entry);
	cleanup_process_release_entry(process, entry);
	descriptor_close_fd(entry->fd);
}
