#include "os/termination.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/event_loop.h"
#include "os/file_system.h"

constexpr uint64_t GRACE_PERIOD_NS = 5 * SECOND;
constexpr uint64_t MIN_SCAN_INTERVAL_NS = MILLISECOND;
constexpr uint64_t MAX_SCAN_INTERVAL_NS = 10 * SECOND;
/* A process that cannot be stopped may go on forking children that can. */
constexpr unsigned MAX_STOP_ROUNDS = 32;

/* In the order of the transitions. A sink command starts at TERMINATION_NEEDS_SIGKILL. */
enum termination_state {
	TERMINATION_NEEDS_SIGTERM,
	TERMINATION_IN_GRACE_PERIOD,
	TERMINATION_NEEDS_SIGKILL,
	TERMINATION_KILLED,
};

/* The write end of a pipe between two processes of a sink command. */
struct inner_pipe {
	int fd;
	dev_t device;
	ino_t inode;
};

struct termination {
	LIST_ENTRY(termination) entry;
	struct process_tree tree;
	bool is_sink;
	int stdin_write_fd; /* or -1 */
	enum termination_state state;
	uint64_t kill_deadline_ns; /* in TERMINATION_IN_GRACE_PERIOD */
	struct process_list members;
	struct inner_pipe *inner_pipes;
	size_t inner_pipe_count;
};

struct termination_queue {
	LIST_HEAD(, termination) terminations;
	uint64_t last_signal_ns;
	uint64_t next_scan_ns;
	int report_socket;
	struct stat program_outputs[2]; /* stdout and stderr */
};

struct termination_queue *termination_queue_create(int report_socket)
{
	struct termination_queue *queue = NEW(struct termination_queue);

	queue->report_socket = report_socket;
	fstat(STDOUT_FILENO, &queue->program_outputs[0]);
	fstat(STDERR_FILENO, &queue->program_outputs[1]);
	return queue;
}

void termination_queue_add(struct termination_queue *queue, const struct process_tree *tree,
			   bool is_sink, int stdin_write_fd)
{
	struct termination *termination = NEW(struct termination);

	*termination = (struct termination){ .tree = *tree,
					     .is_sink = is_sink,
					     .stdin_write_fd = stdin_write_fd,
					     .state = is_sink ? TERMINATION_NEEDS_SIGKILL
							      : TERMINATION_NEEDS_SIGTERM };
	LIST_INSERT_HEAD(&queue->terminations, termination, entry);
	queue->next_scan_ns = 0;
}

int termination_queue_get_timeout_ms(const struct termination_queue *queue)
{
	if (LIST_EMPTY(&queue->terminations))
		return -1;
	uint64_t now_ns = clock_read_ns(CLOCK_MONOTONIC);

	return (int)howmany(MAX(queue->next_scan_ns, now_ns) - now_ns, MILLISECOND);
}

static bool should_signal(const struct termination *termination)
{
	return termination->state == TERMINATION_NEEDS_SIGTERM ||
	       termination->state == TERMINATION_NEEDS_SIGKILL;
}

/* Signals the last `count` members. Returns whether any received the signal. */
static bool signal_members(const struct process_list *members, size_t count, int signal_number)
{
	bool is_delivered = false;

	for (size_t i = members->count - count; i < members->count; i++)
		is_delivered |= kill(members->items[i].pid, signal_number) == 0;
	return is_delivered;
}

/* The readers of the program's own stdout and stderr must still get their EOF. */
static bool is_inner_pipe_writer(const struct termination_queue *queue, const char *path,
				 struct stat *target)
{
	struct stat link;

	/* The mode of a link in /proc/PID/fd is the access mode of the descriptor. */
	if (lstat(path, &link) < 0 || !(link.st_mode & S_IWUSR) || stat(path, target) < 0)
		return false;
	for (size_t i = 0; i < COUNT_OF(queue->program_outputs); i++)
		if (file_system_is_same_file(target, &queue->program_outputs[i]))
			return false;
	return S_ISFIFO(target->st_mode);
}

