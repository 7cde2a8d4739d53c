/* The termination of a failed command, with real processes. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/termination.h"
#include "support/test.h"

/* A queue is never freed, so LeakSanitizer must find it here. */
static struct termination_queue *volatile queue;

/* Returns once the new process has the tag of `tree`. It then waits for a signal. */
static pid_t start_member(struct process_tree tree)
{
	int ready_fds[2];

	assert_int_equal(pipe(ready_fds), 0);
	pid_t pid = fork();

	assert_true(pid >= 0);
	if (pid == 0) {
		process_tree_enter(&tree);
		closefrom(STDIN_FILENO);
		pause();
		_exit(0);
	}
	close(ready_fds[1]);
	assert_int_equal(read(ready_fds[0], &(char){}, 1), 0);
	close(ready_fds[0]);
	return pid;
}

/* The first fatal signal sets the exit status, so SIGTERM ends only a process that has survived. */
static void assert_killed(pid_t pid)
{
	int status;

	kill(pid, SIGTERM);
	kill(pid, SIGCONT);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_true(WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), SIGKILL);
}

/* As when a member was inside fork() at the time of its SIGSTOP. */
static void sink_process_that_appears_after_sigkill_is_killed(void **)
{
	struct process_tree tree = process_tree_create(false);
	struct rlimit tag_limit;
	int stdin_fds[2];

	assert_int_equal(getrlimit(RLIMIT_LOCKS, &tag_limit), 0);
	if (tag_limit.rlim_max != RLIM_INFINITY)
		skip();
	assert_int_equal(pipe(stdin_fds), 0);
	process_tree_set_root(&tree, start_member(tree));
	queue = termination_queue_create(-1);
	termination_queue_add(queue, &tree, true, stdin_fds[1]);
	termination_queue_advance(queue);
	assert_killed(tree.root.pid);

	pid_t late_pid = start_member(tree);

	termination_queue_advance(queue);
	assert_killed(late_pid);
	close(stdin_fds[0]);
	termination_queue_advance(queue);
	assert_int_equal(termination_queue_get_timeout_ms(queue), -1);
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sink_process_that_appears_after_sigkill_is_killed),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
