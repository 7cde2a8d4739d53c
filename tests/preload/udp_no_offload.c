/* Emulates a machine with the default socket buffer limit, and without UDP GSO or GRO. */
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>

static const int default_buffer_size = 212992;

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	typeof(&setsockopt) real = dlsym(RTLD_NEXT, "setsockopt");

	if (level == IPPROTO_UDP && name == UDP_GRO) {
		errno = ENOPROTOOPT;
		return -1;
	}
	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF))
		value = &default_buffer_size;
	return real(fd, level, name, value, size);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	typeof(&sendmsg) real = dlsym(RTLD_NEXT, "sendmsg");
	const struct cmsghdr *control = CMSG_FIRSTHDR(message);

	if (control && control->cmsg_level == IPPROTO_UDP && control->cmsg_type == UDP_SEGMENT) {
		errno = EIO;
		return -1;
	}
	return real(fd, message, flags);
}
