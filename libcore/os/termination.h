/*
 * Terminates failed commands with all of their descendants. It runs in the cleanup process.
 *
 * Every process of a command is stopped before any is signalled, so none can fork out of reach or
 * react to the exit of another. A sink command then gets SIGKILL. Any other gets SIGTERM, so that
 * it can clean up, and SIGKILL after a grace period.
 *
 * A process of another user, as under sudo, cannot be signalled. So the write ends of a sink
 * command's pipes stay open for as long as it has a reader, which blocks and never sees EOF.
 */
#pragma once

#include "os/process_tree.h"

/*
 * Call it while stdout and stderr are still those of the program. If a sink command has a process
 * that cannot be signalled, its pid_t is sent to `report_socket`. The queue is never freed.
 */
struct termination_queue *termination_queue_create(int report_socket);

/* Queues the command `tree`. Takes ownership of `stdin_write_fd`, which is a sink's or -1. */
void termination_queue_add(struct termination_queue *queue, const struct process_tree *tree,
			   bool is_sink, int stdin_write_fd);

/* Returns the time until termination_queue_advance() is due, as for poll(); -1 if it is empty. */
int termination_queue_get_timeout_ms(const struct termination_queue *queue);

/* Signals the commands that are due, all from the same scans of /proc, and drops finished ones. */
void termination_queue_advance(struct termination_queue *queue);

/* The last resort, without a queue or /proc: signals only the root of `tree`, or its group. */
void termination_signal_root(const struct process_tree *tree, bool is_sink);