static bool has_inner_pipe(const struct termination *termination, const struct stat *status)
{
	for (size_t i = 0; i < termination->inner_pipe_count; i++)
		if (termination->inner_pipes[i].device == status->st_dev &&
		    termination->inner_pipes[i].inode == status->st_ino)
			return true;
	return false;
}

/* In `gunzip | sudo load`, killing gunzip would otherwise give EOF to load. */
static void open_inner_pipes(const struct termination_queue *queue, struct termination *termination,
			     pid_t pid)
{
	glob_t paths;

	process_list_descriptors(pid, &paths);
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		struct stat status;

		if (!is_inner_pipe_writer(queue, paths.gl_pathv[i], &status) ||
		    has_inner_pipe(termination, &status))
			continue;
		int fd = open(paths.gl_pathv[i], O_WRONLY | O_NONBLOCK | O_CLOEXEC);

		if (fd < 0)
			continue;
		/* A running process may have replaced the descriptor since stat(). */
		fstat(fd, &status);
		struct inner_pipe inner_pipe = { fd, status.st_dev, status.st_ino };

		ARRAY_APPEND(termination->inner_pipes, termination->inner_pipe_count, inner_pipe);
	}
	globfree(&paths);
}

/*
 * Stops the last `count` members, and returns whether any received the signal. The inner pipes are
 * opened first: a stopped process group gets SIGHUP from the kernel when its parent, the program,
 * finishes exiting, and a writer that dies of that would give EOF to a reader that survives it.
 */
static bool stop_members(const struct termination_queue *queue, struct termination *termination,
			 size_t count)
{
	const struct process_list *members = &termination->members;

	for (size_t i = members->count - count; i < members->count; i++)
		if (termination->is_sink)
			open_inner_pipes(queue, termination, members->items[i].pid);
	return signal_members(members, count, SIGSTOP);
}

/* SIGSTOP is asynchronous, so a member that was in fork() may add a child after the last scan. */
static void detect_late_members(struct termination *termination, size_t new_count)
{
	if (termination->state == TERMINATION_KILLED &&
	    signal_members(&termination->members, new_count, 0))
		termination->state = TERMINATION_NEEDS_SIGKILL;
}

/* Updates every member list, and stops the commands that need a signal. False without /proc. */
static bool scan_and_stop_members(struct termination_queue *queue)
{
	bool has_stopped_any = true;

	for (unsigned round = 0; has_stopped_any && round < MAX_STOP_ROUNDS; round++) {
		struct process_snapshot *snapshot = process_snapshot_create();
		struct termination *termination;

		if (!snapshot)
			return false;
		has_stopped_any = false;
		LIST_FOREACH (termination, &queue->terminations, entry) {
			struct process_list *members = &termination->members;
			size_t new_count = process_snapshot_update_members(
				snapshot, &termination->tree, members);

			detect_late_members(termination, new_count);
			if (should_signal(termination))
				has_stopped_any |=
					stop_members(queue, termination,
						     round == 0 ? members->count : new_count);
		}
		process_snapshot_destroy(snapshot);
	}
	return true;
}

static void prepare_sink_for_kill(const struct termination_queue *queue,
				  struct termination *termination)
{
	pid_t unsignallable_pid = 0;

	for (size_t i = 0; i < termination->members.count; i++) {
		pid_t pid = termination->members.items[i].pid;

		if (kill(pid, 0) == 0)
			open_inner_pipes(queue, termination, pid);
		else if (errno == EPERM && !unsignallable_pid)
			unsignallable_pid = pid;
	}
	if (unsignallable_pid)
		send(queue->report_socket, &unsignallable_pid, sizeof(unsignallable_pid),
		     MSG_DONTWAIT | MSG_NOSIGNAL);
}

