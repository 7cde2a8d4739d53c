#include "os/fd_passing.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

union fd_control_buffer {
	struct cmsghdr header;
	char buffer[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

bool fd_passing_send_message(int socket, const struct iovec *vectors, size_t count,
			     const struct fd_list *fd_list)
{
	size_t size = fd_list->count * sizeof(int);
	union fd_control_buffer control = { .buffer = {} };
	struct msghdr message = { .msg_iov = (struct iovec *)vectors, .msg_iovlen = count };

	if (size > 0) {
		control.header = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS };
		memcpy(CMSG_DATA(&control.header), fd_list->fds, size);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(size);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) >= 0;
}

ssize_t fd_passing_receive_message(int socket, struct iovec buffer, struct fd_list *fd_list)
{
	union fd_control_buffer control;
	struct msghdr message = { .msg_iov = &buffer,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(sizeof(fd_list->fds)) };
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
	const struct cmsghdr *header = size < 0 ? nullptr : CMSG_FIRSTHDR(&message);

	fd_list->count = 0;
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
		fd_list->count =
			MIN((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), MAX_PASSED_FDS);
		memcpy(fd_list->fds, CMSG_DATA(header), fd_list->count * sizeof(int));
	}
	return size;
}
