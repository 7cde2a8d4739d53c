/* One ssh process of vpipe-fanout, with non-blocking descriptors for its standard streams. */
#pragma once

#include "os/child.h"

constexpr size_t SSH_PROCESS_FD_COUNT = 3;

struct ssh_output {
	int fd; /* -1 after the end of file */
	struct watch watch;
};

/* Zero-initialize it. */
struct ssh_process {
	struct child *child; /* nullptr unless it was started */
	struct task *owner;
	struct descriptor input;
	struct watch input_watch;
	struct ssh_output output, error_output;
};

/*
 * Executes `arguments`. If this process is killed, ssh is terminated before it can see the end of
 * its stdin. `owner` is woken by its exit, and by the readiness of a stream that had to wait.
 */
[[nodiscard]] struct error *ssh_process_start(struct ssh_process *process,
					      const struct child_spawner *spawner,
					      char *const *arguments, struct task *owner);

/* Closes the descriptors. If ssh still runs, terminates it and its descendants, except daemons. */
void ssh_process_clear(struct ssh_process *process);

/* Returns the exit status once ssh has exited and all output is read, and otherwise STATUS_NONE. */
int ssh_process_get_final_status(const struct ssh_process *process);

/* Returns up to `max_size` bytes of `output`, one of the two in `process`, or an empty slice. */
[[nodiscard]] struct slice ssh_process_read_output(struct ssh_process *process,
						   struct ssh_output *output, size_t max_size);

/* Stops watching `output` until the next read. */
void ssh_output_pause(struct ssh_output *output);

/* Returns the descriptor of `output` to the caller, which must close it. */
[[nodiscard]] int ssh_output_detach(struct ssh_output *output);

/* Returns the number of bytes written. It is 0 if stdin is full, or if ssh has closed it. */
size_t ssh_process_write_input(struct ssh_process *process, const void *data, size_t size);

/* Gives ssh the end of file, even if stdin's descriptor has duplicates. */
void ssh_process_end_input(struct ssh_process *process);