static int compare_youngest_first(const void *left_item, const void *right_item)
{
	const struct process_identity *left = left_item, *right = right_item;

	if (left->start_ticks != right->start_ticks)
		return left->start_ticks < right->start_ticks ? 1 : -1;
	return right->pid - left->pid;
}

static void signal_command(struct termination_queue *queue, struct termination *termination)
{
	const struct process_list *members = &termination->members;
	bool is_kill = termination->state == TERMINATION_NEEDS_SIGKILL;

	if (termination->is_sink)
		prepare_sink_for_kill(queue, termination);
	/* If a parent exited first, its stopped and orphaned children would get SIGHUP. */
	if (members->count > 0)
		qsort(members->items, members->count, sizeof(*members->items),
		      compare_youngest_first);
	signal_members(members, members->count, is_kill ? SIGKILL : SIGTERM);
	signal_members(members, members->count, SIGCONT);
	/* The program has stopped the root, which is no member if it has detached itself. */
	process_tree_signal_root(&termination->tree, SIGCONT);
	queue->last_signal_ns = clock_read_ns(CLOCK_MONOTONIC);
	termination->kill_deadline_ns = queue->last_signal_ns + GRACE_PERIOD_NS;
	termination->state = is_kill ? TERMINATION_KILLED : TERMINATION_IN_GRACE_PERIOD;
}

static bool has_reader(int pipe_fd)
{
	return pipe_fd >= 0 && !descriptor_is_ready(pipe_fd, 0);
}

static bool is_finished(const struct termination *termination)
{
	/* The reader may be outside the tree, as an ssh master that was passed the descriptor. */
	if (termination->is_sink)
		return termination->members.count == 0 && !has_reader(termination->stdin_write_fd);
	return termination->members.count == 0 || termination->state == TERMINATION_KILLED;
}

static void destroy_termination(struct termination *termination)
{
	LIST_REMOVE(termination, entry);
	descriptor_close_fd(termination->stdin_write_fd);
	for (size_t i = 0; i < termination->inner_pipe_count; i++)
		close(termination->inner_pipes[i].fd);
	free(termination->inner_pipes);
	free(termination->members.items);
	free(termination);
}

void termination_signal_root(const struct process_tree *tree, bool is_sink)
{
	process_tree_signal_root(tree, is_sink ? SIGKILL : SIGTERM);
	process_tree_signal_root(tree, SIGCONT); /* a stopped process defers SIGTERM */
}

void termination_queue_advance(struct termination_queue *queue)
{
	struct termination *termination, *next;
	uint64_t now_ns = clock_read_ns(CLOCK_MONOTONIC), next_kill_ns = NEVER;

	LIST_FOREACH (termination, &queue->terminations, entry)
		if (termination->state == TERMINATION_IN_GRACE_PERIOD &&
		    termination->kill_deadline_ns <= now_ns)
			termination->state = TERMINATION_NEEDS_SIGKILL;
	bool has_member_lists = scan_and_stop_members(queue);

	LIST_FOREACH_SAFE (termination, &queue->terminations, entry, next) {
		if (should_signal(termination) && !has_member_lists)
			termination_signal_root(&termination->tree, termination->is_sink);
		if (should_signal(termination))
			signal_command(queue, termination);
		if (is_finished(termination))
			destroy_termination(termination);
		else if (termination->state == TERMINATION_IN_GRACE_PERIOD)
			next_kill_ns = MIN(next_kill_ns, termination->kill_deadline_ns);
	}
	/* Exponential backoff: most processes exit at once, and some never do. */
	now_ns = clock_read_ns(CLOCK_MONOTONIC);
	queue->next_scan_ns =
		MIN(next_kill_ns, now_ns + CLAMP(now_ns - queue->last_signal_ns,
						 MIN_SCAN_INTERVAL_NS, MAX_SCAN_INTERVAL_NS));
}
