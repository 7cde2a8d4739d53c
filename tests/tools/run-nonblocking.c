/*
 * run-nonblocking pipe|socket FD COMMAND...: runs COMMAND with a non-blocking pipe or socket as
 * descriptor FD, on which its first call fails with EAGAIN. Once COMMAND has blocked or exited,
 * copies our stdin to that descriptor (FD 0), or the descriptor to our stdout. Exits with COMMAND's
 * status.
 */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/descriptor.h"

/* Consecutive samples, 2 ms apart. Sleeping on a peer or a worker thread is usually shorter. */
constexpr int IDLE_SAMPLE_COUNT = 10;

/* Returns the number of bytes that filled the buffer of `fd`. */
static size_t fill_buffer(int fd)
{
	static const char filler[PIPE_BUF];
	size_t total = 0;

	for (ssize_t written; (written = write(fd, filler, sizeof(filler))) > 0;)
		total += (size_t)written;
	return total;
}

static bool is_idle(pid_t pid)
{
	char path[64], state = '?';

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);

	FILE *file = fopen(path, "re");

	if (!file || fscanf(file, "%*s %*s %c", &state) != 1)
		err(EXIT_FAILURE, "%s", path);
	fclose(file);
	return state == 'S' || state == 'Z';
}

static void wait_until_idle(pid_t pid)
{
	for (int count = 0; count < IDLE_SAMPLE_COUNT; count = is_idle(pid) ? count + 1 : 0)
		poll(nullptr, 0, 2);
}

/* Copies `from` to `to` until end of file, except for the first `skip_size` bytes. */
static void copy_bytes(int from, int to, size_t skip_size)
{
	char buffer[PIPE_BUF];

	for (ssize_t size; (size = read(from, buffer, sizeof(buffer))) > 0;) {
		size_t offset = MIN(skip_size, (size_t)size);

		skip_size -= offset;
		if (descriptor_write_bytes(to, buffer + offset, (size_t)size - offset) != 0)
			err(EXIT_FAILURE, "write");
	}
}

int main(int argc, char **argv)
{
	int ends[2], status;

	if (argc < 4)
		errx(2, "usage: run-nonblocking pipe|socket FD COMMAND...");
	if (strcmp(argv[1], "pipe") == 0 ? pipe2(ends, O_CLOEXEC)
					 : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		err(EXIT_FAILURE, "%s", argv[1]);

	int target_fd = (int)strtol(argv[2], nullptr, 10);
	bool is_output = target_fd != STDIN_FILENO;
	int child_end = ends[is_output], parent_end = ends[!is_output];

	fcntl(child_end, F_SETFL, O_NONBLOCK);

	size_t filler_size = is_output ? fill_buffer(child_end) : 0;
	pid_t pid = fork();

	if (pid < 0)
		err(EXIT_FAILURE, "fork");
	if (pid == 0) {
		dup2(child_end, target_fd);
		execvp(argv[3], argv + 3);
		err(EXIT_FAILURE, "%s", argv[3]);
	}
	close(child_end);
	wait_until_idle(pid);
	if (is_output)
		copy_bytes(parent_end, STDOUT_FILENO, filler_size);
	else
		copy_bytes(STDIN_FILENO, parent_end, 0);
	close(parent_end);
	waitpid(pid, &status, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
