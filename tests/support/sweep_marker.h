/* Marker files in the working directory, by which tests/sweep/run-combination controls its parties.
 */
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

static inline void create_marker(const char *name)
{
	close(open(name, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

/* Also returns if the working directory has been emptied, so that no party outlives its test. */
static inline void pause_until_resumed(void)
{
	create_marker("paused");
	while (access("resume", F_OK) != 0 && access("paused", F_OK) == 0)
		poll(nullptr, 0, 5);
}
