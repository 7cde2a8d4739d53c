/* mcast-send: sends sources to a group. */
#include "cli/group_setup.h"
#include "cli/send_main.h"

static const struct program_spec spec = {
	.id = PROGRAM_SEND,
	.synopsis = "[OPTION]... GROUP [[NAME=]SOURCE]... [-- COMMAND...]",
	.summary = "Send named streams to many machines at once, and have each one confirm them.\n"
		   "GROUP is a multicast or broadcast ADDRESS:PORT.\n"
		   "SOURCE is a path, - or exec:COMMAND.",
	.examples =
		"  mcast-send -i lo 239.1.1.1:7001 notes.txt\n"
		"  mcast-send --key k --expect 40 --min-rate 20M 239.1.1.1:7001 ubuntu=disk.img\n"
		"  tail -F events | mcast-send --key k --lines 239.1.1.2:7001\n",
};

static struct error *run_sender(struct program *program)
{
	struct multicast_io_config group_config;
	struct string_list operands;
	struct filter_config config = { .open_transport = group_setup_open_transport,
					.group = &group_config };
	struct error *error = group_setup_parse_operands(program, &group_config, &operands);

	return error ? error : send_main(program, operands, config);
}

int main(int argc, char **argv)
{
	return program_main(&spec, run_sender, argc, argv);
}
