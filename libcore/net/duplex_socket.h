/* A socket that one task reads and another writes. A failure of either resets the connection. */
#pragma once

#include "base/scheduler.h"

struct duplex_socket {
	int fd;
	char *error; /* the first reason given to duplex_socket_abort(); or nullptr */
	struct task *tasks[2];
};

/* Takes over `fd`. `task` is the first of the two tasks; the second attaches later. */
struct duplex_socket *duplex_socket_create(int fd, struct task *task);
void duplex_socket_attach_task(struct duplex_socket *duplex, struct task *task);

/* Copies `reason`, and wakes both tasks. */
void duplex_socket_abort(struct duplex_socket *duplex, const char *reason);

/* The last task to detach closes the socket, and frees `duplex`. */
void duplex_socket_detach_task(struct duplex_socket *duplex, struct task *task);
