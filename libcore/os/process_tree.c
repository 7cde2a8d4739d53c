#include "os/process_tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

/* Tags are positive as a long, and larger than any limit that an administrator would set. */
constexpr unsigned long DETACHED_TAG = LONG_MAX / 2;
constexpr unsigned long FIRST_TAG = DETACHED_TAG + 1;

/* The field numbers of /proc/PID/stat, as in proc(5). */
enum stat_field {
	STAT_STATE = 3,
	STAT_PARENT = 4,
	STAT_GROUP = 5,
	STAT_THREAD_COUNT = 20,
	STAT_START_TICKS = 22,
};

enum membership { MEMBERSHIP_UNKNOWN, MEMBERSHIP_NONE, MEMBERSHIP_OLD, MEMBERSHIP_NEW };

struct process {
	struct process_identity identity;
	pid_t parent_pid;
	pid_t group_id;
	rlim_t tag;
	enum membership membership; /* of the tree that is being looked up */
};

struct process_snapshot {
	struct process *processes; /* by ascending pid, the order of /proc */
	size_t count;
};

struct process_tree process_tree_create(bool has_own_group)
{
	unsigned long random_bits;

	arc4random_buf(&random_bits, sizeof(random_bits));
	return (struct process_tree){ .tag = FIRST_TAG + random_bits % DETACHED_TAG,
				      .has_own_group = has_own_group };
}

