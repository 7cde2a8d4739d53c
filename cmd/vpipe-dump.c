/* vpipe-dump: dissects a capture. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "cli/dump_main.h"

static const struct program_spec spec = {
	.id = PROGRAM_DUMP,
	.synopsis = "[OPTION]... [FILTER]",
	.summary = "Show the frames of links and groups, or summarize losses and stalls.\n"
		   "FILTER is a pcap filter, as for tcpdump.",
	.examples = "  tcpdump -i any -U -w - port 7000 | vpipe-dump --summary\n"
		    "  vpipe-dump -i eth0 --key k udp\n"
		    "  vpipe-dump -r trace.pcap --svg progress.svg\n",
};

static struct input_signals signals;

/* A second SIGINT or SIGTERM gets its default action. */
static void handle_signal(int signal_number)
{
	int saved_errno = errno;

	if (signal_number != SIGUSR1) {
		signal(SIGINT, SIG_DFL);
		signal(SIGTERM, SIG_DFL);
	}
	eventfd_write(signal_number == SIGUSR1 ? signals.status_fd : signals.stop_fd, 1);
	errno = saved_errno;
}

static struct error *run_dump(struct program *program)
{
	struct sigaction action = { .sa_handler = handle_signal, .sa_flags = SA_RESTART };

	signals.stop_fd = eventfd(0, EFD_CLOEXEC);
	signals.status_fd = eventfd(0, EFD_CLOEXEC);
	if (signals.stop_fd < 0 || signals.status_fd < 0)
		return error_create_from_errno(errno, "cannot create an eventfd");
	sigaction(SIGINT, &action, nullptr);
	sigaction(SIGTERM, &action, nullptr);
	sigaction(SIGUSR1, &action, nullptr);
	runtime_configure_process();
	/* With no files to finish or remove, it may die of SIGPIPE, as in `vpipe-dump | head`. */
	if (!program->options.directory && !program->options.dump.svg_path)
		signal(SIGPIPE, SIG_DFL);
	return dump_main(program, signals);
}

int main(int argc, char **argv)
{
	return program_main(&spec, run_dump, argc, argv);
}
