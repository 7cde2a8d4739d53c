/* vpipe-demux: delivers the pipes of a link to sinks. */
#include "cli/forwarding_setup.h"
#include "cli/link_setup.h"
#include "cli/receive_main.h"

static const struct program_spec spec = {
	.id = PROGRAM_DEMUX,
	.synopsis = "[OPTION]... [PATTERN=SINK]... [-- COMMAND...]",
	.summary = "Demultiplex the streams of vpipe-mux, and report whether each is complete.\n"
		   "SINK is a path, -, exec:COMMAND or connect:ADDR.\n"
		   "NAME=listen:ADDR forwards connections to a connect: at the other end.",
	.examples = "  ssh ci vpipe-mux --fd 3=junit -- make test | vpipe-demux junit=report.xml\n"
		    "  vpipe-demux -k -l 7000 -d inbox db=connect:5432\n"
		    "  vpipe-demux --list <saved.vpipe\n",
};

static struct error *run_receiver(struct program *program)
{
	struct filter_config config = { .open_transport = link_setup_open_transport };
	struct error *error = link_setup_select_link(program, LINK_FROM_STDIN);

	return error ? error : forwarding_setup_run(program, config, receive_main);
}

int main(int argc, char **argv)
{
	return program_main(&spec, run_receiver, argc, argv);
}
