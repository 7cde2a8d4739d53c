/* vpipe-fanout: runs a command on many hosts through ssh, each with a copy of stdin. */
#include "cli/fanout_main.h"

static const struct program_spec spec = {
	.id = PROGRAM_FANOUT,
	.synopsis = "[OPTION]... {-w HOSTS | --hostfile FILE} COMMAND...",
	.summary = "Run COMMAND on many hosts through ssh, each with a copy of stdin.\n"
		   "Hosts that have vpipe pass the input on, so that it is sent about once.",
	.examples =
		"  vpipe-fanout -n -w 'node[1-32]' uname -r | dshbak -c\n"
		"  tar c app | vpipe-fanout -w 'node[1-32]' tar x -C /srv\n"
		"  vpipe-mux model.bin conf/ | vpipe-fanout --hostfile hosts vpipe-demux -d /srv\n",
};

int main(int argc, char **argv)
{
	return program_main(&spec, fanout_main, argc, argv);
}
