#include "transport/ssh_master_checker.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/child.h"
#include "transport/via_command.h"

struct master_check {
	char *command;       /* of --via */
	struct child *child; /* nullptr once the check has ended */
};

struct ssh_master_checker {
	struct task task;
	struct transport_context *context;
	struct master_check *checks;
	size_t check_count;
};

static void end_check(struct ssh_master_checker *checker, struct master_check *check)
{
	if (check->child)
		child_remove_waiter(check->child, &checker->task);
	check->child = nullptr;
}

static void report_master(struct log *log, const char *command)
{
	char *label = via_command_format_label(command);

	log_notice(log,
		   "%s: ssh's ControlMaster puts all connections of -P on one TCP connection, "
		   "which limits their speed (ssh -S none avoids that)",
		   label);
	free(label);
}

static void run_checker_task(struct task *task)
{
	struct ssh_master_checker *checker = CONTAINER_OF(task, struct ssh_master_checker, task);

	for (size_t i = 0; i < checker->check_count; i++) {
		struct master_check *check = &checker->checks[i];
		int exit_status = check->child ? child_get_exit_status(check->child) : STATUS_NONE;

		if (exit_status == 0)
			report_master(checker->context->engine->log, check->command);
		if (exit_status != STATUS_NONE)
			end_check(checker, check);
	}
}

struct ssh_master_checker *ssh_master_checker_create(struct transport_context *context)
{
	struct ssh_master_checker *checker = NEW(struct ssh_master_checker);

	checker->context = context;
	task_init(&checker->task, context->engine->scheduler, run_checker_task);
	return checker;
}

void ssh_master_checker_destroy(struct ssh_master_checker *checker)
{
	for (size_t i = 0; i < checker->check_count; i++) {
		end_check(checker, &checker->checks[i]);
		free(checker->checks[i].command);
	}
	task_cancel(&checker->task);
	free(checker->checks);
	free(checker);
}

/* Returns nullptr if `command` cannot be checked. That costs only the notice, so it is no error. */
static struct child *spawn_check(struct ssh_master_checker *checker, const char *command)
{
	static const struct child_descriptor null_descriptors[] = { { -1, STDIN_FILENO },
								    { -1, STDOUT_FILENO },
								    { -1, STDERR_FILENO } };
	char *check_command = via_command_format_master_check(command);
	struct child_spec spec = { .role = CHILD_SUBFLOW,
				   .shell_command = check_command,
				   .descriptors = null_descriptors,
				   .descriptor_count = COUNT_OF(null_descriptors) };
	struct error *error = nullptr;
	struct child *child = check_command ? child_spawn(checker->context->spawner, &spec,
							  &checker->task, &error)
					    : nullptr;

	free(error);
	free(check_command);
	return child;
}

void ssh_master_checker_add_command(struct ssh_master_checker *checker, const char *command)
{
	for (size_t i = 0; i < checker->check_count; i++)
		if (strcmp(checker->checks[i].command, command) == 0)
			return;
	struct master_check check = { text_copy(command), spawn_check(checker, command) };

	ARRAY_APPEND(checker->checks, checker->check_count, check);
}
