/* Passes descriptors over a Unix socket (SCM_RIGHTS). Safe to call between vfork() and exec. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

constexpr size_t MAX_PASSED_FDS = 3;

struct fd_list {
	int fds[MAX_PASSED_FDS];
	size_t count;
};

/* Sends `vectors` and duplicates of `fd_list` as one message. Returns false with errno set. */
[[nodiscard]] bool fd_passing_send_message(int socket, const struct iovec *vectors, size_t count,
					   const struct fd_list *fd_list);

/* As recvmsg(). The caller owns the descriptors in `fd_list`, which are close-on-exec. */
[[nodiscard]] ssize_t fd_passing_receive_message(int socket, struct iovec buffer,
						 struct fd_list *fd_list);
