/* mcast-recv: delivers the pipes of a group to sinks. */
#include "cli/group_setup.h"
#include "cli/receive_main.h"

static const struct program_spec spec = {
	.id = PROGRAM_RECV,
	.synopsis = "[OPTION]... GROUP [PATTERN=SINK]... [-- COMMAND...]",
	.summary = "Receive streams from a group, and report whether each is complete.\n"
		   "GROUP is a multicast or broadcast ADDRESS:PORT.\n"
		   "SINK is a path, -, exec:COMMAND or connect:ADDR.",
	.examples = "  mcast-recv -i lo -d inbox 239.1.1.1:7001\n"
		    "  mcast-recv --key k 239.1.1.1:7001 ubuntu=/dev/sdX\n"
		    "  mcast-recv --key k -k --whole 192.168.122.255:7002 job=exec:sh\n",
};

static struct error *run_receiver(struct program *program)
{
	struct multicast_io_config group_config;
	struct string_list operands;
	struct filter_config config = { .open_transport = group_setup_open_transport,
					.group = &group_config };
	struct error *error = group_setup_parse_operands(program, &group_config, &operands);

	return error ? error : receive_main(program, operands, config);
}

int main(int argc, char **argv)
{
	return program_main(&spec, run_receiver, argc, argv);
}
