/*
 * sweep-endpoint ROLE ACTION OFFSET [FILE]: a source or sink process of the failure sweep. It
 * performs ACTION (none, pause, error, quit, TERM or KILL) after OFFSET bytes.
 *
 *   source   copies FILE to stdout. It pauses before any ACTION.
 *   reader   copies stdin to out/PID.
 *   server   prints a TCP port, and copies each connection to out/PID.
 *   command  copies stdin to tmp/PID, and commits by renaming that to out/PID.
 *
 * A sink links its file into eof/ when it reads end of file. For "command", an
 * OFFSET of +N means: at end of file, if it has read N bytes.
 */
#include <err.h>
#include <limits.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "os/descriptor.h"
#include "support/sweep_marker.h"

constexpr int EXIT_INJECTED = 3;

struct trigger {
	const char *action;
	size_t offset;
	bool is_at_eof;
};

enum copy_result { COPY_REACHED_LIMIT, COPY_REACHED_EOF };

static bool is_action(const struct trigger *trigger, const char *name)
{
	return strcmp(trigger->action, name) == 0;
}

/* Returns only for "none", "pause" and "quit". */
static void perform_action(const struct trigger *trigger)
{
	if (is_action(trigger, "pause"))
		pause_until_resumed();
	else if (!is_action(trigger, "none"))
		create_marker("injected");
	if (is_action(trigger, "error"))
		_exit(EXIT_INJECTED);
	if (is_action(trigger, "TERM"))
		raise(SIGTERM);
	if (is_action(trigger, "KILL"))
		raise(SIGKILL);
}

/* Reads no more than `limit` bytes. Exits on an error, such as a connection reset. */
static enum copy_result copy_bytes(int from, int to, size_t limit)
{
	char buffer[64 << 10];

	while (limit > 0) {
		ssize_t size = read(from, buffer, MIN(limit, sizeof(buffer)));

		if (size == 0)
			return COPY_REACHED_EOF;
		if (size < 0 || descriptor_write_bytes(to, buffer, (size_t)size) != 0)
			_exit(EXIT_FAILURE);
		limit -= (size_t)size;
	}
	return COPY_REACHED_LIMIT;
}

static int open_file(const char *path, int flags)
{
	int fd = open(path, flags, S_IRUSR | S_IWUSR);

	if (fd < 0)
		err(EXIT_FAILURE, "%s", path);
	return fd;
}

static void run_source(const struct trigger *trigger, const char *path)
{
	int fd = open_file(path, O_RDONLY);

	copy_bytes(fd, STDOUT_FILENO, trigger->offset);
	if (!is_action(trigger, "none"))
		pause_until_resumed();
	perform_action(trigger);
	copy_bytes(fd, STDOUT_FILENO, SIZE_MAX);
}

/* Copies `input` to `directory`/PID, and moves that to out/ unless an action ends the process. */
static void run_sink(const struct trigger *trigger, int input, const char *directory)
{
	char path[NAME_MAX], eof_path[NAME_MAX], final_path[NAME_MAX];

	snprintf(path, sizeof(path), "%s/%d", directory, getpid());
	snprintf(eof_path, sizeof(eof_path), "eof/%d", getpid());
	snprintf(final_path, sizeof(final_path), "out/%d", getpid());

	int output = open_file(path, O_WRONLY | O_CREAT | O_EXCL);
	bool is_triggered = copy_bytes(input, output, trigger->offset) == COPY_REACHED_LIMIT;

	if (is_triggered && !trigger->is_at_eof)
		perform_action(trigger);
	if (!is_triggered || !is_action(trigger, "quit")) {
		copy_bytes(input, output, SIZE_MAX);
		if (link(path, eof_path) != 0)
			err(EXIT_FAILURE, "%s", eof_path);
	}
	if (is_triggered && trigger->is_at_eof)
		perform_action(trigger);
	rename(path, final_path);
}

[[noreturn]] static void run_server(const struct trigger *trigger)
{
	struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (listener < 0 || bind(listener, &address, size) != 0 ||
	    listen(listener, SOMAXCONN) != 0 || getsockname(listener, &address, &size) != 0)
		err(EXIT_FAILURE, "cannot listen");
	dprintf(STDOUT_FILENO, "%u\n", ntohs(address.sin_port));
	for (;;) {
		int connection = accept(listener, nullptr, nullptr);

		if (connection < 0)
			err(EXIT_FAILURE, "accept");
		if (fork() == 0) {
			close(listener);
			run_sink(trigger, connection, "out");
			_exit(EXIT_SUCCESS);
		}
		close(connection);
	}
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "usage: sweep-endpoint ROLE ACTION OFFSET [FILE]");

	struct trigger trigger = { argv[2], strtoul(argv[3], nullptr, 10), argv[3][0] == '+' };

	if (strcmp(argv[1], "source") == 0)
		run_source(&trigger, argv[4]);
	else if (strcmp(argv[1], "server") == 0)
		run_server(&trigger);
	else
		run_sink(&trigger, STDIN_FILENO, strcmp(argv[1], "command") == 0 ? "tmp" : "out");
	_exit(EXIT_SUCCESS); /* skips the leak check, which would dominate a sanitized run */
}
