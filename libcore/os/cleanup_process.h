/*
 * A helper process, "pipe-keeper", that terminates failed commands (os/termination.h). When the
 * program exits, even by SIGKILL, it terminates the remaining commands and removes the remaining
 * socket files. It holds the write end of each sink command's stdin, so that the command cannot
 * mistake the program's exit for the end of its data.
 *
 * If the helper is stopped it is continued, and if it is killed it is restarted.
 */
#pragma once

#include <sys/un.h>

#include "base/log.h"
#include "os/event_loop.h"
#include "os/process_tree.h"

enum cleanup_kind {
	CLEANUP_COMMAND,
	CLEANUP_SINK_COMMAND, /* `fd` is the write end of its stdin */
	CLEANUP_SOCKET,       /* `fd` is the file at `path`, to tell it from a later one */
};

/* A child process or socket file to clean up at exit. */
struct cleanup_entry {
	enum cleanup_kind kind;
	struct process_tree tree; /* of a command */
	int fd;                   /* or -1 */
	char path[sizeof((struct sockaddr_un){}.sun_path)];
};

/* The process itself is not started before cleanup_process_start(). */
struct cleanup_process *cleanup_process_create(struct event_loop *loop, struct log *log);

/* Waits briefly for terminated commands to exit; the process outlives those that do not. */
void cleanup_process_destroy(struct cleanup_process *process);

/* Starts the process if it is not running. Returns false with errno set. */
bool cleanup_process_start(struct cleanup_process *process);

/*
 * Sends `entry` to the process. A child calls this between vfork() and exec, so that its command
 * never runs unregistered. Returns false with errno set.
 */
[[nodiscard]] bool cleanup_process_register_entry(const struct cleanup_process *process,
						  const struct cleanup_entry *entry);

/* Keeps a copy of `entry` for a restart. Its `fd` must stay open until it is released. */
void cleanup_process_store_entry(struct cleanup_process *process,
				 const struct cleanup_entry *entry);

/* Unregisters `entry` without cleaning it up. */
void cleanup_process_release_entry(struct cleanup_process *process,
				   const struct cleanup_entry *entry);

/* Terminates the command of `entry`, and releases `entry` if it is still registered. */
void cleanup_process_terminate_command(struct cleanup_process *process,
				       const struct cleanup_entry *entry);

/*
 * Registers the socket file at `path`. If the process is not running, the file stays when we are
 * killed, and the next listener removes it.
 */
struct cleanup_entry cleanup_process_add_socket(struct cleanup_process *process, const char *path);

/* Unlinks the file of `entry`, unless another has replaced it, and releases `entry`. */
void cleanup_process_remove_socket(struct cleanup_process *process,
				   const struct cleanup_entry *entry);