void process_tree_set_root(struct process_tree *tree, pid_t pid)
{
	uint64_t tick_ns = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	tree->root = (struct process_identity){
		pid, ((uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec) / tick_ns
	};
}

/* Under a finite hard limit this fails, and members are found by group and ancestry alone. */
static void set_own_tag(unsigned long tag)
{
	setrlimit(RLIMIT_LOCKS, &(struct rlimit){ tag, RLIM_INFINITY });
}

void process_tree_enter(struct process_tree *tree)
{
	process_tree_set_root(tree, getpid());
	if (tree->has_own_group)
		setpgid(0, 0);
	if (!tree->excludes_daemons)
		set_own_tag(tree->tag);
}

void process_tree_detach_self()
{
	set_own_tag(DETACHED_TAG);
}

void process_tree_signal_root(const struct process_tree *tree, int signal_number)
{
	kill(tree->has_own_group ? -tree->root.pid : tree->root.pid, signal_number);
}

/* Returns false if the process has exited. */
static bool read_process(pid_t pid, struct process *process)
{
	char text[1024];
	const char *fields[STAT_START_TICKS + 1];
	struct rlimit limit = {};

	snprintf(text, sizeof(text), "/proc/%d/stat", pid);
	int fd = open(text, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	ssize_t size = read(fd, text, sizeof(text) - 1);

	close(fd);
	text[MAX(size, 0)] = '\0';
	/* The command name, field 2, may itself contain spaces and parentheses. */
	const char *cursor = strrchr(text, ')');

	for (size_t i = STAT_STATE; i < COUNT_OF(fields); i++) {
		cursor = cursor ? strchr(cursor, ' ') : nullptr;
		if (!cursor)
			return false;
		fields[i] = ++cursor;
	}
	prlimit(pid, RLIMIT_LOCKS, nullptr, &limit);
	*process = (struct process){
		.identity = { pid, strtoull(fields[STAT_START_TICKS], nullptr, 10) },
		.parent_pid = (pid_t)strtol(fields[STAT_PARENT], nullptr, 10),
		.group_id = (pid_t)strtol(fields[STAT_GROUP], nullptr, 10),
		.tag = limit.rlim_cur,
	};
	/* The state is also Z when only the main thread has exited. */
	return *fields[STAT_STATE] != 'Z' || strtol(fields[STAT_THREAD_COUNT], nullptr, 10) > 1;
}

/* The pids in the /proc of another namespace would name unrelated processes. */
static bool is_proc_of_own_namespace()
{
	char own_pid[sizeof("2147483647")] = {};

	return readlink("/proc/self", own_pid, sizeof(own_pid) - 1) > 0 &&
	       strtol(own_pid, nullptr, 10) == getpid();
}

struct process_snapshot *process_snapshot_create()
{
	DIR *directory = is_proc_of_own_namespace() ? opendir("/proc") : nullptr;
	size_t capacity = 0;

	if (!directory)
		return nullptr;
	struct process_snapshot *snapshot = NEW(struct process_snapshot);

	for (const struct dirent *entry; (entry = readdir(directory));) {
		pid_t pid = (pid_t)strtol(entry->d_name, nullptr, 10);

		if (snapshot->count == capacity) {
			capacity = 2 * capacity + 1;
			snapshot->processes = memory_reallocate(snapshot->processes, capacity,
								sizeof(struct process));
		}
		if (pid > 0 && read_process(pid, &snapshot->processes[snapshot->count]))
			snapshot->count++;
	}
	closedir(directory);
	return snapshot;
}

void process_snapshot_destroy(struct process_snapshot *snapshot)
{
	if (snapshot)
		free(snapshot->processes);
	free(snapshot);
}

static int compare_pid(const void *pid, const void *process)
{
	return *(const pid_t *)pid - ((const struct process *)process)->identity.pid;
}

static struct process *find_process(const struct process_snapshot *snapshot, pid_t pid)
{
	return bsearch(&pid, snapshot->processes, snapshot->count, sizeof(struct process),
		       compare_pid);
}

static bool is_pid_reused(const struct process_snapshot *snapshot, struct process_identity identity)
{
	const struct process *process = find_process(snapshot, identity.pid);

	return process && process->identity.start_ticks > identity.start_ticks;
}

/* Classifies the processes whose membership does not depend on their parent's. */
static void mark_direct_members(struct process_snapshot *snapshot, const struct process_tree *tree)
{
	bool is_root_valid = !is_pid_reused(snapshot, tree->root);

	for (size_t i = 0; i < snapshot->count; i++) {
		struct process *process = &snapshot->processes[i];
		bool is_root_or_in_group =
			process->identity.pid == tree->root.pid ||
			(tree->has_own_group && process->group_id == tree->root.pid);

		if (process->tag == DETACHED_TAG)
			process->membership = MEMBERSHIP_NONE;
		else if (process->tag == tree->tag || (is_root_valid && is_root_or_in_group))
			process->membership = MEMBERSHIP_NEW;
		else
			process->membership = MEMBERSHIP_UNKNOWN;
	}
}

static bool has_member_ancestor(const struct process_snapshot *snapshot,
				const struct process *process)
{
	/* The snapshot is not atomic, so a reused pid could close a cycle. */
	for (size_t depth = 0; process && depth < snapshot->count; depth++) {
		if (process->membership != MEMBERSHIP_UNKNOWN)
			return process->membership != MEMBERSHIP_NONE;
		process = find_process(snapshot, process->parent_pid);
	}
	return false;
}

static void append_members(const struct process_snapshot *snapshot, enum membership membership,
			   struct process_list *members)
{
	for (size_t i = 0; i < snapshot->count; i++)
		if (snapshot->processes[i].membership == membership)
			ARRAY_APPEND(members->items, members->count,
				     snapshot->processes[i].identity);
}

size_t process_snapshot_update_members(struct process_snapshot *snapshot,
				       const struct process_tree *tree,
				       struct process_list *members)
{
	mark_direct_members(snapshot, tree);
	for (size_t i = 0; i < members->count; i++) {
		struct process *process = find_process(snapshot, members->items[i].pid);

		if (process && !is_pid_reused(snapshot, members->items[i]))
			process->membership = MEMBERSHIP_OLD;
	}
	for (size_t i = 0; i < snapshot->count; i++) {
		struct process *process = &snapshot->processes[i];

		if (process->membership == MEMBERSHIP_UNKNOWN)
			process->membership = has_member_ancestor(snapshot, process)
						      ? MEMBERSHIP_NEW
						      : MEMBERSHIP_NONE;
	}
	members->count = 0;
	append_members(snapshot, MEMBERSHIP_OLD, members);
	size_t old_count = members->count;

	append_members(snapshot, MEMBERSHIP_NEW, members);
	return members->count - old_count;
}

void process_list_descriptors(pid_t pid, glob_t *paths)
{
	char *pattern = text_format("/proc/%d/fd/*", pid);

	*paths = (glob_t){};
	glob(pattern, GLOB_NOSORT, nullptr, paths);
	free(pattern);
}
