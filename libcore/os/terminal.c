#include "os/terminal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static const char terminal_path[] = "/dev/tty";

/* Returns false unless this process is in the foreground process group of a terminal. */
static bool get_foreground_modes(struct termios *modes)
{
	int fd = open(terminal_path, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return false;
	bool is_foreground = tcgetpgrp(fd) == getpgrp() && tcgetattr(fd, modes) == 0;

	close(fd);
	return is_foreground;
}

bool terminal_is_foreground()
{
	return get_foreground_modes(&(struct termios){});
}

static bool has_terminal_open(pid_t pid)
{
	bool is_open = false;
	glob_t paths;

	process_list_descriptors(pid, &paths);
	for (size_t i = 0; i < paths.gl_pathc && !is_open; i++) {
		char target[sizeof(terminal_path) + 1] = {};

		is_open = readlink(paths.gl_pathv[i], target, sizeof(target) - 1) > 0 &&
			  strcmp(target, terminal_path) == 0;
	}
	globfree(&paths);
	return is_open;
}

bool terminal_has_prompt(const struct process_tree *tree)
{
	struct process_list members = {};
	struct termios modes;
	bool has_prompt = false;

	if (!get_foreground_modes(&modes))
		return false;
	/* A password prompt disables echo, even in a process that we may not inspect, as sudo. */
	if (!(modes.c_lflag & ECHO))
		return true;
	/* For any other prompt, such as for a new host key, ssh has /dev/tty open meanwhile. */
	struct process_snapshot *snapshot = process_snapshot_create();

	if (snapshot)
		process_snapshot_update_members(snapshot, tree, &members);
	for (size_t i = 0; i < members.count && !has_prompt; i++)
		has_prompt = has_terminal_open(members.items[i].pid);
	free(members.items);
	process_snapshot_destroy(snapshot);
	return has_prompt;
}
