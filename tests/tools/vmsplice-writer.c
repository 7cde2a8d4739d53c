/*
 * vmsplice-writer: copies stdin to stdout, which is a pipe, by lending the pages of one buffer with
 * vmsplice(). It reuses the buffer once the pipe is empty, which is safe if the reader copies.
 */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

constexpr size_t BUFFER_SIZE = 256 << 10;
constexpr useconds_t POLL_INTERVAL_US = 500;

static void vmsplice_and_wait(struct iovec remaining)
{
	int unread_bytes = 0;

	while (remaining.iov_len > 0) {
		ssize_t size = vmsplice(STDOUT_FILENO, &remaining, 1, 0);

		if (size < 0)
			err(EXIT_FAILURE, "vmsplice");
		remaining = (struct iovec){ (char *)remaining.iov_base + size,
					    remaining.iov_len - (size_t)size };
	}
	while (ioctl(STDOUT_FILENO, FIONREAD, &unread_bytes) == 0 && unread_bytes > 0)
		usleep(POLL_INTERVAL_US);
}

int main()
{
	static char buffer[BUFFER_SIZE];
	ssize_t size;

	while ((size = read(STDIN_FILENO, buffer, sizeof(buffer))) > 0)
		vmsplice_and_wait((struct iovec){ buffer, (size_t)size });
	return size == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
