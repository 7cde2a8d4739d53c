/*
 * Identifies a command together with all of its descendants, so that they can be signalled.
 *
 * A process group is not enough: timeout(1) and setsid(1) leave it, and a command that may prompt
 * at the terminal must stay in ours. Ancestry is not enough either: a daemon is reparented. So each
 * command also gets a random tag, as its soft RLIMIT_LOCKS. Linux has not enforced that limit since
 * 2.4.25, every descendant inherits it, and unlike an environment variable it survives `env -i` and
 * setproctitle(). Tagging costs one system call; /proc is read only when a command has failed.
 */
#pragma once

#include <glob.h>
#include <stdint.h>
#include <sys/types.h>

/* A pid can be reused; together with the start time it is unique. */
struct process_identity {
	pid_t pid;
	uint64_t start_ticks; /* since boot; the process started no later than this */
};

struct process_tree {
	struct process_identity root;
	unsigned long tag;
	bool has_own_group;    /* the root leads a process group */
	bool excludes_daemons; /* no process gets the tag, so a reparented one is no member */
};

struct process_list {
	struct process_identity *items; /* for free() */
	size_t count;
};

/* Returns a tree with a new tag. Its root is set by process_tree_set_root(). */
struct process_tree process_tree_create(bool has_own_group);

/* `pid` must have been forked already. Safe between vfork() and exec. */
void process_tree_set_root(struct process_tree *tree, pid_t pid);

/* Makes the calling process the root of `tree`. Safe between vfork() and exec. */
void process_tree_enter(struct process_tree *tree);

/* Removes the calling process and its descendants from any tree that an ancestor has created. */
void process_tree_detach_self();

/* Signals the root's process group, or the root if it has none. This needs no /proc. */
void process_tree_signal_root(const struct process_tree *tree, int signal_number);

/* Lists the running processes. Returns nullptr if /proc does not show this PID namespace. */
[[nodiscard]] struct process_snapshot *process_snapshot_create();
void process_snapshot_destroy(struct process_snapshot *snapshot);

/*
 * Replaces `members`, which is empty or an earlier result, with the running processes of `tree`.
 * An earlier member remains one after its parent has exited. The new members come last, and their
 * count is returned.
 */
size_t process_snapshot_update_members(struct process_snapshot *snapshot,
				       const struct process_tree *tree,
				       struct process_list *members);

/* Stores the /proc path of each descriptor of `pid` in `paths`, for globfree(). */
void process_list_descriptors(pid_t pid, glob_t *paths);
